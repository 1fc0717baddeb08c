//! `bench pings` and `bench nearby`, and the parts that any timed load is made of.

pub mod nearby;
mod pace;
pub mod pings;
pub mod runner;
mod tally;

use std::ops::Deref;

use anyhow::Result;
use hexhail_client::{Client, Transport};
use hexhail_protocol::{Span, link::usage};
use serde::Serialize;

use self::runner::{Caller, Schedule, Timing};
pub use self::{
    pace::{Limit, Pace},
    tally::{Counts, Latencies, Outcome},
};
use crate::{
    fleet::Car,
    output::{breakdown, fact, figure, figures, table},
    session::{Depot, Footprint, PIPELINE},
};

const DRIVERS_MAX: i64 = 100_000_000;

/// The flags that every timed load takes.
#[derive(Clone, Debug, clap::Args)]
pub struct Load {
    /// Drivers to load before timing [default: 1000000, or 5000 for trips or own connections]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=DRIVERS_MAX))]
    pub drivers: Option<u32>,
    /// How long to time
    #[arg(long, default_value = "10s", value_parser = duration)]
    pub duration: Span,
    /// Picks the city and its traffic
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub seed: u64,
    /// Operations a second, sent whatever the cluster does [default: as fast as it goes]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub rate: Option<f64>,
    /// The interface to go through
    #[arg(long, value_enum, default_value_t = Via::Feed)]
    pub via: Via,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// One batched, pipelined QUIC connection, as a back end has
    Feed,
    /// A QUIC connection for each phone
    Quic,
    /// A WebSocket for each phone
    Ws,
    /// An HTTP connection for each phone
    Http,
}

impl Via {
    /// Of those that keep a stream open for each phone.
    pub fn transport(self) -> Option<Transport> {
        match self {
            Self::Quic => Some(Transport::Quic),
            Self::Ws => Some(Transport::WebSocket),
            Self::Feed | Self::Http => None,
        }
    }
}

pub(crate) fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.001..=1e9).contains(number));
    number.ok_or("expected a number from 0.001 to 1000000000")
}

pub(crate) fn duration(text: &str) -> Result<Span> {
    let span = text.parse()?;
    let valid = (Span::from_ms(1)..=Span::from_secs(86_400)).contains(&span);
    anyhow::ensure!(valid, "expected 1ms to 24h");
    Ok(span)
}

/// Operations in one call of the feed: at a given rate, what falls due in a millisecond.
pub fn batch(rate: Option<f64>, most: usize) -> usize {
    rate.map_or(most, |rate| ((rate / 1000.0).ceil() as usize).clamp(1, most))
}

impl Load {
    fn schedule(&self, limit: Option<Limit>) -> Schedule {
        let lanes = if self.via == Via::Feed && self.rate.is_none() { PIPELINE } else { 32 };
        Schedule { duration: self.duration.duration(), rate: self.rate, lanes, limit }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub via: Via,
    pub drivers: u32,
    pub duration_s: f64,
    /// An operation is an applied ping, or a complete answer.
    #[serde(flatten)]
    pub counts: Counts,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
    /// Of the gateway, the workers and the store together.
    pub server_cpu_s: Option<f64>,
    pub ops_per_server_cpu_s: Option<f64>,
    pub generator_cpu_s: f64,
    /// What loading the drivers added to the workers' processes.
    pub resident_bytes_per_driver: Option<f64>,
    /// The setting that held the load back, if one did.
    pub limited_by: Option<&'static str>,
}

impl Deref for Report {
    type Target = Counts;

    fn deref(&self) -> &Counts {
        &self.counts
    }
}

/// A cluster with one run's drivers on it.
pub(crate) struct Stage<'a> {
    ops: &'a Client,
    via: Via,
    drivers: u32,
    bytes_per_driver: Option<f64>,
}

impl<'a> Stage<'a> {
    pub async fn load(ops: &'a Client, via: Via, depot: &Depot, cars: &[Car]) -> Result<Self> {
        let empty = Footprint::of(ops).await?;
        depot.load(cars).await?;
        let bytes = Footprint::of(ops).await?.worker_bytes_since(&empty);
        let bytes_per_driver = bytes.map(|bytes| bytes as f64 / cars.len() as f64);
        Ok(Self { ops, via, drivers: cars.len() as u32, bytes_per_driver })
    }

    pub async fn time(&self, callers: Vec<impl Caller>, schedule: Schedule) -> Result<Report> {
        let (before, ours) = (Footprint::of(self.ops).await?, usage());
        let Timing { outcome, latencies, elapsed, held_back } =
            runner::run(callers, schedule).await;
        let generator_cpu_s = usage().cpu_s - ours.cpu_s;
        let after = Footprint::of(self.ops).await.ok();
        let server_cpu_s = after.and_then(|after| after.cpu_s_since(&before));
        Ok(Report {
            via: self.via,
            drivers: self.drivers,
            duration_s: elapsed.as_secs_f64(),

            p50_ms: latencies.ms(0.5),
            p99_ms: latencies.ms(0.99),
            max_ms: latencies.ms(1.0),
            server_cpu_s,
            ops_per_server_cpu_s: server_cpu_s.map(|cpu_s| outcome.ops as f64 / cpu_s),
            generator_cpu_s,
            resident_bytes_per_driver: self.bytes_per_driver,
            limited_by: schedule.limit.filter(|_| held_back).map(|limit| limit.setting),
            counts: Counts::new(outcome, elapsed.as_secs_f64()),
        })
    }
}

impl Report {
    /// Prints the report, and fails if nothing succeeded.
    pub fn print(&self, json: bool) -> Result<()> {
        crate::output::print(self, json, Self::text)?;
        if let Some(setting) = self.limited_by {
            eprintln!(
                "The load was held to the cluster's limit for one caller, so this is not the \
                 cluster's top speed: raise {setting}, or use more callers."
            );
        }
        self.require_success()
    }

    fn text(&self) -> String {
        table([
            fact("Drivers", self.drivers),
            fact("Operations", format!("{} in {:.1} s", self.ops, self.duration_s)),
            fact("Errors", breakdown(&self.errors_by_reason)),
            fact("Per second", figure(Some(self.ops_per_s), 0)),
            fact("Per server CPU-second", figure(self.ops_per_server_cpu_s, 0)),
            fact("p50 / p99 / max, ms", figures(&[self.p50_ms, self.p99_ms, self.max_ms], 2)),
            fact("Server CPU, s", figure(self.server_cpu_s, 2)),
            fact("Generator CPU, s", figure(Some(self.generator_cpu_s), 2)),
            fact("Resident bytes per driver", figure(self.resident_bytes_per_driver, 0)),
        ])
    }
}
