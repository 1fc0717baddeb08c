//! Points on the sphere, and the one definition of distance between them.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// The sphere that every distance is measured on.
pub const EARTH_RADIUS_M: f64 = 6_371_008.0;

const E7: f64 = 1e7;

/// A place on Earth, kept to seven decimals of a degree (about a centimetre).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Point {
    lat_e7: i32,
    lng_e7: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum BadPoint {
    #[error("lat must be a number from -90 to 90, not {0}")]
    Lat(f64),
    #[error("lng must be a number from -180 to 180, not {0}")]
    Lng(f64),
}

impl Point {
    #[inline]
    pub fn new(lat: f64, lng: f64) -> Result<Self, BadPoint> {
        // `contains` is false for NaN too.
        if !(-90.0..=90.0).contains(&lat) {
            return Err(BadPoint::Lat(lat));
        }
        if !(-180.0..=180.0).contains(&lng) {
            return Err(BadPoint::Lng(lng));
        }
        // `f64::round` is a library call on baseline x86-64.
        let e7 = |deg: f64| (deg * E7 + 0.5_f64.copysign(deg)) as i32;
        Ok(Self { lat_e7: e7(lat), lng_e7: e7(lng) })
    }

    /// From ten-millionths of a degree.
    #[inline]
    pub fn from_e7(lat_e7: i32, lng_e7: i32) -> Result<Self, BadPoint> {
        let point = Self { lat_e7, lng_e7 };
        if lat_e7.unsigned_abs() > 900_000_000 {
            return Err(BadPoint::Lat(point.lat()));
        }
        if lng_e7.unsigned_abs() > 1_800_000_000 {
            return Err(BadPoint::Lng(point.lng()));
        }
        Ok(point)
    }

    /// Latitude and longitude in ten-millionths of a degree.
    #[inline]
    pub fn e7(self) -> (i32, i32) {
        (self.lat_e7, self.lng_e7)
    }

    #[inline]
    pub fn lat(self) -> f64 {
        f64::from(self.lat_e7) / E7
    }

    #[inline]
    pub fn lng(self) -> f64 {
        f64::from(self.lng_e7) / E7
    }

    /// Great-circle distance.
    #[inline]
    pub fn distance_m(self, other: Self) -> f64 {
        let half_sin = |a: f64, b: f64| ((a - b).to_radians() / 2.0).sin();
        let (north, east) = (half_sin(self.lat(), other.lat()), half_sin(self.lng(), other.lng()));
        let cosines = self.lat().to_radians().cos() * other.lat().to_radians().cos();
        2.0 * EARTH_RADIUS_M * (north * north + cosines * east * east).sqrt().min(1.0).asin()
    }

    /// The point `distance_m` away along the great circle that leaves at `bearing_deg`.
    pub fn travel(self, bearing_deg: f64, distance_m: f64) -> Self {
        let (sin_lat, cos_lat) = self.lat().to_radians().sin_cos();
        let (sin_arc, cos_arc) = (distance_m / EARTH_RADIUS_M).sin_cos();
        let (east, north) = bearing_deg.to_radians().sin_cos();
        let sin_end = (sin_lat * cos_arc + cos_lat * sin_arc * north).clamp(-1.0, 1.0);
        let turn = (east * sin_arc).atan2(cos_lat * cos_arc - sin_lat * sin_arc * north);
        let lng = (self.lng() + turn.to_degrees() + 180.0).rem_euclid(360.0) - 180.0;
        Self::new(sin_end.asin().to_degrees(), lng).unwrap_or(self)
    }

    /// The compass bearing at which the great circle to `other` leaves, from 0 to 360.
    pub fn bearing_deg(self, other: Self) -> f64 {
        let (from, to) = (self.lat().to_radians(), other.lat().to_radians());
        let (east, across) = (other.lng() - self.lng()).to_radians().sin_cos();
        let north = from.cos() * to.sin() - from.sin() * to.cos() * across;
        (east * to.cos()).atan2(north).to_degrees().rem_euclid(360.0)
    }
}

/// A point as JSON spells it.
#[derive(Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = Point)]
pub struct Degrees {
    #[schema(minimum = -90, maximum = 90)]
    pub lat: f64,
    #[schema(minimum = -180, maximum = 180)]
    pub lng: f64,
}

impl Serialize for Point {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            Degrees { lat: self.lat(), lng: self.lng() }.serialize(serializer)
        } else {
            self.e7().serialize(serializer)
        }
    }
}

impl<'de> Deserialize<'de> for Point {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let Degrees { lat, lng } = Degrees::deserialize(deserializer)?;
            Self::new(lat, lng).map_err(D::Error::custom)
        } else {
            let (lat_e7, lng_e7) = Deserialize::deserialize(deserializer)?;
            Self::from_e7(lat_e7, lng_e7).map_err(D::Error::custom)
        }
    }
}

impl utoipa::PartialSchema for Point {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
        Degrees::schema()
    }
}

impl utoipa::ToSchema for Point {}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn swapped_coordinates_are_refused_naming_lat() {
        assert_eq!(Point::new(-96.34, 30.61), Err(BadPoint::Lat(-96.34)));
        assert_matches!(Point::new(0.0, f64::NAN), Err(BadPoint::Lng(_)));
        let from_json = serde_json::from_str::<Point>(r#"{"lat": -96.34, "lng": 30.61}"#);
        assert!(from_json.unwrap_err().to_string().starts_with("lat must be"));
        assert!(crate::codec::decode::<Point>(&crate::codec::encode(&(i32::MIN, 0))).is_err());
    }

    #[test]
    fn seven_decimals_come_back_as_sent() {
        let point = Point::new(53.0792962, -8.8016937).unwrap();
        assert_eq!((point.lat(), point.lng()), (53.0792962, -8.8016937));
    }

    #[test]
    fn distance_and_travel_cross_the_antimeridian() {
        let (from, to) =
            (Point::new(-16.8, 179.999).unwrap(), Point::new(-16.8, -179.999).unwrap());
        assert!((from.distance_m(to) - 212.9).abs() < 0.05);
        assert_eq!(from.travel(from.bearing_deg(to), from.distance_m(to)), to);
    }
}
