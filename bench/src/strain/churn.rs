//! `bench churn`: drivers come and go, none twice, while each process's memory is sampled.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};
use hexhail_client::{Client, Error, Transport};
use hexhail_protocol::{
    Span,
    auth::Role,
    ping::{Duty, FleetPing, Ping},
    public::{Down, Up},
};
use serde::Serialize;
use tokio::time::{Instant, sleep_until};

use super::{memory::Memory, ride::Ride};
use crate::{
    fleet::Random,
    load::{
        self, Outcome,
        runner::{self, Caller, Schedule},
    },
    output::{breakdown, table},
    session::{Depot, caller},
};

const SAMPLES: u32 = 120;
const PINGS_PER_CALL: u64 = 100;
/// From the second quarter of a run to the last. The first is for caches to fill.
const GROWTH_MAX: f64 = 0.1;
/// What the allocator alone moves a small process by.
const NOISE_MIB: f64 = 4.0;

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// How long to run
    #[arg(long, default_value = "30m", value_parser = load::duration)]
    pub duration: Span,
    /// New drivers a second that a fleet reports once
    #[arg(long, value_name = "N", default_value_t = 5000.0, value_parser = load::positive)]
    pub feed: f64,
    /// New drivers a second who connect by QUIC or WebSocket, ping and hang up
    #[arg(long, value_name = "N", default_value_t = 200.0, value_parser = load::positive)]
    pub phones: f64,
    /// New drivers a second who give a new rider one ride
    #[arg(long, value_name = "N", default_value_t = 25.0, value_parser = load::positive)]
    pub rides: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Way {
    Feed,
    Phones,
    Rides,
}

#[derive(Clone, Debug, Serialize)]
pub struct Traffic {
    pub ops: u64,
    pub errors_by_reason: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Curve {
    pub samples_mib: Vec<f64>,
    /// The median of each quarter of the run.
    pub quarters_mib: [f64; 4],
    pub flat: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub drivers: BTreeMap<Way, Traffic>,
    pub memory: BTreeMap<String, Curve>,
}

pub async fn run(exe: &Path, sets: &[String], args: &Args) -> Result<Report> {
    let mut cluster = super::start(exe, &[], sets).await?;
    let report = churn(&cluster.client()?, args).await;
    cluster.check_alive().and(report)
}

async fn churn(ops: &Client, args: &Args) -> Result<Report> {
    let depot = &Depot::open(ops, &ops.config().await?.settings, 1).await?;
    let (memory, duration) = (Memory::of(ops).await?, args.duration.duration());
    let traffic = async |way, rate, lanes: u8| {
        let newcomers = (0..lanes).map(|lane| {
            let random = depot.city.random((way as u64) << 8 | u64::from(lane));
            Newcomers { ops: ops.clone(), depot: depot.clone(), way, lane, random }
        });
        let schedule = Schedule { duration, rate: Some(rate), lanes: lanes.into(), limit: None };
        let Outcome { ops, errors } = runner::run(newcomers.collect(), schedule).await.outcome;
        (way, Traffic { ops, errors_by_reason: errors })
    };
    let sample = async {
        let (start, mut curves) = (Instant::now(), BTreeMap::<_, Vec<_>>::new());
        for number in 1..=SAMPLES {
            sleep_until(start + duration * number / SAMPLES).await;
            memory.now()?.into_iter().for_each(|(of, mib)| curves.entry(of).or_default().push(mib));
        }
        anyhow::Ok(curves)
    };
    let (feed, phones, rides, curves) = tokio::join!(
        traffic(Way::Feed, args.feed, 8),
        traffic(Way::Phones, args.phones, 32),
        traffic(Way::Rides, args.rides, 128),
        sample,
    );
    let memory = curves?.into_iter().map(|(name, samples)| (name, Curve::of(samples))).collect();
    Ok(Report { drivers: [feed, phones, rides].into(), memory })
}

struct Newcomers {
    ops: Client,
    depot: Depot,
    way: Way,
    lane: u8,
    random: Random,
}

impl Caller for Newcomers {
    fn ops(&self) -> u64 {
        if self.way == Way::Feed { PINGS_PER_CALL } else { 1 }
    }

    async fn call(&mut self, turn: u64, outcome: &mut Outcome) -> bool {
        let id = format!("{:?}-{}-{turn}", self.way, self.lane);
        if let Err(error) = self.come_and_go(&id, turn, outcome).await {
            match error.downcast_ref::<Error>() {
                Some(error) => outcome.error(error, self.ops()),
                None => outcome.fail(&error.to_string(), self.ops()),
            }
        }
        true
    }
}

impl Newcomers {
    async fn come_and_go(&mut self, id: &str, turn: u64, outcome: &mut Outcome) -> Result<()> {
        // Half of them end their shift, and half just fall silent.
        let duty = if turn & 2 == 0 { Duty::Available } else { Duty::Offline };
        let mut ping = || Ping { duty, ..Ping::at_point(self.depot.city.rider(&mut self.random)) };
        match self.way {
            Way::Feed => {
                let entry = |n| FleetPing::new(&format!("{id}-{n}"), ping());
                let pings: Vec<_> = (0..PINGS_PER_CALL).map(entry).collect();
                outcome.receipt(&self.depot.feed.pings(pings).await, PINGS_PER_CALL as usize);
            }
            Way::Phones => {
                let via = if turn & 1 == 0 { Transport::Quic } else { Transport::WebSocket };
                let mut phone = caller(&self.ops, Role::Driver, id).await?.connect(via).await?;
                phone.send(&Up::Ping(ping())).await?;
                phone.send(&Up::Receipt {}).await?;
                loop {
                    match phone.receive().await? {
                        Down::Rejected { reason } => outcome.verdict(reason),
                        Down::Receipt { applied } => break outcome.ops += applied,
                        _ => {}
                    }
                }
            }
            Way::Rides => {
                let ride = Ride::offered(&self.ops, id, self.lane).await?;
                ride.accept().await?;
                ride.finish().await?;
                outcome.ops += 1;
            }
        }
        Ok(())
    }
}

impl Curve {
    fn of(samples_mib: Vec<f64>) -> Self {
        let quarters_mib = std::array::from_fn(|quarter| {
            let length = samples_mib.len() / 4;
            let mut samples = samples_mib[quarter * length..][..length].to_vec();
            *samples.select_nth_unstable_by(length / 2, f64::total_cmp).1
        });
        let [_, early, _, late] = quarters_mib;
        let flat = late - early <= (early * GROWTH_MAX).max(NOISE_MIB);
        Self { samples_mib, quarters_mib, flat }
    }
}

impl Report {
    /// Prints the report, and fails if memory grew or the run had too little load to tell.
    pub fn print(&self, json: bool) -> Result<()> {
        crate::output::print(self, json, Self::text)?;
        for (way, Traffic { ops, errors_by_reason }) in &self.drivers {
            let failed: u64 = errors_by_reason.values().sum();
            ensure!(*ops > 9 * failed, "{way:?}: over a tenth failed, so the run proves nothing");
        }
        let grown = self.memory.iter().filter(|(_, curve)| !curve.flat);
        let grown: Vec<_> = grown.map(|(name, _)| name.as_str()).collect();
        ensure!(grown.is_empty(), "memory did not stay flat in: {}", grown.join(", "));
        Ok(())
    }

    fn text(&self) -> String {
        let drivers = self.drivers.iter().map(|(way, it)| {
            [format!("{way:?}"), it.ops.to_string(), breakdown(&it.errors_by_reason)]
        });
        let memory = self.memory.iter().map(|(name, curve)| {
            let quarters = curve.quarters_mib.map(|mib| format!("{mib:.1}")).join(" / ");
            [name.clone(), quarters, if curve.flat { "flat" } else { "grew" }.into()]
        });
        let head = |names: [&str; 3]| std::iter::once(names.map(String::from));
        let drivers = table(head(["", "New drivers", "Errors"]).chain(drivers));
        format!("{drivers}\n\n{}", table(head(["", "MiB in each quarter", ""]).chain(memory)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_that_fills_or_a_spike_is_flat_and_a_leak_is_not() {
        let is_flat = |mib: fn(f64) -> f64| {
            Curve::of((0..SAMPLES).map(|sample| mib(sample.into())).collect()).flat
        };
        assert!(is_flat(|sample| 20.0 + 3.0 * sample.min(30.0)));
        assert!(is_flat(|sample| if sample == 110.0 { 500.0 } else { 50.0 }));
        assert!(!is_flat(|sample| 100.0 + sample / 4.0));
    }
}
