//! A point as an H3 cell, and as a vector.

use h3o::{CellIndex, LatLng, Resolution};
use hexhail_protocol::{Point, geo::EARTH_RADIUS_M};

pub fn cell_of(point: Point, resolution: Resolution) -> CellIndex {
    LatLng::new(point.lat(), point.lng()).expect("a point is finite").to_cell(resolution)
}

/// In metres from the Earth's centre. Within a city, straight lines between these are as good as
/// great circles, and far cheaper.
pub fn in_space(point: Point) -> [f64; 3] {
    let (sin_lat, cos_lat) = point.lat().to_radians().sin_cos();
    let (sin_lng, cos_lng) = point.lng().to_radians().sin_cos();
    [cos_lat * cos_lng, cos_lat * sin_lng, sin_lat].map(|unit| unit * EARTH_RADIUS_M)
}
