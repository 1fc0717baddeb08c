//! Searches in awkward places, and what drivers leave behind.

use hexhail_protocol::ping::ProductCode;

use super::*;

/// Each hit's place in `cars`, and its distance in decimetres.
fn found(cars: &[(f64, f64)], search: Search) -> Vec<(usize, u32)> {
    let mut slice = slice();
    for (number, (lat, lng)) in cars.iter().enumerate() {
        slice.send(&[report(&number.to_string(), point(*lat, *lng))], t(0));
    }
    let hits = slice.hits(&search, Among::Free, t(0));
    hits.iter()
        .map(|hit| (hit.id.as_str().parse().unwrap(), (hit.distance_mm + 50) / 100))
        .collect()
}

#[test]
fn a_search_crosses_the_antimeridian() {
    let cars = [(-16.8, -179.999), (-16.8, 179.995), (-16.8, -179.98)];
    assert_eq!(found(&cars, around(point(-16.8, 179.999), 1000, 10)), [(0, 2129), (1, 4258)]);
}

#[test]
fn a_search_at_a_pentagon_finds_each_car_once() {
    let cars =
        [(39.117, 122.3), (39.083, 122.3), (39.1, 122.322), (39.1, 122.278), (39.119, 122.3)];
    let expected = [(0, 18_903), (1, 18_903), (2, 18_984), (3, 18_984)];
    assert_eq!(found(&cars, around(point(39.1, 122.3), 2000, 10)), expected);
}

#[test]
fn ties_go_by_id_whatever_the_order_of_arrival() {
    let mut ids = ["b", "a-very-long-id-of-a-car", "é", "a"];
    for _ in 0..ids.len() {
        ids.rotate_left(1);
        let mut slice = slice();
        slice.send(&ids.map(|id| report(id, p())), t(0));
        assert_eq!(slice.free_ids(&around(q(), 2000, 2), t(0)), ["a", "a-very-long-id-of-a-car"]);
    }
}

#[test]
fn filters_apply_before_the_limit() {
    let mut slice = slice();
    slice.send(&(0..20).map(|n| report(&n.to_string(), p())).collect::<Vec<_>>(), t(0));
    let vehicle = Vehicle { product: ProductCode(1), ..Vehicle::default() };
    slice.send(&[Report { vehicle, ..report("xl", q()) }], t(0));
    let search = Search { product: Some(vehicle.product), ..around(p(), 2000, 1) };
    assert_eq!(slice.free_ids(&search, t(0)), ["xl"]);
}

#[test]
fn a_pile_of_cars_on_one_point_moves_as_one() {
    let mut slice = slice();
    for (place, now) in [(p(), t(0)), (q(), t(4000))] {
        let pile: Vec<_> = (0..20_000).map(|n| report(&n.to_string(), place)).collect();
        slice.send(&pile, now);
        assert_eq!(slice.free_ids(&around(place, 0, 3), now), ["0", "1", "10"]);
    }
    assert!(slice.free_ids(&around(p(), 100, 3), t(4000)).is_empty());
}

#[test]
fn a_claimed_driver_keeps_their_last_position_until_they_are_free() {
    let mut slice = slice();
    slice.set_claimed(&id("car"), true);
    let last = |slice: &Slice, now| {
        slice.sighting(&id("car"), now).and_then(|it| it.last_fix).map(|fix| (fix.point, fix.fresh))
    };
    for (now, kept) in [(t(0), None), (t(60_000), Some((p(), false)))] {
        slice.settle(now);
        assert_eq!(last(&slice, now), kept);
        assert!(slice.hits(&around(p(), 10, 1), Among::Claimed, now).is_empty());
        slice.send(&[report("car", p())], now);
        assert!(slice.free_ids(&around(p(), 10, 1), now).is_empty());
        assert_eq!(slice.hits(&around(p(), 10, 1), Among::Claimed, now).len(), 1);
    }
    assert_eq!(slice.all_listed(t(60_000)), [(id("car"), p(), Among::Claimed)]);
    slice.set_claimed(&id("car"), false);
    assert_eq!(slice.free_ids(&around(p(), 10, 1), t(60_000)), ["car"]);
    slice.settle(t(120_000));
    assert_eq!(last(&slice, t(120_000)), None);
}

#[test]
fn drivers_who_ping_once_leave_nothing_behind() {
    let mut slice = slice();
    let empty = slice.bytes();
    for round in 0..3 {
        let (start, end) = (t(round * 60_000), t(round * 60_000 + 30_001));
        let mut reports = fleet(&format!("{round}-"), 3000);
        reports[..100].iter_mut().for_each(|report| report.fix = Err(Verdict::NoFix));
        reports[50..200].iter_mut().for_each(|report| report.duty = Duty::Offline);
        slice.send(&reports, start);
        slice.settle(start);
        assert_eq!((slice.fresh(start), slice.census(start).iter().sum()), (2900, 2900_u32));
        assert_eq!((slice.fresh(end), slice.census(end).iter().sum()), (0, 0_u32));
        slice.settle(end);
        assert_eq!(slice.bytes(), empty);
    }
}
