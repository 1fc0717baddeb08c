//! What the clients share: the clock, the history, and how they call.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use hexhail_client::{Client, Error};
use hexhail_protocol::{Code, Point, auth::TokenRequest, trip::PaymentMethod};
use parking_lot::{Mutex, MutexGuard};
use rand::RngExt;
use tokio::time::{Instant, sleep};

use super::history::{History, Moment, Promise, Shown};
use crate::fleet::Random;

const RETRY_AFTER: Duration = Duration::from_millis(100);
/// Every car is in reach of every rider.
const TOWN_RADIUS_M: f64 = 1500.0;

pub struct Crowd {
    pub ops: Client,
    /// The same, with a longer timeout, for setting up and reading back.
    pub patient: Client,
    pub centre: Point,
    began: Instant,
    history: Mutex<History>,
    closed: AtomicBool,
}

impl Crowd {
    pub fn new(ops: Client, patient: Client, centre: Point) -> Self {
        let (history, closed) = Default::default();
        Self { ops, patient, centre, began: Instant::now(), history, closed }
    }

    pub fn now(&self) -> Moment {
        self.began.elapsed()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn count(&self, what: &str) -> u64 {
        self.history().counts.get(what).copied().unwrap_or(0)
    }

    pub fn tally(&self, what: &'static str) {
        *self.history().counts.entry(what).or_default() += 1;
    }

    /// Riders finish what they have begun, and go home.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    pub fn is_open(&self) -> bool {
        !self.closed.load(Relaxed)
    }

    /// A caller with the short timeout.
    pub async fn caller(&self, request: &TokenRequest) -> Result<Client, Error> {
        Ok(self.ops.with_token(&self.patient.issue_token(request).await?))
    }

    pub fn place(&self, random: &mut Random) -> Point {
        let out_m = random.random::<f64>().sqrt() * TOWN_RADIUS_M;
        self.centre.travel(random.random_range(0.0..360.0), out_m)
    }

    /// Repeats a call until it is answered, so that no outcome stays unknown. The run's own
    /// deadlines bound that. A refusal that is not among the `fair` ones is a breach.
    pub async fn ask<T, F: Future<Output = Result<T, Error>>>(
        &self,
        what: &str,
        fair: &[Code],
        call: impl Fn() -> F,
    ) -> Option<T> {
        loop {
            match call().await {
                Ok(answer) => return Some(answer),
                Err(error) if error.is_passing() => self.tally("calls that outlasted the timeout"),
                Err(error) if error.code().is_some_and(|code| fair.contains(&code)) => return None,
                Err(error) => {
                    let detail = format!("{what}, at {:?}: {error:?}", self.now());
                    self.history().breach(Promise::RefusedOnlyWithCause, detail);
                    return None;
                }
            }
            sleep(RETRY_AFTER).await;
        }
    }

    /// As [`Self::ask`], and keeps the answer.
    pub async fn see<T: Shown, F: Future<Output = Result<T, Error>>>(
        &self,
        what: &str,
        fair: &[Code],
        call: impl Fn() -> F,
    ) -> Option<T> {
        let asked = self.now();
        let shown = self.ask(what, fair, call).await?;
        self.history().see(&shown, asked, self.now());
        Some(shown)
    }
}

/// One that the stand-in for Stripe takes, or declines.
pub fn card(good: bool) -> PaymentMethod {
    if good { "pm_good" } else { "pm_declined" }.parse().expect("it is a method")
}

/// Up to `ms_max`, so that calls fall across each other.
pub fn a_while(random: &mut Random, ms_max: u64) -> Duration {
    Duration::from_millis(random.random_range(0..=ms_max))
}
