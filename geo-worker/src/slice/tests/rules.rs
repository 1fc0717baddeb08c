//! How pings are judged.

use Verdict::*;
use hexhail_protocol::ping::{Ping, ProductCode};

use super::*;

fn car(point: Point) -> Report {
    report("car", point)
}

fn aged(point: Point, age_ms: u64) -> Report {
    let age = Some(Span::from_ms(age_ms));
    Report { fix: Ok(Fix { point, heading: Heading::UNKNOWN, age }), ..car(point) }
}

fn refused(verdict: Verdict) -> Report {
    Report { fix: Err(verdict), ..car(p()) }
}

fn offline(report: Report) -> Report {
    Report { duty: Duty::Offline, ..report }
}

fn following(report: Report) -> Report {
    Report { follows: true, ..report }
}

fn checked(ping: Ping, arrived: Timestamp) -> Report {
    Report { fix: ping.fix(arrived, &Settings::default().location), ..car(p()) }
}

/// Where the car is listed.
fn listed(slice: &mut Slice, now: Timestamp) -> Option<Point> {
    slice.hits(&around(p(), 100_000, 1), Among::Free, now).first().map(|hit| hit.point)
}

#[test]
fn a_fix_from_the_future_counts_as_now_and_blocks_nothing() {
    let mut slice = slice();
    let at = Some(t(0) + Span::from_secs(10 * 365 * 86_400));
    assert_eq!(slice.send(&[checked(Ping { at, ..Ping::at_point(p()) }, t(0))], t(0)), [Applied]);
    assert_eq!(slice.send(&[aged(q(), 1500)], t(1000)), [Applied]);
    assert_eq!(listed(&mut slice, t(29_500)), Some(q()));
    assert_eq!(listed(&mut slice, t(29_501)), None);
}

#[test]
fn an_old_fix_neither_moves_nor_refreshes_a_driver() {
    let mut slice = slice();
    let other = Report { id: id("other"), ..aged(p(), 30_001) };
    let verdicts = slice.send(&[car(p()), car(q()), aged(far(), 600_000), other], t(0));
    assert_eq!(verdicts, [Applied, Applied, OutOfOrder, Stale]);
    assert_eq!(slice.send(&[aged(p(), 20_001)], t(20_000)), [OutOfOrder]);
    assert_eq!((listed(&mut slice, t(30_000)), slice.fresh(t(30_000))), (Some(q()), 1));
    assert_eq!(listed(&mut slice, t(30_001)), None);
    let sighting = slice.sighting(&id("other"), t(0)).unwrap();
    assert_eq!((sighting.last_fix, sighting.last_refusal), (None, Some((Stale, t(0)))));
}

#[test]
fn a_ping_is_dated_by_its_arrival_but_never_after_now() {
    let mut slice = slice();
    let mut verdicts = Vec::new();
    slice.apply(&[car(p())], t(9000), t(1000), &mut verdicts);
    slice.apply(&[car(q())], t(999), t(2000), &mut verdicts);
    assert_eq!(verdicts, [Applied, OutOfOrder]);
    assert_eq!(slice.sighting(&id("car"), t(2000)).unwrap().last_fix.unwrap().at, t(1000));
}

#[test]
fn a_move_may_be_200_m_plus_what_the_speed_limit_allows() {
    for (metres, verdict) in [(477.0, Applied), (479.0, Teleport)] {
        let mut slice = slice();
        slice.send(&[car(p())], t(0));
        assert_eq!(slice.send(&[car(p().travel(60.0, metres))], t(4000)), [verdict]);
    }
}

#[test]
fn a_bad_first_fix_is_overruled_by_the_third_that_agrees() {
    let mut slice = slice();
    let elsewhere = point(52.3, 13.0);
    let route = [far(), p(), p(), far(), p(), elsewhere, p(), q(), p()];
    let verdicts = (0..).zip(route).flat_map(|(n, at)| slice.send(&[car(at)], t(n * 4000)));
    let expected =
        [Applied, Teleport, Teleport, Applied, Teleport, Teleport, Teleport, Teleport, Applied];
    assert_eq!(verdicts.collect::<Vec<_>>(), expected);
    assert_eq!(listed(&mut slice, t(32_000)), Some(p()));
}

#[test]
fn a_negative_heading_is_unknown() {
    let mut slice = slice();
    let ping = Ping { heading: Some(-1.0), speed_mps: Some(-1.0), ..Ping::at_point(p()) };
    slice.send(&[checked(ping, t(0))], t(0));
    assert_eq!(slice.hits(&around(p(), 0, 1), Among::Free, t(0))[0].heading.degrees(), None);
}

#[test]
fn a_driver_gets_a_burst_and_then_the_steady_rate() {
    let mut slice = slice();
    assert_eq!(slice.send(&vec![refused(NoFix); 4], t(0)), [NoFix; 4]);
    assert_eq!(slice.send(&vec![car(p()); 6], t(0)), [Applied; 6]);
    assert_eq!(slice.send(&[car(q()), refused(Invalid)], t(499)), [RateLimited, Invalid]);
    assert_eq!(listed(&mut slice, t(499)), Some(p()));
    for ms in (500..60_000).step_by(500) {
        assert_eq!(slice.send(&[car(q()), car(q())], t(ms)), [Applied, RateLimited], "at {ms}");
    }
}

#[test]
fn a_buffer_takes_one_token() {
    let mut slice = Slice::new(&edition(|settings| settings.location.ping_burst = 1));
    let mut buffer = vec![following(car(p())); 200];
    buffer[0].follows = false;
    assert_eq!(slice.send(&buffer, t(0)), [Applied; 200]);
    assert_eq!(slice.send(&buffer, t(1)), [RateLimited; 200]);
}

#[test]
fn huge_limits_refuse_nothing() {
    let mut slice = Slice::new(&edition(unlimited));
    assert_eq!(slice.send(&vec![car(p()); 1000], t(0)), [Applied; 1000]);
    assert_eq!(slice.send(&[car(point(-52.0, -170.0))], t(1)), [Applied]);
}

#[test]
fn offline_holds_whatever_becomes_of_its_fix() {
    let flood = [vec![car(p()); 10], vec![offline(car(p()))]].concat();
    for (reports, verdict) in [
        (vec![offline(car(p()))], Applied),
        (vec![offline(refused(Inaccurate))], Inaccurate),
        (vec![offline(aged(p(), 5000))], OutOfOrder),
        (vec![offline(car(far()))], Teleport),
        (flood, RateLimited),
    ] {
        let mut slice = slice();
        slice.send(&[car(p())], t(0));
        assert_eq!(slice.send(&reports, t(1000)).last(), Some(&verdict));
        assert_eq!(slice.send(&[refused(NoFix), car(far())], t(3000)), [NoFix, Teleport]);
        assert_eq!(listed(&mut slice, t(3000)), None, "{verdict}");
        assert_eq!(slice.sighting(&id("car"), t(3000)).unwrap().duty, Duty::Offline);
        slice.send(&[car(q())], t(5000));
        assert_eq!(listed(&mut slice, t(5000)), Some(q()), "{verdict}");
    }
}

#[test]
fn a_late_offline_does_not_undo_a_later_ping() {
    for (arrived, still_listed) in [(t(1000), true), (t(1950), false)] {
        let mut slice = slice();
        slice.send(&[car(q())], t(2000));
        slice.apply(&[offline(car(p()))], arrived, t(3000), &mut Vec::new());
        assert_eq!(listed(&mut slice, t(3000)).is_some(), still_listed);
    }
}

#[test]
fn a_late_ping_does_not_undo_a_later_offline() {
    let mut slice = slice();
    assert_eq!(slice.send(&[offline(aged(p(), 40_000))], t(0)), [Stale]);
    assert_eq!(slice.send(&[aged(p(), 2000)], t(1000)), [Applied]);
    assert_eq!(listed(&mut slice, t(1000)), None);
    // It reached a gateway before the offline did, with a newer fix than the offline's.
    slice.send(&[offline(aged(p(), 3000))], t(5000));
    slice.apply(&[car(q())], t(4000), t(6000), &mut Vec::new());
    assert_eq!(listed(&mut slice, t(6000)), None);
}

#[test]
fn a_buffer_that_ends_available_leaves_the_driver_available() {
    for first in [offline(aged(p(), 9000)), offline(refused(NoFix))] {
        let mut slice = slice();
        slice.send(&[first, following(aged(q(), 5000))], t(0));
        assert_eq!(listed(&mut slice, t(0)), Some(q()));
    }
}

#[test]
fn a_product_may_stay_fresh_for_longer() {
    let mut slice = slice();
    let vehicle = Vehicle { product: ProductCode(2), ..Vehicle::default() };
    slice.send(&[car(p()), Report { vehicle, ..report("bike", q()) }], t(0));
    let hour = Some(Span::from_secs(3600));
    slice.configure(&edition(|settings| settings.products[2].stale_after = hour));
    slice.settle(t(3_600_000));
    assert_eq!(slice.free_ids(&around(p(), 2000, 9), t(3_600_000)), ["bike"]);
    assert_eq!(slice.fresh(t(3_600_001)), 0);
}

#[test]
fn a_step_of_the_clock_locks_nobody_out_and_leaves_no_ghost() {
    const DAY: i64 = 86_400_000;
    for step in [-3_600_000, -30 * DAY, 30 * DAY, 1 << 32, 36_500 * DAY] {
        let mut slice = slice();
        slice.send(
            &[vec![report("ghost", p()), offline(car(p()))], vec![refused(NoFix); 9]].concat(),
            t(0),
        );
        assert_eq!(slice.send(&[car(q())], t(step + 4000)), [Applied], "{step}");
        assert_eq!(slice.free_ids(&around(p(), 2000, 9), t(step + 4000)), ["car"], "{step}");
    }
}
