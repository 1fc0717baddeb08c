//! State that a dispatcher keeps in the store for its successor.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use hexhail_protocol::{
    Code, Name, Problem,
    trip::{LoadCheckpoint, SaveCheckpoint},
};
use serde::de::DeserializeOwned;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::desk::tenure;
use crate::worker::Shared;

/// A small checkpoint is written at once, and the largest once a second.
const REST_PER_BYTE: Duration = Duration::from_micros(1);

pub(super) struct Checkpoint {
    of: LoadCheckpoint,
    changes: AtomicU64,
    saved: Mutex<Saved>,
}

struct Saved {
    /// How many of the changes are in the store.
    changes: u64,
    /// `None` after a write whose outcome is unknown.
    version: Option<u64>,
    rest_until: Instant,
}

impl Checkpoint {
    pub async fn load<T: DeserializeOwned + Default>(
        worker: &Shared,
        market: &Name,
        name: &'static str,
    ) -> Result<(Self, T), Problem> {
        let of = LoadCheckpoint { market: market.clone(), name: Name::known(name) };
        let kept = worker.ask_store(&of).await?;
        let version = Some(kept.as_ref().map_or(0, |kept| kept.version));
        let value = kept.and_then(|kept| {
            // Rides matter more than the state that would be carried over.
            let unread =
                |error: &_| tracing::warn!(%market, "the {name} checkpoint is unreadable: {error}");
            serde_json::from_str(&kept.value).inspect_err(unread).ok()
        });
        let saved = Mutex::new(Saved { changes: 0, version, rest_until: Instant::now() });
        Ok((Self { of, changes: AtomicU64::new(0), saved }, value.unwrap_or_default()))
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, Relaxed);
    }

    /// Returns once every change noted so far is in the store. Callers at once share a write.
    pub async fn save(
        &self,
        worker: &Shared,
        json: impl FnOnce() -> String,
    ) -> Result<(), Problem> {
        let wanted = self.changes.load(Relaxed);
        let mut saved = self.saved.lock().await;
        if saved.changes >= wanted {
            return Ok(());
        }
        if saved.rest_until > Instant::now() {
            sleep_until(saved.rest_until).await;
        }
        let LoadCheckpoint { market, name } = self.of.clone();
        let epoch = tenure(worker, &market)?;
        let replaces = match saved.version.take() {
            Some(version) => version,
            None => worker.ask_store(&self.of).await?.map_or(0, |kept| kept.version),
        };
        let (changes, value) = (self.changes.load(Relaxed), json());
        let rest_until = Instant::now() + REST_PER_BYTE * value.len() as u32;
        let written =
            worker.ask_store(&SaveCheckpoint { market, name, epoch, replaces, value }).await;
        let version = Some(written.map_err(|problem| Code::Unavailable.because(problem))?);
        *saved = Saved { changes, version, rest_until };
        Ok(())
    }
}
