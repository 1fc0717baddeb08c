//! Calls to a geo worker.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    DriverId, Name, Timestamp,
    admin::Usage,
    link::Call,
    nearby::Search,
    packed::{Packed, Unpacker},
    ping::{Reports, Sighting, Verdict},
    ring::{Epoch, Generation, Layout, Ring},
};

/// A request that only one life of one worker may answer, and only in one epoch.
pub trait WorkerCall: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routed<C> {
    pub epoch: Epoch,
    pub generation: Generation,
    pub request: C,
}

/// The request had no effect.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WorkerRefusal {
    /// The caller's epoch is over.
    Newer(Box<Ring>),
    /// The worker has not heard of the caller's epoch: send it [`Learn`].
    Behind,
    /// The life that the caller means has ended, or a handoff to it is stuck.
    Unable,
}

pub type WorkerReply<T> = Result<T, WorkerRefusal>;

impl<C: WorkerCall> Call for Routed<C> {
    const NAME: &'static str = C::NAME;
    type Reply = WorkerReply<C::Answer>;
}

/// Work that travels in a `Vec` with whatever else has gathered for the same worker.
pub trait Batched: Serialize + DeserializeOwned + Send + Sync + 'static {
    const NAME: &'static str;
    type Answer: Serialize + DeserializeOwned + Send + 'static;
}

impl<B: Batched> WorkerCall for Vec<B> {
    const NAME: &'static str = B::NAME;
    type Answer = Vec<B::Answer>;
}

/// [`Reports`] on their way to one worker.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PackedReports {
    pub market: Name,
    pub arrived: Timestamp,
    pub count: usize,
    pub reports: Packed,
}

impl PackedReports {
    pub fn unpack(self) -> Reports {
        let (mut packed, mut reports) =
            (Unpacker(self.reports.bytes()), Vec::with_capacity(self.count));
        while let Some(report) = packed.report() {
            reports.push(report);
        }
        Reports { market: self.market, arrived: self.arrived, reports }
    }
}

impl Batched for PackedReports {
    const NAME: &'static str = "pings";
    type Answer = Vec<Verdict>;
}

/// Which drivers a search is among.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Among {
    Free,
    Claimed,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Searches {
    pub market: Name,
    pub among: Among,
    pub searches: Vec<Search>,
}

impl Batched for Searches {
    const NAME: &'static str = "searches";
    type Answer = Searched;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Searched {
    /// Those of every search, in turn.
    pub hits: Packed,
    /// By search, the byte at which its hits end.
    pub ends: Vec<u32>,
    /// The worker left out drivers whose claims it does not know yet.
    pub partial: bool,
}

impl Searched {
    /// The hits of one search, nearest first.
    #[inline]
    pub fn hits_of(&self, search: usize) -> Unpacker<'_> {
        let end = |search: usize| self.ends.get(search).map_or(0, |end| *end as usize);
        let span = search.checked_sub(1).map_or(0, end)..end(search);
        Unpacker(self.hits.bytes().get(span).unwrap_or_default())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sight {
    pub market: Name,
    pub id: DriverId,
}

impl WorkerCall for Sight {
    const NAME: &'static str = "sight";
    type Answer = Option<Sighting>;
}

/// Shows that a worker answers, and that both sides have the same epoch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hello;

impl WorkerCall for Hello {
    const NAME: &'static str = "hello";
    type Answer = ();
}

/// Passes on a ring, so that the cluster agrees even when the store stops half-way through
/// telling it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Learn(pub Ring);

impl Call for Learn {
    const NAME: &'static str = "learn";
    type Reply = ();
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    /// Also count the drivers that this layout would take away.
    pub under: Option<Layout>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Surveyed {
    pub drivers: u64,
    /// By their next owner.
    pub leaving: Vec<(Name, u64)>,
    /// Of the handoff under way: drivers copied, and drivers to copy.
    pub copied: (u64, u64),
    pub usage: Usage,
}

impl Call for Survey {
    const NAME: &'static str = "survey";
    type Reply = Surveyed;
}
