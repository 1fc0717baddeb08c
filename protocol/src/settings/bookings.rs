//! Settings for listings and bookings.

use serde::{Deserialize, Serialize};

use super::{BadSetting, distinct, within};
use crate::{Name, Problem, Span, booking::BOOKINGS_PER_PERSON_MAX};

pub const KINDS_MAX: usize = 32;
pub const BUFFER_MAX: Span = Span::from_secs(86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bookings {
    /// What providers may list.
    pub kinds: Vec<Name>,
    /// How long a rider has to confirm.
    pub hold_ttl: Span,
    /// How long a provider has to accept or reject.
    pub respond_within: Span,
    /// A live ride must be due to end this long before its driver's next confirmed booking.
    pub buffer: Span,
    /// The bookings that one rider may have `held` or `pending` in a market.
    pub max_unanswered: u32,
}

impl Default for Bookings {
    fn default() -> Self {
        Self {
            kinds: vec![Name::known("hourly")],
            hold_ttl: Span::from_secs(600),
            respond_within: Span::from_secs(86_400),
            buffer: Span::from_secs(600),
            max_unanswered: 50,
        }
    }
}

impl Bookings {
    pub(super) fn validate(&self) -> Result<(), BadSetting> {
        let (least, day) = (Span::from_ms(100), Span::from_secs(86_400));
        distinct("bookings.kinds", self.kinds.iter(), 1..=KINDS_MAX)?;
        within("bookings.hold_ttl", self.hold_ttl, least..=day)?;
        within("bookings.respond_within", self.respond_within, least..=day * 30)?;
        within("bookings.buffer", self.buffer, Span::ZERO..=BUFFER_MAX)?;
        within("bookings.max_unanswered", self.max_unanswered as usize, 1..=BOOKINGS_PER_PERSON_MAX)
    }

    pub fn check_kind(&self, kind: &Name) -> Result<(), Problem> {
        if self.kinds.contains(kind) {
            return Ok(());
        }
        Err(Problem::not_one_of("kind", kind, self.kinds.iter()))
    }
}
