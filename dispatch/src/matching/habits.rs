//! What is remembered of each driver: how often they accept, and since when they have been idle.

use hexhail_protocol::{DriverId, Span, Timestamp};

use crate::recent::Recent;

const DRIVERS_MAX: usize = 400_000;
/// Longer waits count as this long, as does that of a driver who has had no offer.
pub const IDLE_MAX: Span = Span::from_secs(1800);
/// The weight of the latest answer.
const LEARNING: f64 = 0.2;
/// Declines fade, or a driver who is passed over for them could never make up for them.
const FORGIVE_S: f64 = 3600.0;

/// The default is a stranger, who is expected to accept. Drivers who always do are then equals,
/// however many trips each has had, and take turns.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habit {
    refusal: f64,
    answered_at: Timestamp,
    freed_at: Timestamp,
}

impl Habit {
    /// The chance that the driver does not accept an offer.
    pub fn refusal(&self, now: Timestamp) -> f64 {
        self.refusal * (-now.since(self.answered_at).secs() / FORGIVE_S).exp()
    }

    pub fn idle(&self, now: Timestamp) -> Span {
        now.since(self.freed_at).min(IDLE_MAX)
    }
}

#[derive(Debug)]
pub struct Habits(Recent<DriverId, Habit>);

impl Default for Habits {
    fn default() -> Self {
        Self(Recent::new(DRIVERS_MAX))
    }
}

impl Habits {
    pub fn of(&self, driver: &DriverId) -> Habit {
        self.0.get(driver).copied().unwrap_or_default()
    }

    pub fn freed(&mut self, driver: &DriverId, now: Timestamp) {
        self.0.insert(driver.clone(), Habit { freed_at: now, ..self.of(driver) }, 1);
    }

    pub fn answered(&mut self, driver: &DriverId, accepted: bool, now: Timestamp) {
        let habit = self.of(driver);
        let refusal = habit.refusal(now) * (1.0 - LEARNING) + if accepted { 0.0 } else { LEARNING };
        self.0.insert(driver.clone(), Habit { refusal, answered_at: now, ..habit }, 1);
    }
}
