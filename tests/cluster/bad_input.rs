//! Bad input earns a clear refusal, and moves nobody.

use reqwest::Method;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn bad_input_is_refused_by_name_and_changes_nothing() {
    let mut cluster = start(Shape::default(), &["location.ping_burst=1000"]).await;
    let ops = User::ops(&cluster);
    let (driver, fleet) = (ops.as_role("driver", "car").await, ops.as_role("fleet", "f").await);
    let rider = ops.as_role("rider", "r").await;
    assert_eq!(driver.ping(P, json!({})).await, "applied");

    let pings = [
        (r#"{"lat": -96.34, "lng": 30.61}"#, 422, "lat"),
        (r#"{"lat": 52.521, "lng": 181}"#, 422, "lng"),
        (r#"{"lat": "52.521", "lng": 13.405}"#, 422, "lat"),
        (r#"{"lat": null, "lng": 13.405}"#, 422, "lat"),
        (r#"{"lat": 1e999, "lng": 13.405}"#, 422, "lat"),
        (r#"{"lat": 52.521}"#, 422, "lng"),
        (r#"{"lat": 52.521, "lng": 13.405, "at": "yesterday"}"#, 422, "at"),
        (r#"{"lat": 52.521, "lng": 13.405, "duty": "asleep"}"#, 422, "duty"),
        (r#"{"lat": 52.521, "lng": 13.405"#, 400, "JSON"),
        ("", 400, "JSON"),
    ];
    for (body, status, named) in pings {
        let reply = send(driver.request(Method::POST, PING).body(body)).await;
        assert_eq!(reply.refusal().0, status, "{body}");
        assert!(reply.body["detail"].as_str().unwrap().contains(named), "{body}: {}", reply.body);
    }

    let queries = [
        (&ops, "lat=-96.34&lng=30.61", "lat"),
        (&ops, "lat=NaN&lng=1", "lat"),
        (&ops, "lat=1", "lng"),
        (&ops, "lat=1&lng=1&radius_m=100001", "radius_m"),
        (&ops, "lat=1&lng=1&radius_m=-1", "radius_m"),
        (&ops, "lat=1&lng=1&limit=0", "limit"),
        (&ops, "lat=1&lng=1&limit=1001", "limit"),
        (&rider, "lat=1&lng=1&limit=51", "limit"),
        (&ops, "lat=1&lng=1&product=blimp", "product"),
        (&ops, "lat=1&lng=1&tags=pets", "tags"),
    ];
    for (user, query, named) in queries {
        let reply = user.get(&format!("/v1/nearby?{query}")).await;
        assert_eq!(reply.refusal(), (422, "invalid"), "{query}");
        assert!(reply.body["detail"].as_str().unwrap().contains(named), "{query}: {}", reply.body);
    }

    let at_q = |id: &str| json!({"id": id, "lat": Q.0, "lng": Q.1});
    let mixed = json!([at_q(""), at_q("good"), {"id": "car", "lat": 91, "lng": 0}, 7, at_q(&"x".repeat(129))]);
    let rejected = [0, 2, 3, 4].map(|index| json!({"index": index, "reason": "invalid"}));
    assert_eq!(
        fleet.post(FLEET, mixed).await.expect(200),
        json!({"applied": 1, "rejected": rejected})
    );
    assert_eq!(
        fleet.post(FLEET, vec![at_q("car"); 10_001].into()).await.refusal(),
        (413, "too_large")
    );
    let huge = send(fleet.request(Method::POST, FLEET).body(vec![b' '; (4 << 20) + 1])).await;
    assert_eq!(huge.refusal(), (413, "too_large"));

    let forged = User {
        token: driver.token[..driver.token.len() - 4].to_owned() + "AAAA",
        ..driver.clone()
    };
    let nobody = User { token: String::new(), ..driver.clone() };
    for (user, refusal) in [
        (forged, (401, "unauthorized")),
        (nobody, (401, "unauthorized")),
        (rider, (403, "forbidden")),
    ] {
        assert_eq!(user.post(PING, at_q("car")).await.refusal(), refusal);
    }

    assert_eq!(ops.nearby_ids(P, "&radius_m=0").await, ["car"]);
    cluster.check_alive().unwrap();
}
