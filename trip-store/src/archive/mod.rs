//! A whole store at once: checking it, backing it up and restoring it.
//!
//! These are for tools, and block on their files.

mod check;
mod check_bookings;
pub(crate) mod file;
pub(crate) mod remote;

use std::{collections::BTreeMap, path::Path, sync::Arc};

use futures_util::{StreamExt, TryStreamExt, stream};
use hexhail_protocol::{Timestamp, link::Node, ring::Addr};

pub use self::check::{Report, check};
use crate::{
    Backend, StoreError,
    config::Placement,
    ledger::{self, Ledger, Pages},
    record::Record,
};

/// How many records there are of each kind.
pub type Counts = BTreeMap<&'static str, u64>;

/// Every record of a store, each shard as of one moment, to be read once.
pub struct Contents {
    pages: Pages,
    /// What was opened to read them.
    ledgers: Vec<Arc<dyn Ledger>>,
}

impl Contents {
    /// Of PostgreSQL at any time, or of a sled store that is stopped: one that is running is
    /// [`StoreError::InUse`], and is read by [`Self::of_running`].
    pub async fn of(backend: &Backend) -> Result<Self, StoreError> {
        if let Backend::Sled(dir) = backend
            && !ledger::holds_sled(dir)
        {
            let cure = "name its folder with --dir, or its database with --database";
            return Err(StoreError::Refused(format!(
                "there is no store in {}: {cure}",
                dir.display()
            )));
        }
        let ledgers = ledger::open(backend).await?;
        let mut shards = Vec::new();
        for ledger in &ledgers {
            shards.push(ledger.export().await?);
        }
        Ok(Self { pages: stream::iter(shards).flatten().boxed(), ledgers })
    }

    /// Of the sled store at `addr`, which [`crate::running_at`] finds.
    pub async fn of_running(node: Node, addr: Addr) -> Result<Self, StoreError> {
        let pages = remote::read(node, addr).await?;
        Ok(Self { pages, ledgers: Vec::new() })
    }

    async fn visit(
        self,
        mut visit: impl FnMut(Record) -> Result<(), StoreError>,
    ) -> Result<Counts, StoreError> {
        let mut counts = Counts::new();
        let visited = self.pages.try_for_each(|page| {
            std::future::ready(page.into_iter().try_for_each(|record| {
                *counts.entry(record.kind().table()).or_default() += 1;
                visit(record)
            }))
        });
        let visited = visited.await;
        ledger::close(&self.ledgers).await;
        visited.map(|()| counts)
    }
}

/// Writes `contents` to `path`, which appears only once it is whole and durable. It may replace
/// an earlier backup, and nothing else.
pub async fn backup(contents: Contents, path: &Path) -> Result<Counts, StoreError> {
    let mut writer = file::Writer::create(path, Timestamp::now())?;
    let counts = contents.visit(|record| writer.write(&record)).await?;
    writer.finish().map(|()| counts)
}

/// Fills a store that has never been started from the backup at `path`, under a new store id.
/// A backup that is not whole is refused before anything is written.
pub async fn restore(path: &Path, backend: &Backend) -> Result<Counts, StoreError> {
    let placement = Arc::new(Placement::of(backend)?);
    let (taken_at, pages) = file::read(path)?;
    let counts = Contents { pages, ledgers: Vec::new() }.visit(|_| Ok(())).await?;
    let store = Timestamp::now().ms().max(taken_at.ms() + 1) as u64;

    let ledgers = ledger::open(backend).await?;
    let restored = async {
        let mut endings = Vec::new();
        for (index, ledger) in ledgers.iter().enumerate() {
            let placement = Arc::clone(&placement);
            let pages = file::read(path)?.1.map_ok(move |page| {
                let ours = page.into_iter().filter(|r| placement.shard_of(r.market()) == index);
                ours.map(forget_epoch).collect()
            });
            endings.push(ledger.import(store, pages.boxed()).await?);
        }
        // No shard is made whole until all can be.
        stream::iter(endings).then(|ending| ending).try_collect::<()>().await
    };
    let restored = restored.await;
    ledger::close(&ledgers).await;
    restored.map(|()| counts)
}

/// Another shard's backup of the ring may be from before this epoch, and would never reach it.
fn forget_epoch(mut record: Record) -> Record {
    if let Record::Market(market) = &mut record {
        Arc::make_mut(market).min_epoch = 0;
    }
    record
}
