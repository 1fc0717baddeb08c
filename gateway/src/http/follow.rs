//! One trip as server-sent events.
//!
//! The connection pulls each event, so nothing is fetched or queued for a client that is not
//! reading. Each `trip` event is the whole state, and its id is the version.

use std::{sync::Arc, time::Duration};

use axum::{
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{StreamExt, stream};
use hexhail_protocol::{
    Code,
    ride::Position,
    trip::{Actor, GetTrip, Trip, TripId},
};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Id, Party, StreamAuth, TicketParams, optional},
};
use crate::{
    board::Subscription,
    limits::{Seat, Share},
    shared::Shared,
    trips,
};

/// The car is looked up twice in each `location.trip_cadence`, and at least this often.
const LOOK_EVERY_MAX: Duration = Duration::from_secs(1);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(follow_trip))
}

/// Follow a trip and its car
#[utoipa::path(
    get, path = "/v1/trips/{id}/events", tag = "trips",
    params(
        ("id" = String, Path), TicketParams,
        ("Last-Event-ID" = Option<u64>, Header, description = "The version last seen."),
    ),
    responses(
        (
            status = 200, content_type = "text/event-stream", body = Position,
            description = "`trip` events with the whole trip, and `position` events like this.",
        ),
        (status = 204, description = "The trip has ended, and the caller has seen that."),
        (status = 429, description = "The caller has too many streams open."),
    )
)]
async fn follow_trip(
    axum::extract::State(shared): State,
    StreamAuth(Auth(caller, _)): StreamAuth<Party>,
    Id(trip): Id<TripId>,
    headers: HeaderMap,
) -> Answer<Response> {
    shared.require_running()?;
    let seen = headers.get("last-event-id").map(|id| String::from_utf8_lossy(id.as_bytes()));
    let seen = optional::<u64>("Last-Event-ID", seen.as_deref())?;
    let actor = shared.actor_on(&caller, "trip", trip.market())?;
    let share = shared.limits.stream(&caller)?;
    let seat = shared
        .limits
        .seat(&shared.metrics.event_streams)
        .ok_or_else(|| Code::Overloaded.because("this gateway takes no more event streams"))?;
    // Before the read, so that no change falls between the two.
    let states = shared.board.subscribe(trip.clone());
    let trip = shared.store(&GetTrip { trip, actor: actor.clone() }).await?;
    let told = seen == Some(trip.version);
    if told && !trip.status.is_active() {
        // The one answer after which a browser does not reconnect.
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let (now, revoked) = (Instant::now(), shared.restrictions.revocation_of(caller.clone()));
    let follower = Follower {
        ends: now + caller.expires_at.since(shared.now()).duration(),
        stopping: shared.stopping.child_token(),
        shared,
        actor,
        states,
        trip,
        told,
        position: None,
        next_look: now,
        _place: (seat, share),
    };
    let events = stream::unfold(follower, async |mut follower| {
        let stopping = follower.stopping.clone();
        Some((stopping.run_until_cancelled(follower.next()).await??, follower))
    });
    // The header keeps nginx from holding events back.
    let unbuffered = [("x-accel-buffering", "no")];
    Ok((unbuffered, Sse::new(events.take_until(revoked)).keep_alive(KeepAlive::default()))
        .into_response())
}

struct Follower {
    shared: Arc<Shared>,
    actor: Actor,
    states: Subscription,
    trip: Arc<Trip>,
    /// The client has `trip`.
    told: bool,
    /// As the client last had it.
    position: Option<Position>,
    next_look: Instant,
    /// When the token expires.
    ends: Instant,
    stopping: CancellationToken,
    _place: (Seat, Share),
}

impl Follower {
    async fn next(&mut self) -> Option<Result<Event, axum::Error>> {
        loop {
            if Instant::now() >= self.ends || !self.trip.is_visible_to(&self.actor) {
                return None;
            }
            if !std::mem::replace(&mut self.told, true) {
                let position = self.look().await;
                let trip = trips::view(&self.trip, position, &self.actor);
                let event = Event::default().event("trip").id(trip.version.to_string());
                return Some(event.json_data(trip));
            }
            if !self.trip.status.is_active() {
                return None;
            }
            tokio::select! {
                biased;
                state = self.states.next() => {
                    let state = state?;
                    if state.version > self.trip.version {
                        (self.trip, self.told) = (state, false);
                    }
                }
                () = sleep_until(self.ends) => {}
                () = sleep_until(self.next_look), if trips::is_under_way(&self.trip) => {
                    let (before, now) = (self.position, self.look().await);
                    if before != Some(now) {
                        return Some(Event::default().event("position").json_data(now));
                    }
                }
            }
        }
    }

    async fn look(&mut self) -> Position {
        let mut position = self.shared.position(&self.trip).await;
        // The trip may have ended unheard, or while the client was not reading. Then the car is no
        // longer theirs to see.
        let unsure = !self.shared.board.hears(self.trip.id.market()) || self.states.is_behind();
        if unsure && position.location.is_some() {
            let kept = self.position.filter(|_| self.states.is_behind());
            position = kept.unwrap_or(Position { stale: true, ..Position::default() });
        }
        let cadence = self.shared.edition().map(|edition| edition.settings.location.trip_cadence);
        let pause = cadence.map_or(LOOK_EVERY_MAX, |cadence| (cadence / 2).duration());
        self.next_look = Instant::now() + pause.min(LOOK_EVERY_MAX);
        *self.position.insert(position)
    }
}
