//! What a comparison found, and its tables.

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;

use crate::{
    load::{self, Counts, Outcome},
    output::{breakdown, figure},
};

/// Lines of one topic are compared with each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Pings,
    Nearest,
    Memory,
    Trips,
    Phones,
    Soak,
    SweepPings,
    SweepNearest,
}

impl Topic {
    pub fn title(self) -> &'static str {
        match self {
            Self::Pings => "Pings in batches",
            Self::Nearest => "Exact nearest 10",
            Self::Memory => "Memory, once loaded",
            Self::Trips => "Durable trip steps",
            Self::Phones => "A ping on its own connection",
            Self::Soak => "Pings and nearby together",
            Self::SweepPings => "Sweep: pings",
            Self::SweepNearest => "Sweep: nearest",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Speed {
    #[serde(flatten)]
    pub counts: Counts,
    /// `None` in a run too short for the system's CPU clock.
    pub ops_per_server_cpu_s: Option<f64>,
    /// How many cores the server kept busy.
    pub server_cores: Option<f64>,
    /// The latencies are those of a whole call.
    pub ops_per_call: usize,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub max_ms: Option<f64>,
}

impl Speed {
    pub fn new(
        outcome: Outcome,
        ops_per_call: usize,
        elapsed_s: f64,
        cpu_s: Option<f64>,
        [p50_ms, p99_ms, max_ms]: [Option<f64>; 3],
    ) -> Self {
        let cpu_s = cpu_s.filter(|cpu_s| *cpu_s > 0.0);
        Self {
            ops_per_server_cpu_s: cpu_s.map(|cpu_s| outcome.ops as f64 / cpu_s),
            counts: Counts::new(outcome, elapsed_s),
            server_cores: cpu_s.map(|cpu_s| cpu_s / elapsed_s),
            ops_per_call,
            p50_ms,
            p99_ms,
            max_ms,
        }
    }
}

/// Of a load that makes one operation a call.
impl From<load::Report> for Speed {
    fn from(report: load::Report) -> Self {
        let outcome = Outcome { ops: report.counts.ops, errors: report.counts.errors_by_reason };
        let latencies = [report.p50_ms, report.p99_ms, report.max_ms];
        Self::new(outcome, 1, report.duration_s, report.server_cpu_s, latencies)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub speed: Option<Speed>,
    /// For a driver; among phones, for an idle connection.
    pub resident_bytes_each: Option<f64>,
}

impl Figures {
    pub fn memory(bytes_each: f64) -> Self {
        Self { speed: None, resident_bytes_each: Some(bytes_each) }
    }
}

impl From<Speed> for Figures {
    fn from(speed: Speed) -> Self {
        Self { speed: Some(speed), resident_bytes_each: None }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Line {
    pub topic: Topic,
    pub name: String,
    pub peer: bool,
    #[serde(flatten)]
    pub figures: Figures,
    /// Above 1 is better than the best peer: more done in a CPU-second, or less memory.
    pub times_best_peer: Option<f64>,
}

impl Line {
    /// What the line is judged by: operations per CPU-second, or else bytes.
    pub fn measure(&self) -> Option<f64> {
        match &self.figures.speed {
            Some(speed) => speed.ops_per_server_cpu_s,
            None => self.figures.resident_bytes_each,
        }
    }

    fn merit(&self) -> Option<f64> {
        let measure = self.measure().filter(|measure| *measure > 0.0)?;
        Some(if self.topic == Topic::Memory { 1.0 / measure } else { measure })
    }

    /// In the order of [`COLUMNS`].
    pub fn cells(&self) -> [String; COLUMNS.len()] {
        let speed = self.figures.speed.as_ref();
        let of =
            |field: fn(&Speed) -> Option<f64>, decimals| figure(speed.and_then(field), decimals);
        let ratio = |times: f64| format!("{times:.*}x", if times < 0.1 { 3 } else { 2 });
        [
            self.name.clone(),
            grouped(speed.map(|speed| speed.counts.ops_per_s)),
            grouped(speed.and_then(|speed| speed.ops_per_server_cpu_s)),
            self.times_best_peer.map_or("-".into(), ratio),
            of(|speed| Some(1e6 / speed.ops_per_server_cpu_s?), 2),
            of(|speed| speed.server_cores, 2),
            of(|speed| Some(speed.ops_per_call as f64), 0),
            of(|speed| speed.p50_ms, 2),
            of(|speed| speed.p99_ms, 2),
            grouped(self.figures.resident_bytes_each),
            speed.map_or("-".into(), |speed| breakdown(&speed.counts.errors_by_reason)),
        ]
    }
}

pub const COLUMNS: [&str; 11] = [
    "",
    "Ops/s",
    "Ops/CPU-s",
    "vs best peer",
    "CPU µs/op",
    "Cores",
    "Ops/call",
    "p50 ms",
    "p99 ms",
    "Bytes each",
    "Errors",
];

pub const LEGEND: &str = "CPU and memory are the server's, over all its processes. Latencies are \
    those of a whole call. Bytes are resident, for a driver, or among phones for an idle connection.";

/// A whole number, with commas between the thousands.
pub fn grouped(value: Option<f64>) -> String {
    let mut text = figure(value, 0);
    for comma in (1..=text.len().saturating_sub(3)).rev().step_by(3) {
        text.insert(comma, ',');
    }
    text
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct MemorySample {
    pub at_s: f64,
    pub resident_bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub machine: String,
    pub drivers: u32,
    pub seed: u64,
    /// By topic.
    pub lines: Vec<Line>,
    pub soak_memory: Vec<MemorySample>,
    /// What could not be measured, and why.
    pub skipped: Vec<String>,
}

impl Report {
    pub fn add_ours(&mut self, topic: Topic, name: impl Into<String>, figures: Figures) {
        self.add(Line { topic, name: name.into(), peer: false, figures, times_best_peer: None });
    }

    pub fn add_peer(&mut self, topic: Topic, name: impl Into<String>, figures: Figures) {
        self.add(Line { topic, name: name.into(), peer: true, figures, times_best_peer: None });
    }

    fn add(&mut self, line: Line) {
        eprintln!("{}: {}: {}", line.topic.title(), line.name, grouped(line.measure()));
        self.lines.push(line);
        self.lines.sort_by_key(|line| line.topic);
        for lines in self.lines.chunk_by_mut(|a, b| a.topic == b.topic) {
            let peers = lines.iter().filter(|line| line.peer);
            let best = peers.filter_map(Line::merit).max_by(f64::total_cmp);
            for line in lines {
                line.times_best_peer = line.merit().zip(best).map(|(merit, best)| merit / best);
            }
        }
    }

    /// A peer that cannot be set up is skipped.
    pub fn unless_missing<T>(&mut self, name: &str, peer: anyhow::Result<T>) -> Option<T> {
        let why = |error| format!("{error:#}").lines().next().unwrap_or_default().to_owned();
        peer.map_err(|error| self.skipped.push(format!("{name}: {}", why(error)))).ok()
    }

    pub fn topics(&self) -> impl Iterator<Item = (Topic, &[Line])> {
        self.lines.chunk_by(|a, b| a.topic == b.topic).map(|lines| (lines[0].topic, lines))
    }

    pub fn heading(&self) -> String {
        let drivers = grouped(Some(self.drivers.into()));
        format!("{drivers} drivers in a skewed city, seed {}, on {}", self.seed, self.machine)
    }

    pub fn text(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(COLUMNS);
        for (topic, lines) in self.topics() {
            table.add_row([topic.title()]);
            for mut cells in lines.iter().map(Line::cells) {
                cells[0].insert_str(0, "  ");
                table.add_row(cells);
            }
        }
        for column in table.column_iter_mut().skip(1) {
            column.set_padding((1, 0)).set_cell_alignment(CellAlignment::Right);
        }
        let mut parts = vec![self.heading(), table.trim_fmt(), LEGEND.to_owned()];
        if !self.soak_memory.is_empty() {
            let sample = |sample: &MemorySample| {
                format!("{:.0} s: {:.1}", sample.at_s, sample.resident_bytes as f64 / 1e6)
            };
            let samples: Vec<_> = self.soak_memory.iter().map(sample).collect();
            parts.push(format!("Resident MB during the soak. {}", samples.join(", ")));
        }
        parts.extend(self.skipped.iter().map(|why| format!("Skipped: {why}")));
        parts.join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_to_the_best_peer_of_its_topic_and_above_one_is_better() {
        let doing = |ops| {
            let outcome = Outcome { ops, ..Outcome::default() };
            Figures::from(Speed::new(outcome, 1, 1.0, Some(2.0), [None; 3]))
        };
        let mut report = Report::default();
        report.add_ours(Topic::Memory, "ours", Figures::memory(50.0));
        report.add_ours(Topic::Pings, "ours", doing(600));
        report.add_ours(Topic::Trips, "alone", doing(1));
        for (ops, bytes) in [(100, 100.0), (200, 400.0)] {
            report.add_peer(Topic::Pings, "peer", doing(ops));
            report.add_peer(Topic::Memory, "peer", Figures::memory(bytes));
        }
        let ratios: Vec<_> = report.lines.iter().map(|line| line.cells()[3].clone()).collect();
        assert_eq!(ratios, ["3.00x", "0.50x", "1.00x", "2.00x", "1.00x", "0.25x", "-"]);
    }

    #[test]
    fn thousands_are_grouped() {
        let all = [Some(999.0), Some(999.6), Some(1_234_567.0), None].map(grouped);
        assert_eq!(all, ["999", "1,000", "1,234,567", "-"]);
    }
}
