//! How listings and bookings are kept.

use std::sync::Arc;

use hexhail_protocol::{
    DriverId, Name, Span, Timestamp,
    booking::{Booking, BookingId, BookingRequest, Listing, ListingId},
    id::RiderId,
    trip::{IdempotencyKey, Profile},
};
use serde::{Deserialize, Serialize};

use super::{Held, Stored, kinds::key};

/// A listing is forgotten between one and two of these after it has ended or been deleted.
const LINGER: Span = Span::from_secs(1800);

impl Stored for Listing {
    key!(id: ListingId; Always; |listing| Some(listing.id.market()));

    fn deadline(&self) -> Option<Timestamp> {
        // Many end at midnight, and deleting them all at once would keep trips waiting.
        let spread = Span::from_secs(self.id.token() as u64 % (LINGER.ms() / 1000));
        Some(self.deleted_at.unwrap_or(self.ends_at) + LINGER + spread)
    }
}

impl Stored for Booking {
    key!(id: BookingId; WhileLive; |booking| Some(booking.id.market()));

    fn is_live(&self) -> bool {
        self.ended_at.is_none()
    }

    fn deadline(&self) -> Option<Timestamp> {
        Some(self.expires_at.unwrap_or(self.ends_at))
    }
}

/// A driver who has listed, with a copy of their profile that is held in RAM for searches.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Provider {
    pub market: Name,
    pub id: DriverId,
    pub profile: Option<Arc<Profile>>,
}

impl Stored for Provider {
    key!(market: Name, id: DriverId; Always; |provider| Some(&provider.market));
}

/// What a rider first reserved under an idempotency key, and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BookingKey {
    pub market: Name,
    pub rider: RiderId,
    pub key: IdempotencyKey,
    pub request: BookingRequest,
    pub booking: BookingId,
}

impl Stored for BookingKey {
    key!(market: Name, rider: RiderId, key: IdempotencyKey; Never; |first| Some(&first.market));
}

/// What a provider first listed under an idempotency key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListingKey {
    pub market: Name,
    pub provider: DriverId,
    pub key: IdempotencyKey,
    /// Of the drafts, which may be long.
    pub digest: String,
    pub first: ListingId,
}

impl Stored for ListingKey {
    key!(market: Name, provider: DriverId, key: IdempotencyKey; Never; |it| Some(&it.market));
}
