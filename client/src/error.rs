//! Why a call failed.

use hexhail_protocol::{Code, Problem};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The cluster understood the call, and said no.
    #[error(transparent)]
    Refused(#[from] Problem),
    /// No answer came, so the call may or may not have taken effect.
    #[error("no answer from {gateway}: {cause}. Is a Hexhail gateway running there?")]
    Unreachable { gateway: String, cause: String },
    /// Something answered, but not as a gateway does.
    #[error("{gateway} did not answer like a Hexhail gateway: {cause}")]
    Unexpected { gateway: String, cause: String },
    /// The client was given something that it cannot use.
    #[error("{0}")]
    Setup(String),
}

impl Error {
    /// The cluster's reason, if it refused.
    pub fn code(&self) -> Option<Code> {
        match self {
            Self::Refused(problem) => Some(problem.code),
            _ => None,
        }
    }

    /// Whether the same call may succeed a moment later.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || self.code().is_some_and(Code::is_passing)
    }

    /// Whether the SDK tries again by itself. An overloaded cluster or a full queue is an answer,
    /// which repeating would only make worse.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || self.code() == Some(Code::Unavailable)
    }
}

pub(crate) fn bad_token() -> Error {
    Error::Setup("the token holds a character that no token has".into())
}

pub(crate) fn bad_tls(error: impl std::fmt::Display) -> Error {
    Error::Setup(format!("cannot set up TLS: {error}"))
}

/// The innermost cause: the layers above it only say that a request failed.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
