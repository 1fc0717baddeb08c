//! What each command does to the books. The rules exist only here, and do no I/O.
//!
//! A command reads and checks everything first, and writes last, so one that stops has changed
//! nothing. It must also find that an earlier copy of it has run, and then change nothing more.

mod bookings;
mod dropoff;
mod entry;
mod listings;
mod notes;
mod offers;
mod oversight;
pub mod payments;
mod reads;
pub mod trails;
mod trips;
mod unlocks;
pub mod webhooks;

use hexhail_protocol::{Code, Name, Problem, id::Subject, trip::*};

#[cfg(test)]
pub use self::entry::bare_event;
pub use self::{
    bookings::{ActiveBookings, Reservation},
    notes::{LoadCluster, SaveCluster},
    reads::{ActiveTrips, Snapshot},
    trips::Request,
    unlocks::Ride,
};
use crate::{
    books::{Books, Halt},
    record::Key,
};

pub trait Command: Send + 'static {
    type Output: Send + 'static;
    const CLASS: Class;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt>;
}

/// What a busy writer turns away first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Writes nothing.
    Read,
    /// Brings in more work.
    New,
    /// Moves on what is under way.
    Step,
    /// The cluster record, or what a vendor has done. It waits for room and is never refused.
    Vital,
}

/// Ends up to `limit` of the things whose time is up.
pub fn expire(books: &mut Books, limit: usize) {
    for _ in 0..limit {
        match books.pop_due() {
            Some(Key::Offer(id)) => offers::expire(books, &id),
            Some(Key::Trip(id)) => trips::expire(books, &id),
            Some(Key::Booking(id)) => bookings::expire(books, &id),
            Some(key @ (Key::Quote(_) | Key::Listing(_))) => books.write(key, None),
            Some(key) => unreachable!("a {:?} has no deadline", key.kind()),
            None => return,
        }
    }
}

fn refuse<T>(code: Code, detail: impl ToString) -> Result<T, Halt> {
    Err(code.because(detail).into())
}

/// The same for what is someone else's as for what is not there.
fn not_found(what: &str) -> Problem {
    Code::NotFound.because(format!("there is no such {what}"))
}

fn key_reused<T>() -> Result<T, Halt> {
    refuse(Code::KeyReused, "Idempotency-Key: it was used with another body")
}

fn check_market(field: &str, market: &Name, wanted: &Name) -> Result<(), Halt> {
    if market == wanted {
        return Ok(());
    }
    refuse(Code::Invalid, format!("{field}: it is of the market {market}, and not of {wanted}"))
}

/// Whom an event names, if ops made the change.
fn operator(actor: &Actor) -> Option<Subject> {
    if let Actor::Ops(who) = actor { Some(who.clone()) } else { None }
}

fn check_epoch(books: &Books, market: &Name, epoch: u64) -> Result<(), Halt> {
    match books.market(market).min_epoch {
        min if epoch < min => refuse(Code::Conflict, format!("epoch: {epoch} is before {min}")),
        _ => Ok(()),
    }
}

fn check_move(trip: &Trip, to: TripStatus, by: Party) -> Result<(), Halt> {
    if trip.may_become(to, by) {
        return Ok(());
    }
    let detail = format!("the trip is {}, and this caller cannot make it {to}", trip.status);
    refuse(Code::IllegalTransition, detail)
}

pub fn check_limit(limit: u32) -> Result<usize, Problem> {
    let refusal = || Code::Invalid.because(format!("limit: must be 1 to {PAGE_MAX}, not {limit}"));
    (1..=PAGE_MAX).contains(&limit).then_some(limit as usize).ok_or_else(refusal)
}
