//! `bench listings`: riders' searches over a million listings, and what they cost trips' writes.
//!
//! It starts a cluster of its own, because real riders would find and book what it lists.

mod supply;

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Result, ensure};
use hexhail_client::{Client, Error, ListingQuery};
use hexhail_protocol::{
    Name, Point, Span,
    auth::Role,
    link::usage,
    nearby::RADIUS_M_MAX,
    ride::QuoteRequest,
    trip::{PAGE_MAX, QuoteId, TripId},
};
use rand::seq::IndexedRandom;
use serde::Serialize;

use self::supply::{Month, Supply};
use crate::{
    cluster::{Cluster, Shape},
    fleet::{City, Random},
    load::{
        self, Counts, Outcome,
        nearby::places,
        runner::{self, Caller, Schedule},
    },
    output::{breakdown, fact, figure, table},
    session::{Footprint, caller, centre, connected, set_up},
};

const WRITERS: usize = 16;
/// There are no cars, and a trip must wait for one until its rider cancels it. A few riders
/// stand for a crowd.
const SETTINGS: [&str; 2] = ["dispatch.give_up_after=120s", "limits.searches_per_s=1000000"];

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Listings to load before timing
    #[arg(long, value_name = "N", default_value_t = 1_000_000,
        value_parser = clap::value_parser!(u32).range(1..=2_000_000))]
    pub listings: u32,
    /// How long to time each of the three phases
    #[arg(long, default_value = "10s", value_parser = load::duration)]
    pub duration: Span,
    /// Picks the city, its listings and the searches
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Searches a second while trips are written, sent whatever the cluster does
    #[arg(long, value_name = "N", default_value_t = 8000.0, value_parser = load::positive)]
    pub rate: f64,
    /// Trip writes a second: quotes, confirms and cancels in turn
    #[arg(long, value_name = "N", default_value_t = 300.0, value_parser = load::positive)]
    pub writes: f64,
    /// Riders who search, each on an HTTP connection
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = clap::value_parser!(u16).range(1..))]
    pub riders: u16,
    /// Listings that each search asks for
    #[arg(long, value_name = "N", default_value_t = 10,
        value_parser = clap::value_parser!(u32).range(1..=i64::from(PAGE_MAX)))]
    pub limit: u32,
    /// How far each search looks, in metres
    #[arg(long, value_name = "M", default_value_t = 10_000.0)]
    pub radius: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub counts: Counts,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub listings: u32,
    pub load_s: f64,
    /// The searches at `--rate`, while trips are written.
    #[serde(flatten)]
    pub searches: Figures,
    pub found_per_search: f64,
    pub writes_alone: Figures,
    pub writes_beside_searches: Figures,
    /// Searches alone, each rider's following the last.
    pub flat_out: Figures,
    /// Both during the searches at `--rate`.
    pub server_cpu_s: Option<f64>,
    pub generator_cpu_s: f64,
}

pub async fn run(exe: &Path, sets: &[String], args: &Args) -> Result<Report> {
    ensure!(
        (0.0..=RADIUS_M_MAX).contains(&args.radius),
        "--radius must be from 0 to {RADIUS_M_MAX}"
    );
    let settings = SETTINGS.map(String::from).into_iter().chain(sets.iter().cloned()).collect();
    let mut cluster =
        Cluster::start(exe, &Shape { workers: 1, settings, ..Shape::default() }).await?;
    let report = time(cluster.client()?, args).await;
    cluster.check_alive().and(report)
}

async fn time(ops: Client, args: &Args) -> Result<Report> {
    let (ops, settings) = (&ops, ops.config().await?.settings);
    let (city, month) = (&City::new(centre(&settings)?, args.seed), Month::next());
    let (places, kinds) = (places(city, &settings)?, settings.bookings.kinds);
    let began = Instant::now();
    Supply { ops, city, places: &places, kinds: &kinds, month }.load(args.listings).await?;
    let load_s = began.elapsed().as_secs_f64();

    let Args { limit, radius: radius_m, .. } = *args;
    let demand = &Arc::new(Demand { places, kinds, month, limit, radius_m, found: 0.into() });
    // Far from the providers' streams, and another for each phase.
    let rider = async |phase: u64, number: usize| {
        let client = caller(ops, Role::Rider, &format!("rider-{phase}-{number}")).await?;
        let (client, random) =
            (connected(&client).await?, city.random(phase << 32 | number as u64));
        anyhow::Ok(Rider { client, random, demand: Arc::clone(demand) })
    };
    let searchers = async |phase| set_up(0..args.riders.into(), |n| rider(phase, n)).await;
    let writers = async |phase| {
        set_up(0..WRITERS, async |n| Ok(Writer(rider(phase, n).await?, Next::Quote))).await
    };

    let writes_alone = figures(writers(1).await?, args.duration, Some(args.writes)).await;
    let (searching, writing) = (searchers(2).await?, writers(3).await?);
    let (before, ours) = (Footprint::of(ops).await?, usage());
    let (searches, writes_beside_searches) = tokio::join!(
        figures(searching, args.duration, Some(args.rate)),
        figures(writing, args.duration, Some(args.writes)),
    );
    let generator_cpu_s = usage().cpu_s - ours.cpu_s;
    let server_cpu_s = Footprint::of(ops).await?.cpu_s_since(&before);
    let found_per_search = demand.found.load(Relaxed) as f64 / searches.counts.ops.max(1) as f64;
    Ok(Report {
        listings: args.listings,
        load_s,
        searches,
        found_per_search,
        writes_alone,
        writes_beside_searches,
        flat_out: figures(searchers(4).await?, args.duration, None).await,
        server_cpu_s,
        generator_cpu_s,
    })
}

async fn figures(callers: Vec<impl Caller>, duration: Span, rate: Option<f64>) -> Figures {
    let schedule =
        Schedule { duration: duration.duration(), rate, lanes: callers.len(), limit: None };
    let runner::Timing { outcome, latencies, elapsed, .. } = runner::run(callers, schedule).await;
    let counts = Counts::new(outcome, elapsed.as_secs_f64());
    Figures { counts, p50_ms: latencies.ms(0.5), p99_ms: latencies.ms(0.99) }
}

struct Demand {
    places: Arc<[Point]>,
    kinds: Vec<Name>,
    month: Month,
    limit: u32,
    radius_m: f64,
    found: AtomicU64,
}

/// Searches.
struct Rider {
    client: Client,
    random: Random,
    demand: Arc<Demand>,
}

impl Rider {
    fn place(&mut self) -> Point {
        *self.demand.places.choose(&mut self.random).expect("there is a place")
    }
}

fn count<T>(result: &Result<T, Error>, outcome: &mut Outcome) {
    match result {
        Ok(_) => outcome.ops += 1,
        Err(error) => outcome.error(error, 1),
    }
}

impl Caller for Rider {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let place = self.place();
        let Demand { kinds, month, limit, radius_m, found, .. } = &*self.demand;
        let query = ListingQuery {
            radius_m: *radius_m,
            kind: kinds.choose(&mut self.random).cloned(),
            limit: Some(*limit),
            ..ListingQuery::around(place, month.wanted(&mut self.random))
        };
        let answer = self.client.search_listings(&query).await;
        count(&answer, outcome);
        found.fetch_add(answer.map_or(0, |answer| answer.listings.len() as u64), Relaxed);
        true
    }
}

/// Makes one durable write a call.
struct Writer(Rider, Next);

enum Next {
    Quote,
    Confirm(QuoteId),
    Cancel(TripId),
}

impl Caller for Writer {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let Self(rider, next) = self;
        let ride = QuoteRequest::between(rider.place(), rider.place());
        let then = match &*next {
            Next::Quote => rider.client.quote(&ride).await.map(|quote| Next::Confirm(quote.id)),
            Next::Confirm(id) => {
                rider.client.confirm(id, None).await.map(|trip| Next::Cancel(trip.id))
            }
            Next::Cancel(trip) => rider.client.cancel(trip, None).await.map(|_| Next::Quote),
        };
        count(&then, outcome);
        *next = then.unwrap_or(Next::Quote);
        true
    }

    async fn finish(&mut self, _: &mut Outcome) {
        if let Self(rider, Next::Cancel(trip)) = self {
            // Or the dispatcher would go on looking for its car during the next phase.
            let _ = rider.client.cancel(trip, None).await;
        }
    }
}

impl Report {
    /// Prints the report, and fails if no search was answered.
    pub fn print(&self, json: bool) -> Result<()> {
        crate::output::print(self, json, Self::text)?;
        self.searches.counts.require_success()
    }

    fn text(&self) -> String {
        let row = |label: &str, Figures { counts: it, p50_ms, p99_ms }: &Figures| {
            let [p50, p99] = [p50_ms, p99_ms].map(|ms| figure(*ms, 2));
            [label.into(), figure(Some(it.ops_per_s), 0), p50, p99, breakdown(&it.errors_by_reason)]
        };
        let phases = table([
            ["", "Per second", "p50, ms", "p99, ms", "Errors"].map(String::from),
            row("Trip writes alone", &self.writes_alone),
            row("Trip writes beside searches", &self.writes_beside_searches),
            row("Searches beside trip writes", &self.searches),
            row("Searches alone, flat out", &self.flat_out),
        ]);
        let facts = table([
            fact("Listings", format!("{}, loaded in {:.1} s", self.listings, self.load_s)),
            fact("Found per search", figure(Some(self.found_per_search), 1)),
            fact("Server CPU, s", figure(self.server_cpu_s, 2)),
            fact("Generator CPU, s", figure(Some(self.generator_cpu_s), 2)),
        ]);
        format!("{phases}\n\n{facts}")
    }
}
