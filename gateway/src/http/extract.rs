//! What handlers take from a request. Each refuses with a problem document.
//!
//! axum runs extractors in order and the body's last, so a caller is judged before their body is
//! read.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Query, Request},
    http::{header, request::Parts},
};
use futures_util::StreamExt;
use hexhail_protocol::{Code, Problem, auth::Role, public::BODY_BYTES_MAX};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::timeout;
use utoipa::IntoParams;

use super::{Answer, refusal::Refusal};
use crate::{caller::Caller, limits::SMALL_BYTES, nearby, shared::Shared, trips};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A client that is cut off while sending never sees the 413, so this much more is read and dropped.
const EXCESS_BYTES_MAX: usize = 32 << 20;

/// The roles that may make a call.
pub trait Roles {
    const ALLOWED: &[Role];
}

macro_rules! roles {
    ($($name:ident = $allowed:expr;)*) => {$(
        pub struct $name;
        impl Roles for $name {
            const ALLOWED: &[Role] = $allowed;
        }
    )*};
}

roles! {
    Anyone = &Role::ALL;
    Customer = &[Role::Rider, Role::Ops];
    Driver = &[Role::Driver];
    Fleet = &[Role::Fleet];
    Manager = &[Role::Driver, Role::Ops];
    Ops = &[Role::Ops];
    Overseer = &[Role::Fleet, Role::Ops];
    Party = trips::ROLES;
    Rider = &[Role::Rider];
    Traveller = &[Role::Rider, Role::Driver];
    Vehicle = &[Role::Driver, Role::Fleet];
    Searcher = nearby::ROLES;
}

/// The caller, by their bearer token.
pub struct Auth<R>(pub Caller, pub PhantomData<R>);

impl<R: Roles> FromRequestParts<Arc<Shared>> for Auth<R> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let caller = shared.authenticate(bearer(parts)?).await?;
        caller.require(R::ALLOWED)?;
        Ok(Self(caller, PhantomData))
    }
}

fn bearer(parts: &Parts) -> Result<&str, Problem> {
    let value = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
    value
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim())
        .ok_or_else(|| Code::Unauthorized.because("Authorization: send `Bearer <token>`"))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TicketParams {
    /// From `POST /v1/tickets`, in place of the `Authorization` header.
    ticket: Option<String>,
}

/// The caller of a stream, by a ticket or else by their bearer token.
pub struct StreamAuth<R>(pub Auth<R>);

impl<R: Roles> FromRequestParts<Arc<Shared>> for StreamAuth<R> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let Params(TicketParams { ticket }) = Params::from_request_parts(parts, shared).await?;
        let Some(ticket) = ticket else {
            return Auth::from_request_parts(parts, shared).await.map(Self);
        };
        let caller = shared.tokens.check_ticket(&ticket, shared.now())?;
        shared.require_valid(&caller)?;
        caller.require(R::ALLOWED)?;
        Ok(Self(Auth(caller, PhantomData)))
    }
}

/// The query string.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<Arc<Shared>> for Params<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<Shared>) -> Answer<Self> {
        let Query(params) = Query::try_from_uri(&parts.uri).map_err(|rejection| {
            Code::Invalid.because(std::error::Error::source(&rejection).unwrap_or(&rejection))
        })?;
        Ok(Self(params))
    }
}

/// The path's id, of a kind that Hexhail makes. Any other text names nothing.
pub struct Id<T>(pub T);

impl<T: std::str::FromStr<Err: std::fmt::Display>> FromRequestParts<Arc<Shared>> for Id<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, shared: &Arc<Shared>) -> Answer<Self> {
        let text = Path::<String>::from_request_parts(parts, shared).await;
        let id = text.map(|text| text.0).unwrap_or_default().parse();
        Ok(Self(id.map_err(|cause| Code::NotFound.because(format!("id: {cause}")))?))
    }
}

/// A parameter that may be left out or left empty.
pub fn optional<T: std::str::FromStr<Err: std::fmt::Display>>(
    field: &str,
    text: Option<&str>,
) -> Result<Option<T>, Problem> {
    let parsed = text.map(str::trim).filter(|text| !text.is_empty()).map(str::parse).transpose();
    parsed.map_err(|cause| Code::Invalid.because(format!("{field}: {cause}")))
}

/// The body as text, whatever its `Content-Type`.
pub struct Text<const BYTES_MAX: usize = BODY_BYTES_MAX>(pub String);

impl<const BYTES_MAX: usize> FromRequest<Arc<Shared>> for Text<BYTES_MAX> {
    type Rejection = Refusal;

    async fn from_request(request: Request, shared: &Arc<Shared>) -> Answer<Self> {
        let bytes =
            timeout(BODY_TIMEOUT, read(request, shared, BYTES_MAX)).await.map_err(|_| {
                Code::BadRequest.because(format!("body: it did not arrive within {BODY_TIMEOUT:?}"))
            })??;
        let mut text = String::from_utf8(bytes)
            .map_err(|error| Code::BadRequest.because(format!("body: {error}")))?;
        // Windows tools save JSON with a byte order mark.
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(Self(text))
    }
}

async fn read(request: Request, shared: &Shared, bytes_max: usize) -> Result<Vec<u8>, Problem> {
    let (parts, body) = request.into_parts();
    let mut chunks = body.into_data_stream();
    let (mut body, mut seen, mut counted, mut shares) = (Vec::new(), 0, 0, Vec::new());
    while seen <= bytes_max + EXCESS_BYTES_MAX
        && let Some(chunk) = chunks.next().await
    {
        let chunk = chunk.map_err(|error| Code::BadRequest.because(format!("body: {error}")))?;
        seen += chunk.len();
        if seen > bytes_max {
            continue;
        }
        if seen > SMALL_BYTES.max(counted) {
            let (room, sender) =
                (seen.next_power_of_two(), Box::pin(sender(&parts, shared)).await?);
            shares.push(shared.limits.buffer(&sender, room - counted)?);
            body.reserve_exact(room - body.len());
            counted = room;
        }
        body.extend_from_slice(&chunk);
    }
    if seen > bytes_max {
        let detail = format!("body: it may have at most {} MiB", bytes_max >> 20);
        return Err(Code::TooLarge.because(detail));
    }
    Ok(body)
}

/// Whose body it is. Finding that out again for a large one spares every small one the cost.
async fn sender(parts: &Parts, shared: &Shared) -> Result<Caller, Problem> {
    let link = parts.uri.path().strip_prefix("/track/");
    match link.and_then(|secret| shared.link_key.open(secret)) {
        Some(driver) => Ok(driver),
        None => shared.authenticate(bearer(parts)?).await,
    }
}
