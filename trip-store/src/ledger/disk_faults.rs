//! sled on a loop-mounted ext4 image, which fills up or loses its power.
//!
//! The image holds only what the file system has sent to its disk, so once the writer is killed, a
//! copy of it is what a power cut would have left. The copy must open with every acknowledged
//! commit, and is written to in its turn.
//!
//! ```text
//! POWER_LOSSES=100 cargo test -p hexhail-trip-store --lib power_loss -- --ignored
//! ```

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
    time::Duration,
};

use futures_util::TryStreamExt;
use hexhail_protocol::{Name, Timestamp};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use serde_json::Value;
use tempfile::TempDir;

use super::{Lease, Ledger, Writes, embedded::Embedded, puts};
use crate::{
    StoreError,
    record::{ClusterEntry, Key, Kind, Record},
};

const TEST: &str = "ledger::disk_faults::every_acknowledged_commit_survives_a_power_loss";
/// Makes the test's own program the writer, in this folder.
const WRITER: &str = "POWER_LOSS_WRITER";
const LOSSES: u64 = 4;
/// A new store's first commits are a risk of their own.
const LOSSES_PER_STORE: u64 = 5;
const IMAGE_BYTES: u64 = 256 << 20;
/// Enough for the reserve to be given out as far as it ever is.
const FILLS: usize = 8;

/// The JSON of the fixtures' records.
static SAMPLES: LazyLock<BTreeMap<Kind, Vec<String>>> = LazyLock::new(|| {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let fixtures: BTreeSet<_> = fixtures.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    for line in fs::read_to_string(fixtures.last().unwrap().join("backup.jsonl")).unwrap().lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        if let Some(kind) = line["kind"].as_str() {
            samples.entry(Kind::named(kind).unwrap()).or_default().push(line["record"].to_string());
        }
    }
    samples
});

/// A record of each kind, in a market of the commit's own.
fn records(commit: usize) -> Vec<Record> {
    let one = |(kind, samples): (&Kind, &Vec<String>)| {
        let json = samples[commit % samples.len()].replace("\"default", &format!("\"m{commit}"));
        kind.decode(json.as_bytes()).unwrap()
    };
    SAMPLES.iter().map(one).collect()
}

/// Its records, its number, and now and then deletions or a value that would make a blob.
fn writes(commit: usize) -> Writes {
    let mut writes = Writes::new();
    if commit.is_multiple_of(3) {
        writes.extend(records(commit - 1).iter().map(|record| (record.key(), None)));
        // An event is never deleted.
        writes.retain(|key, _| key.kind() != Kind::Event);
    }
    let padding = " ".repeat(if commit.is_multiple_of(7) { 200_000 } else { 0 });
    let number = ClusterEntry { name: Name::known("commit"), value: format!("{commit}{padding}") };
    writes.extend(puts([records(commit), vec![Record::Cluster(number.into())]].concat()));
    writes
}

/// All that the ledger holds, and the number of its last commit.
async fn contents(ledger: &Embedded) -> (BTreeMap<Key, Record>, usize) {
    let all: Vec<_> = ledger.export().await.unwrap().try_concat().await.unwrap();
    let all: BTreeMap<_, _> = all.into_iter().map(|record| (record.key(), record)).collect();
    let last = match all.get(&Key::Cluster(Name::known("commit"))) {
        Some(Record::Cluster(number)) => number.value.trim().parse().unwrap(),
        _ => 0,
    };
    (all, last)
}

/// Prints each commit's number once it is acknowledged, and fails when nobody reads that.
async fn write_until_killed(dir: &Path) {
    let ledger = Embedded::sled(dir).await.unwrap();
    write(&ledger, |commit| println!("\nacknowledged {commit}")).await.unwrap();
}

async fn write(ledger: &Embedded, mut acknowledge: impl FnMut(usize)) -> Result<(), StoreError> {
    let last = contents(ledger).await.1;
    let lease = ledger.acquire(&"writer:1".parse().unwrap(), Timestamp::now()).await?;
    let Lease::Ours(term) = lease else { panic!("there is no other writer") };
    for commit in last + 1.. {
        ledger.commit(term, writes(commit)).await?;
        acknowledge(commit);
    }
    Ok(())
}

/// It must hold exactly the commits up to `acknowledged`, or up to the one that was under way.
async fn open_whole(dir: &Path, acknowledged: usize, fault: &str) -> Embedded {
    let broken = format!("{fault}, after commit {acknowledged}, broke the store");
    let ledger = Embedded::sled(dir).await.expect(&broken);
    let (found, last) = contents(&ledger).await;
    assert!((acknowledged..=acknowledged + 1).contains(&last), "{broken}: it ends at {last}");
    let expected: Writes = (1..=last).flat_map(writes).collect();
    let expected = expected.into_iter().filter_map(|(key, record)| Some((key, record?)));
    assert!(found == expected.collect(), "{broken}: it has other records than were written");
    assert_eq!(dir.join("blobs").read_dir().unwrap().count(), 0, "{broken}");
    ledger
}

/// Gives the last commit that was acknowledged.
fn kill_a_writer(dir: &Path, random: &mut ChaCha8Rng) -> usize {
    let mut writer = Command::new(std::env::current_exe().unwrap());
    writer.args([TEST, "--exact", "--ignored", "--nocapture"]).env(WRITER, dir);
    let mut writer = writer.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map_while(Result::ok);
    let mut numbers = lines.filter_map(|line| line.strip_prefix("acknowledged ")?.parse().ok());
    let so_far = numbers.nth(random.random_range(0..30));
    // So that the kill falls anywhere in a commit.
    std::thread::sleep(Duration::from_micros(random.random_range(0..20_000)));
    writer.kill().unwrap();
    writer.wait().unwrap();
    let so_far = so_far.expect("the writer failed");
    numbers.last().unwrap_or(so_far)
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

struct Disk {
    image: PathBuf,
    store: PathBuf,
    dir: TempDir,
}

impl Disk {
    /// Mounts the image that `make` writes.
    fn new(make: impl FnOnce(&Path)) -> Self {
        let dir = TempDir::with_prefix("hexhail-power-").unwrap();
        let (image, root) = (dir.path().join("image"), dir.path().join("root"));
        make(&image);
        fs::create_dir(&root).unwrap();
        // No timer writes to the image while it is being copied.
        run(Command::new("mount").args(["-o", "loop,commit=600"]).arg(&image).arg(&root));
        Self { image, store: root.join("store"), dir }
    }

    fn blank() -> Self {
        Self::new(|image| {
            File::create(image).unwrap().set_len(IMAGE_BYTES).unwrap();
            run(Command::new("mkfs.ext4").args(["-q", "-b", "4096"]).arg(image));
        })
    }

    fn after_power_loss(&self) -> Self {
        Self::new(|copy| run(Command::new("cp").arg("--sparse=always").arg(&self.image).arg(copy)))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(self.dir.path().join("root")).status();
    }
}

#[test]
fn every_commit_that_power_is_lost_under_has_every_kind_of_record() {
    for commit in 1..=21 {
        let kinds: BTreeSet<_> = writes(commit).values().flatten().map(Record::kind).collect();
        assert_eq!(kinds, Kind::ALL.iter().copied().collect(), "the newest fixture lacks a kind");
    }
}

#[tokio::test]
#[ignore = "needs root, for loop devices"]
async fn every_acknowledged_commit_survives_a_power_loss() {
    if let Some(dir) = std::env::var_os(WRITER) {
        return write_until_killed(dir.as_ref()).await;
    }
    let losses = std::env::var("POWER_LOSSES").map_or(LOSSES, |count| count.parse().unwrap());
    let mut disk = Disk::blank();
    for loss in 1..=losses {
        let acknowledged = kill_a_writer(&disk.store, &mut ChaCha8Rng::seed_from_u64(loss));
        disk = disk.after_power_loss();
        open_whole(&disk.store, acknowledged, &format!("power loss {loss}")).await.close().await;
        if loss.is_multiple_of(LOSSES_PER_STORE) {
            disk = Disk::blank();
        }
    }
}

#[tokio::test]
#[ignore = "needs root, for loop devices"]
async fn a_store_that_fills_its_disk_again_and_again_opens_whole_and_goes_on_once_there_is_room() {
    let disk = Disk::blank();
    let ballast = File::create(disk.store.with_file_name("ballast")).unwrap();
    let flags = rustix::fs::FallocateFlags::empty();
    rustix::fs::fallocate(&ballast, flags, 0, IMAGE_BYTES).unwrap_err();
    ballast.set_len(ballast.metadata().unwrap().len() - (18 << 20)).unwrap();
    ballast.sync_all().unwrap();
    let mut acknowledged = 0;
    for fill in 1..=FILLS {
        let ledger = open_whole(&disk.store, acknowledged, &format!("full disk {fill}")).await;
        acknowledged = contents(&ledger).await.1;
        let failure = write(&ledger, |commit| acknowledged = commit).await.unwrap_err();
        assert!(failure.to_string().contains("No space left"), "{failure}");
        ledger.load().await.expect_err("sled would show the commit that failed");
        ledger.close().await;
    }
    assert!(acknowledged > 0);
    ballast.set_len(0).unwrap();
    let acknowledged = kill_a_writer(&disk.store, &mut ChaCha8Rng::seed_from_u64(0));
    open_whole(&disk.store, acknowledged, "making room").await.close().await;
}
