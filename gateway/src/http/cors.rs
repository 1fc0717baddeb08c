//! Lets the pages of other sites call the API. Tokens travel in a header and never in a cookie, so
//! credentials are not allowed.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header::*},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};

use crate::web::Origin;

const PREFLIGHT: [(HeaderName, &str); 3] = [
    (ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"),
    // The star does not cover `Authorization`.
    (ACCESS_CONTROL_ALLOW_HEADERS, "Authorization, *"),
    (ACCESS_CONTROL_MAX_AGE, "7200"),
];

/// With no origins, calls pay nothing for it.
pub fn wrap(app: Router, origins: &[Origin]) -> Router {
    if origins.is_empty() { app } else { app.layer(from_fn_with_state(origins.into(), answer)) }
}

async fn answer(State(origins): State<Arc<[Origin]>>, request: Request, next: Next) -> Response {
    let is_known = |origin: &&HeaderValue| origins.iter().any(|it| it.admits(origin.as_bytes()));
    let origin = request.headers().get(ORIGIN).filter(is_known).cloned();
    let mut response = match origin {
        Some(_) if request.method() == Method::OPTIONS => {
            (StatusCode::NO_CONTENT, PREFLIGHT).into_response()
        }
        _ => next.run(request).await,
    };
    let headers = response.headers_mut();
    headers.append(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("*"));
    }
    response
}
