//! A gateway's calls to workers about quotes, offers, surge and zones.
//!
//! Send one with `router.ask_owner(call.market(), call.key(), &call)`. Each may be repeated. A
//! market that is not in the settings is refused as `not_found`, and while the store is down or a
//! new dispatcher cannot load, the answer is `unavailable`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    DriverId, Name, Point, Problem, Span, Timestamp,
    id::{RiderId, Subject},
    surge::{SurgeOverride, SurgeReport},
    trip::{Answered, OfferId, Quote, QuoteId, Trip, TripId},
    worker::WorkerCall,
};

/// A call that knows which worker answers it.
pub trait OwnedCall: WorkerCall {
    fn market(&self) -> &Name;
    /// The market's name for its dispatcher, or a driver's id for their owner.
    fn key(&self) -> &str;
}

macro_rules! owned_calls {
    ($($call:ident $name:literal -> $answer:ty, |$this:ident| $market:expr, $key:expr;)*) => {$(
        impl WorkerCall for $call {
            const NAME: &'static str = $name;
            type Answer = Result<$answer, Problem>;
        }

        impl OwnedCall for $call {
            #[allow(unused_variables, reason = "riders have no market")]
            fn market(&self) -> &Name {
                let $this = self;
                $market
            }

            fn key(&self) -> &str {
                let $this = self;
                $key.as_str()
            }
        }
    )*};
}
pub(crate) use owned_calls;

owned_calls! {
    MakeQuote "make_quote" -> Arc<Quote>, |call| call.id.market(), call.id.market();
    ControlSurge "control_surge" -> SurgeReport, |call| &call.market, call.market;
    ReadZones "read_zones" -> ZoneReport, |call| &call.market, call.market;

    AnswerOffer "answer_offer" -> Answered, |call| call.offer.market(), call.driver;
    AssignDriver "assign_driver" -> Arc<Trip>, |call| call.trip.market(), call.driver;
    ReadClaim "read_claim" -> DriverClaim, |call| &call.market, call.driver;
}

/// Prices a ride and saves the quote in the store. A new drop-off is quoted the same way, from
/// the trip's pickup. The caller checks the service area.
///
/// Refused as `invalid` for a tag or product that the market does not have, or a self-service
/// product, and as `unavailable` if there is no route and the settings forbid a rough quote.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MakeQuote {
    /// A fresh id in the pickup's market, made with the time `now + quote.ttl`.
    pub id: QuoteId,
    pub rider: RiderId,
    pub pickup: Point,
    pub dropoff: Point,
    /// The market's first that takes offers, unless given.
    pub product: Option<Name>,
    pub tags: Vec<Name>,
}

/// Answers with the surge as it is afterwards. A change is in the store by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ControlSurge {
    pub market: Name,
    pub order: SurgeOrder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SurgeOrder {
    Read,
    /// A multiplier of 1 with no `at` turns surge off. Refused as `invalid`.
    Override(SurgeOverride),
    ClearOverrides,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadZones {
    pub market: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ZoneReport {
    pub zones: Vec<ZoneLine>,
    /// The latest, oldest first.
    pub events: Vec<ZoneCrossing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ZoneLine {
    pub name: Name,
    /// Trips from here go to these drivers in turn.
    pub queue: bool,
    /// Who is inside, first come first.
    pub drivers: Vec<DriverId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ZoneCrossing {
    /// Counts from 1 in each market, with no gaps.
    pub seq: u64,
    pub at: Timestamp,
    #[serde(rename = "type")]
    pub kind: CrossingKind,
    pub zone: Name,
    pub driver_id: DriverId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CrossingKind {
    Enter,
    Exit,
}

/// A driver's accept or decline. The owner passes it to the store and takes the outcome at once,
/// so a driver who declined is listed again by the time they are told. Refused with `offer_gone`,
/// or as `not_found` if the offer is someone else's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnswerOffer {
    pub offer: OfferId,
    pub driver: DriverId,
    pub accept: bool,
}

/// Ops give a trip in `matching` to a driver, under a claim like any other. Refused with
/// `driver_busy` or `illegal_transition`, as `invalid` for the trip's rider or a self-service
/// vehicle, or as `not_found` for a driver who has no fresh position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AssignDriver {
    pub trip: TripId,
    pub driver: DriverId,
    pub operator: Subject,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadClaim {
    pub market: Name,
    pub driver: DriverId,
}

/// What a driver's owner knows of their trips.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct DriverClaim {
    /// Trips that this driver has ended or left.
    pub trips: u64,
    /// `None` while they are free.
    pub claim: Option<ClaimState>,
    pub reservation: Option<crate::hold::Reservation>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct ClaimState {
    pub stage: ClaimStage,
    pub trip_id: TripId,
    /// The open offer.
    pub offer_id: Option<OfferId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClaimStage {
    /// Nothing has been seen written under it yet.
    Leased,
    Offered,
    OnTrip,
}

/// Asks one worker about every market that it dispatches. Send it to each worker of the layout
/// with `cluster.call_worker`, so that a scrape costs one call a worker and not one a market.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadGauges;

impl WorkerCall for ReadGauges {
    const NAME: &'static str = "read_gauges";
    type Answer = Vec<MarketGauges>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MarketGauges {
    pub market: Name,
    /// Trips in `matching`, with an open offer or without.
    pub matching: u64,
    /// How long the oldest of them has been there.
    pub oldest_unmatched: Span,
    /// How long trips are being gathered into a batch.
    pub window: Span,
    /// The last round was matched greedily, because the dispatcher was overloaded.
    pub greedy: bool,
    pub surge_variance: f64,
    /// Travel times come from straight lines, because the routing server's last call failed.
    pub routing_fallback: bool,
    /// Since this worker became the market's dispatcher, like the next.
    pub offers_made: u64,
    /// Claims that were refused, or under which the store wrote nothing.
    pub claims_lost: u64,
}
