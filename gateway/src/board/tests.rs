use futures_util::FutureExt;
use hexhail_protocol::{Point, trip::Event};
use serde_json::json;

use super::*;
use crate::caller::tests::now;

fn key(driver: &str) -> DriverKey {
    (Name::known("rome"), driver.parse().unwrap())
}

fn id(kind: &str, number: u8) -> String {
    format!("{kind}_rome_{number:032x}")
}

pub fn trip(status: TripStatus, version: u64, driver: Option<&str>) -> Arc<Trip> {
    let (point, at) = (Point::new(41.9, 12.5).unwrap(), now());
    let tariff = json!({
        "policy_version": 1, "currency": "EUR", "base": 1, "per_km": 1, "per_minute": 1,
        "minimum": 1, "multiplier": 1, "cancellation_fee": 1, "free_cancellation": "1s",
        "driver_cancel_ends_trip": false, "driver_share": 1,
    });
    let quote = json!({
        "id": id("quote", 1), "rider": "ann", "pickup": point, "dropoff": point, "tags": [],
        "product": "standard", "amount": 500, "tariff": tariff, "estimate_m": 0, "estimate_s": 0,
        "estimate_quality": "rough",
    });
    let trip = json!({
        "id": id("trip", 1), "version": version, "status": status, "rider": "ann", "quote": quote,
        "driver": driver, "patience": {"offer_ttl": "1s", "max_offers": 1, "queue_for": "1s"},
        "matching_since": at, "offers_made": 0, "offered": [], "quit": [], "queued": false,
        "created_at": at, "payment_status": "none",
    });
    serde_json::from_value(trip).unwrap()
}

pub fn offer(number: u8, status: OfferStatus) -> Arc<Offer> {
    let point = Point::new(41.9, 12.5).unwrap();
    let offer = json!({
        "id": id("offer", number), "status": status, "trip": id("trip", 1), "driver": "a",
        "pickup": point, "dropoff": point, "created_at": now(), "expires_at": now().ms() + 1000,
    });
    serde_json::from_value(offer).unwrap()
}

pub fn driven(status: TripStatus, version: u64) -> Arc<TripBrief> {
    brief(&trip(status, version, Some("a")), &key("a").1)
}

fn logged(trip: Arc<Trip>) -> Change {
    let event = json!({"market": "rome", "seq": 1, "at": 0, "type": "trip_started", "by": "ops"});
    let event: Event = serde_json::from_value(event).unwrap();
    Change { event: Some(event.into()), trip: Some(trip), ..Change::default() }
}

#[test]
fn nothing_is_kept_of_a_free_driver_or_a_subscriber_who_has_left() {
    let (board, (inbox, _notices)) = (Arc::new(Board::default()), mpsc::channel(1));
    board.apply(logged(trip(TripStatus::Accepted, 3, Some("a"))));
    assert!(board.is_on_trip(&key("a").0, key("a").1));
    let listeners =
        (board.attend(key("b"), inbox), board.subscribe(id("trip", 1).parse().unwrap()));
    board.apply(logged(trip(TripStatus::Completed, 4, Some("a"))));
    drop(listeners);
    assert!(board.desks.is_empty() && board.subscribers.is_empty());
}

#[test]
fn listeners_who_never_read_hold_a_bounded_backlog_still_get_the_end_and_cost_a_reader_nothing() {
    let (board, (inbox, notices)) = (Arc::new(Board::default()), mpsc::channel(1));
    let session = board.attend(key("a"), inbox);
    let mut subscription = board.subscribe(id("trip", 1).parse().unwrap());
    let mut reader = board.subscribe(id("trip", 1).parse().unwrap());
    for version in 1..1000 {
        board.apply(logged(trip(TripStatus::InProgress, version, Some("a"))));
        assert_eq!(reader.next().now_or_never().flatten().map(|it| it.version), Some(version));
        assert!(board.subscribers.iter().all(|queue| queue.len() <= STATES_MAX));
    }
    board.apply(logged(trip(TripStatus::Completed, 1000, Some("a"))));
    let states: Vec<_> = std::iter::from_fn(|| subscription.next().now_or_never()?).collect();
    assert_eq!((states.len(), states[STATES_MAX - 1].version), (STATES_MAX, 1000));
    assert_eq!(
        (notices.len(), session.work().trip),
        (1, Some(driven(TripStatus::Completed, 1000)))
    );
}

#[test]
fn a_snapshot_ends_what_it_lacks_and_tells_a_driver_nothing_of_their_successor() {
    let (board, (inbox, _notices)) = (Board::default(), mpsc::channel(1));
    let session = board.attend(key("a"), inbox);
    let offer = Some(offer(1, OfferStatus::Open));
    board.apply(Change { offer, ..logged(trip(TripStatus::Accepted, 3, Some("a"))) });

    let later = trip(TripStatus::InProgress, 9, Some("b"));
    let trips = [(later.id.clone(), Some(Arc::clone(&later)))].into();
    board.replace(|_| true, &trips, vec![Change { trip: Some(later), ..Change::default() }]);
    assert_eq!(session.work().open_offer(), None);
    assert_eq!(session.work().trip.unwrap().status, TripStatus::Matching);
    assert!(board.is_on_trip(&key("b").0, key("b").1));

    board.apply(logged(trip(TripStatus::Accepted, 7, Some("b"))));
    assert_eq!(board.desks.get(&key("b")).unwrap().work.trip.as_ref().unwrap().version, 9);
}
