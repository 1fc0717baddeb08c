//! The real [`Host`]: QUIC with mutual TLS, and one stream for each call.

use std::{
    collections::HashMap,
    io,
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use quinn::{
    Connection, ConnectionError, Endpoint, EndpointConfig, TransportConfig,
    crypto::rustls::{QuicClientConfig, QuicServerConfig},
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    Exchange, Handlers, Host, LinkError, Node, frame,
    tls::{NODE_NAME, NodeKeys},
};
use crate::{Timestamp, codec::FRAME_BYTES_MAX, ring::Addr};

/// Calls that one peer may have open at once.
const STREAMS_MAX: u32 = 4096;
/// Unread bytes that one peer may have us hold.
const WINDOW_BYTES: u32 = 16 << 20;
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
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

/// An endpoint whose resets stay valid across restarts, so that the peers of a killed process are
/// told so by its successor, and need not wait for a timeout.
pub fn endpoint_config(secret: &[u8], addr: SocketAddr) -> EndpointConfig {
    use ring::hmac::{HMAC_SHA256, Key, sign};
    let derived = sign(&Key::new(HMAC_SHA256, secret), format!("reset {addr}").as_bytes());
    let mut config = EndpointConfig::new(Arc::new(Key::new(HMAC_SHA256, derived.as_ref())));
    let ids = u64::from(addr.port());
    config.cid_generator(move || Box::new(quinn_proto::HashedConnectionIdGenerator::from_key(ids)));
    config
}

/// One role's endpoint and tasks. Dropping it stops them all, as a crash would.
pub struct QuicHost(Arc<Shared>);

struct Shared {
    endpoint: Endpoint,
    /// Put to use by `serve`, so that a node that only calls takes no connections.
    server: quinn::ServerConfig,
    runtime: Handle,
    stopped: CancellationToken,
    /// The async lock makes callers share one handshake.
    peers: Mutex<HashMap<Addr, Arc<tokio::sync::Mutex<Option<Connection>>>>>,
}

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
        .max_concurrent_bidi_streams(STREAMS_MAX.into())
        .max_concurrent_uni_streams(0_u32.into())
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
    async fn connection(&self, to: &Addr) -> Result<Connection, LinkError> {
        let peer = {
            let mut peers = self.peers.lock();
            if !peers.contains_key(to) {
                // Workers come back on new ports, so the list would otherwise only grow.
                peers.retain(|_, peer| {
                    Arc::strong_count(peer) > 1 || peer.try_lock().is_ok_and(|c| open(&c).is_some())
                });
            }
            Arc::clone(peers.entry(to.clone()).or_default())
        };
        let mut peer = peer.lock().await;
        if let Some(connection) = open(&peer) {
            return Ok(connection.clone());
        }
        let connection = tokio::time::timeout(CONNECT_TIMEOUT, self.connect(to)).await;
        Ok(peer.insert(connection.or(Err(LinkError::Timeout))??).clone())
    }

    async fn connect(&self, to: &Addr) -> Result<Connection, LinkError> {
        let local = self.endpoint.local_addr().map_err(LinkError::broken)?;
        let found = tokio::net::lookup_host(to.as_str()).await.map_err(LinkError::broken)?;
        let addr = found.min_by_key(|addr| addr.is_ipv4() != local.is_ipv4());
        let addr = addr.ok_or_else(|| LinkError::broken(format!("{to} has no address")))?;
        let connecting = {
            // The connection's driver is spawned on whichever runtime is current.
            let _ours = self.runtime.enter();
            self.endpoint.connect(addr, NODE_NAME).map_err(LinkError::broken)?
        };
        connecting.await.map_err(LinkError::broken)
    }
}

async fn exchange_on(connection: &Connection, request: Bytes) -> Result<Vec<u8>, LinkError> {
    let (send, receive) = connection.open_bi().await.map_err(LinkError::broken)?;
    frame::write_last(send, request).await.map_err(LinkError::broken)?;
    frame::read_last(receive, FRAME_BYTES_MAX).await.map_err(LinkError::broken)
}

fn open(connection: &Option<Connection>) -> Option<&Connection> {
    connection.as_ref().filter(|connection| connection.close_reason().is_none())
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
            let (connection, request) = (self.connection(to).await?, Bytes::from(request));
            let reply = exchange_on(&connection, request.clone()).await;
            // A reset comes from a new process on that address, which has not seen the request.
            if reply.is_err() && connection.close_reason() == Some(ConnectionError::Reset) {
                return exchange_on(&self.connection(to).await?, request).await;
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
    let connection = match incoming.await {
        Ok(connection) => connection,
        Err(error) => return tracing::debug!(%peer, %error, "a link's handshake failed"),
    };
    while let Ok((send, receive)) = connection.accept_bi().await {
        let handlers = Arc::clone(&handlers);
        tokio::spawn(stopped.clone().run_until_cancelled_owned(async move {
            let request = frame::read_last(receive, FRAME_BYTES_MAX).await?;
            frame::write_last(send, handlers.answer(&request).await).await
        }));
    }
}

#[cfg(test)]
mod tests {
    use serde::{Deserialize, Serialize};

    use super::*;
    use crate::link::Call;

    #[derive(Serialize, Deserialize)]
    struct Double(u32);

    impl Call for Double {
        const NAME: &'static str = "double";
        type Reply = u32;
    }

    const ANY_PORT: &str = "127.0.0.1:0";

    fn host(keys: &NodeKeys, listen: &str) -> (QuicHost, Addr) {
        let host = QuicHost::bind(listen.parse().unwrap(), keys).unwrap();
        let mut handlers = Handlers::default();
        handlers.on(&Arc::new(()), |_, Double(n)| async move { n * 2 });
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
    async fn only_a_node_with_the_clusters_certificate_is_answered() {
        let (ours, theirs) = (NodeKeys::generate().unwrap().0, NodeKeys::generate().unwrap().0);
        let (_server, addr) = host(&ours, ANY_PORT);
        let patience = Duration::from_secs(10);
        assert_eq!(host(&ours, ANY_PORT).0.node().call(&addr, &Double(21), patience).await, Ok(42));

        // The CA's certificate is public, so trusting it must not be enough.
        let (stranger, _) = host(&NodeKeys { ca: ours.ca.clone(), ..theirs }, ANY_PORT);
        let refusal = stranger.node().call(&addr, &Double(21), patience).await;
        assert!(matches!(refusal, Err(LinkError::Broken(_))), "{refusal:?}");
    }
}
