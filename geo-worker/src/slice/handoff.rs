//! Which drivers are this worker's, and moving them to another.

use hexhail_protocol::{
    DriverId, Timestamp,
    ping::Verdict,
    ring::{Slot, SlotSet},
};
use serde::{Deserialize, Serialize};

use super::{
    Cursor, Slice,
    driver::{Doubts, Driver, Marks},
    roster::Row,
};

/// One call to [`Slice::export`] returns at most this many drivers, and reads at most that many.
const CHUNK_MAX: usize = 2048;
const CHUNK_READS_MAX: usize = 32_768;

/// All of one driver's ping state, on its way to a new owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Carried {
    id: DriverId,
    driver: Driver,
    doubts: Option<Box<Doubts>>,
    refusal: Option<(Verdict, Timestamp)>,
}

/// The slice's slots. A guest is a driver who is held here, in a slot that is not owned.
#[derive(Debug)]
pub(super) struct Tenure {
    owned: SlotSet,
    expected: SlotSet,
    /// While this is false, nobody's slot has to be worked out.
    may_have_guests: bool,
    /// Whether a guest may have been kept, or have come, during the sweep's current pass.
    guests_in_pass: bool,
}

impl Tenure {
    pub fn everything() -> Self {
        let (owned, expected) = (SlotSet::full(), SlotSet::empty());
        Self { owned, expected, may_have_guests: false, guests_in_pass: false }
    }

    #[inline]
    pub fn owns(&self, row: &Row) -> bool {
        !self.may_have_guests || self.owned.contains(row.slot())
    }

    #[inline]
    pub fn owns_nothing(&self) -> bool {
        self.may_have_guests && self.owned.is_empty()
    }

    /// Notes a new driver.
    pub fn admit(&mut self, slot: Slot) {
        if !self.owned.contains(slot) {
            self.note_guests();
        }
    }

    pub fn begin_pass(&mut self) {
        self.guests_in_pass = false;
    }

    /// Whether the sweep leaves this driver.
    #[inline]
    pub fn keeps(&mut self, row: &Row) -> bool {
        if self.owns(row) {
            return true;
        }
        let expected = self.expected.contains(row.slot());
        self.guests_in_pass |= expected;
        expected
    }

    pub fn end_pass(&mut self) {
        self.may_have_guests = self.guests_in_pass;
    }

    fn note_guests(&mut self) {
        (self.may_have_guests, self.guests_in_pass) = (true, true);
    }
}

impl Slice {
    /// From now on only drivers in `owned` are seen. Those in `expected` are kept, unseen, and the
    /// rest are left to the sweep.
    pub fn own(&mut self, owned: SlotSet, expected: SlotSet) {
        if self.roster.end() > 0 && !self.tenure.owned.is_subset(&owned) {
            self.tenure.note_guests();
        }
        (self.tenure.owned, self.tenure.expected) = (owned, expected);
    }

    /// Removes every driver in `slots`, in one step that reads them all if there may be any.
    pub fn clear(&mut self, slots: SlotSet) {
        let tenure = &self.tenure;
        let held = if tenure.may_have_guests { slots } else { slots.and(&tenure.owned) };
        if held.is_empty() {
            return;
        }
        for key in (0..self.roster.end()).rev() {
            if held.contains(self.roster[key].slot()) {
                self.remove(key);
            }
        }
    }

    /// The next chunk, which may be empty, of the drivers in `slots`; `None` when the pass is over.
    /// A driver who changes or arrives during a pass is in the next one, and one may come twice.
    pub fn export(
        &mut self,
        cursor: &mut Cursor,
        slots: &SlotSet,
        changed_only: bool,
    ) -> Option<Vec<Carried>> {
        let (keys, mut chunk) = (cursor.step(&self.roster, CHUNK_READS_MAX), Vec::new());
        for key in keys.clone().rev() {
            let row = &mut self.roster[key];
            let marks = row.driver.marks;
            if changed_only && !marks.has(Marks::CHANGED) || !slots.contains(row.slot()) {
                continue;
            }
            row.driver.marks.set(Marks::CHANGED, false);
            chunk.push(Carried {
                id: row.id.unpack(),
                driver: row.driver,
                doubts: marks.has(Marks::DOUBTED).then(|| Box::new(self.doubts[&key])),
                refusal: marks.has(Marks::REFUSED).then(|| self.refusals[&key]),
            });
            if chunk.len() == CHUNK_MAX {
                cursor.unread = Some(key);
                break;
            }
        }
        (!keys.is_empty()).then_some(chunk)
    }

    /// Overwrites whatever is known of these drivers, but for their claims.
    pub fn import(&mut self, carried: Vec<Carried>, now: Timestamp) {
        for Carried { id, mut driver, doubts, refusal } in carried {
            let key = self.find(&id).unwrap_or_else(|| self.enrol(&id, now));
            // The sender's clock may be ahead of ours.
            driver.fix.at = driver.fix.at.min(now);
            driver.marks.set(Marks::CLAIMED, self.roster[key].driver.marks.has(Marks::CLAIMED));
            driver.marks.set(Marks::CHANGED, true);
            driver.marks.set(Marks::DOUBTED, doubts.is_some());
            driver.marks.set(Marks::REFUSED, refusal.is_some());
            self.roster[key].driver = driver;
            match doubts {
                Some(doubts) => self.doubts.insert(key, *doubts),
                None => self.doubts.remove(&key),
            };
            match refusal {
                Some(refusal) => self.refusals.insert(key, refusal),
                None => self.refusals.remove(&key),
            };
            self.list(key);
        }
    }
}
