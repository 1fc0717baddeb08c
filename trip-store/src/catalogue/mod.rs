//! Listing search, beside a shard's writer and never in its way.
//!
//! The writer posts what it has committed to a tray before it answers, and touches nothing else.
//! A batch of searches runs on a thread of its own, and first files whatever is in the tray.

mod drawers;
mod index;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use hexhail_protocol::{
    Problem,
    aside::aside,
    booking::{Booking, Finds, Listing, SearchListings},
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use self::index::Index;
use crate::record::Provider;

/// With this much in the tray, it is filed without waiting for a search.
const TRAY_MAX: usize = 1024;
const BATCHES_AT_ONCE: usize = 4;

pub enum News {
    /// It is new, or has changed.
    Listed(Arc<Listing>),
    Unlisted(Arc<Listing>),
    Taken(Arc<Booking>),
    Freed(Arc<Booking>),
    Profile(Arc<Provider>),
}

pub struct Catalogue {
    tray: Mutex<Vec<News>>,
    index: RwLock<Index>,
    turns: Semaphore,
}

impl Default for Catalogue {
    fn default() -> Self {
        let (tray, index) = Default::default();
        Self { tray, index, turns: Semaphore::new(BATCHES_AT_ONCE) }
    }
}

impl Catalogue {
    pub fn post(self: &Arc<Self>, news: Vec<News>) {
        let mut tray = self.tray.lock();
        let had_room = tray.len() < TRAY_MAX;
        tray.extend(news);
        if had_room && tray.len() >= TRAY_MAX {
            let this = Arc::clone(self);
            tokio::task::spawn_blocking(move || this.file());
        }
    }

    fn file(&self) {
        if self.tray.lock().is_empty() {
            return;
        }
        // The index is locked first, so whoever finds the tray empty waits for what was in it.
        let mut index = self.index.write();
        let news = std::mem::take(&mut *self.tray.lock());
        news.into_iter().for_each(|news| index.hear(news));
    }

    pub async fn search(self: &Arc<Self>, call: SearchListings) -> Vec<Result<Finds, Problem>> {
        let (_turn, this) = (self.turns.acquire().await, Arc::clone(self));
        aside(true, move || {
            this.file();
            this.index.read().search(&call)
        })
        .await
    }
}
