//! What ops look after: undelivered events, the record of their own actions, and demand.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Name, Timestamp,
    id::Subject,
    link::Call,
    store::{Scope, StoreReply},
    trip::{Event, StoreCall, calls},
};

/// An event that a webhook never took.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeadLetter {
    pub webhook: Name,
    pub market: Name,
    pub seq: u64,
    pub event: Event,
    /// When the last try failed, and why.
    pub at: Timestamp,
    pub cause: String,
    /// It is being sent again, and will leave the list once it is taken.
    pub replaying: bool,
}

/// `GET /v1/admin/dead-letters`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DeadLetterList {
    pub dead_letters: Vec<DeadLetter>,
    pub next_cursor: Option<String>,
}

/// Picks among a market's dead letters: all of them, unless narrowed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LetterChoice {
    pub webhook: Option<Name>,
    pub seq: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LetterCount {
    pub count: u64,
}

/// One call by ops.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    /// Sorts by time.
    pub id: Name,
    pub at: Timestamp,
    pub operator: Subject,
    pub method: String,
    pub path: String,
    pub query: Option<String>,
    /// The `reason` parameter, decoded.
    pub reason: Option<String>,
    /// The start of the request's body.
    pub body: Option<String>,
    /// `null` until the call has been answered, and for good if its caller or gateway went away.
    pub status: Option<u16>,
}

/// `GET /v1/admin/audit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct AuditList {
    /// Newest first.
    pub entries: Vec<AuditEntry>,
    pub next_cursor: Option<String>,
}

/// `GET /v1/admin/demand`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Demand {
    /// By hour, then by cell.
    pub rows: Vec<DemandRow>,
}

/// The trips that were requested in one hour, from one H3 cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct DemandRow {
    pub hour: Timestamp,
    pub cell: String,
    pub requested: u64,
    pub completed: u64,
    pub cancelled: u64,
    pub unfulfilled: u64,
}

/// What waits in one market, for `/metrics`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    pub payments_due: u64,
    pub payments_failed: u64,
    pub events_undelivered: u64,
    pub dead_letters: u64,
    pub silent_cars: u64,
}

calls! {
    ListLetters "list_letters" -> Vec<Arc<DeadLetter>>, |call| Scope::of(&call.market);
    SortLetters "sort_letters" -> LetterCount, |call| Scope::of(&call.market);
    SaveAudit "save_audit" -> (), |_call| Scope::Cluster;
    ListAudit "list_audit" -> Vec<Arc<AuditEntry>>, |_call| Scope::Cluster;
    ReadBacklog "read_backlog" -> Vec<(Name, Backlog)>, |call| Scope::of(&call.0);
}

/// In order of webhook, then of event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListLetters {
    pub market: Name,
    pub after: Option<(Name, u64)>,
    pub limit: u32,
}

/// Has dead letters sent again, or else deletes them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SortLetters {
    pub market: Name,
    pub choice: LetterChoice,
    pub replay: bool,
}

/// Adds an entry, or completes it. One that has its status never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SaveAudit(pub AuditEntry);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListAudit {
    pub before: Option<Name>,
    pub limit: u32,
}

/// Of every market in the same shard as this one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadBacklog(pub Name);
