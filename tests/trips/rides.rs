//! Quotes, confirms and the steps of a ride.

use serde_json::{Value, json};

use crate::{city::*, support::*};

fn keys(object: &Value) -> String {
    let mut keys: Vec<_> = object.as_object().unwrap().keys().cloned().collect();
    keys.sort();
    keys.join(" ")
}

pub async fn a_ride_goes_from_quote_to_completion(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let (rider, driver) = (city.rider("ann").await, city.driver("car-77", Q).await);
    rider.put("/v1/me/profile", json!({"name": "Ann"})).await.expect(200);
    driver.put("/v1/me/profile", json!({"name": "Bo", "vehicle": "Red van"})).await.expect(200);
    let alias = rider.nearby_ids(P, "").await;

    let quote = rider.quote(P).await;
    let trip = rider.confirm(&quote, "key").await.expect(201);
    let fields = "cancellation created_at driver dropoff eta_s final_amount id payment_status \
                  pickup queued quote rider status version";
    assert_eq!(keys(&trip), fields);
    assert_eq!((text(&trip["status"]), &trip["quote"]), ("matching", &quote));
    assert_eq!((&trip["driver"], &trip["pickup"]), (&Value::Null, &place(P)));

    let offer = driver.next_offer().await;
    assert_eq!((&offer["trip_id"], &offer["pickup"]), (&trip["id"], &place(P)));
    assert_eq!(driver.read(&trip).await.refusal(), (404, "not_found"));
    let accepted = driver.act(&offer, "accept").await.expect(200);
    assert_eq!((text(&accepted["status"]), text(&accepted["rider"]["name"])), ("accepted", "Ann"));
    assert_eq!(driver.act(&offer, "accept").await.expect(200), accepted);
    assert_eq!(driver.offer().await, None);
    assert!(city.ops.nearby_ids(P, "").await.is_empty());
    let status = city.ops.get("/v1/admin/drivers/car-77").await.expect(200);
    assert_eq!(status["claim"]["stage"], "on_trip");
    assert_eq!(status["summary"], format!("Not showing: on {}.", text(&trip["id"])));

    let seen = rider.read(&trip).await.expect(200);
    let car = &seen["driver"];
    assert_eq!((text(&car["name"]), text(&car["vehicle"])), ("Bo", "Red van"));
    assert_eq!((&car["location"]["lat"], &car["stale"]), (&json!(Q.0), &json!(false)));
    assert!(!seen.to_string().contains("car-77"), "{seen}");
    assert_eq!(city.ops.read(&trip).await.expect(200)["driver_id"], "car-77");
    assert_eq!(rider.get("/v1/trips?active=true").await.expect(200)["trips"], json!([seen]));

    let (stranger, rival) = (city.rider("car-77").await, city.driver("ann", F).await);
    for user in [&stranger, &rival] {
        assert_eq!(user.read(&trip).await.refusal(), (404, "not_found"));
        assert_eq!(user.act(&trip, "cancel").await.refusal(), (404, "not_found"));
        assert_eq!(user.get("/v1/trips").await.expect(200)["trips"], json!([]));
    }
    assert_eq!(rival.act(&offer, "accept").await.refusal(), (404, "not_found"));
    assert_eq!(rider.act(&trip, "start").await.refusal(), (403, "forbidden"));
    assert_eq!(driver.act(&trip, "complete").await.refusal(), (409, "illegal_transition"));

    let steps = ["arriving", "arrived", "start", "complete"];
    for (step, status) in steps.into_iter().zip(["arriving", "arrived", "in_progress", "completed"])
    {
        let moved = driver.act(&trip, step).await.expect(200);
        assert_eq!(moved["status"], status);
        assert_eq!(driver.act(&trip, step).await.expect(200), moved);
    }
    let ended = rider.read(&trip).await.expect(200);
    assert_eq!(ended["final_amount"], quote["amount"]);
    assert_eq!(ended["driver"]["location"], Value::Null);
    assert_eq!(rider.act(&trip, "cancel").await.refusal(), (409, "illegal_transition"));
    assert_eq!(rider.get("/v1/trips?active=true").await.expect(200)["trips"], json!([]));

    city.until_free("car-77").await;
    let new_alias = rider.nearby_ids(P, "").await;
    assert!(new_alias.len() == 1 && new_alias != alias);
    city.audit().await;
}

pub async fn a_confirm_is_made_once_and_only_by_the_quotes_rider(back_end: BackEnd) {
    let city = City::start(back_end, &["dispatch.max_queue=1"]).await;
    let (ann, bob) = (city.rider("ann").await, city.rider("bob").await);
    let (quote, second) = (ann.quote(P).await, ann.quote(P).await);
    assert_eq!(bob.confirm(&quote, "a").await.refusal(), (404, "not_found"));
    let keyless = ann.post("/v1/trips", json!({"quote_id": quote["id"]})).await;
    assert_eq!(keyless.refusal(), (400, "bad_request"));
    for (field, ride) in [
        ("dropoff", json!({"pickup": place(P)})),
        ("pickup", json!({"pickup": place((-96.34, 30.61)), "dropoff": place(P)})),
        ("product", json!({"pickup": place(P), "dropoff": place(Q), "product": "bike"})),
        ("tags", json!({"pickup": place(P), "dropoff": place(Q), "tags": ["pets"]})),
    ] {
        let refusal = ann.post("/v1/quotes", ride).await.expect(422);
        assert!(text(&refusal["detail"]).contains(field), "{refusal}");
    }

    let trip = ann.confirm(&quote, "a").await.expect(201);
    let elsewhere = ann.through(&city.cluster.urls()[1]);
    assert_eq!(elsewhere.confirm(&quote, "a").await.expect(201)["id"], trip["id"]);
    assert_eq!(ann.confirm(&second, "a").await.refusal(), (422, "key_reused"));
    assert_eq!(ann.confirm(&quote, "b").await.refusal(), (409, "quote_used"));
    assert_eq!(ann.confirm(&second, "b").await.refusal(), (409, "rider_busy"));
    let full = bob.confirm(&bob.quote(P).await, "a").await;
    assert_eq!((full.refusal(), full.header("retry-after")), ((503, "no_capacity"), "1"));

    let path = format!("/v1/trips/{}/cancel", text(&trip["id"]));
    let cancellation =
        &ann.post(&path, json!({"reason": "rain"})).await.expect(200)["cancellation"];
    assert_eq!((text(&cancellation["by"]), text(&cancellation["reason"])), ("rider", "rain"));
    assert_eq!(ann.get("/v1/trips/nonsense").await.refusal(), (404, "not_found"));
    assert_eq!(ann.get("/v1/trips?limit=0").await.refusal(), (422, "invalid"));

    city.configure(&[("/quote/ttl", json!("10ms"))]).await;
    let brief = ann.quote(P).await;
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    assert_eq!(ann.confirm(&brief, "c").await.refusal(), (409, "quote_expired"));
    city.audit().await;
}

pub async fn a_fare_is_frozen_when_it_is_confirmed(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let (rider, driver) = (city.rider("ann").await, city.driver("car", P).await);
    let trip = rider.hail(P).await;
    let quote = &trip["quote"];

    city.configure(&[("/fares/per_km", json!(900)), ("/fares/mode", json!("metered"))]).await;
    city.ops.post("/v1/admin/surge/overrides", json!({"multiplier": 2})).await.expect(200);
    let newer = |new: &Value| new["policy_version"] != quote["policy_version"];
    let dearer = found("new fares", async || Some(rider.quote(P).await).filter(newer)).await;
    assert!(dearer["amount"].as_u64().unwrap() > 5 * quote["amount"].as_u64().unwrap());
    assert_eq!(dearer["multiplier"], 2.0);

    let ended = driver.finish(&driver.take_next_offer().await).await;
    assert_eq!((&ended["final_amount"], &ended["quote"]), (&quote["amount"], quote));

    let trip = rider.hail(P).await;
    let path = format!("/v1/trips/{}/dropoff", text(&trip["id"]));
    let change = async |quote: &Value| rider.post(&path, json!({"quote_id": quote["id"]})).await;
    let shorter = json!({"pickup": place(P), "dropoff": place(Q)});
    let shorter = rider.post("/v1/quotes", shorter).await.expect(201);
    let moved = change(&shorter).await.expect(200);
    assert_eq!((&moved["dropoff"], &moved["quote"]), (&place(Q), &shorter));

    city.ops.post("/v1/admin/surge/off", json!({})).await.expect(200);
    let calm = rider.quote(P).await;
    assert_eq!(calm["multiplier"], 1.0);
    let back = &change(&calm).await.expect(200)["quote"];
    assert_eq!((&back["multiplier"], &back["amount"]), (&json!(2.0), &trip["quote"]["amount"]));
    city.audit().await;
}

pub async fn a_rider_travels_between_markets_and_a_driver_does_not(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let market = |name: &str, (lat, lng): (f64, f64)| {
        let corners = [(-1., -1.), (1., -1.), (1., 1.), (-1., 1.), (-1., -1.)];
        let ring = corners.map(|(x, y)| [lng + x * 0.4, lat + y * 0.4]);
        json!({"name": name, "area": json!({"type": "Polygon", "coordinates": [ring]}).to_string()})
    };
    city.configure(&[("/markets", json!([market("default", P), market("east", town(1))]))]).await;
    let (rider, namesake) = (city.rider("ann").await, city.driver("car", P).await);
    let driver = city.ops.issue(json!({"role": "driver", "sub": "car", "market": "east"})).await;
    rider.put("/v1/me/profile", json!({"name": "Ann"})).await.expect(200);
    let ride =
        |from, to| rider.post("/v1/quotes", json!({"pickup": place(from), "dropoff": place(to)}));
    until("the new market", async || ride(town(1), P).await.status == 201).await;
    for (from, to) in [(town(2), P), (P, town(2))] {
        assert_eq!(ride(from, to).await.refusal(), (422, "outside_service_area"));
    }

    assert_eq!(driver.ping(town(1), json!({})).await, "applied");
    let east = rider.hail(town(1)).await;
    let offer = driver.next_offer().await;
    assert_eq!(namesake.act(&offer, "accept").await.refusal(), (404, "not_found"));
    assert_eq!(driver.act(&offer, "accept").await.expect(200)["rider"]["name"], "Ann");
    assert_eq!(namesake.read(&east).await.refusal(), (404, "not_found"));
    assert_eq!(namesake.get("/v1/trips").await.expect(200)["trips"], json!([]));
    driver.finish(&east).await;

    let west = rider.hail(P).await;
    let page = rider.get("/v1/trips?limit=1").await.expect(200);
    assert_eq!(page["trips"][0]["id"], west["id"]);
    let path = format!("/v1/trips?limit=1&cursor={}", text(&page["next_cursor"]));
    let page = rider.get(&path).await.expect(200);
    assert_eq!((&page["trips"][0]["id"], &page["next_cursor"]), (&east["id"], &Value::Null));
    city.audit().await;
}
