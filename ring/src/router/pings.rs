//! Pings, split among their owners.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use hexhail_protocol::{
    Code, Name, Problem,
    packed::Packed,
    ping::{Reports, Verdict},
    ring::Slot,
    worker::PackedReports,
};
use tokio::time::timeout;

use super::{
    Patience, Router,
    lane::{Cargo, Outcome, STALLED_AFTER},
    routes::Routes,
};

impl Cargo for PackedReports {
    const BATCH_WEIGHT: usize = 4096;
    /// What one worker's share of 250,000 pings a second comes to while its death is noticed.
    const QUEUE_WEIGHT_MAX: usize = 400_000;
    const HAS_EFFECT: bool = true;

    fn weight(&self) -> usize {
        self.count
    }

    fn patience(patience: Patience) -> Duration {
        patience.hold
    }
}

/// Longer than it takes to tell a stopped worker from a busy one.
const ROOM_WAIT_MAX: Duration = STALLED_AFTER.saturating_add(Duration::from_millis(100));

impl Router {
    /// Has a large batch wait until the market's workers can use it, and refuses it before any
    /// work is spent on it. Routing all that comes would leave no time for sending it on.
    pub async fn room_for_pings(&self, market: &Name, count: usize) -> Result<(), Problem> {
        let Some(routes) = self.routes() else { return Ok(()) };
        let room = async {
            for worker in routes.view.table(market).workers() {
                routes.seat(worker).pings.room(count).await?;
            }
            Some(())
        };
        let behind = || Code::Overloaded.because("pings are waiting too long for their workers");
        timeout(ROOM_WAIT_MAX, room).await.ok().flatten().ok_or_else(behind)
    }

    /// One verdict for each report, in order. Pings for a silent worker are held for its
    /// successor, and are `Unavailable` if none comes in time.
    pub async fn report(&self, reports: Reports) -> Vec<Verdict> {
        let mut verdicts = vec![Verdict::Unavailable; reports.reports.len()];
        self.report_each(reports, |place, verdict| verdicts[place] = verdict).await;
        verdicts
    }

    /// As [`Self::report`], but tells `judged` of each report's place and verdict as it comes, so
    /// that a silent worker holds up only its own. It is not told of those that are unavailable.
    pub async fn report_each(&self, mut reports: Reports, mut judged: impl FnMut(usize, Verdict)) {
        let (Some(mut routes), Some(patience)) = (self.routes(), Patience::of(self.cluster()))
        else {
            return;
        };
        let mut places: Vec<_> = (0..reports.reports.len() as u32).collect();
        let deliver = async {
            loop {
                let mut sent = send(&routes, &mut reports, &mut places);
                while let Some((their_places, outcome)) = sent.next().await {
                    match outcome {
                        Outcome::Answered(verdicts) => {
                            let verdicts = their_places.into_iter().zip(verdicts);
                            verdicts.for_each(|(place, verdict)| judged(place as usize, verdict));
                        }
                        Outcome::Returned(cargo) => {
                            places.extend(their_places);
                            reports.reports.append(&mut cargo.unpack().reports);
                        }
                        Outcome::Shed => {}
                    }
                }
                if places.is_empty() {
                    return;
                }
                routes = self.routes_after(&routes).await;
            }
        };
        let _ = timeout(patience.hold, deliver).await;
    }
}

/// Takes the reports and their places in the call, and queues each for its owner. While the market
/// has no worker, it leaves them.
fn send(
    routes: &Routes,
    Reports { market, arrived, reports }: &mut Reports,
    places: &mut Vec<u32>,
) -> FuturesUnordered<impl Future<Output = (Vec<u32>, Outcome<PackedReports>)> + use<>> {
    let table = routes.view.table(market);
    let workers = table.workers();
    let room = reports.len() / workers.len().max(1) * 5 / 4;
    let part = |_| (Vec::with_capacity(room), Packed::with_room_for(room));
    let mut parts: Vec<_> = workers.iter().map(part).collect();
    if !parts.is_empty() {
        for (place, report) in places.drain(..).zip(&std::mem::take(reports)) {
            let owner = table.position(Slot::of(report.id.as_str())).unwrap_or(0);
            let (places, packed) = &mut parts[owner];
            places.push(place);
            packed.push_report(report);
        }
    }
    let parts = parts.into_iter().zip(workers).filter(|((places, _), _)| !places.is_empty());
    let sent = parts.map(|((places, reports), worker)| {
        let (market, arrived, count) = (market.clone(), *arrived, places.len());
        let cargo = PackedReports { market, arrived, count, reports };
        routes.seat(worker).pings.send(cargo).map(|outcome| (places, outcome))
    });
    sent.collect()
}
