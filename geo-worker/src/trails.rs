//! Gathers the fixes of drivers who are on a trip, and sends them to the store in batches.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures_util::future::join_all;
use hexhail_protocol::{
    DriverId, Name, Problem, Timestamp,
    ping::{Reports, Verdict},
    trail::{AppendTrails, Crumb, FlushTrail, Stretch},
    trip::TripId,
    worker::{Routed, WorkerReply},
};
use tokio::time::sleep;

use crate::{holdings::Holdings, worker::Shared};

/// While the store is down. Later fixes are dropped, and the meter takes that for a gap.
const UNSAVED_MAX: usize = 2_000_000;
const UNSAVED_PER_TRIP_MAX: usize = 10_000;
/// One call's worth, so that a trip's step never waits long behind it.
const TRIPS_PER_CALL: usize = 64;

/// Fixes stay here until the store has them. No I/O.
#[derive(Default)]
pub(crate) struct Trails {
    unsaved: BTreeMap<(TripId, DriverId), BTreeSet<Crumb>>,
    count: usize,
}

impl Holdings {
    /// Follows each `apply` to a slice, and looks only at the reports of claimed drivers.
    #[inline]
    pub fn gather_trails(&mut self, batch: &Reports, verdicts: &[Verdict], now: Timestamp) {
        let Some(slice) = self.slices.get(&batch.market) else { return };
        for &place in slice.claimed_reports() {
            let report = &batch.reports[place];
            let joins = [Verdict::Applied, Verdict::OutOfOrder, Verdict::Stale];
            if let Some(busy) = self.claims.standings.of(&batch.market, &report.id).busy()
                && let (None, Ok(fix)) = (&busy.offer, report.fix)
                && joins.contains(&verdicts[place])
                && self.trails.count < UNSAVED_MAX
            {
                let key = (busy.trip.clone(), report.id.clone());
                let crumbs = self.trails.unsaved.entry(key).or_default();
                let at = batch.arrived.min(now) - fix.age.unwrap_or_default();
                let room = crumbs.len() < UNSAVED_PER_TRIP_MAX;
                self.trails.count += usize::from(room && crumbs.insert(Crumb::new(at, fix.point)));
            }
        }
    }
}

impl Trails {
    fn stretch(&self, key: &(TripId, DriverId)) -> Option<Stretch> {
        let (crumbs, (trip, driver)) = (self.unsaved.get(key)?, key.clone());
        Some(Stretch { trip, driver, crumbs: crumbs.iter().copied().collect() })
    }

    fn saved(&mut self, Stretch { trip, driver, crumbs }: Stretch) {
        let key = (trip, driver);
        let Some(unsaved) = self.unsaved.get_mut(&key) else { return };
        self.count -= crumbs.iter().filter(|crumb| unsaved.remove(crumb)).count();
        if unsaved.is_empty() {
            self.unsaved.remove(&key);
        }
    }
}

async fn save(worker: &Shared, market: &Name, keys: &[(TripId, DriverId)]) -> Result<(), Problem> {
    for keys in keys.chunks(TRIPS_PER_CALL) {
        let stretches =
            worker.with(|h| keys.iter().filter_map(|key| h.trails.stretch(key)).collect());
        let call = AppendTrails { market: market.clone(), stretches };
        if !call.stretches.is_empty() {
            worker.ask_store(&call).await?;
            worker.with(|h| call.stretches.into_iter().for_each(|stretch| h.trails.saved(stretch)));
        }
    }
    Ok(())
}

pub(crate) async fn keep_saving(worker: Arc<Shared>) {
    let mut views = worker.cluster.views();
    loop {
        // A new ring may move drivers away, or be the last before this worker stops.
        tokio::select! {
            biased;
            Ok(()) = views.changed() => {}
            () = sleep(worker.edition().settings.trails.flush_every.duration()) => {}
        }
        let mut by_market = BTreeMap::<_, Vec<_>>::new();
        for key in worker.with(|h| h.trails.unsaved.keys().cloned().collect::<Vec<_>>()) {
            by_market.entry(key.0.market().clone()).or_default().push(key);
        }
        join_all(by_market.iter().map(|(market, keys)| save(&worker, market, keys))).await;
    }
}

pub(crate) async fn flush(
    worker: Arc<Shared>,
    call: Routed<FlushTrail>,
) -> WorkerReply<Result<(), Problem>> {
    let FlushTrail { trip, driver } = worker.admit(call).await?;
    Ok(save(&worker, &trip.market().clone(), &[(trip, driver)]).await)
}
