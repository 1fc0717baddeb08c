//! From a reservation to its answer.

use futures_util::future::join_all;
use hexhail_client::{BookingQuery, ListingQuery};
use hexhail_protocol::{Code, booking::*};
use serde_json::json;

use crate::{agency::*, city::*, support::*};

async fn a_hundred_riders_race_for_one_slot(back_end: BackEnd) {
    let mut city = City::start(back_end, &[]).await;
    let provider = city.ops.as_role("driver", "pat").await;
    let listings = [provider.list(P, hours(8, 18)).await, provider.list(Q, hours(6, 14)).await];
    let mut riders = Vec::new();
    for n in 0..100 {
        riders.push(city.rider(&format!("r{n}")).await.through(&city.cluster.urls()[n % 2]));
    }
    let race = || {
        let all = riders.iter().enumerate();
        join_all(all.map(|(n, rider)| rider.reserve(&listings[n / 2 % 2], hours(10, 12), "key")))
    };
    let first = race().await;
    let winner = first.iter().position(|reply| reply.status == 201).unwrap();

    city.cluster.signal("store", Signal::KILL).unwrap();
    city.cluster.restart("store").unwrap();
    until("the store", async || riders[0].search(hours(12, 14), "").await.status == 200).await;
    assert_eq!(riders[0].found(hours(12, 14), "").await.len(), 2);
    assert!(riders[0].found(hours(11, 13), "").await.is_empty());
    for replies in [&first, &race().await] {
        assert_eq!(replies[winner].body, first[winner].body);
        let mut losers = replies.iter().enumerate().filter(|(n, _)| *n != winner);
        assert!(losers.all(|(_, reply)| reply.refusal() == (409, "slot_taken")));
    }
    let all = provider.get("/v1/bookings").await.expect(200);
    assert_eq!(all, json!({"bookings": [first[winner].body], "next_cursor": null}));
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_riders_racing_for_one_slot_give_one_winner_that_outlives_a_crash() {
    a_hundred_riders_race_for_one_slot(BackEnd::Sled).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn a_hundred_riders_racing_for_one_slot_give_one_winner_on_postgres() {
    a_hundred_riders_race_for_one_slot(BackEnd::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_booking_is_made_and_answered_through_the_sdk() {
    let city = City::start(BackEnd::Sled, &[]).await;
    let (pat, ann) = (city.ops.as_role("driver", "car-77").await, city.rider("ann").await);
    pat.put("/v1/me/profile", json!({"name": "Pat", "vehicle": "Black saloon"})).await.expect(200);
    let (provider, rider) = (city.sdk(&pat), city.sdk(&ann));
    let draft = serde_json::from_value(draft("hourly", Q, hours(8, 18))).unwrap();
    let listing = provider.publish(&draft).await.unwrap().id;
    let patch = ListingPatch { hourly_rate: Some(5000), ..Default::default() };
    let edited = provider.edit_listing(&listing, &patch).await.unwrap();
    assert_eq!(provider.listing(&listing).await.unwrap(), edited);
    assert_eq!(provider.own_listings(None).await.unwrap().listings, [edited]);

    let (starts_at, ends_at) = (hours(9, 11).0.parse().unwrap(), hours(9, 11).1.parse().unwrap());
    let query = ListingQuery::around(point(P), Window { starts_at, ends_at });
    let found = rider.search_listings(&query).await.unwrap().listings.remove(0);
    assert_eq!((found.price, found.distance_m.round()), (10_000, 111.0));
    assert_eq!(found.provider.name.as_deref(), Some("Pat"));
    let request = BookingRequest { listing_id: found.id, starts_at, ends_at, payment_method: None };
    let ask = async |key: &str| {
        let held = rider.reserve(&key.parse().unwrap(), &request).await.unwrap();
        assert_eq!(held.expires_at.unwrap().since(held.created_at).to_string(), "10m");
        rider.confirm_booking(&held.id, None).await.unwrap().id
    };
    let rejected = ask("first").await;
    assert_eq!(provider.reject_booking(&rejected).await.unwrap().status, BookingStatus::Rejected);
    let late = provider.accept_booking(&rejected).await.unwrap_err();
    assert_eq!(late.code(), Some(Code::IllegalTransition));
    let booking = ask("second").await;
    let confirmed = provider.accept_booking(&booking).await.unwrap();
    assert_eq!((confirmed.status, confirmed.price), (BookingStatus::Confirmed, 10_000));
    assert_eq!(
        (rider.booking(&booking).await.unwrap(), &confirmed.provider_id),
        (confirmed.clone(), &None)
    );

    let first = BookingQuery { limit: Some(1), ..Default::default() };
    let page = rider.bookings(&first).await.unwrap();
    let rest = rider.bookings(&BookingQuery { cursor: page.next_cursor, ..first }).await.unwrap();
    assert_eq!(
        (&page.bookings[0].id, &rest.bookings[0].id, rest.next_cursor),
        (&booking, &rejected, None)
    );
    let cancelled = rider.cancel_booking(&booking, Some("ill")).await.unwrap();
    assert_eq!(cancelled.status, BookingStatus::Cancelled);
    provider.delete_listing(&listing).await.unwrap();
    assert_eq!(rider.search_listings(&query).await.unwrap().listings, []);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn held_and_pending_bookings_run_out_as_the_settings_say() {
    let city = City::start(BackEnd::Sled, &["bookings.respond_within=300ms"]).await;
    let (provider, rider) = (city.ops.as_role("driver", "pat").await, city.rider("ann").await);
    let listing = provider.list(P, hours(8, 18)).await;
    let pending = rider.ask_for(&listing, hours(9, 10), None).await;
    city.configure(&[("/bookings/hold_ttl", json!("300ms"))]).await;
    let held = rider.reserve(&listing, hours(10, 11), "key").await.expect(201);
    // A search wakes no writer, so this is its own clock's doing.
    until("a free span", async || rider.found(hours(9, 11), "").await.len() == 1).await;
    for (booking, user, action) in [(&pending, &provider, "accept"), (&held, &rider, "confirm")] {
        assert_eq!(user.get(&path(booking)).await.expect(200)["status"], "expired");
        assert_eq!(user.answer(booking, action).await.refusal(), (409, "illegal_transition"));
    }
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_trip_passes_over_the_nearest_driver_when_it_would_run_into_their_booking() {
    let city = City::start(BackEnd::Sled, &[]).await;
    let (nearest, next) = (city.driver("booked", P).await, city.driver("free", Q).await);
    let rider = city.rider("ann").await;
    for (driver, from) in [(&nearest, 30), (&next, 600)] {
        let listing = driver.list(P, minutes_from_now(0, 1000)).await;
        let booking = rider.ask_for(&listing, minutes_from_now(from, from + 60), None).await;
        driver.answer(&booking, "accept").await.expect(200);
    }
    // It takes about an hour.
    let trip = rider.hail(P).await;
    assert_eq!(next.next_offer().await["trip_id"], trip["id"]);
    assert_eq!(nearest.offer().await, None);
    let assign = format!("/v1/admin/trips/{}/assign", text(&trip["id"]));
    let assigned = city.ops.post(&assign, json!({"driver_id": "booked"})).await;
    assert_eq!(assigned.refusal(), (409, "driver_busy"));

    let bo = city.rider("bo").await;
    let short = bo.post("/v1/quotes", json!({"pickup": place(P), "dropoff": place(Q)})).await;
    let short = bo.confirm(&short.expect(201), "key").await.expect(201);
    assert_eq!(nearest.next_offer().await["trip_id"], short["id"]);
    city.audit().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_booking_lets_its_driver_have_the_trip_that_is_waiting() {
    let city = City::start(BackEnd::Sled, &["dispatch.give_up_after=5m"]).await;
    let (driver, rider) = (city.driver("booked", P).await, city.rider("ann").await);
    let listing = driver.list(P, minutes_from_now(0, 1000)).await;
    let booking = rider.ask_for(&listing, minutes_from_now(30, 90), None).await;
    driver.answer(&booking, "accept").await.expect(200);
    let trip = rider.hail(P).await;
    let refused = async || {
        let page = city.ops.metrics().await;
        let mut samples = page.lines().filter(|line| !line.starts_with('#'));
        samples.any(|line| line.contains("claims_lost") && !line.ends_with(" 0"))
    };
    until("the store's refusal", refused).await;
    rider.answer(&booking, "cancel").await.expect(200);
    assert_eq!(driver.next_offer().await["trip_id"], trip["id"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_removed_kind_takes_no_booking_and_a_removed_market_keeps_those_it_has() {
    let city = City::start(BackEnd::Sled, &[]).await;
    let (provider, rider) = (city.ops.as_role("driver", "pat").await, city.rider("ann").await);
    let listing = provider.list(P, hours(8, 18)).await;
    let booking = rider.ask_for(&listing, hours(8, 9), None).await;
    provider.answer(&booking, "accept").await.expect(200);
    let held = rider.reserve(&listing, hours(9, 10), "a").await.expect(201);
    city.configure(&[("/bookings/kinds", json!(["walk"]))]).await;
    assert!(rider.found(hours(10, 11), "").await.is_empty());
    assert_eq!(rider.reserve(&listing, hours(10, 11), "b").await.refusal(), (409, "conflict"));
    assert_eq!(rider.answer(&held, "confirm").await.refusal(), (409, "conflict"));

    city.configure(&[("/markets/0/name", json!("elsewhere"))]).await;
    assert_eq!(rider.get(&path(&booking)).await.expect(200)["status"], "confirmed");
    assert_eq!(rider.get("/v1/bookings").await.expect(200)["bookings"][1]["id"], booking["id"]);
    assert_eq!(rider.answer(&booking, "cancel").await.expect(200)["status"], "cancelled");
}
