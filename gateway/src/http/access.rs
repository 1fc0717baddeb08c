//! The operators' calls that take access away, and the one that links a phone tracker.

use axum::{Json, http::StatusCode};
use hexhail_protocol::{
    access::{BlockStatus, LinkRequest, Revocation, RevocationRequest, TrackerLink},
    auth::{Role, TokenRequest},
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Ops, Text},
    params::{MarketParams, NamedDriver},
};
use crate::{json, shared::Shared, tokens};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(revoke))
        .routes(routes!(block))
        .routes(routes!(unblock))
        .routes(routes!(link))
}

/// End a caller's tokens, tickets, tracker links and streams
#[utoipa::path(
    post, path = "/v1/admin/revocations", tag = "admin", request_body = RevocationRequest,
    responses((status = 201, description = "It is in force.", body = Revocation))
)]
async fn revoke(
    shared: State,
    _: Auth<Ops>,
    Text(body): Text,
) -> Answer<(StatusCode, Json<Revocation>)> {
    let RevocationRequest { role, sub } = json::parse(&body)?;
    let revoked_at = shared.revoke(role, &sub).await?;
    Ok((StatusCode::CREATED, Json(Revocation { role, sub, revoked_at })))
}

/// Keep a driver out of nearby and dispatch
#[utoipa::path(
    post, path = "/v1/admin/drivers/{id}/block", tag = "admin",
    params(("id" = String, Path), MarketParams),
    responses((status = 200, description = "It is in force.", body = BlockStatus))
)]
async fn block(shared: State, _: Auth<Ops>, driver: NamedDriver) -> Answer<Json<BlockStatus>> {
    set_blocked(&shared, driver, true).await
}

/// Lift a driver's block
#[utoipa::path(
    post, path = "/v1/admin/drivers/{id}/unblock", tag = "admin",
    params(("id" = String, Path), MarketParams),
    responses((status = 200, description = "Their next ping lists them.", body = BlockStatus))
)]
async fn unblock(shared: State, _: Auth<Ops>, driver: NamedDriver) -> Answer<Json<BlockStatus>> {
    set_blocked(&shared, driver, false).await
}

async fn set_blocked(
    shared: &Shared,
    NamedDriver { market, id }: NamedDriver,
    blocked: bool,
) -> Answer<Json<BlockStatus>> {
    shared.set_blocked(&market, &id, blocked).await?;
    Ok(Json(BlockStatus { id, market, blocked }))
}

/// Make a link for a stock phone tracker
#[utoipa::path(
    post, path = "/v1/admin/drivers/{id}/link", tag = "admin",
    params(("id" = String, Path), MarketParams), request_body = Option<LinkRequest>,
    responses((status = 201, description = "Good for pings, until revoked.", body = TrackerLink))
)]
async fn link(
    shared: State,
    _: Auth<Ops>,
    NamedDriver { market, id }: NamedDriver,
    Text(body): Text,
) -> Answer<(StatusCode, Json<TrackerLink>)> {
    let LinkRequest { product, tags } = json::parse_or_default(&body)?;
    let sub = id.as_str().parse().expect("all ids follow one rule");
    let now = shared.after_revocation(Role::Driver, &sub);
    let wanted = TokenRequest::new(Role::Driver, sub);
    let wanted = TokenRequest { market: Some(market.clone()), product, tags, ..wanted };
    let secret = shared.link_key.seal(tokens::grant(&wanted, &shared.edition()?.settings, now)?);
    Ok((StatusCode::CREATED, Json(TrackerLink { id, market, path: format!("/track/{secret}") })))
}
