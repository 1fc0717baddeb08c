//! What the store keeps of a ride. A record's `version` rises by at least one with each change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Actor, ClaimId, MOVES, Move, OfferId, Party, PaymentMethod, PaymentStatus, Profile, QuoteId,
    SELF_SERVICE_MOVES, TripId, TripStatus,
};
use crate::{
    DriverId, Name, Point, Span, Timestamp, fare::Tariff, id::RiderId,
    settings::marketplace::Dispatch,
};

/// A price that one rider may confirm once, with everything that it was worked out from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quote {
    pub id: QuoteId,
    pub rider: RiderId,
    pub pickup: Point,
    pub dropoff: Point,
    pub product: Name,
    pub tags: Vec<Name>,
    pub amount: u64,
    /// Holds the currency, the multiplier and the policy's version.
    pub tariff: Tariff,
    pub estimate_m: u32,
    pub estimate_s: u32,
    pub estimate_quality: EstimateQuality,
    /// `None` when no car is in reach.
    pub pickup_eta_s: Option<u32>,
    /// The rider unlocked the vehicle, ends the trip, and pays the meter and not `amount`.
    #[serde(default)]
    pub self_service: bool,
}

impl Quote {
    pub fn expires_at(&self) -> Timestamp {
        self.id.at()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EstimateQuality {
    Routed,
    Rough,
}

/// How long and how hard a trip looks for a driver. It is frozen when the trip is confirmed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patience {
    pub offer_ttl: Span,
    pub max_offers: u32,
    pub queue_for: Span,
}

impl Patience {
    /// The longest stay in `matching`.
    pub fn budget(self) -> Span {
        self.queue_for + self.offer_ttl * self.max_offers
    }
}

impl From<&Dispatch> for Patience {
    fn from(&Dispatch { offer_ttl, max_offers, queue_for, .. }: &Dispatch) -> Self {
        Self { offer_ttl, max_offers, queue_for }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trip {
    pub id: TripId,
    pub version: u64,
    pub status: TripStatus,
    pub rider: RiderId,
    /// As it was when the trip was confirmed.
    pub rider_profile: Option<Arc<Profile>>,
    /// From the accept on. It stays when the trip ends.
    pub driver: Option<DriverId>,
    /// As it was at the accept.
    pub driver_profile: Option<Arc<Profile>>,
    /// The pickup, the drop-off, the product and the price. A new drop-off keeps its tariff.
    pub quote: Arc<Quote>,
    pub payment_method: Option<PaymentMethod>,
    pub payment_status: PaymentStatus,
    pub patience: Patience,
    /// When it last entered `matching`.
    pub matching_since: Timestamp,
    /// Offers made since then. When the last that `patience` allows is lost, it is `unfulfilled`.
    pub offers_made: u32,
    /// The open offer.
    pub offer: Option<OfferId>,
    /// Everyone who has had an offer of it. Nobody gets a second.
    pub offered: Vec<DriverId>,
    /// The drivers who took it and then cancelled.
    pub quit: Vec<DriverId>,
    /// It is waiting for a car to become free.
    pub queued: bool,
    /// Seconds to the pickup, as the dispatcher last judged it.
    pub eta_s: Option<u32>,
    pub created_at: Timestamp,
    pub accepted_at: Option<Timestamp>,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// The fare of a completed trip.
    pub final_amount: Option<u64>,
    /// What the trail showed, if the fare was metered.
    pub metered_m: Option<u32>,
    pub cancellation: Option<Cancellation>,
}

impl Trip {
    /// When the store ends it as `unfulfilled`, if it is still `matching`.
    pub fn matching_deadline(&self) -> Timestamp {
        self.matching_since + self.patience.budget()
    }

    pub fn moves(&self) -> &'static [Move] {
        if self.quote.self_service { SELF_SERVICE_MOVES } else { MOVES }
    }

    pub fn may_become(&self, next: TripStatus, by: Party) -> bool {
        self.status.may_move(self.moves(), next, by)
    }

    /// A driver is never offered a trip twice, nor one that they ride in.
    pub fn may_go_to(&self, driver: &DriverId) -> bool {
        let had_it = self.offered.contains(driver) || self.quit.contains(driver);
        !had_it && driver.as_str() != self.rider.as_str()
    }

    pub fn is_visible_to(&self, actor: &Actor) -> bool {
        match actor {
            Actor::Rider(rider) => self.rider == *rider,
            Actor::Driver(driver) => self.driver.as_ref() == Some(driver),
            Actor::Ops(_) => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Cancellation {
    pub by: Party,
    pub at: Timestamp,
    pub reason: Option<String>,
    pub fee: u64,
}

/// One trip, put to one driver. While it is open, it follows the trip's drop-off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub id: OfferId,
    pub status: OfferStatus,
    pub trip: TripId,
    pub driver: DriverId,
    pub pickup: Point,
    pub dropoff: Point,
    pub eta_s: Option<u32>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OfferStatus {
    Open,
    Accepted,
    Declined,
    Expired,
    /// The trip was cancelled, or ops assigned it.
    Withdrawn,
}

/// Whether a driver is free. Their owner keeps a copy, and takes only later versions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DriverRecord {
    pub market: Name,
    pub id: DriverId,
    pub version: u64,
    /// Trips that this driver has ended or left.
    pub trips: u64,
    pub busy: Option<Busy>,
    /// When they last stopped being on a trip.
    pub idle_since: Option<Timestamp>,
}

impl DriverRecord {
    /// A driver of whom the store has no record: free, at version 0.
    pub fn unseen(market: Name, id: DriverId) -> Self {
        Self { market, id, version: 0, trips: 0, busy: None, idle_since: None }
    }
}

/// A driver's one open offer or active trip.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Busy {
    /// The claim that it was written under.
    pub claim: ClaimId,
    pub trip: TripId,
    /// The open offer. `None` once the driver is on the trip.
    pub offer: Option<OfferId>,
}

/// Something small that a market's dispatcher must find again after a crash.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub market: Name,
    pub name: Name,
    pub version: u64,
    /// The store does not read it. It outlives upgrades, so JSON suits it.
    pub value: String,
}
