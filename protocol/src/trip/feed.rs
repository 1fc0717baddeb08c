//! Keeping a copy of the store's live state: a snapshot and then the log, through one call.
//!
//! ```text
//! let mut after = None;
//! loop {
//!     let feed = store.call(&watch.scope(), &Follow { watch, after, wait }).await?;
//!     if feed.reset { forget everything }
//!     for change in feed.changes { take each record whose version is later than ours }
//!     if feed.current { the copy may be acted on }
//!     after = Some(feed.cursor);
//! }
//! ```

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{DriverRecord, Event, Offer, Trip, TripId};
use crate::{DriverId, Name, Span, store::Scope};

/// The longest that the store holds a [`Follow`].
pub const FOLLOW_WAIT_MAX: Span = Span::from_secs(30);

/// Which markets a call is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watch {
    Market(Name),
    /// Every market in the same shard as this one, those that are added later included.
    ShardOf(Name),
}

impl Watch {
    pub fn scope(&self) -> Scope {
        let (Self::Market(market) | Self::ShardOf(market)) = self;
        Scope::of(market)
    }

    /// Whether it covers `market`, which is in the same shard.
    pub fn covers(&self, market: &Name) -> bool {
        !matches!(self, Self::Market(only) if only != market)
    }
}

/// Asks for what follows `after`, or with `None` for a snapshot. If there is nothing, the store
/// waits up to `wait` for it, so keep that below the patience of the call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Follow {
    pub watch: Watch,
    pub after: Option<Cursor>,
    pub wait: Span,
}

/// A follower's place, which it hands back unread, with the same [`Watch`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The store's id, which a restore changes.
    pub store: u64,
    /// How many of the shard's events lie behind it.
    pub position: u64,
    /// The last record sent, while a snapshot is under way.
    pub snapshot: Option<SnapshotMark>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SnapshotMark {
    Driver(Name, DriverId),
    Trip(TripId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Feed {
    /// A snapshot starts here, so forget all that came before, versions included. It happens at
    /// the first call, after a restore, and to a follower that is far behind or that missed a
    /// change when the writer restarted. A trip that is not in the snapshot has ended.
    pub reset: bool,
    pub changes: Vec<Change>,
    /// With these, the follower has everything that was acknowledged before the store answered.
    pub current: bool,
    pub cursor: Cursor,
}

/// An event, with each record as the event left it.
///
/// A snapshot has no events. It has a change for each driver of whom there is a record, free ones
/// too, and then one for each active trip, with its open offer. A long snapshot is read while the
/// store goes on, so the log after it may repeat versions that the follower has already passed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub event: Option<Arc<Event>>,
    pub trip: Option<Arc<Trip>>,
    /// Only if the event changed it.
    pub offer: Option<Arc<Offer>>,
    /// Only if the event changed it.
    pub driver: Option<Arc<DriverRecord>>,
}
