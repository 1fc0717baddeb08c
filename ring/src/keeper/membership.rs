//! Who is a member, and how the layout follows what is wished of them. No I/O.

use std::collections::BTreeMap;

use hexhail_protocol::{
    Name, Problem, Span, Timestamp,
    admin::RingRequest,
    keeper::{Heartbeat, Intent, Step},
    ring::{Epoch, Handoff, Layout, Member, Ring, Weight, Wish},
    settings::Settings,
};

use super::changes;
use crate::placement::workers_of;

/// A placement table holds a worker's index in a byte.
const MEMBERS_MAX: usize = 250;
/// A life shorter than this counts as a flap.
const STEADY_AFTER: Span = Span::from_secs(60);
const FLAPS_FORGIVEN: u8 = 2;
const FLAP_WAIT_MAX: Span = Span::from_secs(60);
const FORGET_DEAD_AFTER: Span = Span::from_secs(24 * 3600);

pub(super) struct Membership {
    ring: Ring,
    rules: Rules,
    heard: BTreeMap<Name, Heard>,
    /// Silence before this is the keeper's own, and counts against nobody.
    listening_since: Timestamp,
    last_tick: Timestamp,
    closing_since: Timestamp,
}

struct Heard {
    at: Timestamp,
    finished: Option<Step>,
}

struct Rules {
    dead_after: Span,
    refill: Span,
    markets: Vec<Name>,
    spreads: BTreeMap<Name, u16>,
}

impl Rules {
    fn of(settings: &Settings) -> Self {
        Self {
            dead_after: settings.ring.dead_after,
            refill: settings.location.refill(),
            markets: settings.markets.iter().map(|market| market.name.clone()).collect(),
            spreads: settings.spreads(),
        }
    }
}

impl Membership {
    pub fn new(mut ring: Ring, store: u64, settings: &Settings, now: Timestamp) -> Self {
        if ring.epoch.store != store {
            // A restored ring tells of workers as they were at the backup.
            ring = Ring {
                epoch: Epoch { store, number: 0 },
                refills: ring.refills,
                ..Ring::default()
            };
        }
        let (rules, heard) = (Rules::of(settings), BTreeMap::new());
        let mut membership =
            Self { ring, rules, heard, listening_since: now, last_tick: now, closing_since: now };
        membership.revise(now, |_| ());
        membership
    }

    pub fn ring(&self) -> &Ring {
        &self.ring
    }

    pub fn configure(&mut self, settings: &Settings, now: Timestamp) {
        self.revise(now, |this| this.rules = Rules::of(settings));
    }

    /// `Err` says why the worker must wait.
    pub fn hear(&mut self, beat: &Heartbeat, now: Timestamp) -> Result<(), String> {
        self.revise(now, |this| {
            if !this.ring.admits(&beat.name, beat.generation) {
                this.admit(beat, now)?;
            }
            this.heard.insert(beat.name.clone(), Heard { at: now, finished: beat.finished });
            if let (Wish::Leave, Some(member)) = (beat.wish, this.ring.members.get_mut(&beat.name))
            {
                member.wish = Wish::Leave;
            }
            Ok(())
        })
    }

    pub fn tick(&mut self, now: Timestamp) {
        let dead_after = self.rules.dead_after;
        if now < self.last_tick {
            self.heard.values_mut().for_each(|heard| heard.at = heard.at.min(now));
            self.listening_since = now;
        }
        let was_paused = now.since(self.last_tick) > dead_after / 3;
        // When nobody is heard, the fault is more likely here than everywhere else.
        let is_deaf = self.heard.values().all(|heard| now.since(heard.at) > dead_after / 2);
        if was_paused || is_deaf {
            self.listening_since = now;
        }
        self.last_tick = now;
        self.revise(now, |this| this.judge(now));
    }

    pub fn change(&mut self, request: &RingRequest, now: Timestamp) -> Result<Intent, Problem> {
        let mut members = self.ring.members.clone();
        changes::apply(&request.change, &mut members)?;
        let layout = self.wanted(&members);
        if !request.dry_run {
            self.revise(now, |this| this.ring.members = members);
        }
        Ok(Intent { revision: self.ring.revision, layout })
    }

    /// Makes a change, follows it through, and raises the revision if anything came of it.
    fn revise<T>(&mut self, now: Timestamp, change: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.ring.clone();
        let outcome = change(self);
        self.advance_handoff(now);
        if self.ring.handoff.is_none() {
            self.plan(now);
        }
        self.release_leavers(now);
        self.ring.settled =
            self.ring.handoff.is_none() && self.wanted(&self.ring.members) == self.ring.layout;
        if self.ring != before {
            self.ring.revision += 1;
        }
        outcome
    }

    fn admit(&mut self, beat: &Heartbeat, now: Timestamp) -> Result<(), String> {
        let Heartbeat { name, addr, generation, .. } = beat;
        let seat = self.ring.layout.workers.get(name).copied();
        let mut wish = beat.wish;
        match self.ring.members.get(name) {
            Some(old) if *generation == old.generation => return Err("it was removed".into()),
            Some(old) if old.alive => {
                let heard = self.heard.get(name);
                let beating = heard.is_some_and(|h| now.since(h.at) <= self.rules.dead_after / 2);
                // Only one process can hold an address, so a new one there is a restart.
                if beating && (*addr != old.addr || *generation < old.generation) {
                    return Err(format!("another worker named {name} runs at {}", old.addr));
                }
                if old.wish == Wish::Serve && wish == Wish::Standby && heard.is_some() {
                    wish = Wish::Serve;
                }
                tracing::warn!(worker = %name, "a worker restarted");
                self.die(name, now);
            }
            None if self.ring.members.len() >= MEMBERS_MAX => {
                let full = || format!("a cluster has at most {MEMBERS_MAX} workers");
                self.forget_oldest_dead().ok_or_else(full)?;
            }
            _ => {}
        }
        let old = self.ring.members.get(name);
        let wait = old.map_or(Span::ZERO, |old| (old.since + flap_wait(old.flaps)).since(now));
        if wait > Span::ZERO && wait <= FLAP_WAIT_MAX && !self.ring.layout.workers.is_empty() {
            return Err("it keeps failing, and must wait before it joins again".into());
        }
        let (weight, flaps) = old.map_or((Weight::ONE, 0), |old| (old.weight, old.flaps));
        let (addr, generation) = (addr.clone(), *generation);
        let member = Member { addr, generation, weight, wish, alive: true, since: now, flaps };
        self.ring.members.insert(name.clone(), member);
        if let (Some(weight), Wish::Serve) = (seat, wish) {
            // Nobody has seen the ring without it, so its slots need not move out and back.
            self.ring.layout.workers.insert(name.clone(), weight);
        }
        tracing::info!(worker = %name, addr = %beat.addr, ?wish, "a worker was admitted");
        Ok(())
    }

    fn forget_oldest_dead(&mut self) -> Option<Member> {
        let dead = self.ring.members.iter().filter(|(_, member)| !member.alive);
        let oldest = dead.min_by_key(|(_, member)| member.since).map(|(name, _)| name.clone());
        self.ring.members.remove(&oldest?)
    }

    fn judge(&mut self, now: Timestamp) {
        let overdue = |at: Timestamp, span| now.since(at.max(self.listening_since)) > span;
        // New owners hold requests while a handoff closes, so it may not take long.
        let stuck = matches!(self.ring.handoff, Some(Handoff::Closing { .. }))
            && overdue(self.closing_since, self.rules.dead_after * 2);
        let silent = self.members_where(|name, _| {
            overdue(
                self.heard.get(name).map(|heard| heard.at).unwrap_or_default(),
                self.rules.dead_after,
            )
        });
        for name in silent {
            tracing::warn!(worker = %name, "a worker fell silent and was removed");
            self.die(&name, now);
        }
        if stuck && self.ring.handoff.take().is_some() {
            tracing::warn!("a handoff did not close; its drivers return with their next ping");
            self.lose(self.rules.markets.clone(), now);
        }
        let members = &mut self.ring.members;
        members.retain(|_, member| member.alive || now.since(member.since) < FORGET_DEAD_AFTER);
    }

    fn die(&mut self, name: &Name, now: Timestamp) {
        // One that this keeper never heard went down with the store, and is not to blame.
        if let (Some(member), true) =
            (self.ring.members.get_mut(name), self.heard.contains_key(name))
        {
            let flapped = now.since(member.since) < STEADY_AFTER;
            member.flaps = if flapped { member.flaps.saturating_add(1) } else { 1 };
        }
        self.end(name, now);
    }

    /// Ends a worker's life, and with it any handoff that it had a part in.
    fn end(&mut self, name: &Name, now: Timestamp) {
        let aborted = if self.has_part(name) { self.ring.handoff.take() } else { None };
        let cut_short = matches!(aborted, Some(Handoff::Closing { .. }));
        let holds = |market: &Name| workers_of(&self.ring.layout, market).contains_key(name);
        let lost = self.rules.markets.iter().filter(|m| cut_short || holds(m)).cloned().collect();
        if self.ring.layout.workers.remove(name).is_some() || cut_short {
            self.lose(lost, now);
        }
        self.heard.remove(name);
        if let Some(member) = self.ring.members.get_mut(name) {
            (member.alive, member.since) = (false, now);
        }
    }

    /// Starts an epoch in which these markets lack positions.
    fn lose(&mut self, markets: Vec<Name>, now: Timestamp) {
        self.ring.epoch.number += 1;
        self.ring.refills.retain(|market, _| self.rules.markets.contains(market));
        self.ring
            .refills
            .extend(markets.into_iter().map(|market| (market, now + self.rules.refill)));
    }

    /// Whether the worker serves now, or on the other side of the handoff under way.
    fn has_part(&self, name: &Name) -> bool {
        let other = self.ring.handoff.as_ref().map(Handoff::other_side);
        [Some(&self.ring.layout), other].into_iter().flatten().any(|l| l.workers.contains_key(name))
    }

    fn advance_handoff(&mut self, now: Timestamp) {
        let Some(step) = self.ring.handoff.as_ref().map(Handoff::step) else { return };
        let finished = |name| self.heard.get(name).is_some_and(|h| h.finished == Some(step));
        if !self.ring.members.keys().all(|name| !self.has_part(name) || finished(name)) {
            return;
        }
        if let Some(Handoff::Copying { id, next }) = self.ring.handoff.take() {
            let previous = std::mem::replace(&mut self.ring.layout, next);
            self.ring.handoff = Some(Handoff::Closing { id, previous });
            self.ring.epoch.number += 1;
            self.closing_since = now;
        } else {
            let workers: Vec<_> = self.ring.layout.workers.keys().collect();
            tracing::info!(epoch = self.ring.epoch.number, ?workers, "the ring changed");
        }
    }

    fn plan(&mut self, now: Timestamp) {
        if self.wanted(&self.ring.members).workers.is_empty() {
            // Those that a drain would have left are gone, so it is called off.
            for (name, member) in &mut self.ring.members {
                if member.wish == Wish::Standby && self.ring.layout.workers.contains_key(name) {
                    member.wish = Wish::Serve;
                }
            }
        }
        let next = self.wanted(&self.ring.members);
        if next.workers.is_empty() {
            // Whoever still serves is leaving, with nobody to hand over to.
            for name in self.members_where(|name, _| self.has_part(name)) {
                self.end(&name, now);
            }
            self.ring.layout = next;
        } else if self.ring.layout.workers.is_empty() {
            // Pings had nowhere to go, so a refill that was owed starts only now.
            self.ring.layout = next;
            self.lose(self.ring.refills.keys().cloned().collect(), now);
        } else if next != self.ring.layout {
            self.ring.handoff = Some(Handoff::Copying { id: self.ring.revision + 1, next });
        }
    }

    fn release_leavers(&mut self, now: Timestamp) {
        for name in self.members_where(|name, m| m.wish == Wish::Leave && !self.has_part(name)) {
            tracing::info!(worker = %name, "a worker left");
            self.end(&name, now);
        }
    }

    fn members_where(&self, wanted: impl Fn(&Name, &Member) -> bool) -> Vec<Name> {
        let living = self.ring.members.iter().filter(|(_, member)| member.alive);
        living.filter(|(name, member)| wanted(name, member)).map(|(name, _)| name.clone()).collect()
    }

    fn wanted(&self, members: &BTreeMap<Name, Member>) -> Layout {
        let serving = members.iter().filter(|(_, member)| member.is_wanted());
        let workers = serving.map(|(name, member)| (name.clone(), member.weight)).collect();
        Layout { workers, spreads: self.rules.spreads.clone() }
    }
}

/// Every return costs the ring two changes, so a worker that keeps dying waits 1 s, 2 s, 4 s...
fn flap_wait(flaps: u8) -> Span {
    match flaps.checked_sub(FLAPS_FORGIVEN + 1) {
        Some(doublings) => (Span::from_secs(1) * (1 << doublings.min(16))).min(FLAP_WAIT_MAX),
        None => Span::ZERO,
    }
}
