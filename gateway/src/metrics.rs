//! The gateway's Prometheus metrics. Labels are resolved once, and a batch is counted as a whole.

use std::time::Duration;

use axum::http::StatusCode;
use hexhail_protocol::{Problem, nearby::NearbyAnswer, ping::Verdict};
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    registry: Registry,
    pings: [Counter; Verdict::ALL.len()],
    ping_seconds: Histogram,
    /// Complete, partial and refused.
    queries: [Counter; 3],
    query_seconds: Histogram,
    refusals: Family<[(&'static str, u16); 1], Counter>,
    /// Published and dropped.
    pub ping_log: [Counter; 2],
    pub http_connections: Gauge,
    pub websockets: Gauge,
    pub quic_connections: Gauge,
    pub event_streams: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("hexhail_gateway");
        let mut seconds = |name, help| {
            let histogram = Histogram::new(exponential_buckets(0.000_125, 2.0, 16));
            registry.register(name, help, histogram.clone());
            histogram
        };
        let ping_seconds = seconds("ping_seconds", "Time to have one batch of pings judged");
        let query_seconds = seconds("nearby_seconds", "Time to answer one call's queries");

        let family = Family::<Label, Counter>::default();
        let pings = Verdict::ALL.map(|v| family.get_or_create_owned(&[("verdict", v.as_str())]));
        registry.register("pings", "Pings, by verdict", family);

        let family = Family::<Label, Counter>::default();
        let queries = ["complete", "partial", "refused"]
            .map(|outcome| family.get_or_create_owned(&[("outcome", outcome)]));
        registry.register("nearby", "Nearby queries, by outcome", family);

        let family = Family::<Label, Counter>::default();
        let ping_log = ["published", "dropped"]
            .map(|outcome| family.get_or_create_owned(&[("outcome", outcome)]));
        registry.register("ping_log", "Pings that were meant for the ping log, by outcome", family);

        let refusals = Family::<_, Counter>::default();
        // From zero, so that a rate shows the first of them.
        drop(refusals.get_or_create(&[("status", StatusCode::SERVICE_UNAVAILABLE.as_u16())]));
        registry.register("refusals", "HTTP requests refused, by status", refusals.clone());

        let family = Family::<Label, Gauge>::default();
        let [http_connections, websockets, quic_connections, event_streams] =
            ["http", "websocket", "quic", "events"]
                .map(|via| family.get_or_create_owned(&[("via", via)]));
        registry.register("connections", "Open connections, by interface", family);

        Self {
            registry,
            pings,
            ping_seconds,
            queries,
            query_seconds,
            refusals,
            ping_log,
            http_connections,
            websockets,
            quic_connections,
            event_streams,
        }
    }

    pub fn judged(&self, verdicts: &[Verdict], took: Duration) {
        for run in verdicts.chunk_by(|a, b| a == b) {
            self.pings[run[0] as usize].inc_by(run.len() as u64);
        }
        self.ping_seconds.observe(took.as_secs_f64());
    }

    /// Pings that went to no worker.
    pub fn unsent(&self, verdict: Verdict, count: usize) {
        self.pings[verdict as usize].inc_by(count as u64);
    }

    /// Queries that were refused before any was looked at.
    pub fn unanswered(&self, count: usize) {
        let [_, _, refused] = &self.queries;
        refused.inc_by(count as u64);
    }

    pub fn answered(&self, outcomes: &[Result<NearbyAnswer, Problem>], took: Duration) {
        let mut counts = [0; 3];
        for outcome in outcomes {
            counts[outcome.as_ref().map_or(2, |answer| usize::from(answer.partial))] += 1;
        }
        for (counter, count) in self.queries.iter().zip(counts) {
            counter.inc_by(count);
        }
        self.query_seconds.observe(took.as_secs_f64());
    }

    pub fn refused(&self, status: StatusCode) {
        self.refusals.get_or_create(&[("status", status.as_u16())]).inc();
    }

    /// These and `others`, in the OpenMetrics text format.
    pub fn render(&self, others: &[Registry]) -> String {
        let mut page = String::new();
        std::iter::once(&self.registry)
            .chain(others)
            .try_for_each(|registry| text::encode_registry(&mut page, registry))
            .and_then(|()| text::encode_eof(&mut page))
            .expect("a string takes any length");
        page
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_verdict_is_counted_under_its_own_name() {
        let metrics = Metrics::new();
        for (place, verdict) in Verdict::ALL.into_iter().enumerate() {
            metrics.judged(&vec![verdict; place + 1], Duration::ZERO);
            let line =
                format!("hexhail_gateway_pings_total{{verdict=\"{verdict}\"}} {}", place + 1);
            assert!(metrics.render(&[]).contains(&line), "{line}");
        }
    }
}
