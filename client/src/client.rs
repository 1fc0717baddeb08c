//! A caller's token and gateways, and the one path that every HTTP call takes.

use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use hexhail_protocol::link::tls;
use reqwest::{Method, RequestBuilder};
use rustls::ClientConfig;
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};

use crate::{
    Error,
    error::{bad_tls, root_cause},
    gateway::{Answer, Gateway},
    quic::Endpoints,
};

/// Phones that may be connecting at once. Thousands in one process would share its CPU until every
/// handshake timed out, and then all begin again.
const HANDSHAKES_MAX: usize = 16;

/// One caller of one cluster. Clones are cheap, and share the token and the connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) token: watch::Sender<Arc<str>>,
    /// The gateway to try first.
    turn: Arc<AtomicUsize>,
    http: reqwest::Client,
}

/// What every caller made from one [`Builder`] shares.
pub(crate) struct Cluster {
    gateways: Vec<Arc<Gateway>>,
    ca: Option<String>,
    /// Made on first use, because reading the system's roots is slow.
    tls: OnceLock<Result<Arc<ClientConfig>, Error>>,
    callers: AtomicUsize,
    pub endpoints: Endpoints,
    pub handshakes: Semaphore,
    pub timeout: Duration,
    pub connect_timeout: Duration,
}

/// The options of a [`Client`].
pub struct Builder {
    urls: Vec<String>,
    token: String,
    ca: Option<String>,
    timeout: Duration,
    connect_timeout: Duration,
    quic_sockets: usize,
}

impl Builder {
    /// Adds a gateway of the same cluster, to turn to when another fails.
    pub fn gateway(mut self, url: &str) -> Self {
        self.urls.push(url.to_owned());
        self
    }

    /// Trusts these PEM certificates besides the system's.
    pub fn ca_pem(self, pem: &str) -> Self {
        Self { ca: Some(pem.to_owned()), ..self }
    }

    /// How long one gateway gets to answer an HTTP call, and a feed call gets in all. 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long one gateway gets to accept a connection. 3 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// How many UDP sockets all QUIC connections share. 1.
    pub fn quic_sockets(self, quic_sockets: usize) -> Self {
        Self { quic_sockets, ..self }
    }

    /// Checks the options. Nothing is connected until the first call.
    pub fn build(self) -> Result<Client, Error> {
        let gateways =
            self.urls.iter().enumerate().map(|(index, url)| Gateway::new(index, url).map(Arc::new));
        let cluster = Arc::new(Cluster {
            gateways: gateways.collect::<Result<_, Error>>()?,
            ca: self.ca,
            tls: OnceLock::new(),
            callers: AtomicUsize::new(1),
            endpoints: Endpoints::new(self.quic_sockets),
            handshakes: Semaphore::new(HANDSHAKES_MAX),
            timeout: self.timeout,
            connect_timeout: self.connect_timeout,
        });
        if cluster.ca.is_some() {
            cluster.tls()?;
        }
        let (http, token) = (cluster.http()?, watch::Sender::new(self.token.trim().into()));
        Ok(Client { cluster, token, turn: Arc::default(), http })
    }
}

impl Cluster {
    /// Trusts the system's roots and the caller's own.
    pub fn tls(&self) -> Result<Arc<ClientConfig>, Error> {
        let make = || tls::outward(true, self.ca.as_deref());
        self.tls.get_or_init(|| make().map(Arc::new).map_err(bad_tls)).clone()
    }

    fn http(&self) -> Result<reqwest::Client, Error> {
        let tls = if self.gateways.iter().any(|gateway| gateway.is_secure()) {
            ClientConfig::clone(&*self.tls()?)
        } else {
            tls::outward(false, None).map_err(bad_tls)?
        };
        let mut http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            .timeout(self.timeout)
            .connect_timeout(self.connect_timeout);
        // A proxy would reach its own loopback, and see the token on the way.
        if self.gateways.iter().any(|gateway| gateway.is_loopback()) {
            http = http.no_proxy();
        }
        http.build().map_err(|error| Error::Setup(root_cause(&error)))
    }
}

impl Client {
    /// A caller of the gateway at `url`, such as `http://127.0.0.1:8080`.
    pub fn new(url: &str, token: &str) -> Result<Self, Error> {
        Self::builder(url, token).build()
    }

    pub fn builder(url: &str, token: &str) -> Builder {
        Builder {
            urls: vec![url.to_owned()],
            token: token.to_owned(),
            ca: None,
            timeout: Duration::from_secs(10),
            connect_timeout: Duration::from_secs(3),
            quic_sockets: 1,
        }
    }

    /// Another caller, who shares this one's sockets. Callers take turns at the gateways.
    pub fn with_token(&self, token: &str) -> Self {
        let turn = self.cluster.callers.fetch_add(1, Relaxed) % self.cluster.gateways.len();
        let (token, turn) = (watch::Sender::new(token.trim().into()), Arc::new(turn.into()));
        Self { token, turn, ..self.clone() }
    }

    /// The same caller, on HTTP connections that nobody else uses.
    pub fn with_own_connection(&self) -> Result<Self, Error> {
        Ok(Self { http: self.cluster.http()?, ..self.clone() })
    }

    /// Gives this client, its clones and their open feeds and streams a later token of the same
    /// caller.
    pub fn renew_token(&self, token: &str) {
        self.token.send_replace(token.trim().into());
    }

    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        &self.cluster.gateways[self.turn.load(Relaxed)]
    }

    /// Turns to the next gateway, unless another call that `failed` let down has done so already.
    pub(crate) fn turn_from(&self, failed: &Gateway) {
        let next = (failed.index + 1) % self.cluster.gateways.len();
        let _ = self.turn.compare_exchange(failed.index, next, Relaxed, Relaxed);
    }

    /// Gives each gateway one try, until one can serve. Every call of the API is safe to repeat.
    pub(crate) async fn at_any_gateway<'a, T, F: Future<Output = Result<T, Error>>>(
        &'a self,
        attempt: impl Fn(&'a Arc<Gateway>) -> F,
    ) -> Result<T, Error> {
        let gateways = &self.cluster.gateways;
        let (first, mut tries) = (self.gateway().index, 0);
        loop {
            let gateway = &gateways[(first + tries) % gateways.len()];
            let outcome = attempt(gateway).await;
            if !outcome.as_ref().is_err_and(Error::is_outage) {
                return outcome;
            }
            self.turn_from(gateway);
            tries += 1;
            if tries == gateways.len() {
                return outcome;
            }
        }
    }

    /// One HTTP call. `fill` adds its query, headers and body.
    pub(crate) async fn call(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer<'_>, Error> {
        self.at_any_gateway(|gateway| self.call_at(gateway, method.clone(), path, &fill)).await
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.call(Method::GET, path, |request| request).await?.json()
    }

    pub(crate) async fn call_at<'a>(
        &self,
        gateway: &'a Gateway,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Answer<'a>, Error> {
        gateway.fetch(fill(self.request(gateway, method, path))).await
    }

    pub(crate) fn request(&self, gateway: &Gateway, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, gateway.url_of(path)).bearer_auth(self.token())
    }

    pub(crate) fn token(&self) -> Arc<str> {
        Arc::clone(&self.token.borrow())
    }
}

/// Leaves out the token.
impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("gateway", &self.gateway().name()).finish_non_exhaustive()
    }
}
