//! What the tree is made of: branches for H3 cells that were split, and buckets for the rest.

use std::array;

use h3o::Resolution;
use hexhail_protocol::Timestamp;

use super::{
    sieve::Ranked,
    space::{Extent, Gap, Vector},
};

/// A cell has seven children; eight suit vector instructions.
pub(super) const LANES: usize = 8;

/// A bucket that would hold more is split.
pub(super) const BUCKET_MAX: usize = 128;

#[derive(Clone, Copy, Debug)]
pub(super) struct Entry {
    pub at: Vector,
    pub key: u32,
    pub traits: u32,
}

/// Where an entry is: its bucket, and its row there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place(u32);

impl Place {
    pub const NOWHERE: Self = Self(u32::MAX);

    #[inline]
    pub fn new(bucket: usize, row: usize) -> Self {
        Self(u32::try_from(bucket * BUCKET_MAX + row).expect("memory runs out first"))
    }

    #[inline]
    pub fn get(self) -> Option<(usize, usize)> {
        let number = self.0 as usize;
        (self != Self::NOWHERE).then_some((number / BUCKET_MAX, number % BUCKET_MAX))
    }
}

/// One lane of one branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat(u32);

impl Seat {
    #[inline]
    pub fn new(branch: usize, lane: usize) -> Self {
        Self((branch * LANES + lane) as u32)
    }

    #[inline]
    pub fn get(self) -> (usize, usize) {
        (self.0 as usize / LANES, self.0 as usize % LANES)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Child {
    None,
    Branch(usize),
    Bucket(usize),
}

/// A [`Child`] at rest: a branch's number, or a bucket's inverted.
#[derive(Clone, Copy, Debug)]
pub(super) struct Link(pub u32);

impl Link {
    const NONE: Self = Self(i32::MAX as u32);

    #[inline]
    pub fn get(self) -> Child {
        match self.0 as i32 {
            i32::MAX => Child::None,
            branch @ 0.. => Child::Branch(branch as usize),
            bucket => Child::Bucket(!bucket as usize),
        }
    }
}

impl From<Child> for Link {
    #[inline]
    fn from(child: Child) -> Self {
        match child {
            Child::None => Self::NONE,
            Child::Branch(branch) => Self(branch as u32),
            Child::Bucket(bucket) => Self(!(bucket as u32)),
        }
    }
}

/// True of everything below a lane. It may claim too much, never too little.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Summary {
    pub extent: Extent,
    pub traits: u32,
    /// As [`tick`] counts.
    pub newest: i32,
}

impl Summary {
    pub const EMPTY: Self = Self { extent: Extent::EMPTY, traits: 0, newest: -1 };

    #[inline]
    pub fn union(self, other: Self) -> Self {
        Self {
            extent: self.extent.union(other.extent),
            traits: self.traits | other.traits,
            newest: self.newest.max(other.newest),
        }
    }
}

/// Time in steps of about a second, so that few updates have to climb the tree.
#[inline]
pub(super) fn tick(time: Timestamp) -> i32 {
    (time.ms() >> 10).min(i32::MAX.into()) as i32
}

#[derive(Debug)]
#[repr(align(64))]
pub(super) struct Bucket {
    pub entries: Vec<Entry>,
    pub extent: Extent,
    pub newest: Timestamp,
    pub seat: Seat,
    /// The tree's, when the bucket was made.
    pub resolution: Resolution,
}

/// The children's summaries lie side by side, so that all are tested at once.
#[derive(Debug)]
#[repr(C, align(64))]
pub(super) struct Branch {
    low: [[i32; LANES]; 3],
    high: [[i32; LANES]; 3],
    traits: [u32; LANES],
    newest: [i32; LANES],
    children: [Link; LANES],
    pub seat: Option<Seat>,
}

impl Branch {
    pub fn new(seat: Option<Seat>) -> Self {
        let Summary { extent, traits, newest } = Summary::EMPTY;
        Self {
            low: extent.low.map(|axis| [axis; LANES]),
            high: extent.high.map(|axis| [axis; LANES]),
            traits: [traits; LANES],
            newest: [newest; LANES],
            children: [Link::NONE; LANES],
            seat,
        }
    }

    #[inline]
    pub fn child(&self, lane: usize) -> Child {
        self.children[lane].get()
    }

    pub fn only_child(&self) -> Option<Child> {
        let mut children =
            self.children.iter().map(|link| link.get()).filter(|c| *c != Child::None);
        children.next().filter(|_| children.next().is_none())
    }

    pub fn set_child(&mut self, lane: usize, child: Child) {
        self.children[lane] = child.into();
    }

    #[inline]
    pub fn summary(&self, lane: usize) -> Summary {
        let extent = Extent {
            low: array::from_fn(|axis| self.low[axis][lane]),
            high: array::from_fn(|axis| self.high[axis][lane]),
        };
        Summary { extent, traits: self.traits[lane], newest: self.newest[lane] }
    }

    #[inline]
    pub fn set_summary(&mut self, lane: usize, summary: Summary) {
        for axis in 0..3 {
            self.low[axis][lane] = summary.extent.low[axis];
            self.high[axis][lane] = summary.extent.high[axis];
        }
        self.traits[lane] = summary.traits;
        self.newest[lane] = summary.newest;
    }

    /// A bit for each lane whose box contains `at`.
    #[inline]
    pub fn containing(&self, at: Vector) -> u32 {
        let mut outside = [0; LANES];
        for (axis, at) in at.0.into_iter().enumerate() {
            for (lane, outside) in outside.iter_mut().enumerate() {
                *outside |= (at - self.low[axis][lane]) | (self.high[axis][lane] - at);
            }
        }
        (0..LANES).fold(0, |bits, lane| bits | u32::from(outside[lane] >= 0) << lane)
    }

    /// Each link, with the least gap from `from` to its box. That is infinite if nothing
    /// there can have all of `traits` and be as new as `since`.
    #[inline]
    pub fn rank(&self, from: Vector, traits: u32, since: i32) -> [Ranked; LANES] {
        let mut gaps: [f32; LANES] = array::from_fn(|lane| {
            let wanted = (self.traits[lane] & traits == traits) & (self.newest[lane] >= since);
            if wanted { 0.0 } else { f32::INFINITY }
        });
        // Unlike `f32::max`, this is one instruction.
        let max = |a: f32, b: f32| if a > b { a } else { b };
        for (axis, from) in from.0.into_iter().enumerate() {
            for (lane, gap) in gaps.iter_mut().enumerate() {
                let (below, above) = (self.low[axis][lane] - from, from - self.high[axis][lane]);
                let along = max(max(below as f32, above as f32), 0.0);
                *gap += along * along;
            }
        }
        array::from_fn(|lane| Ranked::new(Gap::new(gaps[lane]), self.children[lane].0))
    }
}
