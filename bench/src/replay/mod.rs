//! `bench replay`: plays a CSV of real fixes through a gateway.

mod check;
mod script;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use hexhail_client::{Client, Feed};
use hexhail_protocol::{
    Point, Span, Timestamp,
    auth::Role,
    nearby::{LIMIT_MAX, Nearby},
    ping::{FleetPing, Ping, Verdict},
};
use indicatif::ProgressBar;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};

use self::check::Checker;
pub use self::{check::Agreement, script::Recording};
use crate::{
    load::{Limit, Outcome, Pace, positive},
    output::{breakdown, fact, table},
    session::{BATCH, caller, stale_after},
};

const CHECK_EVERY: Duration = Duration::from_millis(250);
/// Fixes are dated this far back, since the cluster takes a date ahead of its clock as now.
const BACKDATE: Span = Span::from_secs(1);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// A CSV file with columns for the driver's id, the time, the latitude and the longitude
    pub file: PathBuf,
    /// How many times faster than real time to play it
    #[arg(long, value_name = "N", default_value_t = 1.0, value_parser = positive)]
    pub speed: f64,
    /// Verify throughout that nearby agrees with a plain scan of the accepted fixes
    #[arg(long)]
    pub check: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub rows: u64,
    pub drivers: usize,
    pub applied: u64,
    /// Rows by the cluster's reason, or `unreadable`.
    pub refused: BTreeMap<String, u64>,
    pub duration_s: f64,
    pub check: Option<Agreement>,
}

pub async fn run(ops: &Client, args: &Args) -> Result<Report> {
    let recording = Recording::read(&args.file)?;
    let Recording { ids, fixes, unreadable, complaint } = &recording;
    if let Some(complaint) = complaint {
        eprintln!("Rows that cannot be read: {unreadable}. The first is {complaint}.");
    }
    let settings = ops.config().await?.settings;
    let (dues, stale_after) = (recording.schedule(args.speed, &settings)?, stale_after(&settings));
    let minutes = dues.last().map_or(0.0, |last| last.secs() / 60.0);
    if minutes > 2.0 {
        let faster = (args.speed * minutes).ceil();
        eprintln!("This will take {minutes:.0} minutes; with --speed {faster} it takes about one.");
    }
    let feed = caller(ops, Role::Fleet, "replay").await?.feed();
    outwait_leftovers(&feed, &recording, stale_after).await?;

    let mut checker = args.check.then(|| Checker::new(&settings)).transpose()?;
    let mut outcome = Outcome::default();
    outcome.fail("unreadable", *unreadable);
    let (start, dawn) = (Instant::now(), Timestamp::now() - BACKDATE.min(stale_after / 4));
    let mut paces = vec![Pace::new(Limit::of_a_driver(&settings), start); ids.len()];
    let progress = ProgressBar::new(fixes.len() as u64);
    let (mut next, mut checked) = (0, start);
    while let Some(first) = fixes.get(next) {
        let wait = paces[first.driver].wait(Instant::now());
        let ready = (start + dues[next].duration()).max(Instant::now() + wait);
        if ready > Instant::now() {
            sleep_until(ready).await;
        }
        // One call at a time, and a driver once in it, keeps each driver's order and pace.
        let (now, mut drivers) = (Instant::now(), BTreeSet::new());
        let batch = (next..fixes.len()).take(BATCH).take_while(|&n| {
            let is_due = start + dues[n].duration() <= now;
            is_due && paces[fixes[n].driver].wait(now).is_zero() && drivers.insert(fixes[n].driver)
        });
        let batch = next..next + batch.count();
        let entry = |n: usize| {
            FleetPing::new(
                &ids[fixes[n].driver],
                Ping { at: Some(dawn + dues[n]), ..fixes[n].ping },
            )
        };
        let receipt = feed.pings(batch.clone().map(entry).collect()).await?;
        ensure!(
            receipt.rejected.iter().all(|refused| refused.reason != Verdict::Stale),
            "fixes arrived stale, so the replay is falling behind or this machine's clock is \
             behind the cluster's: lower --speed, or raise location.stale_after"
        );
        let refused: BTreeSet<_> =
            receipt.rejected.iter().map(|r| next + r.index as usize).collect();
        outcome.receipt(&Ok(receipt), batch.len());
        drivers.into_iter().for_each(|driver| paces[driver].spend(Instant::now()));
        next = batch.end;
        progress.set_position(next as u64);

        let Some(checker) = &mut checker else { continue };
        for n in batch.filter(|n| !refused.contains(n)) {
            let point = Point::new(fixes[n].ping.lat, fixes[n].ping.lng)?;
            checker.accept(&ids[fixes[n].driver], point, dawn + dues[n]);
        }
        if checked.elapsed() >= CHECK_EVERY || next == fixes.len() {
            checker.round(&feed).await?;
            checked = Instant::now();
        }
    }
    progress.finish_and_clear();
    Ok(Report {
        rows: fixes.len() as u64 + unreadable,
        drivers: ids.len(),
        applied: outcome.ops,
        refused: outcome.errors,
        duration_s: start.elapsed().as_secs_f64(),
        check: checker.map(|checker| checker.agreement),
    })
}

/// An earlier replay leaves its drivers at their last fixes, from where a first fix is a teleport.
async fn outwait_leftovers(feed: &Feed, recording: &Recording, stale_after: Span) -> Result<()> {
    let mut seen = BTreeSet::new();
    let last_fixes = recording.fixes.iter().rev().filter(|fix| seen.insert(fix.driver));
    let places = last_fixes.filter_map(|fix| fix.point()).take(20);
    let queries =
        places.map(|at| Nearby { radius_m: 0.0, limit: LIMIT_MAX.into(), ..Nearby::around(at) });
    let answers = feed.nearby(queries.collect()).await?;
    let ours: BTreeSet<_> = recording.ids.iter().map(String::as_str).collect();
    let listed = answers.iter().flatten().flat_map(|answer| &answer.drivers);
    let youngest =
        listed.filter(|driver| ours.contains(driver.id.as_str())).map(|d| d.age_ms).min();
    if let Some(age_ms) = youngest {
        let wait = Span::from_secs(stale_after.ms().saturating_sub(age_ms.into()) / 1000 + 1);
        ensure!(
            wait <= Span::from_secs(60),
            "an earlier replay's drivers stay on the map for another {wait}, and would make this \
             one's teleport: lower location.stale_after, or restart the cluster"
        );
        eprintln!("Waiting {wait} for an earlier replay's drivers to go stale.");
        sleep(wait.duration()).await;
    }
    Ok(())
}

impl Report {
    /// Prints the report, and fails if the check did.
    pub fn print(&self, json: bool) -> Result<()> {
        crate::output::print(self, json, Self::text)?;
        let Some(Agreement { queries, mismatches, .. }) = self.check else { return Ok(()) };
        ensure!(
            queries > 0,
            "nothing was checked: every answer was partial, or no accepted fix is in the first market"
        );
        ensure!(mismatches == 0, "{mismatches} of {queries} answers differ from a plain scan");
        Ok(())
    }

    fn text(&self) -> String {
        let check = self.check.map(|Agreement { queries, mismatches, partial, .. }| {
            let counts =
                format!("{} of {queries}, besides {partial} partial", queries - mismatches);
            fact("Answers like a plain scan", counts)
        });
        let facts = [
            fact("Rows", self.rows),
            fact("Drivers", self.drivers),
            fact("Applied", self.applied),
            fact("Refused", breakdown(&self.refused)),
            fact("Took, s", format!("{:.1}", self.duration_s)),
        ];
        table(facts.into_iter().chain(check))
    }
}
