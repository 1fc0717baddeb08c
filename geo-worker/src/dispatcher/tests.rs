use hexhail_dispatch::{Crossing, Occupancy, ZoneEvent, fare};
use hexhail_protocol::{
    DriverId, Point, Span, Timestamp,
    fare::Multiplier,
    nearby::{Found, Hit},
    ping::{Heading, ProductCode},
    settings::{Settings, marketplace::Zone},
    trip::{CHECKPOINT_BYTES_MAX, EstimateQuality, OfferId, Quote, QuoteId, TripStatus},
};

use super::{
    board::{Board, Errand},
    lines::Lines,
    *,
};

fn at(secs: u64) -> Timestamp {
    Timestamp::from_ms(1_800_000_000_000) + Span::from_secs(secs)
}

fn here() -> Point {
    Point::new(52.52, 13.405).unwrap()
}

fn edition() -> Arc<Edition> {
    Arc::new(Edition::new(Settings::default(), None, at(0)))
}

fn board() -> Board {
    Board::new(Name::known("default"), edition())
}

fn request(number: u128, product: &'static str, tags: &[&'static str]) -> Trip {
    let (market, product) = (Name::known("default"), Name::known(product));
    let quote = Quote {
        id: QuoteId::new(market.clone(), at(60), number),
        rider: "ann".parse().unwrap(),
        pickup: here(),
        dropoff: here().travel(0.0, 1000.0),
        tariff: fare::tariff(&edition(), &market, &product, Multiplier::ONE),
        product,
        tags: tags.iter().map(|tag| Name::known(tag)).collect(),
        amount: 500,
        estimate_m: 1300,
        estimate_s: 600,
        estimate_quality: EstimateQuality::Rough,
        pickup_eta_s: None,
        self_service: false,
    };
    Trip {
        id: TripId::new(market, at(0), number),
        version: 1,
        status: TripStatus::Matching,
        rider: quote.rider.clone(),
        rider_profile: None,
        driver: None,
        driver_profile: None,
        quote: Arc::new(quote),
        payment_method: None,
        patience: (&edition().settings.dispatch).into(),
        matching_since: at(0),
        offers_made: 0,
        offer: None,
        offered: Vec::new(),
        quit: Vec::new(),
        queued: false,
        eta_s: None,
        created_at: at(0),
        accepted_at: None,
        started_at: None,
        ended_at: None,
        final_amount: None,
        metered_m: None,
        payment_status: Default::default(),
        cancellation: None,
    }
}

fn offered(trip: &Trip, driver: &str) -> Trip {
    let (offer, offered) =
        (OfferId::new(trip.id.market().clone(), at(0), 1), vec![driver.parse().unwrap()]);
    Trip { version: trip.version + 1, offer: Some(offer), offered, offers_made: 1, ..trip.clone() }
}

fn hit(id: &str) -> Hit {
    let (id, heading, product) = (id.parse().unwrap(), Heading::UNKNOWN, ProductCode(0));
    Hit { id, point: here(), heading, product, distance_mm: 0, age_ms: 0, trips: 0 }
}

fn log(board: &mut Board, trip: &Trip) {
    board.hear(News::Logged(Arc::new(trip.clone()), None), at(0));
}

fn done(board: &mut Board, trip: &Trip, driver: &str, seen: Option<Trip>) {
    let (trip, driver) = (trip.id.clone(), driver.parse().ok());
    board.hear(News::Done { trip, driver, seen: seen.map(Arc::new) }, at(0));
}

/// A round in which every search finds `cars`. It gives the drivers chosen, and `-` for giving up.
fn round(board: &mut Board, secs: u64, cars: &[&str]) -> String {
    let round = board.matcher.begin(at(secs));
    let found = Found { hits: cars.iter().map(|id| hit(id)).collect(), partial: false };
    let found = vec![found; round.searches().len()];
    let list = board.matcher.shortlist(round, found, &Occupancy::default());
    let times = vec![Some(Span::from_secs(10)); list.legs().len()];
    let decisions = board.matcher.decide(list, &times, at(secs));
    let name = |errand| match errand {
        Errand::Offer(pairing) => pairing.driver.to_string(),
        Errand::GiveUp(_) => "-".into(),
    };
    board.errands(decisions, at(secs)).into_iter().map(name).collect()
}

#[test]
fn a_trip_has_one_errand_at_a_time_and_a_failed_one_frees_both_sides() {
    let (mut board, trip) = (board(), request(1, "standard", &[]));
    log(&mut board, &trip);
    assert_eq!(round(&mut board, 0, &["a"]), "a");
    log(&mut board, &Trip { version: 2, queued: true, ..trip.clone() });
    assert_eq!(round(&mut board, 1, &["a", "b"]), "");
    done(&mut board, &trip, "a", None);
    assert_eq!(round(&mut board, 2, &["a"]), "a");
}

#[test]
fn the_log_and_the_stores_answer_may_come_in_either_order() {
    for log_first in [true, false] {
        let (mut board, trip) = (board(), request(1, "standard", &[]));
        log(&mut board, &trip);
        assert_eq!(round(&mut board, 0, &["a"]), "a");
        let open = offered(&trip, "a");
        let declined = Trip { version: 3, offer: None, ..open.clone() };
        if !log_first {
            done(&mut board, &trip, "a", Some(open.clone()));
            assert_eq!(round(&mut board, 1, &["b"]), "");
        }
        [&open, &declined].into_iter().for_each(|version| log(&mut board, version));
        if log_first {
            done(&mut board, &trip, "a", Some(open));
        }
        assert_eq!(round(&mut board, 2, &["a", "ann", "b"]), "b");
        log(&mut board, &request(2, "standard", &[]));
        assert_eq!(round(&mut board, 3, &["a", "b"]), "a");
    }
}

#[test]
fn a_booking_bars_its_driver_only_until_it_is_cancelled_whichever_is_heard_first() {
    for cancel_first in [true, false] {
        let (mut board, trip) = (board(), request(1, "standard", &[]));
        let cancel = || News::Unbooked("a".parse().unwrap());
        log(&mut board, &trip);
        assert_eq!(round(&mut board, 0, &["a"]), "a");
        if cancel_first {
            board.hear(cancel(), at(0));
        }
        board.hear(News::Excluded(trip.id.clone(), "a".parse().unwrap()), at(0));
        done(&mut board, &trip, "a", None);
        if !cancel_first {
            assert_eq!(round(&mut board, 1, &["a"]), "");
            board.hear(cancel(), at(1));
        }
        assert_eq!(round(&mut board, 2, &["a"]), "a");
    }
}

#[test]
fn a_mark_does_not_put_off_giving_up() {
    let (mut board, trip) = (board(), request(1, "standard", &[]));
    log(&mut board, &trip);
    assert_eq!(round(&mut board, 0, &[]), "");
    log(&mut board, &Trip { version: 2, eta_s: Some(5), ..trip });
    assert_eq!(round(&mut board, 11, &[]), "-");
}

#[test]
fn a_self_service_vehicle_is_never_offered_a_trip() {
    let mut board = board();
    log(&mut board, &request(1, "bike", &[]));
    assert_eq!(round(&mut board, 0, &["a"]), "-");
    assert_eq!(board.next_round(), None);
}

#[test]
fn a_rider_queues_for_a_busy_car_whose_present_trip_needs_none_of_its_tags() {
    let (mut board, trip) = (board(), request(2, "standard", &["wheelchair"]));
    let mut brief = request(1, "standard", &[]);
    Arc::make_mut(&mut brief.quote).estimate_s = 100;
    log(&mut board, &offered(&brief, "a"));
    log(&mut board, &trip);
    assert_eq!(round(&mut board, 0, &[]), "");
    let (marks, searches) = board.review(at(0));
    assert_eq!((marks.len(), searches.len()), (0, 1));
    board.spot(&searches[0], hit("a"), at(0));
    assert_eq!(round(&mut board, 20, &[]), "");
    let (marks, _) = board.review(at(20));
    assert!(marks[0].queued && marks[0].eta_s > Some(80), "{marks:?}");

    log(&mut board, &Trip { version: 2, queued: true, eta_s: marks[0].eta_s, ..trip });
    assert!(board.review(at(30)).0.is_empty(), "a change that nobody would notice was written");
}

fn zones() -> [Zone; 2] {
    [("airport", true), ("centre", false)].map(|(name, queue)| Zone {
        name: Name::known(name),
        area: "".into(),
        queue,
    })
}

fn cross(lines: &mut Lines, zone: usize, driver: &str, crossing: Crossing, secs: u64) -> bool {
    let event =
        ZoneEvent { zone: zones()[zone].name.clone(), driver: driver.parse().unwrap(), crossing };
    lines.cross(&zones(), at(secs), event)
}

#[test]
fn a_line_is_in_order_of_arrival_whatever_the_order_of_the_news() {
    let mut lines = Lines::default();
    for (driver, secs) in [("c", 7), ("a", 5), ("b", 6)] {
        assert!(cross(&mut lines, 0, driver, Crossing::Enter, secs));
    }
    assert!(!cross(&mut lines, 0, "a", Crossing::Enter, 9));
    assert!(!cross(&mut lines, 0, "b", Crossing::Exit, 4));
    let mut lines: Lines = serde_json::from_str(&serde_json::to_string(&lines).unwrap()).unwrap();
    assert_eq!(
        lines.report(&zones()).zones[0].drivers.iter().map(DriverId::as_str).collect::<String>(),
        "abc"
    );
    assert!(lines.keep_only(&zones()[1..], at(10)));
    assert_eq!((lines.members().count(), lines.report(&[]).events.len()), (0, 6));
}

#[test]
fn crowded_zones_leave_room_for_a_queue_and_fit_their_checkpoint() {
    let mut lines = Lines::default();
    for zone in [1, 0] {
        // JSON spells each of these characters with six.
        let enters =
            |n: &u32| cross(&mut lines, zone, &format!("{n:\u{1}>128}"), Crossing::Enter, 0);
        assert!((100..2000).contains(&(0..2000).take_while(enters).count()));
    }
    assert!(serde_json::to_string(&lines).unwrap().len() < CHECKPOINT_BYTES_MAX);
}
