//! Forgetting drivers, and giving their memory back, in short steps.

use std::mem;

use hexhail_protocol::Timestamp;

use super::Slice;

/// A pass over every driver takes this many steps, within the next three bounds.
const STEPS_PER_PASS: usize = 30;
const READS_MIN: usize = 2048;
const READS_MAX: usize = 100_000;
const REMOVALS_MAX: usize = 2048;

#[derive(Debug, Default)]
pub(super) struct Sweep {
    /// The keys below this are still to be read in this pass.
    unread: u32,
    /// Drivers added since the last step. Each pays for more removals in the next, so that no
    /// stream of new ids can outrun the sweep.
    pub newcomers: usize,
}

impl Slice {
    /// One step of dropping stale drivers, and those in slots that are neither owned nor expected.
    pub fn sweep(&mut self, now: Timestamp) {
        if self.sweep.unread == 0 {
            self.sweep.unread = self.roster.end();
            self.tenure.begin_pass();
        }
        let extra = 2 * mem::take(&mut self.sweep.newcomers);
        let reads = (self.roster.rows().len() / STEPS_PER_PASS).clamp(READS_MIN, READS_MAX);
        let mut removals = REMOVALS_MAX + extra;
        let mut key = self.sweep.unread.min(self.roster.end());
        for _ in 0..reads + extra {
            if key == 0 || removals == 0 {
                break;
            }
            key -= 1;
            let row = &self.roster[key];
            if !(row.driver.is_worth_keeping(&self.rules, now) && self.tenure.keeps(row)) {
                self.remove(key);
                removals -= 1;
            }
        }
        self.sweep.unread = key;
        if key == 0 {
            self.tenure.end_pass();
        }
        self.roster.shrink();
        if self.claimed.len() < self.claimed.capacity() / 8 {
            self.claimed.shrink_to_fit();
        }
        self.tree.tidy(STEPS_PER_PASS);
    }
}
