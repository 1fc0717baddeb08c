//! Records laid out in one ordered table of bytes, which is sled's or the simulation's.

use std::{
    collections::BTreeMap,
    ops::Bound::{self, Excluded, Included, Unbounded},
    sync::Arc,
};

use hexhail_protocol::{
    DriverId, Name, Timestamp,
    id::RiderId,
    trip::{Actor, Event, TripId},
};
use hexhail_ring::keeper::Term;

use serde_json::value::RawValue;

use super::{Query, Writes, frozen::Frozen, not_empty};
use crate::{
    StoreError,
    record::{
        FORMAT, Filed, Held, Key, KeyBytes, Kind, Record, Stamp, Stored, Trail, check_format,
        write_json,
    },
};

// The first byte of a key. The table may use those from 128 up for itself.
const STAMP: u8 = 0;
/// Apart from the rest, so that opening a store reads none of its history.
const LIVE: u8 = 1;
const SETTLED: u8 = 2;
/// Lists of what has ended: of a rider, of a driver and of a market.
const TRIPS_OF: [u8; 3] = [3, 4, 5];
const BOOKINGS_OF: [u8; 3] = [6, 7, 8];

const DELETES_PER_BATCH: usize = 4096;
/// A longer value is cut up on sled, of whose pages each holds some 17.
pub const VALUE_BYTES_MAX: usize = 2000;

pub type Span = (Bound<Vec<u8>>, Bound<Vec<u8>>);
pub type Entry = (Vec<u8>, Vec<u8>);
pub type Entries<'a> = Box<dyn DoubleEndedIterator<Item = Result<Entry, StoreError>> + 'a>;
pub type Batch = Vec<(Vec<u8>, Option<Vec<u8>>)>;

pub trait Table: Send {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;
    fn range(&self, span: Span) -> Entries<'_>;
    /// Atomic, and durable on return.
    fn apply(&mut self, batch: Batch) -> Result<(), StoreError>;
}

impl Table for BTreeMap<Vec<u8>, Vec<u8>> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(BTreeMap::get(self, key).cloned())
    }

    fn range(&self, span: Span) -> Entries<'_> {
        Box::new(BTreeMap::range(self, span).map(|(key, value)| Ok((key.clone(), value.clone()))))
    }

    fn apply(&mut self, batch: Batch) -> Result<(), StoreError> {
        for (key, value) in batch {
            match value {
                Some(value) => self.insert(key, value),
                None => self.remove(&key),
            };
        }
        Ok(())
    }
}

pub struct Shelf {
    table: Box<dyn Table>,
    term: Option<Term>,
    /// The export under way.
    frozen: Option<Frozen>,
    exports: u64,
}

impl Shelf {
    pub fn new(table: impl Table + 'static) -> Self {
        Self { table: Box::new(table), term: None, frozen: None, exports: 0 }
    }

    fn stamp(&self) -> Result<Option<Stamp>, StoreError> {
        let Some(json) = self.table.get(&[STAMP])? else { return Ok(None) };
        let stamp: Stamp = serde_json::from_slice(&json).map_err(StoreError::unreadable)?;
        check_format(stamp.format).map(|()| Some(stamp))
    }

    pub fn set_stamp(&mut self, Term { store, fence }: Term) -> Result<(), StoreError> {
        let mut json = Vec::new();
        write_json(&Stamp { format: FORMAT, store, fence }, &mut json);
        self.table.apply(vec![(vec![STAMP], Some(json))])
    }

    /// A restore writes the stamp last, so records without one are half of a store.
    fn stamp_of_whole(&self) -> Result<Option<Stamp>, StoreError> {
        let stamp = self.stamp()?;
        if stamp.is_none() && self.table.range(everything()).next().is_some() {
            return Err(StoreError::Refused("a restore did not finish here: run it again".into()));
        }
        Ok(stamp)
    }

    /// Makes way for a restore, by deleting what one that did not finish has left.
    pub fn clear_unstamped(&mut self) -> Result<(), StoreError> {
        if self.stamp()?.is_some() {
            return Err(not_empty());
        }
        loop {
            let some = self.table.range(everything()).take(DELETES_PER_BATCH);
            let batch: Batch = some.map(|entry| Ok((entry?.0, None))).collect::<Result<_, _>>()?;
            if batch.is_empty() {
                return Ok(());
            }
            self.table.apply(batch)?;
        }
    }

    pub fn acquire(&mut self, now: Timestamp) -> Result<Term, StoreError> {
        let term = match self.stamp_of_whole()? {
            Some(Stamp { store, fence, .. }) => Term { store, fence: fence + 1 },
            None => Term { store: now.ms() as u64, fence: 1 },
        };
        self.set_stamp(term)?;
        Ok(*self.term.insert(term))
    }

    pub fn load(&self) -> Result<Vec<Record>, StoreError> {
        self.table.range(under(vec![LIVE])).flat_map(unpack).collect()
    }

    pub fn get(&self, keys: &[Key]) -> Result<Vec<Record>, StoreError> {
        let found = keys.iter().map(|key| self.record((SETTLED, key).to_bytes()));
        found.filter_map(Result::transpose).collect()
    }

    fn record(&self, key: Vec<u8>) -> Result<Option<Record>, StoreError> {
        self.table.get(&key)?.map(|json| kind_of(&key)?.decode(&json)).transpose()
    }

    pub fn select(&self, query: Query) -> Result<Vec<Record>, StoreError> {
        match query {
            Query::Events { market, after, limit } => {
                let key = |seq| (SETTLED, Key::Event((market.clone(), seq))).to_bytes();
                let events = self.table.range((Excluded(key(after)), Included(key(u64::MAX))));
                let seen =
                    |event: &Record| Event::of(event).is_some_and(|event| event.seq <= after);
                let unseen =
                    events.flat_map(unpack).skip_while(|event| event.as_ref().is_ok_and(seen));
                unseen.take(limit).collect()
            }
            Query::Trails { ended_by, limit } => {
                // Ids sort by age, and a trip ends after it is made.
                let last =
                    TripId::new(Name::known("z"), ended_by.max(Timestamp::default()), u128::MAX);
                let (start, _) = under((SETTLED, Kind::Trail as u8).to_bytes());
                let old =
                    self.table.range((start, Included((SETTLED, Key::Trail(last)).to_bytes())));
                let due =
                    |it: &Record| Trail::of(it).is_some_and(|it| it.ended_at <= Some(ended_by));
                let old = old.flat_map(unpack);
                old.filter(|trail| trail.as_ref().map_or(true, due)).take(limit).collect()
            }
            Query::Audit { before, limit } => {
                let (start, end) = under((SETTLED, Kind::Audit as u8).to_bytes());
                let end = before.map_or(end, |id| Excluded((SETTLED, Key::Audit(id)).to_bytes()));
                self.table.range((start, end)).rev().take(limit).flat_map(unpack).collect()
            }
            Query::Trips { actor, market, before, limit } => {
                self.ended(Kind::Trip, &actor, market, before.map(|id| id.to_bytes()), limit)
            }
            Query::Bookings { actor, market, before, limit } => {
                self.ended(Kind::Booking, &actor, market, before.map(|id| id.to_bytes()), limit)
            }
        }
    }

    fn ended(
        &self,
        kind: Kind,
        actor: &Actor,
        market: Option<Name>,
        before: Option<Vec<u8>>,
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        let all = (SETTLED, kind as u8).to_bytes();
        let list = list_of(kind, actor, market.as_ref()).unwrap_or_else(|| all.clone());
        let (start, mut end) = under(list.clone());
        if let Some(before) = before {
            end = Excluded([&list[..], &before].concat());
        }
        let wanted = |record: &Record| market.is_none() || record.market() == market.as_ref();
        let listed = self.table.range((start, end)).rev().map(|entry| {
            let record = self.record([&all[..], &entry?.0[list.len()..]].concat())?;
            record.ok_or_else(|| StoreError::unreadable("a listed record is missing"))
        });
        listed.filter(|record| record.as_ref().map_or(true, wanted)).take(limit).collect()
    }

    pub fn commit(&mut self, term: Term, writes: Writes) -> Result<(), StoreError> {
        if self.term == Some(term) { self.write(writes) } else { Err(StoreError::Fenced) }
    }

    pub fn write(&mut self, writes: Writes) -> Result<(), StoreError> {
        let mut batch = Batch::with_capacity(writes.len() * 2);
        pack(writes.values().flatten().filter_map(Event::of), &mut batch);
        let mut json = Vec::new();
        for (key, record) in writes.iter().filter(|(key, _)| key.kind() != Kind::Event) {
            let live = record.as_ref().map(Record::is_live);
            let value = record.as_ref().map(|record| {
                json.clear();
                write_json(record, &mut json);
                json.clone()
            });
            let held = key.kind().held();
            if live == Some(true) || held == Held::Always {
                batch.push(((LIVE, key).to_bytes(), value));
                if key.kind() == Kind::Payment {
                    batch.push(((SETTLED, key).to_bytes(), None));
                }
                continue;
            }
            batch.push(((SETTLED, key).to_bytes(), value));
            if held == Held::WhileLive {
                batch.push(((LIVE, key).to_bytes(), None));
            }
            batch.extend(match record {
                Some(Record::Trip(it)) => {
                    list_keys(TRIPS_OF, (&it.id, it.id.market()), &it.rider, it.driver.as_ref())
                }
                Some(Record::Booking(it)) => {
                    list_keys(BOOKINGS_OF, (&it.id, it.id.market()), &it.rider, Some(&it.provider))
                }
                _ => Batch::new(),
            });
        }
        if let Some(frozen) = &mut self.frozen
            && !frozen.preserve(&*self.table, &batch)?
        {
            self.frozen = None;
        }
        self.table.apply(batch)
    }

    /// Starts an export of the records as they are now, ending any other, and names it.
    pub fn freeze(&mut self) -> Result<u64, StoreError> {
        self.stamp_of_whole()?;
        self.frozen = Some(Frozen::new(vec![LIVE], vec![SETTLED + 1]));
        self.exports += 1;
        Ok(self.exports)
    }

    /// The export's next page, or `None` after its last.
    pub fn export(&mut self, export: u64) -> Result<Option<Vec<Record>>, StoreError> {
        let Some(frozen) = self.frozen.as_mut().filter(|_| export == self.exports) else {
            let cause = "another backup or check began, or the store changed too much meanwhile";
            return Err(StoreError::Refused(format!("reading the store was cut short: {cause}")));
        };
        let page = frozen.next_page(&*self.table)?;
        page.map(|entries| entries.into_iter().map(Ok).flat_map(unpack).collect()).transpose()
    }

    pub fn thaw(&mut self, export: u64) {
        self.frozen.take_if(|_| export == self.exports);
    }
}

fn everything() -> Span {
    (Unbounded, Excluded(vec![128]))
}

/// Every key that starts with `prefix`, which does not end in 255.
fn under(prefix: Vec<u8>) -> Span {
    let end = prefix.split_last().map(|(last, rest)| [rest, &[last + 1]].concat());
    (Included(prefix), end.map_or(Unbounded, Excluded))
}

fn kind_of(key: &[u8]) -> Result<Kind, StoreError> {
    let kind = Kind::ALL.iter().copied().find(|kind| key.get(1) == Some(&(*kind as u8)));
    kind.ok_or_else(|| StoreError::unreadable("a record is of no known kind"))
}

/// Puts each run of a market's events in one JSON array, under the key of its last. They never
/// change, and sled's cost is by the key.
fn pack<'a>(events: impl Iterator<Item = &'a Arc<Event>>, batch: &mut Batch) {
    let (mut last, mut run, mut json) = (None::<&Event>, Vec::new(), Vec::new());
    let mut close = |last: &Event, mut run: Vec<u8>| {
        run.push(b']');
        batch.push(((SETTLED, Key::Event(last.id())).to_bytes(), Some(run)));
    };
    for event in events {
        json.clear();
        write_json(event, &mut json);
        let fits = run.len() + json.len() + 2 <= VALUE_BYTES_MAX;
        let follows = |last: &Event| last.market == event.market && last.seq + 1 == event.seq;
        if let Some(last) = last.replace(event).filter(|last| !fits || !follows(last)) {
            close(last, std::mem::take(&mut run));
        }
        run.push(if run.is_empty() { b'[' } else { b',' });
        run.extend_from_slice(&json);
    }
    if let Some(last) = last {
        close(last, run);
    }
}

/// The record, or the run of records, that an entry holds.
fn unpack(entry: Result<Entry, StoreError>) -> Vec<Result<Record, StoreError>> {
    let records = entry.and_then(|(key, json)| {
        let kind = kind_of(&key)?;
        if !json.starts_with(b"[") {
            return Ok(vec![kind.decode(&json)]);
        }
        let run: Vec<&RawValue> = serde_json::from_slice(&json).map_err(StoreError::unreadable)?;
        Ok(run.into_iter().map(|json| kind.decode(json.get().as_bytes())).collect())
    });
    records.unwrap_or_else(|error| vec![Err(error)])
}

/// What comes before the id in the keys of a list of ended trips or bookings.
fn list_of(kind: Kind, actor: &Actor, market: Option<&Name>) -> Option<Vec<u8>> {
    let [of_rider, of_driver, of_market] = if kind == Kind::Trip { TRIPS_OF } else { BOOKINGS_OF };
    Some(match actor {
        Actor::Rider(rider) => (of_rider, rider).to_bytes(),
        Actor::Driver(driver) => (of_driver, market?, driver).to_bytes(),
        Actor::Ops(_) => (of_market, market?).to_bytes(),
    })
}

/// The keys that put an ended trip or booking in its lists.
fn list_keys(
    [of_rider, of_driver, of_market]: [u8; 3],
    (id, market): (impl KeyBytes, &Name),
    rider: &RiderId,
    driver: Option<&DriverId>,
) -> Batch {
    let of_driver = driver.map(|driver| ((of_driver, market, driver), &id).to_bytes());
    let keys = [(of_rider, rider, &id).to_bytes(), (of_market, market, &id).to_bytes()];
    keys.into_iter().chain(of_driver).map(|key| (key, Some(Vec::new()))).collect()
}
