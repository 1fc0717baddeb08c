//! Hexhail's side: a cluster of real processes, reached through the SDK with auth and TLS on.

use std::sync::Arc;

use anyhow::Result;
use hexhail_client::{Client, Error, Feed, Transport};
use hexhail_protocol::{Point, auth::Role, nearby::Nearby};

use super::{
    Plan, Row,
    meter::Meter,
    postgres,
    report::{Figures, Report, Speed, Topic},
    trial::{Calls, Trial},
    work::{Positions, Work, centre},
};
use crate::{
    cluster::{Cluster, Shape},
    fleet::Car,
    load::{self, Load, Outcome, Via},
    session::{BATCH, PIPELINE, caller, connected, set_up},
    trips::{self, STEPS_PER_RIDE},
};

pub const PINGS: Calls = Calls::flat_out(PIPELINE, BATCH);
pub const QUERIES: Calls = Calls::flat_out(PIPELINE, 100);
/// Enough rides under way for many steps to share one flush, with cars to spare.
const CARS_PER_RIDER: u32 = 20;
const RIDERS_MAX: u32 = 1000;

/// What would refuse or cut short a load that runs flat out. The checks themselves still run.
pub const UNLIMITED: [&str; 5] = [
    "location.pings_per_s=1000000",
    "location.ping_burst=1000000",
    "location.stale_after=24h",
    "nearby.deadline=10s",
    "ring.dead_after=30s",
];

/// A cluster of our own. Dropping it stops it.
pub struct Server {
    pub ops: Client,
    pub all: Meter,
    workers: Meter,
    _cluster: Cluster,
}

impl Server {
    pub async fn start(plan: &Plan, workers: usize, settings: &[&str]) -> Result<Self> {
        let settings = settings.iter().map(|setting| (*setting).to_owned());
        let settings = settings.chain(plan.settings.iter().cloned()).collect();
        let shape = Shape { workers, settings, ..Shape::default() };
        let cluster = Cluster::start(&plan.exe, &shape).await?;
        let ops = cluster.client()?;
        let usage = ops.usage().await?;
        let worker_ids: Vec<_> = usage.workers.iter().map(|usage| usage.pid).collect();
        let others = usage.store.iter().chain([&usage.gateway]).map(|usage| usage.pid);
        let all: Vec<_> = others.chain(worker_ids.iter().copied()).collect();
        anyhow::ensure!(all.len() == workers + 2, "not every process reported its usage");
        Ok(Self {
            ops,
            all: Meter::Processes(all),
            workers: Meter::Processes(worker_ids),
            _cluster: cluster,
        })
    }

    /// A fleet's feed, which its clones share.
    pub async fn link(&self) -> Result<Link> {
        let client = caller(&self.ops, Role::Fleet, "bench").await?;
        Ok(Link { feed: Some(client.feed()), client, query: Nearby::around(centre()) })
    }
}

#[derive(Clone)]
pub struct Link {
    client: Client,
    /// Without it, the calls are the JSON ones.
    pub feed: Option<Feed>,
    pub query: Nearby,
}

impl Link {
    pub fn clones(&self) -> impl AsyncFn() -> Result<Self> {
        async || Ok(self.clone())
    }
}

impl Positions for Link {
    /// Distances are in whole millimetres.
    const ROUNDING_M: f64 = 0.001;

    async fn report(&mut self, work: &Work, cars: &[Car]) -> Result<Outcome> {
        let pings = cars.iter().map(|car| work.entry(car)).collect();
        let receipt = match &self.feed {
            Some(feed) => feed.pings(pings).await,
            None => self.client.fleet_pings(&pings).await,
        };
        let mut outcome = Outcome::default();
        outcome.receipt(&receipt, cars.len());
        Ok(outcome)
    }

    async fn nearest(
        &mut self,
        riders: &[Point],
        mut found: impl FnMut(usize, &str, f64) + Send,
    ) -> Result<Outcome> {
        let query = |at: &Point| Nearby { lat: at.lat(), lng: at.lng(), ..self.query.clone() };
        let queries: Vec<_> = riders.iter().map(query).collect();
        let mut answers = Vec::with_capacity(queries.len());
        if let Some(feed) = &self.feed {
            let outcomes = feed.nearby(queries).await?.into_iter();
            answers.extend(outcomes.map(|outcome| outcome.map_err(Error::Refused)));
        } else {
            for query in &queries {
                answers.push(self.client.nearby(query).await);
            }
        }
        let mut outcome = Outcome::default();
        for (rider, answer) in answers.iter().enumerate() {
            outcome.answer(answer);
            for driver in answer.iter().flat_map(|answer| &answer.drivers) {
                found(rider, &driver.id, driver.distance_m);
            }
        }
        Ok(outcome)
    }

    fn query(&self) -> Nearby {
        self.query.clone()
    }
}

pub fn workers(count: usize) -> String {
    format!("{count} worker{}", if count == 1 { "" } else { "s" })
}

pub async fn positions(plan: &Plan, report: &mut Report) -> Result<()> {
    for (count, nearest) in [(1, Row::Nearest1), (3, Row::Nearest3)] {
        let wants = |row| count == 3 && plan.wants(row);
        if !(plan.wants(nearest) || wants(Row::Pings) || wants(Row::Memory)) {
            continue;
        }
        let server = Server::start(plan, count, &UNLIMITED).await?;
        let (name, link) = (format!("Hexhail, {}", workers(count)), server.link().await?);
        let empty_workers = server.workers.resident_bytes()?;
        let mut trial = Trial::new(&plan.work, server.all.clone(), plan.duration())?;
        trial.load(link.clones(), PINGS).await?;
        if wants(Row::Memory) {
            report.add_ours(Topic::Memory, &name, Figures::memory(trial.bytes_per_driver()?));
            let grown = server.workers.resident_bytes()?.saturating_sub(empty_workers);
            let each = Figures::memory(grown as f64 / f64::from(plan.work.drivers));
            report.add_ours(Topic::Memory, "Hexhail, the workers alone", each);
        }
        if plan.wants(nearest) {
            let riders = Arc::clone(&plan.work.riders);
            let figures = trial.nearest(link.clones(), QUERIES, &riders).await?;
            report.add_ours(Topic::Nearest, &name, figures);
        }
        if wants(Row::Pings) {
            report.add_ours(Topic::Pings, &name, trial.pings(link.clones(), PINGS).await?);
        }
    }
    Ok(())
}

pub async fn phones(plan: &Plan, report: &mut Report) -> Result<()> {
    for (row, via, name) in [
        (Row::Ws, Via::Ws, "WebSocket"),
        (Row::Quic, Via::Quic, "QUIC"),
        (Row::Http, Via::Http, "HTTP"),
    ] {
        if !plan.wants(row) {
            continue;
        }
        // A cluster for each, or one's connections would live in the memory that another freed.
        let server = Server::start(plan, 3, &UNLIMITED).await?;
        let resident_bytes_each = Some(idle_bytes(&server, plan.phones, via.transport()).await?);
        let load = Load { via, ..plan.load(plan.phones) };
        let speed = Some(load::pings::run(&server.ops, &load).await?.into());
        let name = format!("Hexhail, {} phones on {name}", plan.phones);
        report.add_ours(Topic::Phones, name, Figures { speed, resident_bytes_each });
    }
    Ok(())
}

/// What the cluster keeps for a phone that is connected, and on a stream signed in.
async fn idle_bytes(server: &Server, phones: u32, transport: Option<Transport>) -> Result<f64> {
    let driver = async |n| caller(&server.ops, Role::Driver, &format!("idle-{n}")).await;
    let drivers = set_up(0..phones, driver).await?;
    let before = server.all.resident_bytes()?;
    let connect = async |driver: Client| {
        if let Some(transport) = transport {
            return Ok((Some(driver.connect(transport).await?), driver));
        }
        Ok((None, connected(&driver).await?))
    };
    let _open = set_up(drivers, connect).await?;
    Ok(server.all.resident_bytes()?.saturating_sub(before) as f64 / f64::from(phones))
}

pub async fn trips(plan: &Plan, report: &mut Report) -> Result<()> {
    if plan.wants(Row::TripsSled) {
        let speed = rides(plan, &Server::start(plan, 3, &UNLIMITED).await?, None).await?;
        report.add_ours(Topic::Trips, "Hexhail on sled", speed.into());
    }
    if plan.wants(Row::TripsPostgres)
        && let Some(database) =
            report.unless_missing("Hexhail on PostgreSQL", postgres::Server::start())
    {
        let url = format!("store.database={}", database.url);
        let server = Server::start(plan, 3, &[&UNLIMITED[..], &[&url]].concat()).await?;
        let speed = rides(plan, &server, Some(database.meter().await?)).await?;
        report.add_ours(Topic::Trips, "Hexhail on PostgreSQL", speed.into());
    }
    Ok(())
}

/// Counts the steps of whole rides, so each also pays its share of matching and of the cars' pings.
async fn rides(plan: &Plan, server: &Server, database: Option<Meter>) -> Result<Speed> {
    let database_s = || database.as_ref().map_or(Ok(0.0), Meter::cpu_s);
    let riders = (plan.phones / CARS_PER_RIDER).clamp(1, RIDERS_MAX) as u16;
    let (args, before_s) = (trips::Args { load: plan.load(plan.phones), riders }, database_s()?);
    let trips::Report { rides, ride_p50_ms, ride_p99_ms, .. } =
        trips::run(&server.ops, &args).await?;
    let added_s = database_s()? - before_s;
    rides.require_success()?;
    let steps = Outcome { ops: rides.ops * STEPS_PER_RIDE, errors: rides.counts.errors_by_reason };
    let cpu_s = rides.server_cpu_s.map(|cpu_s| cpu_s + added_s);
    let latencies = [ride_p50_ms, ride_p99_ms, None];
    Ok(Speed::new(steps, STEPS_PER_RIDE as usize, rides.duration_s, cpu_s, latencies))
}
