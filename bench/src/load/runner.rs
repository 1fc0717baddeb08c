//! Times any kind of call, flat out or at a given rate.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{Latencies, Limit, Outcome, Pace};

/// How long after the end an open-loop run may still catch up. What is left then is an error.
const GRACE: Duration = Duration::from_secs(2);

/// A phone, a rider, or a fleet's batch of drivers: whatever makes one call at a time.
pub trait Caller: Send + 'static {
    /// The operations in each of its calls.
    fn ops(&self) -> u64 {
        1
    }

    /// Makes one call. `turn` counts the calls of its lane. Returns whether it waited for the
    /// cluster's answer, so that its time is a latency.
    fn call(&mut self, turn: u64, outcome: &mut Outcome) -> impl Future<Output = bool> + Send;

    /// Accounts for the calls that did not wait.
    fn finish(&mut self, _outcome: &mut Outcome) -> impl Future<Output = ()> + Send {
        async {}
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub duration: Duration,
    /// Operations a second, whatever the cluster does. Without it, each call follows the last.
    pub rate: Option<f64>,
    /// Calls in flight.
    pub lanes: usize,
    /// What each caller must keep within.
    pub limit: Option<Limit>,
}

#[derive(Debug, Default)]
pub struct Timing {
    pub outcome: Outcome,
    pub latencies: Latencies,
    pub elapsed: Duration,
    /// Callers waited for the limit, so the run measured that and not the cluster.
    pub held_back: bool,
}

pub async fn run<C: Caller>(callers: Vec<C>, schedule: Schedule) -> Timing {
    let all_ops: u64 = callers.iter().map(Caller::ops).sum();
    let mut lanes: Vec<Vec<C>> = (0..schedule.lanes.min(callers.len())).map(|_| vec![]).collect();
    for (lane, caller) in (0..lanes.len()).cycle().zip(callers) {
        lanes[lane].push(caller);
    }
    let (timing, start) = (Arc::new(Mutex::new(Timing::default())), Instant::now());
    let (mut tasks, mut ops_ahead) = (JoinSet::new(), 0);
    for callers in lanes {
        let share = callers.iter().map(Caller::ops).sum::<u64>() as f64 / all_ops as f64;
        // Lanes start one call apart, so that the load is even.
        let beat =
            schedule.rate.map(|rate| Beat { first_s: ops_ahead as f64 / rate, rate: rate * share });
        ops_ahead += callers[0].ops();
        tasks.spawn(run_lane(callers, schedule, beat, start, Arc::clone(&timing)));
    }
    // Closing a connection is work for the cluster, so all stay open until every lane is done.
    let _callers = tasks.join_all().await;
    let mut timing = std::mem::take(&mut *timing.lock().expect("no lane panicked"));
    timing.elapsed = timing.elapsed.max(schedule.duration);
    timing
}

/// When one lane's operations are due.
#[derive(Clone, Copy)]
struct Beat {
    first_s: f64,
    rate: f64,
}

async fn run_lane<C: Caller>(
    mut callers: Vec<C>,
    Schedule { duration, limit, .. }: Schedule,
    beat: Option<Beat>,
    start: Instant,
    timing: Arc<Mutex<Timing>>,
) -> Vec<C> {
    let mut pace = limit.map(|limit| Pace::new(limit, start));
    // Each driver was loaded with one ping.
    pace.iter_mut().for_each(|pace| pace.spend(start));
    let mut paces = vec![pace; callers.len()];
    let (mut outcome, mut sent, mut held_back) = (Outcome::default(), 0, false);
    for (turn, index) in (0..).zip((0..callers.len()).cycle()) {
        let (caller, pace) = (&mut callers[index], &mut paces[index]);
        let due = match beat {
            None => None,
            Some(Beat { first_s, rate }) => {
                let due_s = first_s + sent as f64 / rate;
                let left_s = duration.as_secs_f64() - due_s;
                if left_s <= 1e-9 {
                    break;
                } else if start.elapsed() > duration + GRACE {
                    outcome.fail("never_sent", (left_s * rate).ceil() as u64);
                    break;
                }
                Some(start + Duration::from_secs_f64(due_s))
            }
        };
        if let Some(due) = due.filter(|due| *due > Instant::now()) {
            sleep_until(due).await;
        }
        let wait = pace.map_or(Duration::ZERO, |pace| pace.wait(Instant::now()));
        held_back |= !wait.is_zero();
        if due.is_none() && start.elapsed() + wait >= duration {
            break;
        } else if !wait.is_zero() {
            sleep(wait).await;
        }
        let began = due.unwrap_or_else(Instant::now);
        let answered = caller.call(turn, &mut outcome).await;
        let now = Instant::now();
        pace.iter_mut().for_each(|pace| pace.spend(now));
        sent += caller.ops();
        if answered {
            timing.lock().expect("no lane panicked").latencies.record(now - began, caller.ops());
        }
    }
    for caller in &mut callers {
        caller.finish(&mut outcome).await;
    }
    let mut timing = timing.lock().expect("no lane panicked");
    timing.outcome.add(outcome);
    timing.held_back |= held_back;
    timing.elapsed = start.elapsed();
    callers
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Takes(Duration);

    impl Caller for Takes {
        async fn call(&mut self, _turn: u64, outcome: &mut Outcome) -> bool {
            sleep(self.0).await;
            outcome.ops += 1;
            true
        }
    }

    async fn ten_seconds(call_ms: u64, rate: Option<f64>, limit: Option<Limit>) -> Timing {
        let callers = (0..2).map(|_| Takes(Duration::from_millis(call_ms))).collect();
        run(callers, Schedule { duration: Duration::from_secs(10), rate, lanes: 2, limit }).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_rate_is_kept_exactly() {
        let timing = ten_seconds(2, Some(100.0), None).await;
        assert_eq!((timing.outcome.ops, timing.outcome.error_count()), (1000, 0));
        assert!(timing.latencies.ms(1.0) < Some(3.1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_cluster_cannot_hide_its_queue() {
        let timing = ten_seconds(100, Some(100.0), None).await;
        assert_eq!(timing.outcome.ops + timing.outcome.errors["never_sent"], 1000);
        assert!(timing.latencies.ms(0.99) > Some(9000.0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_run_that_measured_the_limit_says_so() {
        let limit = Some(Limit::of_a_driver(&Default::default()));
        let held = ten_seconds(1, None, limit).await;
        assert!(held.held_back && held.outcome.ops <= 2 * 29);
        assert!(!ten_seconds(600, None, limit).await.held_back);
    }
}
