//! Hexhail's durable store of trips, bookings and the cluster record.
//!
//! Each market lives in one shard, and a shard has one writer. The writer decides commands by the
//! pure `rules`, on its `books`; commits many at once to a `ledger`, which is sled, PostgreSQL or
//! the simulation's memory; and only then answers. It also calls the `outside`: the payment vendor
//! and the webhooks. Listings are searched in a `catalogue` beside it. Whom to offer a trip to is
//! the dispatcher's business, and what the cluster record means is the ring's.

mod archive;
mod aside;
mod books;
mod catalogue;
mod config;
mod diary;
mod error;
mod ledger;
mod outside;
mod record;
mod rules;
mod scratch_postgres;
mod service;
mod shard;
mod spells;
mod store;
mod vitals;

/// For the fuzz targets.
#[doc(hidden)]
pub use archive::file::{decode as decode_record, encode as encode_record};
pub use archive::{Contents, Counts, Report, backup, check, restore};
pub use config::{Backend, ShardConfig, StoreConfig};
pub use error::StoreError;
pub use ledger::{Connection, MemoryDisk, SharedDisk, Wire, running_at};
pub use outside::{Order, Outcome, Outside, Payments, Secret, Vendor, VendorKind, Webhook};
pub use scratch_postgres::ScratchPostgres;
pub use store::Store;
