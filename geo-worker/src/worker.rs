//! A running worker: its start, its gate for requests, and its end.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use hexhail_protocol::{
    Name, Problem, Span, Timestamp,
    keeper::Heartbeat,
    link::{Handlers, Node},
    ring::{Addr, Generation, Wish},
    settings::Edition,
    store::StoreReply,
    trip::StoreCall,
    worker::{Routed, WorkerRefusal, WorkerReply},
};
use hexhail_ring::{Cluster, Router, StoreClient};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    calls, claims,
    dispatcher::{self, Desks},
    follow, handoff,
    holdings::Holdings,
    pulse::Pulse,
};

const SWEEP_EVERY: Duration = Duration::from_millis(100);
/// How long a request waits for a handoff to close, before its caller is told to try again.
const HOLD_MAX: Duration = Duration::from_secs(1);
/// Without a keeper nobody can take over, so a drain gives up after this.
const DRAIN_WITHOUT_KEEPER: Duration = Duration::from_secs(2);
/// How long a worker puts off joining an empty ring, to learn who is claimed first.
const FIRST_LOAD_WAIT: Span = Span::from_secs(1);

pub struct WorkerConfig {
    pub name: Name,
    /// Where other nodes reach this worker.
    pub advertise: Addr,
    pub stores: Vec<Addr>,
    /// Wait for `ring add`.
    pub standby: bool,
}

/// It runs until its nodes stop.
pub struct Worker {
    cluster: Cluster,
    pulse: Arc<Pulse>,
}

pub(crate) type Outcome<T> = WorkerReply<Result<T, Problem>>;

pub(crate) struct Shared {
    pub name: Name,
    pub cluster: Cluster,
    /// For the dispatchers' searches, and their calls to owners.
    pub router: Router,
    pub desks: Desks,
    serial: AtomicU64,
    pub pulse: Arc<Pulse>,
    /// Reach it through [`Self::with`].
    holdings: Mutex<Holdings>,
    /// Rung when the holdings adopt a ring, get a last parcel or an unlock, or settle a doubt.
    pub changed: Notify,
    /// A census keeps the sweep waiting, since a removal could have it count a driver twice.
    pub sweep_turn: tokio::sync::Mutex<()>,
}

impl Worker {
    /// Heartbeats go from `pulse_node`, which should have a thread and a socket to itself.
    pub fn start(node: Node, pulse_node: Node, config: WorkerConfig) -> Self {
        let WorkerConfig { name, advertise, stores, standby } = config;
        let generation = Generation(node.now().ms() as u64);
        let cluster = Cluster::follow(node.clone(), stores.clone());
        let pulse = Arc::new(Pulse::new(Heartbeat {
            name: name.clone(),
            addr: advertise,
            generation,
            wish: if standby { Wish::Standby } else { Wish::Serve },
            finished: None,
            known: Default::default(),
        }));
        let worker = Self { cluster: cluster.clone(), pulse: Arc::clone(&pulse) };
        node.clone().spawn(async move {
            let edition = cluster.first_edition().await;
            cluster.view_where(|_| true).await;
            let mut holdings = Holdings::new(name.clone(), generation, Arc::clone(&edition));
            holdings.configure(edition, node.now());
            let (holdings, router) = (Mutex::new(holdings), Router::new(cluster.clone()));
            let (desks, serial, changed, sweep_turn) = Default::default();
            let shared = Arc::new(Shared {
                name,
                cluster,
                router,
                desks,
                serial,
                pulse,
                holdings,
                changed,
                sweep_turn,
            });
            let mut handlers = Handlers::default();
            calls::register(&shared, &mut handlers);
            node.serve(handlers);
            node.spawn(handoff::take_part(Arc::clone(&shared)));
            node.spawn(follow::follow_shards(Arc::clone(&shared)));
            node.spawn(claims::calls::review_leases(Arc::clone(&shared)));
            node.spawn(claims::holds::upkeep::keep_time(Arc::clone(&shared)));
            node.spawn(claims::holds::upkeep::keep_auditing(Arc::clone(&shared)));
            node.spawn(crate::trails::keep_saving(Arc::clone(&shared)));
            node.spawn(dispatcher::keep_desks(Arc::clone(&shared)));
            shared.wait_out_doubts(FIRST_LOAD_WAIT).await;
            let store = StoreClient::new(pulse_node.clone(), stores);
            pulse_node.spawn(Arc::clone(&shared.pulse).run(store, shared.cluster.clone()));
            shared.keep_house().await;
        });
        worker
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Hands every driver to the other workers, if there are any. `false` means that the keeper
    /// could not be reached.
    pub async fn drain(&self) -> bool {
        let (name, generation) = self.pulse.update(|beat| {
            beat.wish = Wish::Leave;
            (beat.name.clone(), beat.generation)
        });
        let keeper_gone = async {
            while self.pulse.keeper_silence() < DRAIN_WITHOUT_KEEPER {
                sleep(SWEEP_EVERY).await;
            }
        };
        tokio::select! {
            biased;
            _ = self.cluster.view_where(|view| !view.ring.admits(&name, generation)) => true,
            () = keeper_gone => false,
        }
    }
}

impl Shared {
    pub fn now(&self) -> Timestamp {
        self.cluster.node().now()
    }

    pub fn edition(&self) -> Arc<Edition> {
        self.cluster.edition().expect("a worker starts once it has one")
    }

    pub fn next_serial(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    pub async fn ask_store<C, T>(&self, call: &C) -> Result<T, Problem>
    where
        C: StoreCall<Reply = StoreReply<T>>,
    {
        self.cluster.store().call(&call.scope(), call).await
    }

    /// Runs `work` on the holdings, once they have caught up with the latest ring and settings.
    pub fn with<T>(&self, work: impl FnOnce(&mut Holdings) -> T) -> T {
        let mut holdings = self.holdings.lock();
        if let Some(edition) = self.cluster.edition().filter(|e| !Arc::ptr_eq(e, &holdings.edition))
        {
            holdings.configure(edition, self.now());
        }
        if let Some(view) = self.cluster.view().filter(|view| !Arc::ptr_eq(view, &holdings.view)) {
            holdings.adopt(view, self.now());
            self.pulse.update(|beat| follow_life(beat, &holdings));
            self.changed.notify_waiters();
        }
        work(&mut holdings)
    }

    pub async fn until(&self, wanted: impl Fn(&Holdings) -> bool) {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            if self.with(|holdings| wanted(holdings)) {
                return;
            }
            changed.await;
        }
    }

    /// Runs `work` if the request is for this life and this epoch, after any handoff has closed.
    pub async fn serve<C, T>(
        &self,
        call: Routed<C>,
        work: impl FnOnce(&mut Holdings, C, Timestamp) -> T,
    ) -> WorkerReply<T> {
        let Routed { epoch, generation, request } = call;
        let decided = |holdings: &Holdings| {
            holdings.is_open() || holdings.accepts(epoch, generation).is_err()
        };
        let _ = timeout(HOLD_MAX, self.until(decided)).await;
        self.with(|holdings| {
            holdings.accepts(epoch, generation)?;
            if !holdings.is_open() {
                return Err(WorkerRefusal::Unable);
            }
            Ok(work(holdings, request, self.now()))
        })
    }

    /// As [`Self::serve`], for work that needs more than the holdings.
    pub async fn admit<C>(&self, call: Routed<C>) -> WorkerReply<C> {
        self.serve(call, |_, request, _| request).await
    }

    /// As [`Self::admit`], for work that waits and that may be repeated. If the ring moved under it
    /// and it failed, the caller is sent on to the new owner, so a planned change costs no 503.
    pub async fn undertake<C, T, F>(&self, call: Routed<C>, work: impl FnOnce(C) -> F) -> Outcome<T>
    where
        F: Future<Output = Result<T, Problem>>,
    {
        let (epoch, generation) = (call.epoch, call.generation);
        let outcome = work(self.admit(call).await?).await;
        if outcome.as_ref().is_err_and(|problem| problem.code.is_passing()) {
            self.with(|holdings| holdings.accepts(epoch, generation))?;
        }
        Ok(outcome)
    }

    /// Waits until every claim is known, but no later than `wait` after a doubt arose.
    pub async fn wait_out_doubts(&self, wait: Span) {
        let latest = |holdings: &Holdings| holdings.claims.trust.latest_doubt();
        let left = self.with(|h| latest(h)).map(|since| (since + wait).since(self.now()).min(wait));
        if let Some(left) = left.filter(|left| *left > Span::ZERO) {
            let _ = timeout(left.duration(), self.until(|h| latest(h).is_none())).await;
        }
    }

    /// Sweeps, and takes each new ring even when no request brings it to notice.
    async fn keep_house(&self) {
        let mut views = self.cluster.views();
        loop {
            self.pulse.note_turn();
            let (turn, now) = (self.sweep_turn.lock().await, self.now());
            self.with(|holdings| holdings.slices.values_mut().for_each(|slice| slice.sweep(now)));
            drop(turn);
            let _ = timeout(SWEEP_EVERY, views.changed()).await;
        }
    }
}

/// After a removal the worker joins afresh, as what it last was, unless it is leaving.
fn follow_life(beat: &mut Heartbeat, holdings: &Holdings) {
    if beat.wish == Wish::Leave {
        return;
    }
    if beat.generation != holdings.generation {
        tracing::warn!(worker = %beat.name, "removed from the ring; joining afresh");
        (beat.generation, beat.finished) = (holdings.generation, None);
    }
    if holdings.is_admitted() {
        beat.wish = holdings.view.ring.members[&holdings.name].wish;
    }
}
