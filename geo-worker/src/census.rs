//! Counting a worker's drivers in short steps, between which pings and searches go on.

use std::collections::BTreeMap;

use hexhail_protocol::{
    Name,
    ring::{Layout, SLOTS, Slot},
};
use hexhail_ring::placement::Placement;
use tokio::task::yield_now;

use crate::{slice::Cursor, worker::Shared};

/// Of the owned drivers who have a fresh position, on duty or not.
#[derive(Default)]
pub(crate) struct Census {
    /// By market.
    pub drivers: BTreeMap<Name, u64>,
    /// Those that another layout would take away, by their next owner.
    pub leaving: BTreeMap<Name, u64>,
}

impl Shared {
    pub async fn census(&self, under: Option<&Layout>) -> Census {
        let _no_sweep = self.sweep_turn.lock().await;
        let (placement, mut census) = (under.map(Placement::new), Census::default());
        for market in self.with(|holdings| holdings.markets()) {
            let mut by_slot = under.map(|_| vec![0; SLOTS]);
            let (mut cursor, mut drivers) = (Cursor::default(), 0);
            while self.with(|holdings| {
                let Some(slice) = holdings.slices.get(&market) else { return false };
                drivers += slice.count(&mut cursor, by_slot.as_deref_mut(), self.now());
                !cursor.is_done()
            }) {
                yield_now().await;
            }
            if let Some((placement, by_slot)) = placement.as_ref().zip(by_slot) {
                let table = placement.table(&market);
                for (slot, count) in Slot::all().zip(by_slot).filter(|(_, count)| *count > 0) {
                    if let Some(heir) = table.owner(slot).filter(|heir| **heir != self.name) {
                        *census.leaving.entry(heir.clone()).or_default() += u64::from(count);
                    }
                }
            }
            census.drivers.insert(market, drivers);
        }
        census
    }
}
