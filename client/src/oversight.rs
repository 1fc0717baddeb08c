//! Receipts, and the operators' calls about payments, dead letters, trails and the audit log.

use hexhail_protocol::{
    Name,
    oversight::{AuditList, DeadLetterList, LetterChoice, LetterCount},
    payment::{Payment, PaymentId, PaymentList, Receipt, RetryRequest},
    trail::TrailView,
    trip::TripId,
};
use reqwest::Method;
use serde::de::DeserializeOwned;

use crate::{Client, Error};

impl Client {
    pub async fn receipt(&self, trip: &TripId) -> Result<Receipt, Error> {
        self.get(&format!("/v1/trips/{trip}/receipt")).await
    }

    async fn page_of<T: DeserializeOwned>(
        &self,
        path: &str,
        market: Option<&Name>,
        cursor: Option<&str>,
    ) -> Result<T, Error> {
        let query = [("market", market.map(Name::as_str)), ("cursor", cursor)];
        self.call(Method::GET, path, |request| request.query(&query)).await?.json()
    }

    /// The payments of `market`, or of the first market, that wait for ops.
    pub async fn failed_payments(
        &self,
        market: Option<&Name>,
        cursor: Option<&str>,
    ) -> Result<PaymentList, Error> {
        self.page_of("/v1/admin/payments/failed", market, cursor).await
    }

    pub async fn retry_payment(
        &self,
        id: &PaymentId,
        with: &RetryRequest,
    ) -> Result<Payment, Error> {
        let path = format!("/v1/admin/payments/{id}/retry");
        self.call(Method::POST, &path, |request| request.json(with)).await?.json()
    }

    pub async fn dead_letters(
        &self,
        market: Option<&Name>,
        cursor: Option<&str>,
    ) -> Result<DeadLetterList, Error> {
        self.page_of("/v1/admin/dead-letters", market, cursor).await
    }

    pub async fn replay_dead_letters(
        &self,
        market: Option<&Name>,
        choice: &LetterChoice,
    ) -> Result<LetterCount, Error> {
        let (path, query) = ("/v1/admin/dead-letters/replay", [("market", market)]);
        self.call(Method::POST, path, |request| request.query(&query).json(choice)).await?.json()
    }

    /// The read goes into the audit log, with `reason`.
    pub async fn trail(&self, trip: &TripId, reason: &str) -> Result<TrailView, Error> {
        let path = format!("/v1/admin/trips/{trip}/trail");
        self.call(Method::GET, &path, |request| request.query(&[("reason", reason)])).await?.json()
    }

    pub async fn audit_log(&self, cursor: Option<&str>) -> Result<AuditList, Error> {
        self.page_of("/v1/admin/audit", None, cursor).await
    }
}
