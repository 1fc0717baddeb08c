//! A booking, from its reservation to its answer.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use futures_util::future::try_join_all;
use hexhail_protocol::{
    Code, DriverId, Name, Problem,
    auth::Role,
    booking::*,
    ride::CancelRequest,
    trip::{Actor, TEXT_BYTES_MAX, check_text},
};
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Driver, Id, Params, Party, Rider, Text},
    params::{Choice, Page, idempotency_key},
};
use crate::{caller::Caller, json, shared::Shared};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(reserve_booking, list_bookings))
        .routes(routes!(show_booking))
        .routes(routes!(confirm_booking))
        .routes(routes!(accept_booking))
        .routes(routes!(reject_booking))
        .routes(routes!(cancel_booking))
}

/// Refuses to hold or confirm what no search would find.
fn check_offered(
    shared: &Shared,
    market: &Name,
    provider: &DriverId,
    kind: &Name,
) -> Result<(), Problem> {
    let settings = &shared.edition()?.settings;
    if shared.restrictions.blocked_at(market, provider.as_str()).is_some() {
        return Err(Code::DriverBlocked.because("the provider takes no bookings"));
    }
    if settings.market(market.as_str()).is_none() || !settings.bookings.kinds.contains(kind) {
        return Err(Code::Conflict.because(format!("{kind} is no longer offered in {market}")));
    }
    Ok(())
}

/// A booking outlives its market, so that both sides can still see and cancel it.
fn party_to(shared: &Shared, caller: &Caller, booking: &BookingId) -> Result<Actor, Problem> {
    if caller.role == Role::Rider || caller.market.as_ref() == Some(booking.market()) {
        return caller.actor();
    }
    shared.actor_on(caller, "booking", booking.market())
}

/// Hold a span of a listing
#[utoipa::path(
    post, path = "/v1/bookings", tag = "bookings", request_body = BookingRequest,
    params(("Idempotency-Key" = String, Header, description = "The same on every retry.")),
    responses(
        (status = 201, description = "The booking, also on a retry.", body = BookingView),
        (status = 404, description = "There is no such listing."),
        (status = 409, description = "`slot_taken`, `driver_blocked`, or `conflict` past a limit or for a kind that is gone."),
        (status = 422, description = "`invalid` or `key_reused`."),
    )
)]
async fn reserve_booking(
    shared: State,
    Auth(rider, _): Auth<Rider>,
    headers: HeaderMap,
    Text(body): Text,
) -> Answer<(StatusCode, Json<BookingView>)> {
    let (key, edition) = (idempotency_key(&headers)?, shared.edition()?);
    let request: BookingRequest = json::parse(&body)?;
    let (market, rules) = (request.listing_id.market(), &edition.settings.bookings);
    let actor = shared.actor_on(&rider, "listing", market)?;
    let read =
        GetListing { listing: request.listing_id.clone(), actor: Actor::Ops(rider.sub.clone()) };
    let barred = match shared.store(&read).await {
        Ok(listing) => check_offered(&shared, market, &listing.provider, &listing.kind).err(),
        Err(gone) if gone.code == Code::NotFound => Some(gone),
        Err(problem) => return Err(problem.into()),
    };
    let call = Reserve {
        booking: BookingId::new(market.clone(), shared.now(), rand::random()),
        rider: rider.sub.into(),
        key,
        request,
        hold_ttl: rules.hold_ttl,
        max_unanswered: rules.max_unanswered,
        barred,
    };
    Ok((StatusCode::CREATED, Json(BookingView::of(&*shared.store(&call).await?, &actor))))
}

/// List the caller's bookings, or for ops everyone's
#[utoipa::path(
    get, path = "/v1/bookings", tag = "bookings", params(Choice, Page),
    responses((status = 200, description = "Newest first.", body = BookingList))
)]
async fn list_bookings(
    shared: State,
    Auth(caller, _): Auth<Party>,
    Params(choice): Params<Choice>,
    Params(page): Params<Page>,
) -> Answer<Json<BookingList>> {
    let (actor, before, limit) = (caller.actor()?, page.cursor()?, page.limit());
    let active = choice.active()?;
    let call =
        |watch| ListBookings { watch, actor: actor.clone(), active, before: before.clone(), limit };
    let watches = choice.watches(&shared, &caller).await?;
    let calls: Vec<_> = watches.into_iter().map(call).collect();
    let mut found = try_join_all(calls.iter().map(|call| shared.store(call))).await?.concat();
    found.sort_by(|a, b| b.id.cmp(&a.id));
    let (found, next_cursor) = page.cut(found, |last| last.id.to_string());
    let bookings = found.iter().map(|booking| BookingView::of(booking, &actor)).collect();
    Ok(Json(BookingList { bookings, next_cursor }))
}

/// Show a booking
#[utoipa::path(
    get, path = "/v1/bookings/{id}", tag = "bookings", params(("id" = String, Path)),
    responses(
        (status = 200, description = "The booking.", body = BookingView),
        (status = 404, description = "It is someone else's, or is not there."),
    )
)]
async fn show_booking(
    shared: State,
    caller: Auth<Party>,
    Id(booking): Id<BookingId>,
) -> Answer<Json<BookingView>> {
    let call = GetBooking { actor: party_to(&shared, &caller.0, &booking)?, booking };
    Ok(Json(BookingView::of(&*shared.store(&call).await?, &call.actor)))
}

async fn take(
    shared: &Shared,
    caller: &Caller,
    booking: BookingId,
    step: BookingStep,
) -> Answer<Json<BookingView>> {
    let actor = party_to(shared, caller, &booking)?;
    let call = MoveBooking { booking, actor, step };
    Ok(Json(BookingView::of(&*shared.store(&call).await?, &call.actor)))
}

/// Send a held booking to its provider
#[utoipa::path(
    post, path = "/v1/bookings/{id}/confirm", tag = "bookings", params(("id" = String, Path)),
    request_body = Option<ConfirmRequest>,
    responses(
        (status = 200, description = "The booking, also on a retry.", body = BookingView),
        (status = 404, description = "It is someone else's, or is not there."),
        (status = 409, description = "`illegal_transition`, `driver_blocked`, or `conflict` for a kind that is gone."),
        (status = 422, description = "`invalid`: it needs a `payment_method`."),
    )
)]
async fn confirm_booking(
    shared: State,
    rider: Auth<Rider>,
    Id(booking): Id<BookingId>,
    Text(body): Text,
) -> Answer<Json<BookingView>> {
    let ConfirmRequest { payment_method } = json::parse_or_default(&body)?;
    let old =
        shared.store(&GetBooking { booking: booking.clone(), actor: rider.0.actor()? }).await?;
    if old.status == BookingStatus::Held {
        check_offered(&shared, booking.market(), &old.provider, &old.kind)?;
    }
    let respond_within = shared.edition()?.settings.bookings.respond_within;
    take(&shared, &rider.0, booking, BookingStep::Confirm { respond_within, payment_method }).await
}

/// Accept a pending booking, which charges its rider
#[utoipa::path(
    post, path = "/v1/bookings/{id}/accept", tag = "bookings", params(("id" = String, Path)),
    responses(
        (status = 200, description = "The booking, also on a retry.", body = BookingView),
        (status = 404, description = "It is someone else's, or is not there."),
        (status = 409, description = "`illegal_transition` or `driver_blocked`."),
    )
)]
async fn accept_booking(
    shared: State,
    Auth(provider, _): Auth<Driver>,
    Id(booking): Id<BookingId>,
) -> Answer<Json<BookingView>> {
    let settings = &shared.edition()?.settings;
    shared
        .restrictions
        .require_unblocked(&provider.market(settings)?.name, provider.sub.as_str())?;
    take(&shared, &provider, booking, BookingStep::Accept { buffer: settings.bookings.buffer })
        .await
}

/// Reject a pending booking
#[utoipa::path(
    post, path = "/v1/bookings/{id}/reject", tag = "bookings", params(("id" = String, Path)),
    responses(
        (status = 200, description = "The booking, also on a retry.", body = BookingView),
        (status = 404, description = "It is someone else's, or is not there."),
        (status = 409, description = "`illegal_transition`."),
    )
)]
async fn reject_booking(
    shared: State,
    provider: Auth<Driver>,
    Id(booking): Id<BookingId>,
) -> Answer<Json<BookingView>> {
    take(&shared, &provider.0, booking, BookingStep::Reject).await
}

/// Cancel a booking before it starts, and refund what was paid
#[utoipa::path(
    post, path = "/v1/bookings/{id}/cancel", tag = "bookings", params(("id" = String, Path)),
    request_body = Option<CancelRequest>,
    responses(
        (status = 200, description = "The booking, also on a retry.", body = BookingView),
        (status = 404, description = "It is someone else's, or is not there."),
        (status = 409, description = "`illegal_transition`."),
    )
)]
async fn cancel_booking(
    shared: State,
    caller: Auth<Party>,
    Id(booking): Id<BookingId>,
    Text(body): Text,
) -> Answer<Json<BookingView>> {
    let CancelRequest { reason } = json::parse_or_default(&body)?;
    // The store checks too, but should not be sent megabytes to refuse.
    check_text("reason", reason.as_deref(), TEXT_BYTES_MAX)?;
    take(&shared, &caller.0, booking, BookingStep::Cancel { reason }).await
}
