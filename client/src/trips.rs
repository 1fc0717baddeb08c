//! Quotes, trips and offers. Each call is safe to repeat, and is repeated until the client's
//! timeout while no gateway answers or the store is away.

use hexhail_protocol::{
    DriverId, Name,
    ride::{
        AssignRequest, CancelRequest, DropoffRequest, EventList, OfferEnd, OfferList, OfferView,
        QuoteRequest, QuoteView, TripList, TripRequest, TripView,
    },
    trip::{OfferId, PaymentMethod, Profile, QuoteId, Step, TripId},
};
use reqwest::Method;
use serde::Serialize;

use crate::{Client, Error};

/// Which trips to list. The default is the first page of all that the caller may see.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TripQuery {
    /// Only trips that have not ended, or only those that have.
    pub active: Option<bool>,
    pub market: Option<Name>,
    pub limit: Option<u32>,
    /// The `next_cursor` of the page before.
    pub cursor: Option<String>,
}

impl Client {
    /// Sets what the other party of this rider's or driver's later trips sees.
    pub async fn set_profile(&self, profile: &Profile) -> Result<Profile, Error> {
        self.persist(Method::PUT, "/v1/me/profile", |request| request.json(profile)).await
    }

    pub async fn quote(&self, ride: &QuoteRequest) -> Result<QuoteView, Error> {
        self.post("/v1/quotes", ride).await
    }

    /// Turns a quote into a trip. The quote's id is the idempotency key, so confirming it again
    /// gives the same trip, even after the app has restarted.
    pub async fn confirm(
        &self,
        quote: &QuoteId,
        payment_method: Option<PaymentMethod>,
    ) -> Result<TripView, Error> {
        let body = TripRequest { quote_id: quote.clone(), payment_method };
        self.post_once("/v1/trips", &quote.to_string(), &body).await
    }

    pub async fn trip(&self, trip: &TripId) -> Result<TripView, Error> {
        self.persist(Method::GET, &format!("/v1/trips/{trip}"), |request| request).await
    }

    pub async fn trips(&self, query: &TripQuery) -> Result<TripList, Error> {
        self.persist(Method::GET, "/v1/trips", |request| request.query(query)).await
    }

    /// Ends a trip. Its driver's cancel sends it back to matching, unless the fares say otherwise.
    pub async fn cancel(&self, trip: &TripId, reason: Option<&str>) -> Result<TripView, Error> {
        let body = CancelRequest { reason: reason.map(str::to_owned) };
        self.post(&format!("/v1/trips/{trip}/cancel"), &body).await
    }

    /// `quote` must run from the trip's pickup to the new drop-off.
    pub async fn change_dropoff(&self, trip: &TripId, quote: &QuoteId) -> Result<TripView, Error> {
        let body = DropoffRequest { quote_id: quote.clone() };
        self.post(&format!("/v1/trips/{trip}/dropoff"), &body).await
    }

    /// This driver's open offer. A [`DriverStream`](crate::DriverStream) is told without asking.
    pub async fn offer(&self) -> Result<Option<OfferView>, Error> {
        let list = self.persist::<OfferList>(Method::GET, "/v1/drivers/me/offers", |it| it);
        Ok(list.await?.offers.pop())
    }

    /// Refused with `offer_gone` when it is too late.
    pub async fn accept(&self, offer: &OfferId) -> Result<TripView, Error> {
        self.persist(Method::POST, &format!("/v1/offers/{offer}/accept"), |request| request).await
    }

    pub async fn decline(&self, offer: &OfferId) -> Result<OfferEnd, Error> {
        self.persist(Method::POST, &format!("/v1/offers/{offer}/decline"), |request| request).await
    }

    /// Moves this driver's trip on. Ops may also complete one, and a rider their
    /// self-service trip.
    pub async fn take_step(&self, trip: &TripId, step: Step) -> Result<TripView, Error> {
        let step = match step {
            Step::Arriving => "arriving",
            Step::Arrived => "arrived",
            Step::Start => "start",
            Step::Complete => "complete",
        };
        self.persist(Method::POST, &format!("/v1/trips/{trip}/{step}"), |request| request).await
    }

    /// An operator gives a waiting trip to a driver.
    pub async fn assign(&self, trip: &TripId, driver: &DriverId) -> Result<TripView, Error> {
        let body = AssignRequest { driver_id: driver.clone() };
        self.post(&format!("/v1/admin/trips/{trip}/assign"), &body).await
    }

    /// A page of the events of `market`, or of the first market, after number `after`. For ops.
    pub async fn events(&self, market: Option<&Name>, after: u64) -> Result<EventList, Error> {
        let query = (("market", market), ("after", after));
        self.persist(Method::GET, "/v1/admin/events", |request| request.query(&query)).await
    }
}
