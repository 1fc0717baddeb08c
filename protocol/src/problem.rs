//! What a caller is told when a call is refused, on every interface.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Name;

/// A refusal: a stable code for programs, and a sentence for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[error("{detail}")]
pub struct Problem {
    pub code: Code,
    /// Names the field and the cause.
    pub detail: String,
}

impl Problem {
    /// Refuses a name that the settings do not have, and lists those that they do.
    pub fn not_one_of<'a>(field: &str, name: &Name, known: impl Iterator<Item = &'a Name>) -> Self {
        let known = known.map(Name::as_str).collect::<Vec<_>>().join(", ");
        Code::Invalid.because(format!("{field}: {name:?} is not one of: {known}"))
    }
}

/// Append only: the position is the binary form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    TooLarge,
    Invalid,
    OutsideServiceArea,
    RateLimited,
    Unavailable,
    Overloaded,
    LastWorker,
    Conflict,
    QuoteExpired,
    QuoteUsed,
    RiderBusy,
    KeyReused,
    NoCapacity,
    OfferGone,
    IllegalTransition,
    DriverBusy,
    DriverBlocked,
    SlotTaken,
    VehicleUnavailable,
    HoldExpired,
    HoldsDisabled,
    HoldLimit,
    UnlockGone,
    UnlockTimeout,
}

impl Code {
    pub fn http_status(self) -> u16 {
        use Code::*;
        match self {
            BadRequest => 400,
            Unauthorized => 401,
            Forbidden => 403,
            NotFound => 404,
            MethodNotAllowed => 405,
            LastWorker | Conflict | QuoteExpired | QuoteUsed | RiderBusy | OfferGone
            | IllegalTransition | DriverBusy | DriverBlocked | SlotTaken | VehicleUnavailable
            | HoldExpired | HoldsDisabled | HoldLimit | UnlockGone => 409,
            TooLarge => 413,
            Invalid | OutsideServiceArea | KeyReused => 422,
            RateLimited => 429,
            Unavailable | Overloaded | NoCapacity => 503,
            UnlockTimeout => 504,
        }
    }

    /// Whether the same call may succeed a moment later.
    pub fn is_passing(self) -> bool {
        matches!(self.http_status(), 429 | 503)
    }

    pub fn because(self, detail: impl ToString) -> Problem {
        Problem { code: self, detail: detail.to_string() }
    }
}
