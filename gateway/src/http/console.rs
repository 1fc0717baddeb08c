//! The calls that the console needs beyond the operators' others.

use axum::{Json, http::StatusCode};
use h3o::Resolution;
use hexhail_protocol::{
    Code, Name, Point, Problem, Timestamp,
    settings::within,
    trip::{EventKind, GetTrip, TripId, TripStatus},
    within::Window,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Id, Ops, Params, Text},
    params::{MarketParams, NamedMarket},
};
use crate::{json, map::MapFrame};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(console_setup))
        .routes(routes!(map_frame))
        .routes(routes!(trip_milestones))
        .routes(routes!(kill_demo_worker))
}

#[derive(Serialize, ToSchema)]
struct ConsoleSetup {
    /// The address of the base map's tiles, and whom to credit for them.
    tiles: Option<String>,
    tiles_credit: Option<String>,
    /// The middle of the simulated city, under `up --demo` only.
    demo: Option<Point>,
}

/// Show how this gateway's console is set up
#[utoipa::path(
    get, path = "/v1/admin/console", tag = "console",
    responses((status = 200, description = "Its base map, and the demo.", body = ConsoleSetup))
)]
async fn console_setup(shared: State, _: Auth<Ops>) -> Json<ConsoleSetup> {
    let config = &shared.web.config;
    Json(ConsoleSetup {
        tiles: config.tiles.clone().map(String::from),
        tiles_credit: config.tiles_credit.clone(),
        demo: shared.web.demo.get().map(|demo| demo.centre),
    })
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct MapParams {
    #[param(minimum = -90, maximum = 90)]
    south: f64,
    #[param(minimum = -180, maximum = 180)]
    west: f64,
    #[param(minimum = -90, maximum = 90)]
    north: f64,
    #[param(minimum = -180, maximum = 180)]
    east: f64,
    /// Of the H3 cells.
    #[param(minimum = 0, maximum = 15, default = 8)]
    resolution: Option<u8>,
}

impl MapParams {
    fn check(self, market: Name) -> Result<(Window, Resolution), Problem> {
        let Self { south, west, north, east, resolution } = self;
        within("south", south, -90.0..=90.0)
            .and(within("west", west, -180.0..=180.0))
            .and(within("north", north, south..=90.0))
            .and(within("east", east, west..=180.0))
            .map_err(|bad| Code::Invalid.because(bad))?;
        let resolution = Resolution::try_from(resolution.unwrap_or(8))
            .map_err(|_| Code::Invalid.because("resolution: must be from 0 to 15"))?;
        let corner = |lat, lng| Point::new(lat, lng).expect("just checked");
        let (south_west, north_east) = (corner(south, west), corner(north, east));
        Ok((Window { market, south_west, north_east }, resolution))
    }
}

/// Draw part of a market: its supply, its surge and its cars
#[utoipa::path(
    get, path = "/v1/admin/map", tag = "console", params(MarketParams, MapParams),
    responses((status = 200, description = "Bounded, whatever the fleet's size.", body = MapFrame))
)]
async fn map_frame(
    shared: State,
    _: Auth<Ops>,
    NamedMarket(market): NamedMarket,
    Params(params): Params<MapParams>,
) -> Answer<Json<MapFrame>> {
    let (window, resolution) = params.check(market)?;
    Ok(Json(shared.map(window, resolution).await?))
}

#[derive(Serialize, ToSchema)]
struct Milestones {
    /// Oldest first.
    milestones: Vec<Milestone>,
}

#[derive(Serialize, ToSchema)]
struct Milestone {
    #[serde(rename = "type")]
    kind: EventKind,
    at: Timestamp,
}

/// Show when a trip was requested, accepted, started and ended
#[utoipa::path(
    get, path = "/v1/admin/trips/{id}/milestones", tag = "console", params(("id" = String, Path)),
    responses((status = 200, description = "Those that it has reached.", body = Milestones))
)]
async fn trip_milestones(
    shared: State,
    Auth(ops, _): Auth<Ops>,
    Id(trip): Id<TripId>,
) -> Answer<Json<Milestones>> {
    let actor = shared.actor_on(&ops, "trip", trip.market())?;
    let trip = shared.store(&GetTrip { trip, actor }).await?;
    let end = match trip.status {
        TripStatus::Cancelled => EventKind::TripCancelled,
        TripStatus::Unfulfilled => EventKind::TripUnfulfilled,
        _ => EventKind::TripCompleted,
    };
    let times = [
        (EventKind::TripRequested, Some(trip.created_at)),
        (EventKind::TripAccepted, trip.accepted_at),
        (EventKind::TripStarted, trip.started_at),
        (end, trip.ended_at),
    ];
    let reached = times.into_iter().filter_map(|(kind, at)| Some(Milestone { kind, at: at? }));
    Ok(Json(Milestones { milestones: reached.collect() }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct KillRequest {
    worker: Name,
}

/// Kill one of the demo's workers
///
/// It starts again a little later. Except under `up --demo`, this is a 404.
#[utoipa::path(
    post, path = "/v1/admin/demo/kill", tag = "console", request_body = KillRequest,
    responses((status = 202, description = "It is about to die."))
)]
async fn kill_demo_worker(shared: State, _: Auth<Ops>, Text(body): Text) -> Answer<StatusCode> {
    let no_demo = || Code::NotFound.because("this call exists only under `hexhail up --demo`");
    let demo = shared.web.demo.get().ok_or_else(no_demo)?;
    let KillRequest { worker } = json::parse(&body)?;
    let view = shared.router.cluster().view();
    if !view.is_some_and(|view| view.ring.members.get(&worker).is_some_and(|known| known.alive)) {
        return Err(Code::NotFound.because(format!("worker: {worker} is not running")).into());
    }
    let busy = |_| Code::Overloaded.because("another worker is being killed");
    demo.kills.try_send(worker).map_err(busy)?;
    Ok(StatusCode::ACCEPTED)
}
