//! Calls to the keeper: the store process that writes the cluster record.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Name, Timestamp,
    access::{Bookmark, Changes},
    admin::{RingRequest, Usage},
    link::Call,
    ring::{Addr, Epoch, Generation, Layout, Ring, Wish},
    settings::{Edition, Settings},
    store::StoreReply,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub name: Name,
    pub addr: Addr,
    pub generation: Generation,
    /// Counts on admission. After that operators decide, and only `Leave` counts.
    pub wish: Wish,
    /// The handoff step that this worker has finished.
    pub finished: Option<Step>,
    /// The [`Ring::version`] that it has.
    pub known: (Epoch, u64),
}

/// A step of the handoff with this id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Copying(u64),
    Closing(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeartbeatAck {
    pub newer: Option<Ring>,
    /// Why the worker is not admitted yet.
    pub waiting: Option<String>,
}

impl Call for Heartbeat {
    const NAME: &'static str = "keeper.heartbeat";
    type Reply = StoreReply<HeartbeatAck>;
}

/// Waits a moment for anything other than what the caller has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub ring: (Epoch, u64),
    /// The edition's version and time: a new store starts its versions again.
    pub edition: (u64, Timestamp),
    /// Only gateways follow these.
    pub restrictions: Option<Bookmark>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    pub ring: Option<Ring>,
    pub edition: Option<Arc<Edition>>,
    pub restrictions: Option<Changes>,
}

impl Call for Watch {
    const NAME: &'static str = "keeper.watch";
    type Reply = StoreReply<News>;
}

/// A change that the keeper has taken on or, in a dry run, would.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub revision: u64,
    pub layout: Layout,
}

impl Call for RingRequest {
    const NAME: &'static str = "keeper.change_ring";
    type Reply = StoreReply<Intent>;
}

/// Replaces the settings. The same settings again change nothing, but it names no version: the last
/// to arrive wins, even if its caller has given up on it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplySettings(pub Settings);

impl Call for ApplySettings {
    const NAME: &'static str = "keeper.apply_settings";
    type Reply = StoreReply<Arc<Edition>>;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeeperUsage;

impl Call for KeeperUsage {
    const NAME: &'static str = "keeper.usage";
    type Reply = StoreReply<Usage>;
}
