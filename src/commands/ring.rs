//! `hexhail ring`.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hexhail_client::Client;
use hexhail_protocol::{
    DriverId, Name,
    admin::{RingChange, RingPlan, RingRequest, RingStatus, WorkerState},
    ring::Weight,
};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use super::Context;
use crate::output;

const POLL_EVERY: Duration = Duration::from_millis(25);
/// A handoff that makes no progress for this long is reported, though it goes on.
const STALLED_AFTER: Duration = Duration::from_secs(60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the workers
    Status,
    /// Put a standby worker to work
    Add {
        name: Name,
        #[command(flatten)]
        how: How,
    },
    /// Drain a worker back to standby, or forget a dead one
    Remove {
        name: Name,
        #[command(flatten)]
        how: How,
    },
    /// Add or remove workers until N are active
    Resize {
        #[arg(value_name = "N")]
        workers: u32,
        #[command(flatten)]
        how: How,
    },
    /// Give a worker a larger or smaller share; 1 is an ordinary one
    Weight {
        name: Name,
        #[arg(value_name = "W", allow_negative_numbers = true)]
        weight: f64,
        #[command(flatten)]
        how: How,
    },
    /// Name the worker that holds a driver
    Owner {
        driver: DriverId,
        /// [default: the first]
        #[arg(long)]
        market: Option<Name>,
    },
}

#[derive(clap::Args)]
pub struct How {
    /// Only show how many drivers would move, from where to where
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Outcome {
    #[serde(flatten)]
    plan: RingPlan,
    dry_run: bool,
    epoch: u64,
    seconds: f64,
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let (client, json) = (context.client()?, context.flags.json);
    let (change, How { dry_run }) = match command {
        Command::Status => {
            let status = client.ring_status().await?;
            return if json { output::json(&status) } else { print_status(&status) };
        }
        Command::Owner { driver, market } => {
            let owner = client.ring_owner(&driver, market.as_ref()).await?;
            return if json { output::json(&owner) } else { output::line(owner.worker) };
        }
        Command::Add { name, how } => (RingChange::Add { name }, how),
        Command::Remove { name, how } => (RingChange::Remove { name }, how),
        Command::Resize { workers, how } => (RingChange::Resize { workers }, how),
        Command::Weight { name, weight, how } => {
            (RingChange::Weight { name, weight: Weight::new(weight)?.get() }, how)
        }
    };
    let started = Instant::now();
    let plan = client.change_ring(&RingRequest { change, dry_run }).await?;
    let status = if dry_run { client.ring_status().await? } else { follow(&client, &plan).await? };
    let outcome =
        Outcome { plan, dry_run, epoch: status.epoch, seconds: started.elapsed().as_secs_f64() };
    if json { output::json(&outcome) } else { print_outcome(&outcome) }
}

/// Shows progress until the handoff is done.
async fn follow(client: &Client, plan: &RingPlan) -> Result<RingStatus> {
    let style = ProgressStyle::with_template("{bar:40} {human_pos} of {human_len} drivers")?;
    let bar = ProgressBar::new(plan.moved).with_style(style);
    let mut moved_at = Instant::now();
    loop {
        let status = client.ring_status().await?;
        if status.settled && status.revision >= plan.revision {
            bar.finish_and_clear();
            let dead = |name: &&Name| {
                status.workers.iter().any(|w| w.name == **name && w.state == WorkerState::Dead)
            };
            if let Some(name) = plan.active.iter().find(dead) {
                bail!("{name} stopped during the change; see `hexhail ring status`");
            }
            return Ok(status);
        }
        let position = (status.progress.unwrap_or(0.0) * plan.moved as f64) as u64;
        if position != bar.position() {
            bar.set_position(position);
            moved_at = Instant::now();
        }
        ensure!(
            moved_at.elapsed() < STALLED_AFTER,
            "the handoff is not moving; check that the store is up and that workers can reach each other"
        );
        tokio::time::sleep(POLL_EVERY).await;
    }
}

fn print_status(status: &RingStatus) -> Result<()> {
    let changing = if status.settled { "" } else { ", changing" };
    output::line(format!("Epoch {}{changing}", status.epoch))?;
    let rows = status.workers.iter().map(|worker| {
        let state = format!("{:?}", worker.state).to_lowercase();
        [
            worker.name.to_string(),
            worker.addr.to_string(),
            if worker.silent { state + " (silent)" } else { state },
            worker.weight.to_string(),
            worker.drivers.to_string(),
            worker
                .usage
                .map_or("".into(), |usage| format!("{} MB", usage.resident_bytes / 1_000_000)),
        ]
    });
    output::table(["WORKER", "ADDRESS", "STATE", "WEIGHT", "DRIVERS", "MEMORY"], rows)
}

fn print_outcome(Outcome { plan, dry_run, epoch, seconds }: &Outcome) -> Result<()> {
    if !plan.moves.is_empty() {
        let rows = plan
            .moves
            .iter()
            .map(|m| [m.from.to_string(), m.to.to_string(), m.drivers.to_string()]);
        output::table(["FROM", "TO", "DRIVERS"], rows)?;
    }
    let active = plan.active.iter().map(Name::as_str).collect::<Vec<_>>().join(", ");
    let RingPlan { moved, drivers, .. } = plan;
    output::line(match dry_run {
        true => {
            format!("Dry run: {moved} of {drivers} drivers would move, leaving {active} active.")
        }
        false => format!(
            "Moved {moved} of {drivers} drivers in {seconds:.2} s. Epoch {epoch}, with {active} active."
        ),
    })
}
