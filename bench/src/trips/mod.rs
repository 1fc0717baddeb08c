//! `bench trips`: whole rides, from the quote to the fare, with cars to spare.

mod drivers;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, ensure};
use hexhail_client::{Client, Error};
use hexhail_geo_index::Area;
use hexhail_protocol::{
    Point, Span, Timestamp,
    auth::Role,
    ride::{QuoteRequest, TripView},
    settings::Settings,
    trip::{Step, TripId},
};
use rand::seq::IndexedRandom;
use serde::Serialize;
use tokio::time::{Instant, timeout};

use self::drivers::Drivers;
use crate::{
    fleet::{Car, Random},
    load::{
        self, Latencies, Load, Outcome, Stage,
        runner::{Caller, Schedule},
    },
    output::{breakdown, fact, figure, figures, table},
    session::{Depot, caller, set_up},
};

/// Quote, confirm, accept, arriving, arrived, start and complete. Each is a durable write.
pub const STEPS_PER_RIDE: u64 = 7;
const DRIVERS: u32 = 5000;
/// Longer than the dispatcher gathers a batch, by default. After it the rider cancels.
const OFFER_TIMEOUT: Duration = Duration::from_secs(5);
/// A pickup is at most this far from some car's start.
const WALK_M: f64 = 200.0;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub load: Load,
    /// Rides under way at once, and never more than the drivers
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    pub riders: u16,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// An operation is a completed ride. The latencies run from confirm to offer.
    #[serde(flatten)]
    pub rides: load::Report,
    pub p95_ms: Option<f64>,
    /// A whole ride, from when it was due.
    pub ride_p50_ms: Option<f64>,
    pub ride_p99_ms: Option<f64>,
    pub steps_per_s: f64,
    pub steps_per_server_cpu_s: Option<f64>,
    /// The oldest fix that a car had when it accepted.
    pub fix_age_max_s: f64,
}

pub async fn run(ops: &Client, args: &Args) -> Result<Report> {
    let settings = ops.config().await?.settings;
    let depot = Depot::open(ops, &settings, args.load.seed).await?;
    let cars = depot.city.cars(args.load.drivers.unwrap_or(DRIVERS));
    let timed = time(ops, args, &settings, &depot, &cars).await;
    let cleared = depot.clear(&cars).await;
    timed.and_then(|report| cleared.map(|()| report))
}

async fn time(
    ops: &Client,
    Args { load, riders }: &Args,
    settings: &Settings,
    depot: &Depot,
    cars: &[Car],
) -> Result<Report> {
    let lanes = cars.len().min((*riders).into());
    let room = settings.dispatch.max_queue as usize;
    ensure!(lanes <= room, "{lanes} riders would overfill the queue: raise dispatch.max_queue");
    let places = places(settings, depot, cars)?;
    let stage = Stage::load(ops, load.via, depot, cars).await?;
    // Dropped before the cars are cleared, or a late ping would bring one back.
    let (drivers, _tasks) = Drivers::start(ops, load.via, settings, depot, cars).await?;
    let shared = Arc::new(Shared { ops: ops.clone(), places, drivers, seen: Mutex::default() });
    let riders = set_up(0..lanes as u32, async |number| {
        let client = caller(ops, Role::Rider, &format!("rider-{}", depot.ids.id(number))).await?;
        let random = depot.city.random(u64::from(number) + 1);
        Ok(Rider { shared: Arc::clone(&shared), client, random })
    });
    let schedule =
        Schedule { duration: load.duration.duration(), rate: load.rate, lanes, limit: None };
    let whole = stage.time(riders.await?, schedule).await?;

    let seen = shared.seen.lock().expect("no lane panicked");
    let [p50_ms, p95_ms, p99_ms, max_ms] = [0.5, 0.95, 0.99, 1.0].map(|q| seen.to_offer.ms(q));
    Ok(Report {
        p95_ms,
        ride_p50_ms: whole.p50_ms,
        ride_p99_ms: whole.p99_ms,
        steps_per_s: whole.ops_per_s * STEPS_PER_RIDE as f64,
        steps_per_server_cpu_s: whole
            .ops_per_server_cpu_s
            .map(|rides| rides * STEPS_PER_RIDE as f64),
        fix_age_max_s: seen.fix_age_max.secs(),
        rides: load::Report { p50_ms, p99_ms, max_ms, ..whole },
    })
}

/// Where rides start and end: a short walk from a car, and inside the market.
fn places(settings: &Settings, depot: &Depot, cars: &[Car]) -> Result<Vec<Point>> {
    let area = settings.markets.first().and_then(|market| market.area.as_deref());
    let area = area.map(Area::from_geojson).transpose()?;
    let walk = |car: &Car| depot.city.position(car).travel(f64::from(car.number() % 360), WALK_M);
    let inside = |place: &Point| area.as_ref().is_none_or(|area| area.contains(*place));
    let places: Vec<_> = cars.iter().map(walk).filter(inside).collect();
    ensure!(!places.is_empty(), "no car is inside the first market: raise --drivers");
    Ok(places)
}

struct Shared {
    ops: Client,
    places: Vec<Point>,
    drivers: Arc<Drivers>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    to_offer: Latencies,
    fix_age_max: Span,
}

/// Makes the rider's calls, and then those of whichever driver gets the offer.
struct Rider {
    shared: Arc<Shared>,
    client: Client,
    random: Random,
}

impl Caller for Rider {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let mut trip = None;
        match self.ride(&mut trip).await {
            Ok(true) => {
                outcome.ops += 1;
                return true;
            }
            Ok(false) => outcome.fail("no_offer", 1),
            Err(error) => outcome.error(&error, 1),
        }
        if let Some(trip) = trip {
            // So that neither the rider nor a car is left busy. The failure is counted already.
            let _ = self.shared.ops.cancel(&trip, Some("the benchmark gave up")).await;
        }
        false
    }
}

impl Rider {
    /// Returns whether one of this run's drivers got an offer.
    async fn ride(&mut self, made: &mut Option<TripId>) -> Result<bool, Error> {
        let Shared { places, drivers, seen, .. } = &*self.shared;
        let mut place = || *places.choose(&mut self.random).expect("there is a place");
        let quote = self.client.quote(&QuoteRequest::between(place(), place())).await?;
        let confirmed = Instant::now();
        let trip = made.insert(self.client.confirm(&quote.id, None).await?.id);
        let Ok(offer) = timeout(OFFER_TIMEOUT, drivers.offer_of(trip)).await else {
            seen.lock().expect("no lane panicked").to_offer.record(confirmed.elapsed(), 1);
            return Ok(false);
        };
        let driver = drivers.client(offer.driver).await?;
        let TripView { driver: car, .. } = driver.accept(&offer.id).await?;
        {
            let mut seen = seen.lock().expect("no lane panicked");
            seen.to_offer.record(offer.heard - confirmed, 1);
            let age = car.and_then(|car| car.location).map(|fix| Timestamp::now().since(fix.at));
            seen.fix_age_max = seen.fix_age_max.max(age.unwrap_or_default());
        }
        for step in [Step::Arriving, Step::Arrived, Step::Start, Step::Complete] {
            driver.take_step(trip, step).await?;
        }
        Ok(true)
    }
}

impl Report {
    /// Prints the report, and fails if no ride was completed.
    pub fn print(&self, json: bool) -> Result<()> {
        crate::output::print(self, json, Self::text)?;
        self.rides.require_success()
    }

    fn text(&self) -> String {
        let rides = &self.rides;
        table([
            fact("Drivers", rides.drivers),
            fact("Rides", format!("{} in {:.1} s", rides.ops, rides.duration_s)),
            fact("Errors", breakdown(&rides.errors_by_reason)),
            fact("Rides per second", figure(Some(rides.ops_per_s), 0)),
            fact("Steps per second", figure(Some(self.steps_per_s), 0)),
            fact("Steps per server CPU-second", figure(self.steps_per_server_cpu_s, 0)),
            fact(
                "Confirm to offer, p50 / p95 / p99, ms",
                figures(&[rides.p50_ms, self.p95_ms, rides.p99_ms], 1),
            ),
            fact("Whole ride, p50 / p99, ms", figures(&[self.ride_p50_ms, self.ride_p99_ms], 1)),
            fact("Oldest fix at an accept, s", figure(Some(self.fix_age_max_s), 1)),
            fact("Server CPU, s", figure(rides.server_cpu_s, 2)),
            fact("Generator CPU, s", figure(Some(rides.generator_cpu_s), 2)),
        ])
    }
}
