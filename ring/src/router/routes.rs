//! The lanes to every worker, for one epoch.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use hexhail_protocol::{
    Name,
    worker::{Hello, PackedReports, Searches, WorkerCall},
};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout},
};

use super::{Patience, RETRY_PAUSE, lane::Lane};
use crate::{Cluster, Miss, View};

/// How often each worker is greeted. It is also how a node that is cut off from the store hears of
/// a new ring.
const HELLO_EVERY: Duration = Duration::from_millis(500);

pub(super) struct Routes {
    pub view: Arc<View>,
    seats: BTreeMap<Name, Seat>,
}

pub(super) struct Seat {
    pub peer: Arc<Peer>,
    pub pings: Lane<PackedReports>,
    /// Apart from pings, so that neither waits for the other's backlog.
    pub searches: Lane<Searches>,
}

impl Routes {
    pub fn open(cluster: &Cluster, view: Arc<View>, last_answer: &Arc<LastAnswer>) -> Self {
        let seat = |name: &Name| {
            let peer = Arc::new(Peer {
                cluster: cluster.clone(),
                view: Arc::clone(&view),
                name: name.clone(),
                silent: AtomicBool::new(false),
                fell_silent: Notify::new(),
                last_answer: Arc::clone(last_answer),
            });
            cluster.node().spawn(Arc::clone(&peer).greet());
            (name.clone(), Seat { pings: Lane::open(&peer), searches: Lane::open(&peer), peer })
        };
        Self { seats: view.ring.layout.workers.keys().map(seat).collect(), view }
    }

    pub fn has_workers(&self) -> bool {
        !self.seats.is_empty()
    }

    /// `worker` must come from one of this view's tables.
    pub fn seat(&self, worker: &Name) -> &Seat {
        &self.seats[worker]
    }
}

/// When any worker last answered a greeting.
#[derive(Default)]
pub(super) struct LastAnswer(Mutex<Option<Instant>>);

impl LastAnswer {
    pub fn within(&self, span: Duration) -> bool {
        self.0.lock().is_some_and(|at| at.elapsed() < span)
    }
}

/// One worker in one epoch.
pub(super) struct Peer {
    pub cluster: Cluster,
    view: Arc<View>,
    name: Name,
    silent: AtomicBool,
    fell_silent: Notify,
    last_answer: Arc<LastAnswer>,
}

impl Peer {
    /// Its last call failed, so a search need not wait for it.
    pub fn is_silent(&self) -> bool {
        self.silent.load(Relaxed)
    }

    /// Waits out a new epoch, because a living worker may be applying the request and a second
    /// try would apply it twice. It does not wait out the worker's death.
    pub async fn call<C: WorkerCall>(
        &self,
        request: &C,
        patience: fn(Patience) -> Duration,
    ) -> Result<C::Answer, Miss> {
        let patience = patience(Patience::of(&self.cluster).ok_or(Miss::Unable)?);
        let outcome =
            self.cluster.call_while_alive(&self.view, &self.name, request, patience).await;
        let silent = matches!(outcome, Err(Miss::Unable | Miss::Link(_)));
        if !self.silent.swap(silent, Relaxed) && silent {
            self.fell_silent.notify_one();
        }
        outcome
    }

    pub async fn superseded(&self) {
        self.cluster.view_where(|later| later.ring.epoch != self.view.ring.epoch).await;
    }

    async fn greet(self: Arc<Self>) {
        let greet = async {
            loop {
                if self.call(&Hello, |patience| patience.hold).await.is_ok() {
                    *self.last_answer.0.lock() = Some(Instant::now());
                    let _ = timeout(HELLO_EVERY, self.fell_silent.notified()).await;
                } else {
                    sleep(RETRY_PAUSE).await;
                }
            }
        };
        tokio::select! {
            biased;
            () = self.superseded() => {}
            () = greet => {}
        }
    }
}
