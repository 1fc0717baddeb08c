//! A trip on a self-service vehicle, which begins with the vehicle's acknowledgement.

use std::sync::Arc;

use hexhail_dispatch::{fare, meter};
use hexhail_protocol::{
    Code, Name, Span,
    hold::{FindRide, StartRide, Terms},
    trip::*,
};

use super::{
    Class, Command,
    entry::{Entry, driver},
    key_reused, offers, payments, refuse, trails, trips,
};
use crate::{
    books::{Books, Halt},
    record::{Confirmation, RiderProfile},
};

/// It is never `matching`.
const NO_PATIENCE: Patience =
    Patience { offer_ttl: Span::ZERO, max_offers: 0, queue_for: Span::ZERO };

fn first_result(books: &mut Books, market: &Name, terms: &Terms) -> Result<Option<TripId>, Halt> {
    let key = (market.clone(), terms.rider.clone(), terms.key.clone());
    match books.get::<Confirmation>(&key)? {
        Some(first) if !terms.made(&first.quote) => key_reused(),
        first => Ok(first.map(|first| first.trip.clone())),
    }
}

fn admit(books: &Books, market: &Name, terms: &Terms) -> Result<PaymentStatus, Halt> {
    trips::check_idle(books, market, &terms.rider)?;
    payments::admit(books, terms.payment_method.as_ref())
}

impl Command for FindRide {
    type Output = Option<Arc<Trip>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        match first_result(books, &self.market, &self.terms)? {
            Some(trip) => trips::find(books, &trip).map(Some),
            None => admit(books, &self.market, &self.terms).map(|_| None),
        }
    }
}

/// A [`StartRide`], with the rider's profile if another shard had to be asked for it.
pub struct Ride(pub StartRide, pub Option<Arc<Profile>>);

impl Command for Ride {
    type Output = Attempt;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Attempt, Halt> {
        let StartRide { trip: id, terms, quote, claim } = &self.0;
        let market = id.market();
        let (first, rider_profile, vehicle_profile) = (
            first_result(books, market, terms),
            books.get::<RiderProfile>(&terms.rider),
            offers::profile(books, market, &claim.driver),
        );
        match first? {
            Some(first) if first == *id => {
                let trip = trips::find(books, id)?;
                return Ok(offers::attempt(books, None, trip, claim));
            }
            // Another unlock won the key, so this vehicle must stay shut.
            Some(_) => return key_reused(),
            None => {}
        }
        let rider_profile = rider_profile?.map(|kept| Arc::clone(&kept.profile)).or(self.1.clone());
        let (vehicle_profile, payment_status) = (vehicle_profile?, admit(books, market, terms)?);
        let record = driver(books, market, &claim.driver);
        if let Some(flaw) = offers::flaw(books, claim, claim.epoch, &record) {
            return refuse(Code::Conflict, format!("claim: {flaw:?}"));
        }

        let trip = Trip {
            rider_profile,
            payment_method: terms.payment_method.clone(),
            payment_status,
            ..trips::fresh(id, quote, NO_PATIENCE, books.now)
        };
        trips::keep_key(books, &terms.key, &trip);
        let mut entry = offers::pair(books, &trip, &record, claim.id, vehicle_profile);
        (entry.trip.status, entry.trip.started_at) = (TripStatus::InProgress, Some(books.now));
        let trip = entry.post(books, EventKind::TripStarted, Party::Driver);
        Ok(offers::attempt(books, None, trip, claim))
    }
}

/// Prices a ride that ends now by its time, and notes where the vehicle was left.
pub fn settle(books: &mut Books, entry: &mut Entry) -> Result<u64, Halt> {
    let (fixes, trip) = (trails::of_ride(books, &entry.trip)?, &mut entry.trip);
    let ridden_m = *trip.metered_m.insert(meter::distance_m(&fixes));
    if let Some(last) = fixes.last() {
        Arc::make_mut(&mut trip.quote).dropoff = last.point;
    }
    let took = books.now.since(trip.started_at.unwrap_or(books.now));
    Ok(fare::final_amount(&trip.quote.tariff, None, ridden_m, took))
}
