//! The invariants, judged from the stored records alone and with none of the writer's code.

use std::collections::{BTreeMap, BTreeSet};

use hexhail_protocol::{DriverId, Name, trip::*};
use serde::Serialize;

use super::{Contents, Counts, check_bookings};
use crate::{
    StoreError,
    record::{Live, Record},
};

const FAULTS_LISTED_MAX: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Report {
    pub records: Counts,
    /// 0 for a sound store.
    pub fault_count: u64,
    /// The first hundred.
    pub faults: Vec<String>,
}

/// Holds only the live records, and a few sums for each market.
#[derive(Default)]
struct Checker {
    report: Report,
    live: Live,
    markets: BTreeMap<Name, Sums>,
}

/// Each pair must come out equal. Summed ids stand in for sets that would not fit in RAM.
#[derive(Default)]
struct Sums {
    events: u64,
    last_event: u64,
    trips: u128,
    trips_confirmed: u128,
    trip_versions: u64,
    trip_events: u64,
    trips_driven: u64,
    trips_of_drivers: u64,
    bookings: u128,
    bookings_reserved: u128,
    booking_versions: u64,
    booking_events: u64,
}

pub async fn check(contents: Contents) -> Result<Report, StoreError> {
    let mut checker = Checker::default();
    let visit = contents.visit(|record| {
        checker.add(record);
        Ok(())
    });
    let records = visit.await?;
    Ok(Report { records, ..checker.finish() })
}

impl Report {
    pub(super) fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        self.fault_count += u64::from(!holds);
        if !holds && self.faults.len() < FAULTS_LISTED_MAX {
            self.faults.push(fault());
        }
    }
}

impl Checker {
    fn add(&mut self, record: Record) {
        let Some(market) = record.market() else { return };
        let sums = self.markets.entry(market.clone()).or_default();
        match &record {
            Record::Event(event) => {
                sums.events += 1;
                sums.last_event = sums.last_event.max(event.seq);
                sums.trip_events += u64::from(event.version.is_some() && event.trip_id.is_some());
                sums.booking_events += u64::from(event.booking_id.is_some());
            }
            Record::Confirmation(first) => {
                sums.trips_confirmed = sums.trips_confirmed.wrapping_add(first.trip.token());
            }
            Record::Driver(driver) => sums.trips_of_drivers += driver.trips,
            Record::Trip(trip) => {
                sums.trips = sums.trips.wrapping_add(trip.id.token());
                sums.trip_versions += trip.version;
                sums.trips_driven += u64::from(!trip.status.is_active() && trip.driver.is_some());
                sums.trips_driven += trip.quit.len() as u64;
                check_trip(trip, &mut self.report);
            }
            Record::Reserved(first) => {
                sums.bookings_reserved = sums.bookings_reserved.wrapping_add(first.booking.token());
            }
            Record::Booking(booking) => {
                sums.bookings = sums.bookings.wrapping_add(booking.id.token());
                sums.booking_versions += booking.version;
                check_bookings::check_one(booking, &mut self.report);
            }
            _ => {}
        }
        if record.is_live() {
            self.live.insert(record);
        }
    }

    fn finish(self) -> Report {
        let Self { mut report, live, markets } = self;
        for (name, sums) in markets {
            let seq = live.markets.get(&name).map_or(0, |market| market.seq);
            let mut require = |holds, fault| report.require(holds, || format!("{name}: {fault}"));
            require((sums.events, sums.last_event) == (seq, seq), "its events have a gap");
            require(sums.trips == sums.trips_confirmed, "its trips and their keys do not pair up");
            require(sums.trip_versions == sums.trip_events, "a change to a trip has no event");
            require(sums.trips_driven == sums.trips_of_drivers, "a driver's trip count is wrong");
            require(
                sums.bookings == sums.bookings_reserved,
                "its bookings and keys do not pair up",
            );
            require(
                sums.booking_versions == sums.booking_events,
                "a booking's change has no event",
            );
        }
        check_bookings::check_live(&live, &mut report);

        // A driver's one record names one thing, so whatever else names the driver is a second.
        let holds = |trip: &TripId, driver: &DriverId, offer: Option<&OfferId>| {
            let record = live.drivers.get(&(trip.market().clone(), driver.clone()));
            let busy = record.and_then(|record| record.busy.as_ref());
            busy.is_some_and(|busy| busy.trip == *trip && busy.offer.as_ref() == offer)
        };
        let mut riders = BTreeSet::new();
        for (id, trip) in &live.trips {
            let mut require = |holds, fault| report.require(holds, || format!("{id}: {fault}"));
            require(riders.insert((id.market(), &trip.rider)), "its rider has another active trip");
            let driver = trip.driver.as_ref().is_none_or(|driver| holds(id, driver, None));
            require(driver, "its driver is free, or busy with something else");
            let open = |offer| live.offers.get(offer).is_some_and(|offer| offer.trip == *id);
            require(trip.offer.as_ref().is_none_or(open), "its offer is not open");
        }
        for (id, offer) in &live.offers {
            let mut require = |holds, fault| report.require(holds, || format!("{id}: {fault}"));
            let trip = live.trips.get(&offer.trip);
            require(trip.is_some_and(|t| t.offer.as_ref() == Some(id)), "its trip has moved on");
            let driver = holds(&offer.trip, &offer.driver, Some(id));
            require(driver, "its driver is free, or busy with something else");
        }
        for ((market, id), record) in &live.drivers {
            let real = match &record.busy {
                None => true,
                Some(Busy { offer: Some(offer), .. }) => {
                    live.offers.get(offer).is_some_and(|offer| offer.driver == *id)
                }
                Some(Busy { trip, .. }) => {
                    live.trips.get(trip).is_some_and(|trip| trip.driver.as_ref() == Some(id))
                }
            };
            report.require(real, || format!("{market}: driver {id:?} is held by what has ended"));
        }
        report
    }
}

fn check_trip(trip: &Trip, report: &mut Report) {
    use TripStatus::*;
    let (id, status) = (&trip.id, trip.status);
    let mut require = |holds, fault| report.require(holds, || format!("{id} ({status}): {fault}"));
    let driven = !matches!(status, Matching | Unfulfilled);
    require(status == Cancelled || trip.driver.is_some() == driven, "its driver does not fit");
    require(status == Matching || trip.offer.is_none(), "it has an open offer");
    require(trip.final_amount.is_some() == (status == Completed), "its fare does not fit");
    require(trip.cancellation.is_some() == (status == Cancelled), "its cancellation does not fit");
    let once = trip.offered.iter().collect::<BTreeSet<_>>().len() == trip.offered.len();
    require(once, "it was offered to one driver twice");
}
