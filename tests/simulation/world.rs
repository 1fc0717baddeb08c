//! A simulated cluster: one or two stores, two gateways' routers and a pool of workers.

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
    ring::Ring,
    settings::{Edition, Market, Settings},
};
use hexhail_ring::{Cluster, Router, View};
use hexhail_trip_store::{Backend, MemoryDisk, Outside, Payments, SharedDisk, Store, StoreConfig};
use parking_lot::Mutex;
use tokio::{
    runtime::{Builder, RngSeed},
    sync::{Notify, watch},
    time::{Instant, sleep, timeout},
};
use tracing_subscriber::fmt::{format::Writer, time::FormatTime};

use crate::{
    database::{self, Line},
    network::{Network, Process},
    vendor::Bank,
};

/// The first three start active, and the rest on standby.
pub const WORKERS: [&str; 6] = ["w1", "w2", "w3", "w4", "w5", "w6"];
pub const GATEWAYS: [&str; 2] = ["g1", "g2"];
pub const STORE: &str = "store";
/// One alone has a disk of its own. Two share a database.
pub const STORES: [&str; 2] = [STORE, "heir"];
/// The second has a spread of two.
pub const MARKETS: [&str; 2] = ["wide", "narrow"];

pub struct World {
    pub network: Arc<Network>,
    pub bank: Bank,
    pub stores: &'static [&'static str],
    disk: MemoryDisk,
    database: SharedDisk,
    members: Mutex<BTreeMap<&'static str, Member>>,
    /// Every ring that any node has held.
    rings: Mutex<BTreeMap<u64, Arc<View>>>,
    /// Every edition of the settings that any node has held.
    editions: Mutex<BTreeMap<u64, Arc<Edition>>>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
    /// When a handoff last took a step.
    handoff: watch::Sender<Option<Instant>>,
}

/// What a run did.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// Of every message and when it was sent.
    digest: u64,
    pub counts: BTreeMap<&'static str, u64>,
}

#[derive(Clone)]
struct Member {
    process: Arc<Process>,
    role: Role,
}

#[derive(Clone)]
enum Role {
    /// With its signal to stop.
    Store(Arc<Notify>),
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

/// Runs `script` on a cluster of one store that has formed. A panic in any task fails it.
pub fn run(seed: u64, script: impl AsyncFnOnce(Arc<World>)) {
    run_on(&[STORE], seed, script);
}

pub fn run_on(
    stores: &'static [&'static str],
    seed: u64,
    script: impl AsyncFnOnce(Arc<World>),
) -> Record {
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
        let (disk, database, members, rings, editions, counts, handoff) = Default::default();
        let network = Network::new(seed);
        let bank = Bank::new(&network);
        let world = Arc::new(World {
            network,
            bank,
            stores,
            disk,
            database,
            members,
            rings,
            editions,
            counts,
            handoff,
        });
        world.everyone().for_each(|name| world.start(name, false));
        world
            .settle(|ring| ring.layout.workers.len() == 3 && ring.members.len() == WORKERS.len())
            .await;
        // A gateway's first call is lost if it comes before the store listens.
        for gateway in GATEWAYS {
            let hear = async |router: Router| drop(router.cluster().first_edition().await);
            world.through(gateway, hear).await;
        }
        tokio::select! {
            () = script(Arc::clone(&world)) => assert!(!PANICKED.get(), "seed {seed} failed"),
            () = first_panic() => panic!("seed {seed} failed"),
        }
        // Roles hold their process, which holds their handlers.
        world.everyone().for_each(|name| world.process(name).crash());
        world.count("messages", world.network.messages());
        world.count("store takeovers", world.database.takeovers());
        Record { digest: world.network.digest(), counts: world.counts.lock().clone() }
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
        sleep(Duration::from_millis(200)).await;
    }
}

impl World {
    pub fn everyone(&self) -> impl Iterator<Item = &'static str> {
        self.stores.iter().copied().chain(GATEWAYS).chain(WORKERS)
    }

    /// The store that last took the lease.
    pub fn writer(&self) -> &'static str {
        let writer = self.database.writer();
        let writes = |name: &&str| Some(&self.process(name).addr) == writer.as_ref();
        self.stores.iter().copied().find(writes).unwrap_or(STORE)
    }

    pub fn count(&self, of: &'static str, more: u64) {
        *self.counts.lock().entry(of).or_default() += more;
    }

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
        let stores = self.stores.iter().map(|name| format!("{name}:1").parse().unwrap()).collect();
        let node = process.node();
        let role = if self.stores.contains(&name) {
            Role::Store(self.start_store(&process))
        } else if GATEWAYS.contains(&name) {
            let router = Router::new(Cluster::follow(node, stores));
            self.record(router.cluster());
            Role::Gateway(router)
        } else {
            let standby = !WORKERS[..3].contains(&name);
            let config = WorkerConfig { name: Name::known(name), advertise: addr, stores, standby };
            let worker = Worker::start(node.clone(), node, config);
            self.record(worker.cluster());
            Role::Worker(Arc::new(worker))
        };
        self.members.lock().insert(name, Member { process, role });
    }

    fn start_store(&self, process: &Arc<Process>) -> Arc<Notify> {
        let backend = if self.stores.len() == 1 {
            Backend::Memory(self.disk.clone())
        } else {
            let (network, store) = (Arc::clone(&self.network), process.addr.clone());
            Backend::Shared(self.database.connect(Arc::new(Line {
                network,
                store,
                database: database::addr(),
            })))
        };
        // Few tries, so that payments come to wait for ops.
        let payments = Payments {
            allow_cash: true,
            tries: 3,
            retry_after: Span::from_ms(200),
            ..Default::default()
        };
        let config = StoreConfig {
            advertise: process.addr.clone(),
            backend,
            seed: settings(),
            check: |_| Ok(()),
            outside: Outside { payments, ..Default::default() },
        };
        let (stop, bank) = (Arc::new(Notify::new()), Arc::new(self.bank.clone()));
        let (signal, node) = (Arc::clone(&stop), process.node());
        process.node().spawn(async move {
            let store = Store::start_with_vendor(node, config, Some(bank)).await.unwrap();
            tokio::select! {
                error = store.failed() => panic!("the store failed: {error}"),
                () = signal.notified() => store.stop().await,
            }
        });
        stop
    }

    /// As SIGTERM does.
    pub async fn drain(&self, name: &str) {
        let Member { process, role } = self.members.lock()[name].clone();
        match role {
            Role::Worker(worker) => {
                process
                    .run(async move { timeout(Duration::from_secs(60), worker.drain()).await })
                    .await;
            }
            Role::Store(stop) => stop.notify_one(),
            Role::Gateway(_) => panic!("{name} has nothing to drain"),
        }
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

    /// Makes `change` to the latest settings. `None` means that it may or may not have been made.
    pub async fn change_settings(&self, change: impl FnOnce(&mut Settings)) -> Option<u64> {
        let mut settings = self.edition(None).settings.clone();
        change(&mut settings);
        let apply = async |router: Router| router.apply_settings(settings).await;
        let edition = self.through(self.network.pick(&GATEWAYS), apply).await?;
        let edition =
            edition.inspect_err(|problem| assert!(problem.code.is_passing(), "{problem}")).ok()?;
        self.note_edition(&edition);
        Some(edition.version)
    }

    /// That version of the settings, or else the latest.
    pub fn edition(&self, version: Option<u64>) -> Arc<Edition> {
        let editions = self.editions.lock();
        let edition = version.map_or(editions.values().next_back(), |it| editions.get(&it));
        Arc::clone(edition.expect("no node has held these settings"))
    }

    fn note_edition(&self, edition: &Arc<Edition>) {
        let known = self.editions.lock().entry(edition.version).or_insert(edition.clone()).clone();
        assert_eq!(known.settings, edition.settings, "two editions have one version");
    }

    /// Checks that every gateway and worker runs under the latest settings.
    pub fn assert_one_edition(&self) {
        let latest = self.edition(None).version;
        for (name, Member { role, .. }) in self.members.lock().iter() {
            let cluster = match role {
                Role::Gateway(router) => router.cluster(),
                Role::Worker(worker) => worker.cluster(),
                Role::Store(_) => continue,
            };
            assert_eq!(cluster.edition().map(|it| it.version), Some(latest), "{name} is behind");
        }
    }

    fn record(self: &Arc<Self>, cluster: &Cluster) {
        let (world, mut editions) = (Arc::downgrade(self), cluster.editions());
        cluster.node().spawn(async move {
            while let (Ok(()), Some(world)) = (editions.changed().await, world.upgrade()) {
                world.note_edition(editions.borrow().as_ref().unwrap());
            }
        });
        let (world, mut views) = (Arc::downgrade(self), cluster.views());
        cluster.node().spawn(async move {
            while let (Ok(()), Some(world)) = (views.changed().await, world.upgrade()) {
                let view = views.borrow().clone().unwrap();
                if view.ring.handoff.is_some() && world.latest().ring.revision < view.ring.revision
                {
                    world.handoff.send_replace(Some(Instant::now()));
                }
                let known = Arc::clone(
                    world.rings.lock().entry(view.ring.revision).or_insert(view.clone()),
                );
                assert_eq!(known.ring, view.ring, "two rings have one revision");
            }
        });
    }

    /// Waits up to `most_ms` between two searches, which are most of a seed's cost. They crowd
    /// round each step of a handoff, where a mistake shows for only milliseconds.
    pub async fn rest(&self, most_ms: u64) {
        let mut steps = self.handoff.subscribe();
        let eager = steps.borrow().is_some_and(|at| at.elapsed() < Duration::from_millis(40));
        let _ = timeout(self.network.millis(1..if eager { 15 } else { most_ms }), steps.changed())
            .await;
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
