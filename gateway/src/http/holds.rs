//! Holding and unlocking a self-service vehicle.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use hexhail_protocol::{
    Code,
    hold::{EndHold, HoldRequest, HoldView, ShowHold, UnlockList, UnlockRequest, Unlocked},
    ride::TripView,
    trip::UnlockId,
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Id, Rider, Text, Vehicle},
    params::idempotency_key,
    trips::shown,
};
use crate::json;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(place_hold))
        .routes(routes!(show_hold, end_hold))
        .routes(routes!(unlock))
        .routes(routes!(list_unlocks))
        .routes(routes!(acknowledge_unlock))
}

/// Hold a self-service vehicle for the walk
#[utoipa::path(
    post, path = "/v1/holds", tag = "holds", request_body = HoldRequest,
    responses(
        (status = 201, description = "It replaces the rider's earlier hold.", body = HoldView),
        (status = 409, description = "`vehicle_unavailable`, `hold_limit` or `holds_disabled`."),
    )
)]
async fn place_hold(
    shared: State,
    Auth(rider, _): Auth<Rider>,
    Text(body): Text,
) -> Answer<(StatusCode, Json<HoldView>)> {
    let HoldRequest { vehicle_id } = json::parse(&body)?;
    Ok((StatusCode::CREATED, Json(shared.hold(&rider, vehicle_id).await?)))
}

/// Show the rider's hold
#[utoipa::path(
    get, path = "/v1/holds/current", tag = "holds",
    responses(
        (status = 200, description = "The hold.", body = HoldView),
        (status = 404, description = "There is none."),
    )
)]
async fn show_hold(shared: State, Auth(rider, _): Auth<Rider>) -> Answer<Json<HoldView>> {
    let hold = shared.owner(&ShowHold(rider.sub.into())).await?;
    Ok(Json(hold.ok_or_else(|| Code::NotFound.because("this rider has no hold"))?))
}

/// Give up the rider's hold
#[utoipa::path(
    delete, path = "/v1/holds/current", tag = "holds",
    responses((status = 204, description = "There is none now."))
)]
async fn end_hold(shared: State, Auth(rider, _): Auth<Rider>) -> Answer<StatusCode> {
    shared.owner(&EndHold(rider.sub.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Unlock a self-service vehicle, and wait for it to acknowledge
#[utoipa::path(
    post, path = "/v1/trips/unlock", tag = "holds", request_body = UnlockRequest,
    params(("Idempotency-Key" = String, Header, description = "The same on every retry.")),
    responses(
        (status = 201, description = "The trip, also on a retry.", body = TripView),
        (status = 409, description = "`vehicle_unavailable`, `hold_expired` or `rider_busy`."),
        (status = 422, description = "`key_reused`, or a bad body."),
        (status = 503, description = "The outcome is not known: retry with the same key."),
        (status = 504, description = "`unlock_timeout`: no trip began, and a hold stays."),
    )
)]
async fn unlock(
    shared: State,
    Auth(rider, _): Auth<Rider>,
    headers: HeaderMap,
    Text(body): Text,
) -> Answer<(StatusCode, Json<TripView>)> {
    let trip = shared.unlock(&rider, idempotency_key(&headers)?, &json::parse(&body)?).await;
    Ok((StatusCode::CREATED, shown(&shared, trip, &rider.actor()?).await?))
}

/// List the unlocks that wait for this vehicle, or for any of this fleet's market
#[utoipa::path(
    get, path = "/v1/drivers/me/unlocks", tag = "holds",
    responses((status = 200, description = "Oldest first.", body = UnlockList))
)]
async fn list_unlocks(shared: State, caller: Auth<Vehicle>) -> Answer<Json<UnlockList>> {
    Ok(Json(UnlockList { unlocks: shared.unlocks(&caller.0).await? }))
}

/// Acknowledge an unlock, which starts the trip
#[utoipa::path(
    post, path = "/v1/unlocks/{id}/ack", tag = "holds", params(("id" = String, Path)),
    responses(
        (status = 200, description = "The trip is committed: open the lock.", body = Unlocked),
        (status = 404, description = "It is another vehicle's."),
        (status = 409, description = "`unlock_gone`: stay locked."),
        (status = 503, description = "The outcome is not known: retry."),
    )
)]
async fn acknowledge_unlock(
    shared: State,
    caller: Auth<Vehicle>,
    Id(id): Id<UnlockId>,
) -> Answer<Json<Unlocked>> {
    Ok(Json(shared.acknowledge(&caller.0, id).await?))
}
