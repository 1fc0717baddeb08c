//! Self-service vehicles: holding one for the walk, and unlocking it.

mod calls;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::calls::*;
use crate::{
    DriverId, Point, Timestamp,
    id::RiderId,
    ring::{SLOTS, Slot},
    trip::{HoldId, PaymentMethod, TripId, UnlockId},
};

/// `POST /v1/holds`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct HoldRequest {
    /// From this rider's nearby, or from the GBFS feed.
    pub vehicle_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct HoldView {
    pub id: HoldId,
    /// As the rider gave it.
    pub vehicle_id: String,
    /// Where to walk to, since nearby no longer lists the vehicle.
    pub location: Point,
    pub expires_at: Timestamp,
    /// Count down from this, since a phone's clock may be wrong.
    pub expires_in_ms: u64,
}

/// `POST /v1/trips/unlock`, with either of the two ids.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UnlockRequest {
    pub hold_id: Option<String>,
    /// From this rider's nearby, or from the GBFS feed.
    pub vehicle_id: Option<String>,
    pub payment_method: Option<PaymentMethod>,
}

impl UnlockRequest {
    pub fn of_hold(hold: &HoldId) -> Self {
        Self { hold_id: Some(hold.to_string()), ..Self::default() }
    }

    pub fn of_vehicle(vehicle_id: &str) -> Self {
        Self { vehicle_id: Some(vehicle_id.into()), ..Self::default() }
    }
}

/// An unlock that waits for its vehicle. Vehicles read its binary form, so its fields must never
/// change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UnlockView {
    pub id: UnlockId,
    pub vehicle_id: DriverId,
    pub expires_at: Timestamp,
    pub expires_in_ms: u64,
}

/// `GET /v1/drivers/me/unlocks`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UnlockList {
    /// Oldest first. A vehicle has at most one.
    pub unlocks: Vec<UnlockView>,
}

/// `POST /v1/unlocks/{id}/ack`: the trip is committed, and the lock may open.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Unlocked {
    pub id: UnlockId,
    pub trip_id: TripId,
}

/// The hold or unlock that keeps a vehicle for one rider, as ops see it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub rider_id: RiderId,
    pub until: Timestamp,
    /// The vehicle has been asked to unlock.
    pub unlocking: bool,
}

const SLOT_BITS: u128 = SLOTS as u128 - 1;

/// The id ends in the vehicle's slot, so that a fleet's acknowledgement finds the owner. That is a
/// lasting trait of the vehicle, so no rider may see it. The rest is the id of the trip to come.
impl UnlockId {
    pub fn on(&self, vehicle: &DriverId) -> Self {
        let slot = Slot::of(vehicle.as_str()).index() as u128;
        Self::new(self.market().clone(), self.at(), self.token() & !SLOT_BITS | slot)
    }

    pub fn slot(&self) -> Slot {
        Slot::at((self.token() & SLOT_BITS) as usize)
    }

    pub fn trip(&self) -> TripId {
        TripId::new(self.market().clone(), self.at(), self.token() & !SLOT_BITS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Name;

    #[test]
    fn an_unlock_finds_its_vehicle_and_its_trip_shows_nothing_of_that() {
        let drawn = UnlockId::new(Name::known("m"), Timestamp::from_ms(7), u128::MAX);
        let [a, b] = ["bike-a", "bike-b"].map(|id| drawn.on(&id.parse().unwrap()));
        assert_eq!([a.slot(), b.slot()], [Slot::of("bike-a"), Slot::of("bike-b")]);
        assert_ne!(a, b);
        assert_eq!(a.trip(), b.trip());
    }
}
