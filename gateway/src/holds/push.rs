//! Gets unlocks onto vehicles' streams.
//!
//! An unlock is not in the store's log, so each gateway keeps one call waiting at each worker.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{
    Name, Span,
    hold::{ListUnlocks, WatchUnlocks},
    public::Down,
    settings::Edition,
};
use hexhail_ring::View;
use tokio::{sync::mpsc, time::sleep};

use crate::{caller::Caller, shared::Shared, stream::Notice};

const WAIT: Span = Span::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub async fn follow_unlocks(shared: Arc<Shared>) {
    let (cluster, mut epoch) = (shared.router.cluster(), None);
    loop {
        let view = cluster.view_where(|view| Some(view.ring.epoch) != epoch).await;
        epoch = Some(view.ring.epoch);
        let workers = view.ring.layout.workers.keys();
        tokio::select! {
            _ = cluster.view_where(|later| later.ring.epoch != view.ring.epoch) => {}
            _ = join_all(workers.map(|worker| follow(&shared, &view, worker))) => {}
        }
    }
}

async fn follow(shared: &Shared, view: &View, worker: &Name) {
    let mut call = WatchUnlocks { after: 0, wait: WAIT };
    loop {
        let news = shared.router.cluster().call_worker(view, worker, &call, PATIENCE).await;
        let Ok((after, unlocks)) = news else {
            sleep(RETRY_PAUSE).await;
            continue;
        };
        call.after = after;
        for unlock in unlocks {
            let vehicle = (unlock.id.market().clone(), unlock.vehicle_id.clone());
            shared.board.tell(&vehicle, &Down::Unlock(unlock));
        }
    }
}

impl Shared {
    /// Tells a self-service vehicle that has just connected of an unlock that was waiting for it.
    pub fn remind_of_unlock(
        &self,
        driver: &Caller,
        edition: &Edition,
        inbox: &mpsc::Sender<Notice>,
    ) {
        let Ok((market, vehicle)) = driver.vehicle(edition) else { return };
        let product = edition.product_name(vehicle.product);
        if !product.is_some_and(|product| edition.settings.is_self_service(product)) {
            return;
        }
        let (router, id, inbox) = (self.router.clone(), driver.sub.clone(), inbox.clone());
        let call = ListUnlocks { market: market.name.clone(), vehicle: Some(id.clone().into()) };
        self.spawn(async move {
            let (_, unlocks) = router.ask_owner(&call.market, id.as_str(), &call).await.ok()?;
            inbox.try_send(Notice::Send(Down::Unlock(unlocks.into_iter().next()?))).ok()
        });
    }
}
