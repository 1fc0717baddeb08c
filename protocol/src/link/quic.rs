//! The real [`Host`]: QUIC with mutual TLS, and one connection to each peer that it calls.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{
    FutureExt,
    future::{self, BoxFuture, select_all},
};
use parking_lot::Mutex;
use quinn::{
    Connection, ConnectionError, Endpoint, EndpointConfig, MtuDiscoveryConfig, TransportConfig,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Exchange, Handlers, Host, LinkError, Node,
    exchange::{self, Line},
    tls::{NODE_NAME, NodeKeys},
};
use crate::{Timestamp, ring::Addr};

/// Large messages that one peer may be sending at once.
const STREAMS_MAX: u32 = 256;
/// Where the path has jumbo frames, as loopback does, packets this large cost far less by the byte.
/// quinn hands the kernel ten at once, and those must fit in 64 KiB.
const PACKET_BYTES_MAX: u16 = 6400;
/// Unread bytes that one peer may have us hold.
const WINDOW_BYTES: u32 = 16 << 20;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// Also the longest that one call waits for a connection.
const TRY_EVERY: Duration = Duration::from_secs(1);
const TRIES: u32 = 3;
/// quinn notices a dead peer only by this, so calls have deadlines of their own.
const IDLE_TIMEOUT_MS: u32 = 3000;

/// A UDP socket with room for bursts. The kernel may grant less than is asked.
pub fn bind_udp(addr: SocketAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind(addr)?;
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    options.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket)
}

/// An endpoint that takes large packets.
pub fn roomy(mut config: EndpointConfig) -> EndpointConfig {
    config.max_udp_payload_size(PACKET_BYTES_MAX).expect("it is within QUIC's range");
    config
}

/// Finds out whether the path and the peer take large packets.
pub fn large_packets() -> Option<MtuDiscoveryConfig> {
    let mut discovery = MtuDiscoveryConfig::default();
    discovery.upper_bound(PACKET_BYTES_MAX);
    Some(discovery)
}

/// An endpoint whose resets stay valid across restarts, so that the peers of a killed process are
/// told so by its successor, and need not wait for a timeout.
pub fn endpoint_config(secret: &[u8], addr: SocketAddr) -> EndpointConfig {
    use ring::hmac::{HMAC_SHA256, Key, sign};
    let derived = sign(&Key::new(HMAC_SHA256, secret), format!("reset {addr}").as_bytes());
    let mut config = EndpointConfig::new(Arc::new(Key::new(HMAC_SHA256, derived.as_ref())));
    let ids = u64::from(addr.port());
    config.cid_generator(move || Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(ids)));
    roomy(config)
}

/// One role's endpoint and tasks. Dropping it stops them all, as a crash would.
pub struct QuicHost(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    /// Put to use by `serve`, so that a node that only calls takes no connections.
    server: quinn::ServerConfig,
    runtime: Handle,
    stopped: CancellationToken,
    peers: Mutex<HashMap<Addr, Dial>>,
}

/// One attempt to reach a peer, which all its callers share.
type Dial = future::Shared<BoxFuture<'static, Result<Arc<Line>, LinkError>>>;

impl QuicHost {
    /// Binds `listen` on the current runtime, which will run all of the role's tasks.
    pub fn bind(listen: SocketAddr, keys: &NodeKeys) -> io::Result<Self> {
        let transport = Arc::new(transport());
        let server = keys.server().map_err(io::Error::other)?;
        let server = QuicServerConfig::try_from(server).map_err(io::Error::other)?;
        let mut server = quinn::ServerConfig::with_crypto(Arc::new(server));
        server.transport_config(Arc::clone(&transport));
        let client = keys.client().map_err(io::Error::other)?;
        let client = QuicClientConfig::try_from(client).map_err(io::Error::other)?;
        let mut client = quinn::ClientConfig::new(Arc::new(client));
        client.transport_config(transport);

        let socket = bind_udp(listen)?;
        let mut config = endpoint_config(keys.key.as_bytes(), socket.local_addr()?);
        // After a restart every peer needs its reset at once, and the default allows 50 a second.
        config.min_reset_interval(Duration::ZERO);
        let runtime = Arc::new(quinn::TokioRuntime);
        let mut endpoint = Endpoint::new(config, None, socket, runtime)?;
        endpoint.set_default_client_config(client);
        let (runtime, stopped) = (Handle::current(), CancellationToken::new());
        Ok(Self(Arc::new(Shared { endpoint, server, runtime, stopped, peers: Mutex::default() })))
    }

    pub fn node(&self) -> Node {
        Node::new(self.0.clone())
    }

    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.0.endpoint.local_addr()
    }
}

impl Drop for QuicHost {
    fn drop(&mut self) {
        self.0.stopped.cancel();
        self.0.endpoint.close(0_u32.into(), b"stopped");
    }
}

fn transport() -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(0_u32.into())
        .max_concurrent_uni_streams(STREAMS_MAX.into())
        .mtu_discovery_config(large_packets())
        .datagram_receive_buffer_size(None)
        .stream_receive_window((WINDOW_BYTES / 4).into())
        .receive_window(WINDOW_BYTES.into())
        .send_window(WINDOW_BYTES.into())
        // The default of 333 ms makes one lost handshake packet cost a second.
        .initial_rtt(Duration::from_millis(10))
        .max_idle_timeout(Some(quinn::VarInt::from_u32(IDLE_TIMEOUT_MS).into()));
    transport.keep_alive_interval(Some(Duration::from_millis((IDLE_TIMEOUT_MS / 4).into())));
    transport
}

impl Shared {
    async fn line(&self, to: &Addr) -> Result<Arc<Line>, LinkError> {
        let dial = {
            let mut peers = self.peers.lock();
            match peers.get(to).filter(|dial| is_of_use(dial)) {
                Some(dial) if let Some(done) = dial.peek() => return done.clone(),
                Some(dial) => dial.clone(),
                None => {
                    // Workers come back on new ports, so the list would otherwise only grow.
                    peers.retain(|_, dial| is_of_use(dial));
                    peers.entry(to.clone()).or_insert_with(|| self.dial(to.clone())).clone()
                }
            }
        };
        timeout(TRY_EVERY, dial).await.or(Err(LinkError::Timeout))?
    }

    /// It outlasts its callers. If each that gave up began anew, a peer that is slow would get
    /// ever more handshakes, and finish none.
    fn dial(&self, to: Addr) -> Dial {
        let endpoint = self.endpoint.clone();
        let dialling = self.runtime.spawn(async move {
            // One try's packets come ever more seldom, so a peer that starts late needs another.
            let tries = (0..TRIES).map(|earlier| {
                sleep(TRY_EVERY * earlier).then(|()| connect(&endpoint, &to)).boxed()
            });
            let first = timeout(TRY_EVERY * TRIES, select_all(tries)).await;
            Ok(Line::open(first.or(Err(LinkError::Timeout))?.0?))
        });
        let dial = dialling.map(|done| done.map_err(LinkError::broken)?).boxed().shared();
        self.runtime.spawn(dial.clone());
        dial
    }
}

async fn connect(endpoint: &Endpoint, to: &Addr) -> Result<Connection, LinkError> {
    let local = endpoint.local_addr().map_err(LinkError::broken)?;
    let found = tokio::net::lookup_host(to.as_str()).await.map_err(LinkError::broken)?;
    let addr = found.min_by_key(|addr| addr.is_ipv4() != local.is_ipv4());
    let addr = addr.ok_or_else(|| LinkError::broken(format!("{to} has no address")))?;
    endpoint.connect(addr, NODE_NAME).map_err(LinkError::broken)?.await.map_err(LinkError::broken)
}

/// It is under way, or gave a line that is still open.
fn is_of_use(dial: &Dial) -> bool {
    dial.peek().is_none_or(|done| done.as_ref().is_ok_and(|line| line.is_open()))
}

impl Host for Shared {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.runtime.spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    fn exchange<'a>(&'a self, to: &'a Addr, request: Vec<u8>) -> Exchange<'a> {
        Box::pin(async move {
            let (line, request) = (self.line(to).await?, Bytes::from(request));
            let reply = line.call(request.clone()).await;
            // A reset comes from a new process on that address, which has not seen the request.
            if reply.is_err() && line.wire.connection.close_reason() == Some(ConnectionError::Reset)
            {
                return self.line(to).await?.call(request).await;
            }
            reply
        })
    }

    fn serve(&self, handlers: Handlers) {
        self.endpoint.set_server_config(Some(self.server.clone()));
        let (endpoint, stopped) = (self.endpoint.clone(), self.stopped.clone());
        let handlers = Arc::new(handlers);
        let accept = async move {
            while let Some(incoming) = endpoint.accept().await {
                tokio::spawn(serve_peer(incoming, Arc::clone(&handlers), stopped.clone()));
            }
        };
        self.spawn(accept.boxed());
    }
}

async fn serve_peer(
    incoming: quinn::Incoming,
    handlers: Arc<Handlers>,
    stopped: CancellationToken,
) {
    let peer = incoming.remote_address();
    match incoming.await {
        Ok(connection) => exchange::answer(connection, handlers, stopped).await,
        Err(error) => tracing::debug!(%peer, %error, "a link's handshake failed"),
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::link::Call;

    #[derive(Serialize, Deserialize)]
    struct Double(u32);

    impl Call for Double {
        const NAME: &'static str = "double";
        type Reply = u32;
    }

    /// Is answered with itself, after that many milliseconds.
    #[derive(Serialize, Deserialize)]
    struct Echo(String, u64);

    impl Call for Echo {
        const NAME: &'static str = "echo";
        type Reply = String;
    }

    const ANY_PORT: &str = "127.0.0.1:0";

    fn host(keys: &NodeKeys, listen: &str) -> (QuicHost, Addr) {
        let host = QuicHost::bind(listen.parse().unwrap(), keys).unwrap();
        let mut handlers = Handlers::default();
        handlers.on(&Arc::new(()), |_, Double(n)| async move { n * 2 });
        handlers.on(&Arc::new(()), |_, Echo(text, ms)| async move {
            tokio::time::sleep(Duration::from_millis(ms)).await;
            text
        });
        host.node().serve(handlers);
        let addr = host.local_addr().unwrap().into();
        (host, addr)
    }

    #[tokio::test]
    async fn the_first_call_to_a_restarted_node_is_answered() {
        let keys = NodeKeys::generate().unwrap().0;
        let (caller, patience) = (host(&keys, ANY_PORT).0, Duration::from_secs(10));
        let mut listen = ANY_PORT.to_owned();
        for _ in 0..3 {
            // A runtime that is dropped sends no goodbye, like a process that is killed.
            let life = tokio::runtime::Builder::new_multi_thread().enable_all().build().unwrap();
            let (server, addr) = {
                let _there = life.enter();
                host(&keys, &listen)
            };
            let reply = caller.node().call(&addr, &Double(21), patience).await;
            tokio::task::spawn_blocking(move || drop((life, server))).await.unwrap();
            assert_eq!(reply, Ok(42));
            listen = addr.to_string();
        }
    }

    #[tokio::test]
    async fn each_call_gets_its_own_reply_whatever_its_size_and_whoever_gave_up() {
        let keys = NodeKeys::generate().unwrap().0;
        let ((_server, addr), (caller, _)) = (host(&keys, ANY_PORT), host(&keys, ANY_PORT));
        let (node, patience) = (caller.node(), Duration::from_secs(60));
        assert_eq!(node.call(&addr, &Double(1), patience).await, Ok(2));
        // Larger than the window, so it is dropped half sent.
        let abandoned = Echo("x".repeat(WINDOW_BYTES as usize / 2), 0);
        assert_eq!(node.call(&addr, &abandoned, Duration::ZERO).await, Err(LinkError::Timeout));
        // More than may be under way at once.
        let echo = async |n: usize| {
            let text = n.to_string().repeat(if n.is_multiple_of(500) { 20_000 } else { 1 });
            let reply = node.call(&addr, &Echo(text.clone(), n as u64 % 7), patience).await;
            assert!(reply == Ok(text), "{n}");
        };
        let mut calls: futures_util::stream::FuturesUnordered<_> = (0..5000).map(echo).collect();
        while futures_util::StreamExt::next(&mut calls).await.is_some() {}
    }

    #[tokio::test]
    async fn callers_who_give_up_share_one_handshake() {
        let (caller, _) = host(&NodeKeys::generate().unwrap().0, ANY_PORT);
        let silent = UdpSocket::bind(ANY_PORT).unwrap();
        let (addr, began) = (silent.local_addr().unwrap().into(), std::time::Instant::now());
        for _ in 0..40 {
            let reply = caller.node().call(&addr, &Double(1), Duration::from_millis(3)).await;
            assert_eq!(reply, Err(LinkError::Timeout));
        }
        silent.set_nonblocking(true).unwrap();
        let (mut packet, mut handshakes) = ([0; 2048], std::collections::BTreeSet::new());
        while silent.recv(&mut packet).is_ok() {
            // The id that a first packet gives its connection.
            handshakes.insert(packet[6..14].to_vec());
        }
        let tries = 1 + began.elapsed().as_secs() as usize;
        assert!((1..=tries).contains(&handshakes.len()), "{}", handshakes.len());
    }

    #[tokio::test]
    async fn only_a_node_with_the_clusters_certificate_is_answered() {
        let (ours, theirs) = (NodeKeys::generate().unwrap().0, NodeKeys::generate().unwrap().0);
        let (_server, addr) = host(&ours, ANY_PORT);
        let patience = Duration::from_secs(10);
        assert_eq!(host(&ours, ANY_PORT).0.node().call(&addr, &Double(21), patience).await, Ok(42));

        // The CA's certificate is public, so trusting it must not be enough.
        let (stranger, _) = host(&NodeKeys { ca: ours.ca.clone(), ..theirs }, ANY_PORT);
        let refusal = stranger.node().call(&addr, &Double(21), patience).await;
        assert_matches!(refusal, Err(LinkError::Broken(_)));
    }
}
