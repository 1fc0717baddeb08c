//! Scripted rides, each watched by the same judge as the random ones.

mod unlocks;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    Code, DriverId, Name, Point, Span,
    admin::RingChange,
    fare::Multiplier,
    marketplace::{
        ClaimStage, ControlSurge, CrossingKind, MakeQuote, ReadClaim, ReadGauges, ReadZones,
        SurgeOrder,
    },
    ping::Duty,
    settings::{Market, Settings, marketplace::Zone},
    surge::SurgeOverride,
    trip::{TripStatus::*, *},
};
use hexhail_ring::Router;
use tokio::time::{Instant, sleep};

use super::{
    app::{App, ops, persist, spot},
    keep_pinging,
};
use crate::world::{self, GATEWAYS, MARKETS, STORE, WORKERS, World};

const AIRPORT: &str = r#"{"type": "Polygon", "coordinates":
    [[[13.40, 52.51], [13.41, 52.51], [13.41, 52.53], [13.40, 52.53], [13.40, 52.51]]]}"#;

fn scenario(script: impl AsyncFnOnce(&Arc<App>, &Arc<World>)) {
    world::run(0, async |world| {
        let app = App::new(&world, MARKETS[0], Patience::from(&world::settings().dispatch), None);
        script(&app, &world).await;
        app.audit().await;
    });
}

async fn wait(ms: u64) {
    sleep(Duration::from_millis(ms)).await;
}

async fn until(what: &str, within_ms: u64, mut done: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_millis(within_ms);
    while !done().await {
        assert!(Instant::now() < deadline, "not within {within_ms} ms: {what}");
        wait(10).await;
    }
}

async fn apply(world: &World, settings: Settings) {
    let apply = async |router: Router| router.apply_settings(settings).await.map(drop);
    world.through(GATEWAYS[0], apply).await.unwrap().unwrap();
    wait(100).await;
}

async fn change(world: &World, change: RingChange) {
    world.change_ring(change).await.unwrap().unwrap();
    wait(20).await;
    world.settle(|_| true).await;
}

impl App {
    fn owner_of(&self, key: &str) -> &'static str {
        let owner = self.world.latest().owner(&self.market, key).unwrap().clone();
        WORKERS.into_iter().find(|worker| *worker == owner.as_str()).unwrap()
    }

    fn dispatcher(&self) -> &'static str {
        self.owner_of(self.market.as_str())
    }

    /// An id that the dispatcher's worker owns, or one that it does not.
    fn name_car(&self, with_dispatcher: bool) -> String {
        let fits = |id: &String| (self.owner_of(id) == self.dispatcher()) == with_dispatcher;
        (0..).map(|n| format!("cab-{n}")).find(fits).unwrap()
    }

    /// Puts a car on duty, where it keeps pinging.
    async fn park(self: &Arc<Self>, id: &str, point: Point) -> DriverId {
        let id: DriverId = id.parse().unwrap();
        assert!(self.ping(&id, point, Duty::Available).await);
        tokio::spawn(keep_pinging(Arc::clone(self), id.clone(), point));
        id
    }

    async fn offer_to(&self, id: &DriverId, within_ms: u64) -> Arc<Offer> {
        let offer = async || self.driver(id).await.ok().and_then(|state| state.offer);
        until(&format!("an offer to {id}"), within_ms, async || offer().await.is_some()).await;
        offer().await.unwrap()
    }

    async fn complete(&self, trip: &TripId, driver: &DriverId) {
        for step in [Step::Arriving, Step::Start, Step::Complete] {
            let (trip, actor) = (trip.clone(), Actor::Driver(driver.clone()));
            self.about_trip(TakeStep { trip, actor, step }).await.unwrap();
        }
    }

    /// The free cars, unless the answer is partial.
    async fn listed(&self) -> Option<Vec<DriverId>> {
        let found = self.nearby().await.ok().filter(|found| !found.partial)?;
        Some(found.hits.into_iter().map(|hit| hit.id).collect())
    }

    async fn stage(&self, id: &DriverId) -> Option<ClaimStage> {
        let call = ReadClaim { market: self.market.clone(), driver: id.clone() };
        self.owner(call).await.unwrap().claim.map(|claim| claim.stage)
    }

    async fn multiplier(&self) -> Multiplier {
        let call = self.ask_for_quote(&"browser".parse().unwrap(), spot(0.0, 0.0));
        persist(|| self.owner(call.clone())).await.unwrap().tariff.multiplier
    }

    async fn line(&self) -> String {
        let report =
            persist(|| self.owner(ReadZones { market: self.market.clone() })).await.unwrap();
        report.zones[0].drivers.iter().map(DriverId::as_str).collect()
    }
}

#[test]
fn a_trip_goes_to_the_nearest_then_the_next_and_never_to_its_rider() {
    scenario(async |app, _| {
        let mut cars = Vec::new();
        for (id, distance_m) in [("ann", 0.0), ("near", 200.0), ("mid", 1200.0), ("far", 2400.0)] {
            cars.push(app.park(id, spot(0.0, distance_m)).await);
        }
        let trip = app.hail("ann", spot(0.0, 0.0)).await;
        let first = app.offer_to(&cars[1], 50).await;
        assert_eq!(first.expires_at.since(first.created_at), app.patience.offer_ttl);
        app.answer(&first, false).await.unwrap();
        assert!(app.listed().await.unwrap().contains(&cars[1]));
        let ignored = app.offer_to(&cars[2], 50).await;
        let last = app.offer_to(&cars[3], app.patience.offer_ttl.ms() + 200).await;
        assert_eq!(app.answer(&ignored, true).await.unwrap_err().code, Code::OfferGone);
        for _retry in 0..2 {
            assert_eq!(app.answer(&last, true).await.unwrap().trip.driver.as_ref(), Some(&cars[3]));
        }
        assert_eq!(app.listed().await.unwrap(), cars[..3]);
        app.complete(&trip.id, &cars[3]).await;
        wait(20).await;
        let counts: Vec<_> = app.nearby().await.unwrap().hits.iter().map(|hit| hit.trips).collect();
        assert_eq!(counts, [0, 0, 0, 1]);
    });
}

#[test]
fn a_quote_is_the_same_on_a_retry_and_only_for_what_can_be_hailed() {
    scenario(async |app, _| {
        let call = app.ask_for_quote(&"ann".parse().unwrap(), spot(0.0, 0.0));
        let first = app.owner(call.clone()).await.unwrap();
        assert_eq!((first.pickup_eta_s, first.estimate_quality), (None, EstimateQuality::Rough));
        app.park("cab", spot(0.0, 1000.0)).await;
        assert_eq!(app.owner(call.clone()).await.unwrap(), first);
        let fresh = app.ask_for_quote(&call.rider, call.pickup);
        assert_eq!(app.owner(fresh).await.unwrap().pickup_eta_s, Some(187));
        let bike = MakeQuote { product: Some(Name::known("bike")), ..call };
        assert_eq!(app.owner(bike).await.unwrap_err().code, Code::Invalid);
    });
}

#[test]
fn with_nobody_in_reach_a_trip_ends_within_15_s_but_not_on_a_partial_answer() {
    scenario(async |app, world| {
        app.park("far-away", spot(0.0, 20_000.0)).await;
        let trip = app.hail("ann", spot(0.0, 0.0)).await;
        until("unfulfilled", 15_000, async || app.trip(&trip.id).await.status == Unfulfilled).await;

        // Its worker still beats, so it stays in the ring, but the dispatcher cannot hear it.
        let car = app.park(&app.name_car(false), spot(0.0, 100.0)).await;
        let [dispatcher, owner] =
            [app.dispatcher(), app.owner_of(car.as_str())].map(|w| world.process(w));
        world.network.cut(&owner.addr, &dispatcher.addr);
        let trip = app.hail("bo", spot(0.0, 0.0)).await;
        wait(30_000).await;
        assert_eq!(app.trip(&trip.id).await.status, Matching);
        world.network.mend();
        assert_eq!(app.offer_to(&car, 6000).await.trip, trip.id);
    });
}

/// Stops the dispatcher after it has asked for a claim, and before it hears the answer.
async fn pause_between_claim_and_offer(app: &Arc<App>, car: &DriverId) -> Arc<Trip> {
    let (world, dispatcher) = (&app.world, app.world.process(app.dispatcher()));
    for (n, delay_ms) in (0..40).cycle().enumerate().take(200) {
        let trip = app.hail(&format!("rider-{n}"), spot(0.0, 0.0)).await;
        wait(delay_ms).await;
        dispatcher.pause();
        wait(20).await;
        if app.stage(car).await == Some(ClaimStage::Leased) {
            return trip;
        }
        dispatcher.resume();
        app.about_trip(Cancel { trip: trip.id.clone(), actor: ops(), reason: None }).await.unwrap();
        wait(100 + world.network.below(10) as u64).await;
    }
    panic!("the pause never fell between a claim and its offer");
}

#[test]
fn a_dispatcher_that_wakes_after_its_lease_commits_nothing() {
    // With the first limit it is replaced meanwhile. With the second, only the lease stops it.
    for dead_after in [Span::from_ms(1500), Span::from_secs(60)] {
        scenario(async |app, world| {
            let mut settings = world::settings();
            settings.ring.dead_after = dead_after;
            apply(world, settings).await;
            let (car, sleeper) =
                (app.park(&app.name_car(false), spot(0.0, 100.0)).await, app.dispatcher());
            let trip = pause_between_claim_and_offer(app, &car).await;
            // Off duty, so that any offer could only be written under the old lease.
            let off_duty = async || app.ping(&car, spot(0.0, 100.0), Duty::Offline).await;
            let lapsed = async || off_duty().await && app.stage(&car).await.is_none();
            until("the lease lapses", 4000, lapsed).await;
            world.process(sleeper).resume();
            for _ in 0..10 {
                off_duty().await;
                wait(20).await;
            }
            let events = app.events().await;
            let lapse =
                events.iter().position(|event| event.kind == EventKind::ClaimLapsed).unwrap();
            assert!(events[lapse..].iter().all(|event| event.kind != EventKind::OfferMade));
            assert_eq!(app.offer_to(&car, 8000).await.trip, trip.id);
        });
    }
}

#[test]
fn a_worker_back_in_200_ms_lists_all_its_drivers_but_the_busy_one() {
    scenario(async |app, world| {
        let busy = app.park(&app.name_car(true), spot(0.0, 0.0)).await;
        let trip = app.hail("ann", spot(0.0, 0.0)).await;
        app.answer(&*app.offer_to(&busy, 50).await, true).await.unwrap();
        let mut free = Vec::new();
        for n in 1..=12 {
            free.push(app.park(&format!("free-{n}"), spot(0.0, 100.0 * f64::from(n))).await);
        }
        let victim = app.owner_of(busy.as_str());
        world.process(victim).crash();
        wait(200).await;
        world.start(victim, false);
        until("all are back", 12_000, async || app.listed().await.as_ref() == Some(&free)).await;
        app.hail("bo", spot(0.0, 0.0)).await;
        app.offer_to(&free[0], 50).await;
        assert_eq!(app.driver(&busy).await.unwrap().trip.unwrap().id, trip.id);
    });
}

#[test]
fn an_offer_outlives_a_worker_that_is_paused_for_three_timeouts() {
    scenario(async |app, world| {
        let car = app.park(&app.name_car(true), spot(0.0, 0.0)).await;
        let spare = app.park("spare", spot(0.0, 2000.0)).await;
        let trip = app.hail("ann", spot(0.0, 0.0)).await;
        let (offer, sleeper) = (app.offer_to(&car, 50).await, world.process(app.dispatcher()));
        sleeper.pause();
        let (accepted, ()) = tokio::join!(app.answer(&offer, true), wait(4500));
        assert_eq!(accepted.unwrap().trip.status, Accepted);
        sleeper.resume();
        until("it is back", 12_000, async || app.listed().await == Some(vec![spare.clone()])).await;
        assert_eq!(app.trip(&trip.id).await.offered, [car]);
    });
}

#[test]
fn claims_travel_in_a_handoff_that_closes_without_the_store() {
    scenario(async |app, world| {
        let mut cars = Vec::new();
        for n in 0..24 {
            cars.push(app.park(&format!("cab-{n}"), spot(0.0, 100.0 * f64::from(n))).await);
        }
        // The heir beats, and hears of rings from its donors, but reads no log.
        let (epoch, store) = (world.latest().ring.epoch, world.process(STORE));
        world.network.cut(&store.addr, &world.process("w4").addr);
        for car in &cars[..12] {
            let trip = app.hail(&format!("rider-of-{car}"), spot(180.0, 30_000.0)).await;
            app.assign(&trip.id, car).await.unwrap();
        }
        world.change_ring(RingChange::Add { name: Name::known("w4") }).await.unwrap().unwrap();
        while world.latest().ring.epoch == epoch {
            wait(1).await;
        }
        store.crash();
        assert!(cars[..12].iter().any(|car| app.owner_of(car.as_str()) == "w4"));
        for _ in 0..30 {
            assert_eq!(app.listed().await.unwrap(), cars[12..]);
            wait(100).await;
        }
        world.network.mend();
        world.start(STORE, false);
    });
}

#[test]
fn a_successor_that_cannot_reach_the_store_lists_nobody_it_is_unsure_of() {
    scenario(async |app, world| {
        let car = app.park(&app.name_car(true), spot(0.0, 0.0)).await;
        let (victim, store) = (app.dispatcher(), world.process(STORE));
        let others: Vec<_> =
            WORKERS[..3].iter().filter(|w| **w != victim).map(|w| world.process(w)).collect();
        // They beat, and hear of rings from the gateways, but read no log.
        others.iter().for_each(|worker| world.network.cut(&store.addr, &worker.addr));
        let trip = app.hail("ann", spot(180.0, 30_000.0)).await;
        app.assign(&trip.id, &car).await.unwrap();
        world.process(victim).crash();
        wait(13_000).await;
        assert_ne!(app.owner_of(car.as_str()), victim);
        let found = app.nearby().await.unwrap();
        assert!(found.partial && found.hits.is_empty(), "{found:?}");
        world.network.mend();
        until("it knows", 5000, async || app.listed().await == Some(Vec::new())).await;
    });
}

#[test]
fn the_first_worker_serves_though_the_store_dies_as_it_is_admitted() {
    scenario(async |app, world| {
        for worker in WORKERS.into_iter().rev() {
            world.drain(worker).await;
        }
        world.start("w1", false);
        while world.latest().ring.layout.workers.is_empty() {
            wait(1).await;
        }
        world.process(STORE).crash();
        // A gateway that missed the news has nobody to ask, so it is told as a worker would tell it.
        for gateway in GATEWAYS {
            let ring = world.latest().ring.clone();
            world.through(gateway, async |router: Router| router.cluster().learn(ring)).await;
        }
        let car = app.park("cab", spot(0.0, 0.0)).await;
        until("it is listed", 10_000, async || app.listed().await == Some(vec![car.clone()])).await;
        world.start(STORE, false);
    });
}

#[test]
fn an_airport_queue_keeps_its_order_through_a_stray_fix_a_resize_and_a_death() {
    scenario(async |app, world| {
        let mut settings = world::settings();
        let zone = Zone { name: Name::known("airport"), area: AIRPORT.into(), queue: true };
        settings.markets[0].zones.push(zone);
        apply(world, settings).await;
        let edge = Point::new(52.53, 13.405).unwrap();
        let mut cars = Vec::new();
        // The first to come is the furthest from the pickup.
        for (id, inside_m) in [("a", 50.0), ("b", 500.0), ("c", 1000.0)] {
            cars.push(app.park(id, edge.travel(180.0, inside_m)).await);
        }
        let gone: DriverId = "d".parse().unwrap();
        assert!(app.ping(&gone, edge.travel(180.0, 20.0), Duty::Available).await);
        assert!(app.ping(&cars[0], edge.travel(0.0, 30.0), Duty::Available).await);
        change(world, RingChange::Resize { workers: 6 }).await;
        change(world, RingChange::Remove { name: Name::known(app.dispatcher()) }).await;
        assert_eq!(app.line().await, "abcd");
        assert!(app.ping(&gone, edge.travel(0.0, 150.0), Duty::Available).await);
        until("d leaves", 3000, async || app.line().await == "abc").await;
        world.process(app.dispatcher()).crash();
        until("it refills", 15_000, async || app.listed().await.is_some()).await;
        assert_eq!(app.line().await, "abc");

        let report = app.owner(ReadZones { market: app.market.clone() }).await.unwrap();
        let exits = report.events.iter().filter(|event| event.kind == CrossingKind::Exit);
        assert_eq!((report.events.len(), exits.count()), (5, 1));
        for car in &cars[..2] {
            app.hail(&format!("rider-of-{car}"), spot(0.0, 0.0)).await;
            app.answer(&*app.offer_to(car, 100).await, true).await.unwrap();
        }
        until("they go to the back", 100, async || app.line().await == "cab").await;
    });
}

#[test]
fn surge_survives_its_workers_death_without_a_jump_and_then_settles() {
    scenario(async |app, world| {
        app.park("cab", spot(0.0, 0.0)).await;
        join_all((0..60).map(async |n| app.hail(&format!("rider-{n}"), spot(0.0, 10.0)).await))
            .await;
        wait(50_000).await;
        let (before, step) = (app.multiplier().await, world::settings().surge.step.hundredths());
        assert!(before.hundredths() >= 100 + 2 * step, "{before}");
        world.process(app.dispatcher()).crash();
        assert_eq!(app.multiplier().await, before);

        let order =
            async |order| app.owner(ControlSurge { market: app.market.clone(), order }).await;
        let off = SurgeOverride { at: None, multiplier: Multiplier::ONE, until: None };
        order(SurgeOrder::Override(off)).await.unwrap();
        world.process(app.dispatcher()).crash();
        assert_eq!(app.multiplier().await, Multiplier::ONE);
        order(SurgeOrder::ClearOverrides).await.unwrap();
        let mut prices = vec![app.multiplier().await.hundredths()];
        assert!(prices[0].abs_diff(before.hundredths()) <= step);
        while prices.last() != Some(&100) {
            assert!(prices.len() < 100, "{prices:?}");
            wait(5000).await;
            prices.push(app.multiplier().await.hundredths());
        }
        let peak = prices.iter().position(|price| Some(price) == prices.iter().max()).unwrap();
        assert!(
            prices[..peak].is_sorted() && prices[peak..].is_sorted_by(|a, b| a >= b),
            "{prices:?}"
        );
    });
}

#[test]
fn ten_times_more_requests_than_cars_are_each_answered_honestly_and_in_time() {
    scenario(async |app, world| {
        let mut cars = Vec::new();
        for n in 0..8 {
            cars.push(app.park(&format!("cab-{n}"), spot(45.0 * f64::from(n), 300.0)).await);
        }
        let hail = async |n: u32| app.hail(&format!("rider-{n}"), spot(f64::from(n), 100.0)).await;
        let trips = join_all((0..80).map(hail)).await;
        let latest = async || join_all(trips.iter().map(|trip| app.trip(&trip.id))).await;
        for lap in 0..2 {
            for car in &cars {
                app.answer(&*app.offer_to(car, 4000).await, true).await.unwrap();
            }
            wait(4000).await;
            let waiting: Vec<_> =
                latest().await.into_iter().filter(|t| t.status == Matching).collect();
            assert_eq!(waiting.len(), 72 - 8 * lap);
            assert!(waiting.iter().all(|trip| trip.queued));
            // No car can end two rides before the queue's time is up, so each is promised once.
            let ride = Span::from_secs(waiting[0].quote.estimate_s.into());
            assert!(ride * 2 > app.patience.queue_for);
            let told: Vec<_> = waiting.iter().filter_map(|trip| trip.eta_s).collect();
            let latest_pickup = app.patience.queue_for + ride * 2;
            assert!(told.len() <= cars.len(), "{told:?}");
            assert!(told.iter().all(|eta_s| f64::from(*eta_s) < latest_pickup.secs()), "{told:?}");
            for car in cars.iter().filter(|_| lap == 0) {
                app.complete(&app.driver(car).await.unwrap().trip.unwrap().id, car).await;
            }
        }
        let (view, dispatcher) = (world.latest(), Name::known(app.dispatcher()));
        let read = async move |router: Router| {
            router
                .cluster()
                .call_worker(&view, &dispatcher, &ReadGauges, Duration::from_secs(1))
                .await
        };
        let gauges = world.through(GATEWAYS[0], read).await.unwrap().unwrap();
        let gauges = gauges.iter().find(|gauges| gauges.market == app.market).unwrap();
        assert_eq!((gauges.matching, gauges.offers_made), (64, 16));
        assert!(gauges.oldest_unmatched >= Span::from_secs(8) && gauges.window > Span::ZERO);

        sleep(app.patience.queue_for.duration()).await;
        let unserved: Vec<_> =
            latest().await.into_iter().filter(|t| t.status == Unfulfilled).collect();
        let waited = |trip: &Arc<Trip>| trip.ended_at.unwrap().since(trip.created_at).ms();
        assert_eq!(unserved.len(), 64);
        assert!(
            unserved.iter().all(|trip| waited(trip).abs_diff(app.patience.queue_for.ms()) < 1000)
        );
        app.complete(&app.driver(&cars[0]).await.unwrap().trip.unwrap().id, &cars[0]).await;
        hail(80).await;
        app.offer_to(&cars[0], 50).await;
    });
}

#[test]
fn idle_markets_send_no_messages() {
    scenario(async |_, world| {
        let messages_in_ten_seconds = async || {
            wait(6000).await;
            let before = world.network.messages();
            wait(10_000).await;
            world.network.messages() - before
        };
        let (few, mut settings) = (messages_in_ten_seconds().await, world::settings());
        let more =
            (settings.markets.len()..1000).map(|n| Market::named(format!("m{n}").parse().unwrap()));
        settings.markets.extend(more);
        apply(world, settings).await;
        let many = messages_in_ten_seconds().await;
        assert!(many < few + few / 20, "{many} against {few}");
    });
}
