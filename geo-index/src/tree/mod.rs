//! Moving points in H3 cells that split where it is crowded and merge where it is not.
//!
//! Cells only decide where a point is filed. Searches rely on one thing: every point is inside the
//! box of its bucket and of each branch above it.

mod nearest;
mod node;
mod patch;
mod sieve;
mod space;
mod tidy;

use std::{hint::black_box, mem};

use h3o::{CellIndex, Resolution};
use hexhail_protocol::{Point, Timestamp};

pub use self::{
    nearest::{Probe, Shortlist},
    patch::Patch,
};
use self::{
    node::{BUCKET_MAX, Branch, Bucket, Child, Entry, LANES, Place, Seat, Summary, tick},
    space::{Extent, Vector},
};
use crate::{Column, column};

const ROOT: usize = 0;

/// The 122 base cells take this many levels of branches.
const BASE_LEVELS: u8 = 3;

/// Buckets grow by this many entries, since doubling would waste a third of their memory.
const BUCKET_STEP: usize = 4;

/// Points are known by keys, which the caller keeps small and dense.
#[derive(Debug)]
pub struct CellTree {
    branches: Column<Branch>,
    buckets: Column<Bucket>,
    /// The lowest branch that everything is under. Searches start here.
    top: usize,
    /// By key.
    places: Column<Place>,
    resolution: Resolution,
    /// The last cell worked out, because a pile of points asks for the same one again and again.
    last_cell: Option<(Vector, CellIndex)>,
    /// Deals out the points of a crowded cell that may not be split further.
    dealer: u64,
    /// How many branches the current round of tidying has left.
    untidy: usize,
}

impl CellTree {
    /// Cells are split no finer than `resolution`.
    pub fn new(resolution: u8) -> Self {
        let mut branches = column();
        branches.reserve_exact(1);
        branches.push(Branch::new(None));
        Self {
            branches,
            buckets: column(),
            top: ROOT,
            places: column(),
            resolution: Resolution::try_from(resolution).unwrap_or(Resolution::Fifteen),
            last_cell: None,
            dealer: 0,
            untidy: 0,
        }
    }

    /// Takes effect bit by bit, as the tree is tidied.
    pub fn set_resolution(&mut self, resolution: u8) {
        self.resolution = Resolution::try_from(resolution).unwrap_or(Resolution::Fifteen);
        self.last_cell = None;
    }

    /// Adds or moves a point. `traits` and `time` are what a [`Probe`] filters by.
    pub fn set(&mut self, key: u32, point: Point, traits: u32, time: Timestamp) {
        let entry = Entry { at: Vector::of(point), key, traits };
        let mut near = self.top;
        if let Some((number, row)) = self.place(key) {
            let bucket = &mut self.buckets[number];
            if bucket.extent.contains(entry.at) {
                let old = mem::replace(&mut bucket.entries[row], entry);
                if old.traits != traits || tick(time) > tick(bucket.newest) {
                    self.cover(number, entry, time);
                } else {
                    bucket.newest = bucket.newest.max(time);
                }
                return;
            }
            near = bucket.seat.get().0;
            self.remove(key);
        } else if self.places.len() <= key as usize {
            self.places.resize(key as usize + 1, Place::NOWHERE);
        }
        // Any bucket whose box has the point will do, and costs far less to find than its cell.
        match self.bucket_around(entry.at, near) {
            Some(bucket) if self.buckets[bucket].entries.len() < BUCKET_MAX => {
                self.push(bucket, entry, time);
            }
            _ => self.file(entry, time),
        }
    }

    pub fn remove(&mut self, key: u32) {
        let Some((bucket, row)) = self.place(key) else { return };
        let entries = &mut self.buckets[bucket].entries;
        entries.swap_remove(row);
        if let Some(moved) = entries.get(row) {
            self.places[moved.key as usize] = Place::new(bucket, row);
        }
        self.places[key as usize] = Place::NOWHERE;
    }

    /// Follows a `Vec::swap_remove`: removes `key`, and gives that key to `last`, the highest.
    pub fn swap_remove(&mut self, key: u32, last: u32) {
        self.remove(key);
        if let Some((bucket, row)) = self.place(last) {
            self.buckets[bucket].entries[row].key = key;
            self.places[key as usize] = Place::new(bucket, row);
        }
        self.places.truncate(last as usize);
    }

    /// Reads what [`Self::set`] will need for these keys. Short loops let the processor wait for
    /// many cache misses at once.
    pub fn warm(&self, keys: &[u32]) {
        black_box(keys.iter().filter_map(|key| self.place(*key)).count());
        let entries = keys.iter().filter_map(|key| {
            let (bucket, row) = self.place(*key)?;
            self.buckets[bucket].entries.get(row)
        });
        black_box(entries.fold(0, |sum, entry| sum ^ entry.traits ^ entry.at.0[0] as u32));
    }

    /// The memory held, in bytes.
    pub fn bytes(&self) -> usize {
        let entries: usize = self.buckets.iter().map(|bucket| bucket.entries.capacity()).sum();
        entries * size_of::<Entry>()
            + self.branches.capacity() * size_of::<Branch>()
            + self.buckets.capacity() * size_of::<Bucket>()
            + self.places.capacity() * size_of::<Place>()
    }

    #[inline]
    fn place(&self, key: u32) -> Option<(usize, usize)> {
        self.places.get(key as usize)?.get()
    }

    /// A bucket whose box contains `at`, looked for below `branch` and then ever higher up.
    fn bucket_around(&self, at: Vector, mut branch: usize) -> Option<usize> {
        let mut searched = 0;
        loop {
            if let Some(bucket) = self.bucket_below(at, branch, searched) {
                return Some(bucket);
            }
            let (parent, lane) = self.branches[branch].seat?.get();
            (branch, searched) = (parent, 1 << lane);
        }
    }

    fn bucket_below(&self, at: Vector, branch: usize, searched: u32) -> Option<usize> {
        let branch = &self.branches[branch];
        let mut lanes = branch.containing(at) & !searched;
        while lanes != 0 {
            let found = match branch.child(lanes.trailing_zeros() as usize) {
                Child::None => None,
                Child::Branch(below) => self.bucket_below(at, below, 0),
                Child::Bucket(bucket) => Some(bucket),
            };
            if found.is_some() {
                return found;
            }
            lanes &= lanes - 1;
        }
        None
    }

    /// Files an entry under its own H3 cell. Only this makes a box grow, so none outgrows its cell.
    fn file(&mut self, entry: Entry, time: Timestamp) {
        let cell = match self.last_cell {
            Some((at, cell)) if at == entry.at => cell,
            _ => entry.at.cell(self.resolution),
        };
        self.last_cell = Some((entry.at, cell));
        let (mut branch, mut level) = (ROOT, 0);
        let mut evicted = Vec::new();
        let bucket = loop {
            let lane = self.lane(cell, level);
            let seat = Seat::new(branch, lane);
            branch = match self.branches[branch].child(lane) {
                Child::None => {
                    let bucket = self.add_bucket(seat);
                    self.find_top();
                    break bucket;
                }
                Child::Branch(below) => below,
                Child::Bucket(bucket) if self.buckets[bucket].entries.len() < BUCKET_MAX => {
                    break bucket;
                }
                Child::Bucket(bucket) => {
                    evicted.push(self.take_bucket(bucket));
                    self.add_branch(seat)
                }
            };
            level = level.saturating_add(1);
        };
        self.push(bucket, entry, time);
        evicted.into_iter().for_each(|bucket| self.refile(bucket));
    }

    fn refile(&mut self, bucket: Bucket) {
        bucket.entries.into_iter().for_each(|entry| self.file(entry, bucket.newest));
    }

    /// The way to `cell` from a branch at this level.
    fn lane(&mut self, cell: CellIndex, level: u8) -> usize {
        if level < BASE_LEVELS {
            let shift = 3 * (BASE_LEVELS - 1 - level);
            return usize::from(u8::from(cell.base_cell()) >> shift) % LANES;
        }
        let resolution = Resolution::try_from(level - BASE_LEVELS + 1).ok();
        if let Some(direction) = resolution.and_then(|resolution| cell.direction_at(resolution)) {
            return u8::from(direction).into();
        }
        self.dealer = self.dealer.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        (self.dealer >> 61) as usize
    }

    fn push(&mut self, bucket: usize, entry: Entry, time: Timestamp) {
        let entries = &mut self.buckets[bucket].entries;
        if entries.len() == entries.capacity() {
            entries.reserve_exact(BUCKET_STEP);
        }
        self.places[entry.key as usize] = Place::new(bucket, entries.len());
        entries.push(entry);
        self.cover(bucket, entry, time);
    }

    /// Widens a bucket's summary, and those above it, to be true of `entry`.
    fn cover(&mut self, bucket: usize, entry: Entry, time: Timestamp) {
        let bucket = &mut self.buckets[bucket];
        let own =
            Summary { extent: Extent::of(entry.at), traits: entry.traits, newest: tick(time) };
        bucket.extent = bucket.extent.union(own.extent);
        bucket.newest = bucket.newest.max(time);
        let mut seat = Some(bucket.seat);
        while let Some((branch, lane)) = seat.map(Seat::get) {
            let branch = &mut self.branches[branch];
            let old = branch.summary(lane);
            let new = old.union(own);
            if new == old {
                break;
            }
            branch.set_summary(lane, new);
            seat = branch.seat;
        }
    }

    fn add_bucket(&mut self, seat: Seat) -> usize {
        let number = self.buckets.len();
        self.buckets.push(Bucket {
            entries: Vec::new(),
            extent: Extent::EMPTY,
            newest: Timestamp::default(),
            seat,
            resolution: self.resolution,
        });
        self.seat(seat, Child::Bucket(number));
        number
    }

    fn add_branch(&mut self, seat: Seat) -> usize {
        let number = self.branches.len();
        self.branches.push(Branch::new(Some(seat)));
        self.seat(seat, Child::Branch(number));
        number
    }

    /// Takes a bucket out of the tree. The last bucket gets its number.
    fn take_bucket(&mut self, number: usize) -> Bucket {
        let taken = self.buckets.swap_remove(number);
        self.seat(taken.seat, Child::None);
        if let Some(moved) = self.buckets.get(number) {
            for (row, entry) in moved.entries.iter().enumerate() {
                self.places[entry.key as usize] = Place::new(number, row);
            }
            self.seat(moved.seat, Child::Bucket(number));
        }
        taken
    }

    fn find_top(&mut self) {
        self.top = ROOT;
        while let Some(Child::Branch(below)) = self.branches[self.top].only_child() {
            self.top = below;
        }
    }

    fn seat(&mut self, seat: Seat, child: Child) {
        let (branch, lane) = seat.get();
        self.branches[branch].set_child(lane, child);
        if child == Child::None {
            self.branches[branch].set_summary(lane, Summary::EMPTY);
        }
    }
}
