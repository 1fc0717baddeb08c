//! Listings and bookings. Each call is repeated as those about trips are, and as safely.

use hexhail_protocol::{
    Name, Point, Timestamp,
    booking::*,
    nearby::Nearby,
    ride::CancelRequest,
    trip::{IdempotencyKey, PaymentMethod},
};
use reqwest::{Method, RequestBuilder};
use serde::Serialize;

use crate::{Client, Error, TripQuery};

/// Which bookings to list. They are chosen as trips are.
pub type BookingQuery = TripQuery;

/// A search for listings that are free from `starts_at` until `ends_at`.
#[derive(Clone, Debug, Serialize)]
pub struct ListingQuery {
    pub lat: f64,
    pub lng: f64,
    pub radius_m: f64,
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
    /// Every kind, unless given.
    pub kind: Option<Name>,
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

impl ListingQuery {
    pub fn around(point: Point, Window { starts_at, ends_at }: Window) -> Self {
        let (lat, lng, radius_m) = (point.lat(), point.lng(), Nearby::DEFAULT_RADIUS_M);
        Self { lat, lng, radius_m, starts_at, ends_at, kind: None, limit: None, cursor: None }
    }
}

impl Client {
    /// Lists one window of this provider's time.
    pub async fn publish(&self, listing: &ListingRequest) -> Result<ListingView, Error> {
        self.post_once("/v1/listings", &fresh_key(), listing).await
    }

    /// Lists up to 100 windows, or none of them.
    pub async fn publish_all(
        &self,
        listings: Vec<ListingRequest>,
    ) -> Result<Vec<ListingView>, Error> {
        let (key, batch) = (fresh_key(), ListingBatch { listings });
        Ok(self.post_once::<ListingList>("/v1/listings/batch", &key, &batch).await?.listings)
    }

    pub async fn listing(&self, listing: &ListingId) -> Result<ListingView, Error> {
        self.persist(Method::GET, &format!("/v1/listings/{listing}"), |request| request).await
    }

    /// A page of this provider's listings, newest first.
    pub async fn own_listings(&self, cursor: Option<&str>) -> Result<ListingList, Error> {
        let fill = |request: RequestBuilder| request.query(&[("cursor", cursor)]);
        self.persist(Method::GET, "/v1/drivers/me/listings", fill).await
    }

    pub async fn edit_listing(
        &self,
        listing: &ListingId,
        patch: &ListingPatch,
    ) -> Result<ListingView, Error> {
        self.persist(Method::PATCH, &format!("/v1/listings/{listing}"), |it| it.json(patch)).await
    }

    pub async fn delete_listing(&self, listing: &ListingId) -> Result<(), Error> {
        self.insist(Method::DELETE, &format!("/v1/listings/{listing}"), |it| it).await.map(drop)
    }

    pub async fn search_listings(&self, query: &ListingQuery) -> Result<SearchAnswer, Error> {
        self.persist(Method::GET, "/v1/listings", |request| request.query(query)).await
    }

    /// Holds a span. The same `key` gives the same booking, even after the app has restarted.
    pub async fn reserve(
        &self,
        key: &IdempotencyKey,
        request: &BookingRequest,
    ) -> Result<BookingView, Error> {
        self.post_once("/v1/bookings", key.as_str(), request).await
    }

    pub async fn booking(&self, booking: &BookingId) -> Result<BookingView, Error> {
        self.persist(Method::GET, &format!("/v1/bookings/{booking}"), |request| request).await
    }

    pub async fn bookings(&self, query: &BookingQuery) -> Result<BookingList, Error> {
        self.persist(Method::GET, "/v1/bookings", |request| request.query(query)).await
    }

    /// Sends this rider's held booking to its provider.
    pub async fn confirm_booking(
        &self,
        booking: &BookingId,
        payment_method: Option<PaymentMethod>,
    ) -> Result<BookingView, Error> {
        let body = ConfirmRequest { payment_method };
        self.post(&format!("/v1/bookings/{booking}/confirm"), &body).await
    }

    pub async fn accept_booking(&self, booking: &BookingId) -> Result<BookingView, Error> {
        self.persist(Method::POST, &format!("/v1/bookings/{booking}/accept"), |it| it).await
    }

    pub async fn reject_booking(&self, booking: &BookingId) -> Result<BookingView, Error> {
        self.persist(Method::POST, &format!("/v1/bookings/{booking}/reject"), |it| it).await
    }

    pub async fn cancel_booking(
        &self,
        booking: &BookingId,
        reason: Option<&str>,
    ) -> Result<BookingView, Error> {
        let body = CancelRequest { reason: reason.map(str::to_owned) };
        self.post(&format!("/v1/bookings/{booking}/cancel"), &body).await
    }
}

fn fresh_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}
