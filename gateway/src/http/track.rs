//! Where stock phone trackers report.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequestParts, Path, RawQuery},
    http::request::Parts,
    response::{IntoResponse, Response},
};
use hexhail_protocol::{Code, ping::Verdict};
use utoipa_axum::routes;

use super::{Answer, Routes, State, extract::Text, positions::VERDICT, refusal::Refusal};
use crate::{caller::Caller, driver::cause, pings::driver_reports, shared::Shared, tracker};

/// Room for a batch of fixes in the wordiest app's form.
const BODY_BYTES_MAX: usize = 1 << 20;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(track_by_query, track))
}

/// The driver that the path's secret names.
struct Linked(Caller);

impl FromRequestParts<Arc<Shared>> for Linked {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let secret = Path::<String>::from_request_parts(parts, shared).await;
        let driver = secret.ok().and_then(|secret| shared.link_key.open(&secret));
        let driver =
            driver.ok_or_else(|| Code::NotFound.because("there is no such tracker link"))?;
        shared.require_valid(&driver)?;
        Ok(Self(driver))
    }
}

/// Report a position as OsmAnd does
#[utoipa::path(
    get, path = "/track/{secret}", tag = "positions", security(()), params(("secret" = String, Path)),
    responses((status = 200, description = "As for POST.", body = Vec<String>))
)]
async fn track_by_query(shared: State, driver: Linked, query: RawQuery) -> Answer<Response> {
    track(shared, driver, query, Ok(Text(String::new()))).await
}

/// Report a position as Traccar Client or OwnTracks does
#[utoipa::path(
    post, path = "/track/{secret}", tag = "positions", security(()), params(("secret" = String, Path)),
    responses((status = 200, description = "Always empty, even if the fix was dropped.", body = Vec<String>, headers(
        ("Hexhail-Ping" = String, description = "`applied` or why not, if there was a fix."),
    )))
)]
async fn track(
    shared: State,
    Linked(driver): Linked,
    RawQuery(query): RawQuery,
    body: Answer<Text<BODY_BYTES_MAX>>,
) -> Answer<Response> {
    // These apps send a refused message again for ever, and nothing behind it. So only what may
    // pass is refused.
    let mut pings = match body {
        Ok(Text(body)) => tracker::read(&query.unwrap_or_default(), &body),
        Err(refusal) if refusal.0.code.is_passing() => return Err(refusal),
        Err(_) => vec![tracker::UNREADABLE],
    };
    let reports = driver_reports(&driver, &mut pings, &*shared.edition()?, shared.now())?;
    let verdict = shared.gatherer.judge(reports).await;
    if verdict == Some(Verdict::Unavailable) {
        return Err(Code::Unavailable.because(cause(Verdict::Unavailable)).into());
    }
    // OwnTracks reads the answer as a list of commands.
    Ok((verdict.map(|verdict| [(VERDICT, verdict.as_str())]), Json([(); 0])).into_response())
}
