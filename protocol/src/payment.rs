//! Money that a rider owes, how far collecting it has come, and the receipt for it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Name, Timestamp,
    fare::{Currency, Multiplier},
    id::{BadId, RiderId, Subject, check_id, checked_text},
    link::Call,
    store::{Scope, StoreReply},
    trip::{Actor, BookingId, StoreCall, TripId, calls},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadPaymentMethod {
    #[error(transparent)]
    Id(#[from] BadId),
    #[error("this looks like a card number: send the payment vendor's id for the card")]
    CardNumber,
}

fn check_method(text: &str) -> Result<(), BadPaymentMethod> {
    check_id(text)?;
    let bare = !text.contains(char::is_alphabetic) && text.matches(char::is_numeric).count() >= 12;
    let mut runs = text.split(|c: char| !c.is_ascii_digit());
    let card = bare || runs.any(|run| (13..=19).contains(&run.len()) && passes_luhn(run));
    if card { Err(BadPaymentMethod::CardNumber) } else { Ok(()) }
}

fn passes_luhn(digits: &str) -> bool {
    let weighted = digits.bytes().rev().zip([1, 2].into_iter().cycle());
    let products = weighted.map(|(digit, weight)| u32::from(digit - b'0') * weight);
    products.map(|product| product / 10 + product % 10).sum::<u32>().is_multiple_of(10)
}

checked_text!(
    /// The payment vendor's name for a rider's card or account. Never a card's number.
    PaymentMethod,
    check_method,
    BadPaymentMethod
);
checked_text!(
    /// The id of the trip or booking that a payment is for.
    PaymentId,
    check_id,
    BadId
);

impl From<&TripId> for PaymentId {
    fn from(trip: &TripId) -> Self {
        Self(compact_str::format_compact!("{trip}"))
    }
}

impl From<&BookingId> for PaymentId {
    fn from(booking: &BookingId) -> Self {
        Self(compact_str::format_compact!("{booking}"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PaymentStatus {
    /// The cluster collects no money for this.
    #[default]
    None,
    Pending,
    /// The card holds the money, and nothing has been taken.
    Authorized,
    Captured,
    /// Nothing was owed, and the card holds nothing.
    Released,
    /// The card was refused in time to call the whole thing off.
    Declined,
    /// It waits for ops.
    Failed,
    Refunded,
    /// Ops gave up collecting it here.
    WrittenOff,
}

/// What is wanted of a card, and what the vendor is known to have done about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Payment {
    pub id: PaymentId,
    pub market: Name,
    pub rider: RiderId,
    pub method: PaymentMethod,
    pub currency: Currency,
    pub status: PaymentStatus,
    /// What to reserve until `owed` is known.
    pub hold: u64,
    /// What the rider must end up having paid. Less than was taken makes a refund.
    pub owed: Option<u64>,
    /// The one intent that may still take money.
    pub intent: Option<Intent>,
    pub charges: Vec<Charge>,
    /// Counts the outcomes recorded, so that none is recorded twice.
    pub step: u32,
    /// Part of each idempotency key. It stays while a call's outcome is unknown.
    pub round: u32,
    /// Tries of the present step that have failed.
    pub tries: u32,
    /// When the vendor is next called, if there is anything to ask of it.
    pub due_at: Option<Timestamp>,
    /// Why the last try failed.
    pub cause: Option<String>,
}

/// The vendor's record of one attempt to collect. It can be captured only once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Intent {
    pub id: String,
    // What it may take. At 0 it is only to be released.
    pub amount: u64,
    pub authorized: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Charge {
    pub intent: String,
    pub amount: u64,
    pub refunded: u64,
}

impl Payment {
    /// What has been taken and not given back.
    pub fn paid(&self) -> u64 {
        self.charges.iter().map(|charge| charge.amount - charge.refunded).sum()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Receipt {
    pub trip_id: TripId,
    pub currency: Currency,
    /// They add up to `total`.
    pub lines: Vec<ReceiptLine>,
    pub total: u64,
    pub driver_share: u64,
    /// The distance and time that were priced.
    pub distance_m: u32,
    pub duration_s: u32,
    pub multiplier: Multiplier,
    pub policy_version: u64,
    pub payment_status: PaymentStatus,
    /// What the vendor has taken so far.
    pub paid: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ReceiptLine {
    pub kind: LineKind,
    pub amount: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LineKind {
    Base,
    Distance,
    Time,
    /// What brings the three above up to the minimum fare.
    Minimum,
    Surge,
    /// What brings the meter down to its cap, or to the quote.
    Adjustment,
    CancellationFee,
}

/// `GET /v1/admin/payments/failed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PaymentList {
    pub payments: Vec<Payment>,
    pub next_cursor: Option<String>,
}

/// `POST /v1/admin/payments/{id}/retry`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryRequest {
    /// Another card, for whatever is not yet held.
    pub payment_method: Option<PaymentMethod>,
}

calls! {
    GetReceipt "get_receipt" -> Receipt, |call| Scope::of(call.trip.market());
    GetPayment "get_payment" -> Arc<Payment>, |call| Scope::of(&call.market);
    ListFailed "list_failed" -> Vec<Arc<Payment>>, |call| Scope::of(&call.market);
    MendPayment "mend_payment" -> Arc<Payment>, |call| Scope::of(&call.market);
}

/// Refused as `conflict` until the trip has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetReceipt {
    pub trip: TripId,
    pub actor: Actor,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetPayment {
    pub market: Name,
    pub id: PaymentId,
}

/// The ops queue, in order of id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListFailed {
    pub market: Name,
    pub after: Option<PaymentId>,
    pub limit: u32,
}

/// Takes a payment out of the ops queue. One that is not in it is left as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MendPayment {
    pub market: Name,
    pub id: PaymentId,
    pub operator: Subject,
    pub remedy: Remedy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Remedy {
    Retry(Option<PaymentMethod>),
    WriteOff,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_number_is_no_payment_method_however_it_is_spelt() {
        let cards = ["4242424242424242", "4242 4242 4242 4241", "3782-822463-10005 12/30"];
        for card in cards.into_iter().chain(["visa:4242424242424242"]) {
            assert_eq!(card.parse::<PaymentMethod>(), Err(BadPaymentMethod::CardNumber), "{card}");
        }
        for id in ["pm_1Nq8Zx2eZvKYlo2C", "cash", "20417", "123e4567-e89b-12d3-a456-426614174000"] {
            assert!(id.parse::<PaymentMethod>().is_ok(), "{id}");
        }
    }
}
