//! Finding a gateway's QUIC interface, connecting to it, and calls on the connection.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::BoxStream};
use hexhail_protocol::{
    codec,
    link::{
        frame,
        quic::{bind_udp, large_packets, roomy},
        tls,
    },
    public::{ALPN, Down, QuicEndpoint, Up},
};
use quinn::{Endpoint, SendStream, TransportConfig, crypto::rustls::QuicClientConfig};
use reqwest::Method;
use serde::de::DeserializeOwned;
use tokio::sync::OnceCell;

use crate::{
    Client, Error,
    connection::MESSAGE_BYTES_MAX,
    error::{bad_tls, root_cause},
    gateway::{ANSWER_BYTES_MAX, Gateway},
};

/// Who is connecting, which decides how soon silence counts as death.
#[derive(Clone, Copy)]
pub(crate) enum Device {
    /// Wakes its radio as seldom as it can.
    Phone,
    /// Has many drivers waiting on it.
    BackEnd,
}

impl Device {
    fn transport(self) -> TransportConfig {
        let (keep_alive_ms, idle_ms, rtt_ms, window_bytes) = match self {
            Self::Phone => (10_000, 15_000, 100, 1_u32 << 20),
            Self::BackEnd => (500, 3000, 10, 16 << 20),
        };
        let mut transport = TransportConfig::default();
        transport
            .max_concurrent_bidi_streams(0_u32.into())
            .max_concurrent_uni_streams(0_u32.into())
            // A datagram may only be sent to a peer by an endpoint that could take one itself.
            .datagram_receive_buffer_size(Some(2048))
            .datagram_send_buffer_size(2048)
            .stream_receive_window((window_bytes / 4).into())
            .receive_window(window_bytes.into())
            .send_window(window_bytes.into())
            // Calls then arrive whole and in turn, and not all at the end.
            .send_fairness(false)
            .initial_rtt(Duration::from_millis(rtt_ms))
            .keep_alive_interval(Some(Duration::from_millis(keep_alive_ms)))
            .max_idle_timeout(Some(quinn::VarInt::from_u32(idle_ms).into()));
        // A phone's packets are small, so probing for larger ones only costs.
        transport.mtu_discovery_config(large_packets().filter(|_| matches!(self, Self::BackEnd)));
        transport
    }
}

/// The UDP sockets that connections share, each bound when first needed: IPv4, then IPv6.
pub(crate) struct Endpoints {
    sockets: Vec<[OnceCell<Endpoint>; 2]>,
    turn: AtomicUsize,
}

impl Endpoints {
    pub fn new(count: usize) -> Self {
        Self { sockets: (0..count.max(1)).map(|_| Default::default()).collect(), turn: 0.into() }
    }

    async fn toward(&self, peer: SocketAddr) -> std::io::Result<&Endpoint> {
        let any: IpAddr = if peer.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let bind = async || {
            let socket = bind_udp((any, 0).into())?;
            Endpoint::new(roomy(Default::default()), None, socket, Arc::new(quinn::TokioRuntime))
        };
        let pair = &self.sockets[self.turn.fetch_add(1, Relaxed) % self.sockets.len()];
        pair[usize::from(peer.is_ipv6())].get_or_try_init(bind).await
    }
}

/// Where one gateway's QUIC interface is and how to trust it, kept until a connection fails.
pub(crate) struct Route {
    addrs: Vec<SocketAddr>,
    server_name: String,
    crypto: Arc<QuicClientConfig>,
}

impl Route {
    async fn of(client: &Client, gateway: &Gateway) -> Result<Arc<Self>, Error> {
        let mut known = gateway.route.lock().await;
        if let Some(route) = &*known {
            return Ok(Arc::clone(route));
        }
        let answer = client.call_at(gateway, Method::GET, "/v1/quic", |request| request).await?;
        let QuicEndpoint { host, port, server_name, ca } = answer.json()?;
        let host = host.as_deref().unwrap_or(gateway.host()).trim_matches(['[', ']']);
        let addrs = tokio::net::lookup_host((host, port)).await;
        let addrs = addrs.map_err(|error| gateway.unreachable(format!("{host}: {error}")))?;
        let mut tls = match ca {
            Some(ca) => trusting(tls::roots(&ca).map_err(|error| gateway.unexpected(error))?)?,
            None => rustls::ClientConfig::clone(&*client.cluster.tls()?),
        };
        tls.alpn_protocols = vec![ALPN.to_vec()];
        let crypto = Arc::new(QuicClientConfig::try_from(tls).map_err(bad_tls)?);
        let server_name = server_name.unwrap_or_else(|| host.to_owned());
        Ok(Arc::clone(known.insert(Arc::new(Self { addrs: addrs.collect(), server_name, crypto }))))
    }

    /// Tries every address at once, since a wrong one stays silent instead of refusing.
    async fn dial(
        &self,
        endpoints: &Endpoints,
        device: Device,
    ) -> Result<quinn::Connection, String> {
        let mut config = quinn::ClientConfig::new(self.crypto.clone());
        config.transport_config(Arc::new(device.transport()));
        let dial = async |addr| -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let endpoint = endpoints.toward(addr).await?;
            Ok(endpoint.connect_with(config.clone(), addr, &self.server_name)?.await?)
        };
        let mut dials = futures_util::stream::FuturesUnordered::new();
        for addr in &self.addrs {
            dials.push(dial(*addr));
        }
        let mut failure = "its name has no address".to_owned();
        while let Some(outcome) = dials.next().await {
            match outcome {
                Ok(connection) => return Ok(connection),
                Err(error) => failure = error.to_string(),
            }
        }
        Err(failure)
    }
}

fn trusting(roots: rustls::RootCertStore) -> Result<rustls::ClientConfig, Error> {
    Ok(tls::client_builder().map_err(bad_tls)?.with_root_certificates(roots).with_no_client_auth())
}

/// A connection whose token was accepted. It closes when the last of its parts is dropped.
pub(crate) struct Quic {
    pub calls: Calls,
    control: SendStream,
    /// A stream keeps a half-read frame when its reader gives up; a bare read would lose it.
    frames: BoxStream<'static, Result<Vec<u8>, frame::FrameError>>,
}

/// The part of a connection that many tasks can use at once.
#[derive(Clone)]
pub(crate) struct Calls {
    pub gateway: Arc<Gateway>,
    connection: quinn::Connection,
}

impl Quic {
    pub async fn connect(
        client: &Client,
        gateway: &Arc<Gateway>,
        device: Device,
    ) -> Result<Self, Error> {
        let opening = Self::open(client, gateway, device);
        let outcome = tokio::time::timeout(client.cluster.connect_timeout, opening).await;
        let outcome = outcome.unwrap_or_else(|_| {
            Err(gateway.unreachable("its QUIC interface is silent, as when UDP is blocked"))
        });
        // It may be back on another port. A held lock means that someone is finding out.
        if let (Err(Error::Unreachable { .. }), Ok(mut route)) =
            (&outcome, gateway.route.try_lock())
        {
            *route = None;
        }
        outcome
    }

    async fn open(client: &Client, gateway: &Arc<Gateway>, device: Device) -> Result<Self, Error> {
        let route = Route::of(client, gateway).await?;
        let connection = route.dial(&client.cluster.endpoints, device).await;
        let connection =
            connection.map_err(|cause| gateway.unreachable(format!("QUIC: {cause}")))?;
        let calls = Calls { gateway: Arc::clone(gateway), connection };
        let (control, downs) = calls.connection.open_bi().await.map_err(|e| calls.broken(e))?;
        let frames = futures_util::stream::unfold(downs, |mut downs| async move {
            Some((frame::read(&mut downs, MESSAGE_BYTES_MAX).await, downs))
        });
        let mut quic = Self { calls, control, frames: frames.boxed() };
        quic.send(&Up::Token { token: client.token().to_string() }).await?;
        match quic.receive().await? {
            Down::Welcome {} => Ok(quic),
            Down::Error(problem) => Err(problem.into()),
            Down::Reconnect {} => Err(gateway.unreachable("it is stopping")),
            _ => Err(gateway.unexpected("its first message is not a welcome")),
        }
    }

    pub async fn send(&mut self, up: &Up) -> Result<(), Error> {
        frame::write(&mut self.control, codec::seal(up)).await.map_err(|e| self.calls.broken(e))
    }

    pub fn send_datagram(&self, up: &Up) -> Result<(), Error> {
        let sent = self.calls.connection.send_datagram(codec::seal(up).into());
        sent.map_err(|error| self.calls.broken(error))
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Result<Down, Error> {
        loop {
            let frame = self.frames.next().await.unwrap_or(Err(frame::FrameError::Ended));
            match codec::open(&frame.map_err(|error| self.calls.broken(error))?) {
                Ok(down) => return Ok(down),
                Err(error @ codec::CodecError::Version(_)) => {
                    return Err(self.calls.gateway.unexpected(error));
                }
                // A later gateway may know more kinds of message.
                Err(error) => tracing::debug!(%error, "skipped a message"),
            }
        }
    }
}

impl Calls {
    /// Sends a sealed request on a stream of its own.
    pub async fn call<T: DeserializeOwned>(&self, request: Vec<u8>) -> Result<T, Error> {
        let (send, receive) = self.connection.open_bi().await.map_err(|e| self.broken(e))?;
        let sent = frame::write_last(send, request).await;
        // A gateway that refuses a request stops reading it, and still says why.
        let reply = frame::read_last(receive, ANSWER_BYTES_MAX).await;
        let reply = reply.map_err(|error| self.broken(sent.err().unwrap_or(error)))?;
        codec::open(&reply).map_err(|error| self.gateway.unexpected(error))
    }

    fn broken(&self, error: impl std::error::Error + 'static) -> Error {
        self.gateway.unreachable(root_cause(&error))
    }
}
