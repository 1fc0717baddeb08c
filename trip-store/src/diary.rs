//! The writer's listings and live bookings, by the people whom they belong to. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use hexhail_protocol::{
    DriverId, Name, Timestamp,
    booking::{Booking, BookingId, Listing, Window},
    id::RiderId,
};

use crate::{
    catalogue::News,
    record::{Filed, Record},
};

type Grouped<Owner, K, T> = BTreeMap<Owner, BTreeMap<K, Arc<T>>>;

#[derive(Default)]
pub struct Diary {
    /// By the token of the id.
    listings: Grouped<(Name, DriverId), u128, Listing>,
    /// Those that are deleted, and not yet forgotten.
    deleted: Grouped<(Name, DriverId), u128, Listing>,
    /// By the start, which no two of a provider's share.
    of_providers: Grouped<(Name, DriverId), Timestamp, Booking>,
    of_riders: Grouped<RiderId, BookingId, Booking>,
    news: Vec<News>,
}

fn set<O: Ord + Clone, K: Ord, T>(
    all: &mut Grouped<O, K, T>,
    owner: O,
    key: K,
    to: Option<&Arc<T>>,
) {
    if let Some(record) = to {
        all.entry(owner).or_default().insert(key, Arc::clone(record));
    } else if let Some(own) = all.get_mut(&owner) {
        own.remove(&key);
        if own.is_empty() {
            all.remove(&owner);
        }
    }
}

impl Diary {
    /// Follows a change to a live record of any kind.
    pub fn follow(&mut self, old: Option<&Record>, new: Option<&Record>) {
        match new.or(old) {
            Some(Record::Listing(listing)) => {
                let listed = new.and_then(Listing::of).filter(|it| it.deleted_at.is_none());
                let provider = (listing.id.market().clone(), listing.provider.clone());
                let deleted = new.and_then(Listing::of).filter(|_| listed.is_none());
                set(&mut self.deleted, provider.clone(), listing.id.token(), deleted);
                set(&mut self.listings, provider, listing.id.token(), listed);
                let news = if listed.is_some() { News::Listed } else { News::Unlisted };
                self.news.push(news(Arc::clone(listing)));
            }
            Some(Record::Booking(booking)) => {
                let live = new.and_then(Booking::of);
                let provider = (booking.id.market().clone(), booking.provider.clone());
                set(&mut self.of_providers, provider, booking.starts_at, live);
                set(&mut self.of_riders, booking.rider.clone(), booking.id.clone(), live);
                if old.is_some() != new.is_some() {
                    let news = if new.is_some() { News::Taken } else { News::Freed };
                    self.news.push(news(Arc::clone(booking)));
                }
            }
            Some(Record::Provider(provider)) => self.news.push(News::Profile(Arc::clone(provider))),
            _ => {}
        }
    }

    /// What searches must hear of, once it is committed.
    pub fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.news)
    }

    pub fn listings_of(
        &self,
        market: &Name,
        id: &DriverId,
    ) -> Option<&BTreeMap<u128, Arc<Listing>>> {
        self.listings.get(&(market.clone(), id.clone()))
    }

    pub fn deleted_by(&self, market: &Name, id: &DriverId) -> usize {
        self.deleted.get(&(market.clone(), id.clone())).map_or(0, BTreeMap::len)
    }

    pub fn of_provider(&self, market: &Name, id: &DriverId) -> impl Iterator<Item = &Arc<Booking>> {
        self.of_providers.get(&(market.clone(), id.clone())).into_iter().flat_map(BTreeMap::values)
    }

    pub fn of_rider(&self, rider: &RiderId) -> impl Iterator<Item = &Arc<Booking>> {
        self.of_riders.get(rider).into_iter().flat_map(BTreeMap::values)
    }

    /// A provider's bookings that overlap `window`, the latest first.
    pub fn during(
        &self,
        market: &Name,
        id: &DriverId,
        window: Window,
    ) -> impl Iterator<Item = &Arc<Booking>> {
        let own = self.of_providers.get(&(market.clone(), id.clone()));
        let earlier = own.into_iter().flat_map(move |own| own.range(..window.ends_at).rev());
        earlier.map(|(_, booking)| booking).take_while(move |it| it.ends_at > window.starts_at)
    }
}
