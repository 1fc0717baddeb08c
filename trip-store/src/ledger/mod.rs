//! The back ends. One only loads and commits a shard's records: it knows none of the rules.

#[cfg(test)]
mod disk_faults;
mod embedded;
mod frozen;
mod postgres;
mod shared;
mod shelf;
mod sled_table;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{future::BoxFuture, stream::BoxStream};
use hexhail_protocol::{
    Name, Timestamp,
    ring::Addr,
    trip::{Actor, BookingId, TripId},
};
use hexhail_ring::keeper::Term;

use self::{embedded::Embedded, postgres::Postgres};
pub use self::{
    embedded::MemoryDisk,
    shared::{Connection, SharedDisk, Wire},
    sled_table::{announce, holds_sled, running_at},
};
use crate::{
    Backend, StoreError,
    config::Placement,
    record::{Key, Record},
};

pub type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Records to put, and with `None` to delete.
pub type Writes = BTreeMap<Key, Option<Record>>;

/// Many records, a page at a time.
pub type Pages = BoxStream<'static, Result<Vec<Record>, StoreError>>;

pub enum Lease {
    Ours(Term),
    Theirs(Option<Addr>),
}

/// A search among the records that are not live.
pub enum Query {
    /// Those that `actor` may see, from the greatest id down. A driver's need a `market`.
    Trips {
        actor: Actor,
        market: Option<Name>,
        before: Option<TripId>,
        limit: usize,
    },
    /// As for trips.
    Bookings {
        actor: Actor,
        market: Option<Name>,
        before: Option<BookingId>,
        limit: usize,
    },
    Events {
        market: Name,
        after: u64,
        limit: usize,
    },
    Trails {
        ended_by: Timestamp,
        limit: usize,
    },
    /// From the greatest id down.
    Audit {
        before: Option<Name>,
        limit: usize,
    },
}

/// One shard's durable records. It never shows a write that is not yet durable.
pub trait Ledger: Send + Sync {
    /// Makes what is missing, and checks the config against what is there.
    fn prepare(&self) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Becomes the writer under a higher fence, unless another process has the lease.
    fn acquire<'a>(&'a self, writer: &'a Addr, now: Timestamp) -> Pending<'a, Lease>;

    /// How long a lease lasts, where it can be lost at all.
    fn lease(&self) -> Option<Duration> {
        None
    }

    /// Has the lease end `rest` from now.
    fn renew(&self, _term: Term, _rest: Duration) -> Pending<'_, ()> {
        Box::pin(async { Ok(()) })
    }

    /// Every live record.
    fn load(&self) -> Pending<'_, Vec<Record>>;

    /// Those that exist, among records that are not live.
    fn get(&self, keys: Vec<Key>) -> Pending<'_, Vec<Record>>;

    fn select(&self, query: Query) -> Pending<'_, Vec<Record>>;

    /// All of `writes` or none, durably, if `term` still holds. After an error it may be either.
    fn commit(&self, term: Term, writes: Writes) -> Pending<'_, ()>;

    /// Every record as of one moment, while commits go on.
    fn export(&self) -> Pending<'_, Pages>;

    /// Writes `pages` into a shard that has never had a writer, as the store `store`. None of it
    /// counts until the future that this gives has run.
    fn import(&self, store: u64, pages: Pages) -> Pending<'_, Pending<'_, ()>>;

    fn close(&self) -> BoxFuture<'_, ()>;
}

/// One ledger for each shard, in order.
pub async fn open(backend: &Backend) -> Result<Vec<Arc<dyn Ledger>>, StoreError> {
    Ok(match backend {
        Backend::Sled(dir) => vec![Arc::new(Embedded::sled(dir).await?)],
        Backend::Memory(disk) => vec![Arc::new(Embedded::Memory(disk.clone()))],
        Backend::Shared(connection) => vec![Arc::new(connection.clone())],
        Backend::Postgres(shards) => {
            let all = Postgres::all(shards, &Placement::of(backend)?)?;
            all.into_iter().map(|shard| Arc::new(shard) as _).collect()
        }
    })
}

pub async fn close(ledgers: &[Arc<dyn Ledger>]) {
    for ledger in ledgers {
        ledger.close().await;
    }
}

fn puts(records: Vec<Record>) -> Writes {
    records.into_iter().map(|record| (record.key(), Some(record))).collect()
}

fn not_empty() -> StoreError {
    let cure = "restore into a folder or database on which no store has been started";
    StoreError::Refused(format!("this store is not empty: {cure}"))
}
