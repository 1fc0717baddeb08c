//! Gathers single drivers' pings into batches. Routing one, and its round trip to a worker, cost
//! several times what reading it does.

use std::{
    mem,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::FutureExt;
use hexhail_protocol::ping::{Duty, Reports, Verdict};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    task::yield_now,
    time::{Instant, sleep, timeout_at},
};

use crate::shared::Shared;

/// Pings whose verdicts nobody waits for leave no more often than this, which a fix can well spare.
const LEISURE: Duration = Duration::from_millis(20);
/// For pings that are waited for. Timers may add up to a millisecond to this.
const LINGER: Duration = Duration::from_millis(1);
/// Waiting must gather this many pings on average to be worth it.
const WORTHWHILE: usize = 12;
/// How far it may fall short of that in all, since callers come in bursts.
const CREDIT_MAX: usize = 5 * WORTHWHILE;
/// After it was not, there is no waiting for this long. So few callers who each wait for their
/// answer are not slowed down.
const REST: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Gatherer {
    batches: Mutex<Vec<Batch>>,
    begun: Notify,
    awaited: Notify,
}

struct Batch {
    reports: Reports,
    /// By report. Of a driver's buffered ones, only the last has a ticket.
    tickets: Vec<Option<Ticket>>,
}

enum Ticket {
    Call(oneshot::Sender<Verdict>),
    Stream(Arc<Tally>),
}

impl Ticket {
    fn settle(self, verdict: Verdict) {
        match self {
            Self::Call(caller) => drop(caller.send(verdict)),
            Self::Stream(tally) => tally.settle(verdict),
        }
    }
}

impl Gatherer {
    /// The verdict on the last of one driver's reports, if there are any.
    pub async fn judge(&self, reports: Reports) -> Option<Verdict> {
        reports.reports.first()?;
        let (caller, verdict) = oneshot::channel();
        self.add(reports, Ticket::Call(caller));
        self.awaited.notify_one();
        Some(verdict.await.unwrap_or(Verdict::Unavailable))
    }

    /// Has a stream's ping judged, or gives it back while the one before is not done with. One at
    /// a time keeps a driver's pings in order.
    pub fn hand_in(&self, reports: Reports, tally: &Arc<Tally>) -> Result<(), Reports> {
        if !tally.begin() {
            return Err(reports);
        }
        // If this were held, it could undo an `available` that came later by another way.
        let goes_offline = reports.reports.iter().any(|report| report.duty == Duty::Offline);
        self.add(reports, Ticket::Stream(Arc::clone(tally)));
        if goes_offline {
            self.awaited.notify_one();
        }
        Ok(())
    }

    /// A stream's refusal, or if the verdict is `awaited`, how many have been applied once it is in.
    pub fn poll(
        &self,
        tally: &Tally,
        context: &Context,
        awaited: bool,
    ) -> Poll<Result<u64, Verdict>> {
        let mut counts = tally.0.lock();
        if let Some(refusal) = counts.refusal.take() {
            return Poll::Ready(Err(refusal));
        }
        if awaited && !counts.judging {
            return Poll::Ready(Ok(counts.applied));
        }
        if !mem::replace(&mut counts.awaited, awaited) && awaited {
            self.awaited.notify_one();
        }
        counts.session.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
        Poll::Pending
    }

    /// Waits until it is time to send, and takes what has gathered.
    async fn next(&self, pace: &mut Pace) -> Vec<Batch> {
        self.begun.notified().await;
        let due = pace.last_left + LEISURE;
        let is_early = Instant::now() < due;
        let at_leisure = is_early && timeout_at(due, self.awaited.notified()).await.is_err();
        // Either lets the connections that have something to read go first.
        if pace.lingers() && !at_leisure {
            sleep(LINGER).await
        } else {
            yield_now().await
        }
        let mut batches = self.batches.lock();
        // Whoever has been waiting is served by these.
        self.awaited.notified().now_or_never();
        pace.last_left = Instant::now();
        if !at_leisure {
            pace.note(batches.iter().map(|batch| batch.tickets.len()).sum(), pace.last_left);
        }
        mem::take(&mut batches)
    }

    fn add(&self, mut reports: Reports, ticket: Ticket) {
        let mut batches = self.batches.lock();
        if batches.is_empty() {
            self.begun.notify_one();
        }
        let recent = batches.iter_mut().rev().take_while(|b| b.reports.arrived == reports.arrived);
        let batch = match recent.into_iter().find(|b| b.reports.market == reports.market) {
            Some(batch) => {
                batch.reports.reports.append(&mut reports.reports);
                batch
            }
            None => batches.push_mut(Batch { reports, tickets: Vec::new() }),
        };
        batch.tickets.resize_with(batch.reports.reports.len() - 1, || None);
        batch.tickets.push(Some(ticket));
    }
}

pub async fn run(shared: Arc<Shared>) {
    let mut pace = Pace::new(Instant::now());
    loop {
        let batches = shared.gatherer.next(&mut pace).await;
        batches.into_iter().for_each(|batch| shared.spawn(judge(Arc::clone(&shared), batch)));
    }
}

async fn judge(shared: Arc<Shared>, Batch { reports, mut tickets }: Batch) {
    let settle = |place: usize, verdict| {
        tickets[place].take().into_iter().for_each(|ticket| ticket.settle(verdict));
    };
    shared.judge(reports, settle).await;
    tickets.into_iter().flatten().for_each(|ticket| ticket.settle(Verdict::Unavailable));
}

/// Whether to wait for more pings. A quiet gateway never does.
struct Pace {
    /// It waits while it has any.
    credit: usize,
    /// The pings of the last two milliseconds or so, and when that began.
    recent: (usize, Instant),
    rests_until: Instant,
    last_left: Instant,
}

impl Pace {
    fn new(now: Instant) -> Self {
        Self { credit: 0, recent: (0, now), rests_until: now, last_left: now }
    }

    fn lingers(&self) -> bool {
        self.credit > 0
    }

    fn note(&mut self, pings: usize, now: Instant) {
        if self.lingers() {
            self.credit = (self.credit + pings).saturating_sub(WORTHWHILE).min(CREDIT_MAX);
            self.rests_until = now + REST;
        } else if self.rests_until <= now {
            let (before, since) = self.recent;
            self.recent =
                if now - since > 2 * LINGER { (pings, now) } else { (before + pings, since) };
            let is_crowd = pings > 1 && self.recent.0 >= WORTHWHILE;
            self.credit = if is_crowd { 2 * WORTHWHILE } else { 0 };
        }
    }
}

/// What became of a stream's pings. Its session is not woken for one that was applied.
#[derive(Default)]
pub struct Tally(Mutex<Counts>);

#[derive(Default)]
struct Counts {
    judging: bool,
    applied: u64,
    /// Until the session takes it.
    refusal: Option<Verdict>,
    /// The session waits for the verdict, whatever it is.
    awaited: bool,
    session: Option<Waker>,
}

impl Tally {
    fn begin(&self) -> bool {
        let mut counts = self.0.lock();
        counts.refusal.is_none() && !mem::replace(&mut counts.judging, true)
    }

    fn settle(&self, verdict: Verdict) {
        let mut counts = self.0.lock();
        counts.judging = false;
        let awaited = mem::take(&mut counts.awaited);
        match verdict {
            Verdict::Applied => counts.applied += 1,
            refusal => counts.refusal = Some(refusal),
        }
        if awaited || counts.refusal.is_some() {
            counts.session.iter().for_each(Waker::wake_by_ref);
        }
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{auth::Role, ping::Ping};

    use super::*;
    use crate::{
        caller::tests::{caller, edition, now},
        pings::driver_reports,
    };

    /// How many of a second's rounds linger, when `calls` gather in one that takes so long.
    fn lingering(calls: impl Fn(bool) -> (usize, u64)) -> usize {
        let start = Instant::now();
        let (mut pace, mut now, mut rounds) = (Pace::new(start), start, 0);
        while now - start < Duration::from_secs(1) {
            rounds += usize::from(pace.lingers());
            let (calls, micros) = calls(pace.lingers());
            now += Duration::from_micros(micros);
            pace.note(calls, now);
        }
        rounds
    }

    #[test]
    fn only_a_crowd_is_made_to_wait() {
        assert_eq!(lingering(|_| (2, 1000)), 0);
        assert_eq!(lingering(|_| (1, 50)), 0);
        assert_eq!(lingering(|lingers| (2, if lingers { 2000 } else { 50 })), 15);
        assert_eq!(lingering(|lingers| if lingers { (40, 2000) } else { (2, 100) }), 500);
    }

    #[tokio::test(start_paused = true)]
    async fn a_ping_leaves_at_once_if_it_is_alone_or_waited_for_and_otherwise_with_others() {
        let (gatherer, mut pace) = (Gatherer::default(), Pace::new(Instant::now()));
        let (driver, context) = (caller(Role::Driver), Context::from_waker(Waker::noop()));
        let ping = || driver_reports(&driver, &mut [Ping::default()], &edition(), now()).unwrap();
        let mut wait = async |quiet_for, awaited| {
            sleep(quiet_for).await;
            let (tally, began) = (Arc::default(), Instant::now());
            gatherer.hand_in(ping(), &tally).unwrap();
            assert!(gatherer.poll(&tally, &context, awaited).is_pending());
            assert_eq!(gatherer.next(&mut pace).await.len(), 1);
            began.elapsed()
        };
        assert_eq!(wait(LEISURE, false).await, Duration::ZERO);
        assert_eq!(wait(LEISURE / 4, false).await, LEISURE * 3 / 4);
        assert_eq!(wait(LEISURE / 4, true).await, Duration::ZERO);
        assert_eq!(wait(LEISURE, true).await, Duration::ZERO);
        assert_eq!(wait(LEISURE / 4, false).await, LEISURE * 3 / 4);

        let began = Instant::now();
        assert!(gatherer.judge(ping()).now_or_never().is_none());
        assert_eq!((gatherer.next(&mut pace).await.len(), began.elapsed()), (1, Duration::ZERO));
        let mut offline = ping();
        offline.reports[0].duty = Duty::Offline;
        gatherer.hand_in(offline, &Arc::default()).unwrap();
        assert_eq!((gatherer.next(&mut pace).await.len(), began.elapsed()), (1, Duration::ZERO));
    }

    #[test]
    fn a_stream_has_one_ping_judged_at_a_time_and_hears_every_refusal() {
        let (tally, context) = (Tally::default(), Context::from_waker(Waker::noop()));
        let poll = |awaited| Gatherer::default().poll(&tally, &context, awaited);
        assert!(tally.begin() && !tally.begin());
        assert_eq!(poll(true), Poll::Pending);
        tally.settle(Verdict::Teleport);
        assert!(!tally.begin());
        assert_eq!(poll(false), Poll::Ready(Err(Verdict::Teleport)));
        assert!(tally.begin());
        tally.settle(Verdict::Applied);
        assert_eq!(poll(false), Poll::Pending);
        assert_eq!(poll(true), Poll::Ready(Ok(1)));
    }
}
