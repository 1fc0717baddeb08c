//! What a rider's owner knows of them: where their hold is, and how long they have held. No I/O.
//!
//! A tab only points at vehicles. Whether a hold or an unlock stands is for the vehicle's owner to
//! say, and it ends any hold that no tab points at.

use std::sync::Arc;

use hexhail_protocol::{
    Code, Problem, Span, Timestamp,
    hold::{Held, HoldView, Pending, PlaceHold, Terms},
    id::RiderId,
    settings::holds,
    trip::{HoldId, UnlockId},
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::{ECHO_MAX, Holds};

/// On one worker.
const TABS_MAX: usize = 500_000;
/// One rider's calls that are under way.
const CALLS_MAX: usize = 256;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Tab {
    /// The latest, which may have ended.
    pub hold: Option<Placed>,
    /// The same.
    pub unlock: Option<(Terms, Pending)>,
    /// When the latest unlock was asked for that gave way to another, or joined it.
    pub turned_away: Timestamp,
    /// By the holds before the latest, since the last ride or rest.
    spent: Span,
    /// When the rider will have rested.
    rested_at: Timestamp,
    /// Whoever changes the tab has this, from before they call a vehicle's owner until after.
    #[serde(skip)]
    turn: Arc<Mutex<()>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Placed {
    pub call: PlaceHold,
    at: Timestamp,
    lasts: Span,
}

impl Placed {
    fn used(&self, now: Timestamp) -> Span {
        now.since(self.at).min(self.lasts)
    }
}

pub(super) fn view(call: PlaceHold, Held { location, expires_at, left }: Held) -> HoldView {
    HoldView { id: call.id, vehicle_id: call.alias, location, expires_at, expires_in_ms: left.ms() }
}

impl Tab {
    /// Refuses a hold to a rider who may have no more.
    pub fn admit(&mut self, rules: &holds::Holds, now: Timestamp) -> Result<(), Problem> {
        if !rules.enabled {
            return Err(Code::HoldsDisabled.because("this market has no holds: unlock directly"));
        }
        if self.rested_at <= now {
            (self.hold, self.spent) = (None, Span::ZERO);
        }
        let held = self.spent + self.hold.as_ref().map_or(Span::ZERO, |hold| hold.used(now));
        if held < rules.max_held {
            return Ok(());
        }
        Err(Code::HoldLimit.because(format!(
            "this rider has held vehicles for {} without riding (holds.max_held): unlock one \
             directly, or wait until {}",
            rules.max_held, self.rested_at
        )))
    }

    /// Returns the hold that this one replaces.
    pub fn place(
        &mut self,
        call: PlaceHold,
        lasts: Span,
        rest: Span,
        now: Timestamp,
    ) -> Option<PlaceHold> {
        let earlier = self.end(rest, now).filter(|earlier| earlier.id != call.id);
        (self.hold, self.rested_at) = (Some(Placed { call, at: now, lasts }), now + lasts + rest);
        earlier
    }

    pub fn end(&mut self, rest: Span, now: Timestamp) -> Option<PlaceHold> {
        let hold = self.hold.take()?;
        self.spent = self.spent + hold.used(now);
        self.rested_at = self.rested_at.min(now + rest);
        Some(hold.call)
    }

    /// Returns the hold that the ride makes needless. One placed after the unlock stays.
    pub fn ride(&mut self, unlock: &UnlockId) -> Option<PlaceHold> {
        self.spent = Span::ZERO;
        self.unlock.take_if(|(_, pending)| pending.id == *unlock);
        self.hold.take_if(|hold| hold.call.id.at() <= unlock.at()).map(|hold| hold.call)
    }

    fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.turn) > 1
    }
}

impl Holds {
    pub(super) fn tab(&mut self, rider: &RiderId) -> &mut Tab {
        self.tabs.entry(rider.clone()).or_default()
    }

    pub(super) fn turn_of(&mut self, rider: &RiderId) -> Result<Arc<Mutex<()>>, Problem> {
        if self.tabs.len() >= TABS_MAX && !self.tabs.contains_key(rider) {
            return Err(Code::Overloaded.because("too many riders have held vehicles lately"));
        }
        let turn = &self.tab(rider).turn;
        if Arc::strong_count(turn) > CALLS_MAX {
            return Err(Code::RateLimited.because("this rider has too many calls under way"));
        }
        Ok(Arc::clone(turn))
    }

    pub(super) fn latest_hold(&self, rider: &RiderId) -> Option<PlaceHold> {
        Some(self.tabs.get(rider)?.hold.as_ref()?.call.clone())
    }

    pub(super) fn counts_on(&self, rider: &RiderId, id: &HoldId) -> bool {
        self.tabs.get(rider).is_some_and(|tab| {
            tab.is_in_use() || tab.hold.as_ref().is_some_and(|hold| hold.call.id == *id)
        })
    }

    pub(super) fn forget_rested(&mut self, now: Timestamp) {
        let is_recent = |at: Timestamp| now.ms().abs_diff(at.ms()) < ECHO_MAX.ms();
        self.asked.retain(|_, at| is_recent(*at));
        self.tabs.retain(|_, tab| {
            let unlocking = tab.unlock.as_ref().is_some_and(|(_, it)| now < it.expires_at);
            let owing = tab.hold.is_some() || tab.spent > Span::ZERO;
            owing && now < tab.rested_at
                || unlocking
                || is_recent(tab.turned_away)
                || tab.is_in_use()
        });
    }
}
