//! Reading a table as it was at one moment, while it is written to. sled has no snapshots.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Included},
};

use super::shelf::{Batch, Entry, Table};
use crate::StoreError;

/// Small, because commits wait while a page is read.
const PAGE_BYTES: usize = 128 << 10;
const PRESERVED_BYTES_MAX: usize = 256 << 20;

pub struct Frozen {
    /// The keys from here up to `end` have not been read.
    next: Vec<u8>,
    end: Vec<u8>,
    /// What those of them that have since been written held at the start.
    preserved: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    preserved_bytes: usize,
}

impl Frozen {
    pub fn new(start: Vec<u8>, end: Vec<u8>) -> Self {
        Self { next: start, end, preserved: BTreeMap::new(), preserved_bytes: 0 }
    }

    /// Keeps what `batch` is about to replace. False if that is more than it may hold.
    pub fn preserve(&mut self, table: &dyn Table, batch: &Batch) -> Result<bool, StoreError> {
        for (key, _) in batch {
            if (&self.next..&self.end).contains(&key) && !self.preserved.contains_key(key) {
                let old = table.get(key)?;
                self.preserved_bytes += weight(key, &old);
                self.preserved.insert(key.clone(), old);
            }
        }
        Ok(self.preserved_bytes <= PRESERVED_BYTES_MAX)
    }

    pub fn next_page(&mut self, table: &dyn Table) -> Result<Option<Vec<Entry>>, StoreError> {
        if self.next >= self.end {
            return Ok(None);
        }
        let start = std::mem::replace(&mut self.next, self.end.clone());
        let (mut page, mut bytes) = (BTreeMap::new(), 0);
        for entry in table.range((Included(start), Excluded(self.end.clone()))) {
            let (key, value) = entry?;
            if bytes >= PAGE_BYTES {
                self.next = key;
                break;
            }
            bytes += value.len();
            page.insert(key, Some(value));
        }
        let unread = self.preserved.split_off(&self.next);
        for (key, old) in std::mem::replace(&mut self.preserved, unread) {
            self.preserved_bytes -= weight(&key, &old);
            page.insert(key, old);
        }
        Ok(Some(page.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()))
    }
}

fn weight(key: &[u8], value: &Option<Vec<u8>>) -> usize {
    size_of::<Entry>() + key.len() + value.as_ref().map_or(0, Vec::len)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    #[test]
    fn an_export_shows_one_moment_whatever_is_written_between_its_pages() {
        for seed in 0..20 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let mut batch = |count| -> Batch {
                let write = |_| {
                    let value = random.random_bool(0.7).then(|| vec![random.random(); 20_000]);
                    (vec![random.random_range(0..200)], value)
                };
                (0..count).map(write).collect()
            };
            let mut table = BTreeMap::new();
            table.apply(batch(150)).unwrap();
            let at_start: Vec<_> = table.clone().into_iter().collect();

            let (mut frozen, mut read) = (Frozen::new(vec![0], vec![255]), Vec::new());
            while let Some(page) = frozen.next_page(&table).unwrap() {
                read.extend(page);
                let batch = batch(20);
                assert!(frozen.preserve(&table, &batch).unwrap());
                table.apply(batch).unwrap();
            }
            assert!(read == at_start, "seed {seed}");
        }
    }
}
