//! A trip, from its quote to its end.

use std::sync::Arc;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use futures_util::future::{join_all, try_join_all};
use hexhail_protocol::{
    Code, Problem,
    marketplace::MakeQuote,
    ride::{
        CancelRequest, DropoffRequest, QuoteRequest, QuoteView, TripList, TripRequest, TripView,
    },
    settings::{TAGS_MAX, within},
    trip::{
        Actor, Cancel, ChangeDropoff, Confirm, GetTrip, ListTrips, QuoteId, Step, TakeStep, Trip,
        TripId,
    },
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Driver, Id, Params, Party, Rider, Text},
    params::{Choice, Page, idempotency_key},
};
use crate::{
    caller::{self, Caller},
    json,
    rate::Rate,
    shared::Shared,
};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(quote))
        .routes(routes!(confirm, list))
        .routes(routes!(show))
        .routes(routes!(arriving))
        .routes(routes!(arrived))
        .routes(routes!(start))
        .routes(routes!(complete))
        .routes(routes!(cancel))
        .routes(routes!(change_dropoff))
}

/// Price a ride
#[utoipa::path(
    post, path = "/v1/quotes", tag = "trips", request_body = QuoteRequest,
    responses((status = 201, description = "A price that may be confirmed once.", body = QuoteView))
)]
async fn quote(
    shared: State,
    Auth(rider, _): Auth<Rider>,
    Text(body): Text,
) -> Answer<(StatusCode, Json<QuoteView>)> {
    let QuoteRequest { pickup, dropoff, product, tags } = json::parse(&body)?;
    let ((edition, atlas), now, tags) =
        (shared.atlas().await?, shared.now(), tags.unwrap_or_default());
    within("the number of tags", tags.len(), 0..=TAGS_MAX)
        .map_err(|bad| Code::Invalid.because(bad))?;
    let market =
        edition.settings.markets[caller::market_at(&atlas, "pickup", pickup)?].name.clone();
    caller::market_at(&atlas, "dropoff", dropoff)?;
    let _turn = shared.limits.quote()?;
    shared.quote_rates.lock().take(&rider.sub, Rate::QUOTES, now)?;
    let id = QuoteId::new(market, now + edition.settings.quote.ttl, rand::random());
    let call = MakeQuote { id, rider: rider.sub.into(), pickup, dropoff, product, tags };
    Ok((StatusCode::CREATED, Json(shared.owner(&call).await?.as_ref().into())))
}

/// Confirm a quote
#[utoipa::path(
    post, path = "/v1/trips", tag = "trips", request_body = TripRequest,
    params(("Idempotency-Key" = String, Header, description = "The same on every retry.")),
    responses((status = 201, description = "The trip, also on a retry.", body = TripView))
)]
async fn confirm(
    shared: State,
    Auth(rider, _): Auth<Rider>,
    headers: HeaderMap,
    Text(body): Text,
) -> Answer<(StatusCode, Json<TripView>)> {
    let (key, edition) = (idempotency_key(&headers)?, shared.edition()?);
    let TripRequest { quote_id: quote, payment_method } = json::parse(&body)?;
    let actor = shared.actor_on(&rider, "quote", quote.market())?;
    let dispatch = &edition.settings.dispatch;
    let call = Confirm {
        trip: TripId::new(quote.market().clone(), shared.now(), rand::random()),
        rider: rider.sub.into(),
        key,
        quote,
        payment_method,
        patience: dispatch.into(),
        queue_max: dispatch.max_queue,
    };
    Ok((StatusCode::CREATED, shown(&shared, shared.store(&call).await, &actor).await?))
}

pub async fn shown(
    shared: &Shared,
    trip: Result<Arc<Trip>, Problem>,
    actor: &Actor,
) -> Answer<Json<TripView>> {
    Ok(Json(shared.view(&*trip?, actor).await))
}

/// List the caller's trips, or for ops everyone's
#[utoipa::path(
    get, path = "/v1/trips", tag = "trips", params(Choice, Page),
    responses((status = 200, description = "Newest first.", body = TripList))
)]
async fn list(
    shared: State,
    Auth(caller, _): Auth<Party>,
    Params(choice): Params<Choice>,
    Params(page): Params<Page>,
) -> Answer<Json<TripList>> {
    let actor = caller.actor()?;
    let (active, before, limit) = (choice.active()?, page.cursor::<TripId>()?, page.limit());
    let watches = choice.watches(&shared, &caller).await?;
    let calls = watches.into_iter().map(|watch| ListTrips {
        watch,
        actor: actor.clone(),
        active,
        before: before.clone(),
        limit,
    });
    let calls: Vec<_> = calls.collect();
    let pages = try_join_all(calls.iter().map(|call| shared.store(call))).await?;
    let any_more = pages.iter().any(|page| page.next.is_some());
    let mut trips: Vec<_> = pages.into_iter().flat_map(|page| page.trips).collect();
    let more = any_more || trips.len() > limit as usize;
    trips.sort_by(|a, b| b.id.cmp(&a.id));
    trips.truncate(limit as usize);
    let next_cursor = trips.last().filter(|_| more).map(|trip| trip.id.to_string());
    let trips = join_all(trips.iter().map(|trip| shared.view(trip, &actor))).await;
    Ok(Json(TripList { trips, next_cursor }))
}

/// Show a trip
#[utoipa::path(
    get, path = "/v1/trips/{id}", tag = "trips", params(("id" = String, Path)),
    responses((status = 200, description = "The trip.", body = TripView))
)]
async fn show(shared: State, caller: Auth<Party>, Id(trip): Id<TripId>) -> Answer<Json<TripView>> {
    let call = GetTrip { actor: shared.actor_on(&caller.0, "trip", trip.market())?, trip };
    shown(&shared, shared.store(&call).await, &call.actor).await
}

async fn take(
    shared: &Shared,
    caller: &Caller,
    trip: TripId,
    step: Step,
) -> Answer<Json<TripView>> {
    let call = TakeStep { actor: shared.actor_on(caller, "trip", trip.market())?, trip, step };
    if step == Step::Complete {
        shared.flush_trail(&call.trip, &call.actor).await;
    }
    shown(shared, shared.store(&call).await, &call.actor).await
}

macro_rules! steps {
    ($($name:ident $path:literal $summary:literal: $step:ident by $roles:ty;)*) => {$(
        #[utoipa::path(
            post, path = $path, tag = "trips", summary = $summary, params(("id" = String, Path)),
            responses((status = 200, description = "The trip, also on a retry.", body = TripView))
        )]
        async fn $name(shared: State, who: Auth<$roles>, id: Id<TripId>) -> Answer<Json<TripView>> {
            take(&shared, &who.0, id.0, Step::$step).await
        }
    )*};
}

steps! {
    arriving "/v1/trips/{id}/arriving" "Set off for the pickup": Arriving by Driver;
    arrived "/v1/trips/{id}/arrived" "Reach the pickup": Arrived by Driver;
    start "/v1/trips/{id}/start" "Start the ride": Start by Driver;
    complete "/v1/trips/{id}/complete" "End the ride": Complete by Party;
}

/// Cancel a trip, or as its driver leave it
#[utoipa::path(
    post, path = "/v1/trips/{id}/cancel", tag = "trips", params(("id" = String, Path)),
    request_body = Option<CancelRequest>,
    responses((status = 200, description = "The trip, also on a retry.", body = TripView))
)]
async fn cancel(
    shared: State,
    caller: Auth<Party>,
    Id(trip): Id<TripId>,
    Text(body): Text,
) -> Answer<Json<TripView>> {
    let CancelRequest { reason } = json::parse_or_default(&body)?;
    let call = Cancel { actor: shared.actor_on(&caller.0, "trip", trip.market())?, trip, reason };
    shown(&shared, shared.store(&call).await, &call.actor).await
}

/// Change a trip's drop-off
#[utoipa::path(
    post, path = "/v1/trips/{id}/dropoff", tag = "trips", params(("id" = String, Path)),
    request_body = DropoffRequest,
    responses((status = 200, description = "The trip, at its new price.", body = TripView))
)]
async fn change_dropoff(
    shared: State,
    Auth(rider, _): Auth<Rider>,
    Id(trip): Id<TripId>,
    Text(body): Text,
) -> Answer<Json<TripView>> {
    let DropoffRequest { quote_id: quote } = json::parse(&body)?;
    let actor = shared.actor_on(&rider, "trip", trip.market())?;
    shared.flush_trail(&trip, &actor).await;
    let call = ChangeDropoff { trip, rider: rider.sub.into(), quote };
    shown(&shared, shared.store(&call).await, &actor).await
}
