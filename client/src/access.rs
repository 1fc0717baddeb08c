//! The operators' calls about one caller or driver.

use hexhail_protocol::{
    DriverId, Name,
    access::{BlockStatus, LinkRequest, Revocation, RevocationRequest, TrackerLink},
    driver::DriverStatus,
};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;

use crate::{Client, Error};

/// Wherever `market` is `None`, it means the first.
impl Client {
    /// Ends the tokens, tickets, tracker links and streams that a caller has so far.
    pub async fn revoke(&self, caller: &RevocationRequest) -> Result<Revocation, Error> {
        let path = "/v1/admin/revocations";
        self.call(Method::POST, path, |request| request.json(caller)).await?.json()
    }

    /// Whether a driver shows in nearby, and if not, why.
    pub async fn driver_status(
        &self,
        id: &DriverId,
        market: Option<&Name>,
    ) -> Result<DriverStatus, Error> {
        self.about_driver(Method::GET, (id, market), "", |request| request).await
    }

    /// Keeps a driver out of nearby and dispatch, or lets them back.
    pub async fn set_blocked(
        &self,
        id: &DriverId,
        market: Option<&Name>,
        blocked: bool,
    ) -> Result<BlockStatus, Error> {
        let step = if blocked { "/block" } else { "/unblock" };
        self.about_driver(Method::POST, (id, market), step, |request| request).await
    }

    /// Where a stock phone tracker is to report for a driver.
    pub async fn tracker_link(
        &self,
        id: &DriverId,
        market: Option<&Name>,
        vehicle: &LinkRequest,
    ) -> Result<TrackerLink, Error> {
        self.about_driver(Method::POST, (id, market), "/link", |request| request.json(vehicle))
            .await
    }

    async fn about_driver<T: DeserializeOwned>(
        &self,
        method: Method,
        (id, market): (&DriverId, Option<&Name>),
        step: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Error> {
        // URLs take these for steps between folders, however they are escaped.
        if matches!(id.as_str(), "." | "..") {
            return Err(Error::Setup(format!("a URL's path cannot hold the id {id:?}")));
        }
        let id =
            percent_encoding::utf8_percent_encode(id.as_str(), percent_encoding::NON_ALPHANUMERIC);
        let (path, query) = (format!("/v1/admin/drivers/{id}{step}"), [("market", market)]);
        self.call(method, &path, |request| fill(request.query(&query))).await?.json()
    }
}
