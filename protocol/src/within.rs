//! The vehicles inside an area: what callers see, and what workers are asked.
//!
//! A worker is told only the box around the area. Polygons stay on the gateway, so that one with
//! many corners cannot hold up a worker's pings.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId, Name, Point,
    ping::{Heading, ProductCode, TagSet, Vehicle},
    worker::WorkerCall,
};

pub const PAGE_MAX: u32 = 1000;
/// The most vehicles in one worker's answer.
pub const SPOTTED_MAX: usize = 8192;

/// `/v1/vehicles/within`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct VehicleList {
    /// In order of id.
    pub vehicles: Vec<VehicleView>,
    /// Some may be missing from this page: a worker is silent, or its slice is filling again.
    pub partial: bool,
    /// Null on the last page. A page before that may be short, or even empty.
    pub next_cursor: Option<String>,
}

/// A vehicle that is on duty at a fresh position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct VehicleView {
    pub id: DriverId,
    pub lat: f64,
    pub lng: f64,
    pub heading: Option<f64>,
    pub product: Name,
    pub tags: Vec<Name>,
    /// Nearby would list it: no offer, trip or hold has claimed it.
    pub free: bool,
    pub age_ms: u32,
}

/// A box of latitudes and longitudes in one market, its edges included. It never wraps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub market: Name,
    pub south_west: Point,
    pub north_east: Point,
}

/// One vehicle in a worker's answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spotted {
    pub id: DriverId,
    pub point: Point,
    pub heading: Heading,
    pub vehicle: Vehicle,
    pub free: bool,
    pub age_ms: u32,
}

/// Asks for the vehicles in a window whose ids come first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enumerate {
    pub window: Window,
    pub product: Option<ProductCode>,
    pub tags: TagSet,
    pub after: Option<DriverId>,
    /// At most [`SPOTTED_MAX`].
    pub limit: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enumerated {
    /// In order of id.
    pub vehicles: Vec<Spotted>,
    /// The worker left out drivers whose claims it does not know yet.
    pub partial: bool,
}

impl WorkerCall for Enumerate {
    const NAME: &'static str = "enumerate";
    type Answer = Enumerated;
}

/// Asks for enough of a window's vehicles to draw it, at a cost that hardly grows with the fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Glance {
    pub window: Window,
    /// Also name the vehicles, if there are no more than this.
    pub named_max: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Glimpse {
    /// Where vehicles are, and whether each is free.
    pub spots: Vec<(Point, bool)>,
    /// How many vehicles each spot stands for. At 1 none was passed over.
    pub stride: u32,
    pub named: Option<Vec<Spotted>>,
    /// As in [`Enumerated`].
    pub partial: bool,
}

impl WorkerCall for Glance {
    const NAME: &'static str = "glance";
    type Answer = Glimpse;
}
