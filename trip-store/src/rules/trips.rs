//! From a quote to the end of the ride.

use std::sync::Arc;

use hexhail_dispatch::fare;
use hexhail_protocol::{
    Code, Name, Timestamp,
    id::RiderId,
    trip::{TripStatus::*, *},
};

use super::{
    Class, Command, check_epoch, check_market, check_move, entry::Entry, key_reused, not_found,
    offers, payments, refuse, trails, unlocks,
};
use crate::{
    books::{Books, Halt},
    record::{Confirmation, RiderProfile, SavedQuote},
};

/// Unexpired quotes in one shard.
const QUOTES_MAX: usize = 500_000;
/// Drivers who may leave one trip. The next to cancel ends it.
const QUITS_MAX: usize = 10;

impl Command for SaveQuote {
    type Output = Arc<Quote>;
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<Arc<Quote>, Halt> {
        let (quote, quotes) = (&self.0, &books.live().quotes);
        if let Some(first) = quotes.get(&quote.id) {
            return Ok(Arc::clone(&first.quote));
        }
        // A late copy must not bring back a quote that was used and deleted.
        if quote.expires_at() <= books.now {
            return Ok(Arc::clone(quote));
        }
        if quotes.len() >= QUOTES_MAX {
            return refuse(Code::Overloaded, "too many quotes are open");
        }
        books.put(SavedQuote { id: quote.id.clone(), quote: Arc::clone(quote), used: false });
        Ok(Arc::clone(quote))
    }
}

pub fn usable_quote(books: &Books, id: &QuoteId, rider: &RiderId) -> Result<Arc<Quote>, Halt> {
    match books.live().quotes.get(id) {
        Some(saved) if saved.quote.rider != *rider => Err(not_found("quote").into()),
        Some(saved) if saved.used => refuse(Code::QuoteUsed, "quote_id: it has been used"),
        _ if id.at() <= books.now => refuse(Code::QuoteExpired, "quote_id: it has expired"),
        Some(saved) => Ok(Arc::clone(&saved.quote)),
        None => Err(not_found("quote").into()),
    }
}

pub fn use_up(books: &mut Books, quote: &Arc<Quote>) {
    books.put(SavedQuote { id: quote.id.clone(), quote: Arc::clone(quote), used: true });
}

/// A [`Confirm`], with the rider's profile if another shard had to be asked for it.
pub struct Request(pub Confirm, pub Option<Arc<Profile>>);

impl Command for Request {
    type Output = Arc<Trip>;
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<Arc<Trip>, Halt> {
        let Confirm { rider, key, quote, payment_method, trip: id, patience, queue_max } = &self.0;
        let market = quote.market();
        let first = books.get::<Confirmation>(&(market.clone(), rider.clone(), key.clone()));
        let profile = books.get::<RiderProfile>(rider)?;
        if let Some(first) = first? {
            if (&first.quote, &first.payment_method) != (quote, payment_method) {
                return key_reused();
            }
            return find(books, &first.trip);
        }
        check_market("trip", id.market(), market)?;
        let quote = usable_quote(books, quote, rider)?;
        check_idle(books, market, rider)?;
        if books.matching_in(market) >= *queue_max {
            return refuse(Code::NoCapacity, "too many riders are waiting for a car");
        }
        let payment_status = payments::admit(books, payment_method.as_ref())?;

        use_up(books, &quote);
        let trip = Trip {
            rider_profile: profile.map(|kept| Arc::clone(&kept.profile)).or(self.1.clone()),
            payment_method: payment_method.clone(),
            payment_status,
            ..fresh(id, &quote, *patience, books.now)
        };
        keep_key(books, key, &trip);
        let entry = Entry { amount: Some(quote.amount), ..Entry::new(&trip) };
        Ok(entry.post(books, EventKind::TripRequested, Party::Rider))
    }
}

pub fn check_idle(books: &Books, market: &Name, rider: &RiderId) -> Result<(), Halt> {
    if books.active_trips_of(rider).iter().any(|trip| trip.market() == market) {
        return refuse(Code::RiderBusy, "this rider already has an active trip");
    }
    Ok(())
}

pub fn keep_key(books: &mut Books, key: &IdempotencyKey, trip: &Trip) {
    books.put(Confirmation {
        market: trip.id.market().clone(),
        rider: trip.rider.clone(),
        key: key.clone(),
        quote: trip.quote.id.clone(),
        payment_method: trip.payment_method.clone(),
        trip: trip.id.clone(),
    });
}

/// A trip of the quote's rider, to which nothing has happened yet.
pub fn fresh(id: &TripId, quote: &Arc<Quote>, patience: Patience, now: Timestamp) -> Trip {
    Trip {
        id: id.clone(),
        version: 0,
        status: Matching,
        rider: quote.rider.clone(),
        rider_profile: None,
        driver: None,
        driver_profile: None,
        eta_s: quote.pickup_eta_s,
        quote: Arc::clone(quote),
        payment_method: None,
        payment_status: PaymentStatus::None,
        patience,
        matching_since: now,
        offers_made: 0,
        offer: None,
        offered: Vec::new(),
        quit: Vec::new(),
        queued: false,
        created_at: now,
        accepted_at: None,
        started_at: None,
        ended_at: None,
        final_amount: None,
        metered_m: None,
        cancellation: None,
    }
}

pub fn find(books: &mut Books, id: &TripId) -> Result<Arc<Trip>, Halt> {
    Ok(books.get::<Trip>(id)?.ok_or_else(|| not_found("trip"))?)
}

pub fn find_own(books: &mut Books, id: &TripId, actor: &Actor) -> Result<Arc<Trip>, Halt> {
    let trip = Some(find(books, id)?).filter(|trip| trip.is_visible_to(actor));
    Ok(trip.ok_or_else(|| not_found("trip"))?)
}

impl Command for TakeStep {
    type Output = Arc<Trip>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<Trip>, Halt> {
        let (to, kind) = match self.step {
            Step::Arriving => (Arriving, EventKind::TripArriving),
            Step::Arrived => (Arrived, EventKind::TripArrived),
            Step::Start => (InProgress, EventKind::TripStarted),
            Step::Complete => (Completed, EventKind::TripCompleted),
        };
        let (trip, by) = (find_own(books, &self.trip, &self.actor)?, self.actor.party());
        let theirs = trip.moves().iter().any(|(_, next, who)| *next == to && who.contains(&by));
        if theirs && trip.status == to {
            return Ok(trip);
        }
        check_move(&trip, to, by)?;

        let mut entry = Entry::made_by(&trip, &self.actor);
        entry.trip.status = to;
        match self.step {
            Step::Arriving => {}
            Step::Arrived => entry.trip.eta_s = Some(0),
            Step::Start => (entry.trip.started_at, entry.trip.eta_s) = (Some(books.now), None),
            Step::Complete => {
                let settle = if trip.quote.self_service { unlocks::settle } else { settle };
                entry.amount = Some(settle(books, &mut entry)?);
                entry.trip.final_amount = entry.amount;
                entry.free_driver(books);
            }
        }
        Ok(entry.post(books, kind, by))
    }
}

/// Prices a hailed ride that ends now.
fn settle(books: &mut Books, Entry { trip, .. }: &mut Entry) -> Result<u64, Halt> {
    let Quote { tariff, amount, .. } = &*trip.quote;
    trip.metered_m = tariff.metered_cap.map(|_| trails::ridden_m(books, trip)).transpose()?;
    let took = books.now.since(trip.started_at.unwrap_or(books.now));
    Ok(fare::final_amount(tariff, Some(*amount), trip.metered_m.unwrap_or(0), took))
}

impl Command for Cancel {
    type Output = Arc<Trip>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<Trip>, Halt> {
        check_text("reason", self.reason.as_deref(), TEXT_BYTES_MAX)?;
        let (trip, by) = (find(books, &self.trip)?, self.actor.party());
        match &self.actor {
            actor if trip.is_visible_to(actor) => {}
            Actor::Driver(driver) if trip.quit.contains(driver) => return Ok(as_left(&trip)),
            _ => return Err(not_found("trip").into()),
        }
        if trip.cancellation.as_ref().is_some_and(|first| first.by == by) {
            return Ok(trip);
        }
        let tariff = &trip.quote.tariff;
        if by == Party::Driver && !tariff.driver_cancel_ends_trip && trip.quit.len() < QUITS_MAX {
            check_move(&trip, Matching, by)?;
            return Ok(rematch(books, &trip, self.reason.clone()));
        }
        check_move(&trip, Cancelled, by)?;

        let since_accept =
            trip.accepted_at.filter(|_| by == Party::Rider).map(|at| books.now.since(at));
        let fee = fare::cancellation_fee(tariff, trip.quote.amount, since_accept);
        let trip = offers::close(books, trip, OfferStatus::Withdrawn);
        let mut entry = Entry { amount: Some(fee), ..Entry::made_by(&trip, &self.actor) };
        entry.trip.status = Cancelled;
        let reason = self.reason.clone();
        entry.trip.cancellation = Some(Cancellation { by, at: books.now, reason, fee });
        entry.free_driver(books);
        Ok(entry.post(books, EventKind::TripCancelled, by))
    }
}

/// The trip in `matching`, with nothing of any driver.
fn driverless(trip: &Trip) -> Trip {
    let (driver, driver_profile, accepted_at, eta_s) = (None, None, None, None);
    Trip { status: Matching, driver, driver_profile, accepted_at, eta_s, ..trip.clone() }
}

/// What a driver who has left a trip may still be told of it.
fn as_left(trip: &Trip) -> Arc<Trip> {
    let (started_at, ended_at, final_amount, cancellation) = (None, None, None, None);
    let (metered_m, payment_status) = (None, PaymentStatus::None);
    Arc::new(Trip {
        started_at,
        ended_at,
        final_amount,
        cancellation,
        metered_m,
        payment_status,
        ..driverless(trip)
    })
}

fn rematch(books: &mut Books, trip: &Trip, reason: Option<String>) -> Arc<Trip> {
    let mut entry = Entry { reason, ..Entry::new(trip) };
    entry.free_driver(books);
    entry.trip = Trip { matching_since: books.now, offers_made: 0, ..driverless(trip) };
    entry.trip.quit.extend(trip.driver.clone());
    entry.post(books, EventKind::TripRematching, Party::Driver)
}

impl Command for MarkWaiting {
    type Output = Vec<Arc<Trip>>;
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        if self.trips.len() > PAGE_MAX as usize {
            return refuse(Code::TooLarge, format!("trips: at most {PAGE_MAX} in one call"));
        }
        check_epoch(books, &self.market, self.epoch)?;
        let mark = |&Waiting { ref trip, queued, eta_s }: &Waiting| {
            let trip = books.live().trips.get(trip)?;
            if trip.status != Matching || *trip.id.market() != self.market {
                return None;
            }
            if (trip.queued, trip.eta_s) == (queued, eta_s) {
                return Some(Arc::clone(trip));
            }
            let mut entry = Entry::new(trip);
            (entry.trip.queued, entry.trip.eta_s) = (queued, eta_s);
            Some(entry.post(books, EventKind::TripWaiting, Party::System))
        };
        Ok(self.trips.iter().filter_map(mark).collect())
    }
}

impl Command for GiveUp {
    type Output = Arc<Trip>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<Trip>, Halt> {
        check_epoch(books, self.trip.market(), self.epoch)?;
        let trip = find(books, &self.trip)?;
        let as_seen = trip.version == self.trip_version && trip.offer.is_none();
        Ok(if as_seen { give_up(books, trip) } else { trip })
    }
}

/// Ends a trip that has no open offer, if it is `matching`.
pub fn give_up(books: &mut Books, trip: Arc<Trip>) -> Arc<Trip> {
    if !trip.status.may_become(Unfulfilled, Party::System) {
        return trip;
    }
    let mut entry = Entry::new(&trip);
    entry.trip.status = Unfulfilled;
    entry.post(books, EventKind::TripUnfulfilled, Party::System)
}

pub fn expire(books: &mut Books, id: &TripId) {
    if let Some(trip) = books.live().trips.get(id).cloned() {
        let trip = offers::close(books, trip, OfferStatus::Expired);
        give_up(books, trip);
    }
}
