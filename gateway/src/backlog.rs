//! Refuses batches of queries by how far behind the cluster is.
//!
//! A bound on their number is right for only one speed of machine. On a slower one, every query
//! waits out its deadline, and the workers answer only those whose callers have gone.

use std::{collections::BTreeMap, time::Duration};

use hexhail_protocol::{Code, Problem};
use parking_lot::Mutex;
use tokio::time::Instant;

/// So few are slow because a worker is, and refusing more would not help.
const ALWAYS_ADMITTED: usize = 16;

/// When each batch that is under way began, oldest first.
#[derive(Default)]
pub struct Backlog(Mutex<BTreeMap<u64, Instant>>);

/// In the backlog, until this is dropped.
pub struct Place<'a>(&'a Backlog, u64);

impl Backlog {
    pub fn join(&self, now: Instant, wait_max: Duration) -> Result<Place<'_>, Problem> {
        let mut began = self.0.lock();
        let is_behind = began.values().next().is_some_and(|oldest| now - *oldest > wait_max);
        if is_behind && began.len() >= ALWAYS_ADMITTED {
            return Err(Code::Overloaded.because("nearby queries are waiting too long"));
        }
        let number = began.keys().next_back().map_or(0, |last| last + 1);
        began.insert(number, now);
        Ok(Place(self, number))
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_that_has_waited_too_long_keeps_others_out() {
        let (backlog, start) = (Backlog::default(), Instant::now());
        let join = |ms| backlog.join(start + Duration::from_millis(ms), Duration::from_millis(100));
        let oldest = join(0).unwrap();
        let mut crowd: Vec<_> = (0..1000).map(|_| join(100).unwrap()).collect();
        assert!(join(101).is_err());
        drop(oldest);
        assert!(join(101).is_ok() && join(201).is_err());
        crowd.truncate(ALWAYS_ADMITTED - 1);
        assert!(join(9000).is_ok());
    }
}
