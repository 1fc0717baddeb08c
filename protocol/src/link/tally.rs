//! How many calls of each kind a role has answered. A batch is one call.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::vitals::CallCount;

/// Clones share the counts.
#[derive(Clone, Default)]
pub struct Tallies(Arc<Mutex<Vec<Arc<Tally>>>>);

#[derive(Default)]
pub(super) struct Tally {
    name: &'static str,
    begun: AtomicU64,
    ended: AtomicU64,
    micros: AtomicU64,
}

impl Tallies {
    pub(super) fn add(&self, name: &'static str) -> Arc<Tally> {
        let tally = Arc::new(Tally { name, ..Tally::default() });
        self.0.lock().push(Arc::clone(&tally));
        tally
    }

    /// Of each kind that has been called.
    pub fn read(&self) -> Vec<CallCount> {
        let count = |tally: &Arc<Tally>| {
            let ended = tally.ended.load(Relaxed);
            let open = tally.begun.load(Relaxed).saturating_sub(ended);
            let seconds = tally.micros.load(Relaxed) as f64 / 1e6;
            (ended + open > 0).then(|| CallCount { name: tally.name.into(), ended, open, seconds })
        };
        self.0.lock().iter().filter_map(count).collect()
    }
}

/// One call, open until this is dropped.
pub(super) struct OpenCall {
    tally: Arc<Tally>,
    pub since: Instant,
}

impl OpenCall {
    pub fn begin(tally: &Arc<Tally>) -> Self {
        tally.begun.fetch_add(1, Relaxed);
        Self { tally: Arc::clone(tally), since: Instant::now() }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.tally.micros.fetch_add(self.since.elapsed().as_micros() as u64, Relaxed);
        self.tally.ended.fetch_add(1, Relaxed);
    }
}
