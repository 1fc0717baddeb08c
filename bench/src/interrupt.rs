//! Ends a benchmark tidily on a signal.

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Dying of a signal would leave the processes of `work`'s cluster running, so `work` must include
/// their start.
pub async fn unless_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::select! {
        done = work => return done,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
    }
    bail!("interrupted")
}
