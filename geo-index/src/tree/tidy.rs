//! Undoing, a little at a time, what points leave behind: wide summaries and sparse cells.

use super::{
    BUCKET_STEP, CellTree,
    node::{BUCKET_MAX, Child, LANES, Seat, Summary},
};
use crate::shrink;

/// A branch with no more entries than this becomes a bucket. Well under the size that splits one,
/// so that a cell does not go back and forth.
const MERGE_MAX: usize = BUCKET_MAX / 2;

/// Work is counted in entries read. A step takes a few hundred microseconds at most.
const STEP_WORK_MAX: usize = 100_000;
const MOVE_WORK: usize = 10;
const REFILE_WORK: usize = 200;

impl CellTree {
    /// One step of a round that takes `steps` of them, or more if the tree is very large.
    pub fn tidy(&mut self, steps: usize) {
        if self.untidy == 0 {
            self.untidy = self.branches.len();
            shrink(&mut self.branches);
            shrink(&mut self.buckets);
            shrink(&mut self.places);
        }
        let mut work = 0;
        for _ in 0..(self.branches.len() / steps).max(LANES * LANES) {
            if self.untidy == 0 || work >= STEP_WORK_MAX {
                break;
            }
            // Last first: that is mostly children before parents.
            self.untidy -= 1;
            work += self.tidy_branch(self.untidy);
        }
        self.find_top();
    }

    fn tidy_branch(&mut self, number: usize) -> usize {
        let mut work: usize = (0..LANES).map(|lane| self.tidy_bucket(number, lane)).sum();
        let branch = &self.branches[number];
        let Some(seat) = branch.seat else { return work };
        let summary = (0..LANES).fold(Summary::EMPTY, |all, lane| all.union(branch.summary(lane)));
        let entries = (0..LANES).map(|lane| match branch.child(lane) {
            Child::None => Some(0),
            Child::Branch(_) => None,
            Child::Bucket(bucket) => Some(self.buckets[bucket].entries.len()),
        });
        let entries: Option<usize> = entries.sum();
        let (parent, lane) = seat.get();
        self.branches[parent].set_summary(lane, summary);
        if entries.is_some_and(|entries| entries <= MERGE_MAX) {
            self.merge(number, seat, summary);
            work += LANES * BUCKET_MAX * MOVE_WORK;
        }
        work
    }

    fn tidy_bucket(&mut self, branch: usize, lane: usize) -> usize {
        let Child::Bucket(number) = self.branches[branch].child(lane) else { return 0 };
        let bucket = &mut self.buckets[number];
        let count = bucket.entries.len();
        if count == 0 || bucket.resolution != self.resolution {
            let taken = self.take_bucket(number);
            self.refile(taken);
            return count * REFILE_WORK + BUCKET_MAX * MOVE_WORK;
        }
        let roomy = bucket.entries.capacity() > count + 3 * BUCKET_STEP;
        if roomy {
            bucket.entries.shrink_to((count + 1).next_multiple_of(BUCKET_STEP));
        }
        let traits = bucket.entries.iter().fold(0, |all, entry| all | entry.traits);
        let branch = &mut self.branches[branch];
        branch.set_summary(lane, Summary { traits, ..branch.summary(lane) });
        if roomy { count * MOVE_WORK } else { count }
    }

    /// Replaces a branch of buckets by one bucket. The last branch gets its number.
    fn merge(&mut self, number: usize, seat: Seat, summary: Summary) {
        let mut parts = Vec::new();
        for lane in 0..LANES {
            if let Child::Bucket(bucket) = self.branches[number].child(lane) {
                parts.push(self.take_bucket(bucket));
            }
        }
        let merged = self.add_bucket(seat);
        self.buckets[merged].extent = summary.extent;
        for part in parts {
            part.entries.into_iter().for_each(|entry| self.push(merged, entry, part.newest));
        }
        self.branches.swap_remove(number);
        let Some(moved_seat) = self.branches.get(number).and_then(|moved| moved.seat) else {
            return;
        };
        // Its own parent cannot be the branch that went, which had only buckets.
        self.seat(moved_seat, Child::Branch(number));
        for lane in 0..LANES {
            let seat = Seat::new(number, lane);
            match self.branches[number].child(lane) {
                Child::None => {}
                Child::Branch(below) => self.branches[below].seat = Some(seat),
                Child::Bucket(bucket) => self.buckets[bucket].seat = seat,
            }
        }
    }
}
