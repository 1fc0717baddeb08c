//! Carries work to the workers that own it, through deaths and ring changes.

mod admin;
mod certain;
mod everyone;
mod lane;
mod pings;
mod routes;
mod search;

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{
    Code, DriverId, Name, Problem,
    ping::Sighting,
    ring::Slot,
    worker::{Sight, WorkerCall},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::routes::{LastAnswer, Routes};
use crate::{Cluster, Miss, cluster::first_where};

/// Between tries at a worker that failed at once.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Router(Arc<Shared>);

struct Shared {
    cluster: Cluster,
    routes: watch::Sender<Option<Arc<Routes>>>,
    last_answer: Arc<LastAnswer>,
}

/// How long things may take, from the settings.
#[derive(Clone, Copy)]
struct Patience {
    /// Work for a silent worker is held until its successor has had time to take over.
    hold: Duration,
    search: Duration,
}

impl Patience {
    fn of(cluster: &Cluster) -> Option<Self> {
        let settings = &cluster.edition()?.settings;
        let hold = settings.ring.dead_after.duration() + Duration::from_secs(2);
        Some(Self { hold, search: settings.nearby.deadline.duration() })
    }
}

fn not_ready() -> Problem {
    Code::Unavailable.because("the cluster record has not been loaded from the store yet")
}

impl Router {
    pub fn new(cluster: Cluster) -> Self {
        let (routes, last_answer) = Default::default();
        let router = Self(Arc::new(Shared { cluster, routes, last_answer }));
        router.cluster().node().spawn(router.clone().follow_epochs());
        router
    }

    pub fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    /// Whether a ping can be applied: the record is loaded, and some worker answers.
    pub fn is_ready(&self) -> bool {
        let recently = |patience: Patience| self.0.last_answer.within(patience.hold);
        Patience::of(self.cluster()).is_some_and(recently)
            && self.routes().is_some_and(|routes| routes.has_workers())
    }

    /// Calls the worker that owns `key` in `market`, or its successor. The call may be made more
    /// than once, so it must be idempotent. Also returns who answered.
    pub async fn ask_owner<C: WorkerCall>(
        &self,
        market: &Name,
        key: &str,
        request: &C,
    ) -> Result<(Name, C::Answer), Problem> {
        self.ask_owner_of(market, Slot::of(key), request).await
    }

    async fn ask_owner_of<C: WorkerCall>(
        &self,
        market: &Name,
        slot: Slot,
        request: &C,
    ) -> Result<(Name, C::Answer), Problem> {
        let cluster = self.cluster();
        let hold = Patience::of(cluster).ok_or_else(not_ready)?.hold;
        let ask = async {
            loop {
                let view =
                    cluster.view_where(|view| view.table(market).owner(slot).is_some()).await;
                let owner = view.table(market).owner(slot).expect("just checked");
                match cluster.call_while_alive(&view, owner, request, hold).await {
                    Ok(answer) => return (owner.clone(), answer),
                    Err(Miss::Outdated) => {}
                    Err(_) => sleep(RETRY_PAUSE).await,
                }
            }
        };
        let silent = |_| Code::Unavailable.because("the worker in charge does not answer");
        timeout(hold, ask).await.map_err(silent)
    }

    /// A driver's owner, and what it knows of their position.
    pub async fn sighting(
        &self,
        market: &Name,
        id: &DriverId,
    ) -> Result<(Name, Option<Sighting>), Problem> {
        self.ask_owner(market, id.as_str(), &Sight { market: market.clone(), id: id.clone() }).await
    }

    fn routes(&self) -> Option<Arc<Routes>> {
        self.0.routes.borrow().clone()
    }

    async fn routes_after(&self, old: &Routes) -> Arc<Routes> {
        first_where(&self.0.routes, |new| new.view.ring.epoch > old.view.ring.epoch).await
    }

    async fn follow_epochs(self) {
        let cluster = self.cluster();
        cluster.first_edition().await;
        let mut epoch = None;
        loop {
            let view = cluster.view_where(|view| Some(view.ring.epoch) != epoch).await;
            epoch = Some(view.ring.epoch);
            let routes = Routes::open(cluster, view, &self.0.last_answer);
            self.0.routes.send_replace(Some(Arc::new(routes)));
        }
    }
}
