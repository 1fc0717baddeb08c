//! HTTP calls that are repeated, until the client's timeout, while no gateway can serve them.

use reqwest::{Method, RequestBuilder};
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, backoff::Backoff, gateway::Answer};

impl Client {
    pub(crate) async fn post<T: DeserializeOwned>(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        self.persist(Method::POST, path, |request| request.json(body)).await
    }

    /// A `POST` under an idempotency key.
    pub(crate) async fn post_once<T: DeserializeOwned>(
        &self,
        path: &str,
        key: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let fill = |request: RequestBuilder| request.header("idempotency-key", key).json(body);
        self.persist(Method::POST, path, fill).await
    }

    /// As [`Self::insist`], for an answer in JSON.
    pub(crate) async fn persist<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, Error> {
        self.insist(method, path, fill).await?.json()
    }

    /// As [`Self::call`], through an outage.
    pub(crate) async fn insist(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer<'_>, Error> {
        let (give_up, mut backoff) = (Instant::now() + self.cluster.timeout, Backoff::for_calls());
        loop {
            match self.call(method.clone(), path, &fill).await {
                Err(error) if error.is_outage() && Instant::now() < give_up => {}
                answer => return answer,
            }
            sleep(backoff.next()).await;
        }
    }
}
