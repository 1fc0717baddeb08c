//! How far a car went, by its trail. Whatever is in doubt is left out, so the rider gains by it.

use hexhail_protocol::{Span, trail::TrailFix};

/// A faster leg is the receiver's jump, and not the car's.
const SPEED_MAX_MPS: f64 = 45.0;
/// A parked receiver wanders by less than this.
const STEP_MIN_M: f64 = 30.0;
/// What a fix may add to the way, as a part of its shorter leg. A square corner adds 0.59.
const DETOUR_MAX: f64 = 0.6;
/// A longer silence is a gap, across which any position would seem to be in reach.
const GAP: Span = Span::from_secs(15);
/// The most fixes in a row that are tested for having strayed together.
const STRAYS_MAX: usize = 10;

/// Strays show as a way out and straight back, by legs far longer than any between them.
fn without_strays(fixes: &[TrailFix]) -> Vec<TrailFix> {
    let apart = |a: usize, b: usize| fixes[a].point.distance_m(fixes[b].point);
    let legs: Vec<_> = (1..fixes.len()).map(|to| apart(to - 1, to)).collect();
    let mut strayed = vec![false; fixes.len()];
    for (before, &out) in legs.iter().enumerate() {
        let (mut between, mut longest) = (0.0, 0.0_f64);
        for (last, &back) in legs.iter().enumerate().skip(before + 1).take(STRAYS_MAX) {
            let shorter = out.min(back);
            if shorter >= 2.0 * longest
                && out + between + back - apart(before, last + 1)
                    > STEP_MIN_M.max(DETOUR_MAX * shorter)
            {
                strayed[before + 1..=last].fill(true);
            }
            (between, longest) = (between + back, longest.max(back));
        }
    }
    fixes.iter().zip(strayed).filter(|(_, strayed)| !strayed).map(|(fix, _)| *fix).collect()
}

/// `fixes` are oldest first. A gap counts as a straight line, which no road is shorter than.
pub fn distance_m(fixes: &[TrailFix]) -> u32 {
    let apart = |a: &TrailFix, b: &TrailFix| a.point.distance_m(b.point);
    let jumps = |a: &TrailFix, b: &TrailFix| {
        apart(a, b) > STEP_MIN_M.max(SPEED_MAX_MPS * b.at.since(a.at).secs())
    };
    let is_gap = |a: &TrailFix, b: &TrailFix| b.at.since(a.at) > GAP;

    let mut kept = without_strays(fixes);
    // Nothing bears out a first or last fix beside a gap.
    if matches!(&kept[..], [a, b, ..] if is_gap(a, b)) {
        kept.remove(0);
    }
    if matches!(&kept[..], [.., a, b] if is_gap(a, b)) {
        kept.pop();
    }
    // A jump that is seen may be the other half of one that a gap hides.
    let jumpy = kept.windows(2).any(|leg| jumps(&leg[0], &leg[1]));
    let runs = kept.chunk_by(|a, b| !(jumps(a, b) || jumpy && is_gap(a, b)));
    let length = |run: &[TrailFix]| {
        let steps = run.iter().scan(&run[0], |from, to| {
            let step = Some(apart(from, to)).filter(|step| *step >= STEP_MIN_M);
            *from = step.map_or(*from, |_| to);
            Some(step.unwrap_or(0.0))
        });
        steps.sum::<f64>()
    };
    runs.map(length).sum::<f64>() as u32
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{Point, Timestamp};

    use super::*;

    /// Due north at 10 m/s for 3 km, with a fix every 2 s, each moved east by `off(n)` or lost.
    fn metered(off: impl Fn(i64) -> Option<f64>) -> u32 {
        let start = Point::new(52.52, 13.405).unwrap();
        let fix = |n: i64| {
            let point = start.travel(0.0, 20.0 * n as f64).travel(90.0, off(n)?);
            Some(TrailFix { at: Timestamp::from_ms(2000 * n), point })
        };
        distance_m(&(0..=150).filter_map(fix).collect::<Vec<_>>())
    }

    #[test]
    fn a_clean_trail_is_charged_in_full_and_a_gap_as_a_straight_line() {
        assert!((2970..=3000).contains(&metered(|_| Some(0.0))));
        assert!((2970..=3000).contains(&metered(|n| (!(40..100).contains(&n)).then_some(0.0))));
    }

    #[test]
    fn no_jump_adds_distance_whether_or_not_a_gap_hides_half_of_it() {
        for far in [60.0, 150.0, 900.0, 20_000.0] {
            for (lost, wrong) in [(0..0, 50..51), (20..50, 50..51), (51..90, 50..51)] {
                let off =
                    |n| (!lost.contains(&n)).then(|| if wrong.contains(&n) { far } else { 0.0 });
                assert!(metered(off) <= 3000, "{far} m off at {wrong:?}, after {lost:?}");
            }
        }
        for far in [150.0, 900.0, 20_000.0] {
            for (lost, wrong) in [(0..0, 50..70), (20..50, 50..70), (100..150, 150..151)] {
                let off =
                    |n| (!lost.contains(&n)).then(|| if wrong.contains(&n) { far } else { 0.0 });
                assert!(metered(off) <= 3000, "{far} m off at {wrong:?}, after {lost:?}");
            }
        }
    }

    #[test]
    fn a_short_run_of_strays_adds_nothing_with_or_without_gaps_around_it() {
        for (far, gap) in [(80.0, 0), (800.0, 0), (800.0, 9)] {
            for count in 2..=STRAYS_MAX as i64 {
                let (wrong, unsure) = (50..50 + count, 50 - gap..50 + count + gap);
                let off = |n| {
                    if wrong.contains(&n) {
                        Some(far)
                    } else {
                        (!unsure.contains(&n)).then_some(0.0)
                    }
                };
                let got = metered(off);
                assert!((2970..=3000).contains(&got), "{got} m with {count} fixes {far} m off");
            }
        }
    }

    #[test]
    fn a_stray_first_or_last_fix_beside_a_gap_adds_nothing() {
        for (wrong, lost) in [(0, 1..10), (150, 141..150)] {
            let off = |n| (!lost.contains(&n)).then_some(if n == wrong { 190.0 } else { 0.0 });
            assert!((2770..=2800).contains(&metered(off)), "{wrong}");
        }
    }

    #[test]
    fn a_ride_there_and_back_is_charged_both_ways() {
        let start = Point::new(52.52, 13.405).unwrap();
        let fix = |n: i64| TrailFix {
            at: Timestamp::from_ms(2000 * n),
            point: start.travel(0.0, 40.0 * n.min(100 - n) as f64),
        };
        assert!((3900..=4000).contains(&distance_m(&(0..=100).map(fix).collect::<Vec<_>>())));
    }

    #[test]
    fn a_parked_car_goes_nowhere() {
        let spot = Point::new(52.52, 13.405).unwrap();
        let wander = |n: i64| TrailFix {
            at: Timestamp::from_ms(2000 * n),
            point: spot.travel((n * 137 % 360) as f64, 12.0),
        };
        assert_eq!(distance_m(&(0..300).map(wander).collect::<Vec<_>>()), 0);
    }
}
