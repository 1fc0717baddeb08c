//! Every trip is charged exactly once, or waits for ops.

use futures_util::future::join_all;
use hexhail_bench::stripe::*;
use serde_json::{Value, json};

use crate::{city::*, support::*};

const RIDE: [&str; 3] = ["arriving", "start", "complete"];
const QUEUE: &str = "/v1/admin/payments/failed";

fn fare(trip: &Value) -> u64 {
    trip["final_amount"].as_u64().unwrap()
}

#[tokio::test]
async fn the_cap_is_held_and_then_the_fare_the_fee_or_nothing_is_taken() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&["fares.mode=metered"])).await;
    let rider = city.ops.as_role("rider", "eve").await;
    for method in [None, Some("4242 4242 4242 4242")] {
        let refused = request(&rider, method).await;
        assert_eq!(refused.refusal(), (422, "invalid"));
        let detail = text(&refused.body["detail"]);
        assert!(detail.starts_with("payment_method") && !detail.contains("4242"), "{detail}");
    }

    let ride = city.accepted(Some("pm_good")).await;
    let quoted =
        city.until_payment(&ride.id, "authorized").await["quote"]["amount"].as_u64().unwrap();
    assert_eq!(stripe.books.lock().intents[0].amount, (quoted * 125 + 50) / 100);
    let total = fare(&ride.steps(&RIDE).await);
    city.until_payment(&ride.id, "captured").await;
    assert_eq!(stripe.taken(&ride.id), (vec![total], false));
    let receipt = ride.rider.get(&format!("/v1/trips/{}/receipt", ride.id)).await.expect(200);
    let lines =
        receipt["lines"].as_array().unwrap().iter().map(|it| it["amount"].as_u64().unwrap());
    assert_eq!((lines.sum::<u64>(), &receipt["paid"]), (total, &json!(total)));

    for (by_ops, status, taken) in [(false, "captured", vec![500]), (true, "released", vec![])] {
        let ride = city.accepted(Some("pm_good")).await;
        city.until_payment(&ride.id, "authorized").await;
        let who = if by_ops { &city.ops } else { &ride.rider };
        who.post(&format!("/v1/trips/{}/cancel", ride.id), json!({})).await.expect(200);
        city.until_payment(&ride.id, status).await;
        assert_eq!(stripe.taken(&ride.id), (taken, false));
    }

    // The bank lets go of a hold after some days.
    let ride = city.accepted(Some("pm_good")).await;
    city.until_payment(&ride.id, "authorized").await;
    stripe.books.lock().intents.last_mut().unwrap().status = "canceled";
    let total = fare(&ride.steps(&RIDE).await);
    city.until_payment(&ride.id, "captured").await;
    assert_eq!(stripe.taken(&ride.id), (vec![total], false));
}

#[tokio::test]
async fn a_store_killed_between_a_call_and_its_record_charges_once() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&[])).await;
    for step in ["payment_intents", "confirm", "capture"] {
        let struck = stripe.books.lock().struck;
        stripe.books.lock().fault_on = Some((step, Fault::DoAndHang));
        let ride = city.accepted(Some("pm_good")).await;
        let total = fare(&ride.steps(&RIDE).await);
        let hanging = async || (stripe.books.lock().struck > struck).then_some(());
        city.cluster.until("the call", hanging).await.unwrap();
        stripe.books.lock().fault_on = None;
        city.cluster.restart("store").unwrap();
        city.until_payment(&ride.id, "captured").await;
        assert_eq!(stripe.taken(&ride.id), (vec![total], false), "{step}");
    }
}

#[tokio::test]
async fn what_cannot_be_collected_waits_for_ops_and_leaves_the_trip_completed() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&["payments.tries=3"])).await;
    stripe.books.lock().fault_on = Some(("capture", Fault::Refuse));
    let ride = city.accepted(Some("pm_good")).await;
    let total = fare(&ride.steps(&RIDE).await);
    assert_eq!(city.until_payment(&ride.id, "failed").await["status"], "completed");
    let queue = city.until(QUEUE, "/payments/0/id", json!(ride.id)).await;
    assert_eq!(queue["payments"][0]["cause"], "500 api_error");
    city.until_metric(r#"hexhail_store_payments_failed{market="default"} 1"#).await;
    stripe.books.lock().fault_on = None;
    city.ops.post(&format!("/v1/admin/payments/{}/retry", ride.id), json!({})).await.expect(200);
    city.until_payment(&ride.id, "captured").await;
    assert_eq!(stripe.taken(&ride.id), (vec![total], false));

    // These cards are declined only once the ride has begun.
    for (remedy, body, status, charges) in [
        ("retry", json!({"payment_method": "pm_other"}), "captured", 1),
        ("write-off", json!({}), "written_off", 0),
    ] {
        stripe.books.lock().fault_on = Some(("pm_declined", Fault::Refuse));
        let ride = city.accepted(Some("pm_declined")).await;
        ride.steps(&RIDE[..2]).await;
        stripe.books.lock().fault_on = None;
        assert_eq!(city.until_payment(&ride.id, "failed").await["status"], "in_progress");
        ride.steps(&RIDE[2..]).await;
        city.until_payment(&ride.id, "failed").await;
        city.until(QUEUE, "/payments/0/cause", json!("card_declined")).await;
        city.ops.post(&format!("/v1/admin/payments/{}/{remedy}", ride.id), body).await.expect(200);
        city.until_payment(&ride.id, status).await;
        assert_eq!(stripe.taken(&ride.id).0.len(), charges);
    }
    city.until(QUEUE, "/payments", json!([])).await;
    let shown =
        cli_json(&city.cluster, &["config", "show"]).to_string() + &city.cluster.log("store");
    assert!(shown.contains("waits for ops") && !shown.contains(KEY));
}

#[tokio::test]
async fn an_unusable_card_is_declined_and_another_card_replaces_an_unauthorized_intent() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&["payments.tries=2"])).await;
    for method in ["pm_foreign", "pm_detached"] {
        let ride = city.accepted(Some(method)).await;
        assert_eq!(city.until_payment(&ride.id, "declined").await["status"], "cancelled");
    }

    let ride = city.accepted(Some("pm_odd")).await;
    city.until_payment(&ride.id, "failed").await;
    let retry = format!("/v1/admin/payments/{}/retry", ride.id);
    city.ops.post(&retry, json!({"payment_method": "pm_other"})).await.expect(200);
    city.until_payment(&ride.id, "authorized").await;
    let total = fare(&ride.steps(&RIDE).await);
    city.until_payment(&ride.id, "captured").await;
    assert_eq!(stripe.taken(&ride.id), (vec![total], false));
    let intents = stripe.books.lock().intents.split_off(1);
    let intents: Vec<_> = intents.iter().map(|it| (&*it.method, it.status)).collect();
    assert_eq!(intents, [("pm_odd", "canceled"), ("pm_other", "succeeded")]);
}

#[tokio::test]
async fn a_write_off_finds_a_lost_capture_or_frees_the_hold() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&["payments.tries=2"])).await;
    for (captured, status) in [(true, "captured"), (false, "written_off")] {
        stripe.books.lock().down_after_capture = captured;
        stripe.books.lock().fault_on = (!captured).then_some(("capture", Fault::Refuse));
        let ride = city.accepted(Some("pm_good")).await;
        let total = fare(&ride.steps(&RIDE).await);
        city.until_payment(&ride.id, "failed").await;
        stripe.books.lock().down_after_capture = false;
        let path = format!("/v1/admin/payments/{}", ride.id);
        city.ops.post(&format!("{path}/write-off"), json!({})).await.expect(200);
        assert_eq!(city.until(&path, "/intent", Value::Null).await["status"], status);
        let taken = Vec::from_iter(captured.then_some(total));
        let receipt = ride.rider.get(&format!("/v1/trips/{}/receipt", ride.id)).await.expect(200);
        assert_eq!(receipt["paid"], taken.iter().sum::<u64>());
        assert_eq!(stripe.taken(&ride.id), (taken, false));
    }
}

#[tokio::test]
async fn a_status_that_a_trips_end_gives_its_payment_is_an_event() {
    let stripe = Stripe::start().await;
    let mut city = City::start(&stripe.settings(&["payments.tries=2"])).await;
    stripe.books.lock().fault_on = Some(("payment_intents", Fault::Refuse));
    let ride = city.accepted(Some("pm_good")).await;
    city.until_payment(&ride.id, "failed").await;
    city.ops.post(&format!("/v1/trips/{}/cancel", ride.id), json!({})).await.expect(200);
    let log = city.ops.get("/v1/admin/events").await.expect(200);
    let kinds: Vec<_> = log["events"].as_array().unwrap().iter().map(|it| &it["type"]).collect();
    assert_eq!(kinds[kinds.len() - 3..], ["payment_failed", "trip_cancelled", "payment_released"]);
    cli_json(&city.cluster, &["store", "check"]);
}

#[tokio::test]
async fn a_car_has_another_alias_once_its_driver_has_left_a_trip() {
    let mut city = City::start(&[]).await;
    let (_car, rider) = (city.driver("car").await, city.ops.as_role("rider", "ann").await);
    let shown = async || rider.nearby_ids(P, "").await.pop();
    let before = city.cluster.until("the car", shown).await.unwrap();
    let ride = city.accepted(None).await;
    ride.driver.post(&format!("/v1/trips/{}/cancel", ride.id), json!({})).await.expect(200);
    let changed = async || shown().await.filter(|alias| *alias != before);
    city.cluster.until("another alias", changed).await.unwrap();
    cli_json(&city.cluster, &["store", "check"]);
}

#[tokio::test]
async fn forty_requests_at_one_lot_with_bad_cards_and_a_failing_vendor_leave_no_driver_stuck() {
    let stripe = Stripe::start().await;
    let settings = ["payments.timeout=500ms", "payments.tries=1000", "payments.retry_after=1ms"];
    let City { mut cluster, ops } = City::start(&stripe.settings(&settings)).await;
    stripe.chaos(7);
    let ops = &ops;
    let drivers =
        join_all((0..12).map(async |n| ops.as_role("driver", &format!("car-{n}")).await)).await;
    join_all(drivers.iter().map(|driver| driver.ping(P, json!({})))).await;
    let ask = async |n: usize| {
        let method = if n.is_multiple_of(3) { "pm_declined" } else { "pm_good" };
        let rider = ops.as_role("rider", &format!("rider-{n}")).await;
        (text(&request(&rider, Some(method)).await.expect(201)["id"]), method)
    };
    let trips = join_all((0..40).map(ask)).await;

    // Each driver sets off once the card has been accepted, and never lets go of a trip.
    let work = async |driver: &User| {
        take_offer(driver).await;
        let trip = &driver.get("/v1/trips?active=true").await.body["trips"][0];
        if trip["payment_status"] == "authorized" {
            let (id, rider) = (text(&trip["id"]), driver.clone());
            Ride { id, rider, driver: driver.clone() }.steps(&RIDE).await;
        }
    };
    let settled =
        |trip: &Value| ["captured", "declined"].contains(&&*text(&trip["payment_status"]));
    let mut done = Vec::new();
    while done.len() < trips.len() {
        let more = async || {
            join_all(drivers.iter().map(work)).await;
            let mut all = ops.get("/v1/trips").await.body["trips"].as_array()?.clone();
            all.retain(settled);
            (all.len() > done.len()).then_some(all)
        };
        done = cluster.until("another trip to be settled", more).await.unwrap();
    }

    for (id, method) in trips {
        let trip = done.iter().find(|trip| trip["id"] == id).unwrap();
        if method == "pm_good" {
            assert_eq!(stripe.taken(&id), (vec![fare(trip)], false));
        } else {
            assert_eq!(trip["cancellation"]["reason"], "payment_declined");
            assert_eq!(stripe.taken(&id), (vec![], false));
        }
    }
    assert!(stripe.books.lock().struck > 20);
    let free = async || (ops.nearby_ids(P, "&limit=50").await.len() == drivers.len()).then_some(());
    cluster.until("every driver to be free", free).await.unwrap();
    cli_json(&cluster, &["store", "check"]);
}
