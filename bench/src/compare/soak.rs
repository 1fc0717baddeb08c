//! Pings and nearby together at a steady rate, on a cluster with its default settings.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{
    Plan,
    meter::Meter,
    ours::{PINGS, Server},
    report::{MemorySample, Report, Topic},
    trial::{Calls, Trial},
};

const DURATION: Duration = Duration::from_secs(300);
/// Every driver pings every 4 s: 250,000 a second from a million.
const PINGS_PER_DRIVER_S: f64 = 0.25;
const PINGS_PER_QUERY: f64 = 50.0;
const SAMPLES: u32 = 20;
/// Reading a process's memory holds it up a little.
const SAMPLE_GAP_MIN: Duration = Duration::from_secs(1);

/// Each call carries what falls due in a millisecond.
fn steady(rate: f64) -> Calls {
    Calls { lanes: 32, size: ((rate / 1000.0).ceil() as usize).min(PINGS.size), rate: Some(rate) }
}

pub async fn run(plan: &Plan, report: &mut Report) -> Result<()> {
    let duration = plan.duration.unwrap_or(DURATION);
    let server = Server::start(plan, 3, &[]).await?;
    // Riders are served by another back end than the one that reports the fleet.
    let (fleet, mut riders) = (server.link().await?, server.link().await?);
    let rate = f64::from(plan.work.drivers) * PINGS_PER_DRIVER_S;
    let (pings, queries) = (steady(rate), steady(rate / PINGS_PER_QUERY));
    let trial = Trial::new(&plan.work, server.all.clone(), duration)?;
    trial.load(fleet.clones(), PINGS).await?;
    // This also opens the riders' connection.
    plan.work.check(&mut riders, &trial.cars, &plan.work.riders).await?;
    let both = async {
        tokio::try_join!(
            trial.time_pings(trial.cars.len(), fleet.clones(), pings),
            trial.time_nearest(riders.clones(), queries, &plan.work.riders),
        )
    };
    let ((pinged, cars), mut asked) = tokio::select! {
        both = both => both?,
        Err(error) = sample(&server.all, duration / SAMPLES, &mut report.soak_memory) => {
            return Err(error);
        }
    };
    // The CPU time is that of both loads, and stands once.
    if let Some(speed) = &mut asked.speed {
        (speed.ops_per_server_cpu_s, speed.server_cores) = (None, None);
    }
    report.add_ours(Topic::Soak, "Pings, with the CPU time of both", pinged);
    report.add_ours(Topic::Soak, "Nearby", asked);
    plan.work.check(&mut riders, &cars, &plan.work.riders).await
}

async fn sample(
    meter: &Meter,
    every: Duration,
    samples: &mut Vec<MemorySample>,
) -> Result<Infallible> {
    let start = Instant::now();
    loop {
        let at_s = start.elapsed().as_secs_f64();
        samples.push(MemorySample { at_s, resident_bytes: meter.resident_bytes()? });
        tokio::time::sleep(every.max(SAMPLE_GAP_MIN)).await;
    }
}
