//! The vehicles inside a polygon or zone.

use hexhail_client::VehicleQuery;
use hexhail_protocol::{admin::RingChange, within::VehicleList};
use serde_json::{Value, json};

use crate::support::*;

const PATH: &str = "/v1/vehicles/within";

/// A square around `P`, anticlockwise.
fn square(half: f64) -> Vec<[f64; 2]> {
    let corners = [(-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0), (-1.0, -1.0)];
    corners.map(|(east, north)| [P.1 + east * half, P.0 + north * half]).into()
}

fn polygon(rings: &[Vec<[f64; 2]>]) -> Value {
    json!({"type": "Polygon", "coordinates": rings})
}

fn listed(page: &VehicleList) -> Vec<String> {
    assert!(!page.partial);
    page.vehicles.iter().map(|car| car.id.to_string()).collect()
}

#[tokio::test]
async fn pages_list_everyone_inside_once_through_a_resize_and_nobody_in_a_hole() {
    let mut cluster = start(Shape::default(), &["location.stale_after=1h"]).await;
    let (fleet, ops) = (User::ops(&cluster).as_role("fleet", "f").await, cluster.client().unwrap());
    // A row from the middle northwards: 201 in the hole, 100 inside, and 99 beyond.
    let cars = row_of_cars(" car &é", 400, P);
    fleet.place(cars.clone()).await;
    let mut inside: Vec<_> = cars[201..301].iter().map(|(id, _)| id.clone()).collect();
    inside.sort();

    let reversed = |ring: &Vec<_>| ring.iter().rev().copied().collect::<Vec<_>>();
    let (outer, hole) = (square(0.003_005), square(0.002_005));
    let windings = [[outer.clone(), reversed(&hole)], [outer.clone(), hole.clone()]];
    for (rings, workers) in windings.into_iter().zip([2, 3]) {
        let area = polygon(&rings).to_string();
        let mut query = VehicleQuery { limit: Some(7), ..VehicleQuery::default() };
        let mut found = Vec::new();
        while found.is_empty() || query.cursor.is_some() {
            let page = ops.vehicles_in_area(&area, &query).await.unwrap();
            assert!(page.vehicles.len() <= 7);
            if query.cursor.is_none() {
                cluster.change_ring(RingChange::Resize { workers }).await.unwrap();
            }
            found.extend(listed(&page));
            query.cursor = page.next_cursor;
        }
        assert_eq!(found, inside);
    }

    cluster.signal("w2", Signal::KILL).unwrap();
    let mut settings = ops.config().await.unwrap().settings;
    settings.nearby.deadline = "250ms".parse().unwrap();
    ops.apply_config(&settings).await.unwrap();
    assert_eq!(fleet.post(PATH, polygon(&[outer])).await.expect(200)["partial"], true);
}

#[tokio::test]
async fn a_zone_is_filtered_like_nearby_and_bad_input_is_named() {
    let cluster = start(Shape { workers: 1, ..Shape::default() }, &[]).await;
    let (user, ops) = (User::ops(&cluster), cluster.client().unwrap());
    let mut settings = ops.config().await.unwrap().settings;
    let zone = json!({"name": "rank", "area": polygon(&[square(0.01)]).to_string()});
    settings.markets[0].zones.push(serde_json::from_value(zone).unwrap());
    settings.markets.push(serde_json::from_value(json!({"name": "other"})).unwrap());
    ops.apply_config(&settings).await.unwrap();
    let fleet = user.as_role("fleet", "f").await;
    let pings = json!([
        {"id": "plain", "lat": P.0, "lng": P.1},
        {"id": "ramp", "lat": Q.0, "lng": Q.1, "product": "xl", "tags": ["wheelchair"]},
        {"id": "off", "lat": P.0, "lng": P.1, "duty": "offline"},
        {"id": "far", "lat": F.0, "lng": F.1},
    ]);
    fleet.post("/v1/fleet/locations", pings).await.expect(200);

    let name = |text: &str| text.parse().unwrap();
    let all = VehicleQuery::default();
    for (query, wanted) in [
        (all.clone(), &["plain", "ramp"][..]),
        (VehicleQuery { product: Some(name("standard")), ..all.clone() }, &["plain"]),
        (VehicleQuery { tags: vec![name("wheelchair")], ..all.clone() }, &["ramp"]),
    ] {
        let page = ops.vehicles_in_zone(&name("rank"), &query).await.unwrap();
        assert_eq!(listed(&page), wanted);
        assert!(page.next_cursor.is_none() && page.vehicles.iter().all(|car| car.free));
    }

    let swapped = vec![[30.61, -96.34], [31.0, 0.0], [32.0, 1.0]];
    for (query, area, status, cause) in [
        ("", polygon(&[swapped]), 422, "lat must be"),
        ("", json!({"type": "Point", "coordinates": [1, 2]}), 422, "no Polygon"),
        ("limit=1001", polygon(&[square(1.0)]), 422, "limit"),
        ("cursor=%25", polygon(&[square(1.0)]), 422, "cursor"),
        ("market=other", polygon(&[square(1.0)]), 403, "market"),
    ] {
        let refusal = fleet.post(&format!("{PATH}?{query}"), area).await.expect(status);
        assert!(refusal["detail"].as_str().unwrap().contains(cause), "{refusal}");
    }
}
