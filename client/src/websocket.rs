//! A driver's WebSocket, and the JSON form of its messages.

use std::{sync::Arc, time::Duration};

use futures_util::{SinkExt, StreamExt};
use hexhail_protocol::{
    ping::Ping,
    public::{Down, Up},
};
use serde::Serialize;
use serde_json::{Map, Value};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream, connect_async_tls_with_config,
    tungstenite::{self, Message, client::IntoClientRequest, protocol::WebSocketConfig},
};

use crate::{
    Client, Error,
    connection::MESSAGE_BYTES_MAX,
    error::{bad_token, root_cause},
    gateway::Gateway,
};

/// TCP takes minutes to notice a vanished peer. After this much silence the gateway is asked for a
/// sign of life, and gets as long again to give one.
const SILENCE_MAX: Duration = Duration::from_secs(15);

pub(crate) struct WebSocket {
    pub gateway: Arc<Gateway>,
    socket: WebSocketStream<MaybeTlsStream<TcpStream>>,
    silent_since: Instant,
    probed: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Tagged<'a> {
    Token { token: &'a str },
    Ping(&'a Ping),
    Receipt,
}

impl WebSocket {
    pub async fn connect(client: &Client, gateway: &Arc<Gateway>) -> Result<Self, Error> {
        let url = gateway.url_of("/v1/drivers/me/stream").as_str().replacen("http", "ws", 1);
        let mut request = url.into_client_request().map_err(|e| Error::Setup(e.to_string()))?;
        let bearer = format!("Bearer {}", client.token()).parse().map_err(|_| bad_token())?;
        request.headers_mut().insert("authorization", bearer);
        let connector = match gateway.is_secure() {
            true => Connector::Rustls(client.cluster.tls()?),
            false => Connector::Plain,
        };
        let config = WebSocketConfig::default()
            .read_buffer_size(1024)
            .max_message_size(Some(MESSAGE_BYTES_MAX))
            .max_frame_size(Some(MESSAGE_BYTES_MAX));
        let opening = connect_async_tls_with_config(request, Some(config), true, Some(connector));
        let opened = timeout(client.cluster.connect_timeout, opening).await;
        match opened.map_err(|_| gateway.unreachable("timed out"))? {
            Ok((socket, _)) => {
                let gateway = Arc::clone(gateway);
                Ok(Self { gateway, socket, silent_since: Instant::now(), probed: false })
            }
            Err(tungstenite::Error::Http(answer)) => {
                Err(gateway.refusal(answer.status(), answer.body().as_deref().unwrap_or_default()))
            }
            Err(error) => Err(gateway.unreachable(root_cause(&error))),
        }
    }

    pub async fn send(&mut self, up: &Up) -> Result<(), Error> {
        let tagged = match up {
            Up::Token { token } => Tagged::Token { token },
            Up::Ping(ping) => Tagged::Ping(ping),
            Up::Receipt {} => Tagged::Receipt,
        };
        self.write(Message::text(serde_json::to_string(&tagged).expect("plain data"))).await
    }

    async fn write(&mut self, message: Message) -> Result<(), Error> {
        let sent = timeout(SILENCE_MAX, self.socket.send(message)).await;
        let sent = sent.map_err(|_| self.gateway.unreachable("it stopped reading"))?;
        sent.map_err(|error| self.gateway.unreachable(root_cause(&error)))
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Result<Down, Error> {
        loop {
            let heard = timeout_at(self.silent_since + SILENCE_MAX, self.socket.next()).await;
            self.silent_since = Instant::now();
            let probed = std::mem::replace(&mut self.probed, heard.is_err());
            match heard {
                Err(_) if probed => return Err(self.gateway.unreachable("it fell silent")),
                Err(_) => self.write(Message::Ping(Default::default())).await?,
                Ok(None) => return Err(self.gateway.unreachable("it closed the stream")),
                Ok(Some(Err(error))) => return Err(self.gateway.unreachable(root_cause(&error))),
                Ok(Some(Ok(Message::Text(text)))) => match untag(&text) {
                    Some(down) => return Ok(down),
                    // A later gateway may know more kinds of message.
                    None => tracing::debug!("skipped a message"),
                },
                Ok(Some(Ok(_))) => {}
            }
        }
    }
}

/// [`Down`] cannot carry serde's `tag`, which the binary codec does not support.
fn untag(text: &str) -> Option<Down> {
    let mut fields: Map<String, Value> = serde_json::from_str(text).ok()?;
    let Value::String(kind) = fields.remove("type")? else { return None };
    serde_json::from_value(Value::Object(Map::from_iter([(kind, Value::Object(fields))]))).ok()
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::Code;

    use super::*;

    #[test]
    fn known_messages_are_read_and_others_are_skipped() {
        assert_eq!(untag(r#"{"type": "ping_now"}"#), Some(Down::PingNow {}));
        let cadence = untag(r#"{"interval_ms": 8000, "type": "cadence", "new": 1}"#);
        assert_eq!(cadence, Some(Down::Cadence { interval_ms: 8000 }));
        let error = untag(r#"{"type": "error", "code": "unauthorized", "detail": "expired"}"#);
        assert_eq!(error, Some(Down::Error(Code::Unauthorized.because("expired"))));
        for text in [r#"{"type": "weather"}"#, r#"{"type": 7}"#, "[]", ""] {
            assert_eq!(untag(text), None);
        }
    }
}
