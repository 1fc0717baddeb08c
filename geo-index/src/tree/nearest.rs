//! The search: waves that spread from the centre, until no box is near enough to matter.
//!
//! Strictly nearest first would open fewer boxes, but each would wait for the one before. Within a
//! wave, the processor overlaps the work and the cache misses. Several searches take turns, so
//! that one works while another's buckets come from memory.

use std::{mem, slice};

use hexhail_protocol::{Point, Timestamp};
use prefetch_index::prefetch_index;

use super::{
    CellTree,
    node::{Child, Link, tick},
    sieve::{Ranked, Sieve},
    space::{Gap, Vector},
};

/// This many buckets are fetched from memory together.
const BUCKETS_AT_ONCE: usize = 4;

/// Which points to look for.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub centre: Point,
    pub radius_mm: u32,
    /// A point must have all of these bits.
    pub traits: u32,
    /// Points from before this may be left out.
    pub since: Timestamp,
}

/// The points that a search found. Using one again saves allocating.
#[derive(Debug, Default)]
pub struct Shortlist {
    /// Keys.
    found: Sieve,
    complete_mm: u32,
    /// Links within the wave, and those beyond it but within reach.
    due: Sieve,
    waiting: Sieve,
    /// The buckets among those due.
    buckets: Vec<Ranked>,
}

impl Shortlist {
    /// In no order. Some may be a little too far, or too old.
    #[inline]
    pub fn keys(&self) -> impl ExactSizeIterator<Item = u32> {
        self.found.items().iter().map(|found| found.value())
    }

    /// Every wanted point up to this distance is on the list.
    #[inline]
    pub fn complete_mm(&self) -> u32 {
        self.complete_mm
    }
}

struct Hunt<'a> {
    tree: &'a CellTree,
    list: &'a mut Shortlist,
    probe: &'a Probe,
    from: Vector,
    count: usize,
    /// Nothing with a greater gap can matter.
    reach: Gap,
    /// How long the list was after it was last cut.
    kept: usize,
    wave: Gap,
    /// Buckets, in all waves so far.
    scanned: usize,
}

impl CellTree {
    /// Lists the nearest `count` points that the probe wants, and any that may tie with them.
    pub fn nearest(&self, probe: &Probe, count: usize, list: &mut Shortlist) {
        self.nearest_each(&[(*probe, count)], slice::from_mut(list));
    }

    /// As [`Self::nearest`] for each probe and count, and quicker for a handful of them.
    pub fn nearest_each(&self, wanted: &[(Probe, usize)], lists: &mut [Shortlist]) {
        let begin = |((probe, count), list)| Hunt::begin(self, probe, count, list);
        let wanted = wanted.iter().map(|(probe, count)| (probe, *count));
        let mut hunts: Vec<_> = wanted.zip(lists).map(begin).collect();
        while !hunts.is_empty() {
            hunts.iter().for_each(|hunt| hunt.fetch_entries(&hunt.list.buckets));
            hunts.retain_mut(Hunt::advance);
        }
    }
}

impl<'a> Hunt<'a> {
    fn begin(tree: &'a CellTree, probe: &'a Probe, count: usize, list: &'a mut Shortlist) -> Self {
        list.found.clear();
        list.waiting.clear();
        list.due.clear();
        let top = Ranked::new(Gap::ZERO, Link::from(Child::Branch(tree.top)).0);
        list.due.add([(top, true)].into_iter());
        list.complete_mm = probe.radius_mm;
        let (from, reach) = (Vector::of(probe.centre), Gap::covering(probe.radius_mm));
        let (count, wave) = (count.max(1), Gap::ZERO);
        let mut hunt = Self { tree, list, probe, from, count, reach, kept: 0, wave, scanned: 0 };
        hunt.open_branches();
        hunt
    }

    /// Finishes one wave and begins the next. Returns whether there is one.
    fn advance(&mut self) -> bool {
        self.scan_buckets();
        self.cut();
        let Shortlist { due, waiting, found, .. } = self.list;
        if self.wave >= self.reach || waiting.items().is_empty() {
            return false;
        }
        // Waves grow with the work done, so that a long search takes few of them.
        let wave = match found.items().len() >= self.count {
            true => self.reach,
            false => waiting.nth_gap(self.scanned / 2).min(self.reach),
        };
        due.clear();
        due.add(waiting.items().iter().map(|link| (*link, link.gap() <= wave)));
        waiting.retain(|gap| gap > wave);
        self.wave = wave;
        self.open_branches();
        true
    }

    /// Opens every branch within the wave, and notes the buckets that are.
    fn open_branches(&mut self) {
        let Shortlist { due, waiting, buckets, .. } = self.list;
        let (since, reach, wave) = (tick(self.probe.since), self.reach, self.wave);
        buckets.clear();
        let mut next = 0;
        while let Some(&link) = due.items().get(next) {
            next += 1;
            match Link(link.value()).get() {
                Child::None => {}
                Child::Bucket(bucket) => {
                    prefetch_index(&self.tree.buckets, bucket);
                    buckets.push(Ranked::new(link.gap(), bucket as u32));
                }
                Child::Branch(branch) => {
                    let lanes =
                        self.tree.branches[branch].rank(self.from, self.probe.traits, since);
                    due.add(lanes.iter().map(|link| (*link, link.gap() <= wave)));
                    let later = |gap| (wave < gap) & (gap <= reach);
                    waiting.add(lanes.iter().map(|link| (*link, later(link.gap()))));
                }
            }
        }
        if buckets.len() > BUCKETS_AT_ONCE {
            buckets.sort_unstable();
        }
    }

    /// Has the entries of the first few of `buckets` brought into the cache.
    fn fetch_entries(&self, buckets: &[Ranked]) {
        for bucket in buckets.iter().take(BUCKETS_AT_ONCE).filter(|it| it.gap() <= self.reach) {
            let entries = &self.tree.buckets[bucket.value() as usize].entries;
            // Three entries fit in a cache line.
            (0..entries.len() + 2).step_by(3).for_each(|row| prefetch_index(entries, row));
        }
    }

    fn scan_buckets(&mut self) {
        let buckets = mem::take(&mut self.list.buckets);
        let (tree, from, Probe { traits, since, .. }) = (self.tree, self.from, *self.probe);
        let mut later = &buckets[..];
        for group in buckets.chunks(BUCKETS_AT_ONCE) {
            if self.list.found.items().len() >= 2 * self.kept {
                self.cut();
            }
            later = &later[group.len()..];
            self.fetch_entries(later);
            let reach = self.reach;
            let group = group.iter().filter(|bucket| bucket.gap() <= reach);
            let group = group.map(|bucket| &tree.buckets[bucket.value() as usize]);
            for bucket in group.filter(|bucket| bucket.newest >= since) {
                self.list.found.add(bucket.entries.iter().map(|entry| {
                    let gap = from.gap(entry.at);
                    (
                        Ranked::new(gap, entry.key),
                        (gap <= reach) & (entry.traits & traits == traits),
                    )
                }));
            }
        }
        self.scanned += buckets.len();
        self.list.buckets = buckets;
    }

    /// Drops what is surely farther than the nearest `count`, and draws in the reach.
    fn cut(&mut self) {
        let Shortlist { found, complete_mm, .. } = self.list;
        if found.items().len() >= self.count.max(self.kept + 1) {
            *complete_mm = found.nth_gap(self.count - 1).distance_mm_max().min(*complete_mm);
            let reach = Gap::covering(*complete_mm);
            found.retain(|gap| gap <= reach);
            (self.reach, self.kept) = (reach, found.items().len());
        }
    }
}
