//! The judge of what riders, drivers and ops of one market are told.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use hexhail_protocol::{DriverId, Span, Timestamp, payment::PaymentId, trip::*};

use super::bills::{self, Bills};

#[derive(Default)]
pub struct Judge {
    trips: BTreeMap<(TripId, u64), Arc<Trip>>,
    confirmed: BTreeMap<QuoteId, (TripId, Quote)>,
    /// For each of a driver's claims, from the first answer that showed it to the last request
    /// that found it. It surely held for all of that time.
    spells: BTreeMap<DriverId, BTreeMap<ClaimId, Range<Timestamp>>>,
    pub listings: Vec<Listing>,
    /// The payments that ops have tried to write off.
    pub written_off: BTreeSet<PaymentId>,
}

/// A nearby answer.
pub struct Listing {
    pub asked: Timestamp,
    pub told: Timestamp,
    pub drivers: BTreeSet<DriverId>,
}

/// When each driver had an offer or a trip, by the log.
type Busy = BTreeMap<DriverId, Vec<Range<Timestamp>>>;

const NEVER: i64 = i64::MAX / 2;

impl Judge {
    pub fn confirmed(&mut self, quote: &Quote, trip: &Trip) {
        let made = || (trip.id.clone(), quote.clone());
        let (first, _) = self.confirmed.entry(quote.id.clone()).or_insert_with(made);
        assert_eq!(*first, trip.id, "a retry made a second trip");
        assert_eq!(*trip.quote, *quote, "a trip has another price than its rider was quoted");
    }

    pub fn told_trip(&mut self, trip: &Arc<Trip>) {
        let first =
            self.trips.entry((trip.id.clone(), trip.version)).or_insert_with(|| Arc::clone(trip));
        assert_eq!(first, trip, "one version of a trip was told in two ways");
    }

    pub fn latest(&self, id: &TripId) -> Option<&Arc<Trip>> {
        self.trips.range((id.clone(), 0)..=(id.clone(), u64::MAX)).next_back().map(|(_, trip)| trip)
    }

    /// Once every trip has ended.
    pub fn bills(&self) -> Bills {
        let bill = |(id, quote): &(TripId, Quote)| bills::of_trip(quote, self.latest(id).unwrap());
        self.confirmed.values().map(bill).collect()
    }

    pub fn told_driver(&mut self, record: &DriverRecord, asked: Timestamp, told: Timestamp) {
        let (spells, claim) = (
            self.spells.entry(record.id.clone()).or_default(),
            record.busy.as_ref().map(|busy| busy.claim),
        );
        for (other, held) in spells.iter().filter(|(other, _)| Some(**other) != claim) {
            assert!(asked <= held.start || held.end <= told, "{record:?} while {other:?} held");
        }
        if let Some(claim) = claim {
            let held = spells.entry(claim).or_insert(told..asked);
            held.end = held.end.max(asked);
        }
    }

    pub fn audit(&self, events: &[Arc<Event>]) {
        let busy = replay(events);
        let logged =
            events.iter().filter_map(|e| Some(((e.trip_id.clone()?, e.version?), e.status?)));
        let logged: BTreeMap<_, _> = logged.collect();
        for (key, trip) in &self.trips {
            assert_eq!(logged.get(key), Some(&trip.status), "the log lacks {trip:?}");
            assert!(trip.offered.iter().all(|driver| driver.as_str() != trip.rider.as_str()));
        }
        let requested = events.iter().filter(|event| event.kind == EventKind::TripRequested);
        assert_eq!(
            requested.count(),
            self.confirmed.len(),
            "a trip was made that nobody was told of"
        );
        for Listing { asked, told, drivers } in &self.listings {
            for (id, spells) in busy.iter().filter(|(id, _)| drivers.contains(*id)) {
                let throughout = spells.iter().find(|busy| busy.start < *asked && *told < busy.end);
                assert_eq!(throughout, None, "at {asked}, {id} was listed while claimed");
            }
        }
    }

    /// With no faults, a free driver is missing only for the moment that a claim or the log takes.
    pub fn audit_absences(&self, events: &[Arc<Event>], drivers: &[DriverId], moment: Span) {
        let busy = replay(events);
        for id in drivers {
            let mut missing_since = None;
            for Listing { asked, told, drivers } in &self.listings {
                let near = |busy: &Range<_>| busy.start < *told + moment && *asked < busy.end;
                if drivers.contains(id)
                    || busy.get(id).is_some_and(|spells| spells.iter().any(near))
                {
                    missing_since = None;
                } else {
                    let since = *missing_since.get_or_insert(*told);
                    assert!(asked.since(since) < moment, "{id} is free, and missing since {since}");
                }
            }
        }
    }
}

/// Checks that no driver had two trips at once, no trip two drivers, and nobody one offer twice.
fn replay(events: &[Arc<Event>]) -> Busy {
    let (mut busy, mut pairs, mut offered) = (Busy::new(), BTreeMap::new(), BTreeSet::new());
    for (event, seq) in events.iter().zip(1..) {
        assert_eq!(event.seq, seq);
        let Event { kind, at, trip_id: Some(trip), driver_id: Some(driver), .. } = &**event else {
            continue;
        };
        let spells = busy.entry(driver.clone()).or_default();
        use EventKind::*;
        match kind {
            TripAccepted if event.by == Party::Driver => {
                assert_eq!(pairs.get(driver), Some(&trip), "accepted with no open offer: {event:?}")
            }
            // Only a bike's trip starts at its first version.
            OfferMade | TripAccepted | TripStarted
                if *kind != TripStarted || event.version == Some(1) =>
            {
                assert!(*kind != OfferMade || offered.insert((trip, driver)), "again: {event:?}");
                assert!(pairs.values().all(|other| *other != trip), "two drivers: {event:?}");
                assert_eq!(pairs.insert(driver, trip), None, "two trips: {event:?}");
                spells.push(*at..Timestamp::from_ms(NEVER));
            }
            OfferDeclined | OfferExpired | OfferWithdrawn | TripRematching | TripCompleted
            | TripCancelled => {
                assert_eq!(pairs.remove(driver), Some(trip), "{event:?}");
                spells.last_mut().unwrap().end = *at;
            }
            _ => assert_eq!(pairs.get(driver), Some(&trip), "{event:?}"),
        }
    }
    busy
}
