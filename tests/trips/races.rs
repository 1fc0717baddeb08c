//! Calls that reach the two gateways at the same moment.

use futures_util::future::join_all;
use hexhail_protocol::trip::EventKind;
use serde_json::json;

use crate::{city::*, support::*};

pub async fn two_hundred_riders_and_one_driver_give_one_accepted_trip(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let (driver, urls) = (city.driver("car", P).await, city.cluster.urls());
    let mut riders = Vec::new();
    for n in 0..200 {
        riders.push(city.rider(&format!("rider-{n}")).await.through(&urls[n % 2]));
    }
    let quotes = join_all(riders.iter().map(|rider| rider.quote(P))).await;
    let confirms = riders.iter().zip(&quotes).map(|(rider, quote)| rider.confirm(quote, "key"));
    let accept = async {
        let (offer, phones) = (driver.next_offer().await, urls.iter().cycle().take(8));
        join_all(phones.map(async |url| driver.through(url).act(&offer, "accept").await)).await
    };
    let (confirms, accepts) = tokio::join!(join_all(confirms), accept);
    assert!(confirms.iter().all(|reply| reply.status == 201));
    assert!(accepts.iter().all(|reply| reply.status == 200 && reply.body == accepts[0].body));

    // The dispatcher has weighed every trip once it has told each rider to wait.
    let trips = async || city.ops.get("/v1/trips?limit=1000").await.expect(200)["trips"].take();
    let count = |trips: &serde_json::Value, field: &str, value| {
        trips.as_array().unwrap().iter().filter(|trip| trip[field] == value).count()
    };
    until("199 to queue", async || count(&trips().await, "queued", json!(true)) == 199).await;
    assert_eq!(count(&trips().await, "status", json!("accepted")), 1);
    let events = city.events().await;
    assert_eq!(events.iter().filter(|event| event.kind == EventKind::OfferMade).count(), 1);
    city.audit().await;
}

pub async fn a_cancel_racing_an_accept_never_leaves_the_driver_busy(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let races = async |n| {
        let (id, rider) = (format!("car-{n}"), city.rider(&format!("rider-{n}")).await);
        let driver = city.driver(&id, town(n)).await;
        for round in 0..10 {
            let trip = rider.hail(town(n)).await;
            let offer = driver.next_offer().await;
            let cancel = async {
                // An accept goes by way of a worker, so it needs a start to win at times.
                tokio::time::sleep(std::time::Duration::from_millis(round * round)).await;
                rider.act(&trip, "cancel").await
            };
            let (cancelled, accept) = tokio::join!(cancel, driver.act(&offer, "accept"));
            let cancelled = cancelled.expect(200);
            assert_eq!(cancelled["status"], "cancelled");
            assert_eq!(accept.status == 200, cancelled["driver"].is_object(), "{accept:?}");
            assert!(accept.status == 200 || accept.refusal() == (409, "offer_gone"));
            assert_eq!(driver.get("/v1/trips?active=true").await.expect(200)["trips"], json!([]));
            city.until_free(&id).await;
        }
    };
    join_all((0..20).map(races)).await;
    city.audit().await;
}

pub async fn one_rider_confirming_twice_at_once_gets_one_trip(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let race = async |n| {
        let here = city.rider(&format!("rider-{n}")).await;
        let there = here.through(&city.cluster.urls()[1]);
        let (first, second) = (here.quote(P).await, there.quote(P).await);
        let mut replies =
            <[_; 2]>::from(tokio::join!(here.confirm(&first, "a"), there.confirm(&second, "b")));
        replies.sort_by_key(|reply| reply.status);
        assert_eq!((replies[0].status, replies[1].refusal()), (201, (409, "rider_busy")));
        let trips = here.get("/v1/trips").await.expect(200);
        assert_eq!(trips["trips"].as_array().unwrap().len(), 1);
    };
    join_all((0..25).map(race)).await;
    city.audit().await;
}
