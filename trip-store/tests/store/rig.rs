//! A store on a network inside the process, with a clock that a test can move on.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use hexhail_dispatch::fare;
use hexhail_protocol::{
    Code, Name, Point, Problem, Span, Timestamp,
    fare::Multiplier,
    link::{Call, Exchange, Handlers, Host, LinkError, Node},
    ring::Addr,
    settings::{Edition, Settings},
    store::StoreReply,
    trip::*,
};
use hexhail_ring::StoreClient;
use hexhail_trip_store::*;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

/// Long enough that nothing expires unless a test moves the clock.
pub const TTL: Span = Span::from_secs(600);
pub const PATIENCE: Patience =
    Patience { offer_ttl: TTL, max_offers: 3, queue_for: Span::from_secs(3600) };
pub const START: i64 = 1_800_000_000_000;

pub fn text<T: std::str::FromStr<Err: Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn rider(id: &str) -> Actor {
    Actor::Rider(text(id))
}

pub fn driver(id: &str) -> Actor {
    Actor::Driver(text(id))
}

pub fn ops() -> Actor {
    Actor::Ops(text("desk"))
}

pub fn code<T: Debug>(outcome: Result<T, Problem>) -> Code {
    outcome.unwrap_err().code
}

/// An empty back end, and what must be kept for it to exist.
pub struct Site {
    pub backend: Backend,
    _dir: Option<TempDir>,
    pub server: Option<Arc<ScratchPostgres>>,
}

impl Site {
    pub fn at(backend: Backend) -> Self {
        Self { backend, _dir: None, server: None }
    }

    pub fn memory() -> Self {
        Self::at(Backend::Memory(MemoryDisk::default()))
    }

    pub fn sled() -> Self {
        let dir = TempDir::new().unwrap();
        Self { backend: Backend::Sled(dir.path().join("store")), _dir: Some(dir), server: None }
    }

    pub fn postgres() -> Self {
        // Tests that overlap share a server, and the last of them stops it.
        static SHARED: Mutex<Weak<ScratchPostgres>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let server = shared.upgrade().unwrap_or_else(|| ScratchPostgres::start().unwrap().into());
        *shared = Arc::downgrade(&server);
        let backend = Backend::Postgres(vec![ShardConfig::only(server.create_database().unwrap())]);
        Self { backend, _dir: None, server: Some(server) }
    }

    pub fn url(&self) -> &str {
        let Backend::Postgres(shards) = &self.backend else { panic!("this is no database") };
        &shards[0].database
    }

    pub fn sql(&self, sql: &str) -> std::io::Result<String> {
        self.server.as_ref().unwrap().sql(self.url(), sql)
    }

    pub fn another(&self) -> Self {
        match self.backend {
            Backend::Memory(_) | Backend::Shared(_) => Self::memory(),
            Backend::Sled(_) => Self::sled(),
            Backend::Postgres(_) => Self::postgres(),
        }
    }
}

pub struct World {
    started: Instant,
    skipped_ms: AtomicU64,
    serving: Mutex<BTreeMap<Addr, (Arc<Handlers>, CancellationToken)>>,
}

struct Process {
    world: Arc<World>,
    addr: Addr,
    killed: CancellationToken,
}

impl Host for Process {
    fn now(&self) -> Timestamp {
        let skipped = Span::from_ms(self.world.skipped_ms.load(Relaxed));
        Timestamp::from_ms(START + self.world.started.elapsed().as_millis() as i64) + skipped
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(self.killed.clone().run_until_cancelled_owned(task));
    }

    fn exchange<'a>(&'a self, to: &'a Addr, request: Vec<u8>) -> Exchange<'a> {
        let peer = self.world.serving.lock().get(to).cloned();
        Box::pin(async move {
            let (handlers, killed) = peer.ok_or(LinkError::broken("nobody is there"))?;
            killed.run_until_cancelled(handlers.answer(&request)).await.ok_or(LinkError::Timeout)
        })
    }

    fn serve(&self, handlers: Handlers) {
        let served = (Arc::new(handlers), self.killed.clone());
        self.world.serving.lock().insert(self.addr.clone(), served);
    }
}

pub struct Rig {
    pub site: Site,
    pub node: Node,
    /// For the stores that are launched from now on.
    pub outside: Mutex<Outside>,
    world: Arc<World>,
    client: StoreClient,
    stores: Mutex<BTreeMap<Addr, (Store, CancellationToken)>>,
    edition: Edition,
    drawn: AtomicU64,
}

/// Runs `test` on a fresh store, which must be sound afterwards.
pub async fn run(site: Site, test: impl AsyncFnOnce(&Rig)) {
    let rig = Rig::start(site).await;
    test(&rig).await;
    rig.assert_sound().await;
    if let Backend::Sled(dir) = &rig.site.backend {
        assert_eq!(dir.join("blobs").read_dir().unwrap().count(), 0, "blobs are never synced");
    }
    rig.stop("a:1").await;
}

impl Rig {
    pub fn new(site: Site) -> Self {
        let (skipped_ms, serving) = Default::default();
        let world = Arc::new(World { started: Instant::now(), skipped_ms, serving });
        let (addr, killed) = (text("test:1"), CancellationToken::new());
        let node = Node::new(Arc::new(Process { world: Arc::clone(&world), addr, killed }));
        let client = StoreClient::new(node.clone(), vec![text("a:1"), text("b:1")]);
        let edition = Edition::new(Settings::default(), None, node.now());
        Self {
            site,
            node,
            outside: Mutex::default(),
            world,
            client,
            stores: Mutex::default(),
            edition,
            drawn: 1.into(),
        }
    }

    pub async fn start(site: Site) -> Self {
        let rig = Self::new(site);
        rig.launch("a:1", &rig.site.backend).await.unwrap();
        rig
    }

    pub async fn launch(&self, addr: &str, backend: &Backend) -> Result<(), StoreError> {
        let (addr, killed): (Addr, _) = (text(addr), CancellationToken::new());
        let process =
            Process { world: self.world.clone(), addr: addr.clone(), killed: killed.clone() };
        let (advertise, backend, seed) = (addr.clone(), backend.clone(), Settings::default());
        let config = StoreConfig {
            advertise,
            backend,
            seed,
            check: |_| Ok(()),
            outside: self.outside.lock().clone(),
        };
        let store = Store::start(Node::new(Arc::new(process)), config).await?;
        self.stores.lock().insert(addr, (store, killed));
        Ok(())
    }

    /// Ends a store's tasks wherever they are.
    pub fn kill(&self, addr: &str) {
        self.world.serving.lock().remove(addr);
        self.stores.lock().remove(addr).unwrap().1.cancel();
    }

    pub async fn stop(&self, addr: &str) {
        let (store, killed) = self.stores.lock().remove(addr).unwrap();
        store.stop().await;
        self.world.serving.lock().remove(addr);
        killed.cancel();
    }

    pub async fn crash_and_restart(&self) {
        self.kill("a:1");
        // The folder is free once the dead store's thread has noticed.
        while let Err(error) = self.launch("a:1", &self.site.backend).await {
            assert!(matches!(error, StoreError::InUse(_)), "{error}");
            sleep(Duration::from_millis(5)).await;
        }
    }

    pub fn skip(&self, span: Span) {
        self.world.skipped_ms.fetch_add(span.ms(), Relaxed);
    }

    pub async fn contents(&self) -> Contents {
        match Contents::of(&self.site.backend).await {
            Err(StoreError::InUse(dir)) => {
                Contents::of_running(self.node.clone(), running_at(&dir).unwrap()).await
            }
            opened => opened,
        }
        .unwrap()
    }

    pub async fn assert_sound(&self) -> Counts {
        let report = check(self.contents().await).await.unwrap();
        assert_eq!(report.faults, [""; 0]);
        report.records
    }

    /// Keeps trying while the store is down.
    pub async fn call<C, T>(&self, call: C) -> Result<T, Problem>
    where
        C: StoreCall + Call<Reply = StoreReply<T>>,
    {
        let (scope, give_up) = (call.scope(), Instant::now() + Duration::from_secs(60));
        loop {
            match self.client.call(&scope, &call).await {
                Err(problem) if problem.code == Code::Unavailable && Instant::now() < give_up => {}
                outcome => return outcome,
            }
        }
    }

    pub fn draw(&self) -> u128 {
        self.drawn.fetch_add(1, Relaxed).into()
    }

    /// A quote that is not yet saved. `rider` may be `NAME@MARKET`.
    pub fn price(&self, rider: &str) -> Quote {
        let (rider, market) = rider.split_once('@').unwrap_or((rider, "default"));
        let (market, product) = (text::<Name>(market), text("standard"));
        Quote {
            tariff: fare::tariff(&self.edition, &market, &product, Multiplier::ONE),
            id: QuoteId::new(market, self.node.now() + TTL, self.draw()),
            rider: text(rider),
            pickup: Point::new(52.52, 13.405).unwrap(),
            dropoff: Point::new(52.5612345, 13.4054321).unwrap(),
            product,
            tags: vec![text("wheelchair")],
            amount: 1150,
            estimate_m: 5000,
            estimate_s: 600,
            estimate_quality: EstimateQuality::Rough,
            pickup_eta_s: Some(90),
            self_service: false,
        }
    }

    /// Saves `quote`, and gives the call that confirms it.
    pub async fn save(&self, quote: Quote) -> Confirm {
        let confirm = Confirm {
            rider: quote.rider.clone(),
            key: text(&format!("key {}", quote.id)),
            quote: quote.id.clone(),
            payment_method: Some(text("card")),
            trip: TripId::new(quote.id.market().clone(), self.node.now(), self.draw()),
            patience: PATIENCE,
            queue_max: 100_000,
        };
        self.call(SaveQuote(quote.into())).await.unwrap();
        confirm
    }

    pub async fn request(&self, rider: &str) -> Arc<Trip> {
        self.call(self.save(self.price(rider)).await).await.unwrap()
    }

    pub async fn driver(&self, trip: &Trip, id: &str) -> DriverState {
        self.call(GetDriver { market: trip.id.market().clone(), driver: text(id) }).await.unwrap()
    }

    pub async fn claim(&self, trip: &Trip, id: &str) -> Claim {
        let driver_version = self.driver(trip, id).await.record.version;
        let (claim, deadline) = (ClaimId(u64::MAX - self.draw() as u64), self.node.now() + TTL * 2);
        Claim { id: claim, driver: text(id), driver_version, deadline, epoch: 1 }
    }

    pub async fn offering(&self, trip: &Trip, id: &str) -> WriteOffer {
        let offer = OfferId::new(trip.id.market().clone(), self.node.now(), self.draw());
        let (claim, trip_version) = (self.claim(trip, id).await, trip.version);
        WriteOffer { offer, trip: trip.id.clone(), trip_version, claim, epoch: 1, eta_s: Some(60) }
    }

    /// Opens an offer, and gives the call that accepts it.
    pub async fn offer(&self, trip: &Trip, id: &str) -> Accept {
        let attempt = self.call(self.offering(trip, id).await).await.unwrap();
        assert_eq!(attempt.unmet, None);
        Accept { offer: attempt.offer.unwrap().id.clone(), driver: text(id) }
    }

    pub async fn pair(&self, trip: &Trip, id: &str) -> Arc<Trip> {
        self.call(self.offer(trip, id).await).await.unwrap().trip
    }

    pub async fn step(&self, trip: &Trip, actor: Actor, step: Step) -> Result<Arc<Trip>, Problem> {
        self.call(TakeStep { trip: trip.id.clone(), actor, step }).await
    }

    pub async fn cancel(&self, trip: &Trip, actor: Actor) -> Result<Arc<Trip>, Problem> {
        self.call(Cancel { trip: trip.id.clone(), actor, reason: Some("changed plans".into()) })
            .await
    }

    /// A whole ride.
    pub async fn ride(&self, rider: &str, id: &str) -> Arc<Trip> {
        let mut trip = self.pair(&*self.request(rider).await, id).await;
        for step in [Step::Arriving, Step::Arrived, Step::Start, Step::Complete] {
            trip = self.step(&trip, driver(id), step).await.unwrap();
        }
        trip
    }

    pub async fn reread(&self, trip: &Trip) -> Arc<Trip> {
        self.call(GetTrip { trip: trip.id.clone(), actor: ops() }).await.unwrap()
    }

    pub async fn events(&self) -> Vec<Arc<Event>> {
        self.call(ListEvents { market: text("default"), after: 0, limit: PAGE_MAX }).await.unwrap()
    }

    pub async fn name(&self, of: Person, name: &str) -> Result<(), Problem> {
        let (vehicle, description) = (Some("grey van".into()), Some("d".repeat(TEXT_BYTES_MAX)));
        let picture_url = Some("https://pictures.example/1.png".into());
        let profile = Arc::new(Profile { name: name.into(), vehicle, description, picture_url });
        self.call(SaveProfile { of, profile }).await
    }
}
