//! The peers' rows.

use std::{
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::{
    Plan, Row, System, postgres,
    redis::{self, Density},
    report::{Figures, Report, Topic},
    trial::{Calls, Trial, tally},
    work::succeeded,
};
use crate::load::{Outcome, runner::Caller};

const REDIS_PINGS: Calls = Calls::flat_out(4, 256);
const REDIS_QUERIES: Calls = Calls::flat_out(4, 100);
const REDIS_PLAIN_QUERIES: Calls = Calls::flat_out(2, 1);
/// As from a pool in front of it: Redis is not something for phones to connect to.
const REDIS_PHONES: Calls = Calls::flat_out(50, 1);
const POSTGIS_PINGS: Calls = Calls::flat_out(2, 1000);
const POSTGIS_QUERIES: Calls = Calls::flat_out(2, 100);
/// Enough for many commits to share one flush.
const ACCEPTS: Calls = Calls::flat_out(32, 1);
/// A first guess. A run that uses up its offers is repeated with more.
const ACCEPTS_PER_S: f64 = 25_000.0;

const POSITIONS: [Row; 4] = [Row::Pings, Row::Nearest1, Row::Nearest3, Row::Memory];
const NEAREST: [Row; 2] = [Row::Nearest1, Row::Nearest3];
const PHONES: [Row; 3] = [Row::Ws, Row::Quic, Row::Http];

pub async fn redis_family(plan: &Plan, report: &mut Report) -> Result<()> {
    if !(plan.wants_any(&POSITIONS) || plan.wants_any(&PHONES) || plan.wants(Row::PlainSearch)) {
        return Ok(());
    }
    let mut found = Vec::new();
    for program in ["redis-server", "valkey-server"].into_iter().flat_map(redis::installed) {
        match redis::name_of(&program) {
            // One build may be installed under both names.
            Ok(name) if found.iter().any(|(known, _)| *known == name) => {}
            Ok(name) => found.push((name, program)),
            Err(error) => report.skipped.push(format!("{program:?}: {error}")),
        }
    }
    for (system, maker) in [(System::Redis, "Redis"), (System::Valkey, "Valkey")] {
        if !plan.systems.contains(&system) {
            continue;
        }
        let servers: Vec<_> = found.iter().filter(|(name, _)| name.starts_with(maker)).collect();
        if servers.is_empty() {
            let program = maker.to_lowercase();
            report.skipped.push(format!("{maker}, since no {program}-server is on the PATH"));
        }
        for (name, program) in servers {
            redis_rows(plan, report, name, program).await.context(name.clone())?;
        }
    }
    Ok(())
}

async fn redis_rows(plan: &Plan, report: &mut Report, name: &str, program: &Path) -> Result<()> {
    let unknown = Arc::new(Density::default());
    if plan.wants_any(&POSITIONS) || plan.wants(Row::PlainSearch) {
        let server = redis::Server::start(program).await?;
        let (density, riders) = (Arc::new(Density::of(&plan.work)), &plan.work.riders);
        let connect = async || server.connect(&density).await;
        let mut trial = Trial::new(&plan.work, server.meter(), plan.duration())?;
        trial.load(connect, REDIS_PINGS).await?;
        if plan.wants(Row::Memory) {
            report.add_peer(Topic::Memory, name, Figures::memory(trial.bytes_per_driver()?));
        }
        if plan.wants_any(&NEAREST) {
            let figures = trial.nearest(connect, REDIS_QUERIES, riders).await?;
            report.add_peer(Topic::Nearest, name, figures);
        }
        if plan.wants(Row::PlainSearch) {
            let plain = async || server.connect(&unknown).await;
            let figures = trial.nearest(plain, REDIS_PLAIN_QUERIES, riders).await?;
            report.add_peer(Topic::Nearest, format!("{name}, plain 2 km search"), figures);
        }
        if plan.wants(Row::Pings) {
            report.add_peer(Topic::Pings, name, trial.pings(connect, REDIS_PINGS).await?);
        }
    }
    if plan.wants_any(&PHONES) {
        let server = redis::Server::start(program).await?;
        let connect = async || server.connect(&unknown).await;
        let mut trial = Trial::new(&plan.fleet_of(plan.phones), server.meter(), plan.duration())?;
        trial.load(connect, REDIS_PINGS).await?;
        let figures = trial.pings(connect, REDIS_PHONES).await?;
        let name = format!("{name}, {} connections", REDIS_PHONES.lanes);
        report.add_peer(Topic::Phones, name, Figures { resident_bytes_each: None, ..figures });
    }
    Ok(())
}

pub async fn postgis(plan: &Plan, report: &mut Report) -> Result<()> {
    if !plan.wants_any(&POSITIONS) {
        return Ok(());
    }
    let started = postgres::Server::start().and_then(|server| Ok((server.add_postgis()?, server)));
    let Some((name, server)) = report.unless_missing("PostGIS", started) else { return Ok(()) };
    let connect = async || server.connect().await;
    let mut trial = Trial::new(&plan.work, server.meter().await?, plan.duration())?;
    server.load_cars(&plan.work, &trial.cars).await?;
    if plan.wants(Row::Memory) {
        report.add_peer(Topic::Memory, &name, Figures::memory(trial.bytes_per_driver()?));
    }
    if plan.wants_any(&NEAREST) {
        let figures = trial.nearest(connect, POSTGIS_QUERIES, &plan.work.riders).await?;
        report.add_peer(Topic::Nearest, &name, figures);
    }
    if plan.wants(Row::Pings) {
        report.add_peer(Topic::Pings, &name, trial.pings(connect, POSTGIS_PINGS).await?);
    }
    Ok(())
}

pub async fn postgres_trips(plan: &Plan, report: &mut Report) -> Result<()> {
    if !plan.wants_any(&[Row::TripsSled, Row::TripsPostgres]) {
        return Ok(());
    }
    let Some(server) = report.unless_missing("PostgreSQL", postgres::Server::start()) else {
        return Ok(());
    };
    let meter = server.meter().await?;
    // They outlive the timing, since ending so many backends is work too.
    let mut links = Vec::new();
    for _ in 0..ACCEPTS.lanes {
        links.push(Arc::new(Mutex::new(server.connect().await?)));
    }
    let mut offers = (ACCEPTS_PER_S * plan.duration().as_secs_f64()) as u64 + 1000;
    loop {
        server.open_offers(offers)?;
        let (next, mut callers) = (Arc::new(AtomicU64::new(0)), Vec::new());
        for link in &links {
            let mut link = Arc::clone(link).lock_owned().await;
            // Planning the statement is not part of a step.
            link.accept(next.fetch_add(1, Relaxed)).await?;
            callers.push(Accepter { link, next: Arc::clone(&next), offers });
        }
        let speed = ACCEPTS.time(callers, plan.duration(), &meter).await?;
        if next.load(Relaxed) <= offers {
            let name = format!("{}, accept as one statement", server.name()?);
            report.add_peer(Topic::Trips, name, speed.into());
            return Ok(());
        }
        offers *= 4;
    }
}

struct Accepter {
    link: OwnedMutexGuard<postgres::Link>,
    next: Arc<AtomicU64>,
    offers: u64,
}

impl Caller for Accepter {
    async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
        let offer = self.next.fetch_add(1, Relaxed);
        if offer >= self.offers {
            tokio::time::sleep(Duration::from_millis(10)).await;
            return false;
        }
        tally(self.link.accept(offer).await.map(|()| succeeded(1)), 1, outcome).await;
        true
    }
}
