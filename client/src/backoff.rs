//! How long to wait before trying again.

use std::{ops::RangeInclusive, time::Duration};

/// Doubling waits, each drawn at random, so that a gateway's clients do not all return together.
pub(crate) struct Backoff {
    ceiling: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn new(ceilings: RangeInclusive<Duration>) -> Self {
        Self { ceiling: *ceilings.start(), longest: *ceilings.end() }
    }

    /// Between tries of a call that somebody waits for.
    pub fn for_calls() -> Self {
        Self::new(Duration::from_millis(50)..=Duration::from_secs(1))
    }

    pub fn next(&mut self) -> Duration {
        let wait = self.ceiling.mul_f64(rand::random_range(0.25..1.0));
        self.ceiling = (self.ceiling * 2).min(self.longest);
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_start_short_grow_to_their_bound_and_differ() {
        let longest = Duration::from_secs(4);
        let mut backoff = Backoff::new(longest / 80..=longest);
        let waits: Vec<_> = (0..100).map(|_| backoff.next()).collect();
        assert!(waits[0] <= longest / 80);
        assert!(waits[10..].iter().all(|wait| (longest / 4..=longest).contains(wait)));
        assert!(waits[10..].iter().any(|wait| *wait != waits[10]));
    }
}
