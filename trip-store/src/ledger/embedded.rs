//! The back ends inside the process: sled on a thread of its own, and memory with no thread.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream};
use hexhail_protocol::{Timestamp, ring::Addr};
use hexhail_ring::keeper::Term;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{
    Lease, Ledger, Pages, Pending, Query, Writes, puts, shelf::Shelf, sled_table::SledTable,
};
use crate::{
    StoreError,
    record::{Key, Record},
};

/// What a simulated store has made durable. It outlives the store, so a clone can be opened again
/// after a crash.
#[derive(Clone)]
pub struct MemoryDisk(Arc<Mutex<Shelf>>);

impl Default for MemoryDisk {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Shelf::new(BTreeMap::new()))))
    }
}

impl fmt::Debug for MemoryDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MemoryDisk")
    }
}

/// Passes on each side of a simulated commit, so that a crash can fall on either.
const MEMORY_LATENCY: Duration = Duration::from_millis(1);

/// Holds the error in place of the shelf once that has failed or been closed.
type Desk = Result<Shelf, StoreError>;
type Errand = Box<dyn FnOnce(&mut Desk) + Send>;

#[derive(Clone)]
pub enum Embedded {
    /// Each caller waits for its errand, so the calls under way bound the queue.
    Sled(PathBuf, mpsc::Sender<Errand>),
    Memory(MemoryDisk),
}

impl Embedded {
    pub async fn sled(dir: &Path) -> Result<Self, StoreError> {
        let (errands, queue) = mpsc::channel::<Errand>();
        let path = dir.to_owned();
        let serve = move || {
            let mut desk = SledTable::open(&path).map(Shelf::new);
            queue.into_iter().for_each(|errand| errand(&mut desk));
        };
        let thread = std::thread::Builder::new().name("sled".into()).spawn(serve);
        thread.map_err(|error| StoreError::disk(dir, error))?;
        let sled = Self::Sled(dir.into(), errands);
        sled.run(|_| Ok(())).await.map(|()| sled)
    }

    /// Starts `work` at once, behind whatever was started before it.
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Shelf) -> Result<T, StoreError> + Send + 'static,
    ) -> Pending<'static, T> {
        let (dir, errands) = match self {
            Self::Memory(disk) => return Box::pin(std::future::ready(work(&mut disk.0.lock()))),
            Self::Sled(dir, errands) => (dir.clone(), errands),
        };
        let (done, outcome) = oneshot::channel();
        let _ = errands.send(Box::new(move |desk| {
            let outcome = desk.as_mut().map_err(|error| error.clone()).and_then(work);
            // After a failed write, sled would show the batch that it did not keep.
            if let Err(error @ StoreError::Disk { .. }) = &outcome {
                *desk = Err(error.clone());
            }
            let _ = done.send(outcome);
        }));
        Box::pin(async move { outcome.await.map_err(|_| StoreError::disk(dir, "sled panicked"))? })
    }
}

/// Ends an export when its reader goes away.
struct Export(Embedded, u64);

impl Drop for Export {
    fn drop(&mut self) {
        let export = self.1;
        drop(self.0.run(move |shelf| {
            shelf.thaw(export);
            Ok(())
        }));
    }
}

impl Ledger for Embedded {
    fn acquire<'a>(&'a self, _: &'a Addr, now: Timestamp) -> Pending<'a, Lease> {
        self.run(move |shelf| shelf.acquire(now).map(Lease::Ours))
    }

    fn load(&self) -> Pending<'_, Vec<Record>> {
        self.run(|shelf| shelf.load())
    }

    fn get(&self, keys: Vec<Key>) -> Pending<'_, Vec<Record>> {
        self.run(move |shelf| shelf.get(&keys))
    }

    fn select(&self, query: Query) -> Pending<'_, Vec<Record>> {
        self.run(|shelf| shelf.select(query))
    }

    fn commit(&self, term: Term, writes: Writes) -> Pending<'_, ()> {
        let commit = move || self.run(move |shelf| shelf.commit(term, writes));
        match self {
            Self::Sled(..) => commit(),
            Self::Memory(_) => Box::pin(async {
                tokio::time::sleep(MEMORY_LATENCY).await;
                commit().await?;
                tokio::time::sleep(MEMORY_LATENCY).await;
                Ok(())
            }),
        }
    }

    fn export(&self) -> Pending<'_, Pages> {
        Box::pin(async {
            let export = Export(self.clone(), self.run(Shelf::freeze).await?);
            let pages = stream::try_unfold(export, |export| async {
                let id = export.1;
                let page = export.0.run(move |shelf| shelf.export(id)).await?;
                Ok(page.map(|page| (page, export)))
            });
            Ok(pages.boxed())
        })
    }

    fn import(&self, store: u64, mut pages: Pages) -> Pending<'_, Pending<'_, ()>> {
        Box::pin(async move {
            self.run(Shelf::clear_unstamped).await?;
            while let Some(page) = pages.try_next().await? {
                self.run(|shelf| shelf.write(puts(page))).await?;
            }
            let stamp = move |shelf: &mut Shelf| shelf.set_stamp(Term { store, fence: 1 });
            Ok(Box::pin(async move { self.run(stamp).await }) as Pending<()>)
        })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let Self::Sled(_, errands) = self else { return };
            let (done, closed) = oneshot::channel::<()>();
            let _ = errands.send(Box::new(|desk| {
                *desk = Err(StoreError::Unreachable("the store has stopped".into()));
                drop(done);
            }));
            let _ = closed.await;
        })
    }
}
