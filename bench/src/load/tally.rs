//! What a run has achieved so far.

use std::{collections::BTreeMap, time::Duration};

use hdrhistogram::Histogram;
use hexhail_client::Error;
use hexhail_protocol::{
    nearby::NearbyAnswer,
    ping::{FleetReceipt, Verdict},
};
use serde::Serialize;

use crate::output::breakdown;

/// Operations that succeeded, and why the others did not.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub ops: u64,
    pub errors: BTreeMap<String, u64>,
}

impl Outcome {
    pub fn fail(&mut self, reason: &str, count: u64) {
        if count > 0 {
            *self.errors.entry(reason.to_owned()).or_default() += count;
        }
    }

    /// A call of `count` operations failed as a whole.
    pub fn error(&mut self, error: &Error, count: u64) {
        let code = serde_json::json!(error.code());
        self.fail(code.as_str().unwrap_or("no_answer"), count);
    }

    pub fn verdict(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::Applied => self.ops += 1,
            refusal => self.fail(refusal.as_str(), 1),
        }
    }

    pub fn receipt(&mut self, receipt: &Result<FleetReceipt, Error>, sent: usize) {
        match receipt {
            Ok(FleetReceipt { applied, rejected }) => {
                self.ops += u64::from(*applied);
                rejected.iter().for_each(|rejection| self.verdict(rejection.reason));
            }
            Err(error) => self.error(error, sent as u64),
        }
    }

    /// Only a complete answer counts.
    pub fn answer(&mut self, answer: &Result<NearbyAnswer, Error>) {
        match answer {
            Ok(NearbyAnswer { partial: false, .. }) => self.ops += 1,
            Ok(_) => self.fail("partial", 1),
            Err(error) => self.error(error, 1),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.ops += other.ops;
        other.errors.iter().for_each(|(reason, count)| self.fail(reason, *count));
    }

    pub fn error_count(&self) -> u64 {
        self.errors.values().sum()
    }
}

/// What every timed load reports of its [`Outcome`].
#[derive(Clone, Debug, Serialize)]
pub struct Counts {
    pub ops: u64,
    pub errors: u64,
    pub errors_by_reason: BTreeMap<String, u64>,
    pub ops_per_s: f64,
}

impl Counts {
    pub fn new(outcome: Outcome, elapsed_s: f64) -> Self {
        let (ops, errors) = (outcome.ops, outcome.error_count());
        Self { ops, errors, errors_by_reason: outcome.errors, ops_per_s: ops as f64 / elapsed_s }
    }

    pub fn require_success(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.ops > 0, "nothing succeeded: {}", breakdown(&self.errors_by_reason));
        Ok(())
    }
}

/// Latencies to three digits, from a microsecond to an hour.
#[derive(Clone, Debug)]
pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new_with_max(3_600_000_000, 3).expect("valid bounds"))
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration, ops: u64) {
        self.0.saturating_record_n(latency.as_micros() as u64, ops);
    }

    /// `None` until something is recorded.
    pub fn ms(&self, quantile: f64) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.value_at_quantile(quantile) as f64 / 1000.0)
    }
}
