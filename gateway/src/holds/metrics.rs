//! How this gateway has answered holds, unlocks and acknowledgements.

use hexhail_protocol::{Code, Problem};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::shared::Shared;

/// One kind of call, by outcome.
pub struct Outcomes {
    family: Family<[(&'static str, &'static str); 1], Counter>,
    refusals: &'static [(Code, &'static str)],
}

impl Outcomes {
    fn new(refusals: &'static [(Code, &'static str)]) -> Self {
        let family = Family::default();
        // So that a rate can be taken before the first of each.
        for outcome in refusals.iter().map(|(_, name)| *name).chain(["ok", "other"]) {
            let _: Counter = family.get_or_create_owned(&[("outcome", outcome)]);
        }
        Self { family, refusals }
    }

    pub fn count<T>(&self, outcome: Result<T, Problem>) -> Result<T, Problem> {
        let name = outcome.as_ref().err().map_or("ok", |problem| {
            let known = self.refusals.iter().find(|(code, _)| *code == problem.code);
            known.map_or("other", |(_, name)| name)
        });
        self.family.get_or_create(&[("outcome", name)]).inc();
        outcome
    }
}

pub struct Counters {
    pub holds: Outcomes,
    pub unlocks: Outcomes,
    pub acknowledgements: Outcomes,
}

impl Default for Counters {
    fn default() -> Self {
        const CONFLICT: (Code, &str) = (Code::VehicleUnavailable, "conflict");
        Self {
            holds: Outcomes::new(&[CONFLICT, (Code::HoldLimit, "limit")]),
            unlocks: Outcomes::new(&[
                CONFLICT,
                (Code::HoldExpired, "hold_expired"),
                (Code::UnlockTimeout, "timeout"),
            ]),
            acknowledgements: Outcomes::new(&[(Code::UnlockGone, "late")]),
        }
    }
}

impl Shared {
    pub fn hold_counters(&self) -> Registry {
        let mut registry = Registry::with_prefix("hexhail_gateway");
        let Counters { holds, unlocks, acknowledgements } = &self.holds.counters;
        for (name, help, outcomes) in [
            ("holds", "Requests for a hold, by outcome", holds),
            ("unlocks", "Requests to unlock, by outcome", unlocks),
            ("unlock_acks", "Vehicles' acknowledgements, by outcome", acknowledgements),
        ] {
            registry.register(name, help, outcomes.family.clone());
        }
        registry
    }
}
