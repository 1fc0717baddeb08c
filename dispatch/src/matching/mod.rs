//! One market's queue of trips: when to look for cars, how far, and when to give up.

mod busy;
mod habits;
mod round;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use hexhail_protocol::{
    DriverId, Name, Point, Span, Timestamp,
    ping::Vehicle,
    settings::marketplace::{Dispatch, Routing},
};

use self::{busy::BusyCars, habits::Habits};
pub use self::{
    busy::{BusyCar, Wait},
    round::{Round, Shortlist},
};

/// Cars come on duty and drive into reach unannounced, so a queue is looked at this often.
const RECHECK: Span = Span::from_ms(1000);
/// A round that took longer means that the dispatcher is overloaded.
const ROUND_MAX: Span = Span::from_secs(2);
/// How far back offers count as a sign that cars are plentiful.
const PLENTY_S: f64 = 10.0;
/// Keeps a few queued trips in a quiet market from slowing everybody.
const QUEUE_SLACK: f64 = 30.0;

/// A trip that needs an offer.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub pickup: Point,
    pub dropoff: Point,
    /// How long the ride should take.
    pub ride: Span,
    /// The product, and the tags that the car must have.
    pub wants: Vehicle,
    /// When it last entered `matching`.
    pub since: Timestamp,
    /// Its offers since then, all declined or run out.
    pub offers: u32,
    /// Drivers who must not get it: those who had it before, and the rider.
    pub barred: Vec<DriverId>,
    /// From [`Zones::queue_at`](crate::Zones::queue_at) the pickup.
    pub queue_zone: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision<K> {
    /// Claim `driver`, and offer them the trip.
    Offer {
        trip: K,
        driver: DriverId,
        pickup_eta: Span,
    },
    Unfulfilled {
        trip: K,
        why: Unserved,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unserved {
    NobodyInReach,
    WaitedTooLong,
    TooManyOffers,
}

/// For metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gauges {
    pub waiting: usize,
    pub window: Span,
    /// Whether the last round was matched greedily.
    pub greedy: bool,
}

#[derive(Debug)]
struct Waiting {
    request: Request,
    /// Tells this wait from an earlier one of the same trip, which a round may still be about.
    ticket: u64,
    deadline: Timestamp,
    /// When a car, free or busy, was last in reach, or else its first round. `None` before that.
    in_reach_at: Option<Timestamp>,
    /// How many rounds in a row gave every one of its candidates to others.
    crowded_out: u8,
}

/// Decides which car is offered which trip in one market. `K` is a trip's id.
#[derive(Debug)]
pub struct Matcher<K> {
    settings: Dispatch,
    routing: Routing,
    waiting: BTreeMap<K, Waiting>,
    deadlines: BTreeSet<(Timestamp, K)>,
    busy: BusyCars,
    habits: Habits,
    tickets: u64,
    last_round: Timestamp,
    /// Something has happened that a round could act on.
    stirred: bool,
    window: Span,
    recent_offers: f64,
    overloaded: bool,
    greedy: bool,
}

impl<K: Ord + Clone> Matcher<K> {
    /// `routing` is the market's, and serves for rough forecasts only.
    pub fn new(settings: &Dispatch, routing: &Routing) -> Self {
        Self {
            settings: settings.clone(),
            routing: routing.clone(),
            waiting: BTreeMap::new(),
            deadlines: BTreeSet::new(),
            busy: BusyCars::default(),
            habits: Habits::default(),
            tickets: 0,
            last_round: Timestamp::default(),
            stirred: false,
            window: Span::ZERO,
            recent_offers: 0.0,
            overloaded: false,
            greedy: false,
        }
    }

    /// Takes new settings. Trips that are waiting keep their deadlines.
    pub fn configure(&mut self, settings: &Dispatch, routing: &Routing) {
        (self.settings, self.routing) = (settings.clone(), routing.clone());
    }

    /// Queues a trip, in place of any earlier request of its own.
    pub fn wait(&mut self, trip: K, request: Request) {
        self.remove(&trip);
        let Dispatch { queue_for, offer_ttl, max_offers, .. } = self.settings;
        let deadline = match request.offers {
            offers if offers < max_offers => request.since + queue_for + offer_ttl * offers,
            _ => request.since,
        };
        self.deadlines.insert((deadline, trip.clone()));
        self.tickets += 1;
        let ticket = self.tickets;
        let waiting = Waiting { request, ticket, deadline, in_reach_at: None, crowded_out: 0 };
        self.waiting.insert(trip, waiting);
        self.stirred = true;
    }

    /// The trip no longer needs an offer.
    pub fn forget(&mut self, trip: &K) {
        self.remove(trip);
    }

    fn remove(&mut self, trip: &K) -> Option<Request> {
        let waiting = self.waiting.remove(trip)?;
        self.deadlines.remove(&(waiting.deadline, trip.clone()));
        if self.waiting.is_empty() {
            self.window = Span::ZERO;
        }
        Some(waiting.request)
    }

    /// The driver has an open offer or a trip. Say so again when the outlook changes.
    pub fn busy(&mut self, driver: DriverId, car: BusyCar) {
        self.busy.insert(driver, car);
    }

    /// The driver's offer or trip has ended, or their claim failed.
    pub fn free(&mut self, driver: &DriverId, now: Timestamp) {
        self.busy.remove(driver);
        self.habits.freed(driver, now);
        self.stirred = true;
    }

    /// The driver accepted an offer, or else declined it or let it run out.
    pub fn answered(&mut self, driver: &DriverId, accepted: bool, now: Timestamp) {
        self.habits.answered(driver, accepted, now);
    }

    /// When to [`begin`](Self::begin), which may be past. `None` while nobody waits. Ask again
    /// after every other call.
    pub fn next_round(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(deadline, _)| self.next_search().min(*deadline))
    }

    fn next_search(&self) -> Timestamp {
        self.last_round + if self.stirred { self.window } else { self.window.max(RECHECK) }
    }

    /// Batching pays only when trips compete for cars, so the window follows the share of recent
    /// trips that are left queueing.
    fn set_window(&mut self, queued: usize, offers: usize, since_last: Span) {
        self.recent_offers *= (-since_last.secs() / PLENTY_S).exp();
        self.recent_offers += offers as f64;
        let scarcity = queued as f64 / (queued as f64 + self.recent_offers + QUEUE_SLACK);
        let longest = self.settings.max_window.min(self.settings.queue_for / 20);
        self.window = Span::from_ms((longest.ms() as f64 * scarcity) as u64);
    }

    /// How much longer a trip may pass over a free car in hope of a better one. The last tenth of
    /// its wait is without hope, which leaves it at least one round.
    fn hope(&self, request: &Request, now: Timestamp) -> Span {
        (request.since + self.settings.queue_for * 9 / 10).since(now)
    }

    /// The longest pickup that a trip takes while a nearer car is about to come free. It grows
    /// slowly at first, since most waits are short.
    fn reach(&self, request: &Request, now: Timestamp) -> Span {
        let Dispatch { first_reach, max_reach, .. } = self.settings;
        let waited = now.since(request.since).secs();
        let progress = waited / (waited + self.hope(request, now).secs());
        let growth = (max_reach.secs() / first_reach.secs()).powf(progress * progress);
        Span::from_ms((first_reach.ms() as f64 * growth) as u64)
    }

    /// For each trip that a round has left queueing, what it can hope for if the busy cars in
    /// reach serve the oldest first.
    ///
    /// It weighs trips against busy cars, so call it every few seconds rather than every round.
    pub fn waits(&self, now: Timestamp) -> Vec<(K, Wait)> {
        let looked_at = self.waiting.iter().filter(|(_, waiting)| waiting.in_reach_at.is_some());
        let mut queue: Vec<_> = looked_at.collect();
        queue.sort_by_key(|(_, waiting)| waiting.request.since);
        let mut forecast = self.busy.forecast(&self.routing, self.settings.max_radius_m, now);
        let serve = |(trip, Waiting { request, deadline, .. }): (&K, &Waiting)| {
            (trip.clone(), forecast.serve(request, deadline.since(now), self.settings.max_reach))
        };
        queue.into_iter().map(serve).collect()
    }

    pub fn gauges(&self) -> Gauges {
        Gauges { waiting: self.waiting.len(), window: self.window, greedy: self.greedy }
    }
}
