//! What a serving process needs from its operating system: threads, signals and sockets.

use std::time::Duration;

use anyhow::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    runtime::{Builder, Handle, Runtime},
    signal::unix::{Signal, SignalKind, signal},
    sync::oneshot,
};

/// The system's allocator would take a sixth of the time of a trip's step.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TRIM_EVERY: Duration = Duration::from_secs(1);
/// A gateway takes up no more sockets than it can see through, so a flood of callers waits in the
/// kernel. In the run queue it would stand before every step of a call that is already under way.
const SOCKETS_PER_TURN: usize = 64;
const TASKS_PER_TURN: u32 = 256;

/// mimalloc gives memory back only while it is asked for more.
async fn keep_trimming() {
    loop {
        tokio::time::sleep(TRIM_EVERY).await;
        mimalloc::collect(true);
    }
}

/// A gateway leaves one core to the workers and the kernel. On two cores, a second thread mostly
/// moves its batches between caches.
pub fn main_runtime(runs_gateway: bool) -> Result<Runtime> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = (cores - usize::from(runs_gateway)).max(1);
    let mut builder = Builder::new_multi_thread();
    if runs_gateway {
        builder.max_io_events_per_tick(SOCKETS_PER_TURN).event_interval(TASKS_PER_TURN);
    }
    let runtime = builder.worker_threads(threads).enable_all().build()?;
    runtime.spawn(keep_trimming());
    Ok(runtime)
}

/// mimalloc asks for huge pages, which make a gateway's many connections a sixth quicker. A worker
/// gains little by them, and they would add a tenth to its size.
pub fn keep_pages_small() {
    if let Err(error) = rustix::thread::disable_transparent_huge_pages(true) {
        tracing::debug!(%error, "cannot turn huge pages off");
    }
}

/// Each phone on TCP takes a file, and the usual soft limit is 1,024.
pub fn allow_many_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// SIGTERM and SIGINT, from the moment that this is made.
pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn listen() -> Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// A thread with a runtime to itself, which ends when this is dropped. A role that owns its data
/// alone is fastest that way: no task moves between cores, and no lock is ever contended.
pub struct Thread {
    pub runtime: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    pub fn start(name: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.spawn(keep_trimming());
        let (stop, stopped) = oneshot::channel();
        let thread = Self { runtime: runtime.handle().clone(), _stop: stop };
        std::thread::Builder::new().name(name.into()).spawn(move || runtime.block_on(stopped))?;
        Ok(thread)
    }
}
