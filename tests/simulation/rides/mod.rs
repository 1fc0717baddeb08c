//! Riders who hail, drivers who answer and ops who meddle, all at random.

mod app;
mod bikes;
mod judge;
mod scenarios;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, DriverId, Point, Span,
    marketplace::ReadClaim,
    ping::Duty,
    trip::{TripStatus::*, *},
};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use self::app::{App, ops, persist, spot};
use crate::{
    faults::Weather,
    world::{MARKETS, World},
};

const CARS: usize = 6;
/// More than there are cars. The first shares an id with a car.
const RIDERS: [&str; 7] = ["cab-0", "ann", "bo", "cy", "di", "ed", "flo"];
const PATIENCE: Patience =
    Patience { offer_ttl: Span::from_ms(1500), max_offers: 3, queue_for: Span::from_secs(3) };

pub struct Rides {
    towns: Vec<Arc<Town>>,
    riders: JoinSet<()>,
}

/// One market.
struct Town {
    app: Arc<App>,
    cars: Vec<DriverId>,
    calm: bool,
    closing: AtomicBool,
}

impl Rides {
    pub async fn start(world: &Arc<World>, weather: Weather) -> Self {
        let (mut towns, mut riders) = (Vec::new(), JoinSet::new());
        for market in MARKETS {
            let cars = (0..CARS).map(|n| format!("cab-{n}").parse().unwrap()).collect();
            let (app, calm) = (App::new(world, market, PATIENCE), weather == Weather::Calm);
            let town = Arc::new(Town { app, cars, calm, closing: AtomicBool::new(false) });
            for (n, id) in town.cars.iter().enumerate() {
                let home = spot(n as f64 * 60.0, 300.0);
                assert!(town.app.ping(id, home, Duty::Available).await);
                tokio::spawn(keep_pinging(Arc::clone(&town.app), id.clone(), home));
                tokio::spawn(Arc::clone(&town).drive(id.clone()));
            }
            RIDERS.into_iter().for_each(|rider| _ = riders.spawn(Arc::clone(&town).ride(rider)));
            tokio::spawn(Arc::clone(&town).watch());
            towns.push(town);
        }
        Self { towns, riders }
    }

    /// Once the cluster is healthy: every trip ends, every driver is free, and a new trip is served.
    pub async fn finish(self) {
        self.towns.iter().for_each(|town| town.closing.store(true, Relaxed));
        timeout(Duration::from_secs(60), self.riders.join_all()).await.expect("a trip never ended");
        join_all(self.towns.iter().map(|town| town.finish())).await;
    }
}

async fn keep_pinging(app: Arc<App>, id: DriverId, point: Point) {
    loop {
        sleep(app.world.network.millis(2000..4000)).await;
        app.ping(&id, point, Duty::Available).await;
    }
}

impl Town {
    async fn finish(&self) {
        let app = &self.app;
        // Long enough for an owner to settle a lease whose dispatcher died.
        for _ in 0..25 {
            if app.nearby().await.unwrap().hits.len() < CARS {
                sleep(Duration::from_millis(200)).await;
            }
        }
        let trip = app.hail("last", spot(0.0, 0.0)).await;
        sleep(Duration::from_millis(100)).await;
        assert!(!app.trip(&trip.id).await.offered.is_empty(), "the dispatcher has stopped");
        app.about_trip(Cancel { trip: trip.id.clone(), actor: ops(), reason: None }).await.unwrap();
        sleep(Duration::from_millis(100)).await;

        let events = app.audit().await;
        let found = app.nearby().await.unwrap();
        for id in &self.cars {
            let owner = app
                .owner(ReadClaim { market: app.market.clone(), driver: id.clone() })
                .await
                .unwrap();
            let record = app.driver(id).await.unwrap().record;
            assert_eq!((owner.claim, &record.busy), (None, &None), "{id} is still claimed");
            let listed = found.hits.iter().find(|hit| hit.id == *id);
            assert_eq!(listed.map(|hit| u64::from(hit.trips)), Some(record.trips), "{id}");
        }
        if self.calm {
            app.judge.lock().audit_absences(&events, &self.cars, Span::from_ms(300));
            let completed = events.iter().filter(|event| event.kind == EventKind::TripCompleted);
            assert!(completed.count() >= 10, "too few trips were checked");
        }
    }

    fn expect(&self, outcome: Result<impl Sized, hexhail_protocol::Problem>, lost_race: &[Code]) {
        let code = outcome.err().map(|problem| problem.code);
        let fair = |code: Code| lost_race.contains(&code) || code.is_passing() && !self.calm;
        assert!(code.is_none_or(fair), "{code:?}");
    }

    async fn drive(self: Arc<Self>, id: DriverId) {
        let (app, network) = (&self.app, &self.app.world.network);
        let mut ignored = None;
        loop {
            sleep(network.millis(50..700)).await;
            let Ok(DriverState { offer, trip, .. }) = app.driver(&id).await else { continue };
            if let Some(offer) = offer.filter(|offer| Some(&offer.id) != ignored.as_ref()) {
                match network.below(8) {
                    0 => ignored = Some(offer.id.clone()),
                    choice => self.expect(app.answer(&offer, choice > 2).await, &[Code::OfferGone]),
                }
            } else if let Some(trip) = trip {
                let step = match trip.status {
                    Accepted => Step::Arriving,
                    Arriving => Step::Start,
                    _ => Step::Complete,
                };
                let (trip, actor) = (trip.id.clone(), Actor::Driver(id.clone()));
                let outcome = match network.chance(0.05) {
                    // One who leaves is told less than the whole trip, which the judge would doubt.
                    true => app.store(Cancel { trip, actor, reason: None }).await,
                    false => app.about_trip(TakeStep { trip, actor, step }).await,
                };
                self.expect(outcome, &[Code::IllegalTransition, Code::NotFound]);
            }
        }
    }

    async fn ride(self: Arc<Self>, rider: &str) {
        let (app, network) = (&self.app, &self.app.world.network);
        while !self.closing.load(Relaxed) {
            sleep(network.millis(0..1000)).await;
            let pickup = spot(network.below(360) as f64, network.below(900) as f64);
            self.expect(app.owner(app.ask_for_quote(&rider.parse().unwrap(), pickup)).await, &[]);
            let mut trip = app.hail(rider, pickup).await;
            if network.chance(0.2) {
                persist(|| app.confirm(&trip.quote)).await.unwrap();
            }
            while trip.status.is_active() {
                // At once now and then, to race the dispatcher.
                sleep(network.millis(if network.chance(0.2) { 0..15 } else { 200..1000 })).await;
                self.meddle(&trip).await;
                let asked = network.now();
                trip = app.trip(&trip.id).await;
                // A store that has just woken may answer before it has expired what is overdue.
                let late = asked.since(trip.matching_deadline()) > Span::from_secs(1);
                assert!(!(trip.status == Matching && late), "past its budget: {trip:?}");
            }
        }
    }

    async fn meddle(&self, trip: &Trip) {
        let (app, network) = (&self.app, &self.app.world.network);
        if network.chance(0.04) {
            let actor = Actor::Rider(trip.rider.clone());
            let cancel = app.about_trip(Cancel { trip: trip.id.clone(), actor, reason: None });
            self.expect(cancel.await, &[Code::IllegalTransition]);
        } else if trip.status == Matching && network.chance(0.15) {
            let assigned = app.assign(&trip.id, &self.cars[network.below(CARS)]).await;
            // A car that pings only to a worker that has since died is not found.
            let refusals =
                [Code::DriverBusy, Code::IllegalTransition, Code::Invalid, Code::NotFound];
            self.expect(assigned, &refusals[..if self.calm { 3 } else { 4 }]);
        }
    }

    async fn watch(self: Arc<Self>) {
        let world = &self.app.world;
        loop {
            let eager = world.latest().ring.handoff.is_some() && world.network.chance(0.9);
            sleep(world.network.millis(if eager { 1..10 } else { 1..200 })).await;
            let partial = self.app.nearby().await.ok().is_none_or(|found| found.partial);
            assert!(!(partial && self.calm), "a healthy cluster said partial");
        }
    }
}
