//! The payments port: all that Hexhail asks of a vendor.

use futures_util::future::BoxFuture;
use hexhail_protocol::payment::{Intent, Payment};

/// Any order may be given again, however much later, and must then move no more money.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Order {
    /// Makes an intent, which holds nothing yet. A second that is never recorded does no harm.
    Open {
        amount: u64,
    },
    Authorize(Intent),
    /// Takes `amount`, and lets go of the rest.
    Capture {
        intent: Intent,
        amount: u64,
    },
    Release(Intent),
    /// Brings what has been refunded of the intent up to `total`.
    Refund {
        intent: String,
        total: u64,
    },
}

/// How things stand at the vendor, which an earlier order whose answer was lost may have decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Opened(Intent),
    Authorized,
    Captured(u64),
    /// On our order, or because the hold ran out.
    Released,
    Refunded {
        intent: String,
        total: u64,
    },
    /// The card will not pay, and the intent holds nothing.
    Declined(String),
    /// The vendor answered with an error.
    Error(String),
    /// The order may still be carried out.
    Unknown(String),
}

pub trait Vendor: Send + Sync {
    fn carry_out<'a>(&'a self, payment: &'a Payment, order: Order) -> BoxFuture<'a, Outcome>;
}
