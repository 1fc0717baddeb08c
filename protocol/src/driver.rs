//! What operators are told of one driver: `GET /v1/admin/drivers/{id}?market=`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId, Name, Timestamp,
    marketplace::ClaimState,
    ping::{Duty, Verdict},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DriverStatus {
    /// One sentence that says whether the car shows in nearby, and if not, why.
    pub summary: String,
    pub id: DriverId,
    pub market: Name,
    /// The worker that holds this driver, or would.
    pub owner: Name,
    /// Whether nearby lists the driver now.
    pub listed: bool,
    /// An operator keeps the driver out of nearby and dispatch.
    pub blocked: bool,
    /// `null` when the owner knows nothing of the driver.
    pub duty: Option<Duty>,
    pub last_fix: Option<FixStatus>,
    pub last_refusal: Option<RefusalStatus>,
    /// The offer or trip that keeps the driver out of nearby.
    pub claim: Option<ClaimState>,
    /// The hold or unlock that keeps a self-service vehicle out of nearby.
    pub reservation: Option<crate::hold::Reservation>,
    /// Trips that this driver has ended or left.
    pub trips: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FixStatus {
    pub lat: f64,
    pub lng: f64,
    pub heading: Option<f64>,
    pub at: Timestamp,
    pub age_ms: u64,
    /// Young enough for the product's `stale_after`.
    pub fresh: bool,
    pub product: Option<Name>,
    pub tags: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RefusalStatus {
    pub reason: Verdict,
    pub at: Timestamp,
    pub age_ms: u64,
}
