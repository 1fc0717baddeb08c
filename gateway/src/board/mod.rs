//! This gateway's copy of who has an offer or a trip, and its listeners.
//!
//! A listener is handed states and never a backlog, so one that does not read holds up nobody.

mod follow;

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use dashmap::DashMap;
use hexhail_protocol::{
    DriverId, Name,
    public::Down,
    ride::TripBrief,
    trip::{Change, EventKind, Offer, OfferStatus, Trip, TripId, TripStatus},
};
use tokio::sync::{broadcast, mpsc};

pub use self::follow::follow_store;
use crate::stream::Notice;

/// States of one trip that a subscriber may be behind. Past it the oldest goes.
const STATES_MAX: usize = 8;

type DriverKey = (Name, DriverId);

#[derive(Default)]
pub struct Board {
    /// Drivers who are busy, or connected here.
    desks: DashMap<DriverKey, Desk>,
    subscribers: DashMap<TripId, broadcast::Sender<Arc<Trip>>>,
    /// Whether each market's log is being heard. Markets of one shard share a flag.
    markets: DashMap<Name, Arc<AtomicBool>>,
}

#[derive(Default)]
struct Desk {
    work: Work,
    sessions: Vec<mpsc::Sender<Notice>>,
}

/// A driver's latest offer and latest trip, which may have ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Work {
    pub offer: Option<Arc<Offer>>,
    pub trip: Option<Arc<TripBrief>>,
}

impl Work {
    pub fn open_offer(&self) -> Option<&Arc<Offer>> {
        self.offer.as_ref().filter(|offer| offer.status == OfferStatus::Open)
    }

    pub fn trip_under_way(&self) -> Option<&Arc<TripBrief>> {
        self.trip.as_ref().filter(|trip| trip.is_under_way())
    }
}

impl Desk {
    fn is_needed(&self) -> bool {
        let Self { work, sessions } = self;
        !sessions.is_empty() || work.open_offer().is_some() || work.trip_under_way().is_some()
    }

    fn wake(&self) {
        // A full inbox loses nothing: a session looks at its work after every notice.
        self.sessions.iter().for_each(|inbox| drop(inbox.try_send(Notice::WorkChanged)));
    }
}

/// What `driver` may know of `trip`: nothing of how it went on without them.
fn brief(trip: &Trip, driver: &DriverId) -> Arc<TripBrief> {
    let theirs = trip.driver.as_ref() == Some(driver);
    Arc::new(TripBrief {
        id: trip.id.clone(),
        status: if theirs { trip.status } else { TripStatus::Matching },
        version: trip.version,
        pickup: trip.quote.pickup,
        dropoff: trip.quote.dropoff,
    })
}

impl Board {
    pub fn is_on_trip(&self, market: &Name, driver: DriverId) -> bool {
        let desk = self.desks.get(&(market.clone(), driver));
        desk.is_some_and(|desk| desk.work.trip_under_way().is_some())
    }

    /// Whether the end of a trip of this market would be heard of here.
    pub fn hears(&self, market: &Name) -> bool {
        self.markets.get(market).is_some_and(|heard| heard.load(Relaxed))
    }

    /// Has `inbox` woken whenever the driver's work changes.
    pub fn attend(&self, key: DriverKey, inbox: mpsc::Sender<Notice>) -> Attendance<'_> {
        self.desks.entry(key.clone()).or_default().sessions.push(inbox.clone());
        Attendance { board: self, key, inbox }
    }

    /// Sends `message` down each of the driver's streams on this gateway.
    pub fn tell(&self, key: &DriverKey, message: &Down) {
        for inbox in self.desks.get(key).iter().flat_map(|desk| &desk.sessions) {
            let _ = inbox.try_send(Notice::Send(message.clone()));
        }
    }

    pub fn subscribe(self: &Arc<Self>, trip: TripId) -> Subscription {
        let channel = || broadcast::Sender::new(STATES_MAX);
        let states = self.subscribers.entry(trip.clone()).or_insert_with(channel).subscribe();
        Subscription { states, _place: Place { board: Arc::clone(self), trip } }
    }

    fn apply(&self, Change { event, trip, offer, driver }: Change) {
        let Some(trip) = trip else { return };
        let market = trip.id.market();
        if let Some(offer) = offer {
            self.update((market.clone(), offer.driver.clone()), |work| work.offer = Some(offer));
        }
        let left = event.as_ref().is_some_and(|event| event.kind == EventKind::TripRematching);
        let quitter = driver.as_ref().filter(|_| left).map(|driver| &driver.id);
        if let Some(driver) = trip.driver.as_ref().or(quitter) {
            self.update((market.clone(), driver.clone()), |work| {
                // The log after a long snapshot repeats what the snapshot had passed.
                let later = |had: &Arc<TripBrief>| had.id == trip.id && had.version > trip.version;
                if event.is_none() || !work.trip.as_ref().is_some_and(later) {
                    work.trip = Some(brief(&trip, driver));
                }
            });
        }
        self.publish(&trip);
    }

    fn publish(&self, trip: &Arc<Trip>) {
        if let Some(subscribers) = self.subscribers.get(&trip.id) {
            let _ = subscribers.send(Arc::clone(trip));
        }
    }

    fn update(&self, key: DriverKey, change: impl FnOnce(&mut Work)) {
        let mut desk = match self.desks.entry(key) {
            dashmap::Entry::Occupied(desk) => desk,
            dashmap::Entry::Vacant(place) => place.insert_entry(Desk::default()),
        };
        change(&mut desk.get_mut().work);
        if desk.get().is_needed() { desk.get().wake() } else { drop(desk.remove()) }
    }
}

/// A session's place at its driver's desk, until this is dropped.
pub struct Attendance<'a> {
    board: &'a Board,
    key: DriverKey,
    inbox: mpsc::Sender<Notice>,
}

impl Attendance<'_> {
    pub fn work(&self) -> Work {
        self.board.desks.get(&self.key).map(|desk| desk.work.clone()).unwrap_or_default()
    }
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        self.board.desks.remove_if_mut(&self.key, |_, desk| {
            desk.sessions.retain(|inbox| !inbox.same_channel(&self.inbox));
            !desk.is_needed()
        });
    }
}

/// One trip's later states, until this is dropped.
pub struct Subscription {
    states: broadcast::Receiver<Arc<Trip>>,
    /// After `states`, so that it is dropped after it.
    _place: Place,
}

impl Subscription {
    /// Whether a later state is waiting.
    pub fn is_behind(&self) -> bool {
        !self.states.is_empty()
    }

    /// `None` if the store no longer knows the trip. Cancel-safe.
    pub async fn next(&mut self) -> Option<Arc<Trip>> {
        loop {
            match self.states.recv().await {
                Err(broadcast::error::RecvError::Lagged(_)) => {}
                state => return state.ok(),
            }
        }
    }
}

struct Place {
    board: Arc<Board>,
    trip: TripId,
}

impl Drop for Place {
    fn drop(&mut self) {
        self.board.subscribers.remove_if(&self.trip, |_, all| all.receiver_count() == 0);
    }
}

#[cfg(test)]
pub mod tests;
