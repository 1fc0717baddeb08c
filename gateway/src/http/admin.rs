//! The operators' calls about tokens, single drivers, the ring and the settings.

use axum::{Json, http::StatusCode};
use hexhail_protocol::{
    Code, DriverId,
    admin::{ClusterConfig, ClusterUsage, Owner, RingPlan, RingRequest, RingStatus},
    auth::{IssuedToken, TokenRequest},
    driver::DriverStatus,
    marketplace::ReadClaim,
    settings::Edition,
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Ops, Params, Text},
    params::{MarketParams, NamedDriver, NamedMarket},
};
use crate::{caller, driver, json};

/// Settings carry their markets' areas and roads.
const SETTINGS_BYTES_MAX: usize = 32 << 20;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(issue_token))
        .routes(routes!(show_driver))
        .routes(routes!(ring_status))
        .routes(routes!(change_ring))
        .routes(routes!(ring_owner))
        .routes(routes!(show_config, apply_config))
        .routes(routes!(usage))
}

/// Issue a token
#[utoipa::path(
    post, path = "/v1/admin/tokens", tag = "admin", request_body = TokenRequest,
    responses((status = 201, description = "The new token.", body = IssuedToken))
)]
async fn issue_token(
    shared: State,
    _: Auth<Ops>,
    Text(body): Text,
) -> Answer<(StatusCode, Json<IssuedToken>)> {
    let (mut request, edition) = (json::parse::<TokenRequest>(&body)?, shared.edition()?);
    // Written out, so that reordering the markets moves nobody to another city.
    request.market = Some(caller::market(&edition.settings, request.market.as_ref())?.name.clone());
    let now = shared.after_revocation(request.role, &request.sub);
    let token = shared.tokens.issue(&request, &edition.settings, now)?;
    Ok((StatusCode::CREATED, Json(IssuedToken { token })))
}

/// Say whether a driver shows in nearby, and if not, why
#[utoipa::path(
    get, path = "/v1/admin/drivers/{id}", tag = "admin", params(("id" = String, Path), MarketParams),
    responses((status = 200, description = "What the driver's owner knows.", body = DriverStatus))
)]
async fn show_driver(
    shared: State,
    _: Auth<Ops>,
    NamedDriver { market, id }: NamedDriver,
) -> Answer<Json<DriverStatus>> {
    let (edition, blocked_at) =
        (shared.edition()?, shared.restrictions.blocked_at(&market, id.as_str()));
    let read = ReadClaim { market: market.clone(), driver: id.clone() };
    let (known, claim) = tokio::join!(shared.router.sighting(&market, &id), shared.owner(&read));
    let status = driver::status(id, market, known?, claim?, &edition, shared.now());
    Ok(Json(driver::with_block(shared.with_whereabouts(status).await?, blocked_at)))
}

/// Show the ring
#[utoipa::path(
    get, path = "/v1/admin/ring", tag = "admin",
    responses((status = 200, description = "Every worker and its share.", body = RingStatus))
)]
async fn ring_status(shared: State, _: Auth<Ops>) -> Answer<Json<RingStatus>> {
    Ok(Json(shared.router.ring_status().await?))
}

/// Start a change of the ring, or see what it would move
#[utoipa::path(
    post, path = "/v1/admin/ring/changes", tag = "admin", request_body = RingRequest,
    responses((status = 200, description = "What the change moves.", body = RingPlan))
)]
async fn change_ring(shared: State, _: Auth<Ops>, Text(body): Text) -> Answer<Json<RingPlan>> {
    Ok(Json(shared.router.change_ring(json::parse(&body)?).await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OwnerParams {
    #[param(value_type = String)]
    driver: DriverId,
}

/// Name the worker that owns a driver
#[utoipa::path(
    get, path = "/v1/admin/ring/owner", tag = "admin", params(OwnerParams, MarketParams),
    responses((status = 200, description = "The owner, whether or not it pings.", body = Owner))
)]
async fn ring_owner(
    shared: State,
    _: Auth<Ops>,
    Params(OwnerParams { driver }): Params<OwnerParams>,
    NamedMarket(market): NamedMarket,
) -> Answer<Json<Owner>> {
    let view = shared.router.cluster().view();
    let worker = view.and_then(|view| view.owner(&market, driver.as_str()).cloned());
    let worker = worker.ok_or_else(|| Code::Unavailable.because("no worker is serving"))?;
    Ok(Json(Owner { worker }))
}

fn config(edition: &Edition) -> Json<ClusterConfig> {
    let Edition { version, applied_at, .. } = *edition;
    Json(ClusterConfig { version, applied_at, settings: edition.settings.clone() })
}

/// Show the cluster's settings
#[utoipa::path(
    get, path = "/v1/admin/config", tag = "admin",
    responses((status = 200, description = "The settings in force.", body = ClusterConfig))
)]
async fn show_config(shared: State, _: Auth<Ops>) -> Answer<Json<ClusterConfig>> {
    Ok(config(&*shared.edition()?))
}

/// Replace the cluster's settings
#[utoipa::path(
    put, path = "/v1/admin/config", tag = "admin", request_body = Object,
    responses((status = 200, description = "The settings now in force.", body = ClusterConfig))
)]
async fn apply_config(
    shared: State,
    _: Auth<Ops>,
    Text(body): Text<SETTINGS_BYTES_MAX>,
) -> Answer<Json<ClusterConfig>> {
    let settings = tokio::task::spawn_blocking(move || json::parse(&body)).await;
    let settings = settings.map_err(|error| Code::Unavailable.because(error))??;
    Ok(config(&*shared.router.apply_settings(settings).await?))
}

/// Show the CPU time and memory that each process has used
#[utoipa::path(
    get, path = "/v1/admin/usage", tag = "admin",
    responses((status = 200, description = "Each process that answered.", body = ClusterUsage))
)]
async fn usage(shared: State, _: Auth<Ops>) -> Json<ClusterUsage> {
    Json(shared.router.usage().await)
}
