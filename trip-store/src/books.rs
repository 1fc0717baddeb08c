//! What a shard's writer knows, and what it has decided since its last commit. No I/O.
//!
//! The books run ahead of the disk, so nothing read from them is told to anyone until the commit.
//! If that fails they are thrown away.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::take,
    sync::Arc,
};

use hexhail_protocol::{
    Name, Problem, Timestamp,
    id::RiderId,
    payment::{Payment, PaymentId},
    trip::{Change, Event, Trip, TripId, TripStatus},
};

use crate::{
    diary::Diary,
    ledger::Writes,
    outside::Duties,
    record::{Filed, Held, Key, Live, Market, Record, WebhookCursor},
    spells::Spells,
};

/// Why a command has no result yet. It must have written nothing.
#[derive(Debug)]
pub enum Halt {
    /// It asked for a record that is not in RAM, and will be run again once that is fetched.
    Fetch,
    Refused(Problem),
}

impl From<Problem> for Halt {
    fn from(problem: Problem) -> Self {
        Self::Refused(problem)
    }
}

#[derive(Default)]
pub struct Books {
    /// The time of the commands being decided.
    pub now: Timestamp,
    pub duties: Duties,
    pub diary: Diary,
    pub spells: Spells,
    live: Live,
    payments_due: BTreeSet<(Timestamp, PaymentId)>,
    deadlines: BTreeSet<(Timestamp, Key)>,
    /// Each rider's active trips, of which a market has at most one.
    riding: BTreeMap<RiderId, Vec<TripId>>,
    matching: BTreeMap<Name, u32>,
    /// The events of all markets so far.
    position: u64,
    /// What is known of records that are not live, until the next commit.
    fetched: BTreeMap<Key, Option<Record>>,
    wanted: BTreeSet<Key>,
    writes: Writes,
    changes: Vec<Change>,
}

impl Books {
    pub fn new(live: Vec<Record>, duties: Duties) -> Self {
        let mut books = Self { duties, ..Self::default() };
        live.into_iter().for_each(|record| books.hold(record.key(), Some(record)));
        books.position = books.live.markets.values().map(|market| market.seq).sum();
        let markets: Vec<_> = books.live.markets.values().cloned().collect();
        markets.iter().for_each(|market| books.start_webhooks(market));
        books
    }

    /// A webhook that is new to `market` gets the events from here on.
    fn start_webhooks(&mut self, market: &Market) {
        for webhook in self.duties.webhooks.clone() {
            let key = (webhook, market.name.clone());
            if !self.live.webhook_cursors.contains_key(&key) {
                self.put(WebhookCursor { webhook: key.0, market: key.1, seq: market.seq });
            }
        }
    }

    pub fn payments_by_due_time(&self) -> impl Iterator<Item = &Arc<Payment>> {
        self.payments_due.iter().filter_map(|(_, id)| self.live.payments.get(id))
    }

    pub fn live(&self) -> &Live {
        &self.live
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// A record, live or not. Ask for all that a command needs before stopping at the first
    /// [`Halt::Fetch`], and they are fetched together.
    pub fn get<T: Filed>(&mut self, id: &T::Id) -> Result<Option<Arc<T>>, Halt> {
        let held = T::held(&self.live).get(id);
        if held.is_some() || T::HELD == Held::Always {
            return Ok(held.cloned());
        }
        let key = T::key(id.clone());
        match self.fetched.get(&key) {
            Some(known) => Ok(known.as_ref().and_then(T::of).cloned()),
            None => {
                self.wanted.insert(key);
                Err(Halt::Fetch)
            }
        }
    }

    pub fn put<T: Filed>(&mut self, record: T) -> Arc<T> {
        let record = Arc::new(record);
        self.write(T::key(record.id()), Some(T::record(Arc::clone(&record))));
        record
    }

    /// Puts a record, or with `None` deletes it.
    pub fn write(&mut self, key: Key, record: Option<Record>) {
        let live = record.clone().filter(Record::is_live);
        if live.is_none() {
            self.fetched.insert(key.clone(), record.clone());
        }
        if key.kind().held() != Held::Never {
            self.hold(key.clone(), live);
        }
        self.writes.insert(key, record);
    }

    fn hold(&mut self, key: Key, new: Option<Record>) {
        let old = match &new {
            Some(new) => self.live.insert(new.clone()),
            None => self.live.remove(&key),
        };
        self.diary.follow(old.as_ref(), new.as_ref());
        let [was_due, due] = [&old, &new].map(|record| record.as_ref().and_then(Record::deadline));
        if was_due != due {
            was_due.map(|at| self.deadlines.remove(&(at, key.clone())));
            self.deadlines.extend(due.map(|at| (at, key)));
        }
        let [was_due, due] = [&old, &new].map(|record| {
            let payment = Payment::of(record.as_ref()?)?;
            Some((payment.due_at?, payment.id.clone()))
        });
        was_due.map(|due| self.payments_due.remove(&due));
        self.payments_due.extend(due);
        let [old, new] = [&old, &new].map(|record| record.as_ref().and_then(Trip::of));
        match (old, new) {
            (None, Some(trip)) => {
                self.riding.entry(trip.rider.clone()).or_default().push(trip.id.clone());
            }
            (Some(trip), None) => {
                let mut others = self.riding.remove(&trip.rider).unwrap_or_default();
                others.retain(|id| *id != trip.id);
                self.riding.extend((!others.is_empty()).then(|| (trip.rider.clone(), others)));
            }
            _ => {}
        }
        for (trip, change) in [(old, -1), (new, 1)] {
            if let Some(trip) = trip.filter(|trip| trip.status == TripStatus::Matching) {
                let count = self.matching.entry(trip.id.market().clone()).or_default();
                *count = count.saturating_add_signed(change);
            }
        }
    }

    pub fn market(&self, name: &Name) -> Market {
        let known = self.live.markets.get(name).map(|market| Market::clone(market));
        known.unwrap_or_else(|| Market { name: name.clone(), seq: 0, min_epoch: 0 })
    }

    pub fn active_trips_of(&self, rider: &RiderId) -> &[TripId] {
        self.riding.get(rider).map_or(&[], Vec::as_slice)
    }

    pub fn matching_in(&self, market: &Name) -> u32 {
        self.matching.get(market).copied().unwrap_or(0)
    }

    /// Gives `event` its market's next number, and logs it with the records of `change`.
    pub fn log(&mut self, event: Event, change: Change) {
        let market = self.market(&event.market);
        if market.seq == 0 {
            self.start_webhooks(&market);
        }
        let seq = market.seq + 1;
        self.put(Market { seq, ..market });
        let event = Arc::new(Event { seq, ..event });
        // No command reads an event, so it need not be among the fetched.
        let record = Record::Event(Arc::clone(&event));
        self.writes.insert(record.key(), Some(record));
        self.changes.push(Change { event: Some(event), ..change });
        self.position += 1;
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    /// The live record whose deadline passed first.
    pub fn pop_due(&mut self) -> Option<Key> {
        self.next_deadline().filter(|at| *at <= self.now)?;
        self.deadlines.pop_first().map(|(_, key)| key)
    }

    pub fn take_wanted(&mut self) -> Vec<Key> {
        take(&mut self.wanted).into_iter().collect()
    }

    /// Takes in what the back end has of `keys`, unless a command has written one since.
    pub fn supply(&mut self, keys: Vec<Key>, found: Vec<Record>) {
        let found = found.into_iter().map(|record| (record.key(), Some(record)));
        for (key, record) in found.chain(keys.into_iter().map(|key| (key, None))) {
            self.fetched.entry(key).or_insert(record);
        }
    }

    /// Whether the books say just what the disk does.
    pub fn is_clean(&self) -> bool {
        self.writes.is_empty()
    }

    /// How many records the next commit has so far.
    pub fn unwritten(&self) -> usize {
        self.writes.len()
    }

    /// What to commit, and then to tell followers.
    pub fn take_batch(&mut self) -> (Writes, Vec<Change>) {
        self.fetched.clear();
        (take(&mut self.writes), take(&mut self.changes))
    }
}
