//! The ring as the store records it. The `hexhail-ring` crate holds the rules that change it.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Name, Timestamp, id::checked_text, keeper::Step};

/// Driver ids hash to this many slots, and slots are what the ring places.
pub const SLOTS: usize = 1 << 14;

/// A driver's place on the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(u16);

impl Slot {
    /// Every node must agree on this, on every platform and in every version.
    #[inline]
    pub fn of(id: &str) -> Self {
        Self((xxhash_rust::xxh3::xxh3_64(id.as_bytes()) % SLOTS as u64) as u16)
    }

    /// The slot whose [`Self::index`] this is.
    pub fn at(index: usize) -> Self {
        Self((index % SLOTS) as u16)
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..SLOTS as u16).map(Self)
    }

    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % SLOTS
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotSet(Box<[u64; SLOTS / 64]>);

impl SlotSet {
    pub fn empty() -> Self {
        Self(Box::new([0; SLOTS / 64]))
    }

    pub fn full() -> Self {
        Self(Box::new([u64::MAX; SLOTS / 64]))
    }

    #[inline]
    pub fn contains(&self, slot: Slot) -> bool {
        self.0[slot.index() / 64] >> (slot.index() % 64) & 1 == 1
    }

    pub fn insert(&mut self, slot: Slot) {
        self.0[slot.index() / 64] |= 1 << (slot.index() % 64);
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|word| *word == 0)
    }

    /// The slots that are in both.
    pub fn and(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(other.0.iter()).for_each(|(ours, theirs)| *ours &= theirs);
        self
    }

    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().zip(other.0.iter()).all(|(ours, theirs)| ours & !theirs == 0)
    }
}

impl FromIterator<Slot> for SlotSet {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Self {
        let mut set = Self::empty();
        slots.into_iter().for_each(|slot| set.insert(slot));
        set
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an address is HOST:PORT, not {0:?}")]
pub struct BadAddr(String);

fn check_addr(text: &str) -> Result<(), BadAddr> {
    let valid = text.len() <= 260
        && text.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && !host.contains(['/', ' ']) && port.parse::<u16>().is_ok()
        });
    valid.then_some(()).ok_or_else(|| BadAddr(text.chars().take(80).collect()))
}

checked_text!(
    /// Where a node listens. A host name is looked up at each connect.
    Addr,
    check_addr,
    BadAddr
);

impl From<std::net::SocketAddr> for Addr {
    fn from(addr: std::net::SocketAddr) -> Self {
        Self(addr.to_string().into())
    }
}

/// One assignment of drivers to worker processes. It rises whenever an owner changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch {
    /// When the store was created or restored, so that a new store's epochs outrank the old one's.
    pub store: u64,
    pub number: u64,
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// One life of a worker. It starts empty, so a restart or an eviction begins a new one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation(pub u64);

/// A worker's share of the ring, in hundredths: 100 is an ordinary share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weight(u16);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("weight must be from 0.1 to 100, not {0}")]
pub struct BadWeight(f64);

impl Weight {
    pub const ONE: Self = Self(100);

    pub fn new(weight: f64) -> Result<Self, BadWeight> {
        let valid = (0.1..=100.0).contains(&weight);
        valid.then(|| Self((weight * 100.0).round() as u16)).ok_or(BadWeight(weight))
    }

    pub fn get(self) -> f64 {
        f64::from(self.0) / 100.0
    }
}

/// All that placement depends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Layout {
    pub workers: BTreeMap<Name, Weight>,
    /// The markets that are limited to some of the workers, and to how many.
    pub spreads: BTreeMap<Name, u16>,
}

/// What is asked of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wish {
    Serve,
    Standby,
    /// Hand everything over, then stop.
    Leave,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub addr: Addr,
    pub generation: Generation,
    pub weight: Weight,
    pub wish: Wish,
    pub alive: bool,
    /// When it was last admitted or, if it is not alive, when it ended.
    pub since: Timestamp,
    /// Deaths in quick succession.
    pub flaps: u8,
}

impl Member {
    /// Whether it belongs in the layout.
    pub fn is_wanted(&self) -> bool {
        self.alive && self.wish == Wish::Serve
    }
}

/// The step that a planned change is at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handoff {
    /// Owners still serve, and copy what will move under `next`.
    Copying { id: u64, next: Layout },
    /// The epoch has risen, and the owners under `previous` send what changed since their copy.
    Closing { id: u64, previous: Layout },
}

impl Handoff {
    pub fn step(&self) -> Step {
        match self {
            Self::Copying { id, .. } => Step::Copying(*id),
            Self::Closing { id, .. } => Step::Closing(*id),
        }
    }

    /// The layout that is not the current one.
    pub fn other_side(&self) -> &Layout {
        let (Self::Copying { next: other, .. } | Self::Closing { previous: other, .. }) = self;
        other
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ring {
    pub epoch: Epoch,
    /// Rises with every change to this record.
    pub revision: u64,
    pub members: BTreeMap<Name, Member>,
    /// Who serves now.
    pub layout: Layout,
    pub handoff: Option<Handoff>,
    /// No change is waiting or under way.
    pub settled: bool,
    /// The markets that lost positions, and when every driver will have pinged again.
    pub refills: BTreeMap<Name, Timestamp>,
}

impl Ring {
    /// Later records compare greater.
    pub fn version(&self) -> (Epoch, u64) {
        (self.epoch, self.revision)
    }

    /// Whether this life of the worker is a member.
    pub fn admits(&self, name: &Name, generation: Generation) -> bool {
        self.members.get(name).is_some_and(|member| member.alive && member.generation == generation)
    }

    pub fn is_refilling(&self, market: &Name, now: Timestamp) -> bool {
        self.refills.get(market).is_some_and(|until| now < *until)
    }
}
