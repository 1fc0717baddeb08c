//! Trails, the silent-car alert, the audit log and the export of demand.

use hexhail_protocol::Timestamp;
use serde_json::{Value, json};

use crate::{city::*, support::*};

const AUDIT: &str = "/v1/admin/audit";

#[tokio::test]
async fn a_trail_has_only_on_trip_fixes_and_reading_it_needs_a_reason_and_is_logged() {
    let mut city = City::start(&["location.stale_after=10m", "trails.flush_every=30s"]).await;
    let ride = city.accepted(None).await;
    ride.steps(&["arriving", "start"]).await;
    let ago = |secs: i64| json!({"at": Timestamp::from_ms(Timestamp::now().ms() - secs * 1000)});
    let on_trip = ago(0);
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    assert_eq!(ride.driver.ping(Q, json!({})).await, "applied");
    assert_eq!(ride.driver.ping((52.5205, Q.1), on_trip).await, "out_of_order");
    // From before the accept.
    assert_eq!(ride.driver.ping((52.5207, Q.1), ago(300)).await, "out_of_order");
    assert_eq!(ride.driver.ping(F, json!({})).await, "teleport");
    ride.steps(&["complete"]).await;
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    assert_eq!(ride.driver.ping((52.5211, Q.1), json!({})).await, "applied");

    let path = format!("/v1/admin/trips/{}/trail", ride.id);
    assert_eq!(city.ops.get(&path).await.refusal(), (422, "invalid"));
    let trail = city.ops.get(&format!("{path}?reason=fare%20dispute")).await.expect(200);
    let lats: Vec<_> = trail["fixes"].as_array().unwrap().iter().map(|fix| &fix["lat"]).collect();
    assert_eq!(lats, [52.5205, Q.0]);
    let read = &city.ops.get(AUDIT).await.expect(200)["entries"][0];
    assert_eq!(
        json!([read["operator"], read["path"], read["reason"]]),
        json!(["test", path, "fare dispute"])
    );

    let demand = city.ops.get("/v1/admin/demand").await.expect(200);
    let row = &demand["rows"][0];
    assert!(
        text(&row["hour"]).contains(":00:00") && text(&row["cell"]).starts_with("871f1d"),
        "{row}"
    );
    assert_eq!(json!([row["requested"], row["completed"], demand["rows"][1]]), json!([1, 1, null]));
    assert_eq!(city.ops.get("/v1/admin/demand?resolution=9").await.refusal(), (422, "invalid"));

    // Ops may act while the store is down, and the log still comes to show it.
    city.cluster.signal("store", Signal::KILL).unwrap();
    city.ops.as_role("rider", "newcomer").await;
    city.cluster.restart("store").unwrap();
    let log = city.until(AUDIT, "/entries/0/status", json!(201)).await;
    assert!(text(&log["entries"][0]["body"]).contains("newcomer"));
    let by_ops = |entry: &Value| text(&entry["path"]).starts_with("/v1/admin/");
    assert!(log["entries"].as_array().unwrap().iter().all(by_ops));
}

#[tokio::test]
async fn a_silent_car_shows_as_an_event_a_log_line_and_a_metric() {
    let mut city = City::start(&["trails.silent_after=1s", "trails.flush_every=100ms"]).await;
    let ride = city.accepted(None).await;
    city.until_metric(r#"hexhail_store_silent_cars{market="default"} 1"#).await;
    let events = city.ops.get("/v1/admin/events").await.expect(200);
    let last = events["events"].as_array().unwrap().last().unwrap();
    assert_eq!(
        json!([last["type"], last["trip_id"], last["driver_id"]]),
        json!(["car_silent", ride.id, "car"])
    );
    ride.steps(&["arriving", "start"]).await;
    city.until_metric(r#"hexhail_store_silent_cars{market="default"} 0"#).await;
    assert!(city.cluster.log("store").contains("a car is silent"));
}
