//! One phone's connection, over either transport, with no reconnecting.

use std::sync::Arc;

use hexhail_protocol::{
    codec,
    nearby::{Nearby, NearbyAnswer},
    public::{Down, NearbyReply, Request, Up},
};

use crate::{
    Client, Error,
    gateway::Gateway,
    quic::{Device, Quic},
    websocket::WebSocket,
};

/// The largest message from a gateway on a stream.
pub(crate) const MESSAGE_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// Survives a change of network, and a lost ping holds up no later one.
    Quic,
    /// Passes where UDP is blocked. For drivers only.
    WebSocket,
}

/// A connection whose token was accepted. Apps want a [`DriverStream`](crate::DriverStream).
pub struct Connection(Wire);

enum Wire {
    Quic(Quic),
    WebSocket(Box<WebSocket>),
}

impl Client {
    /// Opens one connection, to the first gateway that takes it.
    pub async fn connect(&self, transport: Transport) -> Result<Connection, Error> {
        let _turn = self.cluster.handshakes.acquire().await;
        let wire = self.at_any_gateway(|gateway| async move {
            Ok(match transport {
                Transport::Quic => Wire::Quic(Quic::connect(self, gateway, Device::Phone).await?),
                Transport::WebSocket => {
                    Wire::WebSocket(Box::new(WebSocket::connect(self, gateway).await?))
                }
            })
        });
        // Boxed, so that a task does not keep a handshake's memory for life.
        Box::pin(wire).await.map(Connection)
    }
}

impl Connection {
    /// Sends a message that arrives, in order, unless the connection breaks.
    pub async fn send(&mut self, up: &Up) -> Result<(), Error> {
        match &mut self.0 {
            Wire::Quic(quic) => quic.send(up).await,
            Wire::WebSocket(socket) => socket.send(up).await,
        }
    }

    /// Sends a ping that the next one will replace. On QUIC it is a datagram, and may be lost.
    pub async fn send_lossy(&mut self, up: &Up) -> Result<(), Error> {
        match &mut self.0 {
            Wire::Quic(quic) => quic.send_datagram(up),
            Wire::WebSocket(socket) => socket.send(up).await,
        }
    }

    /// The gateway's next message. Cancel-safe.
    pub async fn receive(&mut self) -> Result<Down, Error> {
        match &mut self.0 {
            Wire::Quic(quic) => quic.receive().await,
            Wire::WebSocket(socket) => socket.receive().await,
        }
    }

    /// The nearest fresh, free drivers. QUIC only.
    pub async fn nearby(&mut self, query: Nearby) -> Result<NearbyAnswer, Error> {
        let Wire::Quic(Quic { calls, .. }) = &self.0 else {
            return Err(Error::Setup("a WebSocket carries no nearby queries".into()));
        };
        let request = codec::seal(&Request::Nearby(vec![query]));
        let answer = calls.call::<NearbyReply>(request).await??.pop();
        Ok(answer.ok_or_else(|| calls.gateway.unexpected("a query went unanswered"))??)
    }

    pub(crate) fn gateway(&self) -> &Arc<Gateway> {
        match &self.0 {
            Wire::Quic(quic) => &quic.calls.gateway,
            Wire::WebSocket(socket) => &socket.gateway,
        }
    }
}
