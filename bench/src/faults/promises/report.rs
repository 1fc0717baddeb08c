//! What a run did, and what it found.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::{
    BackEnd,
    history::{Breach, History, Promise},
    storm::Tally,
};
use crate::output::{breakdown, fact, figure, table};

const EXAMPLES_PER_PROMISE: u64 = 5;

#[derive(Serialize)]
pub struct Report {
    /// The faults that this machine does not allow, and why.
    pub skipped: Option<String>,
    pub runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    back_end: BackEnd,
    seed: u64,
    took_s: f64,
    faults: BTreeMap<String, u64>,
    overlapping_faults: u64,
    store_exits: u64,
    load: BTreeMap<String, u64>,
    answers_judged: usize,
    /// How often each promise was broken. Empty when all held.
    broken: BTreeMap<Promise, u64>,
    examples: Vec<Breach>,
}

impl Run {
    pub fn new(
        back_end: BackEnd,
        seed: u64,
        took: Duration,
        Tally { faults, overlapping, store_exits, .. }: Tally,
        history: &History,
        mut examples: Vec<Breach>,
    ) -> Self {
        let mut broken = BTreeMap::new();
        examples.retain(|breach| {
            let count = broken.entry(breach.promise).or_default();
            *count += 1;
            *count <= EXAMPLES_PER_PROMISE
        });
        Self {
            back_end,
            seed,
            took_s: took.as_secs_f64(),
            faults,
            overlapping_faults: overlapping,
            store_exits,
            load: history.counts.iter().map(|(what, count)| ((*what).into(), *count)).collect(),
            answers_judged: history.stories.values().map(|story| story.sightings.len()).sum(),
            broken,
            examples,
        }
    }

    fn text(&self) -> String {
        let head = [
            fact("back end", self.back_end.name()),
            fact("seed", self.seed),
            fact("seconds", figure(Some(self.took_s), 0)),
            fact("faults", breakdown(&self.faults)),
            fact("faults begun during another", self.overlapping_faults),
            fact("times a store stopped itself", self.store_exits),
        ];
        let load = self.load.iter().map(|(what, count)| fact(what, count));
        let tail = [
            fact("answers judged", self.answers_judged),
            fact("breaches", self.broken.values().sum::<u64>()),
        ];
        let example = |Breach { promise, detail }: &Breach| {
            format!("\n{promise:?}, one of {}: {detail}", self.broken[promise])
        };
        table(head.into_iter().chain(load).chain(tail))
            + &self.examples.iter().map(example).collect::<String>()
    }
}

impl Report {
    /// Prints the report, and fails if a promise was broken.
    pub fn print(&self, json: bool) -> Result<()> {
        let text = |it: &Self| {
            let skipped = it.skipped.iter().map(|skipped| format!("Left out: {skipped}"));
            it.runs.iter().map(Run::text).chain(skipped).collect::<Vec<_>>().join("\n\n")
        };
        crate::output::print(self, json, text)?;
        let broken = self.runs.iter().filter(|run| !run.broken.is_empty());
        let broken: Vec<_> =
            broken.map(|run| format!("{}: {:?}", run.back_end.name(), run.broken)).collect();
        ensure!(broken.is_empty(), "promises were broken. {}", broken.join("; "));
        Ok(())
    }
}
