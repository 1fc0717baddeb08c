//! Whose claims this worker knows in full. No I/O.
//!
//! Only a driver's owner grants claims, so an owner knows them all for as long as it has kept the
//! slot. For a slot that it gains, it needs the last owner's word, which comes with a handoff, or
//! the store's: once a market refuses older epochs, its log holds every claim that still counts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use hexhail_protocol::{
    Name, Timestamp,
    ring::{Epoch, Handoff, SlotSet},
};
use hexhail_ring::View;

use super::is_next;

pub(crate) struct Trust {
    worker: Name,
    view: Arc<View>,
    admitted: bool,
    markets: BTreeSet<Name>,
    doubts: BTreeMap<Name, Doubt>,
    /// The markets that were in doubt when this epoch began, which heirs must be told.
    pub doubted: BTreeSet<Name>,
}

/// A market in which some of our drivers may be claimed without our knowing.
pub(crate) struct Doubt {
    /// The slots that are not affected.
    pub known: Arc<SlotSet>,
    pub since: Timestamp,
    /// The handoff that is closing will settle it.
    inherits: bool,
}

impl Trust {
    pub fn new(worker: Name) -> Self {
        let (markets, doubts, doubted) = Default::default();
        let view = Arc::new(View::new(Default::default()));
        Self { worker, view, admitted: false, markets, doubts, doubted }
    }

    pub fn epoch(&self) -> Epoch {
        self.view.ring.epoch
    }

    /// A market is in doubt when it is first met, since others may have served it already.
    pub fn doubt(&mut self, market: &Name, now: Timestamp) -> Option<&Doubt> {
        if !self.markets.contains(market) {
            self.markets.insert(market.clone());
            self.forget(market, now);
        }
        self.doubts.get(market)
    }

    pub fn forget(&mut self, market: &Name, now: Timestamp) {
        self.judge(market, SlotSet::empty(), false, now);
    }

    /// Moves on to a later ring, in which this life of the worker is `admitted` or not.
    pub fn adopt(&mut self, view: &Arc<View>, admitted: bool, now: Timestamp) {
        let older = std::mem::replace(&mut self.view, Arc::clone(view));
        let was_admitted = std::mem::replace(&mut self.admitted, admitted);
        let (before, after) = (older.ring.epoch, view.ring.epoch);
        if before == after {
            return;
        }
        let unbroken = is_next(before, after);
        let closing = matches!(view.ring.handoff, Some(Handoff::Closing { .. }));
        let doubts = std::mem::take(&mut self.doubts);
        for market in self.markets.clone() {
            let mut known = match (unbroken, older.ring.layout.workers.is_empty(), was_admitted) {
                (true, true, _) => SlotSet::full(),
                (true, false, true) => older.table(&market).slots_of(&self.worker),
                _ => SlotSet::empty(),
            };
            if let Some(doubt) = doubts.get(&market) {
                known = known.and(&doubt.known);
            }
            self.judge(&market, known, closing && unbroken && !doubts.contains_key(&market), now);
        }
        self.doubted = if unbroken { doubts.into_keys().collect() } else { self.markets.clone() };
    }

    fn judge(&mut self, market: &Name, known: SlotSet, inherits: bool, since: Timestamp) {
        // While nobody serves, every slot may be ours next. Settling that now means that the first
        // worker of a cluster never needs the store after it has been admitted.
        let vacant = self.view.ring.layout.workers.is_empty();
        let lacking = || !self.view.table(market).slots_of(&self.worker).is_subset(&known);
        if vacant || self.admitted && lacking() {
            let known = Arc::new(if vacant { SlotSet::empty() } else { known });
            self.doubts.insert(market.clone(), Doubt { known, since, inherits });
        }
    }

    /// A donor could not vouch for this market.
    pub fn disinherit(&mut self, market: &Name) {
        if let Some(doubt) = self.doubts.get_mut(market) {
            doubt.inherits = false;
        }
    }

    /// Every donor's claims have come.
    pub fn inherit(&mut self) {
        self.doubts.retain(|_, doubt| !doubt.inherits);
    }

    /// The markets whose doubt only the store can settle.
    pub fn unsettled(&self) -> impl Iterator<Item = &Name> {
        self.doubts.iter().filter(|(_, doubt)| !doubt.inherits).map(|(market, _)| market)
    }

    /// The market refuses what is older than `epoch`, and its log has been read since.
    pub fn settle(&mut self, market: &Name, epoch: Epoch) {
        if epoch == self.epoch() {
            self.doubts.remove(market);
        }
    }

    /// When the latest of the doubts arose.
    pub fn latest_doubt(&self) -> Option<Timestamp> {
        self.doubts.values().map(|doubt| doubt.since).max()
    }
}
