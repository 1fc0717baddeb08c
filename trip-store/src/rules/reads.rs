//! Questions about live state.

use std::{
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use hexhail_protocol::trip::*;

use super::{Class, Command, entry::driver, trips};
use crate::books::{Books, Halt};

/// The most records that one page of a snapshot looks at, since the writer waits meanwhile.
const SNAPSHOT_PAGE_MAX: usize = 4096;

impl Command for GetTrip {
    type Output = Arc<Trip>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Arc<Trip>, Halt> {
        trips::find_own(books, &self.trip, &self.actor)
    }
}

impl Command for GetDriver {
    type Output = DriverState;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<DriverState, Halt> {
        let (record, live, now) =
            (driver(books, &self.market, &self.driver), books.live(), books.now);
        let (offer, trip) = match &record.busy {
            Some(Busy { offer: Some(offer), .. }) => (live.offers.get(offer), None),
            Some(Busy { trip, .. }) => (None, live.trips.get(trip)),
            None => (None, None),
        };
        let offer = offer.filter(|offer| now < offer.expires_at).cloned();
        Ok(DriverState { record, offer, trip: trip.cloned(), now })
    }
}

/// The active trips of a list, with one more than its limit if there are that many.
pub struct ActiveTrips(pub ListTrips);

impl Command for ActiveTrips {
    type Output = Vec<Arc<Trip>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let ListTrips { watch, actor, before, limit, .. } = &self.0;
        let (Watch::Market(market) | Watch::ShardOf(market)) = watch;
        let trips = &books.live().trips;
        let listed = |trip: &&Arc<Trip>| {
            let unseen = before.as_ref().is_none_or(|before| trip.id < *before);
            unseen && watch.covers(trip.id.market()) && trip.is_visible_to(actor)
        };
        Ok(match actor {
            Actor::Rider(rider) => {
                let own = books.active_trips_of(rider).iter().filter_map(|id| trips.get(id));
                own.filter(listed).cloned().collect()
            }
            Actor::Driver(id) => {
                let own = driver(books, market, id).busy.as_ref().and_then(|b| trips.get(&b.trip));
                own.filter(listed).cloned().into_iter().collect()
            }
            Actor::Ops(_) => {
                let older = trips.range((Unbounded, before.as_ref().map_or(Unbounded, Excluded)));
                let older = older.rev().map(|(_, trip)| trip);
                older.filter(listed).take(*limit as usize + 1).cloned().collect()
            }
        })
    }
}

/// The page of a snapshot that follows `after`, or the first page of a new one.
pub struct Snapshot {
    pub store: u64,
    pub watch: Watch,
    pub after: Option<Cursor>,
}

impl Command for Snapshot {
    type Output = Feed;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Feed, Halt> {
        let live = books.live();
        let (drivers, trips) = match self.after.as_ref().and_then(|after| after.snapshot.clone()) {
            None => (Some(Unbounded), Unbounded),
            Some(SnapshotMark::Driver(market, id)) => (Some(Excluded((market, id))), Unbounded),
            Some(SnapshotMark::Trip(id)) => (None, Excluded(id)),
        };
        let drivers = drivers.into_iter().flat_map(|from| live.drivers.range((from, Unbounded)));
        let drivers = drivers.map(|((market, id), record)| {
            let change = Change { driver: Some(Arc::clone(record)), ..Change::default() };
            (market, SnapshotMark::Driver(market.clone(), id.clone()), change)
        });
        let trips = live.trips.range((trips, Unbounded)).map(|(id, trip)| {
            let offer = trip.offer.as_ref().and_then(|id| live.offers.get(id)).cloned();
            let change = Change { trip: Some(Arc::clone(trip)), offer, ..Change::default() };
            (id.market(), SnapshotMark::Trip(id.clone()), change)
        });

        let mut rest = drivers.chain(trips);
        let (mut changes, mut last) = (Vec::new(), None);
        for (market, mark, change) in rest.by_ref().take(SNAPSHOT_PAGE_MAX) {
            changes.extend(self.watch.covers(market).then_some(change));
            last = Some(mark);
        }
        let snapshot = rest.next().and(last);
        // The log is read from where the first page was, so nothing between pages is missed.
        let position = self.after.as_ref().map_or(books.position(), |after| after.position);
        let current = snapshot.is_none() && position == books.position();
        let cursor = Cursor { store: self.store, position, snapshot };
        Ok(Feed { reset: self.after.is_none(), changes, current, cursor })
    }
}
