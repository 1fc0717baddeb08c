//! Fetching travel times: from an OSRM server, or from a road graph on another thread.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::future::join_all;
use hexhail_dispatch::{Estimate, Leg, Mode, Router};
use hexhail_protocol::{
    Code, Name, Point, Problem, Span, Timestamp,
    aside::aside,
    link::tls,
    settings::{Settings, marketplace::Routing},
};
use tokio::sync::{Mutex, OnceCell, Semaphore};

/// Quotes that may wait for the graph or the server at once.
const ROUTES_WAITING_MAX: usize = 512;
/// A round takes the graph for this many legs at a time, so that quotes get their turn.
const LEGS_PER_TURN: usize = 512;
/// Even straight lines and cached times take milliseconds for more legs than this.
const HEAVY_LEGS: usize = 2048;
const BODY_BYTES_MAX: usize = 4 << 20;

/// Markets without routing of their own share the cluster's graph and cache.
#[derive(Default)]
pub(super) struct Travels {
    shared: Arc<Travel>,
    own: BTreeMap<Name, Arc<Travel>>,
}

impl Travels {
    pub fn configure(&mut self, settings: &Settings) {
        let renew = |old: Option<&Arc<Travel>>, settings: &Routing| {
            let same = old.filter(|old| old.settings == *settings).cloned();
            same.unwrap_or_else(|| {
                Arc::new(Travel { settings: settings.clone(), ..Travel::default() })
            })
        };
        let own = settings.markets.iter().filter_map(|market| {
            Some((market.name.clone(), renew(self.own.get(&market.name), market.routing.as_ref()?)))
        });
        *self = Self { own: own.collect(), shared: renew(Some(&self.shared), &settings.routing) };
    }

    pub fn of(&self, market: &Name) -> Arc<Travel> {
        Arc::clone(self.own.get(market).unwrap_or(&self.shared))
    }
}

pub(super) struct Travel {
    settings: Routing,
    /// Made when first needed, like the next.
    router: OnceCell<Arc<Mutex<Router>>>,
    http: OnceCell<Option<reqwest::Client>>,
    routes_waiting: Semaphore,
    fallback: AtomicBool,
}

impl Default for Travel {
    fn default() -> Self {
        let (settings, router, http, fallback) = Default::default();
        Self {
            settings,
            router,
            http,
            routes_waiting: Semaphore::new(ROUTES_WAITING_MAX),
            fallback,
        }
    }
}

impl Travel {
    pub fn is_falling_back(&self) -> bool {
        self.fallback.load(Relaxed)
    }

    /// Whether the nearest car may not be the quickest.
    pub fn knows_roads(&self) -> bool {
        self.has_graph() || self.settings.osrm_url.is_some()
    }

    fn has_graph(&self) -> bool {
        self.settings.roads.is_some()
    }

    async fn with<T: Send + 'static>(
        &self,
        heavy: bool,
        work: impl FnOnce(&mut Router) -> T + Send + 'static,
    ) -> T {
        let read = async || {
            let settings = self.settings.clone();
            let router = aside(self.has_graph(), move || Router::new("routing", &settings)).await;
            Arc::new(Mutex::new(router.expect("the store takes no roads that cannot be read")))
        };
        let mut router = Arc::clone(self.router.get_or_init(read).await).lock_owned().await;
        let (done, mode) = aside(heavy, move || (work(&mut router), router.mode())).await;
        match (self.fallback.swap(mode == Mode::Fallback, Relaxed), mode == Mode::Fallback) {
            (false, true) => tracing::warn!("the routing server fails; using straight lines"),
            (true, false) => tracing::info!("the routing server answers again"),
            _ => {}
        }
        done
    }

    /// Each leg's time, or `None` if it is beyond its limit.
    pub async fn pickups(&self, legs: &[Leg], now: Timestamp) -> Vec<Option<Span>> {
        let mut times = Vec::with_capacity(legs.len());
        for legs in legs.chunks(if self.has_graph() { LEGS_PER_TURN } else { usize::MAX }) {
            let (heavy, legs) = (legs.len() > HEAVY_LEGS, legs.to_vec());
            let lookup = self.with(heavy || self.has_graph(), move |r| r.pickups(&legs, now)).await;
            let bodies = join_all(lookup.urls().map(|url| self.fetch(url))).await;
            let heavy = bodies.len() > 1;
            times.extend(self.with(heavy, move |r| r.finish_pickups(lookup, &bodies, now)).await);
        }
        times
    }

    pub async fn route(&self, from: Point, to: Point, now: Timestamp) -> Result<Estimate, Problem> {
        let crowded = |_| Code::Overloaded.because("too many quotes are waiting for a route");
        let _place = self.routes_waiting.try_acquire().map_err(crowded)?;
        let lookup = self.with(self.has_graph(), move |router| router.route(from, to, now)).await;
        let body = match lookup.url() {
            Some(url) => self.fetch(url).await,
            None => None,
        };
        self.with(false, move |router| router.finish_route(lookup, body.as_deref(), now)).await
    }

    /// The body, whatever the status. Errors are not logged, since they quote the coordinates.
    async fn fetch(&self, url: &str) -> Option<Vec<u8>> {
        let connect = async || {
            let secure = url.starts_with("https:");
            // Reading the system's certificates takes a while.
            let client = aside(secure, move || http_client(secure)).await;
            client
                .inspect_err(|error| tracing::error!("cannot call the routing server: {error}"))
                .ok()
        };
        let request = self.http.get_or_init(connect).await.as_ref()?.get(url);
        let mut response = request.timeout(self.settings.timeout.duration()).send().await.ok()?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.ok()? {
            (body.len() + chunk.len() <= BODY_BYTES_MAX).then(|| body.extend_from_slice(&chunk))?;
        }
        Some(body)
    }
}

fn http_client(secure: bool) -> Result<reqwest::Client, Box<dyn std::error::Error + Send + Sync>> {
    let client = reqwest::Client::builder().tls_backend_preconfigured(tls::outward(secure, None)?);
    // Riders' coordinates go to the server that the settings name, and nowhere else.
    Ok(client.no_proxy().redirect(reqwest::redirect::Policy::none()).build()?)
}
