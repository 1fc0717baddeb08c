use hexhail_protocol::{Span, codec};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::*;

const NOW: fn() -> Timestamp = Timestamp::default;
const PER_MINUTE: usize = 12;

fn stadium() -> Point {
    centre(cell_of(Point::new(52.52, 13.405).unwrap(), Resolution::Seven))
}

fn fresh() -> Surge {
    Surge::resume(&marketplace::Surge::default(), SurgeCheckpoint::default())
}

/// One interval with this many requests at the stadium, and the multiplier there after it.
fn interval(surge: &mut Surge, requests: u32, free: usize) -> u16 {
    (0..requests).for_each(|_| surge.request(stadium()));
    let survey = surge.survey([].into_iter(), &[ProductCode(0)]);
    let hits: Vec<_> = survey.searches().iter().map(|s| free.min(s.limit.into())).collect();
    surge.adjust(survey, &hits);
    surge.multiplier(stadium(), NOW()).hundredths()
}

#[test]
fn surge_settles_after_a_step_in_demand_without_swinging() {
    for (seed, elasticity) in (0..).zip([0.0, 0.5, 1.0, 2.0]) {
        let (mut surge, mut rng) = (fresh(), ChaCha8Rng::seed_from_u64(seed));
        let (mut prices, mut free) = (vec![100], 20.0);
        // Riders are put off at once, and drivers drawn in over a few minutes.
        for _ in 0..30 * PER_MINUTE {
            let price = f64::from(prices[prices.len() - 1]) / 100.0;
            let riders = (0..60).filter(|_| rng.random_bool(0.8 / price.powf(elasticity))).count();
            free += (20.0 * price - free) / (3 * PER_MINUTE) as f64;
            prices.push(interval(&mut surge, riders as u32, free as usize));
        }
        let (last, peak) = (prices[prices.len() - 1], *prices.iter().max().unwrap());
        assert!(last >= 140 && peak <= last + 10, "seed {seed}: {prices:?}");
        let settled = &prices[10 * PER_MINUTE..];
        let moves = settled.windows(2).filter(|pair| pair[0] != pair[1]).count();
        assert!(moves <= 1, "seed {seed}: {prices:?}");

        let falling: Vec<_> = (0..15 * PER_MINUTE).map(|_| interval(&mut surge, 0, 20)).collect();
        assert!(falling.is_sorted_by(|a, b| a >= b), "seed {seed}: {falling:?}");
        assert!(surge.cells.is_empty() && falling[8 * PER_MINUTE] == 100, "seed {seed}");
    }
}

#[test]
fn surge_rises_late_by_single_steps_to_its_bound_and_slopes_away() {
    let mut surge = fresh();
    let prices: Vec<_> = (0..10 * PER_MINUTE).map(|_| interval(&mut surge, 200, 0)).collect();
    assert_eq!(prices[..2], [100, 100]);
    assert!(prices.windows(2).all(|pair| [0, 5].contains(&(pair[1] - pair[0]))));
    assert!((295..=300).contains(&prices[prices.len() - 1]));
    let away = |metres| surge.multiplier(stadium().travel(0.0, metres), NOW()).hundredths();
    assert!(away(2200.0) > 200 && away(10_000.0) == 100);
}

#[test]
fn plentiful_cars_or_a_handful_of_trips_raise_nothing() {
    let (mut busy, mut quiet) = (fresh(), fresh());
    for tick in 0..5 * PER_MINUTE {
        assert_eq!(interval(&mut busy, 200, 5000), 100);
        assert_eq!(interval(&mut quiet, u32::from(tick % 2 == 0), 0), 100);
    }
}

#[test]
fn a_successor_carries_on_from_the_checkpoint_without_a_jump() {
    let mut old = fresh();
    (0..2 * PER_MINUTE).for_each(|_| _ = interval(&mut old, 30, 5));
    let bytes = codec::encode(&old.checkpoint());
    assert!(bytes.len() < 200);
    let mut new = Surge::resume(&old.settings, codec::decode(&bytes).unwrap());
    assert!(new.report(NOW()).variance > 0.0);
    for _ in 0..PER_MINUTE {
        assert_eq!(new.report(NOW()), old.report(NOW()));
        assert_eq!(interval(&mut new, 30, 5), interval(&mut old, 30, 5));
    }
}

#[test]
fn ops_overrule_a_cell_for_a_while_or_turn_the_market_off() {
    let mut surge = fresh();
    let own = (0..2 * PER_MINUTE).map(|_| interval(&mut surge, 30, 5)).last().unwrap();
    let later = NOW() + Span::from_secs(60);
    let multiplier = Multiplier::from_hundredths(250);
    let here = SurgeOverride { at: Some(stadium()), multiplier, until: Some(later) };
    let price = |surge: &Surge, now| surge.multiplier(stadium(), now).hundredths();
    surge.overrule(here, NOW()).unwrap();
    assert_eq!((price(&surge, NOW()), price(&surge, later)), (250, own));
    let off = SurgeOverride { at: None, multiplier: Multiplier::ONE, until: None };
    surge.overrule(off, NOW()).unwrap();
    assert_eq!(price(&Surge::resume(&surge.settings, surge.checkpoint()), NOW()), 100);
    surge.clear_overrides();
    assert_eq!(price(&surge, NOW()), own);

    let too_high = SurgeOverride { multiplier: Multiplier::from_hundredths(301), ..here };
    assert!(surge.overrule(too_high, NOW()).unwrap_err().detail.starts_with("multiplier:"));
    let disabled = marketplace::Surge { enabled: false, ..Default::default() };
    assert_eq!(price(&Surge::resume(&disabled, surge.checkpoint()), NOW()), 100);
}
