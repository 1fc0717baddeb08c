use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::{read::CORNERS_MAX, *};

const SQUARE: &str = "[[13,52],[14,52],[14,53],[13,53],[13,52]]";

fn point(lat: f64, lng: f64) -> Point {
    Point::new(lat, lng).unwrap()
}

fn polygon(rings: &str) -> String {
    format!(r#"{{"type": "Polygon", "coordinates": [{rings}]}}"#)
}

fn refusal(text: &str) -> String {
    Area::from_geojson(text).unwrap_err().to_string()
}

#[test]
fn a_hole_is_outside_in_either_winding() {
    for hole in [
        "[[13.4,52.4],[13.6,52.4],[13.6,52.6],[13.4,52.6],[13.4,52.4]]",
        "[[13.4,52.4],[13.4,52.6],[13.6,52.6],[13.6,52.4],[13.4,52.4]]",
    ] {
        let area = Area::from_geojson(&polygon(&format!("{SQUARE},{hole}"))).unwrap();
        assert!(!area.contains(point(52.5, 13.5)));
        assert!(area.contains(point(52.5, 13.2)) && area.contains(point(52.4, 13.2)));
        assert!((area.distance_m(point(52.401, 13.5)) - 111.2).abs() < 0.1);
    }
}

#[test]
fn every_way_of_saving_a_square_gives_the_same_area() {
    let plain = polygon(SQUARE);
    let feature = format!(r#"{{"type": "Feature", "properties": null, "geometry": {plain}}}"#);
    let label = r#"{"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2]}}"#;
    for text in [
        format!("\u{feff}{plain}\r\n"),
        format!(r#"{{"type": "FeatureCollection", "features": [{label}, {feature}]}}"#),
        format!(r#"{{"type": "GeometryCollection", "geometries": [{plain}]}}"#),
        format!(r#"{{"type": "MultiPolygon", "coordinates": [[{SQUARE}], [{SQUARE}]]}}"#),
        polygon("[[13,52,34.5],[13,53,0],[14,53,0],[14,52,0]]"),
        feature,
    ] {
        let area = Area::from_geojson(&text).unwrap();
        let (south_west, north_east) = (point(52.0, 13.0), point(53.0, 14.0));
        assert_eq!(area.bounds(), Bounds { south_west, north_east });
        let inside = [point(52.5, 13.5), point(53.0, 13.5), south_west, north_east];
        assert!(inside.iter().all(|point| area.distance_m(*point) == 0.0), "{text}");
        assert!(!area.contains(point(52.5, 14.000_000_1)));
    }
}

#[test]
fn a_bad_area_is_refused_with_its_cause() {
    for (rings, cause) in [
        ("[[30,-80],[30.61,-96.34],[31,-80]]", "ring 1: corner 2: lat must be"),
        ("[[181,0],[179,1],[179,0]]", "corner 1: lng must be"),
        ("[[981219,188655],[980940,188435],[980873,188585]]", "projected"),
        ("[[179,0],[-179,0],[-179,1],[179,1]]", "antimeridian"),
        ("[[1,1],[2,2],[1,1]]", "3 different corners"),
        ("", "no Polygon"),
    ] {
        assert!(refusal(&polygon(rings)).contains(cause), "{}", refusal(&polygon(rings)));
    }
    assert!(refusal(&polygon("[[1],[2,2],[3,1]]")).contains("two"));
    assert!(refusal("<kml/>").starts_with("not GeoJSON"));
    let huge = polygon(&format!("[{}[0,0]]", "[1,1],".repeat(CORNERS_MAX)));
    assert_eq!(Area::from_geojson(&huge).unwrap_err(), BadArea::TooManyCorners);
}

#[test]
fn areas_reach_the_poles_and_the_antimeridian() {
    let world = Area::from_geojson(&polygon("[[-180,-90],[180,-90],[180,90],[-180,90]]")).unwrap();
    assert!(world.contains(point(90.0, 180.0)) && world.contains(point(-3.0, 7.0)));
    let east = Area::from_geojson(&polygon("[[179,-17],[180,-17],[180,-16],[179,-16]]")).unwrap();
    assert!((east.distance_m(point(-16.8, -179.998)) - 212.9).abs() < 0.1);
}

#[test]
fn a_many_sided_polygon_behaves_like_its_circle() {
    let centre = point(40.7, -74.0);
    let corners = (0..3600).map(|step| centre.travel(f64::from(step) / 10.0, 5000.0));
    let corners: Vec<_> = corners.map(|at| [at.lng(), at.lat()]).collect();
    let area = Area::from_geojson(&polygon(&format!("{corners:?}"))).unwrap();
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..300 {
        let metres = rng.random_range(0.0..8000.0);
        let found = area.distance_m(centre.travel(rng.random_range(0.0..360.0), metres));
        assert!((found - (metres - 5000.0).max(0.0)).abs() < 0.05, "{found} at {metres}");
    }
}
