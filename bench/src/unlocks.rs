//! `bench unlocks`: holds and unlocks of vehicles that acknowledge at once.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use hexhail_client::{Client, Connection, Error};
use hexhail_protocol::{
    Code, Name, Point, Span,
    auth::{Role, TokenRequest},
    hold::UnlockRequest,
    nearby::Nearby,
    ping::{Duty, Ping},
    public::Down,
    trip::Step,
};
use serde::Serialize;
use tokio::{
    task::JoinSet,
    time::{Instant, interval, sleep},
};

use crate::{
    fleet::Ids,
    load::{
        self, Counts, Latencies, Limit, Outcome, Via,
        runner::{self, Caller, Schedule, Timing},
    },
    output::{breakdown, fact, figure, figures, table},
    session::{caller, centre, set_up},
};

/// Between one rider's vehicle and the next, so that each finds their own.
const SPACING_M: f64 = 3.0;
const POLL_EVERY: Duration = Duration::from_millis(20);
/// For a vehicle to be listed again after its trip.
const RETURN_WITHIN: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Riders, each with a vehicle of their own
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..=5000))]
    pub riders: u16,
    /// How long to time
    #[arg(long, default_value = "10s", value_parser = load::duration)]
    pub duration: Span,
    /// Rides a second, started whatever the cluster does [default: as fast as riders may search]
    #[arg(long, value_name = "N", value_parser = load::positive)]
    pub rate: Option<f64>,
    /// How a vehicle hears of an unlock: pushed by quic or ws, or polled by http every 20 ms
    #[arg(long, value_enum, default_value_t = Via::Quic)]
    pub via: Via,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub via: Via,
    pub duration_s: f64,
    /// Rides: a search, a hold, an unlock and the trip's end.
    #[serde(flatten)]
    pub counts: Counts,
    /// From the rider's unlock to their trip, like the next two.
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    pub hold_p50_ms: Option<f64>,
    pub hold_p99_ms: Option<f64>,
    /// The setting that held the load back, if one did.
    pub limited_by: Option<&'static str>,
}

#[derive(Default)]
struct Seen {
    holds: Latencies,
    unlocks: Latencies,
}

pub async fn run(ops: &Client, args: &Args) -> Result<Report> {
    let settings = ops.config().await?.settings;
    let market = settings.markets.first().context("the cluster has no market")?;
    let product = settings.products.iter().find(|it| it.self_service && market.offers(&it.name));
    let product = product.context("the first market offers no self-service product")?;
    ensure!(settings.holds_in(&market.name).enabled, "holds are off: set holds.enabled");
    ensure!(args.via != Via::Feed, "--via: a feed is told of no unlocks; take quic, ws or http");
    let stale_after = product.stale_after.unwrap_or(settings.location.stale_after);
    let cadence = settings.location.cadence.min(stale_after / 3).duration();
    let (centre, ids, seen) = (centre(&settings)?, Ids::fresh(), Arc::<Mutex<Seen>>::default());

    let pairs = set_up(0..u32::from(args.riders), async |number| {
        let (id, product) = (ids.id(number), product.name.clone());
        let step = |steps: u32| f64::from(steps) * SPACING_M;
        let place = centre.travel(0.0, step(number / 64)).travel(90.0, step(number % 64));
        let token = TokenRequest::new(Role::Driver, id.parse()?);
        let token = TokenRequest { product: Some(product.clone()), ..token };
        let client = ops.with_token(&ops.issue_token(&token).await?);
        client.ping(&Ping::at_point(place)).await?;
        let stream = match args.via.transport() {
            Some(transport) => Some(client.connect(transport).await?),
            None => None,
        };
        let rider = caller(ops, Role::Rider, &format!("rider-{id}")).await?;
        let rider = Rider { client: rider, place, product, rides: 0, seen: Arc::clone(&seen) };
        Ok((rider, (client, place, stream)))
    });
    let (riders, vehicles): (Vec<_>, Vec<_>) = pairs.await?.into_iter().unzip();
    let (mut tasks, mut parked) = (JoinSet::new(), Vec::new());
    for (client, place, stream) in vehicles {
        tasks.spawn(keep_pinging(client.clone(), place, cadence));
        tasks.spawn(acknowledge(client.clone(), stream));
        parked.push((client, place));
    }
    let limit = Limit::of_a_rider(&settings);
    let (duration, lanes) = (args.duration.duration(), riders.len());
    let schedule = Schedule { duration, rate: args.rate, lanes, limit: Some(limit) };
    let Timing { outcome, elapsed, held_back, .. } = runner::run(riders, schedule).await;
    tasks.shutdown().await;
    let sign_off = async |(client, place): (Client, Point)| {
        Ok(client.ping(&Ping { duty: Duty::Offline, ..Ping::at_point(place) }).await.ok())
    };
    set_up(parked, sign_off).await?;

    let Seen { holds, unlocks } = &*seen.lock().expect("no lane panicked");
    Ok(Report {
        via: args.via,
        duration_s: elapsed.as_secs_f64(),
        counts: Counts::new(outcome, elapsed.as_secs_f64()),
        p50_ms: unlocks.ms(0.5),
        p99_ms: unlocks.ms(0.99),
        max_ms: unlocks.ms(1.0),
        hold_p50_ms: holds.ms(0.5),
        hold_p99_ms: holds.ms(0.99),
        limited_by: held_back.then_some(limit.setting),
    })
}

// Neither counts what fails: that shows in the rides.
async fn keep_pinging(vehicle: Client, place: Point, cadence: Duration) {
    let mut ticks = interval(cadence);
    loop {
        ticks.tick().await;
        let _ = vehicle.ping(&Ping::at_point(place)).await;
    }
}

async fn acknowledge(vehicle: Client, mut stream: Option<Connection>) {
    loop {
        let unlock = match &mut stream {
            Some(stream) => match stream.receive().await {
                Ok(Down::Unlock(unlock)) => Some(unlock),
                Ok(_) => None,
                Err(_) => return,
            },
            None => {
                sleep(POLL_EVERY).await;
                vehicle.unlocks().await.unwrap_or_default().pop()
            }
        };
        if let Some(unlock) = unlock {
            let _ = vehicle.acknowledge(&unlock.id).await;
        }
    }
}

struct Rider {
    client: Client,
    place: Point,
    product: Name,
    rides: u64,
    seen: Arc<Mutex<Seen>>,
}

impl Caller for Rider {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        match self.ride().await {
            Ok(true) => outcome.ops += 1,
            Ok(false) => outcome.fail("not_listed", 1),
            Err(error) => outcome.error(&error, 1),
        }
        false
    }
}

impl Rider {
    /// The vehicle's id. Its owner hears of a trip's end a moment after the rider does.
    async fn find(&self) -> Result<Option<String>, Error> {
        let (product, give_up) = (Some(self.product.clone()), Instant::now() + RETURN_WITHIN);
        let query = Nearby { radius_m: 1.0, limit: 1, product, ..Nearby::around(self.place) };
        while Instant::now() < give_up {
            match self.client.nearby(&query).await.map(|mut answer| answer.drivers.pop()) {
                Ok(Some(vehicle)) => return Ok(Some(vehicle.id.into())),
                Err(error) if error.code() != Some(Code::RateLimited) => return Err(error),
                _ => sleep(POLL_EVERY).await,
            }
        }
        Ok(None)
    }

    /// Returns whether the vehicle was there.
    async fn ride(&mut self) -> Result<bool, Error> {
        let Some(vehicle) = self.find().await? else { return Ok(false) };
        self.rides += 1;
        let tapped = Instant::now();
        let hold = self.client.hold(&vehicle).await?;
        let (held, key) = (Instant::now(), self.rides.to_string());
        let trip = self.client.unlock(&UnlockRequest::of_hold(&hold.id), &key).await;
        {
            let mut seen = self.seen.lock().expect("no lane panicked");
            seen.holds.record(held - tapped, 1);
            seen.unlocks.record(held.elapsed(), 1);
        }
        self.client.take_step(&trip?.id, Step::Complete).await.map(|_| true)
    }
}

impl Report {
    /// Prints the report, and fails if no ride was completed.
    pub fn print(&self, json: bool) -> Result<()> {
        crate::output::print(self, json, Self::text)?;
        self.counts.require_success()
    }

    fn text(&self) -> String {
        table([
            fact("Rides", format!("{} in {:.1} s", self.counts.ops, self.duration_s)),
            fact("Errors", breakdown(&self.counts.errors_by_reason)),
            fact("Rides per second", figure(Some(self.counts.ops_per_s), 0)),
            fact("Held back by", self.limited_by.unwrap_or("no setting")),
            fact("Hold, p50 / p99, ms", figures(&[self.hold_p50_ms, self.hold_p99_ms], 2)),
            fact(
                "Unlock, p50 / p99 / max, ms",
                figures(&[self.p50_ms, self.p99_ms, self.max_ms], 2),
            ),
        ])
    }
}
