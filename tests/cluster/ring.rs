//! Deaths and planned changes, with real processes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use hexhail_protocol::admin::{RingStatus, WorkerState};
use serde_json::json;

use crate::support::*;

const CARS: usize = 300;
const ALL: &str = "&limit=1000";
/// Soon noticed, and soon refilled.
const BRISK: [&str; 5] = [
    "ring.dead_after=2s",
    "nearby.deadline=1s",
    "location.cadence=1s",
    "location.parked_cadence=1s",
    "location.trip_cadence=1s",
];

fn active(ring: &RingStatus) -> Vec<&str> {
    let active = ring.workers.iter().filter(|worker| worker.state == WorkerState::Active);
    active.map(|worker| worker.name.as_str()).collect()
}

async fn complete_ids(cluster: &mut Cluster, user: &User) -> Vec<String> {
    let complete = async || Some(user.nearby(P, ALL).await).filter(|a| a["partial"] == false);
    ids(&cluster.until("a complete answer", complete).await.unwrap())
}

fn names(cars: &[(String, (f64, f64))]) -> Vec<String> {
    cars.iter().map(|(id, _)| id.clone()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn planned_changes_lose_nobody_and_are_never_partial() {
    let shape = Shape { standby: 3, gateways: 2, ..Shape::default() };
    let mut cluster = start(shape, &["location.stale_after=1h"]).await;
    let fleet = User::ops(&cluster).as_role("fleet", "f").await;
    let tied = ["d", "b", "a", "c"].map(|id| (id.to_owned(), P));
    fleet.place(tied.into_iter().chain(row_of_cars("car", CARS, Q))).await;
    let before = fleet.nearby_ids(P, ALL).await;
    assert_eq!(before.len(), CARS + 4);

    let (watcher, done) = (fleet.through(&cluster.urls()[1]), Arc::new(AtomicBool::new(false)));
    let watching = tokio::spawn({
        let done = Arc::clone(&done);
        async move {
            while !done.load(Relaxed) {
                let answer = watcher.nearby(P, ALL).await;
                assert_eq!((&answer["partial"], ids(&answer)), (&json!(false), before.clone()));
                assert_eq!(watcher.nearby_ids(P, "&limit=2").await, ["a", "b"]);
            }
        }
    });

    let epoch = cli_json(&cluster, &["ring", "status"])["epoch"].as_u64().unwrap();
    let dry = cli_json(&cluster, &["ring", "resize", "6", "--dry-run"]);
    let real = cli_json(&cluster, &["ring", "resize", "6"]);
    assert_eq!((&dry["epoch"], &real["epoch"]), (&json!(epoch), &json!(epoch + 1)));
    let ring = cluster.settled(|ring| active(ring).len() == 6).await.unwrap();
    assert_eq!(dry["moved"], ring.workers[3..].iter().map(|worker| worker.drivers).sum::<u64>());

    cli_json(&cluster, &["ring", "resize", "2"]);
    cli_json(&cluster, &["ring", "weight", "w1", "3"]);
    for name in ["w1", "w2"] {
        cluster.terminate(name).await.unwrap();
        cluster.restart(name).unwrap();
        cluster.settled(|ring| active(ring) == ["w1", "w2"]).await.unwrap();
    }
    cli_json(&cluster, &["ring", "remove", "w1"]);
    assert_eq!(cli_json(&cluster, &["ring", "owner", "a"]), json!({"worker": "w2"}));
    assert!(complaint(cli(&cluster, &["ring", "remove", "w2"])).contains("last active worker"));
    done.store(true, Relaxed);
    watching.await.unwrap();
}

#[tokio::test]
async fn pings_for_a_killed_worker_are_applied_by_its_successors() {
    let mut cluster = start(Shape::default(), &BRISK).await;
    let (fleet, cars) =
        (User::ops(&cluster).as_role("fleet", "f").await, row_of_cars("car", CARS, P));
    fleet.place(cars.clone()).await;
    cluster.signal("w2", Signal::KILL).unwrap();
    let meanwhile = fleet.nearby(P, ALL).await;
    assert_eq!(meanwhile["partial"], true);
    assert!((1..CARS).contains(&ids(&meanwhile).len()));

    fleet.place(cars.clone()).await;
    assert_eq!(complete_ids(&mut cluster, &fleet).await, names(&cars));
    assert_eq!(cli_json(&cluster, &["ring", "status"])["workers"][1]["state"], "dead");
}

#[tokio::test]
async fn a_worker_that_is_back_on_its_address_at_once_starts_a_new_epoch() {
    let mut cluster = start(Shape::default(), &BRISK[2..]).await;
    let (fleet, cars) =
        (User::ops(&cluster).as_role("fleet", "f").await, row_of_cars("car", CARS, P));
    fleet.place(cars.clone()).await;
    let before = cluster.settled(|_| true).await.unwrap();
    cluster.restart("w2").unwrap();
    fleet.place(cars.clone()).await;
    assert_eq!(complete_ids(&mut cluster, &fleet).await, names(&cars));
    let after = cluster.settled(|_| true).await.unwrap();
    assert_eq!((active(&after), after.epoch), (active(&before), before.epoch + 1));
}

#[tokio::test]
async fn a_worker_that_wakes_after_its_removal_lists_nobody_twice() {
    let mut cluster = start(Shape::default(), &BRISK).await;
    let fleet = User::ops(&cluster).as_role("fleet", "f").await;
    fleet.place(row_of_cars("car", CARS, P)).await;
    cluster.signal("w2", Signal::STOP).unwrap();
    let moved = row_of_cars("car", CARS, Q);
    fleet.place(moved.clone()).await;
    cluster.signal("w2", Signal::CONT).unwrap();
    cluster.settled(|ring| active(ring).len() == 3).await.unwrap();
    assert_eq!(complete_ids(&mut cluster, &fleet).await, names(&moved));
    assert_eq!(fleet.nearby_ids(P, "&radius_m=100").await, [""; 0]);
}

#[tokio::test]
async fn positions_outlive_the_store_and_one_new_worker_outlives_everything() {
    let mut cluster = start(Shape::default(), &BRISK).await;
    let (fleet, cars) =
        (User::ops(&cluster).as_role("fleet", "f").await, row_of_cars("car", CARS, P));
    cluster.signal("store", Signal::KILL).unwrap();
    fleet.place(cars.clone()).await;
    assert_eq!(complete_ids(&mut cluster, &fleet).await, names(&cars));
    assert!(complaint(cli(&cluster, &["ring", "resize", "2"])).contains("store is down"));

    for name in ["w1", "w2", "w3", "g1"] {
        cluster.signal(name, Signal::KILL).unwrap();
    }
    cluster.restart("g1").unwrap();
    cluster.start_worker("w1", false).unwrap();
    cluster.restart("store").unwrap();
    cluster.settled(|ring| active(ring) == ["w1"]).await.unwrap();
    fleet.place(cars.clone()).await;
    assert_eq!(complete_ids(&mut cluster, &fleet).await, names(&cars));
}
