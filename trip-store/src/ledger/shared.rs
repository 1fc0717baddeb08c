//! A simulated database that several store processes share. It leases and fences as PostgreSQL does.

use std::{fmt, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use hexhail_protocol::{Timestamp, ring::Addr};
use hexhail_ring::keeper::Term;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{Lease, Ledger, Pages, Pending, Query, Writes, postgres::LEASE, shelf::Shelf};
use crate::{
    StoreError,
    record::{Key, Record},
};

/// The way from one process to the database.
pub trait Wire: Send + Sync {
    /// Has `statement` run there once at most, perhaps after its sender has given up or died. Says
    /// whether an answer came back.
    fn send(&self, statement: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, bool>;
}

#[derive(Clone)]
pub struct SharedDisk(Arc<Mutex<Database>>);

struct Database {
    shelf: Shelf,
    /// The last writer, and when its lease ends.
    lease: Option<(Addr, Term, Instant)>,
    takeovers: u64,
}

impl Default for SharedDisk {
    fn default() -> Self {
        let shelf = Shelf::new(std::collections::BTreeMap::new());
        Self(Arc::new(Mutex::new(Database { shelf, lease: None, takeovers: 0 })))
    }
}

impl SharedDisk {
    pub fn connect(&self, wire: Arc<dyn Wire>) -> Connection {
        Connection { disk: self.clone(), wire }
    }

    /// The last process to take the lease.
    pub fn writer(&self) -> Option<Addr> {
        self.0.lock().lease.as_ref().map(|(writer, ..)| writer.clone())
    }

    /// How often the lease has passed from one process to another.
    pub fn takeovers(&self) -> u64 {
        self.0.lock().takeovers
    }
}

/// One process's view of a [`SharedDisk`].
#[derive(Clone)]
pub struct Connection {
    disk: SharedDisk,
    wire: Arc<dyn Wire>,
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Connection")
    }
}

impl Connection {
    fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Database) -> Result<T, StoreError> + Send + 'static,
    ) -> Pending<'_, T> {
        Box::pin(async {
            let (disk, (done, mut outcome)) = (self.disk.clone(), oneshot::channel());
            let statement = Box::new(move || drop(done.send(work(&mut disk.0.lock()))));
            let answered = self.wire.send(statement).await;
            let lost = || Err(StoreError::Unreachable("the connection was lost".into()));
            outcome.try_recv().ok().filter(|_| answered).unwrap_or_else(lost)
        })
    }
}

fn no_backups() -> StoreError {
    StoreError::Refused("a simulated database has no backups".into())
}

impl Ledger for Connection {
    fn acquire<'a>(&'a self, writer: &'a Addr, now: Timestamp) -> Pending<'a, Lease> {
        let writer = writer.clone();
        self.run(move |database| {
            match &database.lease {
                Some((other, _, ends)) if *other != writer && Instant::now() < *ends => {
                    return Ok(Lease::Theirs(Some(other.clone())));
                }
                Some((other, ..)) if *other != writer => database.takeovers += 1,
                _ => {}
            }
            let term = database.shelf.acquire(now)?;
            database.lease = Some((writer, term, Instant::now() + LEASE));
            Ok(Lease::Ours(term))
        })
    }

    fn lease(&self) -> Option<Duration> {
        Some(LEASE)
    }

    fn renew(&self, term: Term, rest: Duration) -> Pending<'_, ()> {
        self.run(move |database| {
            let ours = database.lease.as_mut().filter(|(_, held, _)| *held == term);
            ours.map(|(.., ends)| *ends = Instant::now() + rest).ok_or(StoreError::Fenced)
        })
    }

    fn load(&self) -> Pending<'_, Vec<Record>> {
        self.run(|database| database.shelf.load())
    }

    fn get(&self, keys: Vec<Key>) -> Pending<'_, Vec<Record>> {
        self.run(move |database| database.shelf.get(&keys))
    }

    fn select(&self, query: Query) -> Pending<'_, Vec<Record>> {
        self.run(|database| database.shelf.select(query))
    }

    fn commit(&self, term: Term, writes: Writes) -> Pending<'_, ()> {
        self.run(move |database| database.shelf.commit(term, writes))
    }

    fn export(&self) -> Pending<'_, Pages> {
        Box::pin(async { Err(no_backups()) })
    }

    fn import(&self, _: u64, _: Pages) -> Pending<'_, Pending<'_, ()>> {
        Box::pin(async { Err(no_backups()) })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
