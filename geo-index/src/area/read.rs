//! From GeoJSON text to checked edges.

use geojson::{GeoJson, Geometry, GeometryValue, Position};
use hexhail_protocol::{Point, geo::BadPoint};

use super::{Edge, HALF_TURN_E7};

/// The most corners in one area.
pub(super) const CORNERS_MAX: usize = 500_000;

/// Polygons, rings and corners are counted from 1, in the order of the text.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum BadArea {
    #[error("not GeoJSON: {0}")]
    Syntax(String),
    #[error("there is no Polygon or MultiPolygon in it; points and lines enclose nothing")]
    NoPolygon,
    #[error("it has more than {CORNERS_MAX} corners; simplify it")]
    TooManyCorners,
    #[error("polygon {polygon}, ring {ring}: {cause}")]
    Ring { polygon: u32, ring: usize, cause: BadRing },
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadRing {
    #[error("corner {0} must have two numbers, [lng, lat]")]
    Short(usize),
    #[error("corner {0}: {1} (GeoJSON writes [lng, lat])")]
    OutOfRange(usize, BadPoint),
    #[error("corner {0}: {1}; these look like projected coordinates, so export as EPSG:4326")]
    Projected(usize, BadPoint),
    #[error("a ring needs at least 3 different corners")]
    TooFewCorners,
    #[error(
        "the edge from corner {0} spans over 180 degrees of lng; split the polygon where it \
         crosses the antimeridian, or add corners if it is that wide"
    )]
    Antimeridian(usize),
}

/// Every polygon's edges, polygon by polygon. There is at least one.
pub(super) fn edges(text: &str) -> Result<Vec<Edge>, BadArea> {
    let document = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| BadArea::Syntax(error.to_string()))?;
    let mut polygons = Vec::new();
    match document {
        GeoJson::Geometry(geometry) => gather([geometry], &mut polygons),
        GeoJson::Feature(feature) => gather(feature.geometry, &mut polygons),
        GeoJson::FeatureCollection(all) => {
            gather(all.features.into_iter().filter_map(|feature| feature.geometry), &mut polygons);
        }
    }
    if polygons.iter().flatten().map(Vec::len).sum::<usize>() > CORNERS_MAX {
        return Err(BadArea::TooManyCorners);
    }
    let mut edges = Vec::new();
    for (polygon, rings) in (1..).zip(&polygons) {
        for (ring, positions) in (1..).zip(rings) {
            let sides = sides(positions).map_err(|cause| BadArea::Ring { polygon, ring, cause })?;
            edges.extend(sides.into_iter().map(|(from, to)| Edge::new(from, to, polygon)));
        }
    }
    if edges.is_empty() { Err(BadArea::NoPolygon) } else { Ok(edges) }
}

/// Points and lines are passed over, since map editors save labels beside the shapes.
fn gather(geometries: impl IntoIterator<Item = Geometry>, polygons: &mut Vec<Vec<Vec<Position>>>) {
    for geometry in geometries {
        match geometry.value {
            GeometryValue::Polygon { coordinates } => polygons.push(coordinates),
            GeometryValue::MultiPolygon { coordinates } => polygons.extend(coordinates),
            GeometryValue::GeometryCollection { geometries } => gather(geometries, polygons),
            _ => {}
        }
    }
}

/// The sides of a ring, which is closed if the text left it open.
fn sides(positions: &[Position]) -> Result<Vec<(Point, Point)>, BadRing> {
    let corners: Vec<_> = (1..).zip(positions).map(corner).collect::<Result<_, _>>()?;
    let mut sides = Vec::with_capacity(corners.len());
    for (number, (&from, &to)) in (1..).zip(corners.iter().zip(corners.iter().cycle().skip(1))) {
        let width = (i64::from(from.e7().1) - i64::from(to.e7().1)).abs();
        // From -180 to 180 is how a polar cap or the whole world is drawn.
        if width > HALF_TURN_E7 && width < 2 * HALF_TURN_E7 {
            return Err(BadRing::Antimeridian(number));
        }
        if from != to {
            sides.push((from, to));
        }
    }
    if sides.len() < 3 { Err(BadRing::TooFewCorners) } else { Ok(sides) }
}

fn corner((number, position): (usize, &Position)) -> Result<Point, BadRing> {
    let &[lng, lat, ..] = position.as_slice() else { return Err(BadRing::Short(number)) };
    Point::new(lat, lng).map_err(|cause| {
        if lat.abs().max(lng.abs()) > 360.0 {
            BadRing::Projected(number, cause)
        } else {
            BadRing::OutOfRange(number, cause)
        }
    })
}
