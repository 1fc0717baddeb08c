//! A call that waits between its steps, and that lives only as long as its epoch.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{
    Code, Name, Problem, Timestamp,
    marketplace::OwnedCall,
    ring::{Epoch, Generation},
    worker::{Routed, WorkerCall, WorkerRefusal, WorkerReply},
};
use hexhail_ring::View;
use tokio::time::{sleep, timeout};

use crate::{
    holdings::Holdings,
    worker::{Outcome, Shared},
};

/// Beyond `ring.dead_after`, for a silent worker to be replaced.
const TAKEOVER: Duration = Duration::from_secs(1);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Its steps here and its calls to other workers all belong to one epoch. So nothing changes once
/// it has been handed over, nor by a worker that wakes after its removal. When the epoch ends, the
/// caller repeats the call at whoever is in charge then.
pub(super) struct Errand<'a> {
    worker: &'a Shared,
    epoch: Epoch,
    generation: Generation,
}

fn silent() -> Problem {
    Code::Unavailable.because("the vehicle's worker does not answer")
}

impl<'a> Errand<'a> {
    pub fn of<C>(worker: &'a Shared, call: Routed<C>) -> (Self, C) {
        let Routed { epoch, generation, request } = call;
        (Self { worker, epoch, generation }, request)
    }

    pub async fn step<T>(
        &self,
        work: impl FnOnce(&mut Holdings, Timestamp) -> T,
    ) -> WorkerReply<T> {
        let call = Routed { epoch: self.epoch, generation: self.generation, request: () };
        self.worker.serve(call, |holdings, (), now| work(holdings, now)).await
    }

    pub async fn view(&self) -> WorkerReply<Arc<View>> {
        self.step(|holdings, _| Arc::clone(&holdings.view)).await
    }

    pub async fn ask_owner<C, T>(&self, call: &C) -> Outcome<T>
    where
        C: OwnedCall<Answer = Result<T, Problem>>,
    {
        let view = self.view().await?;
        let Some(owner) = view.owner(call.market(), call.key()) else { return Ok(Err(silent())) };
        self.ask(&view, owner, call).await
    }

    pub async fn ask<C, T>(&self, view: &View, other: &Name, call: &C) -> Outcome<T>
    where
        C: WorkerCall<Answer = Result<T, Problem>>,
    {
        let worker = self.worker;
        let patience = worker.edition().settings.ring.dead_after.duration() + TAKEOVER;
        let tries = async {
            loop {
                match worker.cluster.call_worker(view, other, call, patience).await {
                    Ok(answer) => return answer,
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        };
        tokio::select! {
            biased;
            answer = timeout(patience, tries) => Ok(answer.unwrap_or_else(|_| Err(silent()))),
            later = worker.cluster.view_where(|later| later.ring.epoch != self.epoch) => {
                Err(WorkerRefusal::Newer(later.ring.clone().into()))
            }
        }
    }
}
