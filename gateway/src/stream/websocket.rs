//! A driver's session on a WebSocket, in JSON.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code},
    response::Response,
};
use hexhail_protocol::{Code, Problem, public::Down};
use serde_json::{Map, Value, json};
use tokio::time::timeout;

use super::session::{self, Closed, Heard, MESSAGE_BYTES_MAX, Wire};
use crate::{
    caller::Caller,
    json,
    limits::{Seat, Share},
    shared::Shared,
};

/// Room for a few pings. The default is 128 KiB a connection, and is zeroed for each read.
const READ_BUFFER_BYTES: usize = 512;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub fn open(
    shared: Arc<Shared>,
    driver: Caller,
    upgrade: WebSocketUpgrade,
) -> Result<Response, Problem> {
    shared.require_running()?;
    session::admit(&driver, &*shared.edition()?)?;
    let share = shared.limits.stream(&driver)?;
    let seat = shared
        .limits
        .seat(&shared.metrics.websockets)
        .ok_or_else(|| Code::Overloaded.because("this gateway takes no more WebSockets"))?;
    let upgrade = upgrade
        .read_buffer_size(READ_BUFFER_BYTES)
        .write_buffer_size(0)
        .max_write_buffer_size(8 * MESSAGE_BYTES_MAX)
        .max_frame_size(MESSAGE_BYTES_MAX)
        .max_message_size(MESSAGE_BYTES_MAX);
    Ok(upgrade.on_upgrade(move |socket| {
        let serving = serve(Arc::clone(&shared), driver, socket, (seat, share));
        shared.streams.track_future(shared.until_stopped(serving))
    }))
}

async fn serve(shared: Arc<Shared>, driver: Caller, socket: WebSocket, _place: (Seat, Share)) {
    let mut wire = Socket { socket, silent_probes: 0 };
    session::run(&shared, Arc::new(driver), &mut wire).await;
    let code =
        if shared.stopping.is_cancelled() { close_code::RESTART } else { close_code::POLICY };
    let close = async {
        let _ =
            wire.socket.send(Message::Close(Some(CloseFrame { code, reason: "".into() }))).await;
        // Closing with bytes unread would reset the connection, and lose our last message.
        while let Some(Ok(_)) = wire.socket.recv().await {}
    };
    let _ = timeout(CLOSE_TIMEOUT, close).await;
}

struct Socket {
    socket: WebSocket,
    /// Probes since the client was last heard.
    silent_probes: u8,
}

impl Wire for Socket {
    async fn receive(&mut self) -> Result<Heard, Closed> {
        loop {
            let message = self.socket.recv().await.and_then(Result::ok).ok_or(Closed)?;
            self.silent_probes = 0;
            return match message {
                Message::Text(text) => Ok(json::up(&text)),
                Message::Binary(_) => Ok(Err(Code::BadRequest.because("send JSON in text frames"))),
                Message::Close(_) => Err(Closed),
                Message::Ping(_) | Message::Pong(_) => continue,
            };
        }
    }

    async fn send(&mut self, message: Down) -> Result<(), Closed> {
        self.socket.send(Message::text(tagged(&message))).await.or(Err(Closed))
    }

    async fn probe(&mut self) -> Result<(), Closed> {
        self.silent_probes += 1;
        match self.silent_probes {
            1 => Ok(()),
            2 => self.socket.send(Message::Ping(Default::default())).await.or(Err(Closed)),
            _ => Err(Closed),
        }
    }
}

/// Turns `{"cadence": {...}}` into `{"type": "cadence", ...}`. serde's `tag` would do it, but
/// would break the same enum's binary form.
fn tagged(message: &Down) -> String {
    let mut tagged = Map::new();
    for (kind, fields) in json!(message).as_object().into_iter().flatten() {
        tagged.insert("type".into(), kind.as_str().into());
        tagged.extend(fields.as_object().cloned().unwrap_or_default());
    }
    Value::Object(tagged).to_string()
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::ping::Verdict;

    use super::*;

    #[test]
    fn a_message_is_its_fields_beside_its_type() {
        for (message, expected) in [
            (Down::PingNow {}, json!({"type": "ping_now"})),
            (Down::Cadence { interval_ms: 4000 }, json!({"type": "cadence", "interval_ms": 4000})),
            (
                Down::Rejected { reason: Verdict::NoFix },
                json!({"type": "rejected", "reason": "no_fix"}),
            ),
            (
                Down::Error(Code::Forbidden.because("no")),
                json!({"type": "error", "code": "forbidden", "detail": "no"}),
            ),
        ] {
            assert_eq!(serde_json::from_str::<Value>(&tagged(&message)).unwrap(), expected);
        }
    }
}
