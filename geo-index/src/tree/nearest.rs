//! The search: nearest box first, until no box is near enough to matter.

use std::{array, cmp::Reverse, collections::BinaryHeap};

use hexhail_protocol::{Point, Timestamp};

use super::{
    CellTree, ROOT,
    node::{BUCKET_MAX, Bucket, Child, LANES, tick},
    space::{Gap, Vector},
};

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
    /// A gap in the high half, and a key in the low.
    found: Vec<u64>,
    complete_mm: u32,
    visits: Vec<Visit>,
    /// For each visit with lanes left: its nearest lane in the high half, its number in the low.
    frontier: BinaryHeap<Reverse<u64>>,
}

/// A branch that the search has opened.
#[derive(Debug)]
struct Visit {
    branch: usize,
    /// Each lane's gap, with the lane's number in place of its lowest bits.
    lanes: [u32; LANES],
}

impl Shortlist {
    /// In no order. Some may be a little too far, or too old.
    #[inline]
    pub fn keys(&self) -> impl Iterator<Item = u32> {
        self.found.iter().map(|found| *found as u32)
    }

    /// Every wanted point up to this distance is on the list.
    #[inline]
    pub fn complete_mm(&self) -> u32 {
        self.complete_mm
    }

    fn scan(&mut self, bucket: &Bucket, from: Vector, traits: u32, reach: Gap) {
        let mut kept = [0; BUCKET_MAX];
        let mut count = 0;
        // Whether an entry is kept cannot be predicted, so nothing branches on it.
        for entry in &bucket.entries {
            let gap = from.gap(entry.at);
            kept[count % BUCKET_MAX] = u64::from(gap.0) << 32 | u64::from(entry.key);
            count += usize::from((gap <= reach) & (entry.traits & traits == traits));
        }
        self.found.extend_from_slice(&kept[..count]);
    }

    /// Drops what is surely farther than the nearest `count`, and returns the new reach.
    fn cut(&mut self, count: usize) -> Gap {
        let (_, last, _) = self.found.select_nth_unstable(count - 1);
        self.complete_mm = self.complete_mm.min(Gap((*last >> 32) as u32).distance_mm_max());
        let reach = Gap::covering(self.complete_mm);
        self.found.retain(|found| Gap((found >> 32) as u32) <= reach);
        reach
    }
}

impl CellTree {
    /// Lists the nearest `count` points that the probe wants, and any that may tie with them.
    pub fn nearest(&self, probe: &Probe, count: usize, list: &mut Shortlist) {
        let (from, since) = (Vector::of(probe.centre), tick(probe.since));
        let count = count.max(1);
        list.found.clear();
        list.visits.clear();
        list.frontier.clear();
        list.complete_mm = probe.radius_mm;
        let mut reach = Gap::covering(probe.radius_mm);
        let mut cut_at = count;
        let mut next = Child::Branch(ROOT);
        loop {
            match next {
                Child::Branch(branch) => {
                    let gaps = self.branches[branch].gaps(from, probe.traits, since);
                    let lanes = array::from_fn(|lane| Gap::new(gaps[lane]).0 & !7 | lane as u32);
                    let nearest = lanes.into_iter().fold(u32::MAX, u32::min);
                    if nearest & !7 <= reach.0 {
                        list.frontier
                            .push(Reverse(u64::from(nearest) << 32 | list.visits.len() as u64));
                        list.visits.push(Visit { branch, lanes });
                    }
                }
                Child::Bucket(bucket) if self.buckets[bucket].newest >= probe.since => {
                    list.scan(&self.buckets[bucket], from, probe.traits, reach);
                    if list.found.len() >= cut_at {
                        reach = list.cut(count);
                        cut_at = list.found.len() + list.found.len() / 4 + 1;
                    }
                }
                _ => {}
            }
            let Some(mut top) = list.frontier.peek_mut() else { break };
            let (nearest, number) = ((top.0 >> 32) as u32, top.0 as u32);
            if nearest & !7 > reach.0 {
                break;
            }
            let (visit, lane) = (&mut list.visits[number as usize], nearest as usize % LANES);
            visit.lanes[lane] = u32::MAX;
            let nearest = visit.lanes.into_iter().fold(u32::MAX, u32::min);
            top.0 = u64::from(nearest) << 32 | u64::from(number);
            next = self.branches[visit.branch].child(lane);
        }
        if list.found.len() > count {
            list.cut(count);
        }
    }
}
