//! Pings, split among their owners.

use std::{sync::Arc, time::Duration};

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use hexhail_protocol::{
    ping::{Report, Reports, Verdict},
    ring::Slot,
};
use tokio::time::timeout;

use super::{
    Patience, Router,
    lane::{Cargo, Outcome},
    routes::Routes,
};
use crate::placement::Table;

impl Cargo for Reports {
    const BATCH_WEIGHT: usize = 4096;
    /// What one worker's share of 250,000 pings a second comes to while its death is noticed.
    const QUEUE_WEIGHT_MAX: usize = 400_000;

    fn weight(&self) -> usize {
        self.reports.len()
    }

    fn patience(patience: Patience) -> Duration {
        patience.hold
    }
}

/// Some of a call's reports, and where in the call each one stood.
struct Part {
    places: Vec<u32>,
    reports: Vec<Report>,
}

impl Router {
    /// One verdict for each report, in order. Pings for a silent worker are held for its
    /// successor, and are `Unavailable` if none comes in time.
    pub async fn report(&self, reports: Reports) -> Vec<Verdict> {
        let mut verdicts = vec![Verdict::Unavailable; reports.reports.len()];
        if let (Some(routes), Some(patience)) = (self.routes(), Patience::of(self.cluster())) {
            let _ = timeout(patience.hold, self.deliver(routes, reports, &mut verdicts)).await;
        }
        verdicts
    }

    async fn deliver(&self, mut routes: Arc<Routes>, call: Reports, verdicts: &mut [Verdict]) {
        let Reports { market, arrived, reports } = call;
        let mut left = Part { places: (0..reports.len() as u32).collect(), reports };
        loop {
            let table = routes.view.table(&market);
            let parts = left.split(table).into_iter().zip(table.workers());
            let sent = parts.filter(|(part, _)| !part.reports.is_empty()).map(|(part, worker)| {
                let Part { places, reports } = part;
                let cargo = Reports { market: market.clone(), arrived, reports };
                routes.seat(worker).pings.send(cargo).map(|outcome| (places, outcome))
            });
            // As they come: if the hold runs out on one worker, the others' verdicts still count.
            let mut sent: FuturesUnordered<_> = sent.collect();
            while let Some((places, outcome)) = sent.next().await {
                match outcome {
                    Outcome::Answered(judged) => {
                        for (place, verdict) in places.into_iter().zip(judged) {
                            verdicts[place as usize] = verdict;
                        }
                    }
                    Outcome::Returned(mut cargo) => {
                        left.places.extend(places);
                        left.reports.append(&mut cargo.reports);
                    }
                    Outcome::Shed => {}
                }
            }
            if left.reports.is_empty() {
                return;
            }
            routes = self.routes_after(&routes).await;
        }
    }
}

impl Part {
    fn with_capacity(capacity: usize) -> Self {
        Self { places: Vec::with_capacity(capacity), reports: Vec::with_capacity(capacity) }
    }

    /// Moves the reports into one part for each of the table's workers, if it has any.
    fn split(&mut self, table: &Table) -> Vec<Self> {
        let workers = table.workers().len();
        if workers <= 1 {
            return (0..workers).map(|_| std::mem::replace(self, Self::with_capacity(0))).collect();
        }
        let room = self.reports.len() / workers * 5 / 4;
        let mut parts: Vec<_> = (0..workers).map(|_| Self::with_capacity(room)).collect();
        for (place, report) in self.places.drain(..).zip(self.reports.drain(..)) {
            let part = &mut parts[table.position(Slot::of(report.id.as_str())).unwrap_or(0)];
            part.places.push(place);
            part.reports.push(report);
        }
        parts
    }
}
