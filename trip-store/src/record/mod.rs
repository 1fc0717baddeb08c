//! Everything that the store keeps, as records of a few kinds.
//!
//! A record rests as JSON on every back end and in backups, so a new field needs only a default
//! (and a column, in a new migration). A new kind needs a line in `kinds!`, a [`Stored`] and a
//! table. No code, name or key of a released kind may ever change.

mod bookings;
mod key;
mod kinds;
mod outbox;

use std::{collections::BTreeMap, sync::Arc};

use hexhail_protocol::{
    Name, Timestamp,
    booking::{Booking, Listing},
    oversight::{AuditEntry, DeadLetter},
    payment::Payment,
    trip::{Checkpoint, DriverRecord, Event, Offer, Trip},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{bookings::*, key::KeyBytes, kinds::*, outbox::*};
use crate::StoreError;

/// Whether the writer holds the records of a kind in RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Held {
    Always,
    /// Until [`Stored::is_live`] turns false, after which only a payment, for its refund, is live again.
    WhileLive,
    Never,
}

pub trait Stored: Serialize + DeserializeOwned + Clone {
    /// A tuple, if the key has several columns.
    type Id: Ord + Clone + KeyBytes + Serialize;
    /// The fields that make up [`Self::Id`].
    const KEY: &'static [&'static str];
    const HELD: Held;

    fn id(&self) -> Self::Id;

    /// `None` puts it in the first shard.
    fn market(&self) -> Option<&Name>;

    fn is_live(&self) -> bool {
        Self::HELD == Held::Always
    }

    /// When the writer's clock must look at it, if it is live.
    fn deadline(&self) -> Option<Timestamp> {
        None
    }
}

/// Ties a kind to its variants of [`Record`] and [`Key`], and to its map in [`Live`].
pub trait Filed: Stored {
    fn key(id: Self::Id) -> Key;
    fn record(this: Arc<Self>) -> Record;
    fn of(record: &Record) -> Option<&Arc<Self>>;
    fn held(live: &Live) -> &BTreeMap<Self::Id, Arc<Self>>;
}

macro_rules! kinds {
    ($($code:literal $table:ident: $variant:ident($type:ty),)*) => {
        /// The number starts the kind's keys on sled.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Kind {
            $($variant = $code,)*
        }

        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        #[serde(untagged)]
        pub enum Key {
            $($variant(<$type as Stored>::Id),)*
        }

        /// Serializes as the record alone.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub enum Record {
            $($variant(Arc<$type>),)*
        }

        /// The records that are held in RAM.
        #[derive(Default)]
        pub struct Live {
            $(pub $table: BTreeMap<<$type as Stored>::Id, Arc<$type>>,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in PostgreSQL and in backups.
            pub fn table(self) -> &'static str {
                match self { $(Self::$variant => stringify!($table),)* }
            }

            pub fn key_columns(self) -> &'static [&'static str] {
                match self { $(Self::$variant => <$type>::KEY,)* }
            }

            pub fn held(self) -> Held {
                match self { $(Self::$variant => <$type>::HELD,)* }
            }

            pub fn decode(self, json: &[u8]) -> Result<Record, StoreError> {
                match self { $(Self::$variant => serde_json::from_slice(json).map(Record::$variant),)* }
                    .map_err(|error| StoreError::unreadable(format!("{}: {error}", self.table())))
            }
        }

        impl Key {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$variant(_) => Kind::$variant,)* }
            }
        }

        impl KeyBytes for Key {
            fn append_to(&self, bytes: &mut Vec<u8>) {
                bytes.push(self.kind() as u8);
                match self { $(Self::$variant(id) => id.append_to(bytes),)* }
            }
        }

        impl Record {
            pub fn kind(&self) -> Kind {
                match self { $(Self::$variant(_) => Kind::$variant,)* }
            }

            pub fn key(&self) -> Key {
                match self { $(Self::$variant(record) => Key::$variant(record.id()),)* }
            }

            pub fn market(&self) -> Option<&Name> {
                match self { $(Self::$variant(record) => record.market(),)* }
            }

            pub fn is_live(&self) -> bool {
                match self { $(Self::$variant(record) => record.is_live(),)* }
            }

            pub fn deadline(&self) -> Option<Timestamp> {
                match self { $(Self::$variant(record) => record.deadline(),)* }
            }
        }

        impl Live {
            /// Gives back the record that it replaces.
            pub fn insert(&mut self, record: Record) -> Option<Record> {
                match record {
                    $(Record::$variant(new) => self.$table.insert(new.id(), new).map(Record::$variant),)*
                }
            }

            pub fn remove(&mut self, key: &Key) -> Option<Record> {
                match key { $(Key::$variant(id) => self.$table.remove(id).map(Record::$variant),)* }
            }
        }

        $(impl Filed for $type {
            fn key(id: Self::Id) -> Key {
                Key::$variant(id)
            }

            fn record(this: Arc<Self>) -> Record {
                Record::$variant(this)
            }

            fn of(record: &Record) -> Option<&Arc<Self>> {
                if let Record::$variant(this) = record { Some(this) } else { None }
            }

            fn held(live: &Live) -> &BTreeMap<Self::Id, Arc<Self>> {
                &live.$table
            }
        })*
    };
}

kinds! {
    1 cluster: Cluster(ClusterEntry),
    2 markets: Market(Market),
    3 quotes: Quote(SavedQuote),
    4 trips: Trip(Trip),
    5 offers: Offer(Offer),
    6 drivers: Driver(DriverRecord),
    7 confirmations: Confirmation(Confirmation),
    8 events: Event(Event),
    9 rider_profiles: RiderProfile(RiderProfile),
    10 driver_profiles: DriverProfile(DriverProfile),
    11 checkpoints: Checkpoint(Checkpoint),
    20 payments: Payment(Payment),
    21 webhook_cursors: WebhookCursor(WebhookCursor),
    22 dead_letters: DeadLetter(DeadLetter),
    23 trails: Trail(Trail),
    24 trail_chunks: TrailChunk(TrailChunk),
    25 audit: Audit(AuditEntry),
    // Bookings load before listings, whose free time is then worked out only once.
    40 bookings: Booking(Booking),
    41 listings: Listing(Listing),
    42 providers: Provider(Provider),
    43 booking_keys: Reserved(BookingKey),
    44 listing_keys: Published(ListingKey),
}

impl Kind {
    pub fn named(table: &str) -> Result<Self, StoreError> {
        let kind = Self::ALL.iter().copied().find(|kind| kind.table() == table);
        kind.ok_or_else(|| StoreError::unreadable(format!("{table:?} is no kind of record")))
    }
}

/// A shard's identity, which is no record: a restore does not bring it back.
#[derive(Serialize, Deserialize)]
pub struct Stamp {
    pub format: u32,
    pub store: u64,
    pub fence: u64,
}

/// Raised by a version that stores anything which earlier ones would misread or drop.
pub const FORMAT: u32 = 2;

pub fn check_format(format: u32) -> Result<(), StoreError> {
    if format <= FORMAT {
        return Ok(());
    }
    Err(StoreError::Refused(format!(
        "this was written in format {format}, and this version of Hexhail reads up to {FORMAT}: upgrade it"
    )))
}

/// Appends `value` as one line's worth of JSON.
pub fn write_json(value: &impl Serialize, bytes: &mut Vec<u8>) {
    serde_json::to_writer(bytes, value).expect("records have string keys, and times that print");
}
