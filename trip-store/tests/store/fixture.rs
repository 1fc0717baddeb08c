//! Stores that released versions wrote, which every later version must open.
//!
//! Each folder of `tests/fixtures` is one store three ways: a sled folder, a backup and a
//! PostgreSQL dump. A released one never changes. A release that stores anything new adds it to
//! `fill`, and writes a folder of its own:
//!
//! ```text
//! FIXTURE=0.3 cargo test -p hexhail-trip-store writes_a_fixture -- --ignored
//! ```

use std::{
    collections::BTreeSet,
    fs,
    net::TcpListener,
    path::{Path, PathBuf},
};

use hexhail_protocol::{
    Span, booking::*, fare::Multiplier, oversight::*, settings::Edition, trip::*,
};
use hexhail_trip_store::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    archive::records,
    bookings::{self, hours},
    rig::*,
    trails,
    trips::list,
    unlocks,
};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

fn fixtures() -> Vec<PathBuf> {
    let all: Vec<_> = root().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!all.is_empty());
    all
}

/// A vendor and a webhook that never answer, and so leave failed payments and dead letters.
fn unanswered(mute: &TcpListener) -> Outside {
    let url = format!("http://{}", mute.local_addr().unwrap());
    let payments = json!({"vendor": "stripe", "secret_key": "sk_x", "url": url, "timeout": "1ms", "tries": 1,
 "allow_cash": true});
    let webhooks = json!([{
        "name": "crm", "url": url, "secret": format!("whsec_{}", "A".repeat(32)),
        "events": ["trip_completed"], "timeout": "1ms", "tries": 1,
    }]);
    let payments = serde_json::from_value(payments).unwrap();
    Outside { payments, webhooks: serde_json::from_value(webhooks).unwrap() }
}

/// Every kind of record, in every status.
async fn fill(rig: &Rig) {
    let market = || text("default");
    rig.name(Person::Rider(text("rode")), "Rider").await.unwrap();
    rig.name(Person::Driver(market(), text("drove")), "Driver").await.unwrap();
    rig.ride("rode", "drove").await;

    fill_bookings(rig).await;

    let lost = rig.request("unlucky").await;
    rig.offer(&lost, "asleep").await;
    rig.skip(TTL + Span::from_secs(1));
    for id in ["no", "never"] {
        let Accept { offer, driver } = rig.offer(&*rig.reread(&lost).await, id).await;
        rig.call(Decline { offer, driver }).await.unwrap();
    }

    let cash = Confirm { payment_method: None, ..rig.save(rig.price("left")).await };
    let left = rig.pair(&rig.call(cash).await.unwrap(), "quitter").await;
    rig.offer(&rig.cancel(&left, driver("quitter")).await.unwrap(), "next").await;
    rig.cancel(&left, rider("left")).await.unwrap();

    let steps = [Step::Arriving, Step::Arrived, Step::Start];
    for taken in 0..=steps.len() {
        let (mut quote, id) = (rig.price(&format!("rider{taken}")), format!("driver{taken}"));
        quote.tariff.metered_cap = Some(Multiplier::from_hundredths(125));
        let trip = rig.call(rig.save(quote).await).await.unwrap();
        let claim = rig.claim(&trip, &id).await;
        rig.call(Assign { trip: trip.id.clone(), operator: text("desk"), claim }).await.unwrap();
        for step in &steps[..taken] {
            rig.step(&trip, driver(&id), *step).await.unwrap();
        }
        rig.skip(Span::from_secs(30 * taken as u64));
        trails::drive(rig, &trip, &id, 15 * taken as u32).await;
    }

    let cycled = rig.call(unlocks::starting(rig, "cyclist", "bike", "1").await).await.unwrap();
    rig.step(&cycled.trip, rider("cyclist"), Step::Complete).await.unwrap();
    rig.call(unlocks::starting(rig, "cyclist", "bike", "2").await).await.unwrap();

    let waiting = rig.request("waiting").await;
    let quote = Quote { estimate_quality: EstimateQuality::Routed, ..rig.price("waiting") };
    let quote = rig.save(quote).await.quote;
    rig.call(ChangeDropoff { trip: waiting.id.clone(), rider: text("waiting"), quote })
        .await
        .unwrap();
    let trips = vec![Waiting { trip: waiting.id.clone(), queued: true, eta_s: None }];
    rig.call(MarkWaiting { market: market(), epoch: 1, trips }).await.unwrap();
    rig.call(ResolveClaim { market: market(), claim: rig.claim(&waiting, "idle").await })
        .await
        .unwrap();
    rig.offer(&*rig.request("offered@other").await, "thinking").await;
    rig.save(rig.price("browsing")).await;
    let (name, value) = (text("surge"), r#"{"cells":[]}"#.into());
    rig.call(SaveCheckpoint { market: market(), name, epoch: 1, replaces: 0, value })
        .await
        .unwrap();
    rig.call(SaveAudit(trails::audit_entry(rig, "1", Some(200)))).await.unwrap();
    while rig.call(ReadBacklog(market())).await.unwrap()[0].1.dead_letters == 0 {
        tokio::task::yield_now().await;
    }
}

/// The first is held, and runs out while the trips are made. A mute vendor refunds nothing.
async fn fill_bookings(rig: &Rig) {
    use BookingStatus::*;
    let call = bookings::publishing(rig, "drove", &[hours(100, 200), hours(300, 400)]);
    let listings = rig.call(Publish { key: Some(text("key")), ..call }).await.unwrap();
    rig.call(DeleteListing { listing: listings[1].id.clone(), actor: ops() }).await.unwrap();
    let book = |hour, status| bookings::book(rig, &listings[0], hours(hour, hour + 1), status);
    for (hour, status) in (100..).zip([Held, Pending, Confirmed]) {
        book(hour, status).await;
    }
    let held = bookings::reserving(rig, "rode", &listings[0], hours(103, 104));
    rig.call(Reserve { hold_ttl: TTL * 10, ..held }).await.unwrap();
    for step in [BookingStep::Reject, BookingStep::Cancel { reason: Some("ill".into()) }] {
        bookings::step(rig, &*book(104, Pending).await, driver("drove"), step).await.unwrap();
    }
}

fn copy_sled(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in from.read_dir().unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        if ["conf", "db"].contains(&&*name) || name.starts_with("snap.") {
            fs::copy(file.path(), to.join(name)).unwrap();
        }
    }
}

/// Without `FIXTURE` it writes to a temporary folder, and so only shows that it still can.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn writes_a_fixture() {
    let scratch = TempDir::new().unwrap();
    let dir =
        std::env::var_os("FIXTURE").map_or(scratch.path().join("new"), |name| root().join(name));
    fs::create_dir(&dir).expect("a fixture is never written over");
    let (rig, mute) = (Rig::new(Site::sled()), TcpListener::bind("127.0.0.1:0").unwrap());
    *rig.outside.lock() = unanswered(&mute);
    rig.launch("a:1", &rig.site.backend).await.unwrap();
    fill(&rig).await;
    rig.stop("a:1").await;
    let Backend::Sled(sled) = &rig.site.backend else { unreachable!() };
    backup(rig.contents().await, &dir.join("backup.jsonl")).await.unwrap();
    copy_sled(sled, &dir.join("sled"));

    let site = Site::postgres();
    restore(&dir.join("backup.jsonl"), &site.backend).await.unwrap();
    let dump = site.server.as_ref().unwrap().run("pg_dump", site.url(), &["--no-owner"]).unwrap();
    // Only some versions of psql and of the server know these.
    let portable =
        |line: &&str| !line.contains("restrict ") && !line.contains("transaction_timeout");
    let dump: String = dump.lines().filter(portable).flat_map(|line| [line, "\n"]).collect();
    fs::write(dir.join("postgres.sql"), dump).unwrap();
    opens_whole(&dir, sled_of(&dir)).await;
    opens_whole(&dir, postgres_of(&dir)).await;
}

fn sled_of(fixture: &Path) -> Site {
    let site = Site::sled();
    let Backend::Sled(dir) = &site.backend else { unreachable!() };
    copy_sled(&fixture.join("sled"), dir);
    site
}

fn postgres_of(fixture: &Path) -> Site {
    let (site, dump) = (Site::postgres(), fixture.join("postgres.sql"));
    let args = ["-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump.to_str().unwrap()];
    site.server.as_ref().unwrap().run("psql", site.url(), &args).unwrap();
    site
}

/// Whether `new` has all that `old` has. It may have more fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match old {
        Value::Object(fields) => fields.iter().all(|(name, old)| keeps(&new[name], old)),
        _ => new == old,
    }
}

async fn opens_whole(fixture: &Path, site: Site) {
    let (rig, scratch) = (Rig::new(site), TempDir::new().unwrap());
    let (written, read) = (fixture.join("backup.jsonl"), scratch.path().join("read"));
    let counts = backup(rig.contents().await, &read).await.unwrap();
    assert!(counts.len() >= 17, "{counts:?}");
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    let now: Vec<_> = records(&read).iter().map(|line| parse(line)).collect();
    for line in records(&written) {
        let old = parse(&line);
        assert!(now.iter().any(|new| keeps(new, &old)), "lost or changed: {line}");
    }
    let mut lines = fs::read_to_string(read).unwrap().lines().map(parse).collect::<Vec<_>>();
    lines.retain(|line| line["kind"] == "cluster" && line["record"]["name"] == "settings");
    serde_json::from_str::<Edition>(lines[0]["record"]["value"].as_str().unwrap()).unwrap();

    // What was under way goes on. Ids drawn from here must not be the fixture's own.
    rig.skip(TTL + TTL / 2);
    rig.launch("a:1", &rig.site.backend).await.unwrap();
    let trips = list(&rig, Watch::ShardOf(text("default")), ops(), None).await;
    assert_eq!(trips.len() as u64, counts["trips"]);
    assert_eq!(trips.iter().map(|trip| trip.status).collect::<BTreeSet<_>>().len(), 8);
    for trip in trips.iter().filter(|trip| trip.status == TripStatus::InProgress) {
        let ender =
            if trip.rider == text("cyclist") { rider("cyclist") } else { driver("driver3") };
        rig.step(trip, ender, Step::Complete).await.unwrap();
    }
    let offered = trips.iter().find_map(|trip| trip.offer.clone()).unwrap();
    rig.call(Accept { offer: offered, driver: text("thinking") }).await.unwrap();
    rig.ride("rode", "drove").await;
    assert_eq!(list(&rig, Watch::Market(text("default")), driver("drove"), None).await.len(), 2);

    let kept = bookings::list(&rig, driver("drove"), None).await;
    assert_eq!(kept.len() as u64, counts.get("bookings").copied().unwrap_or(0));
    assert_eq!(bookings::search(&rig, hours(104, 105)).await.len(), kept.len().min(1));
    assert_eq!(bookings::search(&rig, hours(102, 103)).await, []);
    let listing = bookings::publish(&rig, "drove", hours(500, 600)).await;
    let booking = bookings::book(&rig, &listing, hours(500, 501), BookingStatus::Confirmed).await;
    assert_eq!(booking.provider_profile.as_ref().unwrap().name, "Driver");
    rig.assert_sound().await;
    rig.stop("a:1").await;
}

#[tokio::test]
async fn every_released_sled_store_and_backup_opens_whole() {
    for fixture in fixtures() {
        opens_whole(&fixture, sled_of(&fixture)).await;
        let site = Site::sled();
        restore(&fixture.join("backup.jsonl"), &site.backend).await.unwrap();
        opens_whole(&fixture, site).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn every_released_database_opens_whole() {
    for fixture in fixtures() {
        opens_whole(&fixture, postgres_of(&fixture)).await;
    }
}
