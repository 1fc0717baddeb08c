//! A [`Problem`] as an HTTP response.

use axum::{
    Json,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use hexhail_protocol::{Code, Problem};
use serde::Serialize;
use utoipa::ToSchema;

pub const PROBLEM_JSON: &str = "application/problem+json";
/// A detail may quote the caller's own text, which may be megabytes long.
const DETAIL_CHARS_MAX: usize = 1000;

pub struct Refusal(pub Problem);

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(problem)
    }
}

/// An error, in the form of RFC 9457.
#[derive(Serialize, ToSchema)]
pub struct ProblemDocument {
    code: Code,
    /// Names the field and the cause.
    detail: String,
    status: u16,
    title: &'static str,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Problem { code, detail } = self.0;
        let status = StatusCode::from_u16(code.http_status()).expect("every code has a status");
        let detail: String = detail.chars().take(DETAIL_CHARS_MAX).collect();
        let document = ProblemDocument {
            code,
            detail: detail.clone(),
            status: status.as_u16(),
            title: status.canonical_reason().unwrap_or_default(),
        };
        let mut response = (status, Json(document)).into_response();
        // For the log and the metrics.
        response.extensions_mut().insert(Problem { code, detail });
        let mut set =
            |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, PROBLEM_JSON);
        if code.is_passing() {
            set(header::RETRY_AFTER, "1");
        }
        if code == Code::Unauthorized {
            set(header::WWW_AUTHENTICATE, r#"Bearer realm="hexhail""#);
        }
        response
    }
}
