//! What providers offer ahead, and riders' searches of it.

use std::sync::Arc;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use hexhail_geo_index::Atlas;
use hexhail_protocol::{
    Code, Name, Point, Problem, Timestamp,
    auth::Role,
    booking::*,
    nearby::{Nearby, RADIUS_M_MAX, millimetres},
    settings::{Settings, within},
    trip::{PAGE_MAX, TEXT_BYTES_MAX, check_text},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::{
    Answer, Routes, State,
    extract::{Auth, Customer, Driver, Id, Manager, Params, Text, optional},
    params::{IDEMPOTENCY_KEY, Page, idempotency_key},
};
use crate::{
    caller::{Caller, market_at},
    json,
    rate::Rate,
    shared::Shared,
};

const FOUND_PER_PAGE: u32 = 20;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(publish_listing, search_listings))
        .routes(routes!(publish_listings))
        .routes(routes!(own_listings))
        .routes(routes!(show_listing, edit_listing, delete_listing))
}

fn invalid(cause: impl ToString) -> Problem {
    Code::Invalid.because(cause)
}

/// A search looks in the market that its point is in, so a listing must be where it will be found.
fn check_place(
    point: Point,
    market: &Name,
    settings: &Settings,
    atlas: &Atlas,
) -> Result<(), Problem> {
    if atlas.market_at(point).is_some_and(|at| settings.markets[at].name == *market) {
        return Ok(());
    }
    Err(Code::OutsideServiceArea
        .because(format!("lat, lng: the point is outside the market {market}")))
}

/// `within` says where a draft's fields are in the body.
async fn publish(
    shared: &Shared,
    caller: Caller,
    headers: &HeaderMap,
    drafts: Vec<ListingRequest>,
    within: impl Fn(usize) -> String,
) -> Result<Vec<ListingView>, Problem> {
    let key =
        headers.contains_key(IDEMPOTENCY_KEY).then(|| idempotency_key(headers)).transpose()?;
    let ((edition, atlas), now) = (shared.atlas().await?, shared.now());
    let (settings, market) = (&edition.settings, caller.market(&edition.settings)?);
    shared.restrictions.require_unblocked(&market.name, caller.sub.as_str())?;
    let check = |draft: &ListingRequest| {
        settings.bookings.check_kind(&draft.kind)?;
        check_place(draft.check(now)?, &market.name, settings, &atlas)
    };
    for (place, draft) in drafts.iter().enumerate() {
        check(draft).map_err(|bad| bad.code.because(within(place) + &bad.detail))?;
    }
    let call = Publish {
        provider: caller.sub.into(),
        key,
        first: ListingId::new(market.name.clone(), now, rand::random()),
        currency: settings.fares_in(&market.name).currency.clone(),
        drafts,
    };
    Ok(shared.store(&call).await?.iter().map(|listing| listing.as_ref().into()).collect())
}

/// List a window of time
#[utoipa::path(
    post, path = "/v1/listings", tag = "bookings", request_body = ListingRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe.")),
    responses(
        (status = 201, description = "The listing.", body = ListingView),
        (status = 409, description = "`conflict` for too many listings, or `driver_blocked`."),
        (status = 422, description = "`invalid`, `outside_service_area` or `key_reused`."),
    )
)]
async fn publish_listing(
    shared: State,
    Auth(caller, _): Auth<Driver>,
    headers: HeaderMap,
    Text(body): Text,
) -> Answer<(StatusCode, Json<ListingView>)> {
    let drafts = vec![json::parse(&body)?];
    let listed = publish(&shared, caller, &headers, drafts, |_| String::new()).await?.pop();
    Ok((StatusCode::CREATED, Json(listed.expect("each draft has a listing"))))
}

/// List many windows, or none of them
#[utoipa::path(
    post, path = "/v1/listings/batch", tag = "bookings", request_body = ListingBatch,
    params(("Idempotency-Key" = Option<String>, Header, description = "Makes a retry safe.")),
    responses(
        (status = 201, description = "The listings, in the order given.", body = ListingList),
        (status = 409, description = "`conflict` for too many listings, or `driver_blocked`."),
        (status = 422, description = "`invalid`, `outside_service_area` or `key_reused`."),
    )
)]
async fn publish_listings(
    shared: State,
    Auth(caller, _): Auth<Driver>,
    headers: HeaderMap,
    Text(body): Text,
) -> Answer<(StatusCode, Json<ListingList>)> {
    let ListingBatch { listings: drafts } = json::parse(&body)?;
    within("the number of listings", drafts.len(), 1..=LISTINGS_PER_CALL_MAX).map_err(invalid)?;
    let listings =
        publish(&shared, caller, &headers, drafts, |n| format!("listings[{n}].")).await?;
    Ok((StatusCode::CREATED, Json(ListingList { listings, next_cursor: None })))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SearchParams {
    #[param(minimum = -90, maximum = 90)]
    lat: f64,
    #[param(minimum = -180, maximum = 180)]
    lng: f64,
    #[param(minimum = 0, maximum = 100_000, default = 2000)]
    radius_m: Option<f64>,
    #[param(format = DateTime)]
    starts_at: String,
    #[param(format = DateTime)]
    ends_at: String,
    /// Every kind, unless given.
    kind: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 20)]
    limit: Option<u32>,
    /// The `next_cursor` of the page before.
    cursor: Option<String>,
}

/// An offset's `+` arrives as a space when it was not escaped.
fn instant(field: &str, text: &str) -> Result<Timestamp, Problem> {
    let mended = || Some(text.rsplit_once(' ')?).map(|(time, offset)| format!("{time}+{offset}"));
    let read = text.parse().or_else(|bad| mended().and_then(|text| text.parse().ok()).ok_or(bad));
    read.map_err(|cause| invalid(format!("{field}: {cause}")))
}

/// Find the listings that are free for a whole span
#[utoipa::path(
    get, path = "/v1/listings", tag = "bookings", params(SearchParams),
    responses(
        (status = 200, description = "Nearest first.", body = SearchAnswer),
        (status = 422, description = "`invalid` or `outside_service_area`."),
        (status = 429, description = "This rider searches too often."),
    )
)]
async fn search_listings(
    shared: State,
    Auth(caller, _): Auth<Customer>,
    Params(params): Params<SearchParams>,
) -> Answer<Json<SearchAnswer>> {
    let (edition, atlas) = shared.atlas().await?;
    let centre = Point::new(params.lat, params.lng).map_err(invalid)?;
    let radius_m = params.radius_m.unwrap_or(Nearby::DEFAULT_RADIUS_M);
    let limit = params.limit.unwrap_or(FOUND_PER_PAGE);
    within("radius_m", radius_m, 0.0..=RADIUS_M_MAX).map_err(invalid)?;
    within("limit", limit, 1..=PAGE_MAX).map_err(invalid)?;
    let starts_at = instant("starts_at", &params.starts_at)?;
    let span = Window { starts_at, ends_at: instant("ends_at", &params.ends_at)? };
    span.check_bookable(shared.now())?;
    let kind = optional("kind", params.kind.as_deref())?;
    kind.iter().try_for_each(|kind| edition.settings.bookings.check_kind(kind))?;
    let after = optional("cursor", params.cursor.as_deref())?;
    let market = &edition.settings.markets[market_at(&atlas, "lat, lng", centre)?].name;
    if caller.role == Role::Rider {
        let rate = Rate::searches(&shared.limits.config);
        shared.search_rates.lock().take(&caller.sub, rate, shared.now())?;
    }

    let (radius_mm, limit) = (millimetres(radius_m), limit as u16);
    let search = ListingSearch { centre, radius_mm, span, kind, after, limit };
    let Finds { mut found, next } = shared.search_listings(market, search).await?;
    found.retain(|(provider, _)| {
        shared.restrictions.blocked_at(market, provider.as_str()).is_none()
    });
    let listings = found.into_iter().map(|(_, listing)| listing).collect();
    Ok(Json(SearchAnswer { listings, next_cursor: next.map(|rank| rank.to_string()) }))
}

/// List the caller's own listings
#[utoipa::path(
    get, path = "/v1/drivers/me/listings", tag = "bookings", params(Page),
    responses((status = 200, description = "Newest first.", body = ListingList))
)]
async fn own_listings(
    shared: State,
    Auth(caller, _): Auth<Driver>,
    Params(page): Params<Page>,
) -> Answer<Json<ListingList>> {
    let market = caller.market(&shared.edition()?.settings)?.name.clone();
    let (before, limit) = (page.cursor()?, page.limit());
    let found =
        shared.store(&ListListings { market, provider: caller.sub.into(), before, limit }).await?;
    let (found, next_cursor) = page.cut(found, |last| last.id.to_string());
    let listings = found.iter().map(|listing| listing.as_ref().into()).collect();
    Ok(Json(ListingList { listings, next_cursor }))
}

fn shown(listing: Arc<Listing>) -> Json<ListingView> {
    Json(listing.as_ref().into())
}

/// Show a listing to its provider
#[utoipa::path(
    get, path = "/v1/listings/{id}", tag = "bookings", params(("id" = String, Path)),
    responses(
        (status = 200, description = "The listing.", body = ListingView),
        (status = 404, description = "It is someone else's, or is not there."),
    )
)]
async fn show_listing(
    shared: State,
    caller: Auth<Manager>,
    Id(listing): Id<ListingId>,
) -> Answer<Json<ListingView>> {
    let actor = shared.actor_on(&caller.0, "listing", listing.market())?;
    Ok(shown(shared.store(&GetListing { listing, actor }).await?))
}

/// Change a listing, and none of its bookings
#[utoipa::path(
    patch, path = "/v1/listings/{id}", tag = "bookings", params(("id" = String, Path)),
    request_body = ListingPatch,
    responses(
        (status = 200, description = "The listing.", body = ListingView),
        (status = 404, description = "It is someone else's, or is not there."),
        (status = 409, description = "`conflict` for too many listings at once."),
        (status = 422, description = "`invalid` or `outside_service_area`."),
    )
)]
async fn edit_listing(
    shared: State,
    caller: Auth<Manager>,
    Id(listing): Id<ListingId>,
    Text(body): Text,
) -> Answer<Json<ListingView>> {
    let actor = shared.actor_on(&caller.0, "listing", listing.market())?;
    let ((edition, atlas), patch) = (shared.atlas().await?, json::parse::<ListingPatch>(&body)?);
    patch.kind.iter().try_for_each(|kind| edition.settings.bookings.check_kind(kind))?;
    // The store checks too, but should not be sent megabytes to refuse.
    check_text("description", patch.description.as_deref(), TEXT_BYTES_MAX)?;
    match (patch.lat, patch.lng) {
        (None, None) => {}
        (Some(lat), Some(lng)) => {
            let point = Point::new(lat, lng).map_err(invalid)?;
            check_place(point, listing.market(), &edition.settings, &atlas)?;
        }
        _ => return Err(invalid("lat, lng: give both or neither").into()),
    }
    Ok(shown(shared.store(&EditListing { listing, actor, patch }).await?))
}

/// Delete a listing, and none of its bookings
#[utoipa::path(
    delete, path = "/v1/listings/{id}", tag = "bookings", params(("id" = String, Path)),
    responses(
        (status = 204, description = "It is gone, also on a retry."),
        (status = 404, description = "It is someone else's, or is not there."),
    )
)]
async fn delete_listing(
    shared: State,
    caller: Auth<Manager>,
    Id(listing): Id<ListingId>,
) -> Answer<StatusCode> {
    let actor = shared.actor_on(&caller.0, "listing", listing.market())?;
    shared.store(&DeleteListing { listing, actor }).await?;
    Ok(StatusCode::NO_CONTENT)
}
