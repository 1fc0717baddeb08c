//! Riders who hail, drivers who answer and ops who meddle, all at random, beside those who book,
//! unlock bikes and queue.

mod airport;
mod app;
mod bikes;
mod bills;
mod bookings;
mod judge;
mod scenarios;

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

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

use self::{
    airport::Airport,
    app::{App, ops, persist, spot},
    bikes::Rack,
    bills::Bills,
    bookings::Agency,
};
use crate::{
    faults::Weather,
    world::{MARKETS, World},
};

const CARS: usize = 4;
/// More than there are cars. The first shares an id with a car.
const RIDERS: [&str; 5] = ["cab-0", "ann", "bo", "cy", "di"];
const PATIENCE: Patience =
    Patience { offer_ttl: Span::from_ms(1500), max_offers: 3, queue_for: Span::from_secs(3) };

pub struct Rides {
    towns: Vec<Arc<Town>>,
    /// In the first town.
    agency: Arc<Agency>,
    /// These two are in the second.
    rack: Arc<Rack>,
    airport: Arc<Airport>,
    riders: JoinSet<()>,
}

/// One market.
struct Town {
    app: Arc<App>,
    cars: Vec<DriverId>,
}

impl Rides {
    pub async fn start(world: &Arc<World>, weather: Weather) -> Self {
        world.change_settings(|it| it.markets[1].zones.push(airport::zone())).await.unwrap();
        sleep(Duration::from_millis(50)).await;
        let (mut towns, mut riders) = (Vec::new(), JoinSet::new());
        for market in MARKETS {
            let cars = (0..CARS).map(|n| format!("cab-{n}").parse().unwrap()).collect();
            let town =
                Arc::new(Town { app: App::new(world, market, PATIENCE, Some(weather)), cars });
            for (n, id) in town.cars.iter().enumerate() {
                let home = spot(n as f64 * 90.0, 300.0);
                assert!(town.app.ping(id, home, Duty::Available).await);
                tokio::spawn(keep_pinging(Arc::clone(&town.app), id.clone(), home));
                tokio::spawn(Arc::clone(&town).drive(id.clone()));
            }
            RIDERS.into_iter().for_each(|rider| _ = riders.spawn(Arc::clone(&town).ride(rider)));
            tokio::spawn(Arc::clone(&town).watch());
            tokio::spawn(bills::mend(Arc::clone(&town.app)));
            towns.push(town);
        }
        let agency = Agency::start(&towns[0].app, &mut riders).await;
        let (rack, airport) =
            (Rack::start(&towns[1].app, &mut riders), Airport::start(&towns[1].app));
        Self { towns, agency, rack, airport, riders }
    }

    /// Riders see through what they have begun, and begin nothing more.
    pub fn close(&self) {
        self.towns.iter().for_each(|town| town.app.closing.store(true, Relaxed));
    }

    /// Once the cluster is healthy: every trip ends, every driver is free, a new trip is served,
    /// and each card has paid what it owes.
    pub async fn finish(self) {
        timeout(Duration::from_secs(60), self.riders.join_all()).await.expect("a trip never ended");
        let (first, second, world) = (&self.towns[0], &self.towns[1], &self.towns[0].app.world);
        world.assert_one_edition();
        let bookings = async {
            let bills = self.agency.finish().await;
            let (bills, events) = first.finish(bills).await;
            // A confirmed booking may have ended since, which changes nothing that was told.
            self.agency.audit(&events);
            bills
        };
        let bikes = async {
            self.airport.finish().await;
            let (bills, events) = second.finish(self.rack.bills()).await;
            self.rack.audit(&events).await;
            bills
        };
        let (mut bills, more) = tokio::join!(bookings, bikes);
        bills.extend(more);
        bills::audit(world, &bills);
    }
}

async fn keep_pinging(app: Arc<App>, id: DriverId, point: Point) {
    loop {
        sleep(app.world.network.millis(2000..4000)).await;
        app.ping(&id, point, Duty::Available).await;
    }
}

impl Town {
    /// Gives `bills` with those of its trips, all settled, and the log.
    async fn finish(&self, mut bills: Bills) -> (Bills, Vec<Arc<Event>>) {
        let app = &self.app;
        // Long enough for an owner to settle a lease whose dispatcher died.
        for _ in 0..25 {
            if app.nearby().await.unwrap().hits.len() < CARS {
                sleep(Duration::from_millis(200)).await;
            }
        }
        let trip = app.hail("last", spot(0.0, 0.0)).await;
        sleep(Duration::from_millis(100)).await;
        if app.trip(&trip.id).await.offered.is_empty() {
            // The first car that it tried may have a booking.
            sleep(PATIENCE.offer_ttl.duration() / 2).await;
        }
        assert!(!app.trip(&trip.id).await.offered.is_empty(), "the dispatcher has stopped");
        assert_eq!(trip.quote.tariff.policy_version, app.world.edition(None).version);
        // Its card may have been declined meanwhile.
        let cancel = app.about_trip(Cancel { trip: trip.id.clone(), actor: ops(), reason: None });
        self.expect(cancel.await, &[Code::IllegalTransition]);
        assert_eq!(app.trip(&trip.id).await.status, Cancelled);
        sleep(Duration::from_millis(100)).await;

        let trips = app.judge.lock().bills();
        app.world.count("trips in cars", trips.len() as u64);
        bills.extend(trips);
        let bills = bills::settle(app, bills).await;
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
        if app.calm {
            app.judge.lock().audit_absences(&events, &self.cars, Span::from_ms(300));
            let by_car = |event: &&Arc<Event>| event.by == Party::Driver;
            let completed = events.iter().filter(|event| event.kind == EventKind::TripCompleted);
            assert!(completed.filter(by_car).count() >= 4, "too few trips were checked");
        }
        (bills, events)
    }

    fn expect(&self, outcome: Result<impl Sized, hexhail_protocol::Problem>, lost_race: &[Code]) {
        let code = outcome.err().map(|problem| problem.code);
        let fair = |code: Code| lost_race.contains(&code) || code.is_passing() && !self.app.calm;
        assert!(code.is_none_or(fair), "{code:?}");
    }

    async fn drive(self: Arc<Self>, id: DriverId) {
        let (app, network) = (&self.app, &self.app.world.network);
        let (mut ignored, mut last) = (None, None::<Arc<Offer>>);
        loop {
            sleep(network.millis(50..900)).await;
            let Ok(DriverState { offer, trip, .. }) = app.driver(&id).await else { continue };
            // A phone that was out of reach sends an accept of an offer that is long gone.
            let is_gone = |old: &mut Arc<Offer>| offer.as_ref().is_none_or(|it| it.id != old.id);
            if let Some(old) = last.take_if(is_gone) {
                let gone_by = network.now();
                // It is no harm to be told again of an accept that came in time.
                if let Ok(Answered { offer, .. }) = app.answer(&old, true).await {
                    assert!(
                        offer.ended_at <= Some(gone_by),
                        "accepted with no open offer: {offer:?}"
                    );
                }
            }
            if let Some(offer) = offer.filter(|offer| Some(&offer.id) != ignored.as_ref()) {
                last = network.chance(0.3).then(|| Arc::clone(&offer));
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
        while !app.closing.load(Relaxed) {
            sleep(network.millis(0..1000)).await;
            let pickup = spot(network.below(360) as f64, network.below(900) as f64);
            if network.chance(0.3) {
                let browse = app.ask_for_quote(&rider.parse().unwrap(), pickup);
                self.expect(app.owner(browse).await, &[]);
            }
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
            self.expect(assigned, &refusals[..if app.calm { 3 } else { 4 }]);
        }
    }

    async fn watch(self: Arc<Self>) {
        loop {
            // Absences are judged only in calm weather, and only between answers this close.
            self.app.world.rest(if self.app.calm { 280 } else { 800 }).await;
            let partial = self.app.nearby().await.ok().is_none_or(|found| found.partial);
            assert!(!(partial && self.app.calm), "a healthy cluster said partial");
        }
    }
}
