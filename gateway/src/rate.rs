//! How often each rider may ask.

use std::collections::HashMap;

use hexhail_protocol::{Code, Problem, Span, Timestamp, id::Subject, settings};

use crate::LimitsConfig;

/// Riders who have asked within the last few seconds.
const RIDERS_MAX: usize = 200_000;
const SWEEP_EVERY: Span = Span::from_secs(1);

#[derive(Clone, Copy)]
pub struct Rate {
    per_s: f64,
    burst: u32,
    /// What a refusal adds.
    note: &'static str,
}

impl Rate {
    /// Far above any person's pace. The store keeps each quote, and one rider must not fill it.
    pub const QUOTES: Self = Self { per_s: 100.0, burst: 1000, note: "for quotes" };

    pub fn searches(limits: &LimitsConfig) -> Self {
        let per_s = limits.searches_per_s.get();
        Self { per_s: per_s.into(), burst: per_s.saturating_mul(10), note: "limits.searches_per_s" }
    }

    pub fn nearby(rules: &settings::Nearby) -> Self {
        let note = "nearby.rider_per_s, nearby.rider_burst";
        Self { per_s: rules.rider_per_s, burst: rules.rider_burst, note }
    }
}

/// A token bucket for each rider. A full bucket is the same as none, so it is forgotten.
#[derive(Default)]
pub struct RiderRates {
    buckets: HashMap<Subject, Bucket>,
    swept_at: Timestamp,
}

struct Bucket {
    spent: f64,
    at: Timestamp,
}

impl Bucket {
    fn spent_by(&self, now: Timestamp, rate: Rate) -> f64 {
        (self.spent - now.since(self.at).secs() * rate.per_s).max(0.0)
    }
}

impl RiderRates {
    pub fn take(&mut self, rider: &Subject, rate: Rate, now: Timestamp) -> Result<(), Problem> {
        // Either way round, since the clock may be set back.
        if now.ms().abs_diff(self.swept_at.ms()) >= SWEEP_EVERY.ms() {
            self.buckets.retain(|_, bucket| bucket.spent_by(now, rate) > 0.0);
            self.swept_at = now;
        }
        if self.buckets.len() >= RIDERS_MAX && !self.buckets.contains_key(rider) {
            return Err(Code::Overloaded.because("too many riders are asking this gateway"));
        }
        let bucket = self.buckets.entry(rider.clone()).or_insert(Bucket { spent: 0.0, at: now });
        *bucket = Bucket { spent: bucket.spent_by(now, rate), at: now };
        if bucket.spent + 1.0 > f64::from(rate.burst) {
            let Rate { per_s, burst, note } = rate;
            return Err(Code::RateLimited.because(format!(
                "a rider may ask {per_s} times a second, in bursts of {burst} ({note})"
            )));
        }
        bucket.spent += 1.0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::tests::now;

    fn take(rates: &mut RiderRates, rider: &str, after_ms: u64) -> Result<(), Code> {
        let (rules, now) = (settings::Nearby::default(), now() + Span::from_ms(after_ms));
        rates
            .take(&rider.parse().unwrap(), Rate::nearby(&rules), now)
            .map_err(|problem| problem.code)
    }

    #[test]
    fn a_rider_gets_a_burst_and_then_the_rate() {
        let mut rates = RiderRates::default();
        let mut granted =
            |rider, ms| (0..99).filter(|_| take(&mut rates, rider, ms).is_ok()).count();
        assert_eq!([granted("a", 0), granted("b", 0), granted("a", 1000)], [20, 20, 5]);
    }

    #[test]
    fn memory_is_bounded_and_given_back() {
        let mut rates = RiderRates::default();
        (0..RIDERS_MAX).for_each(|rider| take(&mut rates, &rider.to_string(), 0).unwrap());
        assert_eq!(take(&mut rates, "late", 0), Err(Code::Overloaded));
        assert_eq!(take(&mut rates, "late", 1000), Ok(()));
        assert_eq!(rates.buckets.len(), 1);
    }
}
