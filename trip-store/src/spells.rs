//! How long each rider has kept providers waiting on holds, which cost nothing. No I/O.
//!
//! It is only in RAM, so a new writer starts everyone afresh.

use std::collections::{BTreeMap, BTreeSet};

use hexhail_protocol::{Span, Timestamp, id::RiderId};

/// This long without a hold ends a spell.
pub const REST: Span = Span::from_secs(6 * 3600);
/// Longer than the longest hold and a rest.
const FORGET_AFTER: Span = Span::from_secs(2 * 86_400);
/// Past this the oldest is forgotten.
const SPELLS_MAX: usize = 1_000_000;

#[derive(Clone, Copy)]
pub struct Spell {
    /// Holds that run at the same time count once.
    pub held: Span,
    /// How far that has been counted.
    pub until: Timestamp,
}

#[derive(Default)]
pub struct Spells {
    of: BTreeMap<RiderId, Spell>,
    by_age: BTreeSet<(Timestamp, RiderId)>,
}

impl Spells {
    /// `holds_end` is when the last of the rider's present holds runs out.
    pub fn of(&self, rider: &RiderId, holds_end: Option<Timestamp>, now: Timestamp) -> Spell {
        match (self.of.get(rider), holds_end) {
            (Some(old), Some(end)) => {
                Spell { held: old.held + end.min(now).since(old.until), until: end.min(now) }
            }
            (Some(old), None) if now < old.until + REST => *old,
            _ => Spell { held: Span::ZERO, until: now },
        }
    }

    /// Must be told just before each of a rider's holds begins or ends.
    pub fn count(&mut self, rider: &RiderId, holds_end: Option<Timestamp>, now: Timestamp) {
        let held = self.of(rider, holds_end, now).held;
        self.forget(rider);
        self.of.insert(rider.clone(), Spell { held, until: now });
        self.by_age.insert((now, rider.clone()));
        while let Some((until, oldest)) = self.by_age.first().cloned()
            && (until + FORGET_AFTER <= now || self.of.len() > SPELLS_MAX)
        {
            self.forget(&oldest);
        }
    }

    pub fn forget(&mut self, rider: &RiderId) {
        if let Some(old) = self.of.remove(rider) {
            self.by_age.remove(&(old.until, rider.clone()));
        }
    }
}
