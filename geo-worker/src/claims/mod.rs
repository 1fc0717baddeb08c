//! Who is claimed: by a lease granted here, or by what the store has written under one. No I/O.
//!
//! A lease names the version of the driver's record that it was granted on, and the store writes
//! under it only at that version. So any later version ends the lease, and says what became of it.

pub mod calls;
pub mod holds;
mod standings;
#[cfg(test)]
mod tests;
mod trust;

use std::{collections::BTreeMap, sync::Arc};

use hexhail_protocol::{
    DriverId, Name, Span, Timestamp,
    marketplace::{ClaimStage, ClaimState, DriverClaim},
    ping::{Duty, LastFix, Vehicle},
    ring::{Epoch, Slot},
    trip::{Claim, ClaimId, DriverRecord, TripId},
};
use serde::{Deserialize, Serialize};

use self::{
    holds::{Heirloom, Holds},
    standings::Standings,
    trust::Trust,
};
use crate::{holdings::Holdings, slice::Slice};

/// The time that a claimant has to write under a lease. After it the owner asks the store, so a
/// dispatcher that died hides its drivers for this long, and not for the life of an offer.
pub(crate) const WRITE_WITHIN: Span = Span::from_secs(3);

pub(crate) struct Claims {
    pub trust: Trust,
    pub holds: Holds,
    pub standings: Standings,
    leases: BTreeMap<(Name, DriverId), Lease>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub claim: Claim,
    pub trip: TripId,
    granted: Timestamp,
}

/// A request for a lease. Repeating it gives the same one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Bid {
    pub id: ClaimId,
    pub driver: DriverId,
    pub trip: TripId,
    /// The product, and the tags that the car must have.
    pub wants: Vehicle,
    pub offer_ttl: Span,
}

/// A claim on its way to the driver's new owner.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Bequest {
    Lease(Lease),
    Busy(Arc<DriverRecord>),
    /// The donor may have missed some of this market's claims.
    Doubt(Name),
    Heirloom(Box<Heirloom>),
}

/// An epoch as the one number that the store compares. A store's id is the time that it was made,
/// so a restored store's epochs outrank the minimum in its backup.
pub(crate) fn fence(epoch: Epoch) -> u64 {
    epoch.store.saturating_add(epoch.number)
}

/// Whether `after` is the very next epoch. In one that was missed, a slot may have gone elsewhere
/// and come back.
pub(crate) fn is_next(before: Epoch, after: Epoch) -> bool {
    after == Epoch { number: before.number + 1, ..before }
}

impl Claims {
    pub fn new(worker: Name) -> Self {
        let (holds, standings, leases) = Default::default();
        Self { trust: Trust::new(worker), holds, standings, leases }
    }

    fn lease(&self, market: &Name, id: &DriverId) -> Option<&Lease> {
        self.leases.get(&(market.clone(), id.clone()))
    }

    fn version(&self, market: &Name, id: &DriverId) -> u64 {
        self.standings.of(market, id).version
    }

    pub fn of(&self, market: &Name, id: &DriverId) -> DriverClaim {
        let standing = self.standings.of(market, id);
        let written = standing.busy().cloned().map(|busy| ClaimState {
            stage: if busy.offer.is_some() { ClaimStage::Offered } else { ClaimStage::OnTrip },
            trip_id: busy.trip,
            offer_id: busy.offer,
        });
        let leased = || {
            let trip_id = self.lease(market, id)?.trip.clone();
            Some(ClaimState { stage: ClaimStage::Leased, trip_id, offer_id: None })
        };
        DriverClaim {
            trips: standing.trips,
            claim: written.or_else(leased),
            reservation: self.holds.on(market, id),
        }
    }

    /// The leases under which nothing has been seen written in time.
    pub fn overdue(&self, now: Timestamp) -> impl Iterator<Item = &Lease> {
        // One from the future was granted by a clock that is ahead, or that has stepped back.
        self.leases.values().filter(move |l| now.ms().abs_diff(l.granted.ms()) >= WRITE_WITHIN.ms())
    }

    fn drivers_of<'a>(&'a self, market: &'a Name) -> impl Iterator<Item = &'a DriverId> {
        let leased = self.leases.keys().chain(self.holds.vehicles());
        let leased = leased.filter(move |(of, _)| of == market).map(|(_, id)| id);
        self.standings.drivers(market).chain(leased)
    }

    /// Tells a new slice who is claimed.
    pub fn mark_all(&self, market: &Name, slice: &mut Slice) {
        self.drivers_of(market).for_each(|id| self.mark(market, id, slice));
    }

    fn mark(&self, market: &Name, id: &DriverId, slice: &mut Slice) {
        let DriverClaim { claim, reservation, .. } = self.of(market, id);
        slice.set_claimed(id, claim.is_some() || reservation.is_some());
    }
}

impl Holdings {
    fn mark(&mut self, market: &Name, id: &DriverId) {
        if let Some(slice) = self.slices.get_mut(market) {
            self.claims.mark(market, id, slice);
        }
    }

    /// Takes the store's word on a driver, unless we have had a later one.
    pub fn take_record(&mut self, record: &Arc<DriverRecord>) {
        let DriverRecord { market, id, version, .. } = &**record;
        let claims = &mut self.claims;
        if !claims.standings.take(record) {
            return;
        }
        if claims.lease(market, id).is_some_and(|lease| lease.claim.driver_version < *version) {
            claims.leases.remove(&(market.clone(), id.clone()));
        }
        claims.holds.follow(market, id, claims.standings.of(market, id));
        self.mark(market, id);
    }

    /// What a restored store says has nothing to do with the versions that we hold.
    pub fn forget_claims(&mut self, market: &Name, now: Timestamp) {
        let ids: Vec<_> = self.claims.drivers_of(market).cloned().collect();
        self.claims.standings.forget(market);
        self.claims.leases.retain(|(of, _), _| of != market);
        self.claims.trust.forget(market, now);
        ids.iter().for_each(|id| self.mark(market, id));
    }

    /// Follows the ring that the holdings have just adopted.
    pub fn adopt_claims(&mut self, now: Timestamp) {
        if self.claims.trust.epoch().store != self.view.ring.epoch.store {
            let markets: Vec<_> = self.claims.standings.markets().cloned().collect();
            markets.iter().for_each(|market| self.forget_claims(market, now));
        }
        let admitted = self.is_admitted();
        self.claims.trust.adopt(&self.view, admitted, now);
    }

    /// A lease that is dropped is either its heir's, or ruled out by the next owner's fence.
    pub fn drop_claims_unless(&mut self, stays: impl Fn(&Name, &str) -> bool) {
        let gone = self.claims.leases.extract_if(.., |(market, id), _| !stays(market, id.as_str()));
        let gone: Vec<_> = gone.map(|(key, _)| key).collect();
        gone.iter().for_each(|(market, id)| self.mark(market, id));
        self.drop_holds_unless(stays);
    }

    /// Whether every claim on this driver is known here.
    pub fn knows_claims_on(&mut self, market: &Name, id: &DriverId, now: Timestamp) -> bool {
        self.knows_claims_in(market, Slot::of(id.as_str()), now)
    }

    fn knows_claims_in(&mut self, market: &Name, slot: Slot, now: Timestamp) -> bool {
        self.claims.trust.doubt(market, now).is_none_or(|doubt| doubt.known.contains(slot))
    }

    /// The driver's vehicle, while they are on duty at a fresh position.
    pub fn on_duty(&self, market: &Name, id: &DriverId, now: Timestamp) -> Option<Vehicle> {
        Some(self.fix_on_duty(market, id, now)?.vehicle)
    }

    fn fix_on_duty(&self, market: &Name, id: &DriverId, now: Timestamp) -> Option<LastFix> {
        let sighting = self.slices.get(market)?.sighting(id, now)?;
        sighting.last_fix.filter(|fix| fix.fresh && sighting.duty == Duty::Available)
    }

    /// The terms on which the store may write for this bid, as things stand.
    pub fn terms(&self, bid: &Bid, now: Timestamp) -> Claim {
        Claim {
            id: bid.id,
            driver: bid.driver.clone(),
            driver_version: self.claims.version(bid.trip.market(), &bid.driver),
            deadline: now + WRITE_WITHIN + bid.offer_ttl,
            epoch: fence(self.view.ring.epoch),
        }
    }

    /// Leases a driver who is ours, free and suitable.
    pub fn grant(&mut self, bid: &Bid, now: Timestamp) -> Option<Claim> {
        let (market, driver) = (bid.trip.market(), &bid.driver);
        if let Some(lease) = self.claims.lease(market, driver) {
            return (lease.claim.id == bid.id).then(|| lease.claim.clone());
        }
        let vehicle = self.on_duty(market, driver, now)?;
        let suits =
            vehicle.product == bid.wants.product && vehicle.tags.contains_all(bid.wants.tags);
        let free = self.claims.standings.of(market, driver).busy().is_none()
            && self.claims.holds.on(market, driver).is_none();
        (suits && free && self.knows_claims_on(market, driver, now)).then(|| {
            let claim = self.terms(bid, now);
            self.keep(Lease { claim: claim.clone(), trip: bid.trip.clone(), granted: now });
            claim
        })
    }

    fn keep(&mut self, lease: Lease) {
        let (market, driver) = (lease.trip.market().clone(), lease.claim.driver.clone());
        if lease.claim.driver_version >= self.claims.version(&market, &driver) {
            self.claims.leases.insert((market.clone(), driver.clone()), lease);
            self.mark(&market, &driver);
        }
    }

    /// Ends the lease `id`, under which nothing more can be written, as the store's `record` shows.
    pub fn release(&mut self, id: ClaimId, record: &Arc<DriverRecord>) {
        self.take_record(record);
        let DriverRecord { market, id: driver, .. } = &**record;
        if self.claims.lease(market, driver).is_some_and(|lease| lease.claim.id == id) {
            self.claims.leases.remove(&(market.clone(), driver.clone()));
            self.mark(market, driver);
        }
    }

    /// All that `heir` must know of the drivers that the closing handoff moves to it.
    pub fn bequests(&self, heir: &Name) -> Vec<Bequest> {
        let Claims { trust, standings, leases, .. } = &self.claims;
        let mut bequests: Vec<_> = trust.doubted.iter().cloned().map(Bequest::Doubt).collect();
        for market in standings.markets() {
            let slots = self.moving(market, heir);
            let moves = |r: &&Arc<DriverRecord>| slots.contains(Slot::of(r.id.as_str()));
            bequests.extend(standings.busy_in(market).filter(moves).cloned().map(Bequest::Busy));
        }
        for ((market, id), lease) in leases {
            if self.moving(market, heir).contains(Slot::of(id.as_str())) {
                bequests.push(Bequest::Lease(lease.clone()));
            }
        }
        bequests.extend(self.heirlooms(heir).into_iter().map(Box::new).map(Bequest::Heirloom));
        bequests
    }

    pub fn inherit(&mut self, bequest: Bequest) {
        match bequest {
            Bequest::Lease(lease) => self.keep(lease),
            Bequest::Busy(record) => self.take_record(&record),
            Bequest::Doubt(market) => self.claims.trust.disinherit(&market),
            Bequest::Heirloom(heirloom) => self.inherit_heirloom(*heirloom),
        }
    }
}
