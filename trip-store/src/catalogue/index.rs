//! What each listing has free: its window, less all of its provider's bookings. No I/O.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::Arc};

use hexhail_geo_index::Shortlist;
use hexhail_protocol::{DriverId, Name, Problem, booking::*};

use super::{
    News,
    drawers::{Drawer, Drawers, Stretch},
};

#[derive(Default)]
pub struct Index(BTreeMap<Name, Market>);

#[derive(Default)]
struct Market {
    hosts: Vec<Host>,
    places: BTreeMap<DriverId, u32>,
    kinds: BTreeMap<Name, Drawers>,
}

/// A provider.
#[derive(Default)]
struct Host {
    view: Arc<ProviderView>,
    /// In order. None overlaps another.
    taken: Vec<Window>,
    /// By the token of the id.
    listings: BTreeMap<u128, Entry>,
}

struct Entry {
    listing: Arc<Listing>,
    /// Its stretches in order, each with its key in its drawer.
    filed: Vec<(Window, u32)>,
}

/// The stretches of `window` that none of `taken` overlaps.
fn free_in(window: Window, taken: &[Window]) -> impl Iterator<Item = Window> {
    let taken = &taken[taken.partition_point(|it| it.ends_at <= window.starts_at)..];
    let taken = &taken[..taken.partition_point(|it| it.starts_at < window.ends_at)];
    let starts = [window.starts_at].into_iter().chain(taken.iter().map(|it| it.ends_at));
    let ends = taken.iter().map(|it| it.starts_at).chain([window.ends_at]);
    let between = starts.zip(ends).map(|(starts_at, ends_at)| Window { starts_at, ends_at });
    between.filter(|stretch| stretch.starts_at < stretch.ends_at)
}

impl Entry {
    /// Has `free` be filed in place of the stretches at `old`.
    fn replace(
        &mut self,
        old: Range<usize>,
        free: impl Iterator<Item = Window>,
        host: u32,
        kinds: &mut BTreeMap<Name, Drawers>,
    ) {
        let drawers = kinds.entry(self.listing.kind.clone()).or_default();
        let new = free.map(|window| (window, drawers.add(&self.listing, host, window)));
        let gone: Vec<_> = self.filed.splice(old, new).collect();
        gone.into_iter().for_each(|(window, key)| drawers.remove(window, key));
    }

    /// Refiles only the stretches that touch `span`, which has just been taken or freed.
    fn refile(
        &mut self,
        span: Window,
        taken: &[Window],
        host: u32,
        kinds: &mut BTreeMap<Name, Drawers>,
    ) {
        let old = self.filed.partition_point(|(it, _)| it.ends_at < span.starts_at)
            ..self.filed.partition_point(|(it, _)| it.starts_at <= span.ends_at);
        let Listing { starts_at, ends_at, .. } = *self.listing;
        let mut changed =
            Window { starts_at: starts_at.max(span.starts_at), ends_at: ends_at.min(span.ends_at) };
        for (stretch, _) in &self.filed[old.clone()] {
            changed.starts_at = changed.starts_at.min(stretch.starts_at);
            changed.ends_at = changed.ends_at.max(stretch.ends_at);
        }
        self.replace(old, free_in(changed, taken), host, kinds);
    }
}

impl Index {
    pub fn hear(&mut self, news: News) {
        let (market, provider) = match &news {
            News::Listed(it) | News::Unlisted(it) => (it.id.market(), &it.provider),
            News::Taken(it) | News::Freed(it) => (it.id.market(), &it.provider),
            News::Profile(it) => (&it.market, &it.id),
        };
        let Market { hosts, places, kinds } = self.0.entry(market.clone()).or_default();
        let place = *places.entry(provider.clone()).or_insert_with(|| {
            hosts.push(Host::default());
            hosts.len() as u32 - 1
        });
        let Host { view, taken, listings } = &mut hosts[place as usize];
        match &news {
            News::Profile(provider) => *view = Arc::new(provider.profile.as_deref().into()),
            News::Listed(listing) | News::Unlisted(listing) => {
                if let Some(mut old) = listings.remove(&listing.id.token()) {
                    old.replace(0..old.filed.len(), std::iter::empty(), place, kinds);
                }
                if matches!(news, News::Listed(_)) {
                    let mut entry =
                        Entry { listing: Arc::clone(listing), filed: Vec::with_capacity(1) };
                    entry.replace(0..0, free_in(listing.window(), taken), place, kinds);
                    listings.insert(listing.id.token(), entry);
                }
            }
            News::Taken(booking) | News::Freed(booking) => {
                let span = booking.window();
                match (taken.binary_search(&span), &news) {
                    (Err(at), News::Taken(_)) => taken.insert(at, span),
                    (Ok(at), News::Freed(_)) => drop(taken.remove(at)),
                    _ => {}
                }
                for entry in listings.values_mut().filter(|it| it.listing.window().overlaps(span)) {
                    entry.refile(span, taken, place, kinds);
                }
            }
        }
    }

    pub fn search(&self, call: &SearchListings) -> Vec<Result<Finds, Problem>> {
        let (market, mut list) = (self.0.get(&call.market), Shortlist::default());
        let one = |search| match market {
            Some(market) => market.search(search, &call.kinds, &mut list),
            None => Ok(Finds::default()),
        };
        call.searches.iter().map(one).collect()
    }
}

impl Market {
    fn search(
        &self,
        search: &ListingSearch,
        every_kind: &[Name],
        list: &mut Shortlist,
    ) -> Result<Finds, Problem> {
        let kinds = search.kind.as_ref().map_or(every_kind, std::slice::from_ref);
        let kinds = kinds.iter().filter_map(|kind| self.kinds.get(kind));
        let mut drawers: Vec<&Drawer> = kinds.flat_map(|it| it.for_span(search.span)).collect();
        // The fullest draws the radius in soonest for the rest.
        drawers.sort_unstable_by_key(|drawer| Reverse(drawer.len()));
        let limit = usize::from(search.limit);
        let mut best = Vec::with_capacity(3 * limit);
        for drawer in drawers {
            drawer.improve(&mut best, limit + 1, search, list)?;
        }
        let more = best.len() > limit;
        best.truncate(limit);
        let show = |&(Rank { distance_mm, .. }, Stretch { listing, host, .. }): &(_, &Stretch)| {
            let found = FoundListing {
                id: listing.id.clone(),
                kind: listing.kind.clone(),
                lat: listing.point.lat(),
                lng: listing.point.lng(),
                distance_m: f64::from(distance_mm) / 1000.0,
                price: search.span.price(listing.hourly_rate),
                currency: listing.currency.clone(),
                description: listing.description.clone(),
                provider: Arc::clone(&self.hosts[*host as usize].view),
            };
            (listing.provider.clone(), found)
        };
        let next = best.last().filter(|_| more).map(|(rank, _)| *rank);
        Ok(Finds { found: best.iter().map(show).collect(), next })
    }
}
