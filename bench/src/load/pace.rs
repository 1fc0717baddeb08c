//! Keeps a caller within one of the cluster's rate limits.

use std::time::Duration;

use hexhail_protocol::settings::Settings;
use tokio::time::Instant;

/// A token bucket of the cluster's, and the setting that fills it.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub setting: &'static str,
    pub per_s: f64,
    pub burst: u32,
}

impl Limit {
    pub fn of_a_driver(settings: &Settings) -> Self {
        let (per_s, burst) = (settings.location.pings_per_s, settings.location.ping_burst);
        Self { setting: "location.pings_per_s", per_s, burst }
    }

    pub fn of_a_rider(settings: &Settings) -> Self {
        let (per_s, burst) = (settings.nearby.rider_per_s, settings.nearby.rider_burst);
        Self { setting: "nearby.rider_per_s", per_s, burst }
    }

    /// Refuses a `rate` that this many callers cannot keep up for `duration`.
    pub fn admit(
        self,
        rate: f64,
        callers: u32,
        duration: Duration,
        flag: &str,
    ) -> anyhow::Result<()> {
        let Self { setting, per_s, burst } = self;
        let each = rate / f64::from(callers);
        anyhow::ensure!(
            (each - per_s) * duration.as_secs_f64() <= f64::from(burst.saturating_sub(3)),
            "--rate {rate} is {each:.1} a second for each caller, and the cluster allows {per_s}: \
             raise {setting} to {}, or {flag} to {}",
            each.ceil(),
            (rate / per_s).ceil(),
        );
        Ok(())
    }
}

/// Our copy of one caller's bucket, always a little emptier than the cluster's.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    interval: Duration,
    /// How far ahead of the steady rate a burst may run.
    lead: Duration,
    full_at: Instant,
}

impl Pace {
    pub fn new(limit: Limit, now: Instant) -> Self {
        // The cluster counts in whole milliseconds, and a ping may be late and the next one not:
        // one token is kept back for that, or where there is none to keep, some time.
        let slack = Duration::from_millis(if limit.burst > 1 { 0 } else { 20 });
        let interval = Duration::from_secs_f64(1.0 / limit.per_s) + slack;
        Self { interval, lead: interval * limit.burst.saturating_sub(2), full_at: now }
    }

    /// How long the next call must wait.
    pub fn wait(&self, now: Instant) -> Duration {
        self.full_at.saturating_duration_since(now).saturating_sub(self.lead)
    }

    /// Call this when the answer has come, which is after the cluster took its token.
    pub fn spend(&mut self, now: Instant) {
        self.full_at = self.full_at.max(now) + self.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paced_caller_uses_nearly_all_of_the_limit_and_no_more() {
        let start = Instant::now();
        let (mut pace, mut now) =
            (Pace::new(Limit::of_a_driver(&Settings::default()), start), start);
        for calls in 1..=100 {
            now += pace.wait(now);
            pace.spend(now);
            assert!(f64::from(calls) <= 10.0 + 2.0 * (now - start).as_secs_f64());
        }
        assert_eq!(now - start, Duration::from_millis(45_500));
    }

    #[test]
    fn a_rate_beyond_the_limit_names_the_setting_and_its_value() {
        let admit = |rate| {
            Limit::of_a_driver(&Settings::default()).admit(rate, 100, Duration::from_secs(10), "-d")
        };
        assert!(admit(200.0).is_ok());
        let refusal = admit(5000.0).unwrap_err().to_string();
        assert!(refusal.ends_with("raise location.pings_per_s to 50, or -d to 2500"), "{refusal}");
    }
}
