//! What a fault run saw, and which promises it found broken.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;
use tokio::time::Instant;

use super::{
    Scenario,
    scenario::{Effects, Step},
    traffic::{Audit, Kind},
    watch::{Look, Share},
};
use crate::{
    load::{Latencies, Outcome},
    output::{breakdown, fact, figure, table},
};

const INTERVAL_S: f64 = 0.5;
/// A longer run gets longer intervals.
const INTERVALS_MAX: f64 = 60.0;

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub drivers: u32,
    pub streaming: u32,
    pub scenarios: Vec<Run>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Run {
    pub scenario: Scenario,
    /// Empty when every promise held.
    pub broken: Vec<String>,
    /// From the kill until 99% of the dead worker's drivers are visible again, and stay so.
    pub timer_recovery_s: Option<f64>,
    pub streaming_recovery_s: Option<f64>,
    pub steps: Vec<Step>,
    pub evictions: Option<u64>,
    pub nearby_calls: u64,
    pub nearby_failed: BTreeMap<String, u64>,
    pub partial_answers: u64,
    /// In answers that did not say `partial`.
    pub missing: u64,
    pub doubled: u64,
    /// Drivers found at a place older than their last acknowledged ping, or at the end not at all.
    pub pings_lost: u64,
    pub pings_applied: u64,
    pub pings_refused: BTreeMap<String, u64>,
    pub timeline: Vec<Interval>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Interval {
    /// Its start, from the fault.
    pub t_s: f64,
    /// The least share in any answer, from 0 to 1.
    pub timer_visible: Option<f64>,
    pub streaming_visible: Option<f64>,
    pub quiet_visible: Option<f64>,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub partial: u64,
    pub failed: u64,
}

fn partial_answers(looks: &[Look]) -> u64 {
    looks.iter().filter(|look| look.partial == Ok(true)).count() as u64
}

impl Interval {
    fn new(t_s: f64, looks: &[Look]) -> Self {
        let visible = |kind| {
            let counts = looks.iter().filter_map(|look| look.census).filter(|it| it.kind == kind);
            counts.map(|it| it.probes.visible as f64 / it.probes.of as f64).reduce(f64::min)
        };
        let mut latencies = Latencies::default();
        for look in looks.iter().filter(|look| look.census.is_none()) {
            latencies.record(look.answered - look.asked, 1);
        }
        Self {
            t_s,
            timer_visible: visible(Kind::Timer),
            streaming_visible: visible(Kind::Streaming),
            quiet_visible: visible(Kind::Quiet),
            p50_ms: latencies.ms(0.5),
            p99_ms: latencies.ms(0.99),
            partial: partial_answers(looks),
            failed: looks.iter().filter(|look| look.partial.is_err()).count() as u64,
        }
    }
}

fn timeline(looks: &[Look], fault_at: Instant) -> Vec<Interval> {
    let since =
        |look: &Look| (look.asked - fault_at).as_secs_f64() - (fault_at - look.asked).as_secs_f64();
    let intervals = looks.last().map_or(0.0, since) / INTERVAL_S;
    let length_s = INTERVAL_S * (intervals / INTERVALS_MAX).ceil().max(1.0);
    let start = |look: &Look| (since(look) / length_s).floor() * length_s;
    let intervals = looks.chunk_by(|a, b| start(a) == start(b));
    intervals.map(|looks| Interval::new(start(&looks[0]), looks)).collect()
}

/// `None` if no such driver was lost, and `Some(None)` if they never came back.
fn recovery_s(looks: &[Look], kind: Kind, fault_at: Instant) -> Option<Option<f64>> {
    let counts = looks.iter().filter(|look| look.asked >= fault_at).filter_map(|look| {
        let census = look.census.filter(|census| census.kind == kind && census.victims.of > 0)?;
        Some((look.answered, census.victims))
    });
    let mut counts = counts.rev().peekable();
    counts.peek()?;
    let well = counts.take_while(|(_, Share { visible, of })| visible * 100 >= of * 99);
    Some(well.map(|(answered, _)| (answered - fault_at).as_secs_f64()).reduce(f64::min))
}

impl Run {
    pub(super) fn new(
        scenario: Scenario,
        fault_at: Instant,
        Effects { steps, evictions }: Effects,
        looks: &[Look],
        Audit { pings, misplaced }: Audit,
    ) -> Self {
        let mut calls = Outcome::default();
        looks.iter().filter_map(|look| look.partial.as_ref().err()).for_each(|e| calls.error(e, 1));
        let whole =
            looks.iter().filter(|look| look.partial == Ok(false)).filter_map(|it| it.census);
        let missing = whole.clone().map(|census| census.probes.of - census.probes.visible).sum();
        let pings_lost = misplaced + whole.map(|census| census.outdated).sum::<u64>();
        let doubled = looks.iter().map(|look| look.doubled).sum();
        let partial_answers = partial_answers(looks);
        let recoveries =
            [Kind::Timer, Kind::Streaming].map(|kind| recovery_s(looks, kind, fault_at));
        // A dead or starved worker misses the deadline, and then `partial` is the truth.
        let may_be_partial = matches!(scenario, Scenario::Kill | Scenario::Saturate);
        let faults = [
            (calls.error_count(), "nearby calls failed"),
            (if may_be_partial { 0 } else { partial_answers }, "answers were partial"),
            (missing, "drivers were missing from answers that did not say partial"),
            (doubled, "drivers were listed twice"),
            (pings_lost, "acknowledged pings were lost"),
            (pings.error_count(), "pings were refused"),
            (evictions.unwrap_or(0), "changes of the ring were not asked for"),
            (
                recoveries.iter().filter(|it| **it == Some(None)).count() as u64,
                "kinds of driver were not back within --duration",
            ),
        ];
        let broken = faults.iter().filter(|(count, _)| *count > 0);
        Self {
            scenario,
            broken: broken.map(|(count, what)| format!("{what} ({count})")).collect(),
            timer_recovery_s: recoveries[0].flatten(),
            streaming_recovery_s: recoveries[1].flatten(),
            steps,
            evictions,
            nearby_calls: looks.len() as u64,
            nearby_failed: calls.errors,
            partial_answers,
            missing,
            doubled,
            pings_lost,
            pings_applied: pings.ops,
            pings_refused: pings.errors,
            timeline: timeline(looks, fault_at),
        }
    }

    fn text(&self) -> String {
        let percent = |share: Option<f64>| figure(share.map(|share| share * 100.0), 1);
        let header = [
            "t, s",
            "timer, %",
            "streaming, %",
            "quiet, %",
            "p50, ms",
            "p99, ms",
            "partial",
            "failed",
        ];
        let rows = self.timeline.iter().map(|it| {
            [
                figure(Some(it.t_s), 1),
                percent(it.timer_visible),
                percent(it.streaming_visible),
                percent(it.quiet_visible),
                figure(it.p50_ms, 1),
                figure(it.p99_ms, 1),
                it.partial.to_string(),
                it.failed.to_string(),
            ]
        });
        let recoveries =
            [("timer", self.timer_recovery_s), ("streaming", self.streaming_recovery_s)];
        let recoveries = recoveries.into_iter().filter_map(|(kind, seconds)| {
            Some(fact(&format!("99% of {kind} drivers back"), format!("{:.2} s", seconds?)))
        });
        let steps = self.steps.iter().map(|Step { name, took_s, moved, least_possible }| {
            let shares = moved.map(|_| {
                format!(
                    ", moving {}% (least possible {}%)",
                    percent(*moved),
                    percent(*least_possible)
                )
            });
            fact(name, format!("{took_s:.2} s{}", shares.unwrap_or_default()))
        });
        let counts = [
            fact("Nearby calls", self.nearby_calls),
            fact("Failed", breakdown(&self.nearby_failed)),
            fact("Partial", self.partial_answers),
            fact("Drivers missing", self.missing),
            fact("Drivers doubled", self.doubled),
            fact("Pings refused", breakdown(&self.pings_refused)),
            fact("Pings lost", self.pings_lost),
        ];
        let evictions = self.evictions.map(|count| fact("Evictions", count));
        let timeline = table([header.map(String::from)].into_iter().chain(rows));
        let facts = table(recoveries.chain(steps).chain(evictions).chain(counts));
        format!("{}: drivers visible, and nearby's latency\n\n{timeline}\n\n{facts}", self.scenario)
    }
}

impl Report {
    /// Prints the report, and fails if a promise was broken.
    pub fn print(&self, json: bool) -> Result<()> {
        let text = |it: &Self| it.scenarios.iter().map(Run::text).collect::<Vec<_>>().join("\n\n");
        crate::output::print(self, json, text)?;
        let broken = self.scenarios.iter().filter(|run| !run.broken.is_empty());
        let broken: Vec<_> =
            broken.map(|run| format!("{}: {}", run.scenario, run.broken.join(", "))).collect();
        ensure!(broken.is_empty(), "promises were broken. {}", broken.join("; "));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::watch::Census, *};

    /// One census a second after the fault, each as how many of 100 are visible and `partial`.
    fn run(scenario: Scenario, counts: &[(u64, bool)]) -> Run {
        let fault_at = Instant::now();
        let look = |(second, &(visible, partial))| {
            let (asked, probes) =
                (fault_at + Duration::from_secs(second), Share { visible, of: 100 });
            let victims = if scenario == Scenario::Kill { probes } else { Share::default() };
            let census = Some(Census { kind: Kind::Timer, probes, victims, outdated: 0 });
            Look { asked, answered: asked, partial: Ok(partial), doubled: 0, census }
        };
        let looks: Vec<_> = (1..).zip(counts).map(look).collect();
        let audit = Audit { pings: Outcome::default(), misplaced: 0 };
        Run::new(scenario, fault_at, Effects::default(), &looks, audit)
    }

    #[test]
    fn recovery_counts_from_when_drivers_are_back_for_good() {
        let healed =
            run(Scenario::Kill, &[(100, false), (0, true), (98, true), (99, true), (100, false)]);
        assert_eq!((healed.timer_recovery_s, healed.broken.len()), (Some(4.0), 0));
        assert_eq!(run(Scenario::Kill, &[(0, true), (50, true)]).broken.len(), 1);
    }

    #[test]
    fn a_gap_must_be_owned_up_to_and_a_planned_change_may_have_none() {
        let silent_gap = run(Scenario::Kill, &[(97, false), (100, false)]);
        assert_eq!(
            silent_gap.broken,
            ["drivers were missing from answers that did not say partial (3)"]
        );
        assert_eq!(run(Scenario::Resize, &[(100, true)]).broken, ["answers were partial (1)"]);
    }
}
