//! Pings and nearby together at a steady rate, on a cluster with its default settings.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::Instant;

use super::{
    Plan,
    meter::Meter,
    ours::{PINGS, Server},
    report::{Figures, MemorySample, Report, Topic},
    trial::{Calls, Trial},
};
use crate::{load, output::breakdown};

const DURATION: Duration = Duration::from_secs(300);
/// Every driver pings every 4 s: 250,000 a second from a million.
const PINGS_PER_DRIVER_S: f64 = 0.25;
const PINGS_PER_QUERY: f64 = 50.0;
const SAMPLES: u32 = 20;
/// Reading a process's memory holds it up a little.
const SAMPLE_GAP_MIN: Duration = Duration::from_secs(1);

fn steady(rate: f64) -> Calls {
    Calls { lanes: 32, size: load::batch(Some(rate), PINGS.size), rate: Some(rate) }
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
    let verdict = kept_up("pings", &pinged).and(kept_up("queries", &asked));
    report.add_ours(Topic::Soak, "Pings, with the CPU time of both", pinged);
    report.add_ours(Topic::Soak, "Nearby", asked);
    verdict?;
    plan.work.check(&mut riders, &cars, &plan.work.riders).await
}

/// A load that falls behind its rate has errors too, as `never_sent`.
fn kept_up(what: &str, figures: &Figures) -> Result<()> {
    let Some(speed) = &figures.speed else { return Ok(()) };
    let errors = &speed.counts.errors_by_reason;
    ensure!(errors.is_empty(), "{what} failed or fell behind their rate: {}", breakdown(errors));
    Ok(())
}

async fn sample(meter: &Meter, every: Duration, samples: &mut Vec<MemorySample>) -> Result<!> {
    let start = Instant::now();
    loop {
        let at_s = start.elapsed().as_secs_f64();
        samples.push(MemorySample { at_s, resident_bytes: meter.resident_bytes()? });
        tokio::time::sleep(every.max(SAMPLE_GAP_MIN)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::{super::report::Speed, *};

    #[test]
    fn one_operation_that_was_not_served_fails_the_soak() {
        let verdict = |missed| {
            let mut outcome = load::Outcome { ops: 1_000_000, ..Default::default() };
            outcome.fail("never_sent", missed);
            kept_up("pings", &Speed::new(outcome, 1, 1.0, None, [None; 3]).into())
        };
        assert!(verdict(0).is_ok() && verdict(1).is_err());
    }
}
