//! The public feed.

use std::process::Command;

use serde_json::{Value, json};

use crate::{city::*, rack::*, support::*};

const FEED: [&str; 2] = [
    "markets.default.gbfs.feed_contact_email=feeds@example.com",
    "markets.default.gbfs.timezone=Europe/Berlin",
];

#[tokio::test(flavor = "multi_thread")]
async fn a_bike_is_reserved_then_absent_then_back_under_a_new_id() {
    let city = City::of_bikes(&FEED).await;
    let (bike, ann) = (city.bike(0).await, city.rider("ann").await);
    city.driver("car", Q).await;
    let anyone = User::new(&city.cluster.urls()[1], "");
    let files = anyone.get("/gbfs/default/gbfs.json").await.expect(200)["data"]["feeds"].take();
    let file = files.as_array().unwrap().iter().find(|file| file["name"] == "vehicle_status");
    let path = text(&file.unwrap()["url"]).strip_prefix(&anyone.url).unwrap();
    let read = async || anyone.get(path).await.expect(200)["data"]["vehicles"].take();
    let listed = |id: &Value, reserved: bool| {
        json!([{
            "vehicle_id": id, "lat": P.0, "lon": P.1, "vehicle_type_id": "bike",
            "is_reserved": reserved, "is_disabled": false,
        }])
    };

    let id = read().await[0]["vehicle_id"].take();
    assert!(!text(&id).contains("bike-0") && id != ann.sees(0).await);
    assert_eq!(read().await, listed(&id, false));
    let hold = ann.hold(text(&id)).await.expect(201);
    assert_eq!(read().await, listed(&id, true));
    let trip = ann.ride(&bike, &by_hold(&hold), "k").await;
    assert_eq!(read().await, json!([]));
    ann.act(&trip, "complete").await.expect(200);
    city.until_free("bike-0").await;
    let new_id = read().await[0]["vehicle_id"].take();
    assert_ne!(new_id, id);
    assert_eq!(read().await, listed(&new_id, false));
    assert_eq!(ann.hold(text(&id)).await.refusal(), (409, "vehicle_unavailable"));

    city.configure(&[("/markets/0/gbfs", Value::Null)]).await;
    for path in [path, "/gbfs/default/gbfs.json", "/gbfs/atlantis/gbfs.json"] {
        assert_eq!(anyone.get(path).await.refusal(), (404, "not_found"));
    }
}

/// The validator carries MobilityData's schemas, and adds the rules that span files.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs gbfs-validator in target/gbfs, as .ci/run installs it"]
async fn the_feed_is_valid_against_the_official_schemas() {
    let city = City::of_bikes(&FEED).await;
    let _bikes = [city.bike(0).await, city.bike(1).await];
    city.rider("ann").await.hold_at(0).await;
    let url = format!("{}/gbfs/default/gbfs.json", city.cluster.urls()[0]);
    let output =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/gbfs/bin/gbfs-validator"))
            .args(["--url", &url, "--free-floating"])
            .env("no_proxy", "127.0.0.1")
            .output()
            .unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let summary = &report["summary"];
    assert_eq!(summary["version"]["validated"], "3.0", "{report}");
    assert_eq!(
        (&summary["hasErrors"], &summary["errorsCount"]),
        (&json!(false), &json!(0)),
        "{report}"
    );
    assert_eq!(
        report["files"].as_array().unwrap().iter().filter(|it| it["exists"] == true).count(),
        4
    );
}
