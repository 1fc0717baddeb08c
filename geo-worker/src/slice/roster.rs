//! Drivers by id, packed in one vector with no holes.

use std::{
    hash::BuildHasher,
    hint::black_box,
    ops::{Index, IndexMut},
};

use hashbrown::{DefaultHashBuilder, HashTable};
use hexhail_geo_index::{Column, column, shrink};
use hexhail_protocol::{DriverId, ring::Slot};

use super::{
    driver::Driver,
    id::{IdRef, PackedId},
};

/// Many small tables, so that growing one is a short pause.
const TABLES: usize = 256;

#[derive(Debug)]
#[repr(C)]
pub(super) struct Row {
    pub id: PackedId,
    pub driver: Driver,
}

const _: () = assert!(size_of::<Row>() == 48, "a row is most of what a driver costs");

impl Row {
    #[inline]
    pub fn slot(&self) -> Slot {
        self.id.with_text(Slot::of)
    }
}

/// An id, ready to be looked up.
pub(super) struct Sought<'a> {
    id: IdRef<'a>,
    hash: u64,
}

/// A driver's key is its place among the rows. Removing one gives its key to the last.
#[derive(Debug)]
pub(super) struct Roster {
    rows: Column<Row>,
    tables: Box<[HashTable<u32>; TABLES]>,
    /// Seeded at random, since callers choose ids. Nothing depends on the tables' order.
    hasher: DefaultHashBuilder,
}

/// The last table gets twice the share of the first, so that they do not all grow at once.
#[inline]
fn table(hash: u64) -> usize {
    // A table itself uses a hash's lowest and highest bits.
    let share = hash >> 36 & 0xffff;
    (share * (4 * 0x10000 - share) * TABLES as u64 / (3 << 32)) as usize % TABLES
}

impl Roster {
    pub fn new() -> Self {
        let tables = Box::new([const { HashTable::new() }; TABLES]);
        Self { rows: column(), tables, hasher: DefaultHashBuilder::default() }
    }

    #[inline]
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// One more than the highest key.
    #[inline]
    pub fn end(&self) -> u32 {
        self.rows.len() as u32
    }

    #[inline]
    pub fn sought<'a>(&self, id: &'a DriverId) -> Sought<'a> {
        let id = id.into();
        Sought { id, hash: self.hasher.hash_one(id) }
    }

    #[inline]
    pub fn find(&self, &Sought { id, hash }: &Sought) -> Option<u32> {
        self.tables[table(hash)].find(hash, |key| self[*key].id.get() == id).copied()
    }

    /// Most likely the driver's key, found without reading any row.
    #[inline]
    pub fn guess(&self, &Sought { hash, .. }: &Sought) -> Option<u32> {
        self.tables[table(hash)].find(hash, |_| true).copied()
    }

    /// Reads these rows in a short loop, so that the processor waits for all the misses at once.
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = u32>) {
        let ends = |row: &Row| match row.id.get() {
            IdRef::Short(_) => u8::from(row.driver.is_available()),
            IdRef::Long(bytes) => u8::from(row.driver.is_available()) ^ bytes[bytes.len() - 1],
        };
        black_box(keys.fold(0, |sum, key| sum ^ ends(&self[key])));
    }

    /// The id must be new.
    pub fn add(&mut self, id: &DriverId, driver: Driver) -> u32 {
        let (key, Sought { id, hash }) = (self.end(), self.sought(id));
        let Self { rows, tables, hasher } = self;
        rows.push(Row { id: PackedId::new(id), driver });
        let rehash = |key: &u32| hasher.hash_one(rows[*key as usize].id.get());
        tables[table(hash)].insert_unique(hash, key, rehash);
        key
    }

    pub fn swap_remove(&mut self, key: u32) {
        let last = self.end() - 1;
        let Self { rows, tables, hasher } = self;
        let rehash = |key: &u32| hasher.hash_one(rows[*key as usize].id.get());
        let hash = rehash(&key);
        let home = &mut tables[table(hash)];
        home.find_entry(hash, |found| *found == key).expect("every row is in a table").remove();
        if home.len() * 5 < home.num_buckets() {
            home.shrink_to(home.len() + home.len() / 2, rehash);
        }
        if key != last {
            let hash = rehash(&last);
            let moved = tables[table(hash)].find_mut(hash, |found| *found == last);
            *moved.expect("every row is in a table") = key;
        }
        rows.swap_remove(key as usize);
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.rows);
    }

    /// Without what long ids take.
    pub fn bytes(&self) -> usize {
        let tables: usize = self.tables.iter().map(HashTable::allocation_size).sum();
        tables + self.rows.capacity() * size_of::<Row>()
    }
}

impl Index<u32> for Roster {
    type Output = Row;
    #[inline]
    fn index(&self, key: u32) -> &Row {
        &self.rows[key as usize]
    }
}

impl IndexMut<u32> for Roster {
    #[inline]
    fn index_mut(&mut self, key: u32) -> &mut Row {
        &mut self.rows[key as usize]
    }
}
