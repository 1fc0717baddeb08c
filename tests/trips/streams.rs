//! What is pushed to drivers and riders.

use hexhail_client::{Connection, Transport, TripEvent, TripFollower};
use hexhail_protocol::{
    public::Down,
    trip::{OfferStatus, TripStatus},
};
use reqwest::Method;
use serde_json::json;

use crate::{city::*, support::*};

/// The next messages, in a few words each.
async fn hear(connection: &mut Connection, expected: &[&str]) {
    let mut heard = Vec::new();
    while heard.len() < expected.len() {
        heard.push(match soon("a message", connection.receive()).await.unwrap() {
            Down::Welcome {} => continue,
            Down::Cadence { interval_ms } => format!("every {interval_ms}"),
            Down::Offer(_) => "offer".into(),
            Down::OfferGone(end) if end.status == OfferStatus::Withdrawn => "withdrawn".into(),
            Down::Trip(trip) => trip.status.to_string(),
            other => panic!("{other:?}"),
        });
    }
    assert_eq!(heard, expected);
}

pub async fn a_driver_is_pushed_offers_trips_and_their_cadence(back_end: BackEnd) {
    let city = City::start(back_end, &[]).await;
    for (n, transport) in [Transport::Quic, Transport::WebSocket].into_iter().enumerate() {
        let (rider, driver) = (city.rider("ann").await, city.driver(&n.to_string(), town(n)).await);
        let sdk = city.sdk(&driver);
        let mut phone = sdk.connect(transport).await.unwrap();
        hear(&mut phone, &["every 4000"]).await;
        let trip = rider.hail(town(n)).await;
        hear(&mut phone, &["offer"]).await;
        hear(&mut sdk.connect(transport).await.unwrap(), &["every 4000", "offer"]).await;
        rider.act(&trip, "cancel").await.expect(200);
        hear(&mut phone, &["withdrawn"]).await;

        let trip = rider.hail(town(n)).await;
        hear(&mut phone, &["offer"]).await;
        let ride = json!({"pickup": place(town(n)), "dropoff": place(Q)});
        let quote = rider.post("/v1/quotes", ride).await.expect(201);
        let path = format!("/v1/trips/{}/dropoff", text(&trip["id"]));
        rider.post(&path, json!({"quote_id": quote["id"]})).await.expect(200);
        hear(&mut phone, &["offer"]).await;
        assert_eq!(driver.next_offer().await["dropoff"], place(Q));
        driver.take_next_offer().await;
        hear(&mut phone, &["accepted", "every 2000"]).await;
        let mut late = sdk.connect(transport).await.unwrap();
        hear(&mut late, &["every 4000", "accepted", "every 2000"]).await;
        let ping = driver.post("/v1/drivers/me/locations", place(town(n))).await;
        assert_eq!(ping.header("hexhail-next-ping-ms"), "2000");
        rider.act(&trip, "cancel").await.expect(200);
        hear(&mut phone, &["cancelled", "every 4000"]).await;
    }
    city.audit().await;
}

async fn follow_until(follower: &mut TripFollower, wanted: impl Fn(&TripEvent) -> bool) {
    while !wanted(&soon("an event", follower.next()).await.unwrap().unwrap()) {}
}

fn is(status: TripStatus) -> impl Fn(&TripEvent) -> bool {
    move |event| matches!(event, TripEvent::Trip(trip) if trip.status == status)
}

pub async fn a_rider_follows_the_trip_and_its_car(back_end: BackEnd) {
    let settings = ["location.stale_after=3s", "location.trip_cadence=200ms"];
    let mut city = City::start(back_end, &settings).await;
    let rider = city.rider("ann").await;
    let trip = rider.hail(P).await;
    let mut follower = city.sdk(&rider).follow_trip(&text(&trip["id"]).parse().unwrap());
    follow_until(&mut follower, is(TripStatus::Matching)).await;

    let path = format!("/v1/trips/{}/events", text(&trip["id"]));
    assert_eq!(city.rider("bob").await.get(&path).await.refusal(), (404, "not_found"));
    let brief = city.ops.issue(json!({"role": "rider", "sub": "ann", "ttl": "2s"})).await;
    let brief = brief.request(Method::GET, &path).send().await.unwrap();

    let driver = city.driver("car-77", P).await;
    let offered = async || (driver.ping(P, json!({})).await, driver.offer().await).1;
    let accepted = driver.act(&found("an offer", offered).await, "accept").await.expect(200);
    follow_until(&mut follower, is(TripStatus::Accepted)).await;
    driver.ping(Q, json!({})).await;
    let at_q = |event: &TripEvent| matches!(event, TripEvent::Position(car) if car.location.is_some_and(|at| at.lat == Q.0));
    follow_until(&mut follower, at_q).await;
    follow_until(&mut follower, |event| matches!(event, TripEvent::Position(car) if car.stale))
        .await;
    // Long enough for a sweep to pass.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    let located = |trip: &serde_json::Value| trip["driver"]["location"]["lat"] == Q.0;
    let read = async || Some(rider.read(&trip).await.expect(200)).filter(located);
    let silent = found("the last position", read).await;
    assert_eq!((text(&silent["status"]), &silent["driver"]["stale"]), ("accepted", &json!(true)));
    assert!(soon("the token's end", brief.text()).await.unwrap().contains("matching"));

    // A browser that comes back is not told again what it has seen.
    let ticket = rider.post("/v1/tickets", json!({})).await.expect(201);
    let browser = User::new(&driver.url, "");
    let resume = async |version: &serde_json::Value| {
        let request =
            browser.request(Method::GET, &format!("{path}?ticket={}", text(&ticket["ticket"])));
        request.header("Last-Event-ID", version.to_string()).send().await.unwrap()
    };
    let resumed = resume(&accepted["version"]).await;
    city.cluster.restart("g1").unwrap();
    let ended = driver.finish(&trip).await;
    let page = soon("the trip's end", resumed.text()).await.unwrap();
    let ids: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("id: ")).collect();
    let later = accepted["version"].as_u64().unwrap() + 1..=ended["version"].as_u64().unwrap();
    assert_eq!(ids, later.map(|version| version.to_string()).collect::<Vec<_>>());
    assert!(!page.contains("car-77"));
    assert_eq!(resume(&ended["version"]).await.status(), 204);

    follow_until(&mut follower, is(TripStatus::Completed)).await;
    assert_eq!(follower.next().await, Ok(None));
    city.audit().await;
}
