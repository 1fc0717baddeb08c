//! A stretch of time between two instants, so that no zone or clock change comes into it.

use serde::{Deserialize, Serialize};

use crate::{Code, Problem, Span, Timestamp};

pub const BOOKING_LENGTH_MAX: Span = Span::from_secs(366 * 86_400);

/// Half-open: it holds `starts_at`, and not `ends_at`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Window {
    pub starts_at: Timestamp,
    pub ends_at: Timestamp,
}

impl Window {
    pub fn length(self) -> Span {
        self.ends_at.since(self.starts_at)
    }

    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.starts_at <= other.starts_at && other.ends_at <= self.ends_at
    }

    /// Two that only touch do not.
    pub fn overlaps(self, other: Self) -> bool {
        self.starts_at < other.ends_at && other.starts_at < self.ends_at
    }

    /// For the time that really passes, to the nearest minor unit, halves up.
    pub fn price(self, hourly_rate: u64) -> u64 {
        const HOUR_MS: u128 = 3_600_000;
        ((u128::from(hourly_rate) * u128::from(self.length().ms()) + HOUR_MS / 2) / HOUR_MS) as u64
    }

    /// The rule for a listing's window, which may have begun.
    pub fn check_open(self, now: Timestamp) -> Result<(), Problem> {
        let Self { starts_at, ends_at } = self;
        let cause = if ends_at <= starts_at {
            format!("must be after starts_at, which is {starts_at}")
        } else if ends_at <= now {
            format!("{ends_at} has passed")
        } else {
            return Ok(());
        };
        Err(Code::Invalid.because(format!("ends_at: {cause}")))
    }

    /// The rule for a span that is searched for or reserved.
    pub fn check_bookable(self, now: Timestamp) -> Result<(), Problem> {
        let detail = if self.starts_at <= now {
            format!("starts_at: {} has passed", self.starts_at)
        } else if self.length() > BOOKING_LENGTH_MAX {
            format!("ends_at: must be at most {BOOKING_LENGTH_MAX} after starts_at")
        } else {
            return self.check_open(now);
        };
        Err(Code::Invalid.because(detail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{booking::HOURLY_RATE_MAX, fare::AMOUNT_MAX};

    #[test]
    fn a_price_is_rounded_once_and_always_fits() {
        let lasting = |length| Window {
            starts_at: Timestamp::default(),
            ends_at: Timestamp::default() + length,
        };
        let minutes = |count: u64| lasting(Span::from_secs(60 * count));
        assert_eq!([20, 40, 90].map(|count| minutes(count).price(1000)), [333, 667, 1500]);
        assert_eq!(minutes(30).price(1), 1);
        assert!(lasting(BOOKING_LENGTH_MAX).price(HOURLY_RATE_MAX) <= AMOUNT_MAX);
    }
}
