//! The faults.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, bail};
use clap::ValueEnum;
use hexhail_protocol::admin::{RingChange, RingStatus, WorkerState};
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::Args;
use crate::cluster::{Cluster, Signal};

/// The worker that is killed.
pub const VICTIM: &str = "w2";
/// Calm that is watched after each step.
const PAUSE: Duration = Duration::from_secs(1);
/// Enough that the cluster's threads must queue for every core.
const BUSY_THREADS_PER_CORE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Scenario {
    /// Kill one of three workers with SIGKILL
    Kill,
    /// Go from 3 workers to 6, and then to 2
    Resize,
    /// Restart each worker and each gateway in turn, by SIGTERM
    RollingRestart,
    /// Keep every core busy
    Saturate,
    /// Kill the trip store, and start it again
    StoreDown,
    /// Rides, bookings and payments through a stream of faults, judged by what clients were told
    Promises,
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// What the ring made of a fault.
#[derive(Debug, Default)]
pub struct Effects {
    pub steps: Vec<Step>,
    /// Changes of the ring that nobody asked for, where none was due.
    pub evictions: Option<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub name: String,
    pub took_s: f64,
    /// The share of all drivers that changed owner.
    pub moved: Option<f64>,
    pub least_possible: Option<f64>,
}

impl Effects {
    async fn step(&mut self, name: String, began: Instant, shares: Option<(f64, f64)>) {
        let (moved, least_possible) = shares.unzip();
        self.steps.push(Step {
            name,
            took_s: began.elapsed().as_secs_f64(),
            moved,
            least_possible,
        });
        sleep(PAUSE).await;
    }
}

impl Scenario {
    /// Those in which pings and nearby are watched through one fault.
    pub(super) const WATCHED: [Self; 5] =
        [Self::Kill, Self::Resize, Self::RollingRestart, Self::Saturate, Self::StoreDown];

    /// Whether drivers are handed over, and need not ping again.
    pub(super) fn is_planned(self) -> bool {
        matches!(self, Self::Resize | Self::RollingRestart)
    }

    pub(super) async fn apply(self, cluster: &mut Cluster, args: &Args) -> Result<Effects> {
        let mut effects = Effects::default();
        let duration = args.duration.duration();
        match self {
            Self::Kill => {
                cluster.signal(VICTIM, Signal::KILL)?;
                sleep(duration).await;
            }
            Self::Resize => {
                for (from, to) in [(3, 6), (6, 2)] {
                    let began = Instant::now();
                    let plan = cluster.change_ring(RingChange::Resize { workers: to }).await?;
                    let moved = plan.moved as f64 / plan.drivers.max(1) as f64;
                    let least = 1.0 - f64::from(to.min(from)) / f64::from(to.max(from));
                    effects
                        .step(format!("{from} to {to} workers"), began, Some((moved, least)))
                        .await;
                }
            }
            Self::Promises => bail!("{self} is not one fault"),
            Self::RollingRestart => roll(cluster, &mut effects).await?,
            Self::Saturate | Self::StoreDown => {
                let before = cluster.settled(|_| true).await?.epoch;
                if self == Self::Saturate {
                    let _busy = Busy::start()?;
                    sleep(duration).await;
                } else {
                    cluster.signal("store", Signal::KILL)?;
                    sleep(duration).await;
                    cluster.restart("store")?;
                }
                // A keeper waits this long before it judges anyone.
                let ops = cluster.client()?;
                let config =
                    cluster.until("the store", || async { ops.config().await.ok() }).await?;
                sleep(config.settings.ring.dead_after.duration() + PAUSE).await;
                effects.evictions = Some(cluster.settled(|_| true).await?.epoch.abs_diff(before));
            }
        }
        Ok(effects)
    }
}

async fn roll(cluster: &mut Cluster, effects: &mut Effects) -> Result<()> {
    for name in ["w1", "w2", "w3"] {
        let began = Instant::now();
        cluster.terminate(name).await?;
        effects.step(format!("{name} leaves"), began, None).await;
        let began = Instant::now();
        cluster.restart(name)?;
        let active = |ring: &RingStatus| {
            ring.workers.iter().filter(|worker| worker.state == WorkerState::Active).count() == 3
        };
        cluster.settled(active).await?;
        effects.step(format!("{name} is back"), began, None).await;
    }
    // Without a second gateway, callers would have nowhere to go.
    let urls = Some(cluster.urls().to_vec()).filter(|urls| urls.len() > 1);
    for (n, url) in (1..).zip(urls.unwrap_or_default()) {
        let (name, began) = (format!("g{n}"), Instant::now());
        cluster.terminate(&name).await?;
        cluster.restart(&name)?;
        let gateway = hexhail_client::Client::new(&url, "")?;
        cluster.until(&name, || async { gateway.is_ready().await.then_some(()) }).await?;
        effects.step(format!("{name} leaves and is back"), began, None).await;
    }
    Ok(())
}

/// Threads that spin until this is dropped.
struct Busy(Arc<AtomicBool>);

impl Busy {
    fn start() -> Result<Self> {
        let busy = Self(Arc::new(AtomicBool::new(true)));
        for _ in 0..std::thread::available_parallelism()?.get() * BUSY_THREADS_PER_CORE {
            let wanted = Arc::clone(&busy.0);
            std::thread::spawn(move || {
                while wanted.load(Relaxed) {
                    std::hint::black_box(());
                }
            });
        }
        Ok(busy)
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}
