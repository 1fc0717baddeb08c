//! Heartbeats. They run on a node of their own and never touch the holdings, so load cannot delay
//! them.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{keeper::Heartbeat, ring::Wish, store::Scope};
use hexhail_ring::{Cluster, StoreClient};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

const BEATS_PER_TIMEOUT: u32 = 6;
const BEAT_INTERVAL_MAX: Duration = Duration::from_millis(250);
/// A worker whose own loop has not turned for this long is stuck, not busy, and stops beating.
const STUCK_AFTER: Duration = Duration::from_secs(20);

pub(crate) struct Pulse {
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    beat: Heartbeat,
    loop_turned: Instant,
    keeper_answered: Instant,
}

impl Pulse {
    pub fn new(beat: Heartbeat) -> Self {
        let state = State { beat, loop_turned: Instant::now(), keeper_answered: Instant::now() };
        Self { state: Mutex::new(state), changed: Notify::new() }
    }

    /// A change is sent at once.
    pub fn update<T>(&self, change: impl FnOnce(&mut Heartbeat) -> T) -> T {
        let beat = &mut self.state.lock().beat;
        let before = beat.clone();
        let outcome = change(beat);
        if *beat != before {
            self.changed.notify_one();
        }
        outcome
    }

    pub fn note_turn(&self) {
        self.state.lock().loop_turned = Instant::now();
    }

    pub fn keeper_silence(&self) -> Duration {
        self.state.lock().keeper_answered.elapsed()
    }

    pub async fn run(self: Arc<Self>, store: StoreClient, cluster: Cluster) {
        let mut told = None;
        loop {
            let dead_after = cluster.first_edition().await.settings.ring.dead_after.duration();
            let next = Instant::now() + (dead_after / BEATS_PER_TIMEOUT).min(BEAT_INTERVAL_MAX);
            let (mut beat, stuck) = {
                let state = self.state.lock();
                (state.beat.clone(), state.loop_turned.elapsed() > STUCK_AFTER.max(dead_after))
            };
            beat.known = cluster.view().map(|view| view.ring.version()).unwrap_or_default();
            // Short, so that a lost beat or a paused store costs no more than a third of the limit.
            let patience = (dead_after / 3).min(BEAT_INTERVAL_MAX * 4);
            if !stuck && let Ok(ack) = store.call_within(&Scope::Cluster, &beat, patience).await {
                self.state.lock().keeper_answered = Instant::now();
                ack.newer.into_iter().for_each(|ring| cluster.learn(ring));
                let is_news = ack.waiting != told && beat.wish != Wish::Leave;
                if let Some(reason) = ack.waiting.as_ref().filter(|_| is_news) {
                    tracing::warn!(worker = %beat.name, "not admitted: {reason}");
                }
                told = ack.waiting;
            }
            let _ = timeout_at(next, self.changed.notified()).await;
        }
    }
}
