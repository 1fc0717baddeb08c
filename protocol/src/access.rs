//! What operators have taken away, and the links that they hand to stock phone trackers.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DriverId, Name, Timestamp, auth::Role, id::Subject, link::Call, store::StoreReply};

/// `POST /v1/admin/revocations`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RevocationRequest {
    pub role: Role,
    pub sub: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Revocation {
    pub role: Role,
    pub sub: Subject,
    /// Whatever was issued up to this moment has ended.
    pub revoked_at: Timestamp,
}

/// The answer to `POST /v1/admin/drivers/{id}/block` and `/unblock`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct BlockStatus {
    pub id: DriverId,
    pub market: Name,
    pub blocked: bool,
}

/// `POST /v1/admin/drivers/{id}/link`: what the vehicle offers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkRequest {
    /// The market's first, unless given.
    pub product: Option<Name>,
    pub tags: Option<Vec<Name>>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TrackerLink {
    pub id: DriverId,
    pub market: Name,
    /// `/track/{secret}`, below the address at which phones reach a gateway.
    pub path: String,
}

/// Append only: the position is the binary form.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    /// Revoked: all that was issued to this caller.
    Tokens { role: Role, sub: Subject },
    /// Blocked.
    Driver { market: Name, id: DriverId },
}

/// The latest word on one target, as the cluster record keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restriction {
    /// Rises with each change to any target.
    pub version: u64,
    pub target: Target,
    /// `None` once a block is lifted.
    pub at: Option<Timestamp>,
}

/// Sets or lifts a restriction. It is answered with the version that has it, once that is durable
/// and the connected gateways have it, or have had a second to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restrict {
    pub target: Target,
    pub at: Option<Timestamp>,
}

impl Call for Restrict {
    const NAME: &'static str = "keeper.restrict";
    type Reply = StoreReply<u64>;
}

/// How far a gateway has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    /// Tells one gateway from another.
    pub reader: u64,
    /// A restored store counts its versions anew. `None` before the first answer.
    pub store: Option<u64>,
    pub version: u64,
}

/// The restrictions after a [`Bookmark`], oldest first.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub store: u64,
    /// They start from nothing, and replace all that the reader has.
    pub anew: bool,
    pub restrictions: Vec<Arc<Restriction>>,
    /// No more are waiting.
    pub last: bool,
}
