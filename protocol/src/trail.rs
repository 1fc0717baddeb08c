//! Where a car went while it was on a trip. No other position is ever stored.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId, Name, Point, Problem, Timestamp,
    link::Call,
    marketplace::{OwnedCall, owned_calls},
    store::{Scope, StoreReply},
    trip::{StoreCall, TripId, calls},
    worker::WorkerCall,
};

/// Epoch milliseconds, then latitude and longitude as [`Point::e7`] gives them. It sorts by time,
/// and rests as a bare array to be small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Crumb(i64, i32, i32);

impl Crumb {
    pub fn new(at: Timestamp, point: Point) -> Self {
        let (lat, lng) = point.e7();
        Self(at.ms(), lat, lng)
    }

    pub fn at(self) -> Timestamp {
        Timestamp::from_ms(self.0)
    }

    pub fn fix(self) -> Option<TrailFix> {
        Some(TrailFix { at: self.at(), point: Point::from_e7(self.1, self.2).ok()? })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TrailFix {
    pub at: Timestamp,
    #[serde(flatten)]
    pub point: Point,
}

/// `GET /v1/admin/trips/{id}/trail`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TrailView {
    pub trip_id: TripId,
    /// Oldest first. Empty once `trails.retention` has passed.
    pub fixes: Vec<TrailFix>,
}

calls! {
    AppendTrails "append_trails" -> (), |call| Scope::of(&call.market);
    GetTrail "get_trail" -> Vec<Crumb>, |call| Scope::of(call.0.market());
}

owned_calls! {
    FlushTrail "flush_trail" -> (), |call| call.trip.market(), call.driver;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AppendTrails {
    pub market: Name,
    pub stretches: Vec<Stretch>,
}

/// Some of one driver's fixes on one trip.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub trip: TripId,
    pub driver: DriverId,
    pub crumbs: Vec<Crumb>,
}

/// Oldest first, each once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetTrail(pub TripId);

/// Has a driver's owner send the store what it has gathered of this trip.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlushTrail {
    pub trip: TripId,
    pub driver: DriverId,
}
