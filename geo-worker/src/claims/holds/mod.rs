//! Who has which self-service vehicle before its trip begins. No I/O.
//!
//! A hold or an unlock lives only here, and nothing can be written under it. The vehicle's
//! acknowledgement turns an unlock into an ordinary lease, and that decides from then on.

pub mod calls;
mod errand;
mod riders;
#[cfg(test)]
mod tests;
mod unlocks;
pub mod upkeep;

use std::collections::BTreeMap;

use hexhail_protocol::{
    Code, DriverId, Name, Point, Problem, Span, Timestamp,
    hold::{Held, HoldCounts, Pick, RIDERS, Reservation, TakeVehicle},
    id::RiderId,
    ring::Slot,
    trip::HoldId,
};
use serde::{Deserialize, Serialize};

use self::{riders::Tab, unlocks::Unlock};
use super::standings::Standing;
use crate::holdings::Holdings;

/// A hold that was asked for this recently may not have reached its rider's tab yet.
const AUDIT_AFTER: Span = Span::from_ms(500);

/// No copy of a call is still on its way after this.
const ECHO_MAX: Span = Span::from_secs(60);

type Key = (Name, DriverId);

#[derive(Default)]
pub(crate) struct Holds {
    holds: BTreeMap<Key, Hold>,
    unlocks: BTreeMap<Key, Unlock>,
    /// Of the riders whom this worker owns, wherever their vehicles are.
    tabs: BTreeMap<RiderId, Tab>,
    /// When each rider last asked to unlock each vehicle, for [`ECHO_MAX`].
    asked: BTreeMap<(RiderId, Key), Timestamp>,
    /// The number of the latest unlock.
    serial: u64,
    ended: HoldCounts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    id: HoldId,
    rider: RiderId,
    pick: Pick,
    location: Point,
    expires_at: Timestamp,
    asked_at: Timestamp,
}

/// What goes to a new owner in a planned change.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Heirloom {
    Hold(Hold),
    Unlock(Unlock),
    Tab(RiderId, Tab),
}

/// One answer for every reason, so that it tells a rider nothing of a vehicle that is not theirs.
fn unavailable() -> Problem {
    Code::VehicleUnavailable.because("vehicle_id: it is taken, gone, or not self-service")
}

fn hold_expired() -> Problem {
    Code::HoldExpired.because("hold_id: the hold has ended")
}

fn in_doubt() -> Problem {
    Code::Unavailable.because("the vehicle's worker has not heard from the store yet")
}

/// Whether a trip has begun since the vehicle was picked.
fn is_outrun(pick: &Pick, standing: &Standing) -> bool {
    standing.trips + u64::from(standing.busy().is_some()) > pick.trips.into()
}

impl Holds {
    pub fn on(&self, market: &Name, id: &DriverId) -> Option<Reservation> {
        if self.holds.is_empty() && self.unlocks.is_empty() {
            return None;
        }
        let key = (market.clone(), id.clone());
        let (hold, unlock) = (self.holds.get(&key), self.unlocks.get(&key));
        let rider = hold.map(|hold| &hold.rider).or(unlock.map(|unlock| &unlock.terms.rider))?;
        let until = hold.map(|it| it.expires_at).max(unlock.map(|it| it.pending.expires_at))?;
        Some(Reservation { rider_id: rider.clone(), until, unlocking: unlock.is_some() })
    }

    pub fn vehicles(&self) -> impl Iterator<Item = &Key> {
        self.holds.keys().chain(self.unlocks.keys())
    }

    /// Ends what a trip has overtaken.
    pub fn follow(&mut self, market: &Name, id: &DriverId, standing: &Standing) {
        if self.on(market, id).is_none() {
            return;
        }
        let key = (market.clone(), id.clone());
        if self.holds.get(&key).is_some_and(|hold| is_outrun(&hold.pick, standing)) {
            self.holds.remove(&key);
            self.ended.ridden += 1;
        }
        if self.unlocks.get(&key).is_some_and(|unlock| is_outrun(&unlock.pick, standing)) {
            self.unlocks.remove(&key);
        }
    }

    pub fn counts(&self) -> HoldCounts {
        HoldCounts { open: self.holds.len() as u64, ..self.ended }
    }
}

impl Holdings {
    /// The product and place of a vehicle that `rider` may have.
    fn offer_to(
        &mut self,
        rider: &RiderId,
        key: &Key,
        trips: u32,
        now: Timestamp,
    ) -> Result<(Name, Point), Problem> {
        let (market, vehicle) = key;
        if !self.knows_claims_on(market, vehicle, now) {
            return Err(in_doubt());
        }
        let state = self.claims.of(market, vehicle);
        let free = state.claim.is_none()
            && state.trips == u64::from(trips)
            && state.reservation.is_none_or(|theirs| theirs.rider_id == *rider);
        let settings = &self.edition.settings;
        let on_offer = |product: &&Name| {
            let offered = settings.market(market.as_str()).is_some_and(|it| it.offers(product));
            free && offered && settings.is_self_service(product)
        };
        let found = self.fix_on_duty(market, vehicle, now).and_then(|fix| {
            let product = self.edition.product_name(fix.vehicle.product).filter(on_offer)?;
            Some((product.clone(), fix.point))
        });
        found.ok_or_else(unavailable)
    }

    pub fn take_vehicle(&mut self, call: TakeVehicle, now: Timestamp) -> Result<Held, Problem> {
        let TakeVehicle { id, rider, pick } = call;
        let key = (id.market().clone(), pick.vehicle.clone());
        self.lapse(&key, now);
        let (_, location) = self.offer_to(&rider, &key, pick.trips, now)?;
        let mut expires_at = now + self.edition.settings.holds_in(&key.0).ttl;
        let holds = &mut self.claims.holds;
        match holds.holds.get(&key) {
            Some(first) if first.id == id => expires_at = first.expires_at,
            Some(_) => holds.ended.released += 1,
            None => {}
        }
        let hold = Hold { id, rider, pick, location, expires_at, asked_at: now };
        holds.holds.insert(key.clone(), hold);
        self.mark(&key.0, &key.1);
        Ok(Held { location, expires_at, left: expires_at.since(now) })
    }

    /// The hold `id`, unless it has ended or is becoming a trip.
    pub fn held(&mut self, id: &HoldId, vehicle: &DriverId, now: Timestamp) -> Option<Held> {
        let key = (id.market().clone(), vehicle.clone());
        self.lapse(&key, now);
        let hold = self.claims.holds.holds.get(&key).filter(|hold| hold.id == *id)?;
        let location = self.fix_on_duty(&key.0, vehicle, now).map_or(hold.location, |f| f.point);
        let held = Held { location, expires_at: hold.expires_at, left: hold.expires_at.since(now) };
        self.claims.lease(&key.0, vehicle).is_none().then_some(held)
    }

    pub fn free_vehicle(&mut self, id: &HoldId, vehicle: &DriverId) {
        let (key, holds) = ((id.market().clone(), vehicle.clone()), &mut self.claims.holds);
        if holds.holds.get(&key).is_some_and(|hold| hold.id == *id) {
            holds.holds.remove(&key);
            holds.ended.released += 1;
            self.mark(&key.0, vehicle);
        }
    }

    /// Ends what has run out on one vehicle. An acknowledged unlock waits for the store's word.
    fn lapse(&mut self, key: &Key, now: Timestamp) {
        let (leased, holds) = (self.claims.leases.contains_key(key), &mut self.claims.holds);
        let hold = holds.holds.get(key).is_some_and(|hold| hold.expires_at <= now);
        let unlock = holds.unlocks.get(key).is_some_and(|it| it.pending.expires_at <= now);
        if hold {
            holds.holds.remove(key);
            holds.ended.expired += 1;
        }
        if unlock && !leased {
            holds.unlocks.remove(key);
        }
        if hold || unlock {
            self.mark(&key.0, &key.1);
        }
    }

    pub fn lapse_all(&mut self, now: Timestamp) {
        let Holds { holds, unlocks, .. } = &self.claims.holds;
        let holds = holds.iter().map(|(key, hold)| (key, hold.expires_at));
        let all = holds.chain(unlocks.iter().map(|(key, it)| (key, it.pending.expires_at)));
        let due: Vec<_> = all.filter(|(_, at)| *at <= now).map(|(key, _)| key.clone()).collect();
        due.iter().for_each(|key| self.lapse(key, now));
    }

    /// The holds to ask about, by their riders' owner.
    fn holds_to_audit(&self, now: Timestamp) -> BTreeMap<Name, Vec<Hold>> {
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for hold in self.claims.holds.holds.values() {
            if now.ms().abs_diff(hold.asked_at.ms()) >= AUDIT_AFTER.ms()
                && let Some(owner) = self.view.owner(&RIDERS, hold.rider.as_str())
            {
                by_owner.entry(owner.clone()).or_default().push(hold.clone());
            }
        }
        by_owner
    }

    /// Ends a hold that its rider's owner did not know, unless it has been asked for again since.
    fn disown(&mut self, hold: &Hold) {
        let key = (hold.id.market().clone(), hold.pick.vehicle.clone());
        if self.claims.holds.holds.get(&key) == Some(hold) {
            self.free_vehicle(&hold.id, &key.1);
        }
    }

    pub(super) fn drop_holds_unless(&mut self, stays: impl Fn(&Name, &str) -> bool) {
        let Holds { holds, unlocks, tabs, .. } = &mut self.claims.holds;
        tabs.retain(|rider, _| stays(&RIDERS, rider.as_str()));
        let gone = |(market, id): &Key| !stays(market, id.as_str());
        let mut dropped: Vec<_> = holds.extract_if(.., |key, _| gone(key)).map(|it| it.0).collect();
        dropped.extend(unlocks.extract_if(.., |key, _| gone(key)).map(|it| it.0));
        dropped.iter().for_each(|(market, id)| self.mark(market, id));
    }

    /// What the closing handoff moves to `heir`.
    pub fn heirlooms(&self, heir: &Name) -> Vec<Heirloom> {
        let mut slots = BTreeMap::new();
        let mut moves = |market: &Name, id: &str| {
            let slots = slots.entry(market.clone()).or_insert_with(|| self.moving(market, heir));
            slots.contains(Slot::of(id))
        };
        let Holds { holds, unlocks, tabs, .. } = &self.claims.holds;
        let mut heirlooms = Vec::new();
        let holds = holds.iter().filter(|((market, id), _)| moves(market, id.as_str()));
        heirlooms.extend(holds.map(|(_, hold)| Heirloom::Hold(hold.clone())));
        let unlocks = unlocks.iter().filter(|((market, id), _)| moves(market, id.as_str()));
        heirlooms.extend(unlocks.map(|(_, unlock)| Heirloom::Unlock(unlock.clone())));
        let tabs = tabs.iter().filter(|(rider, _)| moves(&RIDERS, rider.as_str()));
        heirlooms.extend(tabs.map(|(rider, tab)| Heirloom::Tab(rider.clone(), tab.clone())));
        heirlooms
    }

    pub fn inherit_heirloom(&mut self, heirloom: Heirloom) {
        let holds = &mut self.claims.holds;
        let (market, vehicle) = match heirloom {
            Heirloom::Tab(rider, tab) => return drop(holds.tabs.insert(rider, tab)),
            Heirloom::Unlock(unlock) => holds.keep_unlock(unlock),
            Heirloom::Hold(hold) => {
                let key = (hold.id.market().clone(), hold.pick.vehicle.clone());
                holds.holds.insert(key.clone(), hold);
                key
            }
        };
        // We may have read further in the store's log than the donor.
        holds.follow(&market, &vehicle, self.claims.standings.of(&market, &vehicle));
        self.mark(&market, &vehicle);
    }
}
