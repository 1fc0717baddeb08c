//! What pings do, and what nearby then says.

use hexhail_protocol::{Span, Timestamp};
use serde_json::{Value, json};

use crate::support::*;

fn distances(answer: &Value) -> Vec<String> {
    let drivers = answer["drivers"].as_array().unwrap().iter();
    drivers.map(|driver| format!("{:.1}", driver["distance_m"].as_f64().unwrap())).collect()
}

#[tokio::test]
async fn nearby_is_exact_at_the_antimeridian_at_a_pentagon_and_under_filters() {
    let cluster = start(Shape::default(), &[]).await;
    let fleet = User::ops(&cluster).as_role("fleet", "f").await;
    let fiji = [(-16.8, -179.999), (-16.8, 179.995), (-16.8, -179.98)];
    let pentagon =
        [(39.117, 122.3), (39.083, 122.3), (39.1, 122.322), (39.1, 122.278), (39.119, 122.3)];
    fleet
        .place(fiji.into_iter().chain(pentagon).enumerate().map(|(n, at)| (n.to_string(), at)))
        .await;
    assert_eq!(
        distances(&fleet.nearby((-16.8, 179.999), "&radius_m=1000").await),
        ["212.9", "425.8"]
    );
    let around_pentagon = fleet.nearby((39.1, 122.3), "").await;
    assert_eq!(distances(&around_pentagon), ["1890.3", "1890.3", "1898.4", "1898.4"]);
    assert_eq!(around_pentagon["partial"], false);

    fleet.place((0..20).map(|n| (format!("standard-{n}"), P))).await;
    let xl = json!({"id": "xl", "lat": Q.0, "lng": Q.1, "product": "xl", "tags": ["wheelchair"]});
    fleet.post("/v1/fleet/locations", json!([xl])).await.expect(200);
    assert_eq!(fleet.nearby_ids(P, "&product=xl&limit=1").await, ["xl"]);
    assert_eq!(fleet.nearby_ids(P, "&tags=wheelchair&limit=1").await, ["xl"]);
    assert_eq!(fleet.nearby_ids(Q, "&radius_m=0").await, ["xl"]);
}

#[tokio::test]
async fn a_ping_is_judged_by_its_time_its_quality_and_its_rate() {
    let cluster = start(Shape::default(), &["location.pings_per_s=0.01"]).await;
    let ops = User::ops(&cluster);
    let driver = async |id| ops.as_role("driver", id).await;
    let found_at =
        async |id: &str, at| ops.nearby_ids(at, "&radius_m=1&limit=100").await.contains(&id.into());
    let ago = |secs| Timestamp::now() - Span::from_secs(secs);

    let future = driver("future").await;
    let now = ago(1);
    assert_eq!(future.ping(P, json!({"at": now + Span::from_secs(315_360_000)})).await, "applied");
    assert_eq!(future.ping(Q, json!({"at": now})).await, "applied");
    assert_eq!(future.ping(F, json!({"at": ago(600)})).await, "out_of_order");
    assert!(found_at("future", Q).await);

    let late = driver("late").await;
    assert_eq!(late.ping(P, json!({"at": ago(600)})).await, "stale");
    assert_eq!(late.ping((0.0, 0.0), json!({})).await, "no_fix");
    assert_eq!(late.ping(P, json!({"accuracy_m": 201})).await, "inaccurate");
    assert!(!found_at("late", P).await);
    assert_eq!(late.ping(P, json!({"at": ago(601).ms(), "sent_at": ago(600)})).await, "applied");

    let lost = driver("lost").await;
    assert_eq!(lost.ping(F, json!({})).await, "applied");
    for verdict in ["teleport", "teleport", "applied"] {
        assert_eq!(lost.ping(P, json!({"speed_mps": -1, "heading": -1})).await, verdict);
    }
    let listed = ops.nearby(P, "&radius_m=1").await;
    assert_eq!(ids(&listed), ["late", "lost"]);
    assert_eq!(listed["drivers"][1]["heading"], Value::Null);
    assert_eq!(lost.ping(F, json!({"duty": "offline"})).await, "teleport");
    assert!(!found_at("lost", P).await);

    let eager = driver("eager").await;
    let buffered: Value = (1..=20)
        .map(|n| json!({"lat": if n == 1 { Q.0 } else { P.0 }, "lng": P.1, "at": ago(n)}))
        .collect();
    assert_eq!(
        eager.post("/v1/drivers/me/locations", buffered).await.header("hexhail-ping"),
        "applied"
    );
    assert!(found_at("eager", Q).await);
    for _ in 1..10 {
        assert_eq!(eager.ping(Q, json!({})).await, "applied");
    }
    let refused = eager.post("/v1/drivers/me/locations", json!({"lat": P.0, "lng": P.1})).await;
    assert_eq!(refused.refusal(), (429, "rate_limited"));
    assert_ne!(refused.header("retry-after"), "");
    assert!(found_at("eager", Q).await);
}

#[tokio::test]
async fn drivers_who_go_stale_leave_every_count() {
    let mut cluster = start(Shape::default(), &["location.stale_after=1s"]).await;
    let ops = User::ops(&cluster);
    ops.as_role("fleet", "f").await.place(row_of_cars("car", 300, P)).await;
    cluster.settled(|ring| ring.workers.iter().all(|worker| worker.drivers == 0)).await.unwrap();
    assert_eq!(ops.nearby(P, "").await, json!({"drivers": [], "partial": false}));
}

#[tokio::test]
async fn a_driver_is_a_market_and_an_id_and_a_hole_is_outside() {
    let cluster = start(Shape::default(), &[]).await;
    let square = |(lat, lng): (f64, f64), half: f64| {
        [(-1., -1.), (1., -1.), (1., 1.), (-1., 1.), (-1., -1.)]
            .map(|(x, y)| [lng + x * half, lat + y * half])
    };
    let area = json!({"type": "Polygon", "coordinates": [square(P, 0.5), square(F, 0.01)]});
    let lisbon = (38.72, -9.14);
    let other = json!({"type": "Polygon", "coordinates": [square(lisbon, 0.5)]});
    std::fs::write(cluster.dir().join("berlin.geojson"), area.to_string()).unwrap();
    let config = cluster.dir().join("cities.toml");
    let markets = format!(
        "[[markets]]\nname = 'berlin'\narea_file = 'berlin.geojson'\n\
         [[markets]]\nname = 'lisbon'\nspread = 1\narea = '{other}'"
    );
    std::fs::write(&config, markets).unwrap();
    cli_json(&cluster, &["config", "apply", config.to_str().unwrap()]);

    let ops = User::ops(&cluster);
    for (market, at) in [("berlin", P), ("lisbon", lisbon)] {
        let driver = ops.issue(json!({"role": "driver", "sub": "same", "market": market})).await;
        assert_eq!(driver.ping(at, json!({})).await, "applied");
    }
    assert_eq!(ops.nearby_ids(P, "").await, ["same"]);
    assert_eq!(ops.nearby_ids(lisbon, "").await, ["same"]);
    let in_hole = ops.get(&format!("/v1/nearby?lat={}&lng={}", F.0, F.1)).await;
    assert_eq!(in_hole.refusal(), (422, "outside_service_area"));
}

#[tokio::test]
async fn a_replayed_file_agrees_with_a_plain_scan() {
    let cluster = start(Shape::default(), &["location.pings_per_s=100"]).await;
    let mut csv = String::from("id,time,lat,lng\n");
    for (step, car) in (0..8).flat_map(|step| (0..25).map(move |car| (step, car))) {
        let (lat, lng) = (P.0 + f64::from(step) * 1e-3, P.1 + f64::from(car) * 1e-3);
        csv += &format!("car-{car},{},{lat},{lng}\n", 1_400_000_000 + step * 15);
    }
    let file = cluster.dir().join("fixes.csv");
    std::fs::write(&file, csv).unwrap();
    let report = cli_json(
        &cluster,
        &["bench", "replay", file.to_str().unwrap(), "--speed", "60", "--check"],
    );
    assert_eq!(report["applied"], 200, "{report}");
}
