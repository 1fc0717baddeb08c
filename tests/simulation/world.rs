//! A simulated cluster: one store, two gateways' routers and a pool of workers.

use std::{
    cell::Cell,
    collections::BTreeMap,
    sync::{Arc, Once},
    time::Duration,
};

use hexhail_geo_worker::{Worker, WorkerConfig};
use hexhail_protocol::{
    Name, Problem, Span,
    admin::{RingChange, RingRequest},
    ring::{Addr, Ring},
    settings::{Market, Settings},
};
use hexhail_ring::{Cluster, Router, View};
use hexhail_trip_store::{Backend, MemoryDisk, Store, StoreConfig};
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, RngSeed},
    time::{Instant, sleep, timeout},
};
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

use crate::network::{Network, Process};

/// The first three start active, and the rest on standby.
pub const WORKERS: [&str; 6] = ["w1", "w2", "w3", "w4", "w5", "w6"];
pub const GATEWAYS: [&str; 2] = ["g1", "g2"];
pub const STORE: &str = "store";
/// The second has a spread of two.
pub const MARKETS: [&str; 2] = ["wide", "narrow"];

pub struct World {
    pub network: Arc<Network>,
    disk: MemoryDisk,
    members: Mutex<BTreeMap<&'static str, Member>>,
    /// Every ring that any node has held.
    rings: Mutex<BTreeMap<u64, Arc<View>>>,
}

#[derive(Clone)]
struct Member {
    process: Arc<Process>,
    role: Role,
}

#[derive(Clone)]
enum Role {
    Store,
    Gateway(Router),
    Worker(Arc<Worker>),
}

pub fn settings() -> Settings {
    let [wide, narrow] = MARKETS.map(|name| Market::named(Name::known(name)));
    let mut settings = Settings {
        markets: vec![wide, Market { spread: Some(2), ..narrow }],
        ..Default::default()
    };
    // So that a driver who is missing was lost, and did not go stale.
    settings.location.stale_after = Span::from_secs(3600);
    (settings.holds.ttl, settings.holds.unlock_ttl) = (Span::from_secs(4), Span::from_secs(2));
    settings
}

/// Runs `script` on a cluster that has formed, and returns the network's digest. A panic in any
/// task fails it.
pub fn run(seed: u64, script: impl AsyncFnOnce(Arc<World>)) -> u64 {
    watch_for_panics();
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .rng_seed(RngSeed::from_bytes(&seed.to_le_bytes()))
        .build();
    runtime.unwrap().block_on(async {
        let _logging = std::env::var("SEED_LOG").map(|filter| {
            let logs = tracing_subscriber::fmt().with_env_filter(filter).with_test_writer();
            tracing::subscriber::set_default(logs.with_timer(FakeClock(Instant::now())).finish())
        });
        let (disk, members, rings) = Default::default();
        let world = Arc::new(World { network: Network::new(seed), disk, members, rings });
        everyone().for_each(|name| world.start(name, false));
        world
            .settle(|ring| ring.layout.workers.len() == 3 && ring.members.len() == WORKERS.len())
            .await;
        tokio::select! {
            () = script(Arc::clone(&world)) => assert!(!PANICKED.get(), "seed {seed} failed"),
            () = first_panic() => panic!("seed {seed} failed"),
        }
        // Roles hold their process, which holds their handlers.
        everyone().for_each(|name| world.process(name).crash());
        world.network.digest()
    })
}

thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });

/// tokio would let a spawned task's panic pass.
fn watch_for_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            report(panic);
        }));
    });
    PANICKED.set(false);
}

async fn first_panic() {
    while !PANICKED.get() {
        sleep(Duration::from_millis(20)).await;
    }
}

pub fn everyone() -> impl Iterator<Item = &'static str> {
    [STORE].into_iter().chain(GATEWAYS).chain(WORKERS)
}

impl World {
    pub fn process(&self, name: &str) -> Arc<Process> {
        Arc::clone(&self.members.lock()[name].process)
    }

    /// Starts a role, or starts it again, on its last address or a new one.
    pub fn start(self: &Arc<Self>, name: &'static str, new_port: bool) {
        let old = self.members.lock().get(name).map(|member| Arc::clone(&member.process));
        old.iter().for_each(|old| old.crash());
        let addr = match old {
            Some(old) if !new_port => old.addr.clone(),
            Some(_) => format!("{name}:{}", 2 + self.network.below(60_000)).parse().unwrap(),
            None => format!("{name}:1").parse().unwrap(),
        };
        let process = self.network.boot(addr.clone());
        let (node, stores) = (process.node(), vec![format!("{STORE}:1").parse::<Addr>().unwrap()]);
        let role = if name == STORE {
            let backend = Backend::Memory(self.disk.clone());
            let config = StoreConfig {
                advertise: addr,
                backend,
                seed: settings(),
                check: |_| Ok(()),
                outside: Default::default(),
            };
            process.node().spawn(async move {
                let store = Store::start(node, config).await.unwrap();
                panic!("the store failed: {}", store.failed().await);
            });
            Role::Store
        } else if GATEWAYS.contains(&name) {
            let router = Router::new(Cluster::follow(node, stores));
            self.record_rings(router.cluster());
            Role::Gateway(router)
        } else {
            let standby = !WORKERS[..3].contains(&name);
            let config = WorkerConfig { name: Name::known(name), advertise: addr, stores, standby };
            let worker = Worker::start(node.clone(), node, config);
            self.record_rings(worker.cluster());
            Role::Worker(Arc::new(worker))
        };
        self.members.lock().insert(name, Member { process, role });
    }

    /// As SIGTERM does.
    pub async fn drain(&self, name: &str) {
        let Member { process, role: Role::Worker(worker) } = self.members.lock()[name].clone()
        else {
            panic!("{name} is not a worker");
        };
        process.run(async move { timeout(Duration::from_secs(60), worker.drain()).await }).await;
        sleep(Duration::from_millis(100)).await;
        process.crash();
    }

    /// Runs `work` in a gateway. `None` means that the gateway is down, or crashed meanwhile.
    pub async fn through<T, F>(&self, gateway: &str, work: impl FnOnce(Router) -> F) -> Option<T>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let Member { process, role: Role::Gateway(router) } = self.members.lock()[gateway].clone()
        else {
            panic!("{gateway} is not a gateway");
        };
        process.run(work(router)).await
    }

    pub async fn change_ring(&self, change: RingChange) -> Option<Result<(), Problem>> {
        let request = RingRequest { change, dry_run: false };
        let gateway = self.network.pick(&GATEWAYS);
        self.through(gateway, async |router: Router| router.change_ring(request).await.map(drop))
            .await
    }

    fn record_rings(self: &Arc<Self>, cluster: &Cluster) {
        let (world, mut views) = (Arc::downgrade(self), cluster.views());
        cluster.node().spawn(async move {
            while let (Ok(()), Some(world)) = (views.changed().await, world.upgrade()) {
                let view = views.borrow().clone().unwrap();
                let known = Arc::clone(
                    world.rings.lock().entry(view.ring.revision).or_insert(view.clone()),
                );
                assert_eq!(known.ring, view.ring, "two rings have one revision");
            }
        });
    }

    /// The rings from `revision` on, oldest first.
    pub fn rings_from(&self, revision: u64) -> Vec<Arc<View>> {
        self.rings.lock().range(revision..).map(|(_, view)| Arc::clone(view)).collect()
    }

    pub fn latest(&self) -> Arc<View> {
        let rings = self.rings.lock();
        rings.values().next_back().map_or_else(|| Arc::new(View::new(Ring::default())), Arc::clone)
    }

    /// Waits for a settled ring that is `wanted`, longer than any flapping worker must.
    pub async fn settle(&self, wanted: impl Fn(&Ring) -> bool) {
        for _ in 0..1500 {
            let ring = &self.latest().ring;
            if ring.settled && wanted(ring) {
                return sleep(Duration::from_millis(50)).await;
            }
            sleep(Duration::from_millis(50)).await;
        }
        panic!("the ring did not settle: {:#?}", self.latest().ring);
    }
}

/// Stamps log lines with the simulated seconds since the start.
struct FakeClock(Instant);

impl FormatTime for FakeClock {
    fn format_time(&self, line: &mut Writer<'_>) -> std::fmt::Result {
        write!(line, "{:7.3}", self.0.elapsed().as_secs_f64())
    }
}
