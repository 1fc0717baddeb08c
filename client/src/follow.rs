//! Following one trip through its server-sent events, across broken connections.

use std::{sync::Arc, time::Duration};

use hexhail_protocol::{
    ride::{Position, TripView},
    trip::TripId,
};
use reqwest::{Method, Response, StatusCode};
use tokio::time::{sleep, timeout};

use crate::{
    Client, Error, backoff::Backoff, connection::MESSAGE_BYTES_MAX, error::root_cause,
    gateway::Gateway,
};

/// A gateway sends a sign of life every 15 s.
const SILENCE_MAX: Duration = Duration::from_secs(35);
/// In place of the client's timeout, which is for calls. The stream is then opened again.
const CONNECTION_MAX: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, PartialEq)]
pub enum TripEvent {
    /// The whole trip: first as it is, and then after each change.
    Trip(Box<TripView>),
    /// The car has moved, fallen silent or been heard again.
    Position(Position),
}

/// Reconnects by itself, and goes on from the last version that it gave.
pub struct TripFollower {
    client: Client,
    trip: TripId,
    seen: Option<u64>,
    ended: bool,
    open: Option<Open>,
    backoff: Backoff,
}

struct Open {
    gateway: Arc<Gateway>,
    response: Response,
    unread: Vec<u8>,
}

impl Client {
    /// Follows a trip that this caller may see. It connects at the first [`TripFollower::next`].
    pub fn follow_trip(&self, trip: &TripId) -> TripFollower {
        let (client, trip, backoff) = (self.clone(), trip.clone(), Backoff::for_calls());
        TripFollower { client, trip, seen: None, ended: false, open: None, backoff }
    }
}

impl TripFollower {
    /// The next event, or `None` after the one that ended the trip. It waits out any outage, and
    /// fails only for a lasting refusal, such as an expired token. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<TripEvent>, Error> {
        while !self.ended {
            match self.advance().await {
                Ok(None) => {}
                Ok(Some(event)) => {
                    if let TripEvent::Trip(trip) = &event {
                        (self.seen, self.ended) = (Some(trip.version), !trip.status.is_active());
                    }
                    self.backoff = Backoff::for_calls();
                    return Ok(Some(event));
                }
                Err(error) => {
                    self.open.take().inspect(|open| self.client.turn_from(&open.gateway));
                    if !error.is_passing() {
                        return Err(error);
                    }
                    sleep(self.backoff.next()).await;
                }
            }
        }
        self.open = None;
        Ok(None)
    }

    async fn advance(&mut self) -> Result<Option<TripEvent>, Error> {
        if let Some(open) = &mut self.open {
            return open.read().await;
        }
        let open = self.client.at_any_gateway(|gateway| self.connect(gateway)).await?;
        self.ended = open.response.status() == StatusCode::NO_CONTENT;
        self.open = Some(open);
        Ok(None)
    }

    async fn connect(&self, gateway: &Arc<Gateway>) -> Result<Open, Error> {
        let path = format!("/v1/trips/{}/events", self.trip);
        let mut request = self.client.request(gateway, Method::GET, &path).timeout(CONNECTION_MAX);
        if let Some(version) = self.seen {
            request = request.header("last-event-id", version);
        }
        let opened = timeout(self.client.cluster.timeout, gateway.send(request)).await;
        let response = opened.map_err(|_| gateway.unreachable("timed out"))??;
        Ok(Open { gateway: Arc::clone(gateway), response, unread: Vec::new() })
    }
}

impl Open {
    /// `None` is a sign of life, or a kind of event that a later gateway knows.
    async fn read(&mut self) -> Result<Option<TripEvent>, Error> {
        loop {
            if let Some(end) = self.unread.windows(2).position(|pair| pair == b"\n\n") {
                let block: Vec<_> = self.unread.drain(..end + 2).collect();
                let event = parse(&String::from_utf8_lossy(&block));
                return event.map_err(|error| self.gateway.unexpected(error));
            }
            if self.unread.len() > MESSAGE_BYTES_MAX {
                return Err(self.gateway.unexpected("an event is too long"));
            }
            match timeout(SILENCE_MAX, self.response.chunk()).await {
                Ok(Ok(Some(chunk))) => self.unread.extend_from_slice(&chunk),
                Ok(Ok(None)) => return Err(self.gateway.unreachable("it closed the stream")),
                Ok(Err(error)) => return Err(self.gateway.unreachable(root_cause(&error))),
                Err(_) => return Err(self.gateway.unreachable("it fell silent")),
            }
        }
    }
}

fn parse(block: &str) -> serde_json::Result<Option<TripEvent>> {
    let field = |name| block.lines().find_map(|line| line.strip_prefix(name)).map(str::trim);
    Ok(match (field("event:"), field("data:")) {
        (Some("trip"), Some(data)) => Some(TripEvent::Trip(serde_json::from_str(data)?)),
        (Some("position"), Some(data)) => Some(TripEvent::Position(serde_json::from_str(data)?)),
        _ => None,
    })
}
