//! What a worker or a store process tells of itself when a gateway is scraped. Metrics travel over
//! the links, so that those nodes need no HTTP port and no means of checking a token.

use serde::{Deserialize, Serialize};

use crate::{Name, admin::Usage, link::Call};

/// The calls of one kind since the process started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallCount {
    pub name: String,
    pub ended: u64,
    pub open: u64,
    /// What those that have ended took in all.
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadWorkerVitals;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerVitals {
    pub usage: Usage,
    pub calls: Vec<CallCount>,
    pub pings: u64,
    pub searches: u64,
    /// Since the store last answered a heartbeat.
    pub store_silence_s: f64,
    pub slices: Vec<SliceVitals>,
    pub holds: crate::hold::HoldCounts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SliceVitals {
    pub market: Name,
    /// With a fresh position.
    pub drivers: u64,
    pub bytes: u64,
}

impl Call for ReadWorkerVitals {
    const NAME: &'static str = "vitals";
    type Reply = WorkerVitals;
}

/// Every store process answers, whether or not it writes a shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadStoreVitals;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoreVitals {
    pub usage: Usage,
    pub calls: Vec<CallCount>,
    /// Each shard, and its fence if this process writes it.
    pub shards: Vec<(Name, Option<u64>)>,
}

impl Call for ReadStoreVitals {
    const NAME: &'static str = "store.vitals";
    type Reply = StoreVitals;
}
