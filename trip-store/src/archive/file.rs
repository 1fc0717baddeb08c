//! The backup format: JSON lines. A head names the format, each record has a line, and a tail
//! counts and hashes them, so that a file which was cut short or changed is never taken for whole.

use std::{
    fmt::Display,
    fs::File,
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, stream};
use hexhail_protocol::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::Xxh3;

use crate::{
    StoreError,
    ledger::Pages,
    record::{FORMAT, Kind, Record, check_format, write_json},
};

/// Room for the largest settings, escaped.
const LINE_BYTES_MAX: u64 = 256 << 20;
const HEAD_BYTES_MAX: u64 = 4096;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Head {
    hexhail_backup: u32,
    taken_at: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Line<'a, R> {
    kind: &'a str,
    record: R,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Tail {
    records: u64,
    /// Of the records' lines, without their line ends.
    xxh3: String,
}

#[derive(Default)]
struct Tally(u64, Xxh3);

impl Tally {
    fn add(&mut self, line: &[u8]) {
        self.0 += 1;
        self.1.update(line);
    }

    fn tail(&self) -> Tail {
        Tail { records: self.0, xxh3: format!("{:016x}", self.1.digest()) }
    }
}

/// Appends `record`'s line, without its end.
pub fn encode(record: &Record, bytes: &mut Vec<u8>) {
    write_json(&Line { kind: record.kind().table(), record }, bytes);
}

pub fn decode(line: &[u8]) -> Result<Record, StoreError> {
    let line: Line<&RawValue> = serde_json::from_slice(line).map_err(StoreError::unreadable)?;
    Kind::named(line.kind)?.decode(line.record.get().as_bytes())
}

pub struct Writer {
    path: PathBuf,
    /// Readable by its owner only, and deleted if it is not finished.
    file: BufWriter<NamedTempFile>,
    tally: Tally,
    line: Vec<u8>,
}

impl Writer {
    pub fn create(path: &Path, taken_at: Timestamp) -> Result<Self, StoreError> {
        if let Ok(old) = path.metadata()
            && (!old.is_file() || old.len() > 0 && Reader::open(path).is_err())
        {
            return Err(refused(path, "it exists and is no backup, so it was left alone"));
        }
        let file = NamedTempFile::new_in(folder(path));
        let file = BufWriter::new(file.map_err(|error| StoreError::disk(path, error))?);
        let mut writer =
            Self { path: path.into(), file, tally: Tally::default(), line: Vec::new() };
        write_json(&Head { hexhail_backup: FORMAT, taken_at }, &mut writer.line);
        writer.end_line().map(|()| writer)
    }

    pub fn write(&mut self, record: &Record) -> Result<(), StoreError> {
        encode(record, &mut self.line);
        self.tally.add(&self.line);
        self.end_line()
    }

    fn end_line(&mut self) -> Result<(), StoreError> {
        self.line.push(b'\n');
        let written = self.file.write_all(&self.line);
        self.line.clear();
        written.map_err(|error| StoreError::disk(&self.path, error))
    }

    pub fn finish(mut self) -> Result<(), StoreError> {
        write_json(&self.tally.tail(), &mut self.line);
        self.end_line()?;
        let keep = || -> io::Result<()> {
            let file = self.file.into_inner()?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            File::open(folder(&self.path))?.sync_all()
        };
        keep().map_err(|error| StoreError::disk(&self.path, error))
    }
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn refused(path: &Path, cause: impl Display) -> StoreError {
    StoreError::Refused(format!("{}: {cause}", path.display()))
}

struct Reader {
    path: PathBuf,
    file: BufReader<File>,
    line_number: u64,
    tally: Tally,
    ended: bool,
}

/// When the backup was taken, and its records. They end in an error unless the file is whole.
pub fn read(path: &Path) -> Result<(Timestamp, Pages), StoreError> {
    let (head, mut reader) = Reader::open(path)?;
    let pages = std::iter::from_fn(move || (!reader.ended).then(|| reader.page()));
    Ok((head.taken_at, stream::iter(pages).boxed()))
}

impl Reader {
    fn open(path: &Path) -> Result<(Head, Self), StoreError> {
        let file = BufReader::new(File::open(path).map_err(|error| StoreError::disk(path, error))?);
        let (path, tally) = (path.to_owned(), Tally::default());
        let mut reader = Self { path, file, line_number: 0, tally, ended: false };
        let line = reader.line(HEAD_BYTES_MAX)?.unwrap_or_default();
        let head = serde_json::from_slice::<Head>(
            line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line),
        );
        let cause =
            "it does not start as a Hexhail backup does: is it compressed, or not in UTF-8?";
        let head = head.map_err(|_| refused(&reader.path, cause))?;
        check_format(head.hexhail_backup).map_err(|error| refused(&reader.path, error))?;
        Ok((head, reader))
    }

    /// The next line that is not blank.
    fn line(&mut self, bytes_max: u64) -> Result<Option<Vec<u8>>, StoreError> {
        loop {
            let mut line = Vec::new();
            let read = self.file.by_ref().take(bytes_max).read_until(b'\n', &mut line);
            if read.map_err(|error| StoreError::disk(&self.path, error))? == 0 {
                return Ok(None);
            }
            self.line_number += 1;
            line.truncate(line.trim_ascii_end().len());
            if !line.is_empty() {
                return Ok(Some(line));
            }
        }
    }

    fn page(&mut self) -> Result<Vec<Record>, StoreError> {
        self.ended = true;
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES {
            let line = self.line(LINE_BYTES_MAX)?.ok_or_else(|| self.cut_short())?;
            match decode(&line) {
                Ok(record) => page.push(record),
                Err(error) => return self.end(&line, error).map(|()| page),
            }
            self.tally.add(&line);
            bytes += line.len();
        }
        self.ended = false;
        Ok(page)
    }

    /// Judges a line that is no record, and so must be the tail.
    fn end(&mut self, line: &[u8], not_a_record: StoreError) -> Result<(), StoreError> {
        let number = self.line_number;
        let last = self.line(HEAD_BYTES_MAX)?.is_none();
        let cause = match serde_json::from_slice::<Tail>(line) {
            Ok(_) if !last => format!("it goes on after its end, at line {number}"),
            Ok(tail) if tail == self.tally.tail() => return Ok(()),
            Ok(_) => "its records do not match its checksum, so it was changed or damaged".into(),
            Err(_) if last => return Err(self.cut_short()),
            Err(_) => format!("line {number}: {not_a_record}"),
        };
        Err(refused(&self.path, cause))
    }

    fn cut_short(&self) -> StoreError {
        refused(&self.path, format!("it is cut short, after {} records", self.tally.0))
    }
}
