//! Whether a cluster keeps within its bounds: under more load than it can serve, and over time.

pub mod churn;
mod flood;
pub mod memory;
pub mod overload;
pub mod ride;

use std::path::Path;

use anyhow::Result;

use crate::cluster::{Cluster, Shape};

/// A store, a gateway and two workers, so that queries are merged. `sets` override `own`.
async fn start(exe: &Path, own: &[&str], sets: &[String]) -> Result<Cluster> {
    let settings = own.iter().map(|set| set.to_string()).chain(sets.iter().cloned()).collect();
    Cluster::start(exe, &Shape { workers: 2, settings, ..Shape::default() }).await
}
