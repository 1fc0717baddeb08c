//! Places as vectors from the Earth's centre, where poles and the antimeridian are nothing special.

use h3o::{CellIndex, LatLng, Resolution};
use hexhail_protocol::{Point, geo::EARTH_RADIUS_M};

use crate::ruler::unit_vector;

/// The Earth's radius in units, of about 6 mm. Two coordinates differ by less than `i32::MAX`.
const RADIUS: f64 = 1e9;
const MM_PER_UNIT: f64 = EARTH_RADIUS_M * 1000.0 / RADIUS;

/// More than whole units can change a chord by (2 an axis, so 3.5), plus half a millimetre.
const SLACK_UNITS: f64 = 4.0;
/// More than `f32` arithmetic can change a chord by.
const SLACK_FACTOR: f64 = 1.0 + 2e-6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Vector(pub [i32; 3]);

impl Vector {
    #[inline]
    pub fn of(point: Point) -> Self {
        Self(unit_vector(point).map(|axis| (axis * RADIUS) as i32))
    }

    pub fn cell(self, resolution: Resolution) -> CellIndex {
        let [x, y, z] = self.0.map(f64::from);
        let place = LatLng::from_radians(z.atan2((x * x + y * y).sqrt()), y.atan2(x));
        place.expect("atan2 of integers is finite").to_cell(resolution)
    }

    #[inline]
    pub fn gap(self, other: Self) -> Gap {
        let squared = |axis: usize| {
            let along = i64::from(self.0[axis]) - i64::from(other.0[axis]);
            along * along
        };
        Gap::new((squared(0) + squared(1) + squared(2)) as f32)
    }
}

/// A squared chord. It holds the bits of an `f32`, which sort as the numbers do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gap(pub u32);

impl Gap {
    pub const ZERO: Self = Self(0);

    #[inline]
    pub fn new(squared: f32) -> Self {
        Self(squared.to_bits())
    }

    /// No two points within this distance on the ground have a greater gap.
    #[inline]
    pub fn covering(distance_mm: u32) -> Self {
        // A chord is never longer than its arc.
        let chord = (f64::from(distance_mm) / MM_PER_UNIT + SLACK_UNITS) * SLACK_FACTOR;
        Self::new((chord * chord) as f32)
    }

    /// No two points with this gap are farther apart on the ground, up to `u32::MAX`.
    #[inline]
    pub fn distance_mm_max(self) -> u32 {
        let chord = (f64::from(f32::from_bits(self.0)).sqrt() + SLACK_UNITS) * SLACK_FACTOR;
        let arc = chord * (1.0 + chord * chord * (0.05 / (RADIUS * RADIUS)));
        (arc * MM_PER_UNIT + 1.0) as u32
    }
}

/// A box with faces square to the axes, its faces included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub low: [i32; 3],
    pub high: [i32; 3],
}

impl Extent {
    pub const EMPTY: Self = Self { low: [RADIUS as i32; 3], high: [-RADIUS as i32; 3] };

    #[inline]
    pub fn of(at: Vector) -> Self {
        Self { low: at.0, high: at.0 }
    }

    #[inline]
    pub fn contains(&self, at: Vector) -> bool {
        let within = |axis: usize| (self.low[axis] <= at.0[axis]) & (at.0[axis] <= self.high[axis]);
        within(0) & within(1) & within(2)
    }

    #[inline]
    pub fn union(self, other: Self) -> Self {
        Self {
            low: [0, 1, 2].map(|axis| self.low[axis].min(other.low[axis])),
            high: [0, 1, 2].map(|axis| self.high[axis].max(other.high[axis])),
        }
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::nearby::millimetres;

    use super::*;

    #[test]
    fn a_gap_and_the_true_distance_bound_each_other() {
        for (from, to) in crate::ruler::tests::pairs() {
            let distance_mm = millimetres(from.distance_m(to));
            let gap = Vector::of(from).gap(Vector::of(to));
            assert!(gap <= Gap::covering(distance_mm), "{from:?} {to:?}");
            assert!(distance_mm <= gap.distance_mm_max(), "{from:?} {to:?}");
        }
    }
}
