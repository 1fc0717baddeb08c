//! The operators' calls about dead letters, trails, demand and their own actions.

use std::{collections::BTreeMap, fmt::Display};

use axum::Json;
use h3o::{LatLng, Resolution};
use hexhail_protocol::{
    Code, Name, Span, Timestamp,
    oversight::*,
    settings::within,
    trail::{Crumb, GetTrail, TrailView},
    trip::{ListTrips, PAGE_MAX, TripId, TripStatus, Watch},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Id, Ops, Params, Text, optional},
    params::{MarketParams, NamedMarket, Page, Reason},
};
use crate::{json, shared::Shared};

const HOUR: Span = Span::from_secs(3600);
/// Cells of about 0.7 km². A finer one would point at a house.
const RESOLUTION_MAX: u8 = 8;
const TRIPS_PER_EXPORT_MAX: usize = 500_000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(dead_letters))
        .routes(routes!(replay_letters))
        .routes(routes!(discard_letters))
        .routes(routes!(trail))
        .routes(routes!(audit_log))
        .routes(routes!(demand))
}

/// List a market's events that a webhook never took
#[utoipa::path(
    get, path = "/v1/admin/dead-letters", tag = "admin", params(MarketParams, Page),
    responses((status = 200, description = "By webhook, then in order.", body = DeadLetterList))
)]
async fn dead_letters(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Params(page): Params<Page>,
) -> Answer<Json<DeadLetterList>> {
    let after = page.cursor_by(|text| {
        let (webhook, seq) = text.split_once('.')?;
        webhook.parse().ok().zip(seq.parse().ok())
    })?;
    let found = shared.store(&ListLetters { market, after, limit: page.limit() }).await?;
    let (dead_letters, next_cursor) =
        page.of(found, |last| format!("{}.{}", last.webhook, last.seq));
    Ok(Json(DeadLetterList { dead_letters, next_cursor }))
}

async fn sort(
    shared: &Shared,
    market: Name,
    body: &str,
    replay: bool,
) -> Answer<Json<LetterCount>> {
    let choice: LetterChoice = json::parse_or_default(body)?;
    if !replay && choice.webhook.is_none() {
        return Err(Code::Invalid.because("webhook: name whose dead letters to discard").into());
    }
    Ok(Json(shared.store(&SortLetters { market, choice, replay }).await?))
}

/// Send dead letters again
#[utoipa::path(
    post, path = "/v1/admin/dead-letters/replay", tag = "admin", params(MarketParams),
    request_body = Option<LetterChoice>,
    responses((status = 200, description = "How many will be sent.", body = LetterCount))
)]
async fn replay_letters(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Text(body): Text,
) -> Answer<Json<LetterCount>> {
    sort(&shared, market, &body, true).await
}

/// Delete a webhook's dead letters
#[utoipa::path(
    post, path = "/v1/admin/dead-letters/discard", tag = "admin", params(MarketParams),
    request_body = LetterChoice,
    responses((status = 200, description = "How many were deleted.", body = LetterCount))
)]
async fn discard_letters(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Text(body): Text,
) -> Answer<Json<LetterCount>> {
    sort(&shared, market, &body, false).await
}

/// Read where a trip's car went
#[utoipa::path(
    get, path = "/v1/admin/trips/{id}/trail", tag = "admin", params(("id" = String, Path), Reason),
    responses((status = 200, description = "The read is in the audit log.", body = TrailView))
)]
async fn trail(
    shared: State,
    Auth(ops, _): Auth<Ops>,
    Id(trip): Id<TripId>,
    Params(Reason { reason }): Params<Reason>,
) -> Answer<Json<TrailView>> {
    if reason.is_none_or(|reason| reason.trim().is_empty()) {
        return Err(Code::Invalid.because("reason: say why this trail is being read").into());
    }
    shared.flush_trail(&trip, &ops.actor()?).await;
    let crumbs = shared.store(&GetTrail(trip.clone())).await?;
    Ok(Json(TrailView {
        trip_id: trip,
        fixes: crumbs.into_iter().filter_map(Crumb::fix).collect(),
    }))
}

/// List what ops have done
#[utoipa::path(
    get, path = "/v1/admin/audit", tag = "admin", params(Page),
    responses((status = 200, description = "Newest first.", body = AuditList))
)]
async fn audit_log(
    shared: State,
    _: Auth<Ops>,
    Params(page): Params<Page>,
) -> Answer<Json<AuditList>> {
    let found = shared.store(&ListAudit { before: page.cursor()?, limit: page.limit() }).await?;
    let (entries, next_cursor) = page.of(found, |last| last.id.to_string());
    Ok(Json(AuditList { entries, next_cursor }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct DemandParams {
    /// A time in the first hour. A day before `to`, unless given.
    from: Option<String>,
    /// A time in the last hour. Now, unless given.
    to: Option<String>,
    #[param(minimum = 0, maximum = 8, default = 7)]
    resolution: Option<u8>,
}

/// Count a market's requests by cell and hour
#[utoipa::path(
    get, path = "/v1/admin/demand", tag = "admin", params(MarketParams, DemandParams),
    responses((status = 200, description = "Only counts, by pickup.", body = Demand))
)]
async fn demand(
    shared: State,
    Auth(ops, _): Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Params(params): Params<DemandParams>,
) -> Answer<Json<Demand>> {
    let invalid = |cause: &dyn Display| Code::Invalid.because(cause);
    let resolution = params.resolution.unwrap_or(7);
    within("resolution", resolution, 0..=RESOLUTION_MAX).map_err(|bad| invalid(&bad))?;
    let resolution = Resolution::try_from(resolution).map_err(|bad| invalid(&bad))?;
    let hour = |at: Timestamp| at - Span::from_ms(at.ms().rem_euclid(HOUR.ms() as i64) as u64);
    let to = optional("to", params.to.as_deref())?.unwrap_or(shared.now());
    let from = optional("from", params.from.as_deref())?.unwrap_or(to - HOUR * 24);
    if from > to {
        return Err(invalid(&"from: it must not be after `to`").into());
    }

    let end = (hour(to.min(shared.now())) + HOUR).max(Timestamp::default());
    let mut call = ListTrips {
        before: Some(TripId::new(market.clone(), end, 0)),
        watch: Watch::Market(market),
        actor: ops.actor()?,
        active: None,
        limit: PAGE_MAX,
    };
    let mut rows = BTreeMap::<_, DemandRow>::new();
    for _ in 0..TRIPS_PER_EXPORT_MAX / PAGE_MAX as usize {
        let page = shared.store(&call).await?;
        for trip in page.trips.iter().filter(|trip| trip.id.at() >= hour(from)) {
            let pickup = LatLng::new(trip.quote.pickup.lat(), trip.quote.pickup.lng());
            let cell = pickup.map_err(|bad| invalid(&bad))?.to_cell(resolution);
            let row = rows.entry((hour(trip.id.at()), cell)).or_default();
            row.requested += 1;
            row.completed += u64::from(trip.status == TripStatus::Completed);
            row.cancelled += u64::from(trip.status == TripStatus::Cancelled);
            row.unfulfilled += u64::from(trip.status == TripStatus::Unfulfilled);
        }
        call.before = page.next.filter(|next| next.at() >= hour(from));
        if call.before.is_none() {
            let rows = rows.into_iter().map(|((hour, cell), row)| DemandRow {
                hour,
                cell: cell.to_string(),
                ..row
            });
            return Ok(Json(Demand { rows: rows.collect() }));
        }
    }
    Err(invalid(&format!(
        "from: over {TRIPS_PER_EXPORT_MAX} trips lie in this span, so ask for less"
    ))
    .into())
}
