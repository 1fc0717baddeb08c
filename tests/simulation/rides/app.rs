//! What a gateway does for riders, drivers and ops. Every answer is shown to the judge.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use hexhail_dispatch::fare;
use hexhail_protocol::{
    Code, DriverId, Name, Point, Problem, Span,
    id::RiderId,
    marketplace::{AnswerOffer, AssignDriver, MakeQuote, OwnedCall},
    nearby::{Found, Search},
    ping::{Duty, Fix, Heading, ProductCode, Report, Reports, Vehicle, Verdict},
    store::StoreReply,
    trip::*,
};
use hexhail_ring::Router;
use parking_lot::Mutex;
use tokio::time::sleep;

use super::{
    bills,
    judge::{Judge, Listing},
};
use crate::{
    faults::Weather,
    world::{GATEWAYS, World},
};

/// Rides go by `xl`, so that the drivers whom the judge of positions watches get no offers.
const PRODUCT: (&str, ProductCode) = ("xl", ProductCode(1));

pub struct App {
    pub world: Arc<World>,
    pub market: Name,
    pub patience: Patience,
    pub judge: Mutex<Judge>,
    /// No call may fail.
    pub calm: bool,
    /// Riders start nothing new.
    pub closing: AtomicBool,
    by_card: bool,
}

fn gateway_down() -> Problem {
    Code::Unavailable.because("the gateway is down")
}

pub fn ops() -> Actor {
    Actor::Ops("ops".parse().unwrap())
}

pub fn spot(bearing_deg: f64, distance_m: f64) -> Point {
    Point::new(52.52, 13.405).unwrap().travel(bearing_deg, distance_m)
}

/// Repeats a call for as long as it is told to try again, as an app does.
pub async fn persist<T, F>(call: impl Fn() -> F) -> Result<T, Problem>
where
    F: Future<Output = Result<T, Problem>>,
{
    loop {
        match call().await {
            Err(problem) if problem.code.is_passing() => sleep(Duration::from_millis(400)).await,
            outcome => return outcome,
        }
    }
}

impl App {
    /// A script has no weather, and its riders pay cash.
    pub fn new(
        world: &Arc<World>,
        market: &'static str,
        patience: Patience,
        weather: Option<Weather>,
    ) -> Arc<Self> {
        let (world, market) = (Arc::clone(world), Name::known(market));
        let (judge, closing, calm) =
            (Mutex::default(), false.into(), weather == Some(Weather::Calm));
        Arc::new(Self { world, market, patience, judge, calm, closing, by_card: weather.is_some() })
    }

    /// Checks a tariff against the settings that it says it is from.
    pub fn check_tariff(&self, Quote { tariff, product, self_service, .. }: &Quote) {
        let edition = self.world.edition(Some(tariff.policy_version));
        let mut due = fare::tariff(&edition, &self.market, product, tariff.multiplier);
        if *self_service {
            // A bike is paid for by time alone.
            (due.per_km, due.metered_cap) = (0, None);
        }
        assert_eq!(*tariff, due);
    }

    pub fn random(&self) -> u128 {
        self.world.network.below(usize::MAX) as u128
    }

    pub async fn through<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Router) -> F,
    ) -> Result<T, Problem>
    where
        F: Future<Output = Result<T, Problem>> + Send + 'static,
    {
        let gateway = self.world.network.pick(&GATEWAYS);
        self.world.through(gateway, work).await.ok_or_else(gateway_down)?
    }

    pub async fn store<C, T: Send + 'static>(&self, call: C) -> Result<T, Problem>
    where
        C: StoreCall<Reply = StoreReply<T>>,
    {
        self.through(
            |router| async move { router.cluster().store().call(&call.scope(), &call).await },
        )
        .await
    }

    pub async fn owner<C, T: Send + 'static>(&self, call: C) -> Result<T, Problem>
    where
        C: OwnedCall<Answer = Result<T, Problem>>,
    {
        self.through(
            |router| async move { router.ask_owner(call.market(), call.key(), &call).await?.1 },
        )
        .await
    }

    pub async fn ping(&self, id: &DriverId, point: Point, duty: Duty) -> bool {
        self.ping_as(PRODUCT.1, id, point, duty).await
    }

    pub async fn ping_as(
        &self,
        product: ProductCode,
        id: &DriverId,
        point: Point,
        duty: Duty,
    ) -> bool {
        let fix = Ok(Fix { point, heading: Heading::UNKNOWN, age: Some(Span::ZERO) });
        let vehicle = Vehicle { product, ..Vehicle::default() };
        let reports = vec![Report { id: id.clone(), fix, duty, vehicle, follows: false }];
        let reports =
            Reports { market: self.market.clone(), arrived: self.world.network.now(), reports };
        self.through(|router| async move { Ok(router.report(reports).await[0]) }).await
            == Ok(Verdict::Applied)
    }

    /// Every free car.
    pub async fn nearby(&self) -> Result<Found, Problem> {
        let (product, tags) = (Some(PRODUCT.1), Default::default());
        let search =
            Search { centre: spot(0.0, 0.0), radius_mm: 100_000_000, limit: 1000, product, tags };
        let (market, asked) = (self.market.clone(), self.world.network.now());
        let search = |router: Router| async move {
            Ok((router.cluster().view(), router.search(&market, vec![search]).await?.remove(0)))
        };
        let (view, found) = self.through(search).await?;
        // Workers that are cut off with this gateway cannot know that they have been replaced.
        let outdated =
            view.is_none_or(|view| view.ring.refills != self.world.latest().ring.refills);
        let drivers = found.hits.iter().map(|hit| hit.id.clone()).collect();
        let listing = Listing { asked, told: self.world.network.now(), drivers };
        self.judge.lock().listings.extend((!outdated).then_some(listing));
        Ok(found)
    }

    pub fn ask_for_quote(&self, rider: &RiderId, pickup: Point) -> MakeQuote {
        MakeQuote {
            id: QuoteId::new(
                self.market.clone(),
                self.world.network.now() + Span::from_secs(60),
                self.random(),
            ),
            rider: rider.clone(),
            pickup,
            dropoff: pickup.travel(90.0, 400.0),
            product: Some(Name::known(PRODUCT.0)),
            tags: Vec::new(),
        }
    }

    /// Each try brings a fresh trip id, as it does through a gateway.
    pub async fn confirm(&self, quote: &Quote) -> Result<Arc<Trip>, Problem> {
        let call = Confirm {
            rider: quote.rider.clone(),
            key: quote.id.to_string().parse().unwrap(),
            quote: quote.id.clone(),
            payment_method: self.by_card.then(|| bills::card(quote.id.token())),
            trip: TripId::new(self.market.clone(), self.world.network.now(), self.random()),
            patience: self.patience,
            queue_max: 1000,
        };
        let trip = self.about_trip(call).await?;
        self.judge.lock().confirmed(quote, &trip);
        Ok(trip)
    }

    pub async fn hail(&self, rider: &str, pickup: Point) -> Arc<Trip> {
        let call = self.ask_for_quote(&rider.parse().unwrap(), pickup);
        let quote = persist(|| self.owner(call.clone())).await.unwrap();
        self.check_tariff(&quote);
        persist(|| self.confirm(&quote)).await.unwrap()
    }

    pub async fn about_trip<C>(&self, call: C) -> Result<Arc<Trip>, Problem>
    where
        C: StoreCall<Reply = StoreReply<Arc<Trip>>>,
    {
        self.store(call).await.inspect(|trip| self.judge.lock().told_trip(trip))
    }

    pub async fn trip(&self, id: &TripId) -> Arc<Trip> {
        let known = self.judge.lock().latest(id).map_or(0, |trip| trip.version);
        let trip = persist(|| self.about_trip(GetTrip { trip: id.clone(), actor: ops() })).await;
        let trip = trip.unwrap_or_else(|problem| panic!("a trip was lost: {problem}"));
        assert!(trip.version >= known, "version {known} was lost: {trip:?}");
        trip
    }

    pub async fn driver(&self, id: &DriverId) -> Result<DriverState, Problem> {
        let asked = self.world.network.now();
        let state =
            self.store(GetDriver { market: self.market.clone(), driver: id.clone() }).await?;
        let mut judge = self.judge.lock();
        judge.told_driver(&state.record, asked, self.world.network.now());
        state.trip.iter().for_each(|trip| judge.told_trip(trip));
        drop(judge);
        Ok(state)
    }

    pub async fn answer(&self, offer: &Offer, accept: bool) -> Result<Answered, Problem> {
        let asked = self.world.network.now();
        let call = AnswerOffer { offer: offer.id.clone(), driver: offer.driver.clone(), accept };
        self.owner(call).await.inspect(|Answered { trip, driver, .. }| {
            let mut judge = self.judge.lock();
            judge.told_trip(trip);
            judge.told_driver(driver, asked, self.world.network.now());
        })
    }

    pub async fn assign(&self, trip: &TripId, driver: &DriverId) -> Result<Arc<Trip>, Problem> {
        let operator = "ops".parse().unwrap();
        let call = AssignDriver { trip: trip.clone(), driver: driver.clone(), operator };
        self.owner(call).await.inspect(|trip| {
            assert_eq!(trip.driver.as_ref(), Some(driver));
            self.judge.lock().told_trip(trip);
        })
    }

    pub async fn events(&self) -> Vec<Arc<Event>> {
        let mut events = Vec::new();
        loop {
            let call = ListEvents {
                market: self.market.clone(),
                after: events.len() as u64,
                limit: PAGE_MAX,
            };
            match persist(|| self.store(call.clone())).await.unwrap() {
                page if page.is_empty() => return events,
                page => events.extend(page),
            }
        }
    }

    /// Holds all that was told against the store's log, which it returns.
    pub async fn audit(&self) -> Vec<Arc<Event>> {
        let events = self.events().await;
        self.judge.lock().audit(&events);
        events
    }
}
