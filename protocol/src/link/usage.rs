//! What this process has used, for benchmarks and operators.

use std::{
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use rustix::time::{ClockId, clock_gettime};

use crate::admin::Usage;

/// Drawn at random, since every container has a process 1.
static PROCESS: LazyLock<u32> = LazyLock::new(|| RandomState::new().hash_one(()) as u32);

/// Resident memory is read from `/proc`, and is 0 where there is none.
pub fn usage() -> Usage {
    let cpu = clock_gettime(ClockId::ProcessCPUTime);
    let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = statm.split(' ').nth(1).and_then(|pages| pages.parse::<u64>().ok());
    Usage {
        process: *PROCESS,
        pid: std::process::id(),
        cpu_s: cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9,
        resident_bytes: pages.unwrap_or(0) * rustix::param::page_size() as u64,
    }
}
