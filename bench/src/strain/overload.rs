//! `bench overload`: finds what a cluster can serve, offers it a multiple, and then half of it.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use futures_util::future::join_all;
use hexhail_client::Client;
use hexhail_protocol::Span;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{
    flood::{Kind, Target},
    memory::{Mebibytes, Memory},
    ride::Ride,
};
use crate::{
    load::{
        self, Outcome,
        runner::{self, Schedule, Timing},
    },
    output::{breakdown, fact, figure, table},
    session::{Depot, PIPELINE, set_up},
};

/// One caller stands for many, and the offers must outlast the flood.
const SETTINGS: [&str; 5] = [
    "location.pings_per_s=1000000",
    "location.ping_burst=1000000",
    "location.stale_after=24h",
    "dispatch.offer_ttl=1h",
    "quote.ttl=10s",
];
const ACCEPTS: u8 = 20;
/// Enough to fill the store's commits, which wait for the disk.
const QUOTERS: usize = 256;

const REFUSAL_P99_MS_MAX: f64 = 1000.0;
const ACCEPT_MS_MAX: f64 = 1000.0;
const PEAK_MIB_MAX: f64 = 1024.0;
/// Of what is offered after the flood.
const RECOVERED_MIN: f64 = 0.99;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// What to flood it with, each in a cluster of its own [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub only: Vec<Kind>,
    /// The flood, as a multiple of what the cluster can serve
    #[arg(long, value_name = "N", default_value_t = 3.0, value_parser = load::positive)]
    pub times: f64,
    /// How long each flood lasts
    #[arg(long, default_value = "8s", value_parser = load::duration)]
    pub duration: Span,
    /// Drivers to load first
    #[arg(long, value_name = "N", default_value_t = 200_000,
        value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    pub drivers: u32,
    /// Calls that the flood may have under way
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..))]
    pub callers: u16,
}

#[derive(Clone, Debug, Serialize)]
pub struct Phase {
    /// What the generator managed to send, which may be less than was asked of it.
    pub offered_per_s: f64,
    pub served_per_s: f64,
    pub refused_by_reason: BTreeMap<String, u64>,
    pub served_p99_ms: Option<f64>,
    pub refused_p99_ms: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub kind: Kind,
    pub capacity_per_s: f64,
    pub flood: Phase,
    /// Of the offers that were accepted during the flood.
    pub accepts_failed: usize,
    pub accept_max_ms: f64,
    pub after: Phase,
    pub before_mib: Mebibytes,
    pub peak_mib: Mebibytes,
    pub after_mib: Mebibytes,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub rows: Vec<Row>,
    /// Each promise that was not kept.
    pub misses: Vec<String>,
}

pub async fn run(exe: &Path, sets: &[String], args: &Args) -> Result<Report> {
    let mut rows = Vec::new();
    for &kind in if args.only.is_empty() { Kind::value_variants() } else { &args.only } {
        let mut cluster = super::start(exe, &SETTINGS, sets).await?;
        let ops = cluster.client()?;
        let row = strain(&ops, &cluster.urls()[0], kind, args).await;
        rows.push(cluster.check_alive().and(row)?);
    }
    Ok(Report { misses: rows.iter().flat_map(Row::misses).collect(), rows })
}

async fn strain(ops: &Client, url: &str, kind: Kind, args: &Args) -> Result<Row> {
    let depot = &Depot::open(ops, &ops.config().await?.settings, 1).await?;
    let cars = &depot.city.cars(args.drivers);
    depot.load(cars).await?;
    let offer = async |spot| Ride::offered(ops, &format!("ride-{spot}"), spot).await;
    let rides = set_up(0..ACCEPTS, offer).await?;
    let (target, memory) = (&Target { ops, url, depot, cars }, Memory::of(ops).await?);
    let (duration, callers) = (args.duration.duration(), usize::from(args.callers));
    let few = callers.min(if kind == Kind::Quotes { QUOTERS } else { PIPELINE });

    let Phase { served_per_s: capacity_per_s, refused_by_reason: refused, .. } =
        ready(target, kind, few, duration / 3, None).await?.await;
    ensure!(capacity_per_s > 0.0, "nothing succeeded before the flood: {}", breakdown(&refused));
    let before_mib = memory.now()?;
    let flood = ready(target, kind, callers, duration, Some(capacity_per_s * args.times)).await?;
    let accepts = rides.iter().zip(1..).map(async |(ride, turn)| {
        sleep(duration * turn / (u32::from(ACCEPTS) + 1)).await;
        let sent = Instant::now();
        (ride.accept().await.is_ok(), sent.elapsed().as_secs_f64() * 1e3)
    });
    let (flood, accepts) = tokio::join!(flood, join_all(accepts));
    let after = ready(target, kind, few, duration / 3, Some(capacity_per_s / 2.0)).await?.await;
    Ok(Row {
        kind,
        capacity_per_s,
        flood,
        accepts_failed: accepts.iter().filter(|(accepted, _)| !accepted).count(),
        accept_max_ms: accepts.iter().map(|(_, ms)| *ms).fold(0.0, f64::max),
        after,
        before_mib,
        peak_mib: memory.peak()?,
        after_mib: memory.now()?,
    })
}

/// Connects the callers of a phase, which begins when it is awaited.
async fn ready(
    target: &Target<'_>,
    kind: Kind,
    lanes: usize,
    duration: Duration,
    rate: Option<f64>,
) -> Result<impl Future<Output = Phase> + use<>> {
    let waits = Arc::default();
    let flooders = target.flooders(kind, lanes, &waits).await?;
    Ok(async move {
        let Timing { outcome: Outcome { ops, mut errors }, elapsed, .. } =
            runner::run(flooders, Schedule { duration, rate, lanes, limit: None }).await;
        errors.remove("never_sent");
        let waits = waits.lock().expect("no lane panicked");
        Phase {
            offered_per_s: (ops + errors.values().sum::<u64>()) as f64 / elapsed.as_secs_f64(),
            served_per_s: ops as f64 / elapsed.as_secs_f64(),
            refused_by_reason: errors,
            served_p99_ms: waits.served.ms(0.99),
            refused_p99_ms: waits.refused.ms(0.99),
        }
    })
}

impl Row {
    fn misses(&self) -> Vec<String> {
        let Self { kind, flood, after, .. } = self;
        let checks = [
            (flood.refused_by_reason.contains_key("no_answer"), "some calls got no answer"),
            (flood.refused_p99_ms > Some(REFUSAL_P99_MS_MAX), "refusals were slow"),
            (self.accepts_failed > 0, "an accept failed"),
            (self.accept_max_ms > ACCEPT_MS_MAX, "an accept was slow"),
            (self.peak_mib.values().any(|mib| *mib > PEAK_MIB_MAX), "a process grew too large"),
            (after.served_per_s < after.offered_per_s * RECOVERED_MIN, "it did not recover"),
        ];
        let missed = checks.into_iter().filter(|(missed, _)| *missed);
        missed.map(|(_, what)| format!("{kind:?}: {what}")).collect()
    }

    fn text(&self) -> String {
        let share = |per_s: f64| format!("{per_s:.0} ({:.2} times)", per_s / self.capacity_per_s);
        let phase = |name: &str, it: &Phase| {
            let p99 = [it.served_p99_ms, it.refused_p99_ms].map(|ms| figure(ms, 0));
            [
                fact(&format!("{name}: offered per second"), share(it.offered_per_s)),
                fact("  served per second", share(it.served_per_s)),
                fact("  refused", breakdown(&it.refused_by_reason)),
                fact("  p99 served / refused, ms", p99.join(" / ")),
            ]
        };
        let memory = self.peak_mib.iter().map(|(name, peak)| {
            let (before, after) = (self.before_mib[name], self.after_mib[name]);
            let label = format!("MiB before / peak / after, {name}");
            fact(&label, format!("{before:.0} / {peak:.0} / {after:.0}"))
        });
        let title =
            fact(&format!("{:?} per second", self.kind), figure(Some(self.capacity_per_s), 0));
        let accepts = format!("{} of {ACCEPTS}; {:.0} ms", self.accepts_failed, self.accept_max_ms);
        let flood = phase("Flood", &self.flood).into_iter();
        let flood = flood.chain([fact("  accepts failed; slowest", accepts)]);
        table([title].into_iter().chain(flood).chain(phase("After", &self.after)).chain(memory))
    }
}

impl Report {
    /// Prints the report, and fails if a promise was not kept.
    pub fn print(&self, json: bool) -> Result<()> {
        let text = |it: &Self| it.rows.iter().map(Row::text).collect::<Vec<_>>().join("\n\n");
        crate::output::print(self, json, text)?;
        ensure!(self.misses.is_empty(), "{}", self.misses.join("; "));
        Ok(())
    }
}
