//! Pings and nearby.

use axum::{
    Json,
    extract::ws::{WebSocketUpgrade, rejection::WebSocketUpgradeRejection},
    http::{HeaderName, HeaderValue, StatusCode},
    response::{IntoResponse, Response},
};
use hexhail_protocol::{
    Code, DriverId, Name,
    nearby::{Nearby, NearbyAnswer},
    ping::{FleetReceipt, Ping, Verdict},
};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Driver, Fleet, Params, Searcher, StreamAuth, Text, TicketParams, optional},
    params::tags,
    refusal::Refusal,
};
use crate::{cadence, driver::cause, json, pings::driver_reports, stream::websocket};

pub const VERDICT: HeaderName = HeaderName::from_static("hexhail-ping");
const NEXT_PING_MS: HeaderName = HeaderName::from_static("hexhail-next-ping-ms");

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(report_driver))
        .routes(routes!(report_fleet))
        .routes(routes!(driver_stream))
        .routes(routes!(nearby))
}

/// A ping, or an array of buffered ones.
#[derive(ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "a schema only: `json` reads each ping by itself")]
enum DriverPings {
    One(Ping),
    Buffered(Vec<Ping>),
}

/// One vehicle's ping. Product and tags are the token's, unless given.
#[derive(ToSchema)]
#[expect(dead_code, reason = "a schema only: `json` reads each ping by itself")]
struct FleetEntry {
    id: DriverId,
    #[serde(flatten)]
    ping: Ping,
    product: Option<Name>,
    tags: Option<Vec<Name>>,
}

/// Report a driver's position
#[utoipa::path(
    post, path = "/v1/drivers/me/locations", tag = "positions", request_body = DriverPings,
    responses((status = 204, description = "The newest ping has been judged.", headers(
        ("Hexhail-Ping" = String, description = "`applied`, or why not."),
        ("Hexhail-Next-Ping-Ms" = u32, description = "When to ping next."),
    )))
)]
async fn report_driver(shared: State, driver: Auth<Driver>, Text(body): Text) -> Answer<Response> {
    let (edition, driver) = (shared.edition()?, driver.0);
    let (market, vehicle) = driver.vehicle(&edition)?;
    let is_buffered = json::is_array(&body);
    let entries = if is_buffered { json::entries(&body)? } else { vec![body.as_str()] };
    if entries.is_empty() {
        return Err(Code::Invalid.because("body: the array has no ping").into());
    }
    let mut pings: Vec<_> = entries.iter().copied().filter_map(json::ping).collect();
    shared.metrics.unsent(Verdict::Invalid, entries.len() - pings.len());
    let reports = driver_reports(&driver, &mut pings, &edition, shared.now())?;
    let verdict = shared.gatherer.judge(reports).await.unwrap_or(Verdict::Invalid);

    let outcome = match verdict {
        Verdict::Invalid if !is_buffered => json::check_ping(&body),
        Verdict::RateLimited => Err(Code::RateLimited.because(cause(verdict))),
        Verdict::Unavailable => Err(Code::Unavailable.because(cause(verdict))),
        _ => Ok(()),
    };
    let on_trip = shared.board.is_on_trip(&market.name, driver.sub.clone().into());
    let headers = [
        (VERDICT, HeaderValue::from_static(verdict.as_str())),
        (NEXT_PING_MS, cadence::interval_ms(&edition, vehicle.product, on_trip, false).into()),
    ];
    Ok((headers, outcome.map(|()| StatusCode::NO_CONTENT).map_err(Refusal)).into_response())
}

/// Report many vehicles' positions
#[utoipa::path(
    post, path = "/v1/fleet/locations", tag = "positions", request_body = Vec<FleetEntry>,
    responses(
        (status = 200, description = "What became of each ping.", body = FleetReceipt),
        (status = 503, description = "`overloaded`: none was applied. `unavailable`: none was judged in time."),
    )
)]
async fn report_fleet(
    shared: State,
    fleet: Auth<Fleet>,
    Text(body): Text,
) -> Answer<Json<FleetReceipt>> {
    let entries = json::entries(&body)?.into_iter().map(json::fleet_ping);
    Ok(Json(shared.report_fleet(&fleet.0, entries.map(Ok)).await?))
}

/// Open a driver's WebSocket
#[utoipa::path(
    get, path = "/v1/drivers/me/stream", tag = "positions", params(TicketParams),
    responses(
        (status = 101, description = "Pings go up, and instructions come down."),
        (status = 429, description = "The caller has too many streams open."),
    )
)]
async fn driver_stream(
    shared: State,
    StreamAuth(driver): StreamAuth<Driver>,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Answer<Response> {
    let upgrade = upgrade
        .map_err(|why| Code::BadRequest.because(format!("not a WebSocket request: {why}")))?;
    Ok(websocket::open(shared.0, driver.0, upgrade)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct NearbyParams {
    #[param(minimum = -90, maximum = 90)]
    lat: f64,
    #[param(minimum = -180, maximum = 180)]
    lng: f64,
    #[param(minimum = 0, maximum = 100_000, default = 2000)]
    radius_m: Option<f64>,
    /// At most 50 for riders.
    #[param(minimum = 1, maximum = 1000, default = 10)]
    limit: Option<u32>,
    /// Every product, unless given.
    product: Option<String>,
    /// Separated by commas. All must match.
    tags: Option<String>,
}

/// List the nearest free drivers
#[utoipa::path(
    get, path = "/v1/nearby", tag = "positions", params(NearbyParams),
    responses((status = 200, description = "Nearest first.", body = NearbyAnswer))
)]
async fn nearby(
    shared: State,
    caller: Auth<Searcher>,
    Params(params): Params<NearbyParams>,
) -> Answer<Json<NearbyAnswer>> {
    let query = Nearby {
        lat: params.lat,
        lng: params.lng,
        radius_m: params.radius_m.unwrap_or(Nearby::DEFAULT_RADIUS_M),
        limit: params.limit.unwrap_or(Nearby::DEFAULT_LIMIT),
        product: optional("product", params.product.as_deref())?,
        tags: tags(params.tags.as_deref())?,
    };
    let outcome = shared.nearby(&caller.0, &[query]).await?.pop();
    Ok(Json(outcome.expect("each query has an outcome")?))
}
