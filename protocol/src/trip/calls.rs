//! The store's calls about trips. Each may be repeated: a repeat changes nothing more.
//!
//! Send one with `store.call(&call.scope(), &call)`. What is someone else's, or is not there, is
//! refused as `not_found`, and a full queue as `overloaded`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::*;
use crate::{
    DriverId, Name, Timestamp,
    id::{RiderId, Subject},
    link::Call,
    store::{Scope, StoreReply},
};

/// The most trips or events in one page.
pub const PAGE_MAX: u32 = 1000;
pub const CHECKPOINT_BYTES_MAX: usize = 1 << 20;

/// A call that knows which shard's writer answers it.
pub trait StoreCall: Call {
    fn scope(&self) -> Scope;
}

macro_rules! calls {
    ($($call:ident $name:literal -> $reply:ty, |$this:ident| $scope:expr;)*) => {$(
        impl Call for $call {
            const NAME: &'static str = $name;
            type Reply = StoreReply<$reply>;
        }

        impl StoreCall for $call {
            fn scope(&self) -> Scope {
                let $this = self;
                $scope
            }
        }
    )*};
}
pub(crate) use calls;

calls! {
    SaveQuote "save_quote" -> Arc<Quote>, |call| Scope::of(call.0.id.market());
    Confirm "confirm" -> Arc<Trip>, |call| Scope::of(call.quote.market());
    TakeStep "take_step" -> Arc<Trip>, |call| Scope::of(call.trip.market());
    Cancel "cancel" -> Arc<Trip>, |call| Scope::of(call.trip.market());
    ChangeDropoff "change_dropoff" -> Arc<Trip>, |call| Scope::of(call.trip.market());

    RaiseEpoch "raise_epoch" -> u64, |call| Scope::of(&call.market);
    WriteOffer "write_offer" -> Attempt, |call| Scope::of(call.trip.market());
    Assign "assign" -> Attempt, |call| Scope::of(call.trip.market());
    ResolveClaim "resolve_claim" -> Arc<DriverRecord>, |call| Scope::of(&call.market);
    Accept "accept" -> Answered, |call| Scope::of(call.offer.market());
    Decline "decline" -> Answered, |call| Scope::of(call.offer.market());
    MarkWaiting "mark_waiting" -> Vec<Arc<Trip>>, |call| Scope::of(&call.market);
    GiveUp "give_up" -> Arc<Trip>, |call| Scope::of(call.trip.market());
    SaveCheckpoint "save_checkpoint" -> u64, |call| Scope::of(&call.market);
    LoadCheckpoint "load_checkpoint" -> Option<Arc<Checkpoint>>, |call| Scope::of(&call.market);

    SaveProfile "save_profile" -> (), |call| home(&call.of);
    GetProfile "get_profile" -> Option<Arc<Profile>>, |call| home(&call.0);
    GetTrip "get_trip" -> Arc<Trip>, |call| Scope::of(call.trip.market());
    GetDriver "get_driver" -> DriverState, |call| Scope::of(&call.market);
    ListTrips "list_trips" -> TripPage, |call| call.watch.scope();
    ListEvents "list_events" -> Vec<Arc<Event>>, |call| Scope::of(&call.market);
    Follow "follow" -> Feed, |call| call.watch.scope();
    GroupByShard "group_by_shard" -> Vec<Vec<Name>>, |_call| Scope::Cluster;
}

fn home(person: &Person) -> Scope {
    match person {
        Person::Rider(_) => Scope::Cluster,
        Person::Driver(market, _) => Scope::of(market),
    }
}

/// Keeps a quote until it expires. The answer is the first that was saved under its id.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveQuote(pub Arc<Quote>);

/// Turns a quote into a trip in `matching`. The same key and body give that trip again, as it is
/// now. Refused with `key_reused`, `quote_expired`, `quote_used`, `rider_busy` or `no_capacity`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confirm {
    pub rider: RiderId,
    pub key: IdempotencyKey,
    pub quote: QuoteId,
    pub payment_method: Option<PaymentMethod>,
    /// A fresh id in the quote's market, for the trip if this call makes one.
    pub trip: TripId,
    pub patience: Patience,
    /// The most trips that the market may have in `matching`.
    pub queue_max: u32,
}

/// Moves a trip on, or finds that this step was its last. Refused with `illegal_transition`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeStep {
    pub trip: TripId,
    pub actor: Actor,
    pub step: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Arriving,
    Arrived,
    Start,
    Complete,
}

/// Ends a trip, or for its driver sends it back to `matching` unless its tariff says otherwise.
/// A driver who has left it is answered with the trip in `matching`, and never with their
/// successor. Refused with `illegal_transition`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cancel {
    pub trip: TripId,
    pub actor: Actor,
    pub reason: Option<String>,
}

/// Replaces an active trip's quote with one for the whole ride: the same pickup and product, and
/// the new drop-off. An open offer stays open, and shows the new one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChangeDropoff {
    pub trip: TripId,
    pub rider: RiderId,
    pub quote: QuoteId,
}

/// Has the market refuse claims and dispatchers of any earlier epoch. A new owner or dispatcher
/// sends it before it loads its copy. The answer is the minimum now, which may be higher.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RaiseEpoch {
    pub market: Name,
    pub epoch: u64,
}

/// A lease on a driver, granted by their owner.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub id: ClaimId,
    pub driver: DriverId,
    /// Of the owner's copy of the driver's record; 0 if there is none.
    pub driver_version: u64,
    /// Nothing is written under the claim from then on, and no offer outlives it.
    pub deadline: Timestamp,
    /// The ring's epoch when it was granted.
    pub epoch: u64,
}

/// Opens an offer, for the trip's `offer_ttl` by the store's clock.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WriteOffer {
    /// A fresh id in the trip's market.
    pub offer: OfferId,
    pub trip: TripId,
    pub trip_version: u64,
    pub claim: Claim,
    /// The dispatcher's epoch.
    pub epoch: u64,
    pub eta_s: Option<u32>,
}

/// Ops give a trip in `matching` to a driver, withdrawing its open offer. Refused with
/// `illegal_transition`, or as `invalid` if the driver is its rider.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assign {
    pub trip: TripId,
    pub operator: Subject,
    pub claim: Claim,
}

/// How a write under a claim went, and how things stand now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    /// Why nothing was written. `None` if this call or an earlier copy of it succeeded.
    pub unmet: Option<Unmet>,
    pub trip: Arc<Trip>,
    pub driver: Arc<DriverRecord>,
    /// What a [`WriteOffer`] wrote. On a repeat it may have ended since.
    pub offer: Option<Arc<Offer>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unmet {
    /// The claim or the dispatcher is from before this epoch.
    Epoch(u64),
    ClaimExpired,
    DriverBusy,
    /// The driver is free, at another version.
    DriverChanged,
    /// The trip is at another version, is not `matching`, or has an open offer.
    TripChanged,
    /// See [`Trip::may_go_to`].
    Excluded,
}

/// Settles a claim whose outcome the owner has not seen, at its deadline or before. After this
/// nothing more can be written under it, so the owner may act on the record that comes back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolveClaim {
    pub market: Name,
    pub claim: Claim,
}

/// Moves the offer, the trip and the driver together. It checks no epoch, so an offer outlives
/// its worker. Refused with `offer_gone`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Accept {
    pub offer: OfferId,
    pub driver: DriverId,
}

/// Refused with `offer_gone`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decline {
    pub offer: OfferId,
    pub driver: DriverId,
}

/// How things stand after a driver's answer. After a decline the trip is not theirs to see.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answered {
    pub trip: Arc<Trip>,
    pub offer: Arc<Offer>,
    pub driver: Arc<DriverRecord>,
}

/// Tells up to [`PAGE_MAX`] waiting riders how things stand. The answer has those of the trips
/// that are still `matching`. Each difference is a write, an event and a new version, so mark
/// only what a rider would notice. Refused as `conflict` for an old epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MarkWaiting {
    pub market: Name,
    pub epoch: u64,
    pub trips: Vec<Waiting>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiting {
    pub trip: TripId,
    pub queued: bool,
    pub eta_s: Option<u32>,
}

/// Ends a trip as `unfulfilled` if it is `matching` at this version with no open offer, and
/// either way answers with the trip. Refused as `conflict` for an old epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GiveUp {
    pub trip: TripId,
    pub trip_version: u64,
    pub epoch: u64,
}

/// Replaces version `replaces` of a checkpoint (0 if there is none), and answers with the new
/// version. Refused as `conflict` for another version or an old epoch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveCheckpoint {
    pub market: Name,
    pub name: Name,
    pub epoch: u64,
    pub replaces: u64,
    /// At most [`CHECKPOINT_BYTES_MAX`].
    pub value: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadCheckpoint {
    pub market: Name,
    pub name: Name,
}

/// Checks and keeps a profile. The store copies it onto that person's later trips.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveProfile {
    pub of: Person,
    pub profile: Arc<Profile>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetProfile(pub Person);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetTrip {
    pub trip: TripId,
    pub actor: Actor,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetDriver {
    pub market: Name,
    pub driver: DriverId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriverState {
    pub record: Arc<DriverRecord>,
    /// Their open offer.
    pub offer: Option<Arc<Offer>>,
    /// The trip that they are on.
    pub trip: Option<Arc<Trip>>,
    /// By the store's clock, which is the one that expires the offer.
    pub now: Timestamp,
}

/// The trips that `actor` may see, from the greatest id down, which is newest first. Pages of
/// several shards merge by id. A driver's are those of the market that `watch` names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListTrips {
    pub watch: Watch,
    pub actor: Actor,
    /// Only those that have not ended, or only those that have.
    pub active: Option<bool>,
    /// Only lesser ids than this, which may be of any market.
    pub before: Option<TripId>,
    /// From 1 to [`PAGE_MAX`].
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TripPage {
    pub trips: Vec<Arc<Trip>>,
    /// The `before` of the next page, if there are more.
    pub next: Option<TripId>,
}

/// A market's events after number `after`, in order. They are kept for good.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListEvents {
    pub market: Name,
    pub after: u64,
    /// From 1 to [`PAGE_MAX`].
    pub limit: u32,
}

/// Sorts markets into one group for each shard that has any, so that a follower needs one
/// [`Watch::ShardOf`] a group. Any store process answers, and a market never changes shard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupByShard(pub Vec<Name>);
