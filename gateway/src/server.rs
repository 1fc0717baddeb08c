//! Starting and stopping a gateway.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use hexhail_protocol::{
    link::{
        quic::bind_udp,
        tls::{self, GATEWAY_NAME, NODE_NAME, NodeKeys, TlsError},
    },
    public::{ALPN, QuicEndpoint},
    ring::Addr,
};
use hexhail_ring::Router;
use tokio::time::{Instant, timeout_at};

use crate::{
    access, board, http,
    identity::{self, IdentityConfig, Provider},
    ping_log::{PingLog, PingLogConfig},
    shared::Shared,
    stream,
    tokens::KEY_BYTES_MIN,
};

/// For streams to end, and then as long again for HTTP calls.
const DRAIN: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct GatewayConfig {
    pub http: SocketAddr,
    pub quic: SocketAddr,
    /// Where clients reach the QUIC interface, if not where it is bound.
    pub advertise: Option<Addr>,
    pub tls: Option<PublicTls>,
    /// A proxy in front ends TLS, so plain HTTP may leave the machine.
    pub behind_proxy: bool,
    pub ping_log: PingLogConfig,
    pub token_key: Vec<u8>,
    pub identity: IdentityConfig,
    pub limits: crate::LimitsConfig,
    pub node_keys: NodeKeys,
    pub web: crate::WebConfig,
}

/// The operator's certificate chain and its key, for both HTTP and QUIC.
#[derive(Clone)]
pub struct PublicTls {
    pub cert_pem: String,
    pub key_pem: String,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "plain HTTP on {0} would carry tokens and positions in the clear: set gateway.tls_cert \
         and gateway.tls_key, or gateway.behind_proxy = true if a proxy ends TLS"
    )]
    PlainHttp(SocketAddr),
    #[error("the token key must have {KEY_BYTES_MIN} bytes or more, and it has {0}")]
    ShortKey(usize),
    #[error("identity.{0}")]
    Identity(String),
    #[error("ping_log.url: it must be like nats://HOST:PORT or tls://HOST:PORT")]
    PingLog,
    #[error("{of}: {cause}")]
    Tls { of: &'static str, cause: TlsError },
    #[error("cannot listen for {what} on {addr}: {cause}")]
    Listen { what: &'static str, addr: SocketAddr, cause: io::Error },
}

/// A running gateway. Dropping it stops all its tasks at once.
pub struct Gateway {
    shared: Arc<Shared>,
    http: http::Server,
    quic: quinn::Endpoint,
    http_addr: SocketAddr,
    quic_addr: SocketAddr,
}

impl Gateway {
    pub async fn start(config: GatewayConfig, router: Router) -> Result<Self, StartError> {
        config.check()?;
        let provider = Provider::new(&config.identity).map_err(StartError::Identity)?;
        let http_tls = config.tls.as_ref().map(|_| config.identity(b"http/1.1")).transpose()?;
        let quic_tls = config.identity(ALPN)?;
        if config.tls.is_none() && !config.node_keys.is_for_gateway() {
            tracing::warn!(
                "phones cannot tell this node.pem from a worker's: use `hexhail keys gateway`"
            );
        }

        let no_http = |cause| StartError::Listen { what: "HTTP", addr: config.http, cause };
        let no_quic = |cause| StartError::Listen { what: "QUIC", addr: config.quic, cause };
        let listener = http::listen(config.http).map_err(no_http)?;
        let http_addr = listener.local_addr().map_err(no_http)?;
        let socket = bind_udp(config.quic).map_err(no_quic)?;
        let quic_addr = socket.local_addr().map_err(no_quic)?;
        let quic = stream::quic::endpoint(socket, quic_tls, &config.token_key).map_err(no_quic)?;

        let way_in = config.quic_endpoint(quic_addr);
        let mut shared = Shared::new(router, &config.token_key, provider, way_in, config.limits);
        let log = PingLog::open(&config.ping_log, &shared.metrics).or(Err(StartError::PingLog))?;
        if let Some((log, publisher)) = log {
            shared.ping_log = Some(log);
            shared.spawn(publisher);
        }
        shared.web.config = config.web;
        let shared = Arc::new(shared);
        access::follow(&shared);
        shared.spawn(identity::follow_keys(Arc::clone(&shared)));
        shared.spawn(stream::follow_cluster(Arc::clone(&shared)));
        shared.spawn(crate::gather::run(Arc::clone(&shared)));
        shared.spawn(board::follow_store(Arc::clone(&shared)));
        shared.spawn(crate::holds::follow_unlocks(Arc::clone(&shared)));
        shared.spawn(stream::quic::accept(Arc::clone(&shared), quic.clone()));
        let http = http::Server::start(&shared, listener, http_tls);
        Ok(Self { shared, http, quic, http_addr, quic_addr })
    }

    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    pub fn quic_addr(&self) -> SocketAddr {
        self.quic_addr
    }

    /// Gives the console the demo's controls.
    pub fn show_demo(&self, demo: crate::Demo) {
        self.shared.web.demo.get_or_init(|| demo);
    }

    /// Fails `/readyz`, tells streams to reconnect elsewhere, and lets calls in flight finish.
    pub async fn stop(self) {
        let deadline = Instant::now() + DRAIN;
        self.shared.stopping.cancel();
        self.shared.switchboard.dismiss_all();
        self.shared.streams.close();
        let _ = timeout_at(deadline, self.shared.streams.wait()).await;
        self.http.drain(DRAIN).await;
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.shared.stopped.cancel();
        self.quic.close(0_u32.into(), b"stopped");
    }
}

impl GatewayConfig {
    fn check(&self) -> Result<(), StartError> {
        if self.token_key.len() < KEY_BYTES_MIN {
            return Err(StartError::ShortKey(self.token_key.len()));
        }
        let is_local = self.http.ip().to_canonical().is_loopback();
        let is_safe = is_local || self.tls.is_some() || self.behind_proxy;
        is_safe.then_some(()).ok_or(StartError::PlainHttp(self.http))
    }

    /// The operator's certificate, or else the node's. Early data stays off: it can be replayed.
    fn identity(&self, alpn: &[u8]) -> Result<rustls::ServerConfig, StartError> {
        let (of, cert, key) = match &self.tls {
            Some(tls) => ("gateway.tls_cert, gateway.tls_key", &tls.cert_pem, &tls.key_pem),
            None => ("the node's certificate", &self.node_keys.cert, &self.node_keys.key),
        };
        let build = || -> Result<_, TlsError> {
            let anyone = tls::server_builder()?.with_no_client_auth();
            Ok(anyone.with_single_cert(tls::chain(cert)?, tls::private_key(key)?)?)
        };
        let mut identity = build().map_err(|cause| StartError::Tls { of, cause })?;
        identity.alpn_protocols = vec![alpn.to_vec()];
        Ok(identity)
    }

    fn quic_endpoint(&self, bound: SocketAddr) -> QuicEndpoint {
        let advertised = self.advertise.as_ref().and_then(|addr| {
            let (host, port) = addr.as_str().rsplit_once(':')?;
            Some((host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
        });
        let (host, port) = advertised.unzip();
        // A client that reached HTTP has a working name for that address, and none for another.
        let elsewhere = !bound.ip().is_unspecified() && bound.ip() != self.http.ip();
        let name = if self.node_keys.is_for_gateway() { GATEWAY_NAME } else { NODE_NAME };
        QuicEndpoint {
            host: host.or_else(|| elsewhere.then(|| bound.ip().to_string())),
            port: port.unwrap_or(bound.port()),
            server_name: self.tls.is_none().then(|| name.to_owned()),
            ca: self.tls.is_none().then(|| self.node_keys.ca.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn config(http: &str) -> GatewayConfig {
        GatewayConfig {
            http: http.parse().unwrap(),
            quic: "127.0.0.1:4433".parse().unwrap(),
            advertise: None,
            tls: None,
            behind_proxy: false,
            ping_log: PingLogConfig::default(),
            token_key: vec![7; 32],
            identity: IdentityConfig::default(),
            node_keys: NodeKeys::generate().unwrap().0,
            limits: Default::default(),
            web: Default::default(),
        }
    }

    #[test]
    fn plain_http_leaves_the_machine_only_behind_a_proxy() {
        assert!(config("127.0.0.1:80").check().is_ok());
        assert_matches!(config("0.0.0.0:80").check(), Err(StartError::PlainHttp(_)));
        assert!(GatewayConfig { behind_proxy: true, ..config("0.0.0.0:80") }.check().is_ok());
    }

    #[test]
    fn a_certificate_with_the_wrong_key_is_refused_naming_the_settings() {
        let mut config = config("127.0.0.1:80");
        let key_pem = NodeKeys::generate().unwrap().0.key;
        config.tls = Some(PublicTls { cert_pem: config.node_keys.cert.clone(), key_pem });
        assert!(config.identity(ALPN).unwrap_err().to_string().starts_with("gateway.tls_cert"));
    }

    #[test]
    fn clients_are_sent_to_the_advertised_address() {
        let mut config = config("127.0.0.1:80");
        let plain = config.quic_endpoint(config.quic);
        assert_eq!((plain.host, plain.port), (None, 4433));
        assert_eq!(plain.ca.as_ref(), Some(&config.node_keys.ca));
        config.advertise = Some("[2001:db8::1]:443".parse().unwrap());
        let advertised = config.quic_endpoint(config.quic);
        assert_eq!((advertised.host.as_deref(), advertised.port), (Some("2001:db8::1"), 443));
    }
}
