//! Drivers by id, packed in one vector with no holes.

use std::{
    hash::BuildHasher,
    hint::black_box,
    ops::{Index, IndexMut},
};

use hashbrown::{DefaultHashBuilder, HashTable};
use hexhail_protocol::ring::Slot;

use super::{
    driver::Driver,
    id::{IdRef, PackedId},
};

/// Many small tables, so that growing one is a short pause.
const TABLES: usize = 256;

#[derive(Debug)]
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

/// A driver's key is its place among the rows. Removing one gives its key to the last.
#[derive(Debug)]
pub(super) struct Roster {
    rows: Vec<Row>,
    tables: Box<[HashTable<u32>; TABLES]>,
    /// Seeded at random, since callers choose ids. Nothing depends on the tables' order.
    hasher: DefaultHashBuilder,
}

/// A table itself uses a hash's lowest and highest bits.
#[inline]
fn table(hash: u64) -> usize {
    (hash >> 40) as usize % TABLES
}

impl Roster {
    pub fn new() -> Self {
        let tables = Box::new([const { HashTable::new() }; TABLES]);
        Self { rows: Vec::new(), tables, hasher: DefaultHashBuilder::default() }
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
    pub fn hash(&self, id: IdRef) -> u64 {
        self.hasher.hash_one(id)
    }

    #[inline]
    pub fn find(&self, id: IdRef, hash: u64) -> Option<u32> {
        self.tables[table(hash)].find(hash, |key| self[*key].id.get() == id).copied()
    }

    /// Most likely the key of the id with this hash, found without reading any row.
    #[inline]
    pub fn guess(&self, hash: u64) -> Option<u32> {
        self.tables[table(hash)].find(hash, |_| true).copied()
    }

    /// Reads these rows in a short loop, so that the processor waits for all the misses at once.
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = u32>) {
        for key in keys {
            let row = &self[key];
            black_box((matches!(row.id.get(), IdRef::Long([.., 0])), row.driver.marks));
        }
    }

    /// The id must be new.
    pub fn add(&mut self, id: IdRef, hash: u64, driver: Driver) -> u32 {
        let key = self.end();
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
        hexhail_geo_index::shrink(&mut self.rows);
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
