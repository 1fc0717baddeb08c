//! The id that ties a caller's request to every node's log lines about it.
//!
//! It rides on the task, and in the envelope of each call that the task makes, so no span is built
//! and no function has to pass it on.

use std::fmt;

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use tokio::task::futures::TaskLocalFuture;

/// The `tracing` target of the line that each role logs, at `debug`, for a request that it served.
pub const REQUEST_LOG: &str = "request";

const BYTES_MAX: usize = 64;

tokio::task_local! {
    static CURRENT: Option<RequestId>;
}

/// It needs no escaping in a header, a log line or JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "&str")]
pub struct RequestId(CompactString);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a request id is 1 to {BYTES_MAX} ASCII letters, digits, `-`, `_` or `.`")]
pub struct BadRequestId;

impl TryFrom<&str> for RequestId {
    type Error = BadRequestId;

    fn try_from(text: &str) -> Result<Self, BadRequestId> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let fits = (1..=BYTES_MAX).contains(&text.len()) && text.bytes().all(is_plain);
        fits.then(|| Self(text.into())).ok_or(BadRequestId)
    }
}

impl From<u64> for RequestId {
    fn from(number: u64) -> Self {
        Self(compact_str::format_compact!("{number:016x}"))
    }
}

impl RequestId {
    /// Of the request that this task is serving.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Clone::clone).ok().flatten()
    }

    /// `work`, done for the request `id`.
    pub fn scope<F: Future>(id: Option<Self>, work: F) -> TaskLocalFuture<Option<Self>, F> {
        CURRENT.scope(id, work)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
