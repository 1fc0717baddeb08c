//! The calls behind holds and unlocks. Each may be repeated.
//!
//! A vehicle's owner decides who has it. A rider's owner puts that rider's wishes in order, and
//! passes them on.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::{HoldView, UnlockView};
use crate::{
    DriverId, Name, Point, Problem, Span, Timestamp,
    id::RiderId,
    link::Call,
    marketplace::{OwnedCall, owned_calls},
    ping::ProductCode,
    store::{Scope, StoreReply},
    trip::{
        Attempt, Claim, HoldId, IdempotencyKey, PaymentMethod, Quote, QuoteId, StoreCall, Trip,
        TripId, UnlockId, calls,
    },
    worker::WorkerCall,
};

/// Riders travel, so they are placed on the ring as if they all were of this one market.
pub static RIDERS: LazyLock<Name> = LazyLock::new(|| Name::known("riders"));

owned_calls! {
    PlaceHold "place_hold" -> HoldView, |call| &RIDERS, call.rider;
    ShowHold "show_hold" -> Option<HoldView>, |call| &RIDERS, call.0;
    EndHold "end_hold" -> (), |call| &RIDERS, call.0;
    BeginUnlock "begin_unlock" -> Pending, |call| &RIDERS, call.terms.rider;
    NoteRide "note_ride" -> (), |call| &RIDERS, call.rider;

    TakeVehicle "take_vehicle" -> Held, |call| call.id.market(), call.pick.vehicle;
    ReadVehicleHold "read_vehicle_hold" -> Option<Held>, |call| call.id.market(), call.vehicle;
    FreeVehicle "free_vehicle" -> (), |call| call.id.market(), call.vehicle;
    LockVehicle "lock_vehicle" -> Pending, |call| call.id.market(), call.pick.vehicle;
    CheckUnlock "check_unlock" -> Option<Span>, |call| call.0.id.market(), call.0.vehicle;
}

calls! {
    FindRide "find_ride" -> Option<Arc<Trip>>, |call| Scope::of(&call.market);
    StartRide "start_ride" -> Attempt, |call| Scope::of(call.trip.market());
}

macro_rules! worker_calls {
    ($($call:ident $name:literal -> $answer:ty;)*) => {$(
        impl WorkerCall for $call {
            const NAME: &'static str = $name;
            type Answer = $answer;
        }
    )*};
}

worker_calls! {
    Acknowledge "acknowledge" -> Result<Option<Arc<Trip>>, Problem>;
    TraceUnlock "trace_unlock" -> Result<Option<Pending>, Problem>;
    ListUnlocks "list_unlocks" -> Vec<UnlockView>;
    WatchUnlocks "watch_unlocks" -> (u64, Vec<UnlockView>);
    AuditHolds "audit_holds" -> Vec<bool>;
    ListParked "list_parked" -> Result<Vec<Parked>, Problem>;
}

/// A vehicle as a rider saw it. After its next trip it is another to them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pick {
    pub vehicle: DriverId,
    pub trips: u32,
}

/// Takes the vehicle, and only then lets go of the rider's earlier one. Refused with
/// `vehicle_unavailable`, `holds_disabled` or `hold_limit`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlaceHold {
    /// A fresh id in the vehicle's market.
    pub id: HoldId,
    pub rider: RiderId,
    pub pick: Pick,
    pub alias: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShowHold(pub RiderId);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndHold(pub RiderId);

/// What makes two unlocks the same request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub rider: RiderId,
    pub key: IdempotencyKey,
    /// Of the key and the body.
    pub digest: u64,
    pub payment_method: Option<PaymentMethod>,
}

impl Terms {
    /// The store keeps a key with its quote's id, so that id carries the digest.
    pub fn quote_id(&self, market: Name, expires_at: Timestamp) -> QuoteId {
        QuoteId::new(market, expires_at, self.digest.into())
    }

    pub fn made(&self, quote: &QuoteId) -> bool {
        *quote == self.quote_id(quote.market().clone(), quote.at())
    }
}

/// Asks a vehicle to unlock, or joins the unlock that waits on the same terms. Refused with
/// `vehicle_unavailable`, `hold_expired`, `rider_busy` or `key_reused`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BeginUnlock {
    /// A fresh id in the vehicle's market.
    pub id: UnlockId,
    pub terms: Terms,
    pub target: Target,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Target {
    Hold(HoldId),
    Vehicle(Pick),
}

/// An unlock that was waiting for its vehicle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    pub id: UnlockId,
    pub vehicle: DriverId,
    pub hold: Option<HoldId>,
    pub expires_at: Timestamp,
}

/// This unlock became a trip, which ends the hold that the rider had and renews their allowance.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NoteRide {
    pub rider: RiderId,
    pub unlock: UnlockId,
}

/// Holds a vehicle that is free, or that is this rider's already.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeVehicle {
    pub id: HoldId,
    pub rider: RiderId,
    pub pick: Pick,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub location: Point,
    pub expires_at: Timestamp,
    pub left: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadVehicleHold {
    pub id: HoldId,
    pub vehicle: DriverId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FreeVehicle {
    pub id: HoldId,
    pub vehicle: DriverId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockVehicle {
    pub id: UnlockId,
    pub terms: Terms,
    pub pick: Pick,
    /// The hold that the vehicle must be under.
    pub hold: Option<HoldId>,
}

/// Answers with the time that the vehicle has left, or `None` once it has acknowledged. A refusal
/// that is not passing is final: no trip can be written any more, though one may have been.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckUnlock(pub Pending);

/// Starts the trip. Send it to the owner of the id's slot. `None` means that the unlock is over,
/// as finally as for [`CheckUnlock`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Acknowledge {
    pub id: UnlockId,
    /// `None` for a fleet, which speaks for any vehicle of its market.
    pub by: Option<DriverId>,
}

/// Looks among one worker's unlocks for one on these terms.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TraceUnlock {
    pub market: Name,
    pub terms: Terms,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListUnlocks {
    pub market: Name,
    /// All of this worker's, unless given.
    pub vehicle: Option<DriverId>,
}

/// Waits up to `wait` for unlocks that are numbered above `after`. The answer has the next `after`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchUnlocks {
    pub after: u64,
    pub wait: Span,
}

/// Asks the riders' owner whether each still counts on that hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditHolds(pub Vec<(RiderId, HoldId)>);

/// One worker's fresh vehicles of these products that are on no trip.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListParked {
    pub market: Name,
    pub products: Vec<ProductCode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    pub pick: Pick,
    pub point: Point,
    pub product: ProductCode,
    pub reserved: bool,
}

/// The holds on one worker's vehicles, and how those since its start have ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HoldCounts {
    pub open: u64,
    pub ridden: u64,
    pub expired: u64,
    /// Given up, replaced, or lost with the rider's owner.
    pub released: u64,
}

/// The trip that these terms have started, if any. Otherwise refused as [`StartRide`] would be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindRide {
    pub market: Name,
    pub terms: Terms,
}

/// Writes a trip that is `in_progress` from the start. Refused with `key_reused` or `rider_busy`,
/// as `invalid` without a payment method that is needed, or as `conflict` if the claim has a flaw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartRide {
    pub trip: TripId,
    pub terms: Terms,
    pub quote: Arc<Quote>,
    pub claim: Claim,
}
