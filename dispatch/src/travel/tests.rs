use std::fmt::Write;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::*;

const HEADER: &str = "from_lat,from_lng,to_lat,to_lng,seconds\n";
const HOUR: Span = Span::from_secs(3600);
const SIDE: u32 = 10;

fn corner(node: u32) -> Point {
    let along = |steps| f64::from(steps) * 0.002;
    Point::new(52.5 + along(node / SIDE), 13.4 + along(node % SIDE)).unwrap()
}

fn on_roads(edges: &[(u32, u32, u32)]) -> Router {
    let mut text = HEADER.to_owned();
    for &(from, to, seconds) in edges {
        let (from, to) = (corner(from), corner(to));
        writeln!(text, "{},{},{},{},{seconds}", from.lat(), from.lng(), to.lat(), to.lng())
            .unwrap();
    }
    Router::new("routing", &Routing { roads: Some(text.into()), ..Routing::default() }).unwrap()
}

fn on_osrm(settings: Routing) -> Router {
    let osrm_url = Some("http://127.0.0.1:5000/".into());
    Router::new("routing", &Routing { osrm_url, ..settings }).unwrap()
}

fn at(secs: u64) -> Timestamp {
    Timestamp::default() + Span::from_secs(secs)
}

#[test]
fn road_times_are_those_of_a_plain_search_whatever_is_cached() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let east = (0..SIDE * SIDE).filter(|n| n % SIDE + 1 < SIDE).map(|n| (n, n + 1));
    let streets = east.chain((SIDE..SIDE * SIDE).map(|n| (n, n - SIDE)));
    let both_ways = streets.flat_map(|(a, b)| [(a, b), (b, a)]);
    let edges: Vec<_> = both_ways.map(|(a, b)| (a, b, rng.random_range(10..90))).collect();
    let mut router = on_roads(&edges);
    for _ in 0..300 {
        let (from, to) = (rng.random_range(0..SIDE * SIDE), rng.random_range(0..5));
        let next = |node: &u32| {
            let leaving = edges.iter().filter(|edge| edge.0 == *node);
            leaving.map(|edge| (edge.1, edge.2)).collect::<Vec<_>>()
        };
        let (_, seconds) = pathfinding::prelude::dijkstra(&from, next, |n| *n == to).unwrap();
        let time = Span::from_secs(seconds.into());
        let limit = Span::from_secs(rng.random_range(0..600));
        let lookup = router.pickups(&[Leg { from: corner(from), to: corner(to), limit }], at(0));
        assert_eq!(router.finish_pickups(lookup, &[], at(0)), [(time <= limit).then_some(time)]);
        let lookup = router.route(corner(from), corner(to), at(0));
        assert_eq!(router.finish_route(lookup, None, at(0)).unwrap().time, time);
    }
}

#[test]
fn a_ride_against_a_one_way_street_or_off_the_map_is_rough() {
    let mut router = on_roads(&[(0, 1, 30), (1, 11, 40)]);
    let mut ride = |from, to| {
        let lookup = router.route(from, to, at(0));
        router.finish_route(lookup, None, at(0)).unwrap()
    };
    let routed = Estimate { distance_m: 135 + 223, time: Span::from_secs(70), routed: true };
    assert_eq!(ride(corner(0), corner(11)), routed);
    assert!(!ride(corner(11), corner(0)).routed);
    assert!(!ride(corner(0), corner(99)).routed);
}

/// Answers a table call as a server would whose every drive takes as many seconds as the source's
/// node number, and which has no road from node 7.
fn answer_table(url: &str, size: usize) -> Option<Vec<u8>> {
    let call = url.strip_prefix("http://127.0.0.1:5000/table/v1/driving/").unwrap();
    let (points, query) = call.split_once("?sources=").unwrap();
    let (sources, destinations) = query.split_once("&destinations=").unwrap();
    let points: Vec<_> = points.split(';').collect();
    assert!(points.len() <= size);
    let rows = sources.split(';').map(|index| {
        let (lng, lat) = points[index.parse::<usize>().unwrap()].split_once(',').unwrap();
        let point = Point::new(lat.parse().unwrap(), lng.parse().unwrap()).unwrap();
        let node = (0..SIDE * SIDE).find(|node| corner(*node) == point).unwrap();
        vec![(node != 7).then_some(node); destinations.split(';').count()]
    });
    Some(
        serde_json::json!({"code": "Ok", "durations": rows.collect::<Vec<_>>()}).to_string().into(),
    )
}

#[test]
fn osrm_tables_keep_to_the_size_limit_and_are_cached_until_they_expire() {
    let mut router = on_osrm(Routing { osrm_table_size: 12, ..Routing::default() });
    let leg = |from, to| Leg { from: corner(from), to: corner(to), limit: HOUR };
    let legs: Vec<_> = (90..93).flat_map(|to| (0..20).map(move |from| leg(from, to))).collect();
    let time = |n: u64| (n % 20 != 7).then_some(Span::from_secs(n % 20));
    for (secs, calls) in [(0, 6), (299, 0), (300, 6)] {
        let lookup = router.pickups(&legs, at(secs));
        let bodies: Vec<_> = lookup.urls().map(|url| answer_table(url, 12)).collect();
        assert_eq!(bodies.len(), calls);
        let times = router.finish_pickups(lookup, &bodies, at(secs));
        assert_eq!(times, (0..60).map(time).collect::<Vec<_>>());
    }
    let hopeless = Leg { limit: Span::from_secs(10), ..leg(99, 0) };
    assert_eq!(router.pickups(&[hopeless], at(300)).urls().count(), 0);
}

#[test]
fn a_round_makes_a_bounded_number_of_calls_and_a_bad_answer_gives_rough_times() {
    let mut router = on_osrm(Routing { osrm_table_size: 2, ..Routing::default() });
    let legs: Vec<_> =
        (1..99).map(|from| Leg { from: corner(from), to: corner(0), limit: HOUR }).collect();
    let lookup = router.pickups(&legs, at(0));
    assert_eq!(lookup.urls().count(), osrm::TABLES_MAX);
    let bodies = [Some(br#"{"code": "Ok", "durations": [[]]}"#.into()), Some(b"<html>".into())];
    let rough: Vec<_> = legs.iter().map(|leg| leg.rough(&Routing::default())).collect();
    assert_eq!(router.finish_pickups(lookup, &bodies, at(0)), rough);
    assert_eq!(router.mode(), Mode::Fallback);
}

#[test]
fn a_failing_osrm_is_rested_and_its_quotes_are_rough_or_refused() {
    const ROUTE: &[u8] = br#"{"code": "Ok", "routes": [{"distance": 1886.3, "duration": 251.5}]}"#;
    for rough_quotes in [true, false] {
        let mut router = on_osrm(Routing { rough_quotes, ..Routing::default() });
        let mut quote = |secs, body| {
            let lookup = router.route(corner(0), corner(55), at(secs));
            let asked = lookup.url().is_some();
            let estimate = router.finish_route(lookup, body, at(secs));
            (asked, estimate.map(|e| e.routed).map_err(|problem| problem.code), router.mode())
        };
        let unrouted = if rough_quotes { Ok(false) } else { Err(Code::Unavailable) };
        assert_eq!(quote(0, Some(br#"{"code": "NoRoute"}"#)), (true, unrouted, Mode::Osrm));
        assert_eq!(quote(0, None), (true, unrouted, Mode::Fallback));
        assert_eq!(quote(4, None), (false, unrouted, Mode::Fallback));
        assert_eq!(quote(5, Some(ROUTE)), (true, Ok(true), Mode::Osrm));
        assert_eq!(quote(6, None), (false, Ok(true), Mode::Osrm));
    }
}

#[test]
fn a_road_file_from_a_spreadsheet_is_read_and_a_bad_one_names_its_line() {
    let read = |text: &str| {
        Router::new("routing", &Routing { roads: Some(text.into()), ..Routing::default() })
    };
    let saved = "\u{feff}Roads\r\nSeconds;From lat;From lng;To lat;To lng\r\n;;\r\n\
                 30,5;52,5;13,4;52,5;13,4020\r\n";
    let mut router = read(saved).unwrap();
    let lookup = router.route(corner(0), corner(1), at(0));
    assert_eq!(router.finish_route(lookup, None, at(0)).unwrap().time, Span::from_ms(30_500));
    let refusal = read(&format!("{HEADER}52.5,13.4,52.5,13.5,-3\n")).unwrap_err().to_string();
    assert!(refusal.starts_with("routing.roads: the road file, line 2: seconds"), "{refusal}");
}
