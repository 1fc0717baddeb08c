//! A market's public feed, in version 3.0 of the General Bikeshare Feed Specification.

use axum::{
    Json,
    http::{HeaderMap, Uri, header, uri::Authority},
    response::{IntoResponse, Response},
};
use hexhail_protocol::{Code, Name, Problem, Timestamp, settings::holds::Gbfs};
use serde::Serialize;
use serde_json::{Value, json};
use utoipa_axum::routes;

use super::{Answer, Routes, State, extract::Id};
use crate::{shared::Shared, trips::not_found};

/// For the files that follow from the settings alone.
const SETTINGS_TTL_S: u32 = 60;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(gbfs_discovery))
        .routes(routes!(gbfs_system_information))
        .routes(routes!(gbfs_vehicle_types))
        .routes(routes!(gbfs_vehicle_status))
}

#[derive(Serialize)]
struct File<T> {
    last_updated: Timestamp,
    ttl: u32,
    version: &'static str,
    data: T,
}

fn file(shared: &Shared, ttl: u32, data: impl Serialize) -> Answer<Response> {
    let file = File { last_updated: shared.now(), ttl, version: "3.0", data };
    // Maps on other sites read it from the browser.
    Ok(([(header::ACCESS_CONTROL_ALLOW_ORIGIN, "*")], Json(file)).into_response())
}

fn feed_of(shared: &Shared, market: &Name) -> Result<Gbfs, Problem> {
    let edition = shared.edition()?;
    let feed = edition.settings.market(market.as_str()).and_then(|market| market.gbfs.clone());
    feed.ok_or_else(|| not_found("feed"))
}

fn language(feed: &Gbfs) -> &str {
    feed.language.as_deref().unwrap_or("en")
}

fn localised(feed: &Gbfs, text: &str) -> Value {
    json!([{"text": text, "language": language(feed)}])
}

/// This gateway's URL, as the caller reached it.
fn own_url(shared: &Shared, uri: &Uri, headers: &HeaderMap) -> Result<String, Problem> {
    let named = || Authority::try_from(headers.get(header::HOST)?.as_bytes()).ok();
    let host = uri.authority().cloned().or_else(named);
    let host = host.ok_or_else(|| Code::BadRequest.because("Host: it is missing or malformed"))?;
    let forwarded = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    // The cluster's own CA is shown only by a gateway that has no certificate for HTTPS.
    let scheme = if forwarded || shared.quic.ca.is_none() { "https" } else { "http" };
    Ok(format!("{scheme}://{host}"))
}

/// List a market's GBFS files
#[utoipa::path(
    get, path = "/gbfs/{market}/gbfs.json", tag = "gbfs", security(()),
    params(("market" = String, Path)),
    responses(
        (status = 200, description = "GBFS 3.0's `gbfs`.", body = Object),
        (status = 404, description = "The market has no feed."),
    )
)]
async fn gbfs_discovery(
    shared: State,
    Id(market): Id<Name>,
    uri: Uri,
    headers: HeaderMap,
) -> Answer<Response> {
    let base =
        feed_of(&shared, &market)?.url.map_or_else(|| own_url(&shared, &uri, &headers), Ok)?;
    let base = base.trim_end_matches('/');
    let feeds = ["system_information", "vehicle_types", "vehicle_status"]
        .map(|name| json!({"name": name, "url": format!("{base}/gbfs/{market}/{name}.json")}));
    file(&shared, SETTINGS_TTL_S, json!({"feeds": feeds}))
}

/// Describe a market's service
#[utoipa::path(
    get, path = "/gbfs/{market}/system_information.json", tag = "gbfs", security(()),
    params(("market" = String, Path)),
    responses(
        (status = 200, description = "GBFS 3.0's `system_information`.", body = Object),
        (status = 404, description = "The market has no feed."),
    )
)]
async fn gbfs_system_information(shared: State, Id(market): Id<Name>) -> Answer<Response> {
    let feed = feed_of(&shared, &market)?;
    let data = json!({
        "system_id": market,
        "languages": [language(&feed)],
        "name": localised(&feed, feed.name.as_deref().unwrap_or(market.as_str())),
        "opening_hours": feed.opening_hours.as_deref().unwrap_or("24/7"),
        "feed_contact_email": feed.feed_contact_email,
        "timezone": feed.timezone,
    });
    file(&shared, SETTINGS_TTL_S, data)
}

/// List a market's kinds of vehicle
#[utoipa::path(
    get, path = "/gbfs/{market}/vehicle_types.json", tag = "gbfs", security(()),
    params(("market" = String, Path)),
    responses(
        (status = 200, description = "GBFS 3.0's `vehicle_types`.", body = Object),
        (status = 404, description = "The market has no feed."),
    )
)]
async fn gbfs_vehicle_types(shared: State, Id(market): Id<Name>) -> Answer<Response> {
    let (feed, edition) = (feed_of(&shared, &market)?, shared.edition()?);
    let holds = edition.settings.holds_in(&market);
    // Rounded down, so that nobody counts on more. But 0 would mean that there are no holds.
    let minutes = if holds.enabled { (holds.ttl.ms() / 60_000).max(1) } else { 0 };
    let types = feed.products.iter().map(|(product, form_factor)| {
        json!({
            "vehicle_type_id": product,
            "name": localised(&feed, product.as_str()),
            "form_factor": form_factor,
            "propulsion_type": "human",
            "default_reserve_time": minutes,
            "return_constraint": "free_floating",
        })
    });
    file(&shared, SETTINGS_TTL_S, json!({"vehicle_types": types.collect::<Vec<_>>()}))
}

/// List a market's parked vehicles
#[utoipa::path(
    get, path = "/gbfs/{market}/vehicle_status.json", tag = "gbfs", security(()),
    params(("market" = String, Path)),
    responses(
        (status = 200, description = "GBFS 3.0's `vehicle_status`.", body = Object),
        (status = 404, description = "The market has no feed."),
        (status = 503, description = "A worker is silent, or its vehicles are coming back."),
    )
)]
async fn gbfs_vehicle_status(shared: State, Id(market): Id<Name>) -> Answer<Response> {
    let vehicles = shared.vehicle_status(&market, &feed_of(&shared, &market)?).await?;
    file(&shared, 0, vehicles)
}
