//! The operators' calls.

use hexhail_protocol::{
    DriverId, Name,
    admin::{ClusterConfig, ClusterUsage, Owner, RingPlan, RingRequest, RingStatus},
    auth::{IssuedToken, TokenRequest},
    settings::Settings,
    surge::{SurgeOverride, SurgeReport},
};
use reqwest::Method;

use crate::{Client, Error};

impl Client {
    /// Whether some gateway can apply a ping now. It needs no token.
    pub async fn is_ready(&self) -> bool {
        self.call(Method::GET, "/readyz", |request| request).await.is_ok()
    }

    pub async fn issue_token(&self, wanted: &TokenRequest) -> Result<String, Error> {
        let answer = self.call(Method::POST, "/v1/admin/tokens", |request| request.json(wanted));
        Ok(answer.await?.json::<IssuedToken>()?.token)
    }

    pub async fn ring_status(&self) -> Result<RingStatus, Error> {
        self.get("/v1/admin/ring").await
    }

    /// Starts a change. It is done once [`Self::ring_status`] is settled at the plan's revision.
    pub async fn change_ring(&self, change: &RingRequest) -> Result<RingPlan, Error> {
        let path = "/v1/admin/ring/changes";
        self.call(Method::POST, path, |request| request.json(change)).await?.json()
    }

    /// The worker that holds a driver of `market`, or of the first market.
    pub async fn ring_owner(
        &self,
        driver: &DriverId,
        market: Option<&Name>,
    ) -> Result<Owner, Error> {
        let query = [("driver", Some(driver.as_str())), ("market", market.map(Name::as_str))];
        let path = "/v1/admin/ring/owner";
        self.call(Method::GET, path, |request| request.query(&query)).await?.json()
    }

    pub async fn config(&self) -> Result<ClusterConfig, Error> {
        self.get("/v1/admin/config").await
    }

    /// Replaces all of the cluster's settings.
    pub async fn apply_config(&self, settings: &Settings) -> Result<ClusterConfig, Error> {
        self.call(Method::PUT, "/v1/admin/config", |request| request.json(settings)).await?.json()
    }

    /// Sets a multiplier by hand in `market`, or in the first market.
    pub async fn override_surge(
        &self,
        market: Option<&Name>,
        wanted: &SurgeOverride,
    ) -> Result<SurgeReport, Error> {
        let (path, query) = ("/v1/admin/surge/overrides", [("market", market)]);
        self.call(Method::POST, path, |request| request.query(&query).json(wanted)).await?.json()
    }

    /// The CPU time and memory of the gateway that answers, the store and the workers.
    pub async fn usage(&self) -> Result<ClusterUsage, Error> {
        self.get("/v1/admin/usage").await
    }
}
