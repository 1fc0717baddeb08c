//! The buckets under a box of latitudes and longitudes, found without reading any point.

use hexhail_protocol::Point;

use super::{
    CellTree,
    node::{Child, Entry, LANES},
    space::{Extent, Vector},
};
use crate::Bounds;

/// More than rounding can move a vector along an axis.
const SLACK_UNITS: i32 = 4;
const QUARTER_TURN_E7: i32 = 900_000_000;

/// Every point within some bounds, and others that share a bucket with them.
pub struct Patch<'a>(Vec<&'a [Entry]>);

impl Patch<'_> {
    pub fn count(&self) -> usize {
        self.0.iter().map(|entries| entries.len()).sum()
    }

    /// One key in every `stride`. Buckets come in the tree's order, so these are spread over the
    /// ground as the points are.
    pub fn keys(&self, stride: usize) -> Vec<u32> {
        let (mut keys, mut next) = (Vec::new(), stride / 2);
        for entries in &self.0 {
            while let Some(entry) = entries.get(next) {
                keys.push(entry.key);
                next += stride;
            }
            next -= entries.len();
        }
        keys
    }
}

impl CellTree {
    pub fn patch(&self, bounds: Bounds) -> Patch<'_> {
        let wanted = extent_of(bounds);
        let (mut branches, mut buckets) = (vec![self.top], Vec::new());
        while let Some(branch) = branches.pop() {
            let branch = &self.branches[branch];
            for lane in (0..LANES).filter(|lane| overlap(branch.summary(*lane).extent, wanted)) {
                match branch.child(lane) {
                    Child::None => {}
                    Child::Branch(below) => branches.push(below),
                    Child::Bucket(bucket) => buckets.push(&self.buckets[bucket].entries[..]),
                }
            }
        }
        Patch(buckets)
    }
}

/// Along each axis, the extremes lie at a corner, on the equator or on a quarter meridian.
fn extent_of(bounds: Bounds) -> Extent {
    let ((south, west), (north, east)) = (bounds.south_west.e7(), bounds.north_east.e7());
    let lats = [south, north, 0];
    let lngs = [west, east, -QUARTER_TURN_E7, 0, QUARTER_TURN_E7];
    let places = lats.into_iter().flat_map(|lat| lngs.map(|lng| Point::from_e7(lat, lng)));
    let places = places.flatten().filter(|place| bounds.contains(*place));
    places.fold(Extent::EMPTY, |all, place| all.union(Extent::of(Vector::of(place))))
}

fn overlap(a: Extent, b: Extent) -> bool {
    (0..3).all(|axis| {
        a.low[axis] <= b.high[axis] + SLACK_UNITS && b.low[axis] <= a.high[axis] + SLACK_UNITS
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use hexhail_protocol::Timestamp;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn a_patch_has_every_point_within_its_bounds_all_over_the_globe() {
        let mut random = StdRng::seed_from_u64(1);
        let mut anywhere = || {
            Point::new(random.random_range(-90.0..=90.0), random.random_range(-180.0..=180.0))
                .unwrap()
        };
        let points: Vec<_> = (0..5000).map(|_| anywhere()).collect();
        let mut tree = CellTree::new(13);
        (0..).zip(&points).for_each(|(key, at)| tree.set(key, *at, 0, Timestamp::default()));
        // Corners that are points of the tree put some on the very edge.
        for pair in points.chunks(2).take(100).flat_map(|pair| [[pair[0], pair[1]], [pair[0]; 2]]) {
            let corner = |pick: fn(f64, f64) -> f64| {
                Point::new(pick(pair[0].lat(), pair[1].lat()), pick(pair[0].lng(), pair[1].lng()))
            };
            let (south_west, north_east) = (corner(f64::min).unwrap(), corner(f64::max).unwrap());
            let bounds = Bounds { south_west, north_east };
            let patch = tree.patch(bounds);
            let keys: BTreeSet<_> = patch.keys(1).into_iter().collect();
            let mut inside = (0..).zip(&points).filter(|(_, at)| bounds.contains(**at));
            assert!(inside.all(|(key, _)| keys.contains(&key)), "{bounds:?}");
            assert_eq!(keys.len(), patch.count());
            assert!(patch.keys(7).len().abs_diff(patch.count() / 7) <= 1);
            assert!(pair[0] != pair[1] || patch.count() < 1000, "{bounds:?}");
        }
    }
}
