//! `bench compare`: Hexhail beside Redis, Valkey and PostgreSQL, each started on loopback and given
//! the same seeded work in turn.

mod meter;
mod ours;
mod page;
mod peers;
mod postgres;
mod redis;
mod report;
mod soak;
mod sweep;
mod trial;
mod work;

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use hexhail_protocol::Span;

use self::{report::Report, work::Work};
use crate::{
    interrupt::unless_interrupted,
    load::{self, Load, Via},
};

const DURATION: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// Drivers in the city
    #[arg(long, value_name = "N", default_value_t = 1_000_000,
        value_parser = value_parser!(u32).range(1000..=100_000_000))]
    drivers: u32,
    /// Phones, each with a connection, in the rows ws, quic and http; also the trips' cars
    #[arg(long, value_name = "N", default_value_t = 5000,
        value_parser = value_parser!(u32).range(1..=1_000_000))]
    phones: u32,
    /// How long to time each line [default: 5s; in the sweep 1s, and the soak 5m]
    #[arg(long, value_parser = load::duration)]
    duration: Option<Span>,
    /// Picks the city and its traffic
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// What to measure [default: all but soak and sweep]
    #[arg(long, value_enum, value_name = "ROW,...", value_delimiter = ',')]
    rows: Vec<Row>,
    /// Whom to measure
    #[arg(
        long,
        value_enum,
        value_name = "SYSTEM,...",
        value_delimiter = ',',
        default_value = "hexhail,redis,valkey,postgres"
    )]
    systems: Vec<System>,
    /// Also write the result to this file, as one page with plots
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Row {
    /// Pings in batches, on 3 workers
    Pings,
    /// The exact nearest 10, on 1 worker
    #[value(name = "nearest-1")]
    Nearest1,
    /// The same on 3 workers
    #[value(name = "nearest-3")]
    Nearest3,
    /// The same from Redis and Valkey, with a plain 2 km GEOSEARCH
    PlainSearch,
    /// Resident memory for a driver
    Memory,
    /// Durable trip steps, on sled
    TripsSled,
    /// The same on PostgreSQL, with the database's CPU time counted
    TripsPostgres,
    /// A ping on its own WebSocket, and the memory of an idle one
    Ws,
    /// The same on QUIC
    Quic,
    /// The same on HTTP
    Http,
    /// Hexhail alone: each driver pings every 4 s, with a nearby query to every 50 pings
    Soak,
    /// Hexhail alone: other fleet sizes, limits, places, filters, ids, workers and JSON calls
    Sweep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum System {
    Hexhail,
    Redis,
    Valkey,
    Postgres,
}

/// What to measure, and with what.
struct Plan {
    exe: PathBuf,
    /// For every Hexhail cluster, each as `key=value`.
    settings: Vec<String>,
    work: Arc<Work>,
    phones: u32,
    duration: Option<Duration>,
    seed: u64,
    rows: Vec<Row>,
    systems: Vec<System>,
}

impl Plan {
    fn wants(&self, row: Row) -> bool {
        self.rows.contains(&row) || self.rows.is_empty() && !matches!(row, Row::Soak | Row::Sweep)
    }

    fn wants_any(&self, rows: &[Row]) -> bool {
        rows.iter().any(|row| self.wants(*row))
    }

    fn duration(&self) -> Duration {
        self.duration.unwrap_or(DURATION)
    }

    fn fleet_of(&self, drivers: u32) -> Arc<Work> {
        Arc::new(Work::new(drivers, self.seed))
    }

    /// For the rows that another benchmark times.
    fn load(&self, drivers: u32) -> Load {
        let duration = Span::from_ms(self.duration().as_millis() as u64);
        Load { drivers: Some(drivers), duration, seed: self.seed, rate: None, via: Via::Feed }
    }

    async fn measure(&self, report: &mut Report) -> Result<()> {
        if self.systems.contains(&System::Hexhail) {
            ours::positions(self, report).await.context("Hexhail")?;
            ours::trips(self, report).await.context("Hexhail's trips")?;
            ours::phones(self, report).await.context("Hexhail's phones")?;
            if self.wants(Row::Sweep) {
                sweep::run(self, report).await.context("the sweep")?;
            }
        }
        peers::redis_family(self, report).await?;
        if self.systems.contains(&System::Postgres) {
            peers::postgis(self, report).await.context("PostGIS")?;
            peers::postgres_trips(self, report).await.context("PostgreSQL")?;
        }
        // Last, so that its verdict costs no other row.
        if self.systems.contains(&System::Hexhail) && self.wants(Row::Soak) {
            soak::run(self, report).await.context("the soak")?;
        }
        ensure!(!report.lines.is_empty(), "none of those --systems can run any of those --rows");
        Ok(())
    }
}

/// Whatever ends it, every server is stopped, and what was measured until then is printed.
pub async fn run(args: Args, exe: PathBuf, settings: Vec<String>, json: bool) -> Result<()> {
    let Args { drivers, phones, duration, seed, rows, systems, html } = args;
    // Opened now, so that a bad path costs no run; emptied only when there is a page to write.
    let open = |path| {
        let file = File::options().create(true).append(true).open(&path);
        file.with_context(|| format!("cannot write the --html file {path:?}"))
    };
    let html = html.map(open).transpose()?;
    let (work, duration) = (Arc::new(Work::new(drivers, seed)), duration.map(Span::duration));
    let plan = Plan { exe, settings, work, phones, duration, seed, rows, systems };
    let mut report = Report { machine: machine(), drivers, seed, ..Report::default() };

    let outcome = unless_interrupted(Box::pin(plan.measure(&mut report))).await;
    if report.lines.is_empty() {
        report.skipped.iter().for_each(|why| eprintln!("Skipped: {why}"));
        return outcome;
    }
    crate::output::print(&report, json, Report::text)?;
    if let Some(mut file) = html {
        let page = page::render(&report)?;
        file.set_len(0)
            .and_then(|()| file.write_all(page.as_bytes()))
            .context("the --html file")?;
    }
    outcome
}

fn machine() -> String {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let model = model.map_or(std::env::consts::ARCH, |(_, model)| model);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let build = if cfg!(debug_assertions) { ", in a debug build" } else { "" };
    format!("{cores} cores of {model}{build}")
}
