//! The seeded, skewed city that load is drawn from.
//!
//! It is 60 km square. Six cars in ten are in a dozen hot spots, one in a hundred is in a single
//! 300 m lot, and the rest are spread evenly. The generator shares its cores with the server, so a
//! move is a few additions on a flat map.

use std::{f32::consts::TAU, io::Write, sync::LazyLock};

use hexhail_protocol::{
    Point,
    geo::EARTH_RADIUS_M,
    ping::{Duty, FleetPing, Ping},
};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

const HALF_SIDE_M: f32 = 30_000.0;
const HOT_SPOTS: usize = 12;
const LOT_RADIUS_M: f32 = 150.0;
/// How far a car strays from home, which keeps the city's shape through any number of moves.
const LEASH_M: f32 = 600.0;
/// Well within what the teleport rule always allows, however close together two pings are.
const STEP_M: f32 = 40.0;

/// East and north of one step, for each of 256 headings.
static STEPS: LazyLock<[[f32; 2]; 256]> = LazyLock::new(|| {
    std::array::from_fn(|heading| {
        let (east, north) = (heading as f32 / 256.0 * TAU).sin_cos();
        [east * STEP_M, north * STEP_M]
    })
});

pub type Random = Xoshiro256PlusPlus;

/// Where cars and riders are. The same centre and seed give the same city.
#[derive(Clone, Debug)]
pub struct City {
    seed: u64,
    centre: (f64, f64),
    degrees_per_m: (f64, f64),
    /// East, north and standard deviation, in metres.
    hot_spots: [[f32; 3]; HOT_SPOTS],
    lot: [f32; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Car {
    number: u32,
    home: [f32; 2],
    from_home: [f32; 2],
    heading: u8,
    in_lot: bool,
}

impl City {
    pub fn new(centre: Point, seed: u64) -> Self {
        let mut random = Random::seed_from_u64(seed);
        let mut inner = || random.random_range(-0.7..0.7) * HALF_SIDE_M;
        let lot = [inner(), inner()];
        let mut hot_spots =
            std::array::from_fn(|spot| [inner(), inner(), 600.0 + 150.0 * spot as f32]);
        // The widest is downtown, so that a small market round the centre is not left empty.
        hot_spots[HOT_SPOTS - 1][..2].fill(0.0);
        let north = (1.0 / EARTH_RADIUS_M).to_degrees();
        let lat = centre.lat().clamp(-89.0, 89.0);
        let degrees_per_m = (north, north / lat.to_radians().cos());
        Self { seed, centre: (lat, centre.lng()), degrees_per_m, hot_spots, lot }
    }

    /// Cars numbered from 0. A smaller fleet is the start of a larger one.
    pub fn cars(&self, count: u32) -> Vec<Car> {
        let mut random = self.random(0);
        let car = |number| {
            let in_lot = number % 100 == 99;
            let (home, from_home) = match in_lot {
                true => {
                    (self.lot, polar(random.random::<f32>().sqrt() * LOT_RADIUS_M, &mut random))
                }
                false => (self.street(&mut random), [0.0; 2]),
            };
            Car { number, home, from_home, heading: random.random(), in_lot }
        };
        (0..count).map(car).collect()
    }

    /// A sequence of its own for each `stream`.
    pub fn random(&self, stream: u64) -> Random {
        Random::seed_from_u64(self.seed ^ (stream + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    /// Where a rider stands: riders are spread as cars are.
    pub fn rider(&self, random: &mut Random) -> Point {
        let in_lot = random.random_ratio(1, 100);
        self.point(if in_lot { self.lot } else { self.street(random) })
    }

    fn street(&self, random: &mut Random) -> [f32; 2] {
        if random.random_ratio(39, 99) {
            return [(); 2].map(|()| random.random_range(-HALF_SIDE_M..HALF_SIDE_M));
        }
        let [east, north, deviation] = self.hot_spots[random.random_range(0..HOT_SPOTS)];
        let distance = deviation * (-2.0 * (1.0 - random.random::<f32>()).ln()).sqrt();
        let [further_east, further_north] = polar(distance, random);
        [east + further_east, north + further_north].map(|m| m.clamp(-HALF_SIDE_M, HALF_SIDE_M))
    }

    #[inline]
    fn point(&self, [east, north]: [f32; 2]) -> Point {
        let lat = self.centre.0 + f64::from(north) * self.degrees_per_m.0;
        let mut lng = self.centre.1 + f64::from(east) * self.degrees_per_m.1;
        if lng.abs() > 180.0 {
            lng -= 360.0_f64.copysign(lng);
        }
        Point::new(lat, lng).expect("the centre is a degree from the pole")
    }

    #[inline]
    pub fn position(&self, car: &Car) -> Point {
        self.point([car.home[0] + car.from_home[0], car.home[1] + car.from_home[1]])
    }

    /// The car's ping from where it is.
    #[inline]
    pub fn ping(&self, car: &Car, duty: Duty) -> Ping {
        let heading = Some(f32::from(car.heading) * (360.0 / 256.0));
        Ping { heading, duty, ..Ping::at_point(self.position(car)) }
    }
}

fn polar(distance: f32, random: &mut Random) -> [f32; 2] {
    let (east, north) = random.random_range(0.0..TAU).sin_cos();
    [east * distance, north * distance]
}

impl Car {
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Drives one step, straight on until the leash makes it turn.
    #[inline]
    pub fn advance(&mut self) {
        let leash = if self.in_lot { LOT_RADIUS_M } else { LEASH_M };
        loop {
            let [east, north] = STEPS[usize::from(self.heading)];
            let to = [self.from_home[0] + east, self.from_home[1] + north];
            if to[0] * to[0] + to[1] * to[1] <= leash * leash {
                self.from_home = to;
                return;
            }
            // Odd, so that every heading gets its turn.
            self.heading = self.heading.wrapping_add(97);
        }
    }
}

/// The ids of one run's drivers, of 16 bytes at most. They are new for each run, or a second run
/// would move the first one's drivers across the city, and be refused as teleports.
#[derive(Clone, Copy, Debug)]
pub struct Ids([u8; Self::PREFIX_BYTES]);

impl Ids {
    const PREFIX_BYTES: usize = 6;

    pub fn fresh() -> Self {
        let mut prefix = [b'-'; Self::PREFIX_BYTES];
        write!(&mut prefix[..], "{:05x}", rand::random::<u32>() >> 12).expect("five digits fit");
        Self(prefix)
    }

    pub fn id(self, number: u32) -> String {
        self.entry(number, Ping::default()).id.into()
    }

    /// The number in one of this run's ids.
    pub fn number(self, id: &str) -> Option<u32> {
        id.as_bytes().starts_with(&self.0).then(|| id[Self::PREFIX_BYTES..].parse().ok())?
    }

    /// A fleet's entry for this driver, made without allocating or formatting.
    #[inline]
    pub fn entry(self, number: u32, ping: Ping) -> FleetPing {
        let mut id = [0; 16];
        id[..Self::PREFIX_BYTES].copy_from_slice(&self.0);
        let end = Self::PREFIX_BYTES + 1 + number.max(1).ilog10() as usize;
        let mut rest = number;
        for digit in id[Self::PREFIX_BYTES..end].iter_mut().rev() {
            (*digit, rest) = (b'0' + (rest % 10) as u8, rest / 10);
        }
        FleetPing::new(std::str::from_utf8(&id[..end]).expect("ASCII"), ping)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_move_is_one_step_and_the_lot_stays_full_even_across_the_antimeridian() {
        let city = City::new(Point::new(-16.8, 179.99).unwrap(), 7);
        let mut cars = city.cars(1000);
        for car in &mut cars {
            for _ in 0..100 {
                let before = city.position(car);
                car.advance();
                assert!((before.distance_m(city.position(car)) - 40.0).abs() < 0.5);
            }
        }
        let lot = city.point(city.lot);
        let parked = cars.iter().filter(|car| city.position(car).distance_m(lot) < 151.0);
        assert_eq!(parked.filter(|car| car.in_lot).count(), 10);
    }

    #[test]
    fn a_seed_gives_one_city_and_another_seed_another() {
        let places = |seed| {
            let city = City::new(Point::new(52.52, 13.405).unwrap(), seed);
            city.cars(50).iter().map(|car| city.position(car)).collect::<Vec<_>>()
        };
        assert_eq!(places(1), places(1));
        assert_ne!(places(1), places(2));
    }

    #[test]
    fn an_id_gives_its_number_back() {
        let ids = Ids::fresh();
        for number in [0, 9, 10, 999_999, u32::MAX] {
            assert_eq!(ids.number(&ids.id(number)), Some(number));
        }
        assert_eq!(ids.number("someone"), None);
    }
}
