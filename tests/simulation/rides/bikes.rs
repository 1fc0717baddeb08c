//! Riders who hold and unlock too few bikes, which often acknowledge at the last moment.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use hexhail_protocol::{
    Code, DriverId, Problem, Span,
    hold::*,
    id::RiderId,
    marketplace::{DriverClaim, ReadClaim},
    ping::{Duty, ProductCode},
    trip::*,
};
use hexhail_ring::Router;
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::sleep};
use tracing::debug;

use super::{
    app::{App, ops, persist, spot},
    bills::{self, Bill, Bills},
};
use crate::world;

pub const BIKE: ProductCode = ProductCode(2);
const BIKES: usize = 3;
const RIDERS: usize = 5;

pub struct Rack {
    app: Arc<App>,
    bikes: Vec<DriverId>,
    /// The trips that riders were told of, with what each should cost.
    ridden: Mutex<BTreeMap<TripId, Bill>>,
    /// Whether a bike was told to open, for each trip that it acknowledged.
    opened: Mutex<BTreeMap<TripId, bool>>,
}

impl Rack {
    pub fn start(app: &Arc<App>, riders: &mut JoinSet<()>) -> Arc<Self> {
        let (ridden, opened) = Default::default();
        let bikes = (0..BIKES).map(|n| format!("bike-{n}").parse().unwrap()).collect();
        let rack = Arc::new(Self { app: Arc::clone(app), bikes, ridden, opened });
        for bike in &rack.bikes {
            tokio::spawn(Arc::clone(&rack).keep_pinging(bike.clone()));
            tokio::spawn(Arc::clone(&rack).answer(bike.clone()));
        }
        for n in 0..RIDERS {
            riders.spawn(Arc::clone(&rack).ride(format!("rider-{n}").parse().unwrap()));
        }
        rack
    }

    pub fn bills(&self) -> Bills {
        self.ridden.lock().iter().map(|(trip, bill)| (trip.into(), *bill)).collect()
    }

    async fn keep_pinging(self: Arc<Self>, bike: DriverId) {
        loop {
            self.app.ping_as(BIKE, &bike, spot(0.0, 0.0), Duty::Available).await;
            sleep(self.app.world.network.millis(1000..3000)).await;
        }
    }

    async fn answer(self: Arc<Self>, bike: DriverId) {
        let (app, network) = (&self.app, &self.app.world.network);
        loop {
            sleep(network.millis(20..700)).await;
            let (call, key) = (
                ListUnlocks { market: app.market.clone(), vehicle: Some(bike.clone()) },
                bike.clone(),
            );
            let list = |router: Router| async move {
                Ok(router.ask_owner(&call.market, key.as_str(), &call).await?.1.pop())
            };
            let Ok(Some(unlock)) = app.through(list).await else { continue };
            if network.chance(0.4) {
                let left_ms = unlock.expires_in_ms;
                sleep(network.millis(left_ms.saturating_sub(30)..left_ms + 10)).await;
            }
            let ack = || {
                let call = Acknowledge { id: unlock.id.clone(), by: Some(bike.clone()) };
                app.through(|router| async move { router.acknowledge(&call).await })
            };
            let started = persist(ack).await.unwrap().is_some();
            let earlier = || app.store(GetTrip { trip: unlock.id.trip(), actor: ops() });
            let opened = started || persist(earlier).await.is_ok();
            debug!(?unlock, started, opened);
            let before = self.opened.lock().insert(unlock.id.trip(), opened);
            assert!(before.is_none_or(|before| before == opened), "{unlock:?} was told both");
        }
    }

    /// As a gateway does it, and so all in one.
    async fn unlock(&self, terms: &Terms, target: &Target) -> Result<Arc<Trip>, Problem> {
        let (app, network) = (&self.app, Arc::clone(&self.app.world.network));
        let find = FindRide { market: app.market.clone(), terms: terms.clone() };
        let id = UnlockId::new(app.market.clone(), network.now(), app.random());
        let begin = BeginUnlock { id, terms: terms.clone(), target: target.clone() };
        let unlock = |router: Router| async move {
            let (store, scope) = (router.cluster().store(), find.scope());
            if let Some(first) = store.call(&scope, &find).await? {
                return Ok(first);
            }
            let wait = async {
                let check = CheckUnlock(router.ask_owner_for_certain(&begin).await?);
                while !network.chance(0.1) {
                    sleep(network.millis(1..500)).await;
                    router.ask_owner_for_certain(&check).await?;
                }
                Ok(Code::Unavailable.because("the rider hung up"))
            };
            let (Ok(refusal) | Err(refusal)) = wait.await;
            store.call(&scope, &find).await?.ok_or(refusal)
        };
        let outcome = app.through(unlock).await;
        debug!(%terms.rider, terms.digest, ?target, outcome = ?outcome.as_ref().map(|it| &it.id));
        outcome
    }

    async fn ride(self: Arc<Self>, rider: RiderId) {
        let (app, network) = (&self.app, &self.app.world.network);
        for turn in (0_u64..).take_while(|_| !app.closing.load(Relaxed)) {
            sleep(network.millis(0..1000)).await;
            let vehicle = self.bikes[network.below(BIKES)].clone();
            let read = ReadClaim { market: app.market.clone(), driver: vehicle.clone() };
            let Ok(state) = app.owner(read).await else { continue };
            let pick = Pick { vehicle, trips: state.trips as u32 };
            let (mut target, mut held_until) = (Target::Vehicle(pick.clone()), None);
            if network.chance(0.7) {
                let id = HoldId::new(app.market.clone(), network.now(), app.random());
                let call = PlaceHold { id, rider: rider.clone(), pick, alias: String::new() };
                let Ok(hold) = app.owner(call).await else { continue };
                sleep(network.millis(0..800)).await;
                if app.calm {
                    let shown = app.owner(ShowHold(rider.clone())).await.unwrap();
                    assert_eq!(shown.map(|it| it.id).as_ref(), Some(&hold.id), "a hold was lost");
                }
                if network.chance(0.3) {
                    continue;
                }
                (target, held_until) = (Target::Hold(hold.id), Some(hold.expires_at));
            }
            let key = turn.to_string().parse().unwrap();
            let payment_method = Some(bills::card(app.random()));
            let terms = Terms { rider: rider.clone(), key, digest: turn, payment_method };
            match persist(|| self.unlock(&terms, &target)).await {
                Ok(trip) => {
                    app.check_tariff(&trip.quote);
                    sleep(network.millis(0..500)).await;
                    let actor = Actor::Rider(rider.clone());
                    let end = TakeStep { trip: trip.id.clone(), actor, step: Step::Complete };
                    let ended = persist(|| app.about_trip(end.clone())).await.unwrap();
                    self.ridden
                        .lock()
                        .insert(trip.id.clone(), bills::of_trip(&trip.quote, &ended).1);
                }
                Err(Problem { code: Code::VehicleUnavailable | Code::UnlockTimeout, .. }) => {}
                Err(problem) => {
                    let may_be_over =
                        held_until.is_some_and(|end| !app.calm || end <= network.now());
                    assert!(may_be_over && problem.code == Code::HoldExpired, "{problem}");
                }
            }
        }
    }

    /// Once every rider has gone home.
    pub async fn audit(&self, events: &[Arc<Event>]) {
        let (app, mut riding, mut started) = (&self.app, BTreeSet::new(), BTreeSet::new());
        let is_bike = |id: &DriverId| self.bikes.contains(id);
        for event in events.iter().filter(|event| event.driver_id.as_ref().is_some_and(is_bike)) {
            match event.kind {
                EventKind::TripStarted => {
                    assert!(riding.insert(event.driver_id.clone()), "two trips: {event:?}");
                    started.extend(event.trip_id.clone());
                }
                EventKind::TripCompleted => assert!(riding.remove(&event.driver_id)),
                kind => assert_eq!(kind, EventKind::ClaimLapsed),
            }
        }
        let ridden = self.ridden.lock().keys().cloned().collect();
        assert_eq!(started, ridden, "the trips are not those that riders know of");
        let opened = self.opened.lock().clone().into_iter().filter(|(_, opened)| *opened);
        assert_eq!(started, opened.map(|(trip, _)| trip).collect(), "nor those that bikes do");
        assert!(!app.calm || started.len() >= 2, "too few trips were checked");
        app.world.count("trips on bikes", started.len() as u64);
        let (network, holds) = (&app.world.network, world::settings().holds);
        let lapsed_by = network.now() + holds.ttl + Span::from_secs(1);
        for bike in &self.bikes {
            let read = ReadClaim { market: app.market.clone(), driver: bike.clone() };
            let is_taken =
                |state: DriverClaim| state.claim.is_some() || state.reservation.is_some();
            while is_taken(app.owner(read.clone()).await.unwrap()) {
                assert!(network.now() < lapsed_by, "{bike} is still taken");
                sleep(network.millis(200..400)).await;
            }
        }
    }
}
