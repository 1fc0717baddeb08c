//! What every interface of one gateway has in common.

use std::{future::poll_fn, pin::pin, sync::Arc};

use hexhail_geo_index::Atlas;
use hexhail_protocol::{
    Code, Problem, Timestamp, link::Call, marketplace::OwnedCall, public::QuicEndpoint,
    settings::Edition, store::StoreReply, trip::StoreCall,
};
use hexhail_ring::Router;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    Tokens,
    access::Restrictions,
    alias::AliasKey,
    board::Board,
    gather::Gatherer,
    hush::Hush,
    identity::Provider,
    limits::{Limits, LimitsConfig},
    metrics::Metrics,
    rate::RiderRates,
    searches::Searches,
    stream::Switchboard,
    tracker::LinkKey,
    turns::Turns,
};

/// Ops calls whose audit entries the store does not have yet.
const UNSAVED_AUDITS_MAX: usize = 4096;

pub struct Shared {
    pub router: Router,
    pub tokens: Tokens,
    pub provider: Option<Provider>,
    pub restrictions: Restrictions,
    pub link_key: LinkKey,
    pub alias_key: AliasKey,
    pub rider_rates: Mutex<RiderRates>,
    pub quote_rates: Mutex<RiderRates>,
    pub search_rates: Mutex<RiderRates>,
    pub board: Arc<Board>,
    pub searches: Searches,
    pub holds: crate::holds::Local,
    pub switchboard: Switchboard,
    pub gatherer: Gatherer,
    pub metrics: Metrics,
    pub ping_log: Option<crate::ping_log::PingLog>,
    pub web: crate::web::Web,
    pub quic: QuicEndpoint,
    pub limits: Limits,
    pub turns: Turns,
    pub audit_room: Arc<Semaphore>,
    /// The open streams, which a stopping gateway waits for.
    pub streams: TaskTracker,
    /// Cancelled when the gateway begins to drain.
    pub stopping: CancellationToken,
    /// Cancelled when its tasks must end at once.
    pub stopped: CancellationToken,
    /// The async lock makes callers share one build.
    atlas: tokio::sync::Mutex<Option<(Arc<Edition>, Arc<Atlas>)>>,
}

impl Shared {
    pub fn new(
        router: Router,
        token_key: &[u8],
        provider: Option<Provider>,
        quic: QuicEndpoint,
        limits: LimitsConfig,
    ) -> Self {
        Self {
            router,
            tokens: Tokens::new(token_key),
            provider,
            restrictions: Restrictions::default(),
            link_key: LinkKey::derive(token_key),
            alias_key: AliasKey::derive(token_key),
            rider_rates: Mutex::default(),
            quote_rates: Mutex::default(),
            search_rates: Mutex::default(),
            board: Arc::default(),
            searches: Searches::default(),
            holds: Default::default(),
            switchboard: Switchboard::default(),
            gatherer: Gatherer::default(),
            metrics: Metrics::new(),
            ping_log: None,
            web: Default::default(),
            quic,
            limits: Limits::new(limits),
            turns: Turns::default(),
            audit_room: Arc::new(Semaphore::new(UNSAVED_AUDITS_MAX)),
            streams: TaskTracker::new(),
            stopping: CancellationToken::new(),
            stopped: CancellationToken::new(),
            atlas: Default::default(),
        }
    }

    pub fn now(&self) -> Timestamp {
        self.router.cluster().node().now()
    }

    pub fn edition(&self) -> Result<Arc<Edition>, Problem> {
        self.router.cluster().edition().ok_or_else(|| {
            Code::Unavailable.because("this gateway has not yet loaded the settings from the store")
        })
    }

    /// The settings, with their markets' areas.
    pub async fn atlas(&self) -> Result<(Arc<Edition>, Arc<Atlas>), Problem> {
        let mut built = self.atlas.lock().await;
        let edition = self.edition()?;
        if let Some(current) = built.as_ref().filter(|(of, _)| Arc::ptr_eq(of, &edition)) {
            return Ok(current.clone());
        }
        let build = move || Atlas::new(&edition.settings).map(|atlas| (edition, Arc::new(atlas)));
        let current = tokio::task::spawn_blocking(build).await;
        let current = current.map_err(|error| Code::Unavailable.because(error))?;
        Ok(built.insert(current.map_err(|bad| Code::Unavailable.because(bad))?).clone())
    }

    pub async fn store<C, T>(&self, call: &C) -> Result<T, Problem>
    where
        C: StoreCall + Call<Reply = StoreReply<T>>,
    {
        self.router.cluster().store().call(&call.scope(), call).await
    }

    pub async fn owner<C, T>(&self, call: &C) -> Result<T, Problem>
    where
        C: OwnedCall<Answer = Result<T, Problem>>,
    {
        self.router.ask_owner(call.market(), call.key(), call).await?.1
    }

    pub fn require_running(&self) -> Result<(), Problem> {
        if self.stopping.is_cancelled() {
            return Err(Code::Unavailable.because("this gateway is stopping"));
        }
        Ok(())
    }

    /// `task`, cut short when the gateway stops.
    pub fn until_stopped<F: Future>(&self, task: F) -> impl Future<Output = ()> + use<F> {
        // Each poll locks the token, so tasks must not share one.
        let stopped = self.stopped.child_token();
        // Boxed, or each future that wraps it would hold a copy of its whole size.
        let task = Box::pin(task);
        async move {
            let (mut stopped, mut hush) = (pin!(stopped.cancelled()), Hush::default());
            tokio::select! {
                biased;
                () = poll_fn(|context| hush.poll(context, |it| stopped.as_mut().poll(it))) => {}
                _ = task => {}
            }
        }
    }

    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        tokio::spawn(self.until_stopped(task));
    }
}
