//! sled, used so that what it has acknowledged survives a power loss.
//!
//! - Its `flush` is only `sync_file_range` on Linux, so each commit also syncs the file.
//! - It puts a page of over 128 KiB in a blob file that it never syncs, so long values are cut up.
//! - It cannot reopen on a full disk, so some space is held back for that.

use std::{
    collections::BTreeMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use hexhail_protocol::ring::Addr;
use sled::IVec;

use super::shelf::{Batch, Entries, Span, Table, VALUE_BYTES_MAX};
use crate::{StoreError, record::KeyBytes};

/// Starts the key of a piece of a long value.
const PIECE: u8 = 255;
/// Starts what stands in a long value's place, before the number of pieces. No JSON starts so.
const IN_PIECES: u8 = 0;
const CACHE_BYTES: u64 = 32 << 20;
const RESERVE_BYTES: u64 = 16 << 20;
/// This much of the reserve is never given to commits.
const RESERVE_BYTES_MIN: u64 = 4 << 20;
const RESERVE_STEP_BYTES: u64 = 64 << 10;

/// The file that says where the store which has the folder open can be called.
const ADDRESS: &str = "address";

pub fn holds_sled(dir: &Path) -> bool {
    dir.join("db").exists()
}

pub fn announce(dir: &Path, addr: &Addr) -> Result<(), StoreError> {
    fs::write(dir.join(ADDRESS), addr.as_str()).map_err(|error| StoreError::disk(dir, error))
}

/// Where the store that has `dir` open can be called.
pub fn running_at(dir: &Path) -> Result<Addr, StoreError> {
    let text = fs::read_to_string(dir.join(ADDRESS)).unwrap_or_default();
    let cause = "is open in a store that is still starting, or in another tool: try again";
    text.parse().map_err(|_| StoreError::Unreachable(format!("{} {cause}", dir.display())))
}

pub struct SledTable {
    dir: PathBuf,
    db: sled::Db,
    /// Our own handle on sled's log.
    log: File,
    /// Whether any key that starts with these two bytes has had a long value. Most kinds have
    /// none, and their writes need not look for old pieces to delete.
    cut: BTreeMap<[u8; 2], bool>,
    /// Last, so that it is let go after sled is.
    _lock: File,
}

impl SledTable {
    pub fn open(dir: &Path) -> Result<Self, StoreError> {
        let disk = |error| StoreError::disk(dir, error);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(disk)?;
        let lock = File::create(dir.join("lock")).map_err(disk)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse(dir.into()),
            TryLockError::Error(error) => disk(error),
        })?;

        File::create(dir.join(ADDRESS)).map_err(disk)?;
        // Emptying it gives sled room to recover in.
        let reserve = File::create(dir.join("reserve")).map_err(disk)?;
        let db = open_sled(dir).map_err(|error| StoreError::disk(dir, error))?;
        hold_back(&reserve).map_err(disk)?;

        let log = File::open(dir.join("db")).map_err(disk)?;
        let whole = dir.canonicalize().map_err(disk)?;
        for path in [&whole.join("conf"), &whole, whole.parent().unwrap_or(&whole)] {
            File::open(path).and_then(|file| file.sync_all()).map_err(disk)?;
        }
        let table = Self { dir: dir.into(), db, log, cut: BTreeMap::new(), _lock: lock };
        // A killed writer may have left writes that are readable but not yet durable.
        table.sync().map(|()| table)
    }

    fn failed(&self, error: impl Into<io::Error>) -> StoreError {
        StoreError::disk(&self.dir, error.into())
    }

    fn sync(&self) -> Result<(), StoreError> {
        self.db.flush().map_err(|error| self.failed(error))?;
        self.log.sync_data().map_err(|error| self.failed(error))
    }

    fn raw(&self, key: &[u8]) -> Result<Option<IVec>, StoreError> {
        self.db.get(key).map_err(|error| self.failed(error))
    }

    /// How many pieces the present value of `key` is in.
    fn old_pieces(&mut self, key: &[u8], long: bool) -> Result<u32, StoreError> {
        if let Some(&[space, kind]) = key.first_chunk() {
            let any = || self.db.scan_prefix([PIECE, space, kind]).next().is_some();
            let cut = self.cut.entry([space, kind]).or_insert_with(any);
            *cut |= long;
            if !*cut {
                return Ok(0);
            }
        }
        Ok(self.raw(key)?.and_then(|old| pieces(&old)).unwrap_or(0))
    }

    fn whole(&self, key: &[u8], stored: &[u8]) -> Result<Vec<u8>, StoreError> {
        let Some(count) = pieces(stored) else { return Ok(stored.to_vec()) };
        let mut value = Vec::new();
        for index in 0..count {
            let piece = self.raw(&piece_key(key, index))?;
            value.extend_from_slice(&piece.ok_or(StoreError::unreadable("a value is cut short"))?);
        }
        Ok(value)
    }
}

/// Where the whole reserve does not fit, commits get half of what does, so that the store runs on
/// for a while and can still open after that.
fn hold_back(reserve: &File) -> io::Result<()> {
    for held in (0..RESERVE_BYTES).step_by(RESERVE_STEP_BYTES as usize) {
        let flags = rustix::fs::FallocateFlags::empty();
        if let Err(error) = rustix::fs::fallocate(reserve, flags, held, RESERVE_STEP_BYTES) {
            tracing::warn!(%error, "the store could not hold back all its space for a full disk");
            return reserve.set_len((held / 2).max(held.min(RESERVE_BYTES_MIN)));
        }
    }
    Ok(())
}

fn open_sled(dir: &Path) -> sled::Result<sled::Db> {
    // With no flusher of its own, sled writes only within a commit, which we then sync.
    let config = sled::Config::new().path(dir).cache_capacity(CACHE_BYTES).flush_every_ms(None);
    // sled's threads keep its own lock for a moment after a store in this process has closed.
    for _ in 0..200 {
        match config.open() {
            Err(error) if error.to_string().contains("could not acquire lock") => {
                std::thread::sleep(Duration::from_millis(25));
            }
            opened => return opened,
        }
    }
    config.open()
}

fn pieces(stored: &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(stored.strip_prefix(&[IN_PIECES])?.try_into().ok()?))
}

fn piece_key(key: &[u8], index: u32) -> Vec<u8> {
    [&[PIECE], key, &index.to_be_bytes()].concat()
}

impl Table for SledTable {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.raw(key)?.map(|stored| self.whole(key, &stored)).transpose()
    }

    fn range(&self, span: Span) -> Entries<'_> {
        Box::new(self.db.range(span).map(|entry| {
            let (key, stored) = entry.map_err(|error| self.failed(error))?;
            Ok((key.to_vec(), self.whole(&key, &stored)?))
        }))
    }

    fn apply(&mut self, writes: Batch) -> Result<(), StoreError> {
        let mut batch = sled::Batch::default();
        for (key, value) in writes {
            let long = value.as_ref().is_some_and(|value| value.len() > VALUE_BYTES_MAX);
            for index in 0..self.old_pieces(&key, long)? {
                batch.remove(piece_key(&key, index));
            }
            match value {
                None => batch.remove(key),
                Some(value) if !long => batch.insert(key, value),
                Some(value) => {
                    for (index, piece) in (0..).zip(value.chunks(VALUE_BYTES_MAX)) {
                        batch.insert(piece_key(&key, index), piece);
                    }
                    let count = value.len().div_ceil(VALUE_BYTES_MAX) as u32;
                    batch.insert(key, (IN_PIECES, count).to_bytes());
                }
            }
        }
        self.db.apply_batch(batch).map_err(|error| self.failed(error))?;
        self.sync()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_values_make_no_blobs_and_leave_no_pieces_behind() {
        let dir = tempfile::tempdir().unwrap();
        for length in [100_000, 2001, 2000, 30_000, 0] {
            let mut table = SledTable::open(dir.path()).unwrap();
            let value = (length > 0).then(|| vec![b'{'; length]);
            table.apply((0..40).map(|n| (vec![1, 1, n], value.clone())).collect()).unwrap();
            assert!(table.get(&[1, 1, 39]).unwrap() == value);
            let pieces =
                if length > VALUE_BYTES_MAX { length.div_ceil(VALUE_BYTES_MAX) } else { 0 };
            assert_eq!(table.db.scan_prefix([PIECE]).count(), 40 * pieces);
            assert_eq!(dir.path().join("blobs").read_dir().unwrap().count(), 0);
        }
    }
}
