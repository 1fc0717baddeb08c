//! What only PostgreSQL has: several processes, several shards, and indexes that refuse.

use std::{assert_matches, time::Duration};

use hexhail_protocol::{store::StoreRefusal, trip::*};
use hexhail_trip_store::*;

use crate::{
    archive::records,
    rig::*,
    trips::list,
    writer::{more_rides, under_load},
};

async fn ask(rig: &Rig, store: &str, trip: &Trip) -> Result<(), StoreRefusal> {
    let get = GetTrip { trip: trip.id.clone(), actor: ops() };
    rig.node.call(&text(store), &get, Duration::from_secs(60)).await.unwrap().map(drop)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_second_process_takes_over_from_one_that_dies_or_stops() {
    let rig = Rig::start(Site::postgres()).await;
    rig.launch("b:1", &rig.site.backend).await.unwrap();
    let writer = || rig.site.sql("select writer from shards").unwrap();
    let trips = under_load(&rig, async |rides| {
        more_rides(rides, 20).await;
        rig.kill("a:1");
        more_rides(rides, 40).await;
        assert_eq!(writer(), "b:1");
        rig.launch("a:1", &rig.site.backend).await.unwrap();
        rig.stop("b:1").await;
        more_rides(rides, 40).await;
    })
    .await;
    rig.launch("b:1", &rig.site.backend).await.unwrap();
    assert_eq!(ask(&rig, "b:1", &trips[0]).await, Err(StoreRefusal::NotWriter(Some(text("a:1")))));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_writer_that_was_fenced_commits_nothing_and_then_answers_nothing() {
    let rig = Rig::start(Site::postgres()).await;
    let trip = rig.request("r").await;
    // Its own clock still says that it has the lease, so only the fence can stop it.
    let usurp = "update shards set fence = fence + 1, writer = 'b:1', lease_ends = now() + '1h'";
    rig.site.sql(usurp).unwrap();
    let cancel = Cancel { trip: trip.id.clone(), actor: ops(), reason: None };
    let reply = rig.node.call(&text("a:1"), &cancel, Duration::from_secs(60)).await.unwrap();
    assert_matches!(reply, Err(StoreRefusal::NotWriter(_)));
    assert_matches!(ask(&rig, "a:1", &trip).await, Err(StoreRefusal::NotWriter(_)));
    assert_eq!(rig.site.sql("select status from trips").unwrap(), "matching");

    rig.site.sql("update shards set lease_ends = now()").unwrap();
    assert_eq!(rig.reread(&trip).await, trip, "what it had decided is forgotten");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_writer_that_was_paused_past_its_lease_answers_no_read() {
    let rig = Rig::start(Site::postgres()).await;
    let trip = rig.request("r").await;
    rig.site
        .sql("update shards set fence = fence + 1, writer = 'b:1', lease_ends = now() + '1h'")
        .unwrap();
    // The store shares this thread, so it is paused too, and cannot learn of the fence.
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(ask(&rig, "a:1", &trip).await, Err(StoreRefusal::NotWriter(None)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_crash_of_the_database_loses_no_acknowledged_write() {
    let mut server = ScratchPostgres::start().unwrap();
    let url = server.create_database().unwrap();
    server.sql(&url, "alter database scratch0 set synchronous_commit = off").unwrap();
    let rig = Rig::start(Site::at(Backend::Postgres(vec![ShardConfig::only(url)]))).await;
    under_load(&rig, async |rides| {
        more_rides(rides, 30).await;
        server.resume().unwrap();
        more_rides(rides, 30).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_database_itself_refuses_a_second_assignment() {
    let rig = Rig::start(Site::postgres()).await;
    for n in ["1", "2"] {
        rig.pair(&*rig.request(&format!("r{n}")).await, &format!("d{n}")).await;
        rig.offer(&*rig.request(&format!("s{n}")).await, &format!("e{n}")).await;
    }
    for (damage, index) in [
        ("update trips set driver = 'd1' where driver = 'd2'", "trips_one_active_per_driver"),
        ("update trips set rider = 'r1'", "trips_one_active_per_rider"),
        ("update offers set driver = 'e1'", "offers_one_open_per_driver"),
        ("update offers set trip = 'one'", "offers_one_open_per_trip"),
        (r#"update drivers set busy = '{"trip": "one"}'"#, "drivers_one_per_trip"),
    ] {
        assert!(rig.site.sql(damage).unwrap_err().to_string().contains(index), "{index}");
    }
    let report = "select status, count(*), sum(quoted_amount), max(pickup_lat) from rides group by 1 order by 1";
    assert_eq!(rig.site.sql(report).unwrap(), "accepted|2|2300|52.52\nmatching|2|2300|52.52");
}

fn shards(listed: &[(&str, &str, &[&str])]) -> Backend {
    let shard = |&(name, database, markets): &(&str, &str, &[&str])| {
        let markets = markets.iter().copied().map(text).collect();
        ShardConfig { name: text(name), database: database.into(), markets }
    };
    Backend::Postgres(listed.iter().map(shard).collect())
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn markets_keep_their_shards_and_outlive_each_others_databases() {
    let (home, mut away) = (Site::postgres(), ScratchPostgres::start().unwrap());
    let far = away.create_database().unwrap();
    let main = ("main", home.url(), &[][..]);
    let (east, west) = (("east", home.url(), &["e"][..]), ("west", &*far, &["w"][..]));
    let rig = Rig::start(Site::at(shards(&[main, east, west]))).await;
    let groups = rig.call(GroupByShard(["w", "a", "e", "b"].map(text).into())).await.unwrap();
    assert_eq!(format!("{groups:?}"), r#"[["a", "b"], ["e"], ["w"]]"#);

    rig.name(Person::Rider(text("r")), "Rider").await.unwrap();
    for market in ["default", "e", "w"] {
        let trip = rig.ride(&format!("r@{market}"), "d").await;
        assert!(trip.rider_profile.is_some());
        assert_eq!(list(&rig, Watch::ShardOf(text(market)), rider("r"), None).await, [trip]);
    }
    assert_eq!(away.sql(&far, "select market from trips").unwrap(), "w");

    away.crash();
    rig.crash_and_restart().await;
    rig.ride("r@e", "d").await;
    away.resume().unwrap();
    rig.ride("r@w", "d").await;
    assert_eq!(rig.assert_sound().await["trips"], 5);

    for (config, cause) in [
        (shards(&[main, east]), "the market w is in the shard west"),
        (shards(&[main, east, ("west", &far, &["w", "default"])]), "default is in the shard main"),
        (shards(&[west, main, east]), "west must not be listed first"),
        (shards(&[("renamed", home.url(), &[]), east, west]), "main must be listed first"),
    ] {
        let started = rig.launch("b:1", &config).await.unwrap_err().to_string();
        let read = Contents::of(&config).await.err().unwrap().to_string();
        assert!(started.contains(cause) && read.contains(cause), "{started}; {read}");
    }

    // A restore is the one way to lay markets out anew.
    let (dir, other) = (tempfile::TempDir::new().unwrap(), Site::postgres());
    let (before, after) = (dir.path().join("before"), dir.path().join("after"));
    let relaid = shards(&[("one", other.url(), &[]), ("two", other.url(), &["default", "w"])]);
    backup(rig.contents().await, &before).await.unwrap();
    restore(&before, &relaid).await.unwrap();
    backup(Contents::of(&relaid).await.unwrap(), &after).await.unwrap();
    assert!(records(&before) == records(&after));
}
