//! One change to a trip, with its offer, its driver and its event, written together.

use std::sync::Arc;

use hexhail_protocol::{DriverId, Name, Timestamp, id::Subject, trip::*};

use super::{operator, payments, trails};
use crate::books::Books;

pub struct Entry {
    pub trip: Trip,
    pub offer: Option<Offer>,
    pub driver: Option<DriverRecord>,
    pub operator: Option<Subject>,
    pub amount: Option<u64>,
    /// For the event, where the trip's cancellation does not hold it.
    pub reason: Option<String>,
}

impl Entry {
    pub fn new(trip: &Trip) -> Self {
        Self {
            trip: trip.clone(),
            offer: None,
            driver: None,
            operator: None,
            amount: None,
            reason: None,
        }
    }

    pub fn made_by(trip: &Trip, actor: &Actor) -> Self {
        Self { operator: operator(actor), ..Self::new(trip) }
    }

    /// Takes the trip's driver off it, if it has one.
    pub fn free_driver(&mut self, books: &Books) {
        self.driver = self.trip.driver.as_ref().map(|id| {
            let old = driver(books, self.trip.id.market(), id);
            // A trip that they leave counts too, since its rider must lose the car's alias.
            let trips = old.trips + 1;
            DriverRecord { busy: None, trips, idle_since: Some(books.now), ..(*old).clone() }
        });
    }

    /// Raises the versions, and writes it all.
    pub fn post(self, books: &mut Books, kind: EventKind, by: Party) -> Arc<Trip> {
        let Self { mut trip, offer, driver, operator, amount, reason } = self;
        trip.version += 1;
        if trip.status != TripStatus::Matching {
            trip.queued = false;
        }
        if !trip.status.is_active() {
            (trip.ended_at, trip.eta_s) = (Some(books.now), None);
        }
        let payment = payments::follow(books, &mut trip);
        trails::follow(books, &trip, kind);
        let cancellation = trip.cancellation.as_ref().filter(|_| kind == EventKind::TripCancelled);
        let event = Event {
            operator,
            trip_id: Some(trip.id.clone()),
            status: Some(trip.status),
            version: Some(trip.version),
            driver_id: driver.as_ref().map(|d| &d.id).or(trip.driver.as_ref()).cloned(),
            offer_id: offer.as_ref().map(|offer| offer.id.clone()),
            amount,
            reason: reason.or_else(|| cancellation?.reason.clone()),
            ..bare_event(trip.id.market(), books.now, kind, by)
        };
        let trip = books.put(trip);
        let offer = offer.map(|offer| books.put(offer));
        let driver = driver.map(|old| books.put(DriverRecord { version: old.version + 1, ..old }));
        books.log(event, Change { event: None, trip: Some(Arc::clone(&trip)), offer, driver });
        if let Some(payment) = payment {
            payments::announce(books, Arc::clone(&trip), &payment);
        }
        trip
    }
}

/// An event about nothing yet, which the books will number.
pub fn bare_event(market: &Name, at: Timestamp, kind: EventKind, by: Party) -> Event {
    Event {
        market: market.clone(),
        seq: 0,
        at,
        kind,
        by,
        operator: None,
        trip_id: None,
        status: None,
        version: None,
        driver_id: None,
        offer_id: None,
        amount: None,
        reason: None,
        booking_id: None,
        booking_status: None,
    }
}

pub fn driver(books: &Books, market: &Name, id: &DriverId) -> Arc<DriverRecord> {
    let key = (market.clone(), id.clone());
    let known = books.live().drivers.get(&key).cloned();
    known.unwrap_or_else(|| Arc::new(DriverRecord::unseen(key.0, key.1)))
}
