//! Settings for trails.

use serde::{Deserialize, Serialize};

use super::{BadSetting, within};
use crate::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trails {
    /// Counted from the trip's end.
    pub retention: Span,
    /// How long a worker gathers fixes before it sends them to the store.
    pub flush_every: Span,
    /// A car that is on its way to a pickup raises an alert after this long without a fix.
    pub silent_after: Span,
}

impl Default for Trails {
    fn default() -> Self {
        let secs = Span::from_secs;
        Self { retention: secs(30 * 86_400), flush_every: secs(5), silent_after: secs(120) }
    }
}

impl Trails {
    pub(super) fn validate(&self) -> Result<(), BadSetting> {
        let (ms, secs) = (Span::from_ms, Span::from_secs);
        within("trails.retention", self.retention, ms(100)..=secs(3650 * 86_400))?;
        within("trails.flush_every", self.flush_every, ms(50)..=secs(30))?;
        within("trails.silent_after", self.silent_after, self.flush_every * 2..=secs(86_400))
    }
}
