//! What the store keeps of listings and bookings, and a booking's whole life as one table.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{BookingId, ListingId, Window};
use crate::{
    DriverId, Name, Point, Span, Timestamp,
    fare::Currency,
    id::RiderId,
    trip::{Actor, Cancellation, Party, PaymentMethod, PaymentStatus, Profile},
};

/// A window of time in which a provider may be booked at a place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub id: ListingId,
    pub version: u64,
    pub provider: DriverId,
    pub kind: Name,
    pub point: Point,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    pub hourly_rate: u64,
    /// The market's, when it was listed.
    pub currency: Currency,
    pub description: Option<String>,
    pub created_at: Timestamp,
    /// It is kept a little longer, so that a late copy of a call cannot bring it back.
    pub deleted_at: Option<Timestamp>,
}

impl Listing {
    pub fn window(&self) -> Window {
        Window { starts_at: self.starts_at, ends_at: self.ends_at }
    }
}

/// It has a copy of all that it needs of its listing, which may change or go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Booking {
    pub id: BookingId,
    pub version: u64,
    pub status: BookingStatus,
    pub listing: ListingId,
    pub kind: Name,
    pub point: Point,
    pub rider: RiderId,
    pub rider_profile: Option<Arc<Profile>>,
    pub provider: DriverId,
    pub provider_profile: Option<Arc<Profile>>,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    pub price: u64,
    pub currency: Currency,
    pub payment_method: Option<PaymentMethod>,
    pub payment_status: PaymentStatus,
    /// Kept clear of live rides before the start, once it is `confirmed`.
    pub buffer: Span,
    pub created_at: Timestamp,
    /// When it runs out, while it is `held` or `pending`.
    pub expires_at: Option<Timestamp>,
    /// When it stopped taking the provider's time. One that took place stays `confirmed`.
    pub ended_at: Option<Timestamp>,
    pub cancellation: Option<Cancellation>,
}

impl Booking {
    pub fn window(&self) -> Window {
        Window { starts_at: self.starts_at, ends_at: self.ends_at }
    }

    pub fn is_visible_to(&self, actor: &Actor) -> bool {
        match actor {
            Actor::Rider(rider) => self.rider == *rider,
            Actor::Driver(provider) => self.provider == *provider,
            Actor::Ops(_) => true,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum BookingStatus {
    Held,
    Pending,
    Confirmed,
    Rejected,
    Expired,
    Cancelled,
    Refunded,
}

/// Every legal move: from any of these, to this, by any of these.
const MOVES: &[(&[BookingStatus], BookingStatus, &[Party])] = {
    use {BookingStatus::*, Party::*};
    &[
        (&[Held], Pending, &[Rider]),
        (&[Pending], Confirmed, &[Driver]),
        (&[Pending], Rejected, &[Driver]),
        (&[Held, Pending], Expired, &[System]),
        (&[Held, Pending, Confirmed], Cancelled, &[Rider, Driver, Ops, System]),
        (&[Cancelled], Refunded, &[System]),
    ]
};

impl BookingStatus {
    pub fn may_become(self, next: Self, by: Party) -> bool {
        MOVES.iter().any(|(from, to, who)| from.contains(&self) && *to == next && who.contains(&by))
    }

    /// Nobody else may have any of its span.
    pub fn takes_time(self) -> bool {
        matches!(self, Self::Held | Self::Pending | Self::Confirmed)
    }
}

impl fmt::Display for BookingStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
