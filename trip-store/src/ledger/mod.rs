//! The back ends. One only loads and commits a shard's records: it knows none of the rules.

mod embedded;
mod shelf;
mod sled_table;

use std::{collections::BTreeMap, time::Duration};

use futures_util::future::BoxFuture;
use hexhail_protocol::{
    Name, Timestamp,
    ring::Addr,
    trip::{Actor, TripId},
};
use hexhail_ring::keeper::Term;

pub use self::embedded::{Embedded, MemoryDisk};
use crate::{
    StoreError,
    record::{Key, Record},
};

pub type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Records to put, and with `None` to delete.
pub type Writes = BTreeMap<Key, Option<Record>>;

pub enum Lease {
    Ours(Term),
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
    Events {
        market: Name,
        after: u64,
        limit: usize,
    },
}

/// One shard's durable records. It never shows a write that is not yet durable.
pub trait Ledger: Send + Sync {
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

    fn close(&self) -> BoxFuture<'_, ()>;
}
