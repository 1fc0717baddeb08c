use std::{fs, path::Path};

use hexhail_protocol::trip::*;
use hexhail_trip_store::*;
use tempfile::TempDir;

use crate::{
    feed::follow,
    rig::*,
    writer::{more_rides, under_load},
};

/// A backup's records, sorted, less the cluster record, which a started store rewrites.
pub fn records(path: &Path) -> Vec<String> {
    let text = fs::read_to_string(path).unwrap();
    let is_record =
        |line: &&str| line.starts_with(r#"{"kind""#) && !line.starts_with(r#"{"kind":"cluster""#);
    let mut lines: Vec<_> = text.lines().filter(is_record).map(String::from).collect();
    lines.sort();
    lines
}

pub async fn a_backup_under_load_is_sound_and_restores_whole(rig: &Rig) {
    let dir = TempDir::new().unwrap();
    let (first, second) = (dir.path().join("first"), dir.path().join("second"));
    let mut rides_before = 0;
    under_load(rig, async |rides| {
        more_rides(rides, 50).await;
        rides_before = rides.get() as u64;
        let contents = rig.contents().await;
        more_rides(rides, 20).await;
        backup(contents, &first).await.unwrap();
    })
    .await;
    let refusal = restore(&first, &rig.site.backend).await.unwrap_err();
    assert!(matches!(refusal, StoreError::InUse(_)) || refusal.to_string().contains("not empty"));

    // To sled and from there back again, so that a store can move either way.
    let (between, copy) = (Site::sled(), Rig::new(rig.site.another()));
    let counts = restore(&first, &between.backend).await.unwrap();
    assert!(counts["trips"] >= rides_before);
    backup(Contents::of(&between.backend).await.unwrap(), &second).await.unwrap();
    restore(&second, &copy.site.backend).await.unwrap();
    assert_eq!(backup(copy.contents().await, &second).await.unwrap(), counts);
    assert!(records(&first) == records(&second));
    assert!(
        restore(&first, &copy.site.backend).await.unwrap_err().to_string().contains("not empty")
    );

    copy.launch("a:1", &copy.site.backend).await.unwrap();
    assert_eq!(copy.assert_sound().await["trips"], counts["trips"]);
    let watch = Watch::ShardOf(text("default"));
    let (mut old, new) = (follow(rig, &watch, None).await, follow(&copy, &watch, None).await);
    old.cursor.position = new.cursor.position;
    assert!(follow(&copy, &watch, Some(&old)).await.reset, "a restored store has a new id");
}

async fn small_backup(dir: &Path) -> String {
    let rig = Rig::start(Site::memory()).await;
    rig.ride("r1", "d1").await;
    rig.pair(&*rig.request("r2").await, "d2").await;
    backup(rig.contents().await, &dir.join("backup")).await.unwrap();
    fs::read_to_string(dir.join("backup")).unwrap()
}

async fn restore_text(dir: &Path, text: &str, site: &Site) -> Result<Counts, StoreError> {
    fs::write(dir.join("edited"), text).unwrap();
    restore(&dir.join("edited"), &site.backend).await
}

#[tokio::test(start_paused = true)]
async fn a_backup_that_is_not_whole_is_refused_naming_the_cause() {
    let (dir, site) = (TempDir::new().unwrap(), Site::memory());
    let whole = small_backup(dir.path()).await;
    let line_ends = whole.trim_end().match_indices('\n').map(|(at, _)| at + 1);
    let cuts =
        line_ends.flat_map(|end| [end, end + 9]).map(|end| (whole[..end].into(), "cut short"));
    let edits = [
        (whole.replace("1150", "1151"), "checksum"),
        (whole.replace(r#""completed""#, "7"), "line "),
        (whole.repeat(2), "goes on after its end"),
        (whole.replace(r#""hexhail_backup":"#, r#""hexhail_backup":999"#), "upgrade"),
        (String::new(), "does not start as a Hexhail backup"),
    ];
    for (text, cause) in cuts.chain(edits) {
        let refusal = restore_text(dir.path(), &text, &site).await.unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    // None of those wrote anything, and an editor's marks do no harm.
    let resaved = format!("\u{feff}{}", whole.replace('\n', "\r\n\r\n"));
    assert_eq!(restore_text(dir.path(), &resaved, &site).await.unwrap()["trips"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_backup_replaces_only_a_backup_and_needs_a_store() {
    let dir = TempDir::new().unwrap();
    small_backup(dir.path()).await;
    small_backup(dir.path()).await;
    let notes = dir.path().join("notes");
    fs::write(&notes, "mine").unwrap();
    backup(Contents::of(&Site::memory().backend).await.unwrap(), &notes).await.unwrap_err();
    assert_eq!(fs::read_to_string(notes).unwrap(), "mine");
    assert!(Contents::of(&Backend::Sled(dir.path().join("nothing"))).await.is_err());
    assert_eq!(dir.path().read_dir().unwrap().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn the_check_finds_each_kind_of_damage() {
    let dir = TempDir::new().unwrap();
    let whole = small_backup(dir.path()).await;
    for (kind, from, to, fault) in [
        ("events", r#""seq":3,"#, r#""seq":30,"#, "have a gap"),
        ("drivers", r#""id":"d2""#, r#""id":"d3""#, "its driver is free"),
        ("drivers", r#""id":"d2""#, r#""id":"d3""#, "held by what has ended"),
        ("drivers", r#""trips":1"#, r#""trips":2"#, "trip count"),
        ("trips", r#""final_amount":1150"#, r#""final_amount":null"#, "its fare"),
        ("trips", r#""version":7"#, r#""version":8"#, "has no event"),
        ("offers", r#""accepted""#, r#""open""#, "its trip has moved on"),
        ("confirmations", "trip_default_1", "trip_default_2", "do not pair up"),
    ] {
        let edit = |line: &String| {
            let of_kind = line.starts_with(&format!(r#"{{"kind":"{kind}""#));
            if of_kind { line.replace(from, to) } else { line.clone() }
        };
        let lines: Vec<_> = records(&dir.path().join("backup")).iter().map(edit).collect();
        let hash = xxhash_rust::xxh3::xxh3_64(lines.concat().as_bytes());
        let tail = format!(r#"{{"records":{},"xxh3":"{hash:016x}"}}"#, lines.len());
        let text = [whole.lines().next().unwrap(), &lines.join("\n"), &tail].join("\n");
        let site = Site::memory();
        restore_text(dir.path(), &text, &site).await.unwrap();
        let faults = check(Contents::of(&site.backend).await.unwrap()).await.unwrap().faults;
        assert!(faults.iter().any(|found| found.contains(fault)), "{fault}: {faults:?}");
    }
}
