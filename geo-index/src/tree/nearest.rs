//! The search: waves that spread from the centre, until no box is near enough to matter.
//!
//! Strictly nearest first would open fewer boxes, but each would wait for the one before. Within a
//! wave, the processor overlaps the work and the cache misses.

use std::{hint::black_box, mem};

use hexhail_protocol::{Point, Timestamp};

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
}

impl CellTree {
    /// Lists the nearest `count` points that the probe wants, and any that may tie with them.
    pub fn nearest(&self, probe: &Probe, count: usize, list: &mut Shortlist) {
        list.found.clear();
        list.waiting.clear();
        list.due.clear();
        let top = Ranked::new(Gap::ZERO, Link::from(Child::Branch(self.top)).0);
        list.due.add([(top, true)].into_iter());
        list.complete_mm = probe.radius_mm;
        let (from, reach) = (Vector::of(probe.centre), Gap::covering(probe.radius_mm));
        Hunt { tree: self, list, probe, from, count: count.max(1), reach, kept: 0 }.run();
    }
}

impl Hunt<'_> {
    fn run(&mut self) {
        let (mut wave, mut scanned) = (Gap::ZERO, 0);
        loop {
            self.open_branches(wave);
            scanned += self.scan_buckets();
            self.cut();
            let Shortlist { due, waiting, found, .. } = self.list;
            if wave >= self.reach || waiting.items().is_empty() {
                return;
            }
            // Waves grow with the work done, so that a long search takes few of them.
            let enough = found.items().len() >= self.count;
            wave = if enough { self.reach } else { waiting.nth_gap(scanned / 2).min(self.reach) };
            due.clear();
            due.add(waiting.items().iter().map(|link| (*link, link.gap() <= wave)));
            waiting.retain(|gap| gap > wave);
        }
    }

    /// Opens every branch within the wave, and notes the buckets that are.
    fn open_branches(&mut self, wave: Gap) {
        let Shortlist { due, waiting, buckets, .. } = self.list;
        let (since, reach) = (tick(self.probe.since), self.reach);
        buckets.clear();
        let mut next = 0;
        while let Some(&link) = due.items().get(next) {
            next += 1;
            match Link(link.value()).get() {
                Child::None => {}
                Child::Bucket(bucket) => buckets.push(Ranked::new(link.gap(), bucket as u32)),
                Child::Branch(branch) => {
                    let lanes =
                        self.tree.branches[branch].rank(self.from, self.probe.traits, since);
                    due.add(lanes.iter().map(|link| (*link, link.gap() <= wave)));
                    let later = |gap| (wave < gap) & (gap <= reach);
                    waiting.add(lanes.iter().map(|link| (*link, later(link.gap()))));
                }
            }
        }
    }

    /// Returns how many there were.
    fn scan_buckets(&mut self) -> usize {
        let mut buckets = mem::take(&mut self.list.buckets);
        if buckets.len() > BUCKETS_AT_ONCE {
            buckets.sort_unstable();
        }
        let (tree, from, Probe { traits, since, .. }) = (self.tree, self.from, *self.probe);
        for group in buckets.chunks(BUCKETS_AT_ONCE) {
            if self.list.found.items().len() >= 2 * self.kept {
                self.cut();
            }
            let reach = self.reach;
            let group = group.iter().filter(|bucket| bucket.gap() <= reach);
            let group = group.map(|bucket| &tree.buckets[bucket.value() as usize]);
            let group = group.filter(|bucket| bucket.newest >= since);
            black_box(group.clone().count());
            // Three entries fit in a cache line.
            for bucket in group.clone() {
                black_box(bucket.entries.iter().step_by(3).fold(0, |sum, entry| sum ^ entry.key));
            }
            for bucket in group {
                self.list.found.add(bucket.entries.iter().map(|entry| {
                    let gap = from.gap(entry.at);
                    (
                        Ranked::new(gap, entry.key),
                        (gap <= reach) & (entry.traits & traits == traits),
                    )
                }));
            }
        }
        self.list.buckets = buckets;
        self.list.buckets.len()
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
