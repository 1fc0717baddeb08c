//! An unlock, from the rider's asking to the lease that its trip is written under. No I/O.

use std::sync::Arc;

use hexhail_dispatch::fare;
use hexhail_protocol::{
    Code, Name, Point, Problem, Span, Timestamp,
    fare::{Multiplier, Tariff},
    hold::{Acknowledge, LockVehicle, Pending, Pick, StartRide, Terms, TraceUnlock, UnlockView},
    id::RiderId,
    ping::Duty,
    settings::Edition,
    trip::{ClaimId, EstimateQuality, Quote, UnlockId},
};
use serde::{Deserialize, Serialize};

use super::{Holds, Key, hold_expired, in_doubt, unavailable};
use crate::{
    claims::{Bid, Lease},
    holdings::Holdings,
};

/// On one worker.
const UNLOCKS_MAX: usize = 10_000;
/// Past this a request is not remembered, since refusing it would let one rider stop the others.
const ASKED_MAX: usize = 200_000;
/// The ride that is quoted, and so held on the card. A longer one is topped up at its end.
const QUOTED_RIDE_S: u32 = 30 * 60;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unlock {
    pub pending: Pending,
    pub terms: Terms,
    pub pick: Pick,
    quote: Arc<Quote>,
    /// Its number on this worker.
    serial: u64,
}

fn timed_out() -> Problem {
    Code::UnlockTimeout.because("the vehicle did not acknowledge in time, and no trip began")
}

fn quote(edition: &Edition, of: &Pending, terms: &Terms, product: Name, at: Point) -> Quote {
    let market = of.id.market();
    let usual = fare::tariff(edition, market, &product, Multiplier::ONE);
    let tariff = Tariff { per_km: 0, metered_cap: None, ..usual };
    Quote {
        id: terms.quote_id(market.clone(), of.expires_at),
        rider: terms.rider.clone(),
        pickup: at,
        dropoff: at,
        product,
        tags: Vec::new(),
        amount: fare::quote_amount(&tariff, 0, Span::from_secs(QUOTED_RIDE_S.into())),
        tariff,
        estimate_m: 0,
        estimate_s: QUOTED_RIDE_S,
        estimate_quality: EstimateQuality::Rough,
        pickup_eta_s: None,
        self_service: true,
    }
}

impl Holds {
    /// Says whether this request, or a later one, has been decided already.
    fn note_asking(&mut self, rider: &RiderId, vehicle: &Key, at: Timestamp) -> bool {
        let key = (rider.clone(), vehicle.clone());
        let is_echo = self.asked.get(&key).is_some_and(|latest| at <= *latest);
        if !is_echo && self.asked.len() < ASKED_MAX {
            self.asked.insert(key, at);
        }
        is_echo
    }

    pub(super) fn keep_unlock(&mut self, unlock: Unlock) -> Key {
        self.serial += 1;
        let key = (unlock.pending.id.market().clone(), unlock.pick.vehicle.clone());
        self.unlocks.insert(key.clone(), Unlock { serial: self.serial, ..unlock });
        key
    }
}

impl Holdings {
    pub fn lock_vehicle(&mut self, call: LockVehicle, now: Timestamp) -> Result<Pending, Problem> {
        let LockVehicle { id, terms, pick, hold } = call;
        let key = (id.market().clone(), pick.vehicle.clone());
        self.lapse(&key, now);
        let (sure, holds) = (self.knows_claims_on(&key.0, &key.1, now), &self.claims.holds);
        let waiting = holds.unlocks.get(&key);
        if let Some(first) = waiting.filter(|first| first.terms == terms) {
            let pending = first.pending.clone();
            self.claims.holds.note_asking(&terms.rider, &key, id.at());
            return Ok(pending);
        }
        // An earlier copy of this request may be on its way to the store.
        if !sure || waiting.is_none() && self.claims.leases.contains_key(&key) {
            return Err(in_doubt());
        }
        if holds.unlocks.len() >= UNLOCKS_MAX {
            return Err(Code::Overloaded.because("too many unlocks are waiting"));
        }
        let taken = waiting.is_some();
        let is_echo = self.claims.holds.note_asking(&terms.rider, &key, id.at());
        let holds = &self.claims.holds;
        if hold.is_some() && hold.as_ref() != holds.holds.get(&key).map(|hold| &hold.id) {
            return Err(hold_expired());
        }
        // A late copy of the call must not revive what the rider has been told is over.
        let ttl = self.edition.settings.holds_in(&key.0).unlock_ttl;
        if id.at() + ttl <= now {
            return Err(timed_out());
        }
        if taken || is_echo {
            return Err(unavailable());
        }
        let (product, at) = self.offer_to(&terms.rider, &key, pick.trips, now)?;
        let (id, vehicle) = (id.on(&key.1), key.1.clone());
        let pending = Pending { id, vehicle, hold, expires_at: now + ttl };
        let quote = Arc::new(quote(&self.edition, &pending, &terms, product, at));
        let unlock = Unlock { pending: pending.clone(), terms, pick, quote, serial: 0 };
        self.claims.holds.keep_unlock(unlock);
        self.mark(&key.0, &key.1);
        Ok(pending)
    }

    pub fn trace_unlock(
        &mut self,
        TraceUnlock { market, terms }: TraceUnlock,
        now: Timestamp,
    ) -> Result<Option<Pending>, Problem> {
        let mut pending = self.claims.holds.unlocks.iter().filter(|((of, _), _)| *of == market);
        let found = pending.find(|(_, it)| it.terms == terms).map(|(_, it)| it.pending.clone());
        let sure = found.is_some() || self.claims.trust.doubt(&market, now).is_none();
        sure.then_some(found).ok_or_else(in_doubt)
    }

    /// Whether a trip could still be written for an unlock that is not kept here.
    fn may_yet_start(&mut self, id: &UnlockId, now: Timestamp) -> bool {
        let trip = id.trip();
        !self.knows_claims_in(id.market(), id.slot(), now)
            || self.claims.leases.values().any(|lease| lease.trip == trip)
    }

    pub fn check_unlock(
        &mut self,
        pending: &Pending,
        now: Timestamp,
    ) -> Result<Option<Span>, Problem> {
        let key = (pending.id.market().clone(), pending.vehicle.clone());
        self.lapse(&key, now);
        if self.claims.holds.unlocks.get(&key).is_some_and(|it| it.pending.id == pending.id) {
            let leased = self.claims.leases.contains_key(&key);
            return Ok((!leased).then(|| pending.expires_at.since(now)));
        }
        if self.may_yet_start(&pending.id, now) {
            return Err(in_doubt());
        }
        Err(match &pending.hold {
            _ if pending.expires_at <= now => timed_out(),
            Some(hold) if self.held(hold, &key.1, now).is_none() => hold_expired(),
            _ => unavailable(),
        })
    }

    /// Leases the vehicle for its trip, as `claim` unless it is leased already. `None` if the
    /// unlock is over.
    pub fn acknowledge(
        &mut self,
        Acknowledge { id, by }: &Acknowledge,
        claim: ClaimId,
        now: Timestamp,
    ) -> Result<Option<StartRide>, Problem> {
        let found = self.claims.holds.unlocks.iter().find(|(_, unlock)| unlock.pending.id == *id);
        let Some((key, unlock)) = found.map(|(key, unlock)| (key.clone(), unlock.clone())) else {
            return if self.may_yet_start(id, now) { Err(in_doubt()) } else { Ok(None) };
        };
        let (market, vehicle) = &key;
        if by.as_ref().is_some_and(|by| by != vehicle) {
            return Err(Code::NotFound.because("there is no such unlock"));
        }
        let trip = id.trip();
        let claim = match self.claims.lease(market, vehicle) {
            Some(lease) if lease.trip == trip => lease.claim.clone(),
            Some(_) => return Err(in_doubt()),
            None => {
                // A vehicle that ops have blocked is offline too.
                let sighting = self.slices.get(market).and_then(|it| it.sighting(vehicle, now));
                let offline = sighting.is_some_and(|it| it.duty == Duty::Offline);
                if offline || unlock.pending.expires_at <= now {
                    self.drop_unlock(id);
                    return Ok(None);
                }
                let (driver, wants, offer_ttl) = (vehicle.clone(), Default::default(), Span::ZERO);
                let bid = Bid { id: claim, driver, trip: trip.clone(), wants, offer_ttl };
                let claim = self.terms(&bid, now);
                self.keep(Lease { claim: claim.clone(), trip: bid.trip, granted: now });
                claim
            }
        };
        Ok(Some(StartRide { trip, terms: unlock.terms, quote: unlock.quote, claim }))
    }

    pub fn drop_unlock(&mut self, id: &UnlockId) {
        let unlocks = &mut self.claims.holds.unlocks;
        let dropped = unlocks.extract_if(.., |_, unlock| unlock.pending.id == *id).next();
        if let Some(((market, vehicle), _)) = dropped {
            self.mark(&market, &vehicle);
        }
    }

    /// The unlocks numbered above `after` that wait for vehicles of ours that are `wanted`.
    pub fn unlocks(
        &self,
        after: u64,
        wanted: impl Fn(&Key) -> bool,
        now: Timestamp,
    ) -> Vec<UnlockView> {
        let waiting = self.claims.holds.unlocks.iter().filter(|(key, unlock)| {
            let ours = || self.owns(&key.0, key.1.as_str());
            unlock.serial > after && now < unlock.pending.expires_at && wanted(key) && ours()
        });
        let views = waiting.map(|(_, Unlock { pending, .. })| UnlockView {
            id: pending.id.clone(),
            vehicle_id: pending.vehicle.clone(),
            expires_at: pending.expires_at,
            expires_in_ms: pending.expires_at.since(now).ms(),
        });
        views.collect()
    }
}
