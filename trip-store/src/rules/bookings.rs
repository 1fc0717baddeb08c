//! From a held span to its end, which is where no provider may be booked twice.

use std::{
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use hexhail_protocol::{
    Code, DriverId, Span, Timestamp,
    booking::{BookingStatus::*, *},
    id::{RiderId, Subject},
    payment::{Payment, PaymentId},
    settings::bookings::BUFFER_MAX,
    trip::*,
};

use super::{
    Class, Command, check_market,
    entry::{bare_event, driver},
    key_reused, listings, not_found, offers, operator,
    payments::{self, Payer},
    refuse,
};
use crate::{
    books::{Books, Halt},
    record::{BookingKey, RiderProfile},
    spells::{REST, Spell},
};

/// That have not ended, in one shard.
const BOOKINGS_MAX: usize = 1_000_000;
/// A rider's spell may last this many holds on end, or an hour if that is longer.
const HOLDS_PER_SPELL: u32 = 6;
const SPELL_MIN: Span = Span::from_secs(3600);

/// A [`Reserve`], with the rider's profile if another shard had to be asked for it.
pub struct Reservation(pub Reserve, pub Option<Arc<Profile>>);

impl Command for Reservation {
    type Output = Arc<Booking>;
    const CLASS: Class = Class::New;

    fn decide(&self, books: &mut Books) -> Result<Arc<Booking>, Halt> {
        let Reserve { rider, key, request, booking: id, hold_ttl, .. } = &self.0;
        let market = request.listing_id.market();
        let first = books.get::<BookingKey>(&(market.clone(), rider.clone(), key.clone()));
        let profile = books.get::<RiderProfile>(rider)?;
        if let Some(first) = first? {
            if first.request != *request {
                return key_reused();
            }
            return find(books, &first.booking);
        }
        check_market("booking", id.market(), market)?;
        let listing = listings::find(books, &request.listing_id)?;
        self.0.barred.clone().map_or(Ok(()), Err)?;
        let span = Window { starts_at: request.starts_at, ends_at: request.ends_at };
        check_span(books, &listing, span, rider)?;
        check_room(books, &self.0, &listing.provider)?;
        check_fair(books, &self.0, span)?;

        books.put(BookingKey {
            market: market.clone(),
            rider: rider.clone(),
            key: key.clone(),
            request: request.clone(),
            booking: id.clone(),
        });
        let provider = books.live().providers.get(&(market.clone(), listing.provider.clone()));
        let booking = Booking {
            id: id.clone(),
            version: 0,
            status: Held,
            listing: listing.id.clone(),
            kind: listing.kind.clone(),
            point: listing.point,
            rider: rider.clone(),
            rider_profile: profile.map(|kept| Arc::clone(&kept.profile)).or(self.1.clone()),
            provider: listing.provider.clone(),
            provider_profile: provider.and_then(|provider| provider.profile.clone()),
            starts_at: span.starts_at,
            ends_at: span.ends_at,
            price: span.price(listing.hourly_rate),
            currency: listing.currency.clone(),
            payment_method: request.payment_method.clone(),
            payment_status: PaymentStatus::None,
            buffer: Span::ZERO,
            created_at: books.now,
            expires_at: Some((books.now + *hold_ttl).min(span.starts_at)),
            ended_at: None,
            cancellation: None,
        };
        Ok(post(books, booking, None, Party::Rider, None))
    }
}

fn check_span(books: &Books, listing: &Listing, span: Window, rider: &RiderId) -> Result<(), Halt> {
    let Listing { id, provider, starts_at, ends_at, .. } = listing;
    span.check_bookable(books.now)?;
    if !listing.window().contains(span) {
        let field = if span.starts_at < *starts_at { "starts_at" } else { "ends_at" };
        let detail = format!("{field}: the listing runs from {starts_at} to {ends_at}");
        return refuse(Code::Invalid, detail);
    }
    if provider.as_str() == rider.as_str() {
        return refuse(Code::Invalid, "listing_id: nobody may book their own listing");
    }
    if books.diary.during(id.market(), provider, span).next().is_some() {
        return refuse(
            Code::SlotTaken,
            "starts_at, ends_at: the provider is not free for all of it",
        );
    }
    Ok(())
}

/// The rider's bookings in the market, that have not ended.
fn riders_own<'a>(books: &'a Books, call: &'a Reserve) -> impl Iterator<Item = &'a Arc<Booking>> {
    books.diary.of_rider(&call.rider).filter(|it| it.id.market() == call.booking.market())
}

fn check_room(books: &Books, call: &Reserve, provider: &DriverId) -> Result<(), Halt> {
    let (market, most) = (call.booking.market(), BOOKINGS_PER_PERSON_MAX);
    let own = || riders_own(books, call);
    if own().filter(|it| it.status != Confirmed).count() >= call.max_unanswered as usize {
        let detail = format!(
            "a rider may have {} bookings held or pending (bookings.max_unanswered)",
            call.max_unanswered
        );
        return refuse(Code::Conflict, detail);
    }
    if own().count().max(books.diary.of_provider(market, provider).count()) >= most {
        return refuse(
            Code::Conflict,
            format!("a rider or provider may have {most} bookings ahead"),
        );
    }
    if books.live().bookings.len() >= BOOKINGS_MAX {
        return refuse(Code::Overloaded, "the trip store has too many bookings");
    }
    Ok(())
}

/// A hold costs nothing, so a rider may take only so much of providers' time, and for only so long.
fn check_fair(books: &Books, call: &Reserve, span: Window) -> Result<(), Halt> {
    let unanswered = riders_own(books, call).filter(|it| it.status != Confirmed);
    if unanswered.fold(span.length(), |sum, it| sum + it.window().length()) > BOOKING_LENGTH_MAX {
        let detail =
            format!("a rider's held and pending bookings may last {BOOKING_LENGTH_MAX} in all");
        return refuse(Code::Conflict, detail);
    }
    let Spell { held, until } =
        books.spells.of(&call.rider, holds_end(books, &call.rider), books.now);
    let most = SPELL_MIN.max(call.hold_ttl * HOLDS_PER_SPELL);
    if held >= most {
        let detail = format!(
            "the rider has had holds for {most} with none accepted, and may hold again at {}",
            until + REST
        );
        return refuse(Code::Conflict, detail);
    }
    Ok(())
}

fn holds_end(books: &Books, rider: &RiderId) -> Option<Timestamp> {
    books.diary.of_rider(rider).filter(|it| it.status == Held).filter_map(|it| it.expires_at).max()
}

pub fn find(books: &mut Books, id: &BookingId) -> Result<Arc<Booking>, Halt> {
    Ok(books.get::<Booking>(id)?.ok_or_else(|| not_found("booking"))?)
}

fn find_own(books: &mut Books, id: &BookingId, actor: &Actor) -> Result<Arc<Booking>, Halt> {
    let booking = Some(find(books, id)?).filter(|booking| booking.is_visible_to(actor));
    Ok(booking.ok_or_else(|| not_found("booking"))?)
}

/// The deadlines decide, whether or not the expiry has had its turn.
pub fn check_move(old: &Booking, to: BookingStatus, by: Party, now: Timestamp) -> Result<(), Halt> {
    let lapsed = old.expires_at.is_some_and(|at| at <= now);
    let status = if lapsed { Expired } else { old.status };
    // Ops settle a booking that went wrong after it began.
    let (last, passed) =
        if by == Party::Ops { (old.ends_at, "ended") } else { (old.starts_at, "begun") };
    let detail = if !status.may_become(to, by) {
        format!("the booking is {status}, and this caller cannot make it {to}")
    } else if last <= now || old.ended_at.is_some() {
        format!("the booking has {passed}, and this caller cannot make it {to}")
    } else {
        return Ok(());
    };
    refuse(Code::IllegalTransition, detail)
}

impl Command for MoveBooking {
    type Output = Arc<Booking>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<Booking>, Halt> {
        let (old, by) = (find_own(books, &self.booking, &self.actor)?, self.actor.party());
        let (status, done) = match self.step {
            BookingStep::Confirm { .. } => {
                (Pending, by == Party::Rider && matches!(old.status, Pending | Confirmed))
            }
            BookingStep::Accept { .. } => {
                (Confirmed, by == Party::Driver && old.status == Confirmed)
            }
            BookingStep::Reject => (Rejected, by == Party::Driver && old.status == Rejected),
            BookingStep::Cancel { .. } => {
                (Cancelled, old.cancellation.as_ref().is_some_and(|first| first.by == by))
            }
        };
        if done {
            return Ok(old);
        }
        check_move(&old, status, by, books.now)?;
        let paying = old.payment_status != PaymentStatus::None;
        let payment = if paying { books.get::<Payment>(&(&old.id).into())? } else { None };

        let mut new = Booking { status, expires_at: None, ..(*old).clone() };
        let payment = match &self.step {
            BookingStep::Confirm { respond_within, payment_method } => {
                new.payment_method = payment_method.clone().or(new.payment_method);
                new.expires_at = Some((books.now + *respond_within).min(new.starts_at));
                hold_price(books, &new)?
            }
            BookingStep::Accept { buffer } => {
                new.buffer = *buffer;
                payment.map(|payment| payments::owe(books, &payment, new.price))
            }
            BookingStep::Reject => payment.map(|payment| payments::owe(books, &payment, 0)),
            BookingStep::Cancel { reason } => {
                check_text("reason", reason.as_deref(), TEXT_BYTES_MAX)?;
                let (at, reason) = (books.now, reason.clone());
                new.cancellation = Some(Cancellation { by, at, reason, fee: 0 });
                payment.map(|payment| payments::owe(books, &payment, 0))
            }
        };
        let new = post(books, new, payment, by, operator(&self.actor));
        if status == Confirmed {
            books.spells.forget(&new.rider);
            withdraw_offer_in_the_way(books, &new);
        }
        Ok(new)
    }
}

/// Has the price held on the card, so that a provider seldom accepts what cannot be paid.
fn hold_price(books: &mut Books, booking: &Booking) -> Result<Option<Arc<Payment>>, Halt> {
    let Booking { id, rider, payment_method, currency, price, .. } = booking;
    if *price == 0 || payments::admit(books, payment_method.as_ref())? == PaymentStatus::None {
        return Ok(None);
    }
    Ok(payment_method.as_ref().map(|method| {
        let payer = Payer { market: id.market(), rider, method, currency };
        payments::open(books, id.into(), payer, *price)
    }))
}

/// Writes a booking in its new status, with the payment as that has left it.
fn post(
    books: &mut Books,
    mut booking: Booking,
    payment: Option<Arc<Payment>>,
    by: Party,
    operator: Option<Subject>,
) -> Arc<Booking> {
    let kind = match booking.status {
        Held => EventKind::BookingHeld,
        Pending => EventKind::BookingPending,
        Confirmed if booking.ended_at.is_some() => EventKind::BookingEnded,
        Confirmed => EventKind::BookingConfirmed,
        Rejected => EventKind::BookingRejected,
        Expired => EventKind::BookingExpired,
        Cancelled => EventKind::BookingCancelled,
        Refunded => EventKind::BookingRefunded,
    };
    let was = books.live().bookings.get(&booking.id).map(|old| old.status);
    if booking.status == Held || was == Some(Held) {
        let holds_end = holds_end(books, &booking.rider);
        books.spells.count(&booking.rider, holds_end, books.now);
    }
    if !booking.status.takes_time() {
        (booking.expires_at, booking.ended_at) = (None, booking.ended_at.or(Some(books.now)));
    }
    let payment = payment.filter(|payment| payment.status != booking.payment_status);
    payment.iter().for_each(|payment| booking.payment_status = payment.status);
    let cancellation = booking.cancellation.as_ref().filter(|_| booking.status == Cancelled);
    let event = Event {
        operator,
        amount: Some(booking.price),
        reason: cancellation.and_then(|cancellation| cancellation.reason.clone()),
        ..bare_event(booking.id.market(), books.now, kind, by)
    };
    let booking = record(books, booking, event);
    match payment {
        Some(payment) => show_payment(books, &booking, &payment, None),
        None => booking,
    }
}

/// Every write of a booking raises its version, and has one event.
fn record(books: &mut Books, booking: Booking, event: Event) -> Arc<Booking> {
    let booking = books.put(Booking { version: booking.version + 1, ..booking });
    let event = Event {
        booking_id: Some(booking.id.clone()),
        booking_status: Some(booking.status),
        version: Some(booking.version),
        driver_id: Some(booking.provider.clone()),
        ..event
    };
    books.log(event, Change::default());
    booking
}

/// Shows a payment's new status on its booking, which a decline calls off and a refund settles.
pub fn show_payment(
    books: &mut Books,
    booking: &Booking,
    payment: &Payment,
    operator: Option<Subject>,
) -> Arc<Booking> {
    let (by, event) = (Party::System, payments::event(books, payment, operator));
    let shown = record(books, Booking { payment_status: payment.status, ..booking.clone() }, event);
    let next = match payment.status {
        PaymentStatus::Declined if shown.status.may_become(Cancelled, by) => {
            let cancellation = Some(payments::declined(books));
            Booking { status: Cancelled, cancellation, ..(*shown).clone() }
        }
        PaymentStatus::Refunded if shown.status.may_become(Refunded, by) => {
            Booking { status: Refunded, ..(*shown).clone() }
        }
        _ => return shown,
    };
    post(books, next, None, by, None)
}

/// Ends a booking that nobody answered in time, or whose span is over.
pub fn expire(books: &mut Books, id: &BookingId) {
    let Some(old) = books.live().bookings.get(id) else { return };
    let mut new = Booking { ended_at: Some(books.now), ..(**old).clone() };
    let mut payment = None;
    if new.status.may_become(Expired, Party::System) {
        new.status = Expired;
        // Nothing is owed yet, so a payment is live if there is one.
        let held = books.live().payments.get(&PaymentId::from(id)).cloned();
        payment = held.map(|held| payments::owe(books, &held, 0));
    }
    post(books, new, payment, Party::System, None);
}

/// Whether `trip`, if `driver` set off for it now, would run into a confirmed booking of theirs.
pub fn is_in_the_way(books: &Books, trip: &Trip, driver: &DriverId, eta_s: Option<u32>) -> bool {
    let takes = u64::from(eta_s.unwrap_or(0)) + u64::from(trip.quote.estimate_s);
    let free_at = books.now + Span::from_secs(takes);
    let near = Window { starts_at: books.now, ends_at: free_at + BUFFER_MAX };
    let mut near = books.diary.during(trip.id.market(), driver, near);
    near.any(|it| it.status == Confirmed && it.starts_at < free_at + it.buffer)
}

fn withdraw_offer_in_the_way(books: &mut Books, booking: &Booking) {
    let (record, live) = (driver(books, booking.id.market(), &booking.provider), books.live());
    if let Some(Busy { offer: Some(offer), trip, .. }) = &record.busy
        && let Some((offer, trip)) = live.offers.get(offer).zip(live.trips.get(trip))
        && is_in_the_way(books, trip, &booking.provider, offer.eta_s)
    {
        let trip = Arc::clone(trip);
        offers::close(books, trip, OfferStatus::Withdrawn);
    }
}

impl Command for GetBooking {
    type Output = Arc<Booking>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Arc<Booking>, Halt> {
        find_own(books, &self.booking, &self.actor)
    }
}

/// The bookings of a list that have not ended, in no order. There may be more than its limit.
pub struct ActiveBookings(pub ListBookings);

impl Command for ActiveBookings {
    type Output = Vec<Arc<Booking>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let ListBookings { watch, actor, before, limit, .. } = &self.0;
        let (Watch::Market(market) | Watch::ShardOf(market)) = watch;
        let listed = |booking: &&Arc<Booking>| {
            let unseen = before.as_ref().is_none_or(|before| booking.id < *before);
            unseen && watch.covers(booking.id.market())
        };
        Ok(match actor {
            Actor::Rider(rider) => books.diary.of_rider(rider).filter(listed).cloned().collect(),
            Actor::Driver(id) => {
                books.diary.of_provider(market, id).filter(listed).cloned().collect()
            }
            Actor::Ops(_) => {
                let older = (Unbounded, before.as_ref().map_or(Unbounded, Excluded));
                let older = books.live().bookings.range(older).rev().map(|(_, booking)| booking);
                older.filter(listed).take(*limit as usize + 1).cloned().collect()
            }
        })
    }
}
