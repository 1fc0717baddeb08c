//! The seeded work that every system is given, and the check of their answers.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use hexhail_protocol::{
    Name, Point,
    geo::EARTH_RADIUS_M,
    nearby::Nearby,
    ping::{Duty, FleetPing},
};

use crate::{
    fleet::{Car, City, Ids},
    load::Outcome,
    output::breakdown,
};

/// Riders ask in turn, over and over. There are too many for a cache to keep their surroundings.
const RIDERS_MAX: u32 = 1 << 18;
const RIDERS_CHECKED: usize = 64;

pub fn centre() -> Point {
    Point::new(52.52, 13.405).expect("a place on Earth")
}

/// One connection to a system that keeps positions.
pub trait Positions: Send + 'static {
    /// How far the system's own rounding can put a distance out.
    const ROUNDING_M: f64;

    /// Reports where `cars` are, and says how many were applied.
    fn report(&mut self, work: &Work, cars: &[Car])
    -> impl Future<Output = Result<Outcome>> + Send;

    /// Calls `found` with a rider's index, an id and its distance, each rider's nearest first.
    /// Says how many answers were complete.
    fn nearest(
        &mut self,
        riders: &[Point],
        found: impl FnMut(usize, &str, f64) + Send,
    ) -> impl Future<Output = Result<Outcome>> + Send;

    /// What [`Self::nearest`] asks, but for the place.
    fn query(&self) -> Nearby {
        Nearby::around(centre())
    }
}

pub fn succeeded(ops: usize) -> Outcome {
    Outcome { ops: ops as u64, ..Outcome::default() }
}

pub struct Work {
    pub city: City,
    pub drivers: u32,
    pub riders: Arc<[Point]>,
    /// Ids of 36 bytes, in place of 16 at most.
    pub uuids: bool,
    ids: Ids,
}

/// The tag of one car in a thousand.
pub fn rare_tag() -> Name {
    Name::known("wheelchair")
}

impl Work {
    pub fn new(drivers: u32, seed: u64) -> Self {
        let city = City::new(centre(), seed);
        let mut random = city.random(1);
        let riders = (0..drivers.min(RIDERS_MAX)).map(|_| city.rider(&mut random)).collect();
        Self { city, drivers, riders, uuids: false, ids: Ids::fresh() }
    }

    /// Every car, where it starts.
    pub fn cars(&self) -> Vec<Car> {
        self.city.cars(self.drivers)
    }

    #[inline]
    pub fn entry(&self, car: &Car) -> FleetPing {
        let (number, ping) = (car.number(), self.city.ping(car, Duty::Available));
        let mut entry = match self.uuids {
            true => FleetPing { id: uuid(number).into(), ..FleetPing::new("", ping) },
            false => self.ids.entry(number, ping),
        };
        if number % 1000 == 500 {
            entry.tags.push(rare_tag());
        }
        entry
    }

    /// Fails unless some of `riders` get the answers of a plain scan of `cars`. Systems that all
    /// agree with the scan agree with each other.
    pub async fn check<P: Positions>(
        &self,
        link: &mut P,
        cars: &[Car],
        riders: &[Point],
    ) -> Result<()> {
        let asked = &link.query();
        let riders = &riders[..riders.len().min(RIDERS_CHECKED)];
        let mut answers = vec![Vec::new(); riders.len()];
        let keep =
            |rider: usize, id: &str, distance_m| answers[rider].push((id.into(), distance_m));
        let Outcome { errors, .. } = link.nearest(riders, keep).await?;
        ensure!(errors.is_empty(), "answers to be checked were incomplete: {}", breakdown(&errors));
        let points: Vec<_> = cars.iter().map(|car| self.city.position(car)).collect();
        for (number, (rider, answer)) in riders.iter().zip(answers).enumerate() {
            let full = answer.last().filter(|_| answer.len() == asked.limit as usize);
            let reach_m = full.map_or(asked.radius_m, |last| last.1).min(asked.radius_m);
            let reach_m = reach_m + 2.0 * P::ROUNDING_M;
            let reach_e7 = ((reach_m / EARTH_RADIUS_M).to_degrees() * 1e7) as u32 + 1;
            let scan = (points.iter().zip(cars))
                .filter(|(point, _)| point.e7().0.abs_diff(rider.e7().0) <= reach_e7)
                .map(|(point, car)| (car, rider.distance_m(*point)))
                .filter(|(_, distance_m)| *distance_m <= reach_m)
                .map(|(car, distance_m)| (self.entry(car), distance_m))
                .filter(|(entry, _)| asked.tags.iter().all(|tag| entry.tags.contains(tag)))
                .map(|(entry, distance_m)| (entry.id.into(), distance_m));
            agree(&answer, scan.collect(), asked, P::ROUNDING_M)
                .with_context(|| format!("WRONG ANSWER for rider {number}"))?;
        }
        Ok(())
    }
}

/// Looks random, and differs for every number.
fn uuid(number: u32) -> String {
    let bits = u128::from(number + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
    let mut text = String::with_capacity(36);
    for digit in 0..32 {
        text.extend([8, 12, 16, 20].contains(&digit).then_some('-'));
        text.extend(char::from_digit((bits >> (124 - 4 * digit)) as u32 & 15, 16));
    }
    text
}

/// Cars whose distances differ by less than the rounding may change places, and nothing else may.
fn agree(
    answer: &[(String, f64)],
    mut scan: HashMap<String, f64>,
    asked: &Nearby,
    rounding_m: f64,
) -> Result<()> {
    let mut distances: Vec<_> = scan.values().copied().collect();
    distances.sort_by(f64::total_cmp);
    let within = |metres| distances.partition_point(|m| *m <= metres).min(asked.limit as usize);
    let (least, most) = (within(asked.radius_m - rounding_m), within(asked.radius_m + rounding_m));
    let listed = answer.len();
    ensure!((least..=most).contains(&listed), "{listed} drivers are listed, and {least} should be");
    for ((id, said_m), due_m) in answer.iter().zip(&distances) {
        let true_m = scan.remove(id).with_context(|| format!("{id} is far, or listed twice"))?;
        ensure!((said_m - true_m).abs() <= rounding_m, "{id} is {true_m} m away, not {said_m}");
        ensure!((true_m - due_m).abs() <= 2.0 * rounding_m, "{id} displaces a car at {due_m} m");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_rounding_excuses_an_answer_that_differs_from_the_scan() {
        let asked = Nearby { limit: 2, ..Nearby::around(centre()) };
        let agrees = |answer: &[(&str, f64)]| {
            let own = |&(id, metres): &(&str, f64)| (id.to_owned(), metres);
            let scan = [("a", 10.0), ("b", 20.0), ("c", 20.1), ("d", 30.0)].iter().map(own);
            agree(&answer.iter().map(own).collect::<Vec<_>>(), scan.collect(), &asked, 0.2).is_ok()
        };
        assert!(agrees(&[("a", 10.0), ("b", 20.0)]));
        assert!(agrees(&[("a", 10.1), ("c", 19.95)]));
        assert!(!agrees(&[("a", 10.0)]));
        assert!(!agrees(&[("a", 10.0), ("a", 10.0)]));
        assert!(!agrees(&[("a", 10.0), ("d", 30.0)]));
        assert!(!agrees(&[("a", 11.0), ("b", 20.0)]));
        assert!(!agrees(&[("b", 20.0), ("a", 10.0)]));
        assert!(!agrees(&[("a", 10.0), ("b", 20.0), ("c", 20.1)]));
    }
}
