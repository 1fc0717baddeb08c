//! The operators' calls about trips, surge and zones.

use std::sync::Arc;

use axum::Json;
use hexhail_protocol::{
    Name,
    fare::Multiplier,
    marketplace::{AssignDriver, ControlSurge, ReadZones, SurgeOrder, ZoneReport},
    ride::{AssignRequest, EventList, TripView},
    surge::{SurgeOverride, SurgeReport},
    trip::{ListEvents, PAGE_MAX, TripId},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Id, Ops, Params, Text, optional},
    params::{MarketParams, NamedMarket},
    trips::shown,
};
use crate::{json, shared::Shared};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(assign))
        .routes(routes!(events))
        .routes(routes!(show_surge))
        .routes(routes!(override_surge, clear_overrides))
        .routes(routes!(turn_surge_off))
        .routes(routes!(zones))
}

/// Give a waiting trip to a driver
#[utoipa::path(
    post, path = "/v1/admin/trips/{id}/assign", tag = "admin", params(("id" = String, Path)),
    request_body = AssignRequest,
    responses((status = 200, description = "The trip, also on a retry.", body = TripView))
)]
async fn assign(
    shared: State,
    Auth(ops, _): Auth<Ops>,
    Id(trip): Id<TripId>,
    Text(body): Text,
) -> Answer<Json<TripView>> {
    let (AssignRequest { driver_id: driver }, actor) = (json::parse(&body)?, ops.actor()?);
    shared.restrictions.require_unblocked(trip.market(), driver.as_str())?;
    shown(&shared, shared.owner(&AssignDriver { trip, driver, operator: ops.sub }).await, &actor)
        .await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct EventParams {
    /// The `seq` of the last event seen. From the first, unless given.
    #[param(value_type = Option<u64>)]
    after: Option<String>,
    /// The `next_cursor` of the page before, in place of `after`.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 1000)]
    limit: Option<u32>,
}

/// Read a market's log of events
#[utoipa::path(
    get, path = "/v1/admin/events", tag = "admin", params(MarketParams, EventParams),
    responses((status = 200, description = "In order, with no gaps.", body = EventList))
)]
async fn events(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Params(page): Params<EventParams>,
) -> Answer<Json<EventList>> {
    let limit = page.limit.unwrap_or(PAGE_MAX);
    let cursor = optional("cursor", page.cursor.as_deref())?;
    let after = cursor.or(optional("after", page.after.as_deref())?).unwrap_or(0);
    let events = shared.store(&ListEvents { market, after, limit }).await?;
    let last = events.last().filter(|_| events.len() == limit as usize);
    let next_cursor = last.map(|event| event.seq.to_string());
    Ok(Json(EventList {
        events: events.into_iter().map(Arc::unwrap_or_clone).collect(),
        next_cursor,
    }))
}

async fn control(shared: &Shared, market: Name, order: SurgeOrder) -> Answer<Json<SurgeReport>> {
    Ok(Json(shared.owner(&ControlSurge { market, order }).await?))
}

/// Show a market's surge
#[utoipa::path(
    get, path = "/v1/admin/surge", tag = "admin", params(MarketParams),
    responses((status = 200, description = "Its cells and overrides.", body = SurgeReport))
)]
async fn show_surge(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
) -> Answer<Json<SurgeReport>> {
    control(&shared, market, SurgeOrder::Read).await
}

/// Set the multiplier of one cell or of the whole market
#[utoipa::path(
    post, path = "/v1/admin/surge/overrides", tag = "admin", params(MarketParams),
    request_body = SurgeOverride,
    responses((status = 200, description = "The surge as it is now.", body = SurgeReport))
)]
async fn override_surge(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Text(body): Text,
) -> Answer<Json<SurgeReport>> {
    control(&shared, market, SurgeOrder::Override(json::parse(&body)?)).await
}

/// Hand surge back to demand
#[utoipa::path(
    delete, path = "/v1/admin/surge/overrides", tag = "admin", params(MarketParams),
    responses((status = 200, description = "The surge as it is now.", body = SurgeReport))
)]
async fn clear_overrides(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
) -> Answer<Json<SurgeReport>> {
    control(&shared, market, SurgeOrder::ClearOverrides).await
}

/// Turn a market's surge off, until its overrides are cleared
#[utoipa::path(
    post, path = "/v1/admin/surge/off", tag = "admin", params(MarketParams),
    responses((status = 200, description = "The surge as it is now.", body = SurgeReport))
)]
async fn turn_surge_off(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
) -> Answer<Json<SurgeReport>> {
    let off = SurgeOverride { at: None, multiplier: Multiplier::ONE, until: None };
    control(&shared, market, SurgeOrder::Override(off)).await
}

/// Show who is in a market's zones
#[utoipa::path(
    get, path = "/v1/admin/zones", tag = "admin", params(MarketParams),
    responses((status = 200, description = "Each zone, and the latest crossings.", body = ZoneReport))
)]
async fn zones(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
) -> Answer<Json<ZoneReport>> {
    Ok(Json(shared.owner(&ReadZones { market }).await?))
}
