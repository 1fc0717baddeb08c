//! A driver's stream, which stays connected and pings when it should.

use std::{
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::FutureExt;
use hexhail_protocol::{
    Code, Timestamp,
    ping::Ping,
    public::{Down, Up},
    ride::{OfferEnd, OfferView, TripBrief},
    settings::Location,
    trip::TripStatus,
};
use tokio::{
    sync::{Notify, broadcast, watch},
    task::AbortHandle,
    time::{Instant, sleep, sleep_until},
};

use crate::{Client, Connection, Error, Transport, backoff::Backoff};

/// Unread events that are kept. Past it the oldest goes, so an app that stalls never stops pings.
const EVENTS_MAX: usize = 32;
/// The first wait spreads a stopping gateway's phones, and is well within a cadence.
const BACKOFF: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(8);
/// A connection that ends sooner than this does not shorten the next wait.
const STEADY_AFTER: Duration = Duration::from_secs(5);
/// Below the first a car stands, and above the second it drives. GPS noise lies between.
const STANDING_MPS: f32 = 0.5;
const DRIVING_MPS: f32 = 2.0;

/// What a driver's app is told.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Connected,
    /// The stream is trying again. After [`Code::Unauthorized`] or [`Code::Forbidden`] it first
    /// waits for [`Client::renew_token`].
    Disconnected(Error),
    /// Answer it with [`Client::accept`] or [`Client::decline`]. It is told again after
    /// reconnecting, and is over after `expires_in_ms` at the latest.
    Offer(OfferView),
    /// The offer ended, and not by being accepted.
    OfferGone(OfferEnd),
    /// The driver's trip began, changed or ended, even if that was while disconnected.
    Trip(TripBrief),
    /// An unlock, a refused ping or an error: all else but the stream's own upkeep.
    Message(Down),
}

/// Sends the latest fix at the cadence that the cluster asks for. Dropping it closes the stream.
pub struct DriverStream {
    fix: watch::Sender<Option<Ping>>,
    urgent: Arc<Notify>,
    /// The car has stood, and has not reached driving speed since.
    stood: AtomicBool,
    events: broadcast::Receiver<Event>,
    task: AbortHandle,
}

impl Client {
    /// Starts this driver's stream on the current runtime. It pings from the first update on.
    pub fn driver_stream(&self, transport: Transport) -> DriverStream {
        let (fix, latest) = watch::channel(None);
        let (tell, events) = broadcast::channel(EVENTS_MAX);
        let (client, urgent) = (self.clone(), Arc::new(Notify::new()));
        let tokens = client.token.subscribe();
        let pinger =
            Pinger { client, tokens, latest, urgent: Arc::clone(&urgent), tell, trip: None };
        let task = tokio::spawn(pinger.run(transport)).abort_handle();
        DriverStream { fix, urgent, stood: AtomicBool::new(false), events, task }
    }
}

impl DriverStream {
    /// Takes each fix of the phone, parked or not. It is dated now unless it has a date, so that a
    /// phone whose GPS has stopped goes stale. A change of duty, or driving off, is sent at once.
    pub fn update(&self, mut ping: Ping) {
        ping.at.get_or_insert_with(Timestamp::now);
        let before = self.fix.send_replace(Some(ping));
        if drives_off(&self.stood, &ping) || before.is_none_or(|before| before.duty != ping.duty) {
            self.ping_now();
        }
    }

    /// Sends the latest fix without waiting for the cadence.
    pub fn ping_now(&self) {
        self.urgent.notify_one();
    }

    /// The next event. Cancel-safe.
    pub async fn event(&mut self) -> Event {
        loop {
            match self.events.recv().await {
                Ok(event) => return event,
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                // Only when the runtime is stopping.
                Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
            }
        }
    }
}

impl Drop for DriverStream {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn drives_off(stood: &AtomicBool, ping: &Ping) -> bool {
    let speed = ping.speed_mps.unwrap_or(f32::NAN);
    stood.fetch_or((0.0..STANDING_MPS).contains(&speed), Relaxed);
    speed > DRIVING_MPS && stood.swap(false, Relaxed)
}

/// What has become of a trip that was under way.
async fn recall(client: Client, trip: Option<TripBrief>) -> Option<TripBrief> {
    let trip = trip.filter(TripBrief::is_under_way)?;
    loop {
        match Box::pin(client.trip(&trip.id)).await {
            Ok(now) => return Some((&now).into()),
            // A trip that the driver has left is not theirs to see.
            Err(error) if error.code() == Some(Code::NotFound) => {
                let (status, version) = (TripStatus::Matching, trip.version + 1);
                return Some(TripBrief { status, version, ..trip });
            }
            Err(_) => sleep(*BACKOFF.end()).await,
        }
    }
}

struct Pinger {
    client: Client,
    tokens: watch::Receiver<Arc<str>>,
    latest: watch::Receiver<Option<Ping>>,
    urgent: Arc<Notify>,
    tell: broadcast::Sender<Event>,
    /// As the app was last told.
    trip: Option<TripBrief>,
}

impl Pinger {
    async fn run(mut self, transport: Transport) {
        let mut backoff = Backoff::new(BACKOFF);
        loop {
            self.tokens.mark_unchanged();
            let error = match self.client.connect(transport).await {
                Err(error) => error,
                Ok(mut connection) => {
                    let opened = Instant::now();
                    let _ = self.tell.send(Event::Connected);
                    let Err(error) = self.serve(&mut connection).await;
                    self.client.turn_from(connection.gateway());
                    if opened.elapsed() > STEADY_AFTER {
                        backoff = Backoff::new(BACKOFF);
                    }
                    error
                }
            };
            let needs_token = matches!(error.code(), Some(Code::Unauthorized | Code::Forbidden));
            let _ = self.tell.send(Event::Disconnected(error));
            if needs_token {
                let _ = self.tokens.changed().await;
            } else {
                sleep(backoff.next()).await;
            }
        }
    }

    async fn serve(&mut self, connection: &mut Connection) -> Result<!, Error> {
        let mut cadence = Location::default().cadence.duration();
        // The first ping makes any that was asked for while disconnected needless.
        let _ = self.urgent.notified().now_or_never();
        let mut pinged = self.ping(connection, true).await?;
        // A gateway says nothing of a trip that ended before this connection.
        let mut missed = Box::pin(recall(self.client.clone(), self.trip.clone()).fuse());
        loop {
            let urgent = tokio::select! {
                () = sleep_until(pinged + cadence) => false,
                () = self.urgent.notified() => true,
                Ok(()) = self.tokens.changed() => {
                    connection.send(&Up::Token { token: self.client.token().to_string() }).await?;
                    continue;
                }
                Some(trip) = &mut missed => {
                    if self.trip.as_ref().is_some_and(|told| told.id == trip.id) {
                        self.tell_trip(trip);
                    }
                    continue;
                }
                down = connection.receive() => match down? {
                    Down::PingNow {} => true,
                    Down::Welcome {} => continue,
                    Down::Cadence { interval_ms } => {
                        cadence = Duration::from_millis(interval_ms.max(100).into());
                        continue;
                    }
                    Down::Reconnect {} => {
                        return Err(connection.gateway().unreachable("it is stopping"));
                    }
                    Down::Trip(trip) => {
                        self.tell_trip(trip);
                        // The rider of a trip that has just changed is watching the car.
                        true
                    }
                    message => {
                        let _ = self.tell.send(match message {
                            Down::Offer(offer) => Event::Offer(offer),
                            Down::OfferGone(end) => Event::OfferGone(end),
                            other => Event::Message(other),
                        });
                        continue;
                    }
                },
            };
            pinged = self.ping(connection, urgent).await?;
        }
    }

    fn tell_trip(&mut self, trip: TripBrief) {
        let told = self.trip.as_ref().filter(|told| told.id == trip.id);
        if told.is_none_or(|told| told.version < trip.version) {
            let _ = self.tell.send(Event::Trip(self.trip.insert(trip).clone()));
        }
    }

    /// An urgent ping must not be lost, since the next is a whole cadence away.
    async fn ping(&self, connection: &mut Connection, urgent: bool) -> Result<Instant, Error> {
        let latest = *self.latest.borrow();
        if let Some(ping) = latest {
            let up = Up::Ping(Ping { sent_at: Some(Timestamp::now()), ..ping });
            if urgent { connection.send(&up).await? } else { connection.send_lossy(&up).await? }
        }
        Ok(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gentle_start_is_noticed_once() {
        let stood = AtomicBool::new(false);
        let noticed = [9.0, 0.0, 1.2, -1.0, 2.5, 4.0]
            .map(|mps| drives_off(&stood, &Ping { speed_mps: Some(mps), ..Ping::default() }));
        assert_eq!(noticed, [false, false, false, false, true, false]);
    }
}
