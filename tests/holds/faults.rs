//! Holds while workers come and go, and while the store is away.

use futures_util::future::join_all;
use hexhail_protocol::admin::{RingChange, RingRequest};
use hexhail_trip_store::ScratchPostgres;
use serde_json::{Value, json};

use crate::{city::*, rack::*, support::*};

const PAIRS: usize = 18;

/// A bike, its rider and their hold.
async fn pairs(city: &City) -> Vec<(User, User, Value)> {
    let pair = async |number| {
        let (bike, rider) = (city.bike(number).await, city.rider(&format!("r{number}")).await);
        let hold = rider.hold_at(number).await;
        (bike, rider, hold)
    };
    join_all((0..PAIRS).map(pair)).await
}

#[tokio::test(flavor = "multi_thread")]
async fn holds_and_waiting_unlocks_travel_in_a_planned_resize() {
    let mut city = City::of_bikes(&[]).await;
    let (pairs, mut waiting) = (pairs(&city).await, Vec::new());
    let (unlocking, walking) = pairs.split_at(PAIRS / 2);
    for (bike, rider, hold) in unlocking {
        waiting.push((rider.unlock(&by_hold(hold), "k"), bike.next_unlock().await));
    }
    let (released, walking) = walking.split_at(3);
    for workers in [1, 3] {
        city.cluster.change_ring(RingChange::Resize { workers }).await.unwrap();
        if workers == 1 {
            assert!(city.parked().await.is_empty());
            join_all(released.iter().map(|(_, rider, _)| rider.release())).await;
        }
    }
    city.cluster.terminate("w1").await.unwrap();
    until("only those released", async || city.parked().await.len() == released.len()).await;
    for ((bike, ..), (reply, unlock)) in unlocking.iter().zip(waiting) {
        bike.ack(&unlock).await.expect(200);
        reply.await.expect(201);
    }
    for (bike, rider, hold) in walking {
        assert_eq!(rider.current().await.expect(200)["expires_at"], hold["expires_at"]);
        rider.ride(bike, &by_hold(hold), "k").await;
    }
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_dies_with_either_worker_and_its_rider_is_told() {
    let mut city = City::of_bikes(&["location.parked_cadence=1s", "location.cadence=1s"]).await;
    let (pairs, mut on_w2) = (pairs(&city).await, Vec::new());
    for number in 0..PAIRS {
        on_w2.push(city.owner(&format!("bike-{number}")).await == "w2");
    }
    let (bike, rider, hold) = &pairs[on_w2.iter().position(|lost| *lost).unwrap()];
    let (reply, unlock) = (rider.unlock(&by_hold(hold), "k"), bike.next_unlock().await);
    city.cluster.restart("w2").unwrap();
    assert_eq!(reply.await.refusal(), (409, "hold_expired"));
    assert_eq!(bike.ack(&unlock).await.refusal(), (409, "unlock_gone"));
    city.cluster.settled(|_| true).await.unwrap();

    // Lost with the vehicle's owner, lost with the rider's, and kept.
    let mut fates = [0; 3];
    for (number, (bike, rider, hold)) in pairs.iter().enumerate() {
        assert_eq!(bike.ping(spot(number), json!({})).await, "applied");
        if rider.current().await.status == 200 {
            assert!(!on_w2[number]);
            rider.ride(bike, &by_hold(hold), "k").await;
            fates[2] += 1;
        } else {
            assert_eq!(rider.unlock(&by_hold(hold), "k").await.refusal(), (409, "hold_expired"));
            city.until_free(&format!("bike-{number}")).await;
            fates[usize::from(!on_w2[number])] += 1;
        }
    }
    assert!(!fates.contains(&0), "{fates:?}");
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_finds_its_waiting_unlock_after_the_riders_worker_has_died() {
    let mut city = City::of_bikes(&[]).await;
    let mut waiting = Vec::new();
    for (number, (bike, rider, hold)) in pairs(&city).await.into_iter().enumerate() {
        if city.owner(&format!("bike-{number}")).await != "w2" {
            drop(rider.unlock(&by_hold(&hold), "k"));
            waiting.push((bike.next_unlock().await, bike, rider, hold));
        }
    }
    city.cluster.restart("w2").unwrap();
    let mut lost = 0;
    for (unlock, bike, rider, hold) in waiting {
        lost += usize::from(rider.current().await.status == 404);
        let mut retry = Box::pin(rider.unlock(&by_hold(&hold), "k"));
        let early = tokio::time::timeout(std::time::Duration::from_millis(150), &mut retry).await;
        assert!(early.is_err(), "it was refused while it could still succeed: {early:?}");
        let trip = bike.ack(&unlock).await.expect(200)["trip_id"].take();
        assert_eq!(retry.await.expect(201)["id"], trip);
    }
    assert!(lost > 0, "no rider was on that worker");
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holds_work_without_the_store_and_an_unlock_outlasts_its_restart() {
    let mut city = City::of_bikes(&[]).await;
    let (bike, _, ann) = (city.bike(0).await, city.bike(1).await, city.rider("ann").await);
    let (hold, bob) = (ann.hold_at(0).await, city.rider("bob").await);
    // A worker that has just joined may need the store before it shows any vehicle.
    bob.sees(1).await;
    let (reply, unlock) = (ann.unlock(&by_hold(&hold), "k"), bike.next_unlock().await);
    city.cluster.signal("store", Signal::KILL).unwrap();
    let bobs = bob.hold_at(1).await;
    assert_eq!(bob.unlock(&by_hold(&bobs), "k").await.status, 503);
    assert_eq!(bike.ack(&unlock).await.status, 503);
    city.cluster.restart("store").unwrap();
    until("the trip", async || bike.ack(&unlock).await.status == 200).await;
    let trip = reply.await.expect(201);

    city.cluster.restart("store").unwrap();
    let ended = found("the end", async || {
        Some(ann.act(&trip, "complete").await).filter(|it| it.status != 503)
    });
    assert_eq!(ended.await.expect(200)["status"], "completed");
    assert_eq!(city.trips().await, 1);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_lock_opens_and_opens_again_while_the_first_shard_has_no_writer() {
    let server = ScratchPostgres::start().unwrap();
    let url = server.create_database().unwrap();
    let shard = |name, markets| format!("{{name='{name}', database='{url}', markets=[{markets}]}}");
    let shards = format!("store.shards=[{}, {}]", shard("main", ""), shard("own", "'default'"));
    let city = City::of_bikes(&[&shards]).await;
    let (bike, ann) = (city.bike(0).await, city.rider("ann").await);
    let reply = ann.unlock(&by_vehicle(&ann.sees(0).await), "k");
    let unlock = bike.next_unlock().await;

    let usurp = "update shards set fence = fence + 1, writer = null, lease_ends = now() + '1h'";
    server.sql(&url, &format!("{usurp} where name = 'main'")).unwrap();
    let resize = RingChange::Resize { workers: 1 };
    let probe = RingRequest { change: resize, dry_run: true };
    let ops = city.sdk(&city.ops);
    until("the keeper is away", async || ops.change_ring(&probe).await.is_err()).await;
    let trip = bike.ack(&unlock).await.expect(200)["trip_id"].take();
    assert_eq!(bike.ack(&unlock).await.expect(200)["trip_id"], trip);
    assert_eq!(reply.await.expect(201)["id"], trip);
}
