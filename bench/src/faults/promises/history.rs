//! All that the clients were told, and when.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use hexhail_protocol::{
    booking::{BookingStatus, BookingView, Window},
    ride::TripView,
    trip::{Event, EventKind, TripStatus},
};
use serde::{Deserialize, Serialize};

/// The time since the run began.
pub type Moment = Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Promise {
    OneTripForADriver,
    OneDriverForATrip,
    NoOverlappingBookings,
    WritesSurvive,
    OneResultForAKey,
    ChargedOnceAsQuoted,
    WithinBudget,
    NobodyStuck,
    /// No call is refused for a reason that what the client knows rules out.
    RefusedOnlyWithCause,
    Recovers,
    EnoughLoad,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Breach {
    pub promise: Promise,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Trip(TripStatus),
    Booking(BookingStatus),
}

/// One answer. It was true at some moment between the first try and the answer.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub asked: Moment,
    pub answered: Moment,
    pub version: u64,
    pub state: State,
}

/// A driver, vehicle or provider was told that the trip or booking is theirs.
#[derive(Clone, Debug)]
pub struct Tenure {
    pub holder: String,
    /// A booking's.
    pub window: Option<Window>,
    pub from: Moment,
    /// When they first asked to be done with it.
    pub until: Option<Moment>,
    /// They asked to give it back.
    pub quit: bool,
}

/// What ops are told at the end, beside the last sighting.
#[derive(Clone, Debug)]
pub struct Ending {
    pub holder: Option<String>,
    pub owed: u64,
    /// What it cost, unless that goes by time or it was never served.
    pub price: Option<u64>,
}

/// Of one trip or booking.
#[derive(Clone, Debug, Default)]
pub struct Story {
    pub sightings: Vec<Sighting>,
    pub tenures: Vec<Tenure>,
    /// From when something other than its holder may have ended it.
    pub doomed: Option<Moment>,
    /// It last began `matching` no later than this, if that is after its first sighting.
    pub rematched: Option<Moment>,
    /// Its driver was refused a step.
    pub refused: bool,
    pub on_a_good_card: bool,
    /// The price that its rider was told beforehand.
    pub quoted: Option<u64>,
    pub ending: Option<Ending>,
}

/// The event log says that a trip has this driver from here on, or none.
pub struct Pairing {
    pub trip: String,
    pub driver: Option<String>,
}

#[derive(Default)]
pub struct History {
    pub stories: BTreeMap<String, Story>,
    /// The trips or bookings that each idempotency key has given.
    pub keys: BTreeMap<String, BTreeSet<String>>,
    /// In the log's order.
    pub pairings: Vec<Pairing>,
    pub counts: BTreeMap<&'static str, u64>,
    /// Those that were plain at once.
    pub breaches: Vec<Breach>,
}

/// A trip or a booking, as an answer shows it.
pub trait Shown {
    fn id(&self) -> String;
    /// The key that made it, which the clients choose so that it can be read off the answer.
    fn key(&self) -> String;
    fn stands(&self) -> (u64, State);
}

impl Shown for TripView {
    fn id(&self) -> String {
        self.id.to_string()
    }

    fn key(&self) -> String {
        self.quote.id.to_string()
    }

    fn stands(&self) -> (u64, State) {
        (self.version, State::Trip(self.status))
    }
}

impl Shown for BookingView {
    fn id(&self) -> String {
        self.id.to_string()
    }

    fn key(&self) -> String {
        self.ends_at.ms().to_string()
    }

    fn stands(&self) -> (u64, State) {
        (self.version, State::Booking(self.status))
    }
}

impl History {
    pub fn story(&mut self, id: &impl ToString) -> &mut Story {
        self.stories.entry(id.to_string()).or_default()
    }

    pub fn see(&mut self, shown: &impl Shown, asked: Moment, answered: Moment) -> &mut Story {
        let (id, (version, state)) = (shown.id(), shown.stands());
        self.keys.entry(shown.key()).or_default().insert(id.clone());
        let story = self.story(&id);
        story.sightings.push(Sighting { asked, answered, version, state });
        story
    }

    pub fn read(&mut self, event: &Event) {
        use EventKind::*;
        let driver = match event.kind {
            TripAccepted | TripStarted => event.driver_id.as_ref().map(|id| id.as_str().into()),
            TripRematching | TripCompleted | TripCancelled => None,
            _ => return,
        };
        let trip = event.trip_id.as_ref().map(ToString::to_string);
        self.pairings.extend(trip.map(|trip| Pairing { trip, driver }));
    }

    pub fn breach(&mut self, promise: Promise, detail: String) {
        self.breaches.push(Breach { promise, detail });
    }
}

impl Story {
    pub fn hold(&mut self, holder: &str, window: Option<Window>, from: Moment) {
        self.tenures.push(Tenure { holder: holder.into(), window, from, until: None, quit: false });
    }

    pub fn release(&mut self, holder: &str, at: Moment, quit: bool) {
        for tenure in self.tenures.iter_mut().filter(|tenure| tenure.holder == holder) {
            (tenure.until, tenure.quit) = (tenure.until.or(Some(at)), quit);
        }
    }
}
