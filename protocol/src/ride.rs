//! What callers send and see of quotes, trips and offers, on the public interfaces.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId, Name, Point, Timestamp,
    fare::{Currency, Multiplier},
    id::RiderId,
    trip::{
        Cancellation, EstimateQuality, Event, Offer, OfferId, OfferStatus, PaymentMethod,
        PaymentStatus, Profile, Quote, QuoteId, TripId, TripStatus,
    },
};

/// `POST /v1/quotes`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QuoteRequest {
    pub pickup: Point,
    pub dropoff: Point,
    /// The market's first that takes offers, unless given.
    pub product: Option<Name>,
    /// The car must have them all.
    pub tags: Option<Vec<Name>>,
}

impl QuoteRequest {
    pub fn between(pickup: Point, dropoff: Point) -> Self {
        Self { pickup, dropoff, product: None, tags: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct QuoteView {
    pub id: QuoteId,
    /// In minor units of the currency, surge included.
    pub amount: u64,
    pub currency: Currency,
    pub multiplier: Multiplier,
    pub policy_version: u64,
    pub product: Name,
    pub estimate_m: u32,
    pub estimate_s: u32,
    pub estimate_quality: EstimateQuality,
    /// `null` when no car is in reach.
    pub pickup_eta_s: Option<u32>,
    pub expires_at: Timestamp,
}

impl From<&Quote> for QuoteView {
    fn from(quote: &Quote) -> Self {
        Self {
            id: quote.id.clone(),
            amount: quote.amount,
            currency: quote.tariff.currency.clone(),
            multiplier: quote.tariff.multiplier,
            policy_version: quote.tariff.policy_version,
            product: quote.product.clone(),
            estimate_m: quote.estimate_m,
            estimate_s: quote.estimate_s,
            estimate_quality: quote.estimate_quality,
            pickup_eta_s: quote.pickup_eta_s,
            expires_at: quote.expires_at(),
        }
    }
}

/// `POST /v1/trips`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TripRequest {
    pub quote_id: QuoteId,
    pub payment_method: Option<PaymentMethod>,
}

/// `POST /v1/trips/{id}/cancel`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CancelRequest {
    pub reason: Option<String>,
}

/// `POST /v1/trips/{id}/dropoff`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DropoffRequest {
    /// A quote from the trip's pickup to the new drop-off.
    pub quote_id: QuoteId,
}

/// `POST /v1/admin/trips/{id}/assign`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AssignRequest {
    pub driver_id: DriverId,
}

/// A trip as its rider, its driver or ops see it. It travels only as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TripView {
    pub id: TripId,
    pub status: TripStatus,
    /// Rises with every change.
    pub version: u64,
    pub created_at: Timestamp,
    pub pickup: Point,
    pub dropoff: Point,
    pub rider: PersonView,
    pub quote: QuoteView,
    /// From the accept on.
    pub driver: Option<DriverView>,
    /// Seconds until the car is at the pickup.
    pub eta_s: Option<u32>,
    /// It is waiting for a car to become free.
    pub queued: bool,
    /// The fare of a completed trip.
    pub final_amount: Option<u64>,
    pub payment_status: PaymentStatus,
    pub cancellation: Option<Cancellation>,
    /// For ops only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rider_id: Option<RiderId>,
    /// For ops only, from the accept on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver_id: Option<DriverId>,
}

/// Every field is `null` for someone who has set no profile.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PersonView {
    pub name: Option<String>,
    pub description: Option<String>,
    pub picture_url: Option<String>,
}

impl From<Option<&Profile>> for PersonView {
    fn from(profile: Option<&Profile>) -> Self {
        Self {
            name: profile.map(|profile| profile.name.clone()),
            description: profile.and_then(|profile| profile.description.clone()),
            picture_url: profile.and_then(|profile| profile.picture_url.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DriverView {
    #[serde(flatten)]
    pub person: PersonView,
    pub vehicle: Option<String>,
    /// `null` once the trip has ended, and while the cluster has no position.
    pub location: Option<CarLocation>,
    /// The trip is under way, and the car has fallen silent.
    pub stale: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CarLocation {
    pub lat: f64,
    pub lng: f64,
    pub heading: Option<f64>,
    /// When the fix was taken.
    pub at: Timestamp,
}

/// The parts of a trip that change as its car moves: a `position` event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Position {
    pub location: Option<CarLocation>,
    pub stale: bool,
    pub eta_s: Option<u32>,
}

/// `GET /v1/trips`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TripList {
    /// Newest first.
    pub trips: Vec<TripView>,
    /// The `cursor` of the next page, if there is one.
    pub next_cursor: Option<String>,
}

/// `GET /v1/admin/events`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct EventList {
    /// Oldest first.
    pub events: Vec<Event>,
    /// The `cursor` of the next page, if this one is full.
    pub next_cursor: Option<String>,
}

/// `GET /v1/drivers/me/offers`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferList {
    /// At most one.
    pub offers: Vec<OfferView>,
}

/// An open offer. Phones read its binary form, so its fields must never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferView {
    pub id: OfferId,
    pub trip_id: TripId,
    pub pickup: Point,
    pub dropoff: Point,
    /// Seconds from the car to the pickup.
    pub eta_s: Option<u32>,
    pub expires_at: Timestamp,
    /// Count down from this, since a phone's clock may be wrong.
    pub expires_in_ms: u64,
}

impl OfferView {
    pub fn new(offer: &Offer, now: Timestamp) -> Self {
        let Offer { pickup, dropoff, eta_s, expires_at, .. } = *offer;
        let (id, trip_id) = (offer.id.clone(), offer.trip.clone());
        let expires_in_ms = expires_at.since(now).ms();
        Self { id, trip_id, pickup, dropoff, eta_s, expires_at, expires_in_ms }
    }
}

/// How an offer ended. Phones read its binary form, so its fields must never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct OfferEnd {
    pub id: OfferId,
    pub status: OfferStatus,
}

/// A driver's trip, on their stream. Phones read its binary form, so its fields must never change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TripBrief {
    pub id: TripId,
    /// `matching` means that it is no longer this driver's.
    pub status: TripStatus,
    pub version: u64,
    pub pickup: Point,
    pub dropoff: Point,
}

impl TripBrief {
    /// The driver is on it.
    pub fn is_under_way(&self) -> bool {
        self.status.is_active() && self.status != TripStatus::Matching
    }
}

impl From<&TripView> for TripBrief {
    fn from(trip: &TripView) -> Self {
        let TripView { status, version, pickup, dropoff, .. } = *trip;
        Self { id: trip.id.clone(), status, version, pickup, dropoff }
    }
}
