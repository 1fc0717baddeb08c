//! The operators' JSON calls, under `/v1/admin`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, Timestamp, ring::Addr};

/// `GET /v1/admin/ring`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RingStatus {
    pub epoch: u64,
    /// Rises with every change to the ring's record.
    pub revision: u64,
    /// No change is waiting or under way.
    pub settled: bool,
    /// How far the change under way has come, from 0 to 1.
    pub progress: Option<f64>,
    pub workers: Vec<WorkerStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorkerStatus {
    pub name: Name,
    pub addr: Addr,
    pub state: WorkerState,
    pub weight: f64,
    /// Drivers with a fresh position.
    pub drivers: u64,
    /// It should have answered this call, and did not.
    pub silent: bool,
    pub usage: Option<Usage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WorkerState {
    Active,
    Standby,
    Draining,
    Dead,
}

/// What one process has used so far. Roles that share a process report the same `process`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    /// Tells processes apart, across machines and containers too.
    pub process: u32,
    pub pid: u32,
    pub cpu_s: f64,
    pub resident_bytes: u64,
}

/// `GET /v1/admin/usage`: this gateway, the store's keeper and each worker that answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterUsage {
    pub gateway: Usage,
    pub store: Option<Usage>,
    pub workers: Vec<Usage>,
}

/// `POST /v1/admin/ring/changes`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RingRequest {
    pub change: RingChange,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RingChange {
    Add { name: Name },
    Remove { name: Name },
    Resize { workers: u32 },
    Weight { name: Name, weight: f64 },
}

/// What a change moves. It is done once the ring is `settled` at `revision` or later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RingPlan {
    pub revision: u64,
    /// The workers that will be active.
    pub active: Vec<Name>,
    pub drivers: u64,
    pub moved: u64,
    pub moves: Vec<Move>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Move {
    pub from: Name,
    pub to: Name,
    pub drivers: u64,
}

/// `GET /v1/admin/ring/owner?driver=&market=`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Owner {
    pub worker: Name,
}

/// `GET /v1/admin/config`, and the answer to a `PUT` of new settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ClusterConfig {
    pub version: u64,
    pub applied_at: Timestamp,
    #[schema(value_type = Object)]
    pub settings: crate::settings::Settings,
}
