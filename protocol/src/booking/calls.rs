//! The store's calls about listings and bookings. Each may be repeated: a repeat changes nothing
//! more. What is someone else's, or is not there, is refused as `not_found`.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::*;
use crate::{
    DriverId, Name, Point, Problem, Span,
    fare::Currency,
    id::RiderId,
    link::Call,
    store::{Scope, StoreReply},
    trip::{Actor, IdempotencyKey, PaymentMethod, StoreCall, Watch, calls},
};

calls! {
    Publish "publish" -> Vec<Arc<Listing>>, |call| Scope::of(call.first.market());
    GetListing "get_listing" -> Arc<Listing>, |call| Scope::of(call.listing.market());
    EditListing "edit_listing" -> Arc<Listing>, |call| Scope::of(call.listing.market());
    DeleteListing "delete_listing" -> (), |call| Scope::of(call.listing.market());
    ListListings "list_listings" -> Vec<Arc<Listing>>, |call| Scope::of(&call.market);
    SearchListings "search_listings" -> Vec<Result<Finds, Problem>>, |call| Scope::of(&call.market);

    Reserve "reserve" -> Arc<Booking>, |call| Scope::of(call.request.listing_id.market());
    MoveBooking "move_booking" -> Arc<Booking>, |call| Scope::of(call.booking.market());
    GetBooking "get_booking" -> Arc<Booking>, |call| Scope::of(call.booking.market());
    ListBookings "list_bookings" -> Vec<Arc<Booking>>, |call| call.watch.scope();
}

/// Lists all of `drafts` or none. The caller has checked their kinds and their market.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub provider: DriverId,
    pub key: Option<IdempotencyKey>,
    /// A fresh id in the provider's market. The rest count up from it.
    pub first: ListingId,
    pub currency: Currency,
    pub drafts: Vec<ListingRequest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetListing {
    pub listing: ListingId,
    pub actor: Actor,
}

/// It changes no booking that has been made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EditListing {
    pub listing: ListingId,
    pub actor: Actor,
    pub patch: ListingPatch,
}

/// It changes no booking that has been made.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteListing {
    pub listing: ListingId,
    pub actor: Actor,
}

/// A provider's listings from the greatest id down, with one more than `limit` if there are more.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListListings {
    pub market: Name,
    pub provider: DriverId,
    pub before: Option<ListingId>,
    pub limit: u32,
}

/// Many searches, each with its own outcome. They see every write that has been acknowledged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchListings {
    pub market: Name,
    /// What a search that names no kind looks for.
    pub kinds: Vec<Name>,
    pub searches: Vec<ListingSearch>,
}

/// A checked search.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListingSearch {
    pub centre: Point,
    /// Inclusive.
    pub radius_mm: u32,
    pub span: Window,
    pub kind: Option<Name>,
    pub after: Option<Rank>,
    pub limit: u16,
}

/// The order of a search's answer, and so its cursor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    pub distance_mm: u32,
    /// Of the listing's id.
    pub token: u128,
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:x}", self.distance_mm, self.token)
    }
}

impl FromStr for Rank {
    type Err = &'static str;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(mm, token): (&str, &str)| {
            Some(Self {
                distance_mm: mm.parse().ok()?,
                token: u128::from_str_radix(token, 16).ok()?,
            })
        };
        text.split_once('-').and_then(read).ok_or("this is not the next_cursor of a search")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finds {
    /// Nearest first, each with its provider's id, which is not for riders.
    pub found: Vec<(DriverId, FoundListing)>,
    /// The `after` of the next page, if there are more.
    pub next: Option<Rank>,
}

/// Holds a span for a rider. The same key and body give that booking again, as it is now. Refused
/// with `slot_taken` or `key_reused`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reserve {
    pub rider: RiderId,
    pub key: IdempotencyKey,
    pub request: BookingRequest,
    /// A fresh id in the listing's market, for the booking if this call makes one.
    pub booking: BookingId,
    pub hold_ttl: Span,
    pub max_unanswered: u32,
    /// Why the listing takes no new booking, if the caller knows a reason. A retry still succeeds.
    pub barred: Option<Problem>,
}

/// Moves a booking on, or finds that this move was its last. Refused with `illegal_transition`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveBooking {
    pub booking: BookingId,
    pub actor: Actor,
    pub step: BookingStep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BookingStep {
    /// A method given here replaces the one that was reserved with.
    Confirm {
        respond_within: Span,
        payment_method: Option<PaymentMethod>,
    },
    Accept {
        buffer: Span,
    },
    Reject,
    Cancel {
        reason: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetBooking {
    pub booking: BookingId,
    pub actor: Actor,
}

/// The bookings that `actor` may see, from the greatest id down, with one more than `limit` if
/// there are more. A provider's are those of the market that `watch` names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListBookings {
    pub watch: Watch,
    pub actor: Actor,
    /// Only those that have not ended, or only those that have.
    pub active: Option<bool>,
    /// Only lesser ids than this, which may be of any market.
    pub before: Option<BookingId>,
    pub limit: u32,
}
