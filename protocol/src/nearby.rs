//! The nearest-cars query: as a caller asks it, as a worker runs it, and their answers.

use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId, Name, Point,
    ping::{Heading, ProductCode, TagSet},
};

pub const RADIUS_M_MAX: f64 = 100_000.0;
pub const LIMIT_MAX: u16 = 1000;
pub const RIDER_LIMIT_MAX: u16 = 50;

/// A query as sent: nothing in it is checked yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nearby {
    pub lat: f64,
    pub lng: f64,
    pub radius_m: f64,
    pub limit: u32,
    /// Every product, unless given.
    pub product: Option<Name>,
    /// All must match.
    pub tags: Vec<Name>,
}

impl Nearby {
    pub const DEFAULT_RADIUS_M: f64 = 2000.0;
    pub const DEFAULT_LIMIT: u32 = 10;

    pub fn around(point: Point) -> Self {
        let (radius_m, limit) = (Self::DEFAULT_RADIUS_M, Self::DEFAULT_LIMIT);
        Self { lat: point.lat(), lng: point.lng(), radius_m, limit, product: None, tags: vec![] }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NearbyAnswer {
    /// Nearest first.
    pub drivers: Vec<NearbyDriver>,
    /// Some drivers may be missing: a worker is silent, or its slice is filling again.
    pub partial: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct NearbyDriver {
    /// Opaque and short-lived for riders.
    #[schema(value_type = String)]
    pub id: CompactString,
    pub lat: f64,
    pub lng: f64,
    pub heading: Option<f64>,
    pub product: Name,
    pub distance_m: f64,
    pub eta_s: u32,
    pub age_ms: u32,
}

/// A checked query, within one market.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Search {
    pub centre: Point,
    /// Inclusive.
    pub radius_mm: u32,
    pub limit: u16,
    pub product: Option<ProductCode>,
    pub tags: TagSet,
}

/// One driver in a worker's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hit<Id = DriverId> {
    pub id: Id,
    pub point: Point,
    pub heading: Heading,
    pub product: ProductCode,
    pub distance_mm: u32,
    pub age_ms: u32,
    /// Trips that this driver has ended or left. The id that riders see changes with it.
    pub trips: u32,
}

impl<Id: Ord> Hit<Id> {
    /// The order of every answer. Whole millimetres and then the id, so that it does not depend
    /// on the ring or on the index.
    #[inline]
    pub fn order(&self, other: &Self) -> std::cmp::Ordering {
        self.distance_mm.cmp(&other.distance_mm).then_with(|| self.id.cmp(&other.id))
    }
}

/// The answer to one [`Search`], from all the workers of its market.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Found {
    /// Nearest first.
    pub hits: Vec<Hit>,
    /// As in [`NearbyAnswer`].
    pub partial: bool,
}

/// Metres as the whole millimetres that queries are ranked and cut by.
#[inline]
pub fn millimetres(metres: f64) -> u32 {
    (metres * 1000.0 + 0.5) as u32
}
