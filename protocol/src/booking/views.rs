//! What callers send and see of listings and bookings.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Booking, BookingId, BookingStatus, HOURLY_RATE_MAX, Listing, ListingId, Window};
use crate::{
    Code, DriverId, Name, Point, Problem, Timestamp,
    fare::Currency,
    id::RiderId,
    ride::PersonView,
    settings::within,
    trip::{
        Actor, Cancellation, PaymentMethod, PaymentStatus, Profile, TEXT_BYTES_MAX, check_text,
    },
};

/// `POST /v1/listings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListingRequest {
    /// One of `bookings.kinds`.
    pub kind: Name,
    pub lat: f64,
    pub lng: f64,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    /// In minor units of the market's currency.
    pub hourly_rate: u64,
    pub description: Option<String>,
}

impl ListingRequest {
    /// Checks all that needs no settings, and gives the place.
    pub fn check(&self, now: Timestamp) -> Result<Point, Problem> {
        Window { starts_at: self.starts_at, ends_at: self.ends_at }.check_open(now)?;
        within("hourly_rate", self.hourly_rate, 0..=HOURLY_RATE_MAX)
            .map_err(|bad| Code::Invalid.because(bad))?;
        check_text("description", self.description.as_deref(), TEXT_BYTES_MAX)?;
        Point::new(self.lat, self.lng).map_err(|bad| Code::Invalid.because(bad))
    }
}

/// `POST /v1/listings/batch`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListingBatch {
    /// From 1 to 100, of which all are listed or none.
    pub listings: Vec<ListingRequest>,
}

/// `PATCH /v1/listings/{id}`. What is left out or `null` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ListingPatch {
    pub kind: Option<Name>,
    pub lat: Option<f64>,
    pub lng: Option<f64>,
    pub starts_at: Option<Timestamp>,
    pub ends_at: Option<Timestamp>,
    pub hourly_rate: Option<u64>,
    /// An empty text removes it.
    pub description: Option<String>,
}

impl ListingPatch {
    pub fn apply(&self, to: &Listing) -> ListingRequest {
        ListingRequest {
            kind: self.kind.as_ref().unwrap_or(&to.kind).clone(),
            lat: self.lat.unwrap_or(to.point.lat()),
            lng: self.lng.unwrap_or(to.point.lng()),
            starts_at: self.starts_at.unwrap_or(to.starts_at),
            ends_at: self.ends_at.unwrap_or(to.ends_at),
            hourly_rate: self.hourly_rate.unwrap_or(to.hourly_rate),
            description: self.description.clone().or_else(|| to.description.clone()),
        }
    }
}

/// A listing as its provider sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListingView {
    pub id: ListingId,
    pub version: u64,
    pub kind: Name,
    pub lat: f64,
    pub lng: f64,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    pub hourly_rate: u64,
    pub currency: Currency,
    pub description: Option<String>,
    pub created_at: Timestamp,
}

impl From<&Listing> for ListingView {
    fn from(listing: &Listing) -> Self {
        let Listing { id, kind, currency, description, .. } = listing.clone();
        let Listing { version, point, starts_at, ends_at, hourly_rate, created_at, .. } = *listing;
        let (lat, lng) = (point.lat(), point.lng());
        Self {
            id,
            version,
            kind,
            lat,
            lng,
            starts_at,
            ends_at,
            hourly_rate,
            currency,
            description,
            created_at,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ListingList {
    pub listings: Vec<ListingView>,
    pub next_cursor: Option<String>,
}

/// `GET /v1/listings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct SearchAnswer {
    /// Nearest first.
    pub listings: Vec<FoundListing>,
    pub next_cursor: Option<String>,
}

/// A listing that is free for the whole of the span that was asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FoundListing {
    pub id: ListingId,
    pub kind: Name,
    pub lat: f64,
    pub lng: f64,
    pub distance_m: f64,
    /// For that span.
    pub price: u64,
    pub currency: Currency,
    pub description: Option<String>,
    #[schema(value_type = ProviderView)]
    pub provider: Arc<ProviderView>,
}

/// Every field is `null` for someone who has set no profile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ProviderView {
    pub name: Option<String>,
    pub vehicle: Option<String>,
    pub description: Option<String>,
    pub picture_url: Option<String>,
}

impl From<Option<&Profile>> for ProviderView {
    fn from(profile: Option<&Profile>) -> Self {
        let PersonView { name, description, picture_url } = profile.into();
        let vehicle = profile.and_then(|profile| profile.vehicle.clone());
        Self { name, vehicle, description, picture_url }
    }
}

/// `POST /v1/bookings`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BookingRequest {
    pub listing_id: ListingId,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    /// It may wait until the confirm.
    pub payment_method: Option<PaymentMethod>,
}

/// `POST /v1/bookings/{id}/confirm`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ConfirmRequest {
    pub payment_method: Option<PaymentMethod>,
}

/// A booking as its rider, its provider or ops see it. It travels only as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BookingView {
    pub id: BookingId,
    pub status: BookingStatus,
    /// Rises with every change.
    pub version: u64,
    pub listing_id: ListingId,
    pub kind: Name,
    pub lat: f64,
    pub lng: f64,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    /// In minor units of the currency. It never changes.
    pub price: u64,
    pub currency: Currency,
    pub rider: PersonView,
    pub provider: ProviderView,
    pub created_at: Timestamp,
    /// When it runs out, while it is `held` or `pending`.
    pub expires_at: Option<Timestamp>,
    pub payment_status: PaymentStatus,
    pub cancellation: Option<Cancellation>,
    /// For ops only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rider_id: Option<RiderId>,
    /// For ops only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<DriverId>,
}

impl BookingView {
    pub fn of(booking: &Booking, actor: &Actor) -> Self {
        let is_ops = matches!(actor, Actor::Ops(_));
        Self {
            id: booking.id.clone(),
            status: booking.status,
            version: booking.version,
            listing_id: booking.listing.clone(),
            kind: booking.kind.clone(),
            lat: booking.point.lat(),
            lng: booking.point.lng(),
            starts_at: booking.starts_at,
            ends_at: booking.ends_at,
            price: booking.price,
            currency: booking.currency.clone(),
            rider: booking.rider_profile.as_deref().into(),
            provider: booking.provider_profile.as_deref().into(),
            created_at: booking.created_at,
            expires_at: booking.expires_at,
            payment_status: booking.payment_status,
            cancellation: booking.cancellation.clone(),
            rider_id: is_ops.then(|| booking.rider.clone()),
            provider_id: is_ops.then(|| booking.provider.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct BookingList {
    pub bookings: Vec<BookingView>,
    pub next_cursor: Option<String>,
}
