//! The resident memory of a cluster on this machine. Linux tells it, so a busy cluster need not.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hexhail_client::Client;

/// By process: `gateway`, `store`, `worker 1`, ...
pub type Mebibytes = BTreeMap<String, f64>;

pub struct Memory {
    pids: Vec<(String, u32)>,
}

impl Memory {
    pub async fn of(ops: &Client) -> Result<Self> {
        let usage = ops.usage().await?;
        let store = usage.store.context("the store did not give its usage")?;
        let mut pids = vec![("gateway".into(), usage.gateway.pid), ("store".into(), store.pid)];
        pids.extend(usage.workers.iter().zip(1..).map(|(it, n)| (format!("worker {n}"), it.pid)));
        Ok(Self { pids })
    }

    pub fn now(&self) -> Result<Mebibytes> {
        self.read("VmRSS:")
    }

    /// The most that each has ever had, however briefly.
    pub fn peak(&self) -> Result<Mebibytes> {
        self.read("VmHWM:")
    }

    fn read(&self, field: &str) -> Result<Mebibytes> {
        let kibibytes = |pid| -> Option<f64> {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.split_once(field)?.1.split_whitespace().next()?.parse().ok()
        };
        let each = self.pids.iter().map(|(name, pid)| {
            let missing = || format!("/proc does not give the memory of {name}: has it ended?");
            Ok((name.clone(), kibibytes(pid).with_context(missing)? / 1024.0))
        });
        each.collect()
    }
}
