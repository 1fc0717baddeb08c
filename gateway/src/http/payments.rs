//! Receipts, and the queue of payments that wait for ops.

use std::sync::Arc;

use axum::Json;
use hexhail_protocol::{
    Problem,
    payment::{
        GetPayment, GetReceipt, ListFailed, MendPayment, Payment, PaymentId, PaymentList, Receipt,
        Remedy, RetryRequest,
    },
    trip::TripId,
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Id, Ops, Params, Party, Text},
    params::{MarketParams, NamedMarket, Page},
};
use crate::{caller::Caller, json, shared::Shared, trips::not_found};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(receipt))
        .routes(routes!(failed_payments))
        .routes(routes!(show_payment))
        .routes(routes!(retry_payment))
        .routes(routes!(write_off_payment))
}

/// Show what an ended trip cost, line by line
#[utoipa::path(
    get, path = "/v1/trips/{id}/receipt", tag = "trips", params(("id" = String, Path)),
    responses((status = 200, description = "The receipt.", body = Receipt))
)]
async fn receipt(
    shared: State,
    caller: Auth<Party>,
    Id(trip): Id<TripId>,
) -> Answer<Json<Receipt>> {
    let actor = shared.actor_on(&caller.0, "trip", trip.market())?;
    Ok(Json(shared.store(&GetReceipt { trip, actor }).await?))
}

/// List a market's payments that wait for ops
#[utoipa::path(
    get, path = "/v1/admin/payments/failed", tag = "admin", params(MarketParams, Page),
    responses((status = 200, description = "Each with its cause.", body = PaymentList))
)]
async fn failed_payments(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Params(page): Params<Page>,
) -> Answer<Json<PaymentList>> {
    let found =
        shared.store(&ListFailed { market, after: page.cursor()?, limit: page.limit() }).await?;
    let (payments, next_cursor) = page.of(found, |last| last.id.to_string());
    Ok(Json(PaymentList { payments, next_cursor }))
}

/// Every id that Hexhail makes is spelt `KIND_MARKET_DIGITS`.
fn market_of(id: &PaymentId) -> Result<hexhail_protocol::Name, Problem> {
    let market = || id.as_str().split_once('_')?.1.rsplit_once('_')?.0.parse().ok();
    market().ok_or_else(|| not_found("payment"))
}

/// Show the payment for a trip or booking
#[utoipa::path(
    get, path = "/v1/admin/payments/{id}", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The payment.", body = Payment))
)]
async fn show_payment(shared: State, _: Auth<Ops>, Id(id): Id<PaymentId>) -> Answer<Json<Payment>> {
    let call = GetPayment { market: market_of(&id)?, id };
    Ok(Json(Arc::unwrap_or_clone(shared.store(&call).await?)))
}

async fn mend(
    shared: &Shared,
    ops: Caller,
    id: PaymentId,
    remedy: Remedy,
) -> Answer<Json<Payment>> {
    let call = MendPayment { market: market_of(&id)?, id, operator: ops.sub, remedy };
    Ok(Json(Arc::unwrap_or_clone(shared.store(&call).await?)))
}

/// Try a failed payment again
#[utoipa::path(
    post, path = "/v1/admin/payments/{id}/retry", tag = "admin", params(("id" = String, Path)),
    request_body = Option<RetryRequest>,
    responses((status = 200, description = "The payment, before the new try.", body = Payment))
)]
async fn retry_payment(
    shared: State,
    Auth(ops, _): Auth<Ops>,
    Id(id): Id<PaymentId>,
    Text(body): Text,
) -> Answer<Json<Payment>> {
    let RetryRequest { payment_method } = json::parse_or_default(&body)?;
    mend(&shared, ops, id, Remedy::Retry(payment_method)).await
}

/// Give up on a failed payment
#[utoipa::path(
    post, path = "/v1/admin/payments/{id}/write-off", tag = "admin", params(("id" = String, Path)),
    responses((status = 200, description = "The payment.", body = Payment))
)]
async fn write_off_payment(
    shared: State,
    Auth(ops, _): Auth<Ops>,
    Id(id): Id<PaymentId>,
) -> Answer<Json<Payment>> {
    mend(&shared, ops, id, Remedy::WriteOff).await
}
