//! Polygons, for markets and zones. As in GeoJSON, an edge is straight in latitude and longitude.

mod read;

use std::ops::RangeInclusive;

use hexhail_protocol::Point;

pub use self::read::{BadArea, BadRing};

const HALF_TURN_E7: i64 = 1_800_000_000;

/// Bands are made taller until an edge is listed in at most this many, on average.
const BANDS_PER_EDGE_MAX: usize = 4;

/// The union of some polygons, their outlines included.
#[derive(Clone, Debug)]
pub struct Area {
    bounds: Bounds,
    /// The edges that touch each band of latitude, from the south, grouped by polygon.
    bands: Vec<Vec<Edge>>,
    /// A band is `1 << band_shift` ten-millionths of a degree tall.
    band_shift: u32,
}

/// The least box of latitudes and longitudes around an area. It never wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub south_west: Point,
    pub north_east: Point,
}

impl Bounds {
    #[inline]
    pub fn contains(self, point: Point) -> bool {
        let ((south, west), (north, east)) = (self.south_west.e7(), self.north_east.e7());
        let (lat, lng) = point.e7();
        (south..=north).contains(&lat) && (west..=east).contains(&lng)
    }

    fn with(self, point: Point) -> Self {
        let pick = |corner: Point, pick: fn(i32, i32) -> i32| {
            Point::from_e7(pick(corner.e7().0, point.e7().0), pick(corner.e7().1, point.e7().1))
                .expect("both come from points")
        };
        Self {
            south_west: pick(self.south_west, i32::min),
            north_east: pick(self.north_east, i32::max),
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Edge {
    south: Point,
    north: Point,
    polygon: u32,
}

impl Area {
    pub fn from_geojson(text: &str) -> Result<Self, BadArea> {
        let edges = read::edges(text)?;
        let first = Bounds { south_west: edges[0].south, north_east: edges[0].south };
        let bounds = edges.iter().fold(first, |all, edge| all.with(edge.south).with(edge.north));
        let mut area = Self { bounds, bands: Vec::new(), band_shift: 0 };
        while area.band(bounds.north_east) >= edges.len()
            || edges.iter().map(|edge| area.bands_of(edge).count()).sum::<usize>()
                > edges.len() * BANDS_PER_EDGE_MAX
        {
            area.band_shift += 1;
        }
        area.bands = vec![Vec::new(); area.band(bounds.north_east) + 1];
        for edge in edges {
            for band in area.bands_of(&edge) {
                area.bands[band].push(edge);
            }
        }
        Ok(area)
    }

    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// Exact: it counts, in integers, each polygon's edges that pass east of the point.
    pub fn contains(&self, point: Point) -> bool {
        if !self.bounds.contains(point) {
            return false;
        }
        let (lat, lng) = wide(point);
        let (mut polygon, mut inside) = (0, false);
        for edge in &self.bands[self.band(point)] {
            if inside && edge.polygon != polygon {
                return true;
            }
            polygon = edge.polygon;
            let ((south, from), (north, to)) = (wide(edge.south), wide(edge.north));
            if (south..=north).contains(&lat) {
                let (edge_lng, own_lng) =
                    ((to - from) * (lat - south), (lng - from) * (north - south));
                if edge_lng == own_lng && (from.min(to)..=from.max(to)).contains(&lng) {
                    return true;
                }
                inside ^= lat < north && edge_lng > own_lng;
            }
        }
        inside
    }

    /// How far the point is from the area: 0 inside. The nearest place is chosen on a flat map
    /// around the point, so from hundreds of kilometres away the figure may be a little high.
    pub fn distance_m(&self, point: Point) -> f64 {
        if self.contains(point) {
            return 0.0;
        }
        let home = self.band(point);
        let squeeze = point.lat().to_radians().cos();
        let (mut least, mut nearest) = (f64::INFINITY, point);
        for step in 0..self.bands.len() {
            let gap = (step.saturating_sub(1) << self.band_shift) as f64;
            if gap * gap > least {
                break;
            }
            let bands = [home.checked_sub(step), (step > 0).then_some(home + step)];
            for edge in bands.into_iter().filter_map(|band| self.bands.get(band?)).flatten() {
                let (squared, place) = edge.nearest(point, squeeze);
                if squared < least {
                    (least, nearest) = (squared, place);
                }
            }
        }
        point.distance_m(nearest)
    }

    /// The band that is nearest to the point.
    fn band(&self, point: Point) -> usize {
        let (south, north) = (self.bounds.south_west.e7().0, self.bounds.north_east.e7().0);
        (point.e7().0.clamp(south, north) - south) as usize >> self.band_shift
    }

    fn bands_of(&self, edge: &Edge) -> RangeInclusive<usize> {
        self.band(edge.south)..=self.band(edge.north)
    }
}

impl Edge {
    fn new(from: Point, to: Point, polygon: u32) -> Self {
        Self { south: from.min(to), north: from.max(to), polygon }
    }

    /// The edge's nearest place to `point` and its squared distance, on a map whose longitudes are
    /// scaled by `squeeze`.
    fn nearest(&self, point: Point, squeeze: f64) -> (f64, Point) {
        let ((south, from), (north, to)) = (wide(self.south), wide(self.north));
        let (lat, lng) = wide(point);
        let middle = (from + to) / 2;
        // The short way round may cross the antimeridian.
        let lng =
            middle + (lng - middle + HALF_TURN_E7).rem_euclid(2 * HALF_TURN_E7) - HALF_TURN_E7;
        let (x, y) = ((lng - from) as f64 * squeeze, (lat - south) as f64);
        let (run, rise) = ((to - from) as f64 * squeeze, (north - south) as f64);
        let share = ((x * run + y * rise) / (run * run + rise * rise)).clamp(0.0, 1.0);
        let along = |start: i64, end: i64| (start + ((end - start) as f64 * share) as i64) as i32;
        let place = Point::from_e7(along(south, north), along(from, to)).unwrap_or(self.south);
        ((x - run * share).powi(2) + (y - rise * share).powi(2), place)
    }
}

/// Wide enough for the product of two differences.
fn wide(point: Point) -> (i64, i64) {
    (point.e7().0.into(), point.e7().1.into())
}

#[cfg(test)]
mod tests;
