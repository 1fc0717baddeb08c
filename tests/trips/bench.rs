//! `bench trips`, and the demo's rides.

use hexhail_protocol::trip::EventKind;
use serde_json::json;

use crate::{city::*, support::*};

#[tokio::test(flavor = "multi_thread")]
async fn the_benchmark_counts_only_rides_that_the_store_has_completed() {
    let (city, mut rides) = (City::start(BackEnd::Sled, &[]).await, 0);
    for via in ["feed", "http", "quic", "ws"] {
        let flags = ["--drivers", "20", "--riders", "2", "--duration", "200ms", "--via", via];
        let report = cli_json(&city.cluster, &[&["bench", "trips"], &flags[..]].concat());
        assert!(report["p50_ms"].is_number() && report["p95_ms"].is_number(), "{report}");
        rides += report["ops"].as_u64().unwrap() as usize;
    }
    let events = city.events().await;
    assert_eq!(events.iter().filter(|event| event.kind == EventKind::TripCompleted).count(), rides);
    assert_eq!(city.ops.get("/v1/trips?active=true").await.expect(200)["trips"], json!([]));
    assert!(city.ops.nearby_ids(P, "&radius_m=100000").await.is_empty());
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_serves_a_visitors_trip() {
    let city = City::start(BackEnd::Sled, &["location.cadence=1s"]).await;
    let demo = tokio::spawn(hexhail_bench::demo::run(city.sdk(&city.ops)));
    let cars = async || city.ops.nearby(P, "&product=standard").await["drivers"].take();
    let car = found("the demo's cars", async || cars().await.get(0).cloned()).await;
    let (rider, here) =
        (city.rider("visitor").await, json!({"lat": car["lat"], "lng": car["lng"]}));
    let quote = rider.post("/v1/quotes", json!({"pickup": here, "dropoff": here})).await;
    let trip = rider.confirm(&quote.expect(201), "key").await.expect(201);
    let ended = rider.until_status(&trip, "completed").await;
    assert!(text(&ended["driver"]["name"]).starts_with("Demo driver"));
    demo.abort();
    city.audit().await;
}
