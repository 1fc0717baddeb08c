//! The kinds that follow from trips: payments, deliveries, trails, and the audit log.

use hexhail_protocol::{
    Name, Timestamp,
    oversight::{AuditEntry, DeadLetter},
    payment::{Payment, PaymentId, PaymentStatus},
    trail::Crumb,
    trip::TripId,
};
use serde::{Deserialize, Serialize};

use super::{Held, Stored, kinds::key};

impl Stored for Payment {
    key!(id: PaymentId; WhileLive; |payment| Some(&payment.market));

    fn is_live(&self) -> bool {
        self.owed.is_none() || self.due_at.is_some() || self.status == PaymentStatus::Failed
    }
}

/// Each of a market's events up to `seq` has been taken by the webhook, or is a dead letter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WebhookCursor {
    pub webhook: Name,
    pub market: Name,
    pub seq: u64,
}

impl Stored for WebhookCursor {
    key!(webhook: Name, market: Name; Always; |cursor| Some(&cursor.market));
}

impl Stored for DeadLetter {
    key!(webhook: Name, market: Name, seq: u64; Always; |letter| Some(&letter.market));
}

/// A trip's latest fixes, and how many chunks of earlier ones there are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    pub trip: TripId,
    pub chunks: u32,
    pub tail: Vec<Crumb>,
    /// The time of the latest fix, or of the accept.
    pub heard_at: Timestamp,
    /// The alert has been raised, and no fix has come since.
    pub silent: bool,
    pub ended_at: Option<Timestamp>,
}

impl Stored for Trail {
    key!(trip: TripId; WhileLive; |trail| Some(trail.trip.market()));

    fn is_live(&self) -> bool {
        self.ended_at.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrailChunk {
    pub trip: TripId,
    pub number: u32,
    pub crumbs: Vec<Crumb>,
}

impl Stored for TrailChunk {
    key!(trip: TripId, number: u32; Never; |chunk| Some(chunk.trip.market()));
}

impl Stored for AuditEntry {
    key!(id: Name; Never; |_| None);
}
