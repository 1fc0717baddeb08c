//! `bench city`: replays a file of ride requests in simulated time, and compares dispatch policies.

mod batch;
mod nearest;
mod plot;
pub mod requests;
#[cfg(test)]
mod tests;
mod world;

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use hexhail_dispatch::Router;
use hexhail_protocol::settings::Settings;
use serde::Serialize;

use self::{
    requests::Skipped,
    world::{Ride, Scenario, World},
};

const FLEET_MAX: i64 = 1_000_000;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// CSV of time, pickup_lat, pickup_lng, dropoff_lat and dropoff_lng, or New York TLC trips
    pub requests: PathBuf,
    /// CSV of one-way edges: from_lat, from_lng, to_lat, to_lng, seconds [default: straight lines]
    #[arg(long, value_name = "FILE")]
    pub roads: Option<PathBuf>,
    /// How many cars; give several to compare them
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1500")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=FLEET_MAX))]
    pub fleet: Vec<u32>,
    /// How cars are chosen; give both to compare them
    #[arg(long, value_delimiter = ',', default_value = "batch")]
    pub policy: Vec<Policy>,
    /// The share of offers that drivers decline, such as 0.2 or 20%
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = share)]
    pub declines: f64,
    /// Decides where cars start, and who declines what
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Tries `batch` with another `dispatch` setting, such as weights.waited=1 or max_window=5s
    #[arg(long, value_name = "KEY=VALUE")]
    pub tune: Vec<String>,
    /// Draws the runs into this SVG file
    #[arg(long, value_name = "FILE")]
    pub plot: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// The live dispatcher's own logic
    Batch,
    /// First come, first served, by straight line within 3 km
    Nearest,
}

impl Policy {
    fn name(self) -> &'static str {
        match self {
            Self::Batch => "batch",
            Self::Nearest => "nearest",
        }
    }
}

fn share(text: &str) -> Result<f64, &'static str> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |percent| (percent, 100.0));
    let share = number.trim().parse().map(|number: f64| number / whole).ok();
    let share = share.filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("expected a share from 0 to 1, or a percentage such as 20%")
}

/// One policy with one fleet. The waits are of those who were served, from request to pickup.
#[derive(Debug, PartialEq, Serialize)]
struct Run {
    policy: Policy,
    fleet: u32,
    requests: usize,
    served: usize,
    wait_mean_s: Option<f64>,
    wait_p95_s: Option<f64>,
    /// Rows of the file that are not among `requests`.
    skipped: usize,
    /// In rising order.
    #[serde(skip)]
    waits_s: Vec<f64>,
}

impl Run {
    fn served_percent(&self) -> f64 {
        100.0 * self.served as f64 / self.requests as f64
    }
}

pub fn run(args: Args, json: bool) -> anyhow::Result<()> {
    let (runs, skipped) = simulate(&args)?;
    for Skipped { rows, first } in skipped.into_values() {
        eprintln!("rows skipped: {rows}, such as {first}");
    }
    match (json, runs.as_slice()) {
        (true, [only]) => println!("{}", serde_json::to_string(only)?),
        (true, _) => println!("{}", serde_json::to_string(&runs)?),
        (false, _) => println!("{}", table(&runs)),
    }
    let Some(path) = &args.plot else { return Ok(()) };
    std::fs::write(path, plot::draw(&runs)?).with_context(|| format!("writing {}", path.display()))
}

fn simulate(args: &Args) -> anyhow::Result<(Vec<Run>, requests::Skips)> {
    let mut settings = tuned(&args.tune)?;
    settings.routing.roads = args.roads.as_deref().map(read).transpose()?.map(Into::into);
    let mut router = Router::new("routing", &settings.routing).map_err(|bad| {
        anyhow::anyhow!("{}: {}", args.roads.clone().unwrap_or_default().display(), bad.cause)
    })?;
    let (requests, skips) = requests::read(&args.requests)?;
    let rides: Vec<_> = requests.into_iter().map(|asked| Ride::new(asked, &mut router)).collect();
    let skipped = skips.values().map(|skipped| skipped.rows).sum();
    let mut runs = Vec::new();
    for &fleet in &args.fleet {
        for &policy in &args.policy {
            let scenario = Scenario { fleet, declines: args.declines, seed: args.seed };
            let mut world = World::new(&rides, &mut router, scenario);
            match policy {
                Policy::Batch => world.play(batch::Batch::new(&settings, fleet)),
                Policy::Nearest => world.play(nearest::Nearest::default()),
            }
            let waits_s = world.into_waits_s();
            let (requests, served) = (rides.len(), waits_s.len());
            let wait_mean_s = (served > 0).then(|| waits_s.iter().sum::<f64>() / served as f64);
            let wait_p95_s = (served > 0).then(|| waits_s[(served * 95).div_ceil(100) - 1]);
            runs.push(Run {
                policy,
                fleet,
                requests,
                served,
                wait_mean_s,
                wait_p95_s,
                skipped,
                waits_s,
            });
        }
    }
    Ok((runs, skips))
}

fn read(path: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))
}

/// The default settings, with changes to `dispatch`.
fn tuned(changes: &[String]) -> anyhow::Result<Settings> {
    let mut settings = Settings::default();
    for change in changes {
        let mut dispatch = serde_json::to_value(&settings.dispatch)?;
        let (key, value) = change.split_once('=').unwrap_or((change, ""));
        let pointer = format!("/{}", key.trim_start_matches("dispatch.").replace('.', "/"));
        let Some(setting) = dispatch.pointer_mut(&pointer) else {
            bail!("--tune: {key:?} is not a setting under `dispatch`");
        };
        *setting = serde_json::from_str(value).unwrap_or(value.into());
        settings.dispatch =
            serde_json::from_value(dispatch).with_context(|| format!("--tune {key}"))?;
    }
    settings.validate().context("--tune")?;
    Ok(settings)
}

fn table(runs: &[Run]) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    table.set_header(["cars", "policy", "requests", "served", "mean wait", "p95 wait"]);
    let seconds = |wait: Option<f64>| wait.map_or("-".into(), |wait| format!("{wait:.1} s"));
    table.add_rows(runs.iter().map(|run| {
        [
            run.fleet.to_string(),
            run.policy.name().into(),
            run.requests.to_string(),
            format!("{} ({:.1}%)", run.served, run.served_percent()),
            seconds(run.wait_mean_s),
            seconds(run.wait_p95_s),
        ]
    }));
    table
}
