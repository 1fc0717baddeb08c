//! A donor's side of a planned change: copy while serving, then send what changed since.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use hexhail_protocol::{Name, keeper::Step, ring::Handoff, worker::WorkerCall};
use hexhail_ring::View;
use serde::{Deserialize, Serialize};
use tokio::{task::yield_now, time::sleep};

use crate::{
    claims::Bequest,
    slice::{Carried, Cursor},
    worker::Shared,
};

/// A parcel leaves once it has this many drivers.
const PARCEL_DRIVERS: usize = 2048;
const PARCEL_CLAIMS: usize = 16_384;
/// Copying goes round again while this many drivers changed during the last round, since the heirs
/// serve nothing while the last changes travel.
const CATCH_UP_DRIVERS: usize = 5000;
const CATCH_UP_ROUNDS_MAX: usize = 3;
const PARCEL_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub step: Step,
    pub from: Name,
    /// Rises with each parcel from this donor in this step.
    pub number: u64,
    /// By market.
    pub drivers: Vec<(Name, Vec<Carried>)>,
    /// Only once the donor grants no more of them.
    pub claims: Vec<Bequest>,
    /// The donor has sent everything, and refuses the old epoch.
    pub last: bool,
}

impl WorkerCall for Parcel {
    const NAME: &'static str = "parcel";
    type Answer = ();
}

/// Does this worker's part of every step, for as long as that step is the current one.
pub(crate) async fn take_part(worker: Arc<Shared>) {
    loop {
        let (view, step) = worker.with(|holdings| (Arc::clone(&holdings.view), holdings.step()));
        let part = async {
            if let Some(step) = step {
                hand_over(&worker, &view, step).await;
                worker.until(|holdings| holdings.is_open()).await;
                worker.pulse.update(|beat| beat.finished = Some(step));
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            biased;
            () = worker.until(|holdings| holdings.step() != step) => {}
            () = part => {}
        }
    }
}

async fn hand_over(worker: &Shared, view: &View, step: Step) {
    let heirs = worker.with(|holdings| holdings.heirs());
    if let Some(Handoff::Copying { next, .. }) = &view.ring.handoff {
        let leaving = worker.census(Some(next)).await.leaving.values().sum();
        worker.with(|holdings| holdings.copied = (0, leaving));
    }
    let streams = heirs.into_iter().map(|heir| {
        let parcel = Parcel {
            step,
            from: worker.name.clone(),
            number: 0,
            drivers: Vec::new(),
            claims: Vec::new(),
            last: false,
        };
        Stream { worker, view, heir, parcel, packed: 0 }.run()
    });
    join_all(streams).await;
}

/// The parcels of one step to one heir, sent one at a time.
struct Stream<'a> {
    worker: &'a Shared,
    view: &'a View,
    heir: Name,
    parcel: Parcel,
    packed: usize,
}

impl Stream<'_> {
    async fn run(mut self) {
        if let Step::Copying(_) = self.parcel.step {
            let mut drivers = self.pass(false).await;
            for _ in 0..CATCH_UP_ROUNDS_MAX {
                if drivers >= CATCH_UP_DRIVERS {
                    drivers = self.pass(true).await;
                }
            }
        } else {
            self.pass(true).await;
            let bequests = self.worker.with(|holdings| holdings.bequests(&self.heir));
            for bequests in bequests.chunks(PARCEL_CLAIMS) {
                if !self.parcel.claims.is_empty() {
                    self.send().await;
                }
                self.parcel.claims = bequests.to_vec();
            }
            self.parcel.last = true;
        }
        // Even an empty one: a link that does not work must show before the epoch rises.
        self.send().await;
    }

    /// Goes once through every slice, and returns the number of drivers packed.
    async fn pass(&mut self, changed_only: bool) -> usize {
        let mut total = 0;
        for market in self.worker.with(|holdings| holdings.markets()) {
            let slots = self.worker.with(|holdings| holdings.moving(&market, &self.heir));
            let mut cursor = Cursor::default();
            while let Some(drivers) = self.worker.with(|holdings| {
                let slice = holdings.slices.get_mut(&market).filter(|_| !slots.is_empty())?;
                let drivers = slice.export(&mut cursor, &slots, changed_only)?;
                holdings.copied.0 += drivers.len() as u64;
                Some(drivers)
            }) {
                total += drivers.len();
                self.packed += drivers.len();
                self.parcel.drivers.push((market.clone(), drivers));
                if self.packed >= PARCEL_DRIVERS {
                    self.send().await;
                } else {
                    yield_now().await;
                }
            }
        }
        total
    }

    /// Tries until it is taken. If it never is, the keeper ends the step.
    async fn send(&mut self) {
        let cluster = &self.worker.cluster;
        while cluster
            .call_worker(self.view, &self.heir, &self.parcel, PARCEL_TIMEOUT)
            .await
            .is_err()
        {
            sleep(RETRY_PAUSE).await;
        }
        self.parcel.number += 1;
        self.parcel.drivers.clear();
        self.packed = 0;
    }
}
