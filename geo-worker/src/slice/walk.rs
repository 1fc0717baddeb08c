//! Going through every driver in short steps, since pings wait during each.

use std::ops::Range;

use hexhail_protocol::{DriverId, Point, Timestamp, ping::ProductCode};

use super::{Slice, roster::Roster};

/// For a step that may copy each row that it reads.
pub(super) const ROWS_PER_STEP: usize = 8192;
const ROWS_PER_COUNT: usize = 65_536;

/// How far a walk has come. It goes downwards, since a removal only ever lowers a key: a driver may
/// then be met twice, but is never missed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor {
    /// The keys below this are still to be read. `None` before the first step.
    pub(super) unread: Option<u32>,
}

impl Cursor {
    pub fn is_done(&self) -> bool {
        self.unread == Some(0)
    }

    /// The keys of the next step.
    pub(super) fn step(&mut self, roster: &Roster, rows_max: usize) -> Range<u32> {
        let end = self.unread.unwrap_or(u32::MAX).min(roster.end());
        *self.unread.insert(end.saturating_sub(rows_max as u32))..end
    }
}

impl Slice {
    /// One step of visiting the drivers of `products` that a search could find, claimed or not.
    pub(crate) fn visit_listed(
        &self,
        cursor: &mut Cursor,
        products: &[ProductCode],
        now: Timestamp,
        mut visit: impl FnMut(DriverId, Point, ProductCode),
    ) {
        for row in cursor.step(&self.roster, ROWS_PER_STEP).map(|key| &self.roster[key]) {
            if products.contains(&row.driver.product) && self.is_listed(row, now) {
                visit(row.id.unpack(), row.driver.fix.point, row.driver.product);
            }
        }
    }

    /// One step of counting the owned drivers who have a fresh position, on duty or not. It also
    /// adds them to `by_slot`, which costs a hash of each id.
    pub fn count(&self, cursor: &mut Cursor, by_slot: Option<&mut [u32]>, now: Timestamp) -> u64 {
        let keys = cursor.step(&self.roster, ROWS_PER_COUNT);
        let rows = self.roster.rows()[keys.start as usize..keys.end as usize].iter();
        let fresh = rows.filter(|row| self.is_present(row, now));
        match by_slot {
            Some(counts) => fresh.inspect(|row| counts[row.slot().index()] += 1).count() as u64,
            None => fresh.count() as u64,
        }
    }
}
