//! One ring record, ready to route by.

use hexhail_protocol::{
    Name,
    ring::{Generation, Ring, Slot},
};

use crate::placement::{Placement, Table};

#[derive(Debug)]
pub struct View {
    pub ring: Ring,
    placement: Placement,
}

impl View {
    pub fn new(ring: Ring) -> Self {
        Self { placement: Placement::new(&ring.layout), ring }
    }

    pub fn table(&self, market: &Name) -> &Table {
        self.placement.table(market)
    }

    /// The worker that owns `id` in this market. `None` while the ring is empty.
    pub fn owner(&self, market: &Name, id: &str) -> Option<&Name> {
        self.table(market).owner(Slot::of(id))
    }

    /// Whether this driver's position may have been lost between `older` and this view.
    pub fn lost_since(&self, older: &Self, market: &Name, id: &str) -> bool {
        let lost_some = self.ring.refills.get(market) > older.ring.refills.get(market)
            || self.ring.epoch.store != older.ring.epoch.store;
        // A handoff that was cut short can lose a driver whose owner stays the same.
        lost_some
            && (self.life(market, id) != older.life(market, id) || older.ring.handoff.is_some())
    }

    /// Whether the life of `worker` that `older` knew is over.
    pub(crate) fn has_ended(&self, older: &Self, worker: &Name) -> bool {
        let known = older.ring.members.get(worker);
        !known.is_some_and(|member| self.ring.admits(worker, member.generation))
    }

    fn life(&self, market: &Name, id: &str) -> Option<(&Name, Generation)> {
        let owner = self.owner(market, id)?;
        Some((owner, self.ring.members.get(owner)?.generation))
    }
}
