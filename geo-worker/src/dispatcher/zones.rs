//! The dispatcher's side of zones: taking owners' news, keeping it, and calling the roll.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_dispatch::{Occupancy, ZoneEvent};
use hexhail_protocol::{
    DriverId, Name, Problem, Timestamp,
    marketplace::ZoneReport,
    settings::{Edition, marketplace::Zone},
};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use super::{checkpoint::Checkpoint, desk::Desk, lines::Lines};
use crate::{lookout::RollCall, worker::Shared};

/// How late a driver who fell silent may be seen to leave.
const ROLL_CALL_EVERY: Duration = Duration::from_secs(2);
const OWNER_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Zoning {
    /// With the queues as last worked out, if nothing has changed since.
    lines: Mutex<(Lines, Option<Arc<Occupancy>>)>,
    checkpoint: Checkpoint,
    /// Wakes the roll calls, which stop while nobody is inside.
    stirred: Notify,
}

impl Zoning {
    pub async fn load(worker: &Shared, market: &Name) -> Result<Self, Problem> {
        let (checkpoint, lines) = Checkpoint::load(worker, market, "zones").await?;
        Ok(Self { lines: Mutex::new((lines, None)), checkpoint, stirred: Notify::new() })
    }

    pub fn stir(&self) {
        self.lines.lock().1 = None;
        self.stirred.notify_one();
    }

    /// `change` says whether it changed anything.
    fn change(&self, change: impl FnOnce(&mut Lines) -> bool) {
        if change(&mut self.lines.lock().0) {
            self.checkpoint.note_change();
            self.stir();
        }
    }

    pub fn had_turn(&self, driver: &DriverId, at: Timestamp) {
        self.change(|lines| lines.send_to_back(driver, at));
    }
}

impl Desk {
    fn zones<'a>(&self, edition: &'a Edition) -> &'a [Zone] {
        edition.settings.market(self.market.as_str()).map_or(&[], |market| &market.zones)
    }

    pub fn occupancy(&self) -> Arc<Occupancy> {
        let (lines, known) = &mut *self.zoning.lines.lock();
        let work_out = || Arc::new(lines.occupancy(self.zones(&self.worker.edition())));
        Arc::clone(known.get_or_insert_with(work_out))
    }

    pub fn zone_report(&self) -> ZoneReport {
        self.zoning.lines.lock().0.report(self.zones(&self.worker.edition()))
    }

    pub async fn take_crossings(&self, events: Vec<(Timestamp, ZoneEvent)>) -> Result<(), Problem> {
        let edition = self.worker.edition();
        let zones = self.zones(&edition);
        for (at, event) in events {
            self.zoning.change(|lines| lines.cross(zones, at, event));
        }
        self.save_zones().await
    }

    async fn save_zones(&self) -> Result<(), Problem> {
        let json =
            || serde_json::to_string(&self.zoning.lines.lock().0).expect("its keys are text");
        self.zoning.checkpoint.save(&self.worker, json).await
    }

    pub async fn call_rolls(&self) {
        loop {
            let (view, edition) =
                self.worker.with(|h| (Arc::clone(&h.view), Arc::clone(&h.edition)));
            let zones = self.zones(&edition);
            self.zoning.change(|lines| lines.keep_only(zones, self.worker.now()));
            let owners = view.table(&self.market).workers().iter().filter(|_| !zones.is_empty());
            let mut rolls: BTreeMap<_, _> = owners.map(|owner| (owner, Vec::new())).collect();
            for (zone, driver) in self.zoning.lines.lock().0.members() {
                let roll = view.owner(&self.market, driver.as_str()).and_then(|o| rolls.get_mut(o));
                roll.into_iter().for_each(|roll| roll.push((zone.clone(), driver.clone())));
            }
            let empty = rolls.values().all(Vec::is_empty);
            let call = async |(owner, inside)| {
                let roll = RollCall { market: self.market.clone(), inside };
                self.worker.cluster.call_worker(&view, owner, &roll, OWNER_PATIENCE).await.is_ok()
            };
            let heard = join_all(rolls.into_iter().map(call)).await.into_iter().all(|heard| heard);
            if self.save_zones().await.is_ok() && heard && empty {
                self.zoning.stirred.notified().await;
            }
            sleep(ROLL_CALL_EVERY).await;
        }
    }
}
