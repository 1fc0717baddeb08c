//! How a trip finds its driver.

use hexhail_protocol::{Span, Timestamp, trip::EventKind::*};
use serde_json::{Value, json};

use crate::{city::*, support::*};

const BRIEF_OFFERS: &str = "dispatch.offer_ttl=3s";

pub async fn a_trip_passes_from_driver_to_driver_until_it_is_unfulfilled(back_end: BackEnd) {
    let city = City::start(back_end, &[BRIEF_OFFERS]).await;
    let mut drivers = Vec::new();
    for n in 0..4 {
        drivers.push(city.driver(&format!("car-{n}"), (P.0 + 0.005 * f64::from(n), P.1)).await);
    }
    let rider = city.rider("ann").await;
    let trip = rider.hail(P).await;

    let declined = drivers[0].next_offer().await;
    for _ in 0..2 {
        assert_eq!(drivers[0].act(&declined, "decline").await.expect(200)["status"], "declined");
    }
    assert_eq!(drivers[0].act(&declined, "accept").await.refusal(), (409, "offer_gone"));
    let ignored = drivers[1].next_offer().await;
    let last = drivers[2].next_offer().await;
    assert_eq!(drivers[1].act(&ignored, "accept").await.refusal(), (409, "offer_gone"));
    drivers[2].act(&last, "decline").await.expect(200);
    rider.until_status(&trip, "unfulfilled").await;
    let kinds = city.events().await.into_iter().map(|event| event.kind);
    assert_eq!(
        kinds.filter(|kind| ![TripWaiting, ClaimLapsed].contains(kind)).collect::<Vec<_>>(),
        [
            TripRequested,
            OfferMade,
            OfferDeclined,
            OfferMade,
            OfferExpired,
            OfferMade,
            OfferDeclined,
            TripUnfulfilled
        ]
    );
    assert_eq!(city.ops.nearby_ids(P, "").await.len(), 4);

    city.configure(&[("/dispatch/give_up_after", json!("100ms"))]).await;
    rider.until_status(&rider.hail(town(1)).await, "unfulfilled").await;
    city.audit().await;
}

pub async fn a_wrong_phone_clock_changes_no_deadline(back_end: BackEnd) {
    let city = City::start(back_end, &[BRIEF_OFFERS]).await;
    let (now, year) = (Timestamp::now(), Span::from_secs(365 * 86_400));
    let phones = [(0, now - year), (1, now + year)].map(async |(n, clock)| {
        let driver = city.ops.as_role("driver", &format!("car-{n}")).await;
        let ping = async || driver.ping(town(n), json!({"at": clock, "sent_at": clock})).await;
        assert_eq!(ping().await, "applied");
        let trip = city.rider(&format!("rider-{n}")).await.hail(town(n)).await;
        let offer = driver.next_offer().await;
        assert!((1..=3000).contains(&offer["expires_in_ms"].as_u64().unwrap()), "{offer}");
        until("the offer to end", async || {
            ping().await == "applied" && driver.offer().await.is_none()
        })
        .await;
        let expires_at: Timestamp = text(&offer["expires_at"]).parse().unwrap();
        assert!(expires_at <= Timestamp::now());
        assert_eq!(driver.act(&offer, "accept").await.refusal(), (409, "offer_gone"));

        let events = city.events().await;
        let mut own = events.iter().filter(|event| json!(event.trip_id) == trip["id"]);
        let made = own.find(|event| event.kind == OfferMade).unwrap();
        assert!(now <= made.at && expires_at <= made.at + Span::from_secs(3));
    });
    futures_util::future::join_all(phones).await;
    city.audit().await;
}

pub async fn ops_assign_complete_and_cancel(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    let (near, far) = (city.driver("near", P).await, city.driver("far", F).await);
    let (ann, bob) = (city.rider("ann").await, city.rider("bob").await);
    let assign = async |trip: &Value, driver: &str| {
        let path = format!("/v1/admin/trips/{}/assign", text(&trip["id"]));
        city.ops.post(&path, json!({"driver_id": driver})).await
    };
    let first = ann.hail(P).await;
    let withdrawn = near.next_offer().await;
    let bike = city.ops.issue(json!({"role": "driver", "sub": "bike", "product": "bike"})).await;
    assert_eq!(bike.ping(town(1), json!({})).await, "applied");
    assert_eq!(assign(&first, "bike").await.refusal(), (422, "invalid"));
    for _ in 0..2 {
        assert_eq!(assign(&first, "far").await.expect(200)["driver_id"], "far");
    }
    assert_eq!(near.act(&withdrawn, "accept").await.refusal(), (409, "offer_gone"));

    let second = bob.hail(P).await;
    assert_eq!(assign(&second, "far").await.refusal(), (409, "driver_busy"));
    near.take_next_offer().await;
    for _ in 0..2 {
        assert_eq!(near.act(&second, "cancel").await.expect(200)["status"], "matching");
    }
    assert_eq!(near.read(&second).await.refusal(), (404, "not_found"));
    let waiting = "hexhail_dispatch_matching_trips{market=\"default\"} 1";
    until("the gauge", async || city.ops.metrics().await.contains(waiting)).await;
    assert_eq!(city.ops.act(&second, "cancel").await.expect(200)["cancellation"]["by"], "ops");

    far.act(&first, "arriving").await.expect(200);
    far.act(&first, "start").await.expect(200);
    assert_eq!(ann.act(&first, "cancel").await.refusal(), (409, "illegal_transition"));
    assert_eq!(city.ops.act(&first, "complete").await.expect(200)["status"], "completed");
    city.until_free("far").await;
    assert_eq!(city.ops.get("/v1/admin/zones").await.expect(200)["zones"], json!([]));
    city.audit().await;
}
