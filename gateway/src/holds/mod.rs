//! Holds and unlocks of self-service vehicles, from the rider's side and from the vehicle's.

mod gbfs;
mod metrics;
mod push;

use std::sync::Arc;

use hexhail_protocol::{
    Code, DriverId, Name, Problem, Span,
    auth::Role,
    codec,
    hold::*,
    trip::{Actor, GetTrip, HoldId, IdempotencyKey, Trip, UnlockId},
};
use ring::digest::{SHA256, digest};
use tokio::time::{sleep, timeout};

pub use self::push::follow_unlocks;
use crate::{alias::Opened, caller::Caller, shared::Shared, trips::not_found};

/// A trip is heard of from the store's log. Only an unlock's other endings are asked about.
const CHECK_EVERY: Span = Span::from_ms(500);
const CHECK_PAUSE_MIN: Span = Span::from_ms(50);
/// After its deadline, for the store to say what became of an acknowledgement that was in time.
const SETTLE_WITHIN: Span = Span::from_secs(8);

/// What one gateway keeps for itself.
#[derive(Default)]
pub struct Local {
    counters: metrics::Counters,
    feeds: gbfs::Feeds,
}

fn unknown_vehicle() -> Problem {
    Code::VehicleUnavailable.because("vehicle_id: it is not from a recent nearby of this rider")
}

fn unlock_gone() -> Problem {
    Code::UnlockGone.because("the unlock is over, and the vehicle must stay locked")
}

fn terms(rider: &Caller, key: IdempotencyKey, request: &UnlockRequest) -> Terms {
    let hash = digest(&SHA256, &codec::encode(&(&key, request)));
    let digest = u64::from_le_bytes(*hash.as_ref().first_chunk().expect("it has 32 bytes"));
    let payment_method = request.payment_method.clone();
    Terms { rider: rider.sub.clone().into(), key, digest, payment_method }
}

impl Shared {
    fn open_alias(&self, rider: &Caller, alias: &str) -> Result<Opened, Problem> {
        let settings = &self.edition()?.settings;
        let opened = self.alias_key.open(alias, &rider.sub, self.now());
        opened
            .filter(|it| settings.market(it.market.as_str()).is_some())
            .ok_or_else(unknown_vehicle)
    }

    pub async fn hold(&self, rider: &Caller, alias: String) -> Result<HoldView, Problem> {
        let place = async {
            let opened = Some(self.open_alias(rider, &alias)?).filter(|opened| opened.current);
            let Opened { market, pick, .. } = opened.ok_or_else(unknown_vehicle)?;
            let id = HoldId::new(market, self.now(), rand::random());
            self.owner(&PlaceHold { id, rider: rider.sub.clone().into(), pick, alias }).await
        };
        self.holds.counters.holds.count(place.await)
    }

    /// The market of what is to be unlocked, and the thing itself unless its alias is too old.
    fn target(
        &self,
        rider: &Caller,
        request: &UnlockRequest,
    ) -> Result<(Name, Option<Target>), Problem> {
        match (&request.hold_id, &request.vehicle_id) {
            (Some(id), None) => {
                let settings = &self.edition()?.settings;
                let id = id.parse::<HoldId>().ok();
                let id = id.filter(|id| settings.market(id.market().as_str()).is_some());
                let id = id.ok_or_else(|| Code::HoldExpired.because("hold_id: it is unknown"))?;
                Ok((id.market().clone(), Some(Target::Hold(id))))
            }
            (None, Some(alias)) => {
                let Opened { market, pick, current } = self.open_alias(rider, alias)?;
                Ok((market, current.then_some(Target::Vehicle(pick))))
            }
            _ => Err(Code::Invalid.because("hold_id, vehicle_id: give exactly one of them")),
        }
    }

    /// Asks the vehicle to unlock, and waits for the trip.
    pub async fn unlock(
        &self,
        rider: &Caller,
        key: IdempotencyKey,
        request: &UnlockRequest,
    ) -> Result<Arc<Trip>, Problem> {
        let unlock = async {
            let (market, target) = self.target(rider, request)?;
            let find = FindRide { market, terms: terms(rider, key, request) };
            if let Some(first) = self.store(&find).await? {
                return Ok(first);
            }
            match self.begin_and_wait(&find, target).await {
                // It is also over when it has become a trip, by this call or by a copy of it.
                Err(refusal) => self.store(&find).await?.ok_or(refusal),
                started => started,
            }
        };
        self.holds.counters.unlocks.count(unlock.await)
    }

    async fn begin_and_wait(
        &self,
        FindRide { market, terms }: &FindRide,
        target: Option<Target>,
    ) -> Result<Arc<Trip>, Problem> {
        let id = UnlockId::new(market.clone(), self.now(), rand::random());
        let target = target.ok_or_else(unknown_vehicle)?;
        let begin = BeginUnlock { id, terms: terms.clone(), target };
        let pending = self.router.ask_owner_for_certain(&begin).await?;
        let mut states = self.board.subscribe(pending.id.trip());
        let patience = pending.expires_at.since(self.now()) + SETTLE_WITHIN;
        let (check, stopping) = (CheckUnlock(pending), self.stopping.child_token());
        let over = async {
            loop {
                let left = match self.router.ask_owner_for_certain(&check).await {
                    Err(refusal) if !refusal.code.is_passing() => return refusal,
                    left => left.ok().flatten().unwrap_or_default(),
                };
                sleep(left.clamp(CHECK_PAUSE_MIN, CHECK_EVERY).duration()).await;
            }
        };
        tokio::select! {
            Some(trip) = states.next() => Ok(trip),
            ending = stopping.run_until_cancelled(timeout(patience.duration(), over)) => {
                let unknown = "the unlock's outcome is not known yet: ask again with the same key";
                Err(ending.and_then(Result::ok).unwrap_or(Code::Unavailable.because(unknown)))
            }
        }
    }

    /// The unlocks that wait for this vehicle, or for any of this fleet's market.
    pub async fn unlocks(&self, caller: &Caller) -> Result<Vec<UnlockView>, Problem> {
        let edition = self.edition()?;
        let (market, vehicle) = (&caller.market(&edition.settings)?.name, vehicle_of(caller));
        let call = ListUnlocks { market: market.clone(), vehicle };
        if let Some(vehicle) = &call.vehicle {
            return Ok(self.router.ask_owner(market, vehicle.as_str(), &call).await?.1);
        }
        // A silent worker's vehicles cannot be unlocked, and must not hold up the others.
        let answers = self.router.ask_everyone(market, &call).await?.0;
        let mut unlocks: Vec<_> = answers.into_iter().flat_map(|(_, unlocks)| unlocks).collect();
        unlocks.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(unlocks)
    }

    pub async fn acknowledge(&self, caller: &Caller, id: UnlockId) -> Result<Unlocked, Problem> {
        caller.reach("unlock", id.market(), &self.edition()?.settings)?;
        let call = Acknowledge { id, by: vehicle_of(caller) };
        let trip_id = call.id.trip();
        let acknowledge = async {
            let trip = match self.router.acknowledge(&call).await {
                Ok(Some(trip)) => trip,
                Ok(None) => self.trip_of(&call, caller).await?,
                // A trip that has begun must open its lock, even while the keeper is away.
                Err(unsure) if unsure.code.is_passing() => {
                    self.trip_of(&call, caller).await.or(Err(unsure))?
                }
                Err(refusal) => return Err(refusal),
            };
            // Success opens the lock, so it is repeated only while the trip lasts.
            trip.status.is_active().then_some(()).ok_or_else(unlock_gone)
        };
        self.holds.counters.acknowledgements.count(acknowledge.await)?;
        Ok(Unlocked { id: call.id, trip_id })
    }

    /// The trip that an earlier acknowledgement of this unlock started.
    async fn trip_of(&self, ack: &Acknowledge, caller: &Caller) -> Result<Arc<Trip>, Problem> {
        let call = GetTrip { trip: ack.id.trip(), actor: Actor::Ops(caller.sub.clone()) };
        let trip = match self.store(&call).await {
            Err(problem) if problem.code == Code::NotFound => return Err(unlock_gone()),
            found => found?,
        };
        let theirs = trip.driver.as_ref().is_some_and(|vehicle| {
            ack.id.on(vehicle) == ack.id && ack.by.as_ref().is_none_or(|by| by == vehicle)
        });
        (theirs && trip.quote.self_service).then_some(trip).ok_or_else(|| not_found("unlock"))
    }
}

/// `None` for a fleet.
fn vehicle_of(caller: &Caller) -> Option<DriverId> {
    (caller.role == Role::Driver).then(|| caller.sub.clone().into())
}
