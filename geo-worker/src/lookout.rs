//! A driver's owner sees their fixes, so it is the one to notice them cross a zone's edge.
//!
//! The market's dispatcher keeps the lasting record. It sends each owner its part of that now and
//! then, which mends whatever a death, a handoff or a lost message has put out of step.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use hexhail_dispatch::{Crossing, Occupancy, ZoneEvent, Zones};
use hexhail_protocol::{
    Code, DriverId, Name, Problem, Timestamp,
    ping::{Duty, Reports, Verdict},
    settings::{Edition, marketplace::Zone},
    worker::{Routed, WorkerCall, WorkerReply},
};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::{holdings::Holdings, worker::Shared};

/// Past this, crossings are dropped. The next roll call finds what they would have said.
const UNSENT_MAX: usize = 20_000;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Tells a dispatcher of crossings, each with its time. They are in the store when it answers.
#[derive(Serialize, Deserialize)]
pub(crate) struct Crossings {
    pub market: Name,
    pub events: Vec<(Timestamp, ZoneEvent)>,
}

impl WorkerCall for Crossings {
    const NAME: &'static str = "crossings";
    type Answer = Result<(), Problem>;
}

/// Those of an owner's drivers that the dispatcher has down as inside a zone.
#[derive(Serialize, Deserialize)]
pub(crate) struct RollCall {
    pub market: Name,
    pub inside: Vec<(Name, DriverId)>,
}

impl WorkerCall for RollCall {
    const NAME: &'static str = "roll_call";
    type Answer = ();
}

/// For the markets that have zones. No I/O.
#[derive(Default)]
pub(crate) struct Lookouts(BTreeMap<Name, Lookout>);

#[derive(Default)]
struct Lookout {
    source: Vec<Zone>,
    zones: Zones,
    inside: Occupancy,
    unsent: VecDeque<(Timestamp, ZoneEvent)>,
    sending: bool,
}

impl Lookouts {
    pub fn configure(&mut self, edition: &Edition) {
        let mut old = std::mem::take(&mut self.0);
        for market in edition.settings.markets.iter().filter(|market| !market.zones.is_empty()) {
            let mut lookout = old.remove(&market.name).unwrap_or_default();
            if lookout.source != market.zones {
                // The store takes no settings whose zones cannot be read.
                lookout.zones = Zones::new(market).unwrap_or_default();
                lookout.source.clone_from(&market.zones);
                lookout.inside.configure(&lookout.zones);
            }
            self.0.insert(market.name.clone(), lookout);
        }
    }

    pub fn forget_unless(&mut self, stays: impl Fn(&Name, &str) -> bool) {
        for (market, lookout) in &mut self.0 {
            lookout.inside.forget_unless(|driver| stays(market, driver.as_str()));
        }
    }

    /// Says whether to start [`send`].
    #[inline]
    pub fn observe(&mut self, reports: &Reports, verdicts: &[Verdict]) -> bool {
        let Some(lookout) = self.0.get_mut(&reports.market) else { return false };
        for (report, verdict) in reports.reports.iter().zip(verdicts) {
            let events = match (report.duty, report.fix, verdict) {
                (Duty::Offline, ..) => lookout.inside.leave(&report.id),
                (_, Ok(fix), Verdict::Applied) => {
                    lookout.inside.observe(&lookout.zones, &report.id, fix.point)
                }
                _ => continue,
            };
            lookout.note(events, reports.arrived);
        }
        lookout.starts_sending()
    }

    /// `None` ends the sending.
    pub fn take_unsent(&mut self, market: &Name) -> Option<Vec<(Timestamp, ZoneEvent)>> {
        let lookout = self.0.get_mut(market)?;
        lookout.sending = !lookout.unsent.is_empty();
        lookout.sending.then(|| lookout.unsent.drain(..).collect())
    }
}

impl Lookout {
    fn note(&mut self, events: Vec<ZoneEvent>, at: Timestamp) {
        let room = UNSENT_MAX - self.unsent.len();
        self.unsent.extend(events.into_iter().take(room).map(|event| (at, event)));
    }

    fn starts_sending(&mut self) -> bool {
        !self.unsent.is_empty() && !std::mem::replace(&mut self.sending, true)
    }
}

/// Delivers a market's crossings in order, until there are none left.
pub(crate) async fn send(worker: Arc<Shared>, market: Name) {
    while let Some(events) = worker.with(|holdings| holdings.lookouts.take_unsent(&market)) {
        let call = Crossings { market: market.clone(), events };
        loop {
            match worker.router.ask_owner(&market, market.as_str(), &call).await {
                Ok((_, Ok(()) | Err(Problem { code: Code::NotFound, .. }))) => break,
                _ => sleep(RETRY_PAUSE).await,
            }
        }
    }
}

pub(crate) async fn roll_call(worker: Arc<Shared>, call: Routed<RollCall>) -> WorkerReply<()> {
    let check = |holdings: &mut Holdings, RollCall { market, inside }, now| {
        let Some(lookout) = holdings.lookouts.0.get_mut(&market) else { return };
        lookout.inside = Occupancy::default();
        for (zone, driver) in inside.iter().cloned() {
            lookout.inside.apply(&ZoneEvent { zone, driver, crossing: Crossing::Enter });
        }
        // A driver whose position died with a worker keeps their place until they could have pinged.
        let refilling = holdings.view.ring.is_refilling(&market, now);
        for (_, driver) in &inside {
            let sighting = holdings.slices.get(&market).and_then(|s| s.sighting(driver, now));
            let fix =
                sighting.as_ref().filter(|s| s.duty == Duty::Available).and_then(|s| s.last_fix);
            let events = match fix.filter(|fix| fix.fresh) {
                Some(fix) => lookout.inside.observe(&lookout.zones, driver, fix.point),
                None if refilling && sighting.is_none() => continue,
                None => lookout.inside.leave(driver),
            };
            lookout.note(events, now);
        }
        if lookout.starts_sending() {
            worker.cluster.node().spawn(send(Arc::clone(&worker), market));
        }
    };
    worker.serve(call, check).await
}
