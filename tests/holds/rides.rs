//! One rider, from the tap to the fare.

use hexhail_client::{Event, Transport};
use hexhail_protocol::{hold::UnlockRequest, ping::Ping, public::Down, trip::Step};
use serde_json::json;

use crate::{city::*, rack::*, support::*};

const TAKEN: (u16, &str) = (409, "vehicle_unavailable");
const EXPIRED: (u16, &str) = (409, "hold_expired");
const GONE: (u16, &str) = (409, "unlock_gone");

async fn a_ride_goes_from_the_hold_to_a_fare_by_time(back_end: BackEnd) {
    // One minor unit for each millisecond.
    let fares = ["base=100", "minimum=0", "per_minute=60000", "per_km=999999"];
    let fares = fares.map(|fare| format!("fares.products.bike.{fare}"));
    let city = City::of_bikes_on(back_end, &fares.each_ref().map(String::as_str)).await;
    let (bike, other) = (city.bike(0).await, city.bike(1).await);
    let (ann, bob) = (city.rider("ann").await, city.rider("bob").await);
    let (alias, bobs) = (ann.sees(0).await, bob.sees(0).await);
    let hold = ann.hold(&alias).await.expect(201);
    assert_eq!((text(&hold["vehicle_id"]), &hold["location"]), (alias.as_str(), &place(spot(0))));
    assert_eq!(ann.current().await.expect(200)["id"], hold["id"]);
    assert_eq!(city.parked().await, ["bike-1"]);
    let status = city.ops.get("/v1/admin/drivers/bike-0").await.expect(200);
    assert_eq!(status["reservation"]["rider_id"], "ann");
    assert_eq!(bob.hold(&bobs).await.refusal(), TAKEN);
    assert_eq!(bob.unlock(&by_vehicle(&bobs), "k").await.refusal(), TAKEN);
    assert_eq!(bob.unlock(&by_hold(&hold), "k").await.refusal(), EXPIRED);

    let (first, retry) = (ann.unlock(&by_hold(&hold), "k"), ann.unlock(&by_hold(&hold), "k"));
    let unlock = bike.next_unlock().await;
    assert_eq!((other.unlocks().await.len(), city.events().await.len()), (0, 0));
    assert_eq!(other.ack(&unlock).await.refusal(), (404, "not_found"));
    let acknowledged = bike.ack(&unlock).await.expect(200);
    let trip = first.await.expect(201);
    assert_eq!((text(&trip["status"]), &trip["id"]), ("in_progress", &acknowledged["trip_id"]));
    assert_eq!(retry.await.expect(201)["id"], trip["id"]);
    assert_eq!(bike.ack(&unlock).await.expect(200), acknowledged);
    assert_eq!(other.ack(&unlock).await.refusal(), (404, "not_found"));
    assert_eq!((bike.unlocks().await.len(), ann.current().await.status), (0, 404));
    let next = by_vehicle(&ann.sees(1).await);
    assert_eq!(ann.unlock(&next, "k").await.refusal(), (422, "key_reused"));
    assert_eq!(ann.unlock(&next, "k2").await.refusal(), (409, "rider_busy"));
    assert_eq!(ann.act(&trip, "cancel").await.refusal(), (409, "illegal_transition"));
    assert_eq!(bob.act(&trip, "complete").await.status, 404);

    let left_at = (52.52, 13.406);
    assert_eq!(bike.ping(left_at, json!({})).await, "applied");
    let ended = ann.act(&trip, "complete").await.expect(200);
    assert_eq!((text(&ended["status"]), &ended["dropoff"]), ("completed", &place(left_at)));
    let [start, end] = &city.events().await[..] else { panic!("a ride has two events") };
    assert_eq!(ended["final_amount"], 100 + end.at.since(start.at).ms());
    let receipt = ann.get(&format!("/v1/trips/{}/receipt", text(&trip["id"]))).await.expect(200);
    let lines: Vec<_> = receipt["lines"].as_array().unwrap().iter().map(|it| &it["kind"]).collect();
    assert_eq!(lines, ["base", "time"]);
    assert_eq!(ann.act(&trip, "complete").await.expect(200), ended);
    assert_eq!(ann.unlock(&by_hold(&hold), "k").await.expect(201), ended);
    assert_eq!(bike.ack(&unlock).await.refusal(), GONE);
    for seen in [hold, trip, ended, receipt] {
        assert!(!seen.to_string().contains("bike-0"), "{seen}");
    }
    city.until_free("bike-0").await;
    assert_eq!(ann.hold(&alias).await.refusal(), TAKEN);
    assert_eq!(city.metric("hexhail_worker_holds_ridden_total", "").await, 1);
    assert_eq!(city.metric("hexhail_gateway_holds_total", "conflict").await, 2);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ride_goes_from_the_hold_to_a_fare_by_time_on_sled() {
    a_ride_goes_from_the_hold_to_a_fare_by_time(BackEnd::Sled).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_ride_goes_from_the_hold_to_a_fare_by_time_on_postgres() {
    a_ride_goes_from_the_hold_to_a_fare_by_time(BackEnd::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_hold_releases_the_first_and_a_failed_second_keeps_it() {
    let city = City::of_bikes(&[]).await;
    let bikes = [city.bike(0).await, city.bike(1).await, city.bike(2).await];
    city.driver("car", spot(3)).await;
    let (ann, bob) = (city.rider("ann").await, city.rider("bob").await);
    let (taken, bobs) = (ann.sees(2).await, bob.sees(0).await);
    bob.hold_at(2).await;
    let (first, second) = (ann.hold_at(0).await, ann.hold_at(1).await);
    until("the first to be free", async || city.parked().await == ["bike-0", "car"]).await;
    for id in [&taken, &ann.sees(3).await, &bobs, "bike-0", ""] {
        assert_eq!(ann.hold(id).await.refusal(), TAKEN, "{id}");
        assert_eq!(ann.unlock(&by_vehicle(id), "k").await.refusal(), TAKEN, "{id}");
    }
    for hold in [first, json!({"id": "nonsense"}), json!({"id": format!("hold_x_{:032}", 1)})] {
        assert_eq!(ann.unlock(&by_hold(&hold), "k").await.refusal(), EXPIRED);
    }
    assert_eq!(ann.unlock(&json!({}), "k").await.refusal(), (422, "invalid"));
    assert_eq!(ann.current().await.expect(200)["id"], second["id"]);
    bob.release().await;
    bob.release().await;
    assert_eq!(bob.current().await.status, 404);

    // Riding off on another makes the hold needless.
    ann.ride(&bikes[2], &by_vehicle(&ann.sees(2).await), "k").await;
    until("it to be free", async || city.parked().await == ["bike-0", "bike-1", "car"]).await;
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_acknowledgement_starts_nothing_and_leaves_the_hold() {
    let city = City::of_bikes(&["holds.unlock_ttl=2s"]).await;
    let (bikes, ann) = ([city.bike(0).await, city.bike(1).await], city.rider("ann").await);
    let (hold, bob) = (ann.hold_at(0).await, city.rider("bob").await);
    let replies =
        [ann.unlock(&by_hold(&hold), "k"), bob.unlock(&by_vehicle(&bob.sees(1).await), "k")];
    let unlocks = [bikes[0].next_unlock().await, bikes[1].next_unlock().await];
    for ((reply, bike), unlock) in replies.into_iter().zip(&bikes).zip(&unlocks) {
        assert_eq!(reply.await.refusal(), (504, "unlock_timeout"));
        assert_eq!(bike.ack(unlock).await.refusal(), GONE);
    }
    assert_eq!((city.events().await.len(), city.parked().await), (0, vec!["bike-1".into()]));
    assert_eq!(city.metric("hexhail_gateway_unlocks_total", "timeout").await, 2);

    city.configure(&[("/holds/unlock_ttl", json!("5m"))]).await;
    let again = ann.unlock(&by_hold(&hold), "k");
    let unlock = bikes[0].next_unlock().await;
    assert_eq!(bikes[0].ack(&unlocks[0]).await.refusal(), GONE);
    bikes[0].ack(&unlock).await.expect(200);
    again.await.expect(201);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_runs_out_and_a_rider_at_the_limit_must_ride() {
    let city = City::of_bikes(&["holds.ttl=500ms", "holds.max_held=300ms"]).await;
    let (bike, ann) = (city.bike(0).await, city.rider("ann").await);
    let hold = ann.hold_at(0).await;
    let alias = ann.sees(0).await;
    assert_eq!(ann.current().await.status, 404);
    assert_eq!(ann.unlock(&by_hold(&hold), "k").await.refusal(), EXPIRED);
    assert_eq!(city.metric("hexhail_worker_holds_expired_total", "").await, 1);
    ann.release().await;
    assert_eq!(ann.hold(&alias).await.refusal(), (409, "hold_limit"));
    assert!(city.events().await.is_empty());

    let trip = ann.ride(&bike, &by_vehicle(&alias), "k").await;
    ann.act(&trip, "complete").await.expect(200);
    until("a new allowance", async || ann.hold(&ann.sees(0).await).await.status == 201).await;
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fleet_unlocks_its_vehicles_in_a_market_without_holds() {
    let city = City::of_bikes(&["markets.default.holds.enabled=false"]).await;
    let fleet = city.ops.issue(json!({"role": "fleet", "sub": "docks", "product": "bike"})).await;
    fleet.place([("x".repeat(128), spot(0))]).await;
    let ann = city.rider("ann").await;
    let alias = ann.sees(0).await;
    assert_eq!(ann.hold(&alias).await.refusal(), (409, "holds_disabled"));
    let trip = ann.unlock(&by_vehicle(&alias), "k");
    let unlock = fleet.next_unlock().await;
    assert_eq!(unlock["vehicle_id"], "x".repeat(128));
    assert_eq!(fleet.ack(&unlock).await.expect(200), fleet.ack(&unlock).await.expect(200));
    assert_eq!(trip.await.expect(201)["status"], "in_progress");
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blocked_vehicle_is_not_unlocked() {
    let city = City::of_bikes(&[]).await;
    let (bike, ann) = (city.bike(0).await, city.rider("ann").await);
    let hold = ann.hold_at(0).await;
    let (reply, unlock) = (ann.unlock(&by_hold(&hold), "k"), bike.next_unlock().await);
    cli_json(&city.cluster, &["driver", "block", "bike-0"]);
    assert_eq!(bike.ack(&unlock).await.refusal(), GONE);
    assert_eq!(reply.await.refusal(), TAKEN);
    assert_eq!(ann.unlock(&by_hold(&hold), "k2").await.refusal(), TAKEN);
    assert_eq!(city.trips().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unlock_is_pushed_on_either_stream_even_one_that_opens_later() {
    let city = City::of_bikes(&[]).await;
    let (bike, ann) = (city.bike(0).await, city.rider("ann").await);
    let (vehicle, rider) = (city.sdk(&bike), city.sdk(&ann));
    for (transport, late) in
        [(Transport::Quic, false), (Transport::WebSocket, false), (Transport::Quic, true)]
    {
        let hold = rider.hold(&ann.sees(0).await).await.unwrap();
        rider.release_hold().await.unwrap();
        assert_eq!(rider.current_hold().await.unwrap(), None);
        let what = UnlockRequest::of_hold(&rider.hold(&hold.vehicle_id).await.unwrap().id);
        let connected = tokio::sync::Notify::new();
        let unlock = async {
            if !late {
                connected.notified().await;
            }
            rider.unlock(&what, &hold.id.to_string()).await.unwrap()
        };
        let listen = async {
            if late {
                bike.next_unlock().await;
            }
            let mut stream = vehicle.driver_stream(transport);
            stream.update(Ping::at_point(point(spot(0))));
            loop {
                match stream.event().await {
                    Event::Connected => connected.notify_one(),
                    Event::Message(Down::Unlock(it)) => break vehicle.acknowledge(&it.id).await,
                    _ => {}
                }
            }
        };
        let (trip, unlocked) = soon("a push", async { tokio::join!(unlock, listen) }).await;
        assert_eq!(unlocked.unwrap().trip_id, trip.id);
        rider.take_step(&trip.id, Step::Complete).await.unwrap();
    }
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_benchmark_counts_only_rides_that_the_store_has_completed() {
    let (city, mut rides) = (City::of_bikes(&[]).await, 0);
    for via in ["quic", "http"] {
        let args = ["bench", "unlocks", "--riders", "3", "--duration", "200ms", "--via", via];
        let report = cli_json(&city.cluster, &args);
        assert!(report["p99_ms"].is_number() && report["hold_p50_ms"].is_number(), "{report}");
        rides += report["ops"].as_u64().unwrap() as usize;
    }
    assert_eq!((city.events().await.len(), city.parked().await.len()), (2 * rides, 0));
    city.audit().await;
}
