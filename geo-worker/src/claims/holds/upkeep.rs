//! Ending the holds and unlocks that no call ends.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::hold::AuditHolds;
use tokio::time::sleep;

use super::Hold;
use crate::worker::Shared;

const LAPSE_EVERY: Duration = Duration::from_millis(100);
const AUDIT_EVERY: Duration = Duration::from_millis(500);
const AUDITS_PER_SWEEP: u32 = 20;
const AUDIT_HOLDS_MAX: usize = 4096;
const AUDIT_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) async fn keep_time(worker: Arc<Shared>) {
    loop {
        sleep(LAPSE_EVERY).await;
        worker.with(|holdings| holdings.lapse_all(worker.now()));
    }
}

/// Ends the holds that no rider counts on: their owner died, or a call to or from it was lost.
pub(crate) async fn keep_auditing(worker: Arc<Shared>) {
    loop {
        for _ in 0..AUDITS_PER_SWEEP {
            sleep(AUDIT_EVERY).await;
            let (view, by_owner) =
                worker.with(|it| (Arc::clone(&it.view), it.holds_to_audit(worker.now())));
            let (worker, view) = (&worker, &view);
            let audits = by_owner.iter().map(|(owner, holds)| async move {
                for holds in holds.chunks(AUDIT_HOLDS_MAX) {
                    let named = |hold: &Hold| (hold.rider.clone(), hold.id.clone());
                    let call = AuditHolds(holds.iter().map(named).collect());
                    let known =
                        worker.cluster.call_worker(view, owner, &call, AUDIT_PATIENCE).await;
                    let unknown = holds.iter().zip(known.ok()?).filter(|(_, known)| !known);
                    worker.with(|holdings| unknown.for_each(|(hold, _)| holdings.disown(hold)));
                }
                Some(())
            });
            join_all(audits).await;
        }
        worker.with(|holdings| holdings.claims.holds.forget_rested(worker.now()));
    }
}
