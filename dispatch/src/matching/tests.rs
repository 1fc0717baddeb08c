use hexhail_protocol::{
    nearby::{Found, Hit, millimetres},
    ping::{Heading, ProductCode},
};

use super::*;
use crate::{Crossing, Occupancy, Router, ZoneEvent};

/// Free cars that are found by a scan, and a clock that jumps from round to round.
struct Market {
    matcher: Matcher<u32>,
    cars: BTreeMap<DriverId, Point>,
    zones: Occupancy,
    partial: bool,
    now: Timestamp,
}

fn at(secs: u64) -> Timestamp {
    Timestamp::from_ms(1_800_000_000_000) + Span::from_secs(secs)
}

/// A point on one street.
fn north(metres: f64) -> Point {
    Point::new(52.52, 13.405).unwrap().travel(0.0, metres)
}

fn id(text: &str) -> DriverId {
    text.parse().unwrap()
}

impl Market {
    fn new(cars: &[(&str, f64)]) -> Self {
        Self {
            matcher: Matcher::new(&Dispatch::default(), &Routing::default()),
            cars: cars.iter().map(|(name, metres)| (id(name), north(*metres))).collect(),
            zones: Occupancy::default(),
            partial: false,
            now: at(0),
        }
    }

    fn request(&self, metres: f64) -> Request {
        Request {
            pickup: north(metres),
            dropoff: north(metres + 1000.0),
            ride: Span::from_secs(300),
            wants: Vehicle::default(),
            since: self.now,
            offers: 0,
            barred: Vec::new(),
            queue_zone: None,
        }
    }

    fn ask(&mut self, trip: u32, metres: f64) {
        self.matcher.wait(trip, self.request(metres));
    }

    fn busy(&mut self, driver: &str, metres: f64, free_at: Timestamp) {
        let (near, dropoff) = (north(metres), north(metres));
        let car = BusyCar { vehicle: Vehicle::default(), near, dropoff, free_at };
        self.matcher.busy(id(driver), car);
    }

    fn begin(&mut self) -> (Shortlist<u32>, Vec<Option<Span>>) {
        let round = self.matcher.begin(self.now);
        let found = round.searches().iter().map(|search| {
            let hits = self.cars.iter().map(|(id, point)| Hit {
                id: id.clone(),
                point: *point,
                heading: Heading::UNKNOWN,
                product: ProductCode(0),
                distance_mm: millimetres(point.distance_m(search.centre)),
                age_ms: 0,
                trips: 0,
            });
            let mut hits: Vec<_> = hits.filter(|hit| hit.distance_mm <= search.radius_mm).collect();
            hits.sort_by(|a, b| a.order(b));
            hits.truncate(search.limit.into());
            Found { hits, partial: self.partial }
        });
        let found = found.collect();
        let list = self.matcher.shortlist(round, found, &self.zones);
        let mut router = Router::new("routing", &Routing::default()).unwrap();
        let lookup = router.pickups(list.legs(), self.now);
        (list, router.finish_pickups(lookup, &[], self.now))
    }

    /// Each decision up to `secs`, as the trip, its driver or why it has none, and the second.
    fn run(&mut self, secs: u64) -> Vec<(u32, String, f64)> {
        let mut log = Vec::new();
        while let Some(next) = self.matcher.next_round().filter(|next| *next <= at(secs)) {
            self.now = self.now.max(next);
            let (list, times) = self.begin();
            for decision in self.matcher.decide(list, &times, self.now) {
                let (trip, outcome) = match decision {
                    Decision::Offer { trip, driver, .. } => {
                        self.cars.remove(&driver).unwrap();
                        (trip, driver.to_string())
                    }
                    Decision::Unfulfilled { trip, why } => (trip, format!("{why:?}")),
                };
                log.push((trip, outcome, self.now.since(at(0)).secs()));
            }
        }
        self.now = at(secs);
        log
    }

    fn outcomes(&mut self, secs: u64) -> Vec<String> {
        self.run(secs).into_iter().map(|(_, outcome, _)| outcome).collect()
    }
}

#[test]
fn a_trip_is_offered_at_once_even_to_a_far_car_when_no_nearer_one_is_coming() {
    let mut market = Market::new(&[("far", 4000.0), ("further", 4500.0)]);
    market.busy("long-trip", 100.0, at(900));
    market.ask(1, 0.0);
    assert_eq!(market.run(0), [(1, "far".into(), 0.0)]);
}

#[test]
fn a_crowd_with_cars_to_spare_waits_for_no_window() {
    let names: Vec<_> = (0..120).map(|n| format!("car{n}")).collect();
    let mut market = Market::new(&names.iter().map(|n| (n.as_str(), 50.0)).collect::<Vec<_>>());
    (0..100).for_each(|trip| market.ask(trip, 0.0));
    assert_eq!(market.run(0).len(), 100);
    assert_eq!(market.cars.len(), 20);
}

#[test]
fn a_batch_beats_first_come_first_served_until_the_dispatcher_is_overloaded() {
    let outcome = |greedy_above| {
        let mut market = Market::new(&[("between", 200.0), ("behind", -400.0)]);
        let settings = Dispatch { greedy_above, ..Dispatch::default() };
        market.matcher.configure(&settings, &Routing::default());
        market.ask(1, 0.0);
        market.ask(2, 500.0);
        (market.outcomes(0), market.matcher.gauges().greedy)
    };
    assert_eq!(outcome(2), (vec!["behind".into(), "between".into()], false));
    assert_eq!(outcome(1), (vec!["between".into(), "behind".into()], true));
}

#[test]
fn the_reach_widens_while_a_near_car_fails_to_come_free() {
    let mut market = Market::new(&[("far", 2000.0)]);
    market.busy("near", 50.0, at(60));
    market.ask(1, 0.0);
    assert_eq!(market.run(30), []);
    assert_eq!(market.outcomes(119), ["far"]);
}

#[test]
fn nobody_in_reach_is_said_within_15_s_but_never_on_a_partial_answer() {
    let mut market = Market::new(&[("elsewhere", 20_000.0), ("declined", 10.0)]);
    market.busy("busy-elsewhere", 20_000.0, at(30));
    let request = Request { barred: vec![id("declined")], ..market.request(0.0) };
    market.matcher.wait(1, request.clone());
    assert_eq!(market.outcomes(14), ["NobodyInReach"]);

    market.partial = true;
    market.matcher.wait(2, Request { since: market.now, ..request });
    assert_eq!(market.run(40), []);
    market.partial = false;
    assert_eq!(market.outcomes(41), ["NobodyInReach"]);
}

#[test]
fn trips_queue_for_a_busy_car_in_order_and_are_told_the_honest_wait() {
    let mut market = Market::new(&[]);
    market.busy("only", 0.0, at(100));
    market.ask(2, 0.0);
    market.run(5);
    market.ask(1, 0.0);
    assert_eq!(market.run(40), []);
    let waits = market.matcher.waits(market.now);
    assert_eq!(waits, [(2, Wait::For(Span::from_secs(60))), (1, Wait::TooLong)]);

    market.cars.insert(id("only"), north(0.0));
    market.matcher.free(&id("only"), market.now);
    let log = market.run(200);
    assert_eq!((log[0].0, log[0].1.as_str()), (2, "only"));
    assert_eq!(log[1..], [(1, "WaitedTooLong".into(), 125.0)]);
}

#[test]
fn a_wait_that_can_be_honoured_counts_the_riders_ahead() {
    let mut market = Market::new(&[]);
    let patient = Dispatch { queue_for: Span::from_secs(600), ..Dispatch::default() };
    market.matcher.configure(&patient, &Routing::default());
    market.busy("only", 0.0, at(100));
    (1..=3).for_each(|trip| market.ask(trip, 0.0));
    assert_eq!(market.run(40), []);
    let back = Routing::default().rough_time(1000.0).secs();
    let waits = market.matcher.waits(market.now);
    let Wait::For(second) = waits[1].1 else { panic!("{waits:?}") };
    assert!((second.secs() - (60.0 + 300.0 + back)).abs() < 1.0);
    assert_eq!(waits[2], (3, Wait::TooLong));
}

#[test]
fn ten_times_more_trips_than_cars_are_all_answered_in_time_and_the_window_recovers() {
    let names: Vec<_> = (0..10).map(|n| format!("car{n}")).collect();
    let mut market = Market::new(&names.iter().map(|n| (n.as_str(), 0.0)).collect::<Vec<_>>());
    (0..100).for_each(|trip| market.ask(trip, f64::from(trip)));
    assert_eq!(market.run(60).len(), 10);
    assert!(market.matcher.gauges().window >= Span::from_secs(1));
    assert_eq!(market.outcomes(120), ["WaitedTooLong"; 90]);

    market.cars.insert(id("fresh"), north(0.0));
    market.ask(100, 0.0);
    assert_eq!(market.outcomes(120), ["fresh"]);
}

#[test]
fn a_trip_gets_one_look_without_a_queue_and_no_offer_past_the_last() {
    let mut market = Market::new(&[("a", 0.0), ("b", 10.0)]);
    let settings = Dispatch { queue_for: Span::ZERO, ..Dispatch::default() };
    market.matcher.configure(&settings, &Routing::default());
    market.ask(1, 0.0);
    market.matcher.wait(2, Request { offers: 3, ..market.request(0.0) });
    market.ask(3, 30_000.0);
    assert_eq!(market.outcomes(0), ["a", "TooManyOffers", "WaitedTooLong"]);
}

#[test]
fn equal_drivers_take_turns_and_one_who_declines_goes_last() {
    let mut market = Market::new(&[("a", 0.0), ("b", 0.0), ("c", 0.0), ("declines", 0.0)]);
    market.matcher.answered(&id("declines"), false, at(0));
    let mut order = String::new();
    for trip in 0..6 {
        market.ask(trip, 100.0);
        let driver = id(&market.outcomes(u64::from(trip) + 1)[0]);
        order += driver.as_str();
        market.matcher.answered(&driver, true, market.now);
        market.matcher.free(&driver, market.now);
        market.cars.insert(driver, north(0.0));
    }
    assert_eq!(order, "abcabc");
}

#[test]
fn a_queue_zone_offers_in_order_of_arrival_whoever_is_nearest() {
    let mut market = Market::new(&[("a", 900.0), ("b", 500.0), ("c", 100.0), ("outsider", 0.0)]);
    let zone = Name::known("airport");
    for driver in ["a", "b", "c"].map(id) {
        market.zones.apply(&ZoneEvent { zone: zone.clone(), driver, crossing: Crossing::Enter });
    }
    for trip in 0..4 {
        let request = Request { queue_zone: Some(zone.clone()), ..market.request(0.0) };
        market.matcher.wait(trip, request);
    }
    assert_eq!(market.outcomes(0), ["a", "b", "c", "outsider"]);
}

#[test]
fn what_changes_during_a_round_is_not_decided_on_old_facts() {
    let mut market = Market::new(&[("a", 0.0), ("b", 20_000.0)]);
    market.ask(1, 0.0);
    market.ask(2, 20_000.0);
    let (list, times) = market.begin();
    market.matcher.forget(&1);
    market.busy("b", 20_000.0, at(500));
    assert_eq!(market.matcher.decide(list, &times, market.now), []);
}
