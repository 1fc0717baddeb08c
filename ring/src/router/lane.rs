//! A bounded queue to one worker. Whenever the link is free it sends what has gathered, with no
//! timer: a lone request leaves at once, and under load the batches grow by themselves.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hexhail_protocol::worker::Batched;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::{Instant, sleep},
};

use super::{Patience, RETRY_PAUSE, routes::Peer};
use crate::Miss;

/// More batches than this in the queue make nothing faster.
const BATCHES_AHEAD: usize = 8;
const LOOK_EVERY: Duration = Duration::from_millis(1);
/// A lane that has sent nothing for this long has a stopped worker, and not a busy one.
pub(super) const STALLED_AFTER: Duration = Duration::from_millis(200);

/// Work that a lane can carry.
pub(super) trait Cargo: Batched {
    /// A batch is closed at this weight, so that it keeps the worker for milliseconds only.
    const BATCH_WEIGHT: usize;
    const QUEUE_WEIGHT_MAX: usize;
    /// Whether it is worth doing when nobody waits for the answer.
    const HAS_EFFECT: bool;
    fn weight(&self) -> usize;
    fn patience(patience: Patience) -> Duration;
}

pub(super) enum Outcome<C: Cargo> {
    Answered(C::Answer),
    /// The epoch is over: route it again.
    Returned(C),
    /// The queue is full.
    Shed,
}

type Reply<C> = oneshot::Sender<Outcome<C>>;

pub(super) struct Lane<C: Cargo> {
    jobs: mpsc::UnboundedSender<(C, Reply<C>)>,
    flow: Arc<Flow>,
    /// Held by the first of those who wait for room, so that only one keeps looking.
    turnstile: tokio::sync::Mutex<()>,
    /// The weight that may yet wait for room.
    lobby: Semaphore,
}

struct Flow {
    /// The weight waiting in `jobs`, which is what bounds it.
    queued: AtomicUsize,
    last_sent: Mutex<Instant>,
}

impl<C: Cargo> Lane<C> {
    pub fn open(peer: &Arc<Peer>) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        let flow = Arc::new(Flow { queued: 0.into(), last_sent: Instant::now().into() });
        peer.cluster.node().spawn(pump(Arc::clone(peer), queue, Arc::clone(&flow)));
        Self {
            jobs,
            flow,
            turnstile: Default::default(),
            lobby: Semaphore::new(C::QUEUE_WEIGHT_MAX),
        }
    }

    /// Waits while the worker is busy with a long queue, or gives `None` if too much is waiting. A
    /// worker that has stopped keeps nobody waiting, since its queue is for its successor.
    pub async fn room(&self, weight: usize) -> Option<()> {
        let Flow { queued, last_sent } = &*self.flow;
        let is_busy = || {
            queued.load(Relaxed) > BATCHES_AHEAD * C::BATCH_WEIGHT
                && last_sent.lock().elapsed() < STALLED_AFTER
        };
        // A batch that passed those who wait would make their pings out of order.
        if is_busy() || self.lobby.available_permits() < C::QUEUE_WEIGHT_MAX {
            let _place = self.lobby.try_acquire_many(weight.try_into().ok()?).ok()?;
            let _first = self.turnstile.lock().await;
            while is_busy() {
                sleep(LOOK_EVERY).await;
            }
        }
        Some(())
    }

    /// Queues `cargo` at once, behind all that was sent before.
    pub fn send(&self, cargo: C) -> impl Future<Output = Outcome<C>> + use<C> {
        let (reply, outcome) = oneshot::channel();
        if self.flow.queued.load(Relaxed) < C::QUEUE_WEIGHT_MAX {
            self.flow.queued.fetch_add(cargo.weight(), Relaxed);
            if let Err(mpsc::error::SendError((cargo, reply))) = self.jobs.send((cargo, reply)) {
                let _ = reply.send(Outcome::Returned(cargo));
            }
        }
        async { outcome.await.unwrap_or(Outcome::Shed) }
    }
}

/// One batch is in flight at a time, which keeps each driver's pings in order.
async fn pump<C: Cargo>(
    peer: Arc<Peer>,
    mut queue: mpsc::UnboundedReceiver<(C, Reply<C>)>,
    flow: Arc<Flow>,
) {
    let Flow { queued, last_sent } = &*flow;
    let (mut batch, mut replies) = (Vec::<C>::new(), Vec::<Reply<C>>::new());
    let mut superseded = pin!(peer.superseded());
    loop {
        let mut job = tokio::select! {
            biased;
            () = &mut superseded => break,
            job = queue.recv(), if batch.is_empty() => job,
            () = sleep(RETRY_PAUSE), if !batch.is_empty() => queue.try_recv().ok(),
        };
        let mut weight: usize = batch.iter().map(C::weight).sum();
        while let Some((cargo, reply)) = job {
            queued.fetch_sub(cargo.weight(), Relaxed);
            // A silent worker's backlog is mostly work whose callers have given up.
            if !reply.is_closed() || C::HAS_EFFECT && !peer.is_silent() {
                weight += cargo.weight();
                batch.push(cargo);
                replies.push(reply);
            }
            job = if weight < C::BATCH_WEIGHT { queue.try_recv().ok() } else { None };
        }
        if batch.is_empty() {
            tokio::task::yield_now().await;
            continue;
        }
        if !peer.is_silent() {
            *last_sent.lock() = Instant::now();
        }
        match peer.call(&batch, C::patience).await {
            Ok(answers) => {
                batch.clear();
                for (reply, answer) in replies.drain(..).zip(answers) {
                    let _ = reply.send(Outcome::Answered(answer));
                }
            }
            Err(Miss::Outdated) => break,
            Err(_) => {
                let jobs = batch.drain(..).zip(replies.drain(..));
                (batch, replies) = jobs.filter(|(_, reply)| !reply.is_closed()).unzip();
            }
        }
    }
    queue.close();
    for (cargo, reply) in batch.into_iter().zip(replies) {
        let _ = reply.send(Outcome::Returned(cargo));
    }
    while let Some((cargo, reply)) = queue.recv().await {
        queued.fetch_sub(cargo.weight(), Relaxed);
        let _ = reply.send(Outcome::Returned(cargo));
    }
}
