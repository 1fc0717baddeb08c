//! `bench faults`: starts a cluster of processes, breaks it under load, and watches what riders see.

mod promises;
mod report;
mod scenario;
mod traffic;
mod watch;

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use hexhail_protocol::Span;

pub use self::{
    report::{Report, Run},
    scenario::Scenario,
};
use self::{traffic::Traffic, watch::Watch};
use crate::cluster::{Cluster, Shape};

/// Calm that is watched before the fault.
const BASELINE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// What to do, each to a new cluster [default: all but promises]
    #[arg(value_enum, value_name = "SCENARIO")]
    pub scenarios: Vec<Scenario>,
    /// Drivers in all, each pinging at the cluster's cadence
    #[arg(long, value_name = "N", default_value_t = 100_000,
        value_parser = clap::value_parser!(u32).range(100..=10_000_000))]
    pub drivers: u32,
    /// How many of them have a connection of their own [default: one in 20, up to 5000]
    #[arg(long, value_name = "N")]
    pub streaming: Option<u32>,
    /// Gateways to start
    #[arg(long, value_name = "N", default_value_t = 2,
        value_parser = clap::value_parser!(u8).range(1..=16))]
    pub gateways: u8,
    /// How long kill is watched, and how long saturate and store-down last
    #[arg(long, default_value = "12s", value_parser = crate::load::duration)]
    pub duration: Span,
    /// Picks the city, and the faults of promises
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    #[command(flatten)]
    pub promises: promises::Args,
}

/// `exe` is the `hexhail` binary, and `sets` are settings for it, each as `key=value`.
pub async fn run(exe: &Path, sets: &[String], args: &Args, json: bool) -> Result<()> {
    if args.scenarios.contains(&Scenario::Promises) {
        ensure!(args.scenarios.len() == 1, "promises has a report of its own: run it alone");
        return promises::run(exe, sets, args, json).await;
    }
    let streaming = args.streaming.unwrap_or((args.drivers / 20).min(5000));
    ensure!(streaming <= args.drivers, "--streaming cannot be more than --drivers");
    let chosen = if args.scenarios.is_empty() { &Scenario::WATCHED[..] } else { &args.scenarios };
    let mut scenarios = Vec::new();
    for &scenario in chosen {
        scenarios.push(run_one(exe, sets, args, streaming, scenario).await?);
    }
    Report { drivers: args.drivers, streaming, scenarios }.print(json)
}

async fn run_one(
    exe: &Path,
    sets: &[String],
    args: &Args,
    streaming: u32,
    scenario: Scenario,
) -> Result<Run> {
    eprintln!("Running {scenario} with {} drivers.", args.drivers);
    let mut settings = sets.to_vec();
    settings.push(traffic::tags_setting());
    if scenario.is_planned() {
        // So that drivers who never ping again stay, and only a handoff can keep them.
        settings.push("location.stale_after=1h".to_owned());
    }
    let standby = if scenario == Scenario::Resize { 3 } else { 0 };
    let shape = Shape { workers: 3, standby, gateways: args.gateways.into(), stores: 1, settings };
    let mut cluster = Cluster::start(exe, &shape).await?;
    let ops = cluster.client()?;
    let quiet = if scenario.is_planned() { (args.drivers - streaming) / 10 } else { 0 };
    let traffic = Traffic::start(&ops, args, streaming, quiet).await?;
    let everyone = || async {
        let ring = ops.ring_status().await.ok()?;
        let present: u64 = ring.workers.iter().map(|worker| worker.drivers).sum();
        (present >= args.drivers.into()).then_some(())
    };
    cluster.until("every driver to ping", everyone).await?;
    let victims = match scenario {
        Scenario::Kill => traffic.probes_of(&ops, scenario::VICTIM).await?,
        _ => Default::default(),
    };

    let watch = Watch::start(&ops, &traffic, victims).await?;
    tokio::time::sleep(BASELINE).await;
    let fault_at = tokio::time::Instant::now();
    let effects = scenario.apply(&mut cluster, args).await?;
    cluster.check_alive()?;
    let seen = watch.stop().await;
    Ok(Run::new(scenario, fault_at, effects, &seen, traffic.stop().await?))
}
