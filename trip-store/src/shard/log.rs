//! The shard's latest acknowledged changes, which followers wait on.

use std::{collections::VecDeque, sync::Arc};

use hexhail_protocol::{
    Name, Span,
    trip::{Change, Cursor, Event, FOLLOW_WAIT_MAX, Feed, Watch},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// A follower that is further behind starts again from a snapshot.
const CHANGES_KEPT: usize = 1 << 16;
const CHANGES_PER_FEED_MAX: usize = 2048;

#[derive(Default)]
pub struct Log(watch::Sender<Recent>);

#[derive(Default)]
struct Recent {
    /// The position before the first of `changes`.
    start: u64,
    changes: VecDeque<Change>,
    closed: bool,
}

impl Log {
    pub fn start_at(&self, position: u64) {
        self.0.send_modify(|recent| recent.start = position);
    }

    pub fn extend(&self, changes: Vec<Change>) {
        self.0.send_if_modified(|recent| {
            let (any, all) = (!changes.is_empty(), recent.changes.len() + changes.len());
            let dropped = all.saturating_sub(CHANGES_KEPT).min(recent.changes.len());
            recent.changes.drain(..dropped);
            recent.start += dropped as u64;
            recent.changes.extend(changes);
            any
        });
    }

    /// Sends the waiting followers away.
    pub fn close(&self) {
        self.0.send_modify(|recent| recent.closed = true);
    }

    pub async fn past(&self, position: u64) {
        let mut log = self.0.subscribe();
        _ = log.wait_for(|recent| recent.start + recent.changes.len() as u64 > position).await;
    }

    /// Up to `limit` of the market's events after number `after`, if the latest changes show them.
    pub fn events(&self, market: &Name, after: u64, limit: usize) -> Option<Vec<Arc<Event>>> {
        let recent = self.0.borrow();
        let latest = recent.changes.iter().rev().take(CHANGES_PER_FEED_MAX);
        let mut later = Vec::new();
        for event in latest.filter_map(|change| change.event.as_ref()) {
            if event.market == *market && event.seq <= after {
                return Some(later.into_iter().rev().take(limit).cloned().collect());
            }
            later.extend((event.market == *market).then_some(event));
        }
        None
    }

    /// What follows `cursor`, or `None` if that is not known here.
    pub async fn after(&self, mut cursor: Cursor, watch: &Watch, wait: Span) -> Option<Feed> {
        let give_up = Instant::now() + wait.min(FOLLOW_WAIT_MAX).duration();
        let mut log = self.0.subscribe();
        loop {
            let (changes, current, closed) = {
                let recent = log.borrow_and_update();
                let skip = cursor.position.checked_sub(recent.start)? as usize;
                let unread = recent.changes.len().checked_sub(skip)?;
                let read = unread.min(CHANGES_PER_FEED_MAX);
                cursor.position += read as u64;
                let covered = |change: &&Change| {
                    change.event.as_ref().is_some_and(|event| watch.covers(&event.market))
                };
                let changes = recent.changes.range(skip..skip + read).filter(covered);
                (changes.cloned().collect::<Vec<_>>(), read == unread, recent.closed)
            };
            let idle = changes.is_empty() && current && !closed;
            if !idle || timeout_at(give_up, log.changed()).await.is_err() {
                return Some(Feed { reset: false, changes, current, cursor });
            }
        }
    }
}
