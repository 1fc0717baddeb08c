//! schemathesis makes requests from a gateway's own OpenAPI file, and judges the answers by it.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::*;

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,\
                      response_headers_conformance,response_schema_conformance";
/// It resets every setting that its body leaves out, so it goes last.
const APPLY: &str = "PUT /v1/admin/config";

/// A token of each role, and values that fit, by the path segment or field that takes them.
async fn scene(cluster: &mut Cluster) -> Value {
    let ops = User::ops(cluster);
    let (rider, driver) = (ops.as_role("rider", "ann").await, ops.as_role("driver", "car").await);
    driver.ping(P, json!({})).await;
    let ride = json!({"pickup": {"lat": P.0, "lng": P.1}, "dropoff": {"lat": Q.0, "lng": Q.1}});
    let quote = async || rider.post("/v1/quotes", ride.clone()).await.expect(201)["id"].take();
    let confirm = rider.request(reqwest::Method::POST, "/v1/trips").header("Idempotency-Key", "k");
    let trip = send(confirm.json(&json!({"quote_id": quote().await}))).await.expect(201);
    let offer = async || driver.get("/v1/drivers/me/offers").await.body["offers"].get(0).cloned();
    let offer = cluster.until("an offer", offer).await.unwrap();
    let link = ops.post("/v1/admin/drivers/van/link", json!({})).await.expect(201);
    let mut span = json!({"starts_at": "2099-01-01T08:00:00Z", "ends_at": "2099-01-01T09:00:00Z"});
    let mut draft = json!({"kind": "hourly", "lat": P.0, "lng": P.1, "hourly_rate": 1});
    draft.as_object_mut().unwrap().extend(span.as_object().unwrap().clone());
    span["listing_id"] = driver.post("/v1/listings", draft).await.expect(201)["id"].take();
    let reserve = rider.request(reqwest::Method::POST, "/v1/bookings").json(&span);
    let booking = send(reserve.header("Idempotency-Key", "k")).await.expect(201);
    let fleet = ops.as_role("fleet", "depot").await;
    let bike = json!([{"id": "bike", "product": "bike", "lat": P.0, "lng": P.1}]);
    fleet.post("/v1/fleet/locations", bike).await.expect(200);
    let bikes = rider.nearby_ids(P, "&product=bike").await;
    json!({
        "tokens": [rider.token, driver.token, fleet.token, ops.token],
        "ids": {
            "trips": trip["id"], "payments": trip["id"], "offers": offer["id"],
            "drivers": "car", "track": link["path"].as_str().unwrap().rsplit('/').next(),
            "driver_id": "car", "quote_id": quote().await,
            "listings": span["listing_id"], "listing_id": span["listing_id"],
            "bookings": booking["id"], "kind": "hourly",
            "starts_at": span["starts_at"], "ends_at": span["ends_at"],
            "vehicle_id": bikes[0], "gbfs": "default",
        },
    })
}

/// `SEED` and `EXAMPLES` widen the search.
#[tokio::test]
#[ignore = "needs schemathesis in target/schemathesis, which .ci/run installs"]
async fn no_request_gets_a_server_error_or_an_answer_outside_the_openapi_file() {
    let settings = [
        "dispatch.offer_ttl=5m",
        "quote.ttl=10m",
        "holds.unlock_ttl=1s",
        "location.stale_after=10m",
        "markets.default.gbfs={feed_contact_email = 'a@example.com', timezone = 'UTC'}",
    ];
    let mut cluster = start(Shape { workers: 1, ..Shape::default() }, &settings).await;
    let (scene, root) = (scene(&mut cluster).await, Path::new(env!("CARGO_MANIFEST_DIR")));
    let chosen = |name, usual: &str| std::env::var(name).unwrap_or(usual.into());
    // An event stream has no end to wait for.
    let endless = ["--exclude-name", "GET /v1/trips/{id}/events"];
    for filter in ["--exclude-name", "--include-name"] {
        let output = std::process::Command::new(root.join("target/schemathesis/bin/schemathesis"))
            .args(["run", &format!("{}/openapi.json", cluster.urls()[0]), filter, APPLY])
            .args(endless)
            .args(["--checks", CHECKS, "--phases", "coverage,fuzzing"])
            .args(["--seed", &chosen("SEED", "1"), "--max-examples", &chosen("EXAMPLES", "5")])
            .args(["--generation-database", "none", "--suppress-health-check", "all"])
            .args(["--request-timeout", "60", "--no-shrink", "--no-color", "--warnings", "off"])
            .env("SCHEMATHESIS_HOOKS", root.join("tests/cluster/openapi_hooks.py"))
            .envs([("PYTHONDONTWRITEBYTECODE", "1"), ("no_proxy", "*")])
            .env("SCENE", scene.to_string())
            .current_dir(cluster.dir())
            .output()
            .unwrap();
        let [said, complained] = [output.stdout, output.stderr].map(String::from_utf8);
        assert!(output.status.success(), "{}{}", said.unwrap(), complained.unwrap());
        cluster.check_alive().unwrap();
    }
}
