//! Trigonometry on points, without the library calls that would be a sixth of a ping or a search.

use std::{array, sync::LazyLock};

use hexhail_protocol::{Point, geo::EARTH_RADIUS_M, nearby::millimetres};

/// About 127 km, in Earth radii. Up to here a short series turns a chord into its arc.
const CHORD_MAX: f64 = 0.02;

/// A hundred times what this way of measuring and [`Point::distance_m`] can differ by.
const DOUBT_M: f64 = 1e-6;

/// Measures from one point to many.
#[derive(Clone, Copy, Debug)]
pub struct Ruler {
    from: Point,
    unit: [f64; 3],
}

impl Ruler {
    #[inline]
    pub fn new(from: Point) -> Self {
        Self { from, unit: unit_vector(from) }
    }

    /// Always equal to `millimetres(from.distance_m(to))`, which settles any close call.
    #[inline]
    pub fn distance_mm(&self, to: Point) -> u32 {
        let unit = unit_vector(to);
        let [x, y, z] = array::from_fn(|axis| unit[axis] - self.unit[axis]);
        let squared = x * x + y * y + z * z;
        let stretch = 1.0 + squared * (1.0 / 24.0 + squared * (3.0 / 640.0));
        let metres = squared.sqrt() * stretch * EARTH_RADIUS_M;
        let least = millimetres(metres - DOUBT_M);
        if squared <= CHORD_MAX * CHORD_MAX && least == millimetres(metres + DOUBT_M) {
            least
        } else {
            millimetres(self.from.distance_m(to))
        }
    }
}

/// From the Earth's centre, to within about 1e-15.
#[inline]
pub(crate) fn unit_vector(point: Point) -> [f64; 3] {
    let ((sin_lat, cos_lat), (sin_lng, cos_lng)) = (sin_cos(point.e7().0), sin_cos(point.e7().1));
    [cos_lat * cos_lng, cos_lat * sin_lng, sin_lat]
}

/// Of an angle in ten-millionths of a degree: a table, and a short series from its nearest entry.
#[inline]
fn sin_cos(e7: i32) -> (f64, f64) {
    const STEP: i32 = 1 << 22;
    const RADIANS: f64 = 1e-7_f64.to_radians();
    static TABLE: LazyLock<[(f64, f64); 1024]> = LazyLock::new(|| {
        array::from_fn(|step| {
            (f64::from((step as i32 - 512) * STEP + STEP / 2) * RADIANS).sin_cos()
        })
    });
    let (sin, cos) = TABLE[(e7.div_euclid(STEP) + 512) as usize];
    let rest = f64::from(e7.rem_euclid(STEP) - STEP / 2) * RADIANS;
    let squared = rest * rest;
    let sin_rest = rest * (1.0 - squared * (1.0 / 6.0 - squared * (1.0 / 120.0)));
    let cos_rest = 1.0 - squared * (0.5 - squared * (1.0 / 24.0));
    (sin * cos_rest + cos * sin_rest, cos * cos_rest - sin * sin_rest)
}

#[cfg(test)]
pub(crate) mod tests {
    use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

    use super::*;

    /// From a millimetre to 4,000 km apart, anywhere, and often at a pole or the antimeridian.
    pub(crate) fn pairs() -> impl Iterator<Item = (Point, Point)> {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        (0..if cfg!(debug_assertions) { 100_000 } else { 20_000_000 }).map(move |_| {
            let lat = rng.random_range(-95.0..95.0_f64).clamp(-90.0, 90.0);
            let lng = rng.random_range(-185.0..185.0_f64).clamp(-180.0, 180.0);
            let from = Point::new(lat, lng).unwrap();
            let metres = 10_f64.powf(rng.random_range(-3.0..6.6));
            (from, from.travel(rng.random_range(0.0..360.0), metres))
        })
    }

    #[test]
    fn a_ruler_agrees_with_the_definition_to_the_millimetre() {
        for (from, to) in pairs() {
            let expected = millimetres(from.distance_m(to));
            assert_eq!(Ruler::new(from).distance_mm(to), expected, "{from:?} {to:?}");
        }
    }
}
