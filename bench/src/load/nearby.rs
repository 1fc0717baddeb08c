//! `bench nearby`: riders' queries, over drivers who are kept fresh.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use futures_util::{TryStreamExt, stream};
use hexhail_client::{Client, Connection, Error, Feed, Transport};
use hexhail_geo_index::Atlas;
use hexhail_protocol::{
    Point,
    auth::Role,
    nearby::{LIMIT_MAX, Nearby, RADIUS_M_MAX, RIDER_LIMIT_MAX},
    ping::Duty,
    public::HITS_PER_CALL_MAX,
    settings::Settings,
};
use tokio::time::{Instant, sleep_until};

use super::{Limit, Load, Outcome, Report, Stage, Via, runner::Caller};
use crate::{
    fleet::{Car, City},
    session::{BATCH, Depot, caller, connected, set_up},
};

/// Queries in one call of the feed.
const QUERIES_PER_BATCH: usize = 100;
/// Calls of pings in flight. Each waits behind the queries, so one at a time would fall behind.
const REFRESHES_MAX: usize = 32;
/// Far more than a processor's caches can learn.
const PLACES: usize = 1 << 18;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub load: Load,
    /// Drivers that each query asks for
    #[arg(long, value_name = "N", default_value_t = Nearby::DEFAULT_LIMIT,
        value_parser = clap::value_parser!(u32).range(1..=i64::from(LIMIT_MAX)))]
    pub limit: u32,
    /// How far each query looks, in metres
    #[arg(long, value_name = "M", default_value_t = Nearby::DEFAULT_RADIUS_M)]
    pub radius: f64,
    /// Riders, each with a connection, for --via quic and http
    #[arg(long, value_name = "N", default_value_t = 5000,
        value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub riders: u32,
}

pub async fn run(ops: &Client, args: &Args) -> Result<Report> {
    let Args { load, limit, radius, riders } = args;
    ensure!(
        load.via != Via::Ws,
        "--via ws has no meaning for nearby: the WebSocket is a driver's, and carries no queries. \
         Use feed, quic or http"
    );
    ensure!((0.0..=RADIUS_M_MAX).contains(radius), "--radius must be from 0 to {RADIUS_M_MAX}");
    let settings = ops.config().await?.settings;
    if load.via != Via::Feed {
        ensure!(
            *limit <= RIDER_LIMIT_MAX.into(),
            "a rider's --limit is {RIDER_LIMIT_MAX} at most: use --via feed for more"
        );
        if let Some(rate) = load.rate {
            Limit::of_a_rider(&settings).admit(
                rate,
                *riders,
                load.duration.duration(),
                "--riders",
            )?;
        }
    }
    let depot = Depot::open(ops, &settings, load.seed).await?;
    let mut cars = depot.city.cars(load.drivers.unwrap_or(1_000_000));
    let timed = time(ops, args, &settings, &depot, &mut cars).await;
    let cleared = depot.clear(&cars).await;
    timed.and_then(|report| cleared.map(|()| report))
}

async fn time(
    ops: &Client,
    args: &Args,
    settings: &Settings,
    depot: &Depot,
    cars: &mut [Car],
) -> Result<Report> {
    let (load, places) = (&args.load, places(&depot.city, settings)?);
    let questions = |n: usize, callers: usize| Questions {
        places: Arc::clone(&places),
        next: n * places.len() / callers,
        limit: args.limit,
        radius_m: args.radius,
    };
    // Riders connect first, so that the drivers do not age meanwhile.
    let count = if load.via == Via::Feed { 0 } else { args.riders };
    let riders = set_up(0..count, |n| async move {
        let client = caller(ops, Role::Rider, &depot.ids.id(n)).await?;
        let line = if load.via == Via::Quic {
            Line::Quic(client.connect(Transport::Quic).await?)
        } else {
            Line::Http(connected(&client).await?)
        };
        Ok(Rider { line, questions: questions(n as usize, count as usize) })
    });
    let riders = riders.await?;

    let loading = Instant::now();
    let stage = Stage::load(ops, load.via, depot, cars).await?;
    let timed = async {
        if load.via != Via::Feed {
            return stage.time(riders, load.schedule(Some(Limit::of_a_rider(settings)))).await;
        }
        let size =
            super::batch(load.rate, QUERIES_PER_BATCH.min(HITS_PER_CALL_MAX / args.limit as usize));
        let schedule = load.schedule(None);
        let batch =
            |n| Batch { feed: depot.feed.clone(), size, questions: questions(n, schedule.lanes) };
        stage.time((0..schedule.lanes).map(batch).collect(), schedule).await
    };
    tokio::select! {
        report = timed => report,
        Err(error) = keep_fresh(depot, cars, settings, loading, load.duration.duration()) => Err(error),
    }
}

/// Where riders ask from, drawn beforehand to keep the generator cheap.
pub fn places(city: &City, settings: &Settings) -> Result<Arc<[Point]>> {
    let (atlas, mut random) = (Atlas::new(settings)?, city.random(1));
    let riders = std::iter::repeat_with(|| city.rider(&mut random)).take(PLACES);
    let places: Arc<[_]> = riders.filter(|place| atlas.market_at(*place) == Some(0)).collect();
    ensure!(!places.is_empty(), "the first market's area is too small to hold a rider");
    Ok(places)
}

/// Pings the drivers evenly, unless the run ends before any could go stale. Fails if one does.
async fn keep_fresh(
    depot: &Depot,
    cars: &mut [Car],
    settings: &Settings,
    loading: Instant,
    duration: Duration,
) -> Result<!> {
    let stale_after = crate::session::stale_after(settings);
    let too_slow = || {
        format!(
            "the drivers cannot be kept fresh for location.stale_after = {stale_after}: raise it, \
             or lower --drivers"
        )
    };
    let stale_after = stale_after.duration();
    if loading.elapsed() + duration < stale_after.mul_f64(0.8) {
        sleep_until(loading + stale_after).await;
        bail!(too_slow());
    }
    let mut batches: Vec<_> = cars.chunks_mut(BATCH).map(|batch| (batch, loading)).collect();
    // The first round must be done before the last driver loaded can be stale.
    let mut round = stale_after.saturating_sub(loading.elapsed()) / 2;
    loop {
        let (start, step) = (Instant::now(), round / batches.len() as u32);
        let refresh = async |(n, (batch, pinged)): (u32, &mut (&mut [Car], Instant))| {
            sleep_until(start + step * n).await;
            batch.iter_mut().for_each(Car::advance);
            let before = std::mem::replace(pinged, Instant::now());
            let receipt = depot.report(batch, Duty::Available).await?;
            if let Some(refused) = receipt.rejected.first() {
                bail!("{}: a ping was refused as {}", too_slow(), refused.reason);
            }
            ensure!(before.elapsed() < stale_after, too_slow());
            Ok(())
        };
        let all = stream::iter((1..).zip(&mut batches).map(Ok));
        all.try_for_each_concurrent(REFRESHES_MAX, refresh).await?;
        round = stale_after / 2;
    }
}

struct Questions {
    places: Arc<[Point]>,
    next: usize,
    limit: u32,
    radius_m: f64,
}

impl Questions {
    fn next(&mut self) -> Nearby {
        self.next = (self.next + 1) % self.places.len();
        let (limit, radius_m) = (self.limit, self.radius_m);
        Nearby { limit, radius_m, ..Nearby::around(self.places[self.next]) }
    }
}

struct Batch {
    feed: Feed,
    size: usize,
    questions: Questions,
}

impl Caller for Batch {
    fn ops(&self) -> u64 {
        self.size as u64
    }

    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        match self.feed.nearby((0..self.size).map(|_| self.questions.next()).collect()).await {
            Ok(all) => all.into_iter().for_each(|one| outcome.answer(&one.map_err(Error::Refused))),
            Err(error) => outcome.error(&error, self.ops()),
        }
        true
    }
}

struct Rider {
    line: Line,
    questions: Questions,
}

enum Line {
    Quic(Connection),
    Http(Client),
}

impl Caller for Rider {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let query = self.questions.next();
        outcome.answer(&match &mut self.line {
            Line::Quic(connection) => connection.nearby(query).await,
            Line::Http(client) => client.nearby(&query).await,
        });
        true
    }
}
