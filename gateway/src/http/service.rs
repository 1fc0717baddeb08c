//! The calls about the gateway itself: its health, its metrics and the ways in.

use axum::{
    Json,
    http::{StatusCode, header},
    response::IntoResponse,
};
use hexhail_protocol::{Code, Timestamp, public::QuicEndpoint};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Anyone, Auth, Ops, Params},
};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(health))
        .routes(routes!(readiness))
        .routes(routes!(metrics))
        .routes(routes!(quic_endpoint))
        .routes(routes!(issue_ticket))
}

/// Whether the process is alive
#[utoipa::path(
    get, path = "/healthz", tag = "service", security(()),
    responses((status = 200, description = "It is.", body = String))
)]
async fn health() -> &'static str {
    "ok\n"
}

/// Whether a ping can be applied
#[utoipa::path(
    get, path = "/readyz", tag = "service", security(()),
    responses((status = 200, description = "It can.", body = String))
)]
async fn readiness(shared: State) -> Answer<&'static str> {
    shared.require_running()?;
    shared.edition()?;
    shared.restrictions.require_loaded()?;
    if !shared.router.is_ready() {
        return Err(Code::Unavailable.because("no worker is serving").into());
    }
    Ok("ready\n")
}

#[derive(serde::Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct Scrape {
    /// `false` leaves out all but this gateway's own.
    cluster: Option<bool>,
}

/// The Prometheus metrics of every role
#[utoipa::path(
    get, path = "/metrics", tag = "service", params(Scrape),
    responses((
        status = 200, description = "For ops.", body = String,
        content_type = "application/openmetrics-text",
    ))
)]
async fn metrics(shared: State, _: Auth<Ops>, Params(wanted): Params<Scrape>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, OPEN_METRICS)], shared.scrape(wanted.cluster.unwrap_or(true)).await)
}

/// Find this gateway's QUIC interface
#[utoipa::path(
    get, path = "/v1/quic", tag = "service", security(()),
    responses((status = 200, description = "Where it is, and how to trust it.", body = QuicEndpoint))
)]
async fn quic_endpoint(shared: State) -> Json<QuicEndpoint> {
    Json(shared.quic.clone())
}

#[derive(Serialize, ToSchema)]
struct Ticket {
    ticket: String,
    /// The stream must be opened by then.
    expires_at: Timestamp,
}

/// Get a ticket that opens a stream from a browser
#[utoipa::path(
    post, path = "/v1/tickets", tag = "service",
    responses((status = 201, description = "Good for streams only.", body = Ticket))
)]
async fn issue_ticket(shared: State, caller: Auth<Anyone>) -> Answer<(StatusCode, Json<Ticket>)> {
    let (ticket, expires_at) = shared.tokens.ticket(caller.0, shared.now())?;
    Ok((StatusCode::CREATED, Json(Ticket { ticket, expires_at })))
}
