//! `bench faults promises`: rides, bookings and payments through a seeded stream of faults, judged
//! by what the clients were told.
//!
//! Each back end's run is a child of this command, in namespaces of its own where those may be
//! made. When that child ends, however it does, the kernel takes its processes, mounts and network.

mod bookings;
mod crowd;
mod ground;
mod history;
mod judge;
mod plan;
mod report;
mod rides;
mod storm;
mod town;
mod trial;
mod unlocks;

use std::{
    fs::Permissions,
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use self::report::{Report, Run};

/// With fewer, most faults would strike an idle cluster.
const TRIPS_PER_FAULT_MIN: u32 = 5;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "promises")]
#[command(next_help_heading = "Options of promises")]
pub struct Args {
    /// Faults in all, shared between the back ends
    #[arg(long, value_name = "N", default_value_t = 50,
        value_parser = value_parser!(u32).range(1..=100_000))]
    pub faults: u32,
    /// Trips that must be completed, shared likewise
    #[arg(long, value_name = "N", default_value_t = 10_000,
        value_parser = value_parser!(u32).range(1..=2_000_000))]
    pub trips: u32,
    /// The one back end to run on [default: both, side by side]
    #[arg(long, value_enum)]
    pub back_end: Option<BackEnd>,
    /// Riders on each back end, with two cars for each
    #[arg(long, value_name = "N", default_value_t = 128,
        value_parser = value_parser!(u32).range(2..=400))]
    pub riders: u32,
    /// The most rides that begin in a second, on each back end
    #[arg(long, value_name = "N", default_value_t = 400,
        value_parser = value_parser!(u32).range(1..=10_000))]
    pub rate: u32,
    /// Keep the faults' timeline and every process's log in this folder
    #[arg(long, value_name = "DIR")]
    pub logs: Option<PathBuf>,
    /// This is one back end's run, and has the folder to itself
    #[arg(long, hide = true, requires = "back_end")]
    inside: Option<PathBuf>,
    #[arg(long, hide = true, requires = "inside")]
    isolated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum BackEnd {
    Sled,
    Postgres,
}

impl BackEnd {
    fn name(self) -> &'static str {
        match self {
            Self::Sled => "sled",
            Self::Postgres => "postgres",
        }
    }
}

pub async fn run(exe: &Path, sets: &[String], all: &super::Args, json: bool) -> Result<()> {
    let args = &all.promises;
    if let Some((dir, back_end)) = args.inside.as_ref().zip(args.back_end) {
        let orphaned = spawn_blocking(|| std::io::stdin().read(&mut [0]));
        let run = tokio::select! {
            run = trial::run(exe, sets, all, back_end) => Some(run),
            _ = orphaned => None,
        };
        // The command may have been killed, and so cannot. It is empty by now.
        let _ = std::fs::remove_dir(dir);
        let Some(run) = run else { bail!("interrupted") };
        return crate::output::print(&run?, true, |_| String::new());
    }
    ensure!(
        args.trips >= args.faults * TRIPS_PER_FAULT_MIN,
        "--trips is too little load: give {TRIPS_PER_FAULT_MIN} or more for each of --faults"
    );
    let skipped = ground::probe().err().map(|cause| {
        format!("partitions, packet loss and the full disk, for want of namespaces: {cause:#}")
    });
    if let Some(skipped) = &skipped {
        eprintln!("Leaving out {skipped}");
    }
    let back_ends = args.back_end.as_ref().map_or(BackEnd::value_variants(), std::slice::from_ref);
    let mut children = Vec::new();
    for (back_end, place) in back_ends.iter().zip(0..) {
        let dir = tempfile::Builder::new().prefix("hexhail-").tempdir()?;
        // PostgreSQL may run as another user.
        std::fs::set_permissions(dir.path(), Permissions::from_mode(0o711))?;
        let mut command = if skipped.is_none() { ground::isolated(exe) } else { Command::new(exe) };
        command.args(["bench", "faults", "promises", "--back-end", back_end.name()]);
        command.arg("--inside").arg(dir.path()).env("TMPDIR", dir.path());
        command.args(skipped.is_none().then_some("--isolated"));
        let share = |total: u32| total.div_ceil(back_ends.len() as u32);
        command.args([
            format!("--faults={}", share(args.faults)),
            format!("--trips={}", share(args.trips)),
            format!("--riders={}", args.riders),
            format!("--rate={}", args.rate),
            format!("--gateways={}", all.gateways),
            format!("--seed={}", all.seed.wrapping_add(place)),
        ]);
        command.args(args.logs.iter().flat_map(|logs| ["--logs".as_ref(), logs.as_os_str()]));
        command.args(sets.iter().flat_map(|set| ["--set", set]));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        children.push((back_end.name(), Inner(child), dir));
    }
    let runs = children.iter_mut().map(|(name, Inner(child), _)| async move {
        let printed = child.stdout.take().expect("it is piped");
        let printed = spawn_blocking(|| std::io::read_to_string(printed)).await??;
        let run = serde_json::from_str::<Run>(&printed).ok();
        run.with_context(|| format!("the run on {name} did not finish"))
    });
    let runs = try_join_all(runs).await?;
    Report { skipped, runs }.print(json)
}

/// One back end's run. It stops and clears up when its standard input is closed.
struct Inner(Child);

impl Drop for Inner {
    fn drop(&mut self) {
        // This closes it first.
        let _ = self.0.wait();
    }
}
