//! What is owed, and which call to the vendor brings that about.
//!
//! A trip's or booking's change only says what is wanted, by [`open`] and [`owe`]. The collector
//! then makes one call at a time, and records each outcome before the next. An intent moves no money
//! until its id is on disk, and can be captured only once, so no crash or lost answer charges twice.

use std::{
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use hexhail_dispatch::fare;
use hexhail_protocol::{
    Code, Name, Timestamp,
    booking::{Booking, BookingStatus},
    fare::Currency,
    id::*,
    payment::*,
    trip::*,
};

use super::{
    Class, Command, bookings, check_limit,
    entry::{Entry, bare_event},
    not_found, offers, refuse, trips,
};
use crate::{
    books::{Books, Halt},
    outside::{Order, Outcome, Retries},
};

/// Refuses to start what could not be collected. Gives the status that it starts in.
pub fn admit(books: &Books, method: Option<&PaymentMethod>) -> Result<PaymentStatus, Halt> {
    match method {
        Some(_) if books.duties.charges => Ok(PaymentStatus::Pending),
        None if books.duties.needs_method => {
            refuse(Code::Invalid, "payment_method: it is required")
        }
        _ => Ok(PaymentStatus::None),
    }
}

/// Who pays, and how.
pub struct Payer<'a> {
    pub market: &'a Name,
    pub rider: &'a RiderId,
    pub method: &'a PaymentMethod,
    pub currency: &'a Currency,
}

/// Has `hold` reserved on the card. The payment stays live until [`owe`].
pub fn open(books: &mut Books, id: PaymentId, payer: Payer, hold: u64) -> Arc<Payment> {
    let payment = Payment {
        id,
        market: payer.market.clone(),
        rider: payer.rider.clone(),
        method: payer.method.clone(),
        currency: payer.currency.clone(),
        status: PaymentStatus::Pending,
        hold,
        owed: None,
        intent: None,
        charges: Vec::new(),
        step: 0,
        round: 0,
        tries: 0,
        due_at: None,
        cause: None,
    };
    schedule(books, payment, books.now)
}

/// Has the rider end up having paid `owed`, by a capture, a release or a refund. It may be called
/// again with another amount.
pub fn owe(books: &mut Books, payment: &Payment, owed: u64) -> Arc<Payment> {
    let mut payment = Payment { owed: Some(owed), tries: 0, ..payment.clone() };
    if payment.status == PaymentStatus::Failed {
        payment.status = PaymentStatus::Pending;
    }
    revive_for_refund(&mut payment);
    schedule(books, payment, books.now)
}

/// A write-off does not give up a refund that only comes to light after it.
fn revive_for_refund(payment: &mut Payment) {
    if payment.status == PaymentStatus::WrittenOff && next_to_refund(payment).is_some() {
        payment.status = PaymentStatus::Pending;
    }
}

/// Keeps a trip's payment in step with a change to it that is about to be written. Gives the
/// payment if its status changed, to [`announce`] once the trip's own event is logged.
pub fn follow(books: &mut Books, trip: &mut Trip) -> Option<Arc<Payment>> {
    use PaymentStatus::{Authorized, Failed, Pending};
    let open_still = matches!(trip.payment_status, Pending | Authorized | Failed);
    let method = trip.payment_method.as_ref().filter(|_| open_still)?;
    let (id, Quote { tariff, amount, .. }) = (PaymentId::from(&trip.id), &*trip.quote);
    let fee = trip.cancellation.as_ref().map(|cancellation| cancellation.fee);
    let payment = match (books.live().payments.get(&id).cloned(), trip.status.is_active()) {
        (None, true) if trip.driver.is_some() => {
            let (market, currency) = (trip.id.market(), &tariff.currency);
            let payer = Payer { market, rider: &trip.rider, method, currency };
            Some(open(books, id, payer, fare::cap(tariff, *amount)))
        }
        (_, true) => return None,
        (Some(payment), false) => {
            Some(owe(books, &payment, trip.final_amount.or(fee).unwrap_or(0)))
        }
        (None, false) => None,
    };
    let before = trip.payment_status;
    trip.payment_status = payment.as_ref().map_or(PaymentStatus::None, |payment| payment.status);
    payment.filter(|payment| payment.status != before)
}

/// Logs the status that [`follow`] gave to a trip's payment.
pub fn announce(books: &mut Books, trip: Arc<Trip>, payment: &Payment) {
    Purchase::Trip(trip).tell(books, payment, None);
}

pub fn next_order(payment: &Payment) -> Option<Order> {
    match payment.status {
        PaymentStatus::Failed => return None,
        PaymentStatus::WrittenOff => return last_look(payment),
        _ => {}
    }
    let (paid, wanted) = (payment.paid(), payment.owed.unwrap_or(payment.hold));
    let Some(intent) = payment.intent.clone() else {
        if wanted >= paid {
            return (wanted > paid).then(|| Order::Open { amount: wanted - paid });
        }
        return next_to_refund(payment).map(|charge| {
            let total = charge.amount.min(charge.refunded + paid - wanted);
            Order::Refund { intent: charge.intent.clone(), total }
        });
    };
    match payment.owed {
        _ if wanted <= paid || intent.amount == 0 => Some(Order::Release(intent)),
        _ if !intent.authorized => Some(Order::Authorize(intent)),
        Some(owed) => Some(Order::Capture { amount: intent.amount.min(owed - paid), intent }),
        None => None,
    }
}

fn next_to_refund(payment: &Payment) -> Option<&Charge> {
    let overpaid = payment.owed.is_some_and(|owed| owed < payment.paid());
    payment.charges.iter().rfind(|charge| overpaid && charge.refunded < charge.amount)
}

/// The call that failed before a write-off may have been carried out. A release frees the hold or
/// finds the capture, and a refund of nothing finds the refund.
fn last_look(payment: &Payment) -> Option<Order> {
    payment.intent.clone().map(Order::Release).or_else(|| {
        let in_doubt = next_to_refund(payment).filter(|_| payment.cause.is_some())?;
        Some(Order::Refund { intent: in_doubt.intent.clone(), total: 0 })
    })
}

/// Writes `payment`, with its next call due `at`, and with the status that it has earned.
fn schedule(books: &mut Books, mut payment: Payment, at: Timestamp) -> Arc<Payment> {
    use PaymentStatus::*;
    payment.due_at = next_order(&payment).map(|_| at);
    let done = payment.owed.is_some() && payment.due_at.is_none();
    let paid_after_all =
        done && !payment.charges.is_empty() && payment.owed == Some(payment.paid());
    payment.status = match payment.status {
        WrittenOff if !paid_after_all => WrittenOff,
        status @ (Failed | Declined) => status,
        _ if done && payment.charges.iter().any(|charge| charge.refunded > 0) => Refunded,
        _ if done && payment.charges.is_empty() => Released,
        _ if done => Captured,
        _ if payment.intent.as_ref().is_some_and(|intent| intent.authorized) => Authorized,
        _ => Pending,
    };
    books.put(payment)
}

/// What a payment is for, as it is now.
enum Purchase {
    Trip(Arc<Trip>),
    Booking(Arc<Booking>),
}

impl Purchase {
    fn of(books: &mut Books, payment: &Payment) -> Result<Self, Halt> {
        if let Ok(booking) = payment.id.as_str().parse() {
            return Ok(Self::Booking(bookings::find(books, &booking)?));
        }
        let trip = payment.id.as_str().parse().map_err(|_| not_found("trip"))?;
        Ok(Self::Trip(trips::find(books, &trip)?))
    }

    /// Whether it is early enough to call it off for a declined card.
    fn can_be_called_off(&self, now: Timestamp) -> bool {
        match self {
            Self::Trip(trip) => trip.status.may_become(TripStatus::Cancelled, Party::System),
            Self::Booking(booking) => {
                bookings::check_move(booking, BookingStatus::Cancelled, Party::System, now).is_ok()
            }
        }
    }

    /// Shows the payment's new status on it, and logs that.
    fn tell(self, books: &mut Books, payment: &Payment, operator: Option<Subject>) {
        let trip = match self {
            Self::Trip(trip) => trip,
            Self::Booking(it) => {
                return drop(bookings::show_payment(books, &it, payment, operator));
            }
        };
        let trip =
            Trip { payment_status: payment.status, version: trip.version + 1, ..(*trip).clone() };
        let event = Event {
            trip_id: Some(trip.id.clone()),
            status: Some(trip.status),
            version: Some(trip.version),
            ..event(books, payment, operator)
        };
        let trip = books.put(trip);
        // Followers keep only what is under way, and an ended trip's driver may be on another.
        let live = trip.status.is_active().then(|| Arc::clone(&trip));
        books.log(event, Change { trip: live, ..Change::default() });
        if payment.status == PaymentStatus::Declined {
            let mut entry = Entry::new(&offers::close(books, trip, OfferStatus::Withdrawn));
            entry.trip.cancellation = Some(declined(books));
            (entry.trip.status, entry.amount) = (TripStatus::Cancelled, Some(0));
            entry.free_driver(books);
            entry.post(books, EventKind::TripCancelled, Party::System);
        }
    }
}

/// The cancellation that a declined card brings.
pub fn declined(books: &Books) -> Cancellation {
    let reason = Some("payment_declined".into());
    Cancellation { by: Party::System, at: books.now, reason, fee: 0 }
}

/// The event of a payment's new status, with nothing yet of what it is for.
pub fn event(books: &Books, payment: &Payment, operator: Option<Subject>) -> Event {
    let by = if operator.is_some() { Party::Ops } else { Party::System };
    let amount = Some(match payment.status {
        PaymentStatus::Captured => payment.paid(),
        PaymentStatus::Refunded => payment.charges.iter().map(|charge| charge.refunded).sum(),
        _ => payment.owed.unwrap_or(payment.hold),
    });
    Event {
        operator,
        amount,
        ..bare_event(&payment.market, books.now, event_kind(payment.status), by)
    }
}

fn event_kind(status: PaymentStatus) -> EventKind {
    match status {
        PaymentStatus::None | PaymentStatus::Pending => EventKind::PaymentPending,
        PaymentStatus::Authorized => EventKind::PaymentAuthorized,
        PaymentStatus::Captured => EventKind::PaymentCaptured,
        PaymentStatus::Released => EventKind::PaymentReleased,
        PaymentStatus::Declined => EventKind::PaymentDeclined,
        PaymentStatus::Failed => EventKind::PaymentFailed,
        PaymentStatus::Refunded => EventKind::PaymentRefunded,
        PaymentStatus::WrittenOff => EventKind::PaymentWrittenOff,
    }
}

/// The payments whose calls are due soonest.
pub struct NextPayments(pub usize);

impl Command for NextPayments {
    /// With the log's position.
    type Output = (Vec<Arc<Payment>>, u64);
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        Ok((books.payments_by_due_time().take(self.0).cloned().collect(), books.position()))
    }
}

/// What came of the call that was made for a payment as it stood in `asked`.
pub struct RecordOutcome {
    pub asked: Arc<Payment>,
    pub outcome: Outcome,
    pub retries: Retries,
}

impl Command for RecordOutcome {
    type Output = Arc<Payment>;
    const CLASS: Class = Class::Vital;

    fn decide(&self, books: &mut Books) -> Result<Arc<Payment>, Halt> {
        let old = books.get::<Payment>(&self.asked.id)?.ok_or_else(|| not_found("payment"))?;
        let purchase = Purchase::of(books, &old)?;
        if old.step != self.asked.step {
            return Ok(old);
        }
        let (step, round) = (old.step + 1, old.round + 1);
        let mut new = Payment { step, round, tries: 0, cause: None, ..(*old).clone() };
        let mut at = books.now;
        match self.outcome.clone() {
            Outcome::Opened(intent) => new.intent = Some(intent),
            Outcome::Authorized => new.intent.iter_mut().for_each(|it| it.authorized = true),
            Outcome::Captured(amount) => {
                let charge = |intent: Intent| Charge { intent: intent.id, amount, refunded: 0 };
                new.charges.extend(new.intent.take().map(charge));
                revive_for_refund(&mut new);
            }
            Outcome::Released => new.intent = None,
            Outcome::Refunded { intent, total } => {
                let charges = new.charges.iter_mut().filter(|charge| charge.intent == intent);
                charges.for_each(|charge| {
                    charge.refunded = total.clamp(charge.refunded, charge.amount)
                });
            }
            Outcome::Declined(cause) => {
                (new.intent, new.cause) = (None, Some(cause));
                if purchase.can_be_called_off(books.now) {
                    (new.status, new.owed) = (PaymentStatus::Declined, Some(0));
                } else if next_order(&new).is_some() {
                    new.status = PaymentStatus::Failed;
                }
            }
            Outcome::Error(cause) | Outcome::Unknown(cause) => {
                // The vendor answers a key as it first did, an error included.
                new.round -= u32::from(matches!(self.outcome, Outcome::Unknown(_)));
                (new.tries, new.cause) = (old.tries + 1, Some(cause));
                match self.retries.pause_after(new.tries) {
                    Some(pause) => at = at + pause,
                    None => new.status = PaymentStatus::Failed,
                }
            }
        }
        let new = schedule(books, new, at);
        if new.status != old.status {
            purchase.tell(books, &new, None);
        }
        Ok(new)
    }
}

impl Command for GetPayment {
    type Output = Arc<Payment>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Arc<Payment>, Halt> {
        Ok(books.get::<Payment>(&self.id)?.ok_or_else(|| not_found("payment"))?)
    }
}

impl Command for ListFailed {
    type Output = Vec<Arc<Payment>>;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Self::Output, Halt> {
        let from = self.after.as_ref().map_or(Unbounded, Excluded);
        let later = books.live().payments.range::<PaymentId, _>((from, Unbounded));
        let failed = later
            .map(|(_, payment)| payment)
            .filter(|it| it.status == PaymentStatus::Failed && it.market == self.market);
        Ok(failed.take(check_limit(self.limit)?).cloned().collect())
    }
}

impl Command for MendPayment {
    type Output = Arc<Payment>;
    const CLASS: Class = Class::Step;

    fn decide(&self, books: &mut Books) -> Result<Arc<Payment>, Halt> {
        let old = books.get::<Payment>(&self.id)?.ok_or_else(|| not_found("payment"))?;
        let purchase = Purchase::of(books, &old)?;
        if old.status != PaymentStatus::Failed {
            return Ok(old);
        }
        let mut new = Payment { status: PaymentStatus::Pending, tries: 0, ..(*old).clone() };
        match &self.remedy {
            Remedy::Retry(None) => {}
            // The vendor refuses a key that comes again with another card.
            Remedy::Retry(Some(method)) => {
                (new.method, new.round) = (method.clone(), old.round + 1);
                // It is tied to the old card. The next is opened only once it has been released.
                new.intent.iter_mut().filter(|it| !it.authorized).for_each(|it| it.amount = 0);
            }
            Remedy::WriteOff if old.owed.is_none() => {
                return refuse(Code::Conflict, "what this payment is for has not ended");
            }
            Remedy::WriteOff => new.status = PaymentStatus::WrittenOff,
        }
        let new = schedule(books, new, books.now);
        purchase.tell(books, &new, Some(self.operator.clone()));
        Ok(new)
    }
}

impl Command for GetReceipt {
    type Output = Receipt;
    const CLASS: Class = Class::Read;

    fn decide(&self, books: &mut Books) -> Result<Receipt, Halt> {
        let payment = books.get::<Payment>(&(&self.trip).into());
        let trip = trips::find_own(books, &self.trip, &self.actor)?;
        if trip.status.is_active() {
            return refuse(
                Code::Conflict,
                format!("the trip is {}, and has no receipt yet", trip.status),
            );
        }
        Ok(fare::receipt(&trip, payment?.map_or(0, |payment| payment.paid())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fare_is_topped_up_or_refunded_latest_charge_first_and_a_write_off_finds_a_lost_refund() {
        let (mut books, market) = (Books::default(), Name::known("default"));
        let (rider, method) = ("ann".parse().unwrap(), "pm_1".parse().unwrap());
        let payer = Payer {
            market: &market,
            rider: &rider,
            method: &method,
            currency: &Currency::default(),
        };
        let mut payment = (*open(&mut books, "x".parse().unwrap(), payer, 1000)).clone();
        let intent = Intent { id: "a".into(), amount: 1000, authorized: true };
        payment.intent = Some(intent.clone());
        let mut owing = |payment: &Payment, owed| {
            let payment = owe(&mut books, payment, owed);
            (next_order(&payment), payment.status)
        };
        assert_eq!(owing(&payment, 1300).0, Some(Order::Capture { intent, amount: 1000 }));

        let charge = |id: &str, amount, refunded| Charge { intent: id.into(), amount, refunded };
        let refund = |id: &str, total| Some(Order::Refund { intent: id.into(), total });
        (payment.intent, payment.charges) = (None, vec![charge("a", 1000, 0)]);
        assert_eq!(owing(&payment, 1300).0, Some(Order::Open { amount: 300 }));
        payment.charges.push(charge("b", 300, 0));
        assert_eq!(owing(&payment, 1300), (None, PaymentStatus::Captured));
        assert_eq!(owing(&payment, 900).0, refund("b", 300));
        payment.charges[1].refunded = 300;
        assert_eq!(owing(&payment, 900).0, refund("a", 100));
        payment.charges[0].refunded = 100;
        assert_eq!(owing(&payment, 900), (None, PaymentStatus::Refunded));

        // Ops write off a refund of which no answer came.
        (payment.charges, payment.owed) = (vec![charge("a", 1000, 0)], Some(0));
        (payment.status, payment.cause) = (PaymentStatus::WrittenOff, Some("no answer".into()));
        assert_eq!(next_order(&payment), refund("a", 0));
        for (found, status) in [(0, PaymentStatus::WrittenOff), (1000, PaymentStatus::Refunded)] {
            (payment.charges[0].refunded, payment.cause) = (found, None);
            let looked = schedule(&mut books, payment.clone(), Timestamp::default());
            assert_eq!((looked.due_at, looked.status), (None, status));
        }
    }
}
