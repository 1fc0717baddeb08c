//! A market's log of what happened.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BookingId, OfferId, Party, TripId, TripStatus};
use crate::{DriverId, Name, Timestamp, booking::BookingStatus, id::Subject};

/// One change, written in the same transaction as the change. It holds no coordinates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    pub market: Name,
    /// Counts from 1 in each market, with no gaps.
    pub seq: u64,
    pub at: Timestamp,
    #[serde(rename = "type")]
    pub kind: EventKind,
    pub by: Party,
    /// Who it was, when `by` is `ops`.
    pub operator: Option<Subject>,
    pub trip_id: Option<TripId>,
    /// The trip's status afterwards.
    pub status: Option<TripStatus>,
    /// The trip's or booking's version afterwards.
    pub version: Option<u64>,
    pub driver_id: Option<DriverId>,
    pub offer_id: Option<OfferId>,
    /// The quote of a trip that was requested or sent elsewhere, the fare of one that was
    /// completed, the fee of one that was cancelled, the price of a booking, or the sum that a
    /// payment is about.
    pub amount: Option<u64>,
    /// Why the trip or booking was cancelled, or why a trip's driver left it.
    #[serde(default)]
    pub reason: Option<String>,
    /// With this, `driver_id` is the provider.
    #[serde(default)]
    pub booking_id: Option<BookingId>,
    /// The booking's status afterwards.
    #[serde(default)]
    pub booking_status: Option<BookingStatus>,
}

/// Append only: the position is the binary form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    TripRequested,
    /// Its `queued` or `eta_s` changed.
    TripWaiting,
    /// By the offered driver, or by ops assigning one.
    TripAccepted,
    TripArriving,
    TripArrived,
    TripStarted,
    TripCompleted,
    TripCancelled,
    TripUnfulfilled,
    /// Its driver cancelled, and it is `matching` again.
    TripRematching,
    DropoffChanged,
    OfferMade,
    OfferDeclined,
    OfferExpired,
    OfferWithdrawn,
    /// A claim ran out before anything was written under it, and now nothing can be.
    ClaimLapsed,
    /// The car has sent no fix for `trails.silent_after`, and has not picked its rider up.
    CarSilent,
    // Each of these is the payment's new status.
    PaymentPending,
    PaymentAuthorized,
    PaymentCaptured,
    PaymentReleased,
    PaymentDeclined,
    PaymentFailed,
    PaymentRefunded,
    PaymentWrittenOff,
    // Each of these is the booking's new status.
    BookingHeld,
    BookingPending,
    BookingConfirmed,
    BookingRejected,
    BookingExpired,
    BookingCancelled,
    BookingRefunded,
    /// A confirmed booking's span is over. Its status stays.
    BookingEnded,
}
