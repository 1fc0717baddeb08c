use hexhail_protocol::{
    Name,
    within::{Enumerate, Glance, Window},
};

use super::*;
use crate::slice::{walk::ROWS_PER_STEP, window::Walk};

/// The quarter to the north-east of `p`, `side` degrees each way.
fn quarter(side: f64) -> Window {
    let north_east = point(p().lat() + side, p().lng() + side);
    Window { market: Name::known("default"), south_west: p(), north_east }
}

fn ids_in(window: &Window, cars: &[Report]) -> Vec<DriverId> {
    let Window { south_west, north_east, .. } = *window;
    let bounds = hexhail_geo_index::Bounds { south_west, north_east };
    let inside = cars.iter().filter(|car| bounds.contains(car.fix.unwrap().point));
    let mut ids: Vec<_> = inside.map(|car| car.id.clone()).collect();
    ids.sort();
    ids
}

#[test]
fn a_walk_misses_nobody_while_the_sweep_removes_others_under_it() {
    let (mut slice, cars) = (slice(), fleet("car", 2 * ROWS_PER_STEP as u32));
    slice.send(&fleet("gone", ROWS_PER_STEP as u32), t(0));
    slice.send(&cars, t(20_000));
    let half =
        Window { south_west: point(52.0, 13.0), north_east: point(53.0, 13.41), ..quarter(0.0) };
    for (window, is_long) in [(quarter(0.003), false), (half, true)] {
        let after = ids_in(&window, &cars).swap_remove(9);
        let wanted: Vec<_> = ids_in(&window, &cars).into_iter().skip(10).take(3000).collect();
        let (product, tags) = Default::default();
        let call = Enumerate { window, product, tags, after: Some(after), limit: 3000 };
        let (mut walk, mut steps) = (Walk::default(), 1);
        while !slice.enumerate(&call, &mut walk, t(40_000)) {
            slice.settle(t(40_000));
            steps += 1;
        }
        assert_eq!(steps > 1, is_long);
        assert_eq!(walk.finish().into_iter().map(|car| car.id).collect::<Vec<_>>(), wanted);
    }
}

#[test]
fn a_count_of_several_steps_meets_each_driver_once() {
    let mut slice = slice();
    slice.send(&fleet("car", 70_000), t(0));
    assert!(slice.count(&mut Cursor::default(), None, t(0)) < 70_000);
    assert_eq!((slice.fresh(t(0)), slice.census(t(0)).iter().sum()), (70_000, 70_000_u32));
}

#[test]
fn a_glance_names_a_few_vehicles_and_samples_a_crowd() {
    let (mut slice, cars) = (slice(), fleet("car", 5 * ROWS_PER_STEP as u32));
    slice.send(&cars, t(0));
    let busy = ids_in(&quarter(0.003), &cars).swap_remove(0);
    slice.set_claimed(&busy, true);
    let glance = |side| slice.glance(&Glance { window: quarter(side), named_max: 1000 }, t(0));

    let mut named: Vec<_> = glance(0.003).named.unwrap().into_iter().map(|car| car.id).collect();
    named.sort();
    assert_eq!(named, ids_in(&quarter(0.003), &cars));

    let claimed = glance(0.003).named.unwrap().into_iter().filter(|car| !car.free);
    assert_eq!(claimed.map(|car| car.id).collect::<Vec<_>>(), [busy]);

    let (crowd, all) = (glance(1.0), ids_in(&quarter(1.0), &cars).len());
    assert!(crowd.named.is_none() && crowd.stride > 1 && crowd.spots.len() <= ROWS_PER_STEP);
    assert!((crowd.spots.len() * crowd.stride as usize).abs_diff(all) < all / 50);
}
