//! The events that one webhook has yet to take: which to send next, and how far it has come. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use hexhail_protocol::{
    DriverId, Name, Timestamp,
    oversight::DeadLetter,
    trip::{BookingId, Event, TripId},
};

use super::Retries;
use crate::rules::webhooks::Progress;

/// Past this the log is left unread, on disk.
const EVENTS_MAX: usize = 8192;

/// Events that must arrive in order: a trip's, a booking's, or else a driver's.
type Lane = (Name, Option<TripId>, Option<BookingId>, Option<DriverId>);

fn lane(event: &Event) -> Lane {
    let (trip, booking) = (event.trip_id.clone(), event.booking_id.clone());
    let driver = event.driver_id.clone().filter(|_| trip.is_none() && booking.is_none());
    (event.market.clone(), trip, booking, driver)
}

fn place(event: &Event) -> (Name, u64) {
    (event.market.clone(), event.seq)
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Arc<Event>>,
    /// Failed tries of the first.
    tries: u32,
}

pub struct Postbag {
    webhook: Name,
    retries: Retries,
    lanes: BTreeMap<Lane, Queue>,
    /// The lanes that have nothing on its way, by when they may next send.
    idle: BTreeSet<(Timestamp, Lane)>,
    /// By market, the last event read.
    read: BTreeMap<Name, u64>,
    /// What the lanes hold of the log, and of the dead letters.
    fresh: BTreeSet<(Name, u64)>,
    replays: BTreeSet<(Name, u64)>,
    /// These two wait to be recorded.
    failed: Vec<DeadLetter>,
    replayed: Vec<(Name, u64)>,
}

impl Postbag {
    pub fn new(webhook: Name, retries: Retries) -> Self {
        let (lanes, idle, read, fresh, replays, failed, replayed) = Default::default();
        Self { webhook, retries, lanes, idle, read, fresh, replays, failed, replayed }
    }

    pub fn room(&self) -> usize {
        EVENTS_MAX.saturating_sub(self.fresh.len() + self.failed.len())
    }

    /// The last event of `market` that need not be read again.
    pub fn read_to(&self, market: &Name, cursor: u64) -> u64 {
        self.read.get(market).copied().unwrap_or(cursor)
    }

    /// Takes the next event of its market's log.
    pub fn add(&mut self, event: &Arc<Event>, wanted: bool, now: Timestamp) {
        self.read.insert(event.market.clone(), event.seq);
        if wanted && self.fresh.insert(place(event)) {
            self.enqueue(Arc::clone(event), now);
        }
    }

    pub fn replay(&mut self, event: &Event, now: Timestamp) {
        if self.replays.insert(place(event)) {
            self.enqueue(Arc::new(event.clone()), now);
        }
    }

    fn enqueue(&mut self, event: Arc<Event>, now: Timestamp) {
        let queue = self.lanes.entry(lane(&event)).or_default();
        if queue.events.is_empty() {
            self.idle.insert((now, lane(&event)));
        }
        queue.events.push_back(event);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        self.idle.first().map(|(at, _)| *at)
    }

    /// An event to send now. Its lane waits for [`Self::sent`].
    pub fn take(&mut self, now: Timestamp) -> Option<Arc<Event>> {
        self.next_due().filter(|at| *at <= now)?;
        let (_, lane) = self.idle.pop_first()?;
        self.lanes.get(&lane)?.events.front().cloned()
    }

    pub fn sent(&mut self, event: &Event, outcome: Result<(), String>, now: Timestamp) {
        let (lane, place) = (lane(event), place(event));
        let Some(queue) = self.lanes.get_mut(&lane) else { return };
        queue.tries += 1;
        match (outcome, self.retries.pause_after(queue.tries)) {
            (Err(_), Some(pause)) => {
                self.idle.insert((now + pause, lane));
                return;
            }
            (Err(cause), None) => self.failed.push(DeadLetter {
                webhook: self.webhook.clone(),
                market: event.market.clone(),
                seq: event.seq,
                event: event.clone(),
                at: now,
                cause,
                replaying: false,
            }),
            (Ok(()), _) => self.replayed.extend(self.replays.get(&place).cloned()),
        }
        self.fresh.remove(&place);
        queue.events.pop_front();
        queue.tries = 0;
        if queue.events.is_empty() {
            self.lanes.remove(&lane);
        } else {
            self.idle.insert((now, lane));
        }
    }

    pub fn progress(&self) -> Progress {
        let cursor = |(market, read): (&Name, &u64)| {
            let first = self.fresh.range((market.clone(), 0)..=(market.clone(), *read)).next();
            (market.clone(), first.map_or(*read, |(_, seq)| seq - 1))
        };
        Progress {
            webhook: self.webhook.clone(),
            cursors: self.read.iter().map(cursor).collect(),
            failed: self.failed.clone(),
            replayed: self.replayed.clone(),
        }
    }

    /// Forgets what the store has taken of `progress`.
    pub fn recorded(&mut self, progress: &Progress, failed_too: bool) {
        for place in self.replayed.drain(..progress.replayed.len()) {
            self.replays.remove(&place);
        }
        let mut told = 0..progress.failed.len();
        // A letter that failed again had its room already.
        self.failed.retain(|letter| {
            !(told.next().is_some() && (self.replays.remove(&place(&letter.event)) || failed_too))
        });
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{
        Span,
        trip::{EventKind, Party},
    };

    use super::*;
    use crate::rules::bare_event;

    fn event(seq: u64, trip: u128) -> Arc<Event> {
        let (market, at) = (Name::known("default"), Timestamp::default());
        let event = bare_event(&market, at, EventKind::TripWaiting, Party::System);
        Arc::new(Event { seq, trip_id: Some(TripId::new(market, at, trip)), ..event })
    }

    fn bag() -> Postbag {
        Postbag::new(Name::known("crm"), Retries { tries: 2, first_pause: Span::from_secs(1) })
    }

    #[test]
    fn a_failing_event_holds_back_its_own_trip_and_the_cursor_and_nothing_else() {
        let (mut bag, now) = (bag(), Timestamp::default());
        [event(1, 7), event(2, 7), event(3, 8)].iter().for_each(|it| bag.add(it, true, now));
        let (bad, good) = (bag.take(now).unwrap(), bag.take(now).unwrap());
        assert_eq!((bad.seq, good.seq, bag.take(now)), (1, 3, None));
        bag.sent(&bad, Err("500".into()), now);
        bag.sent(&good, Ok(()), now);
        assert_eq!((bag.take(now), bag.progress().cursors[0].1), (None, 0));

        let later = now + Span::from_secs(1);
        assert_eq!(bag.take(later), Some(bad.clone()));
        bag.sent(&bad, Err("500".into()), later);
        assert_eq!(bag.take(later).unwrap().seq, 2);
        let progress = bag.progress();
        assert_eq!((progress.cursors[0].1, progress.failed[0].seq), (1, 1));
    }

    #[test]
    fn dead_letters_that_the_store_has_no_room_for_stop_the_reading() {
        let (mut bag, mut now) = (bag(), Timestamp::default());
        (1..=EVENTS_MAX as u64).for_each(|seq| bag.add(&event(seq, seq.into()), true, now));
        while let Some(due) = bag.next_due() {
            now = due;
            let event = bag.take(now).unwrap();
            bag.sent(&event, Err("down".into()), now);
        }
        let progress = bag.progress();
        bag.recorded(&progress, false);
        assert_eq!(bag.room(), 0);
        bag.recorded(&progress, true);
        assert_eq!(bag.room(), EVENTS_MAX);
    }
}
