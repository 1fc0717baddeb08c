//! Who is in which of a market's zones, and since when. No I/O.
//!
//! Crossings come from many owners, so a line is ordered by when each driver's fix reached a
//! gateway, and not by when the news of it came here.

use std::collections::{BTreeMap, VecDeque};

use hexhail_dispatch::{Crossing, Occupancy, ZoneEvent};
use hexhail_protocol::{
    DriverId, Name, Timestamp,
    marketplace::{CrossingKind, ZoneCrossing, ZoneLine, ZoneReport},
    settings::marketplace::Zone,
    trip::CHECKPOINT_BYTES_MAX,
};
use serde::{Deserialize, Serialize};

const EVENTS_KEPT: usize = 200;
/// What the drivers inside may take of the checkpoint. The rest is for events and zones' names.
const BYTES_MAX: usize = CHECKPOINT_BYTES_MAX * 3 / 4;

/// It is its own checkpoint.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Lines {
    /// Each driver's place: the time, and then the number of the event.
    inside: BTreeMap<Name, BTreeMap<DriverId, (i64, u64)>>,
    events: VecDeque<ZoneCrossing>,
    bytes: usize,
}

fn bytes_of(driver: &DriverId) -> usize {
    serde_json::json!(driver).to_string().len() + r#":[1800000000000,1000000000],"#.len()
}

impl Lines {
    /// Says whether anything changed: a repeat, or an exit from an earlier stay, is no news.
    pub fn cross(&mut self, zones: &[Zone], at: Timestamp, event: ZoneEvent) -> bool {
        let ZoneEvent { zone, driver, crossing } = event;
        let Some(queue) = zones.iter().find(|known| known.name == zone).map(|known| known.queue)
        else {
            return false;
        };
        let place = self.inside.get(&zone).and_then(|line| line.get(&driver));
        match (crossing, place) {
            // A crowded zone that is only watched must leave room for the queues.
            (Crossing::Enter, None)
                if self.bytes < if queue { BYTES_MAX } else { BYTES_MAX * 3 / 4 } =>
            {
                self.bytes += bytes_of(&driver);
                let seq = self.log(at, CrossingKind::Enter, &zone, &driver);
                self.inside.entry(zone).or_default().insert(driver, (at.ms(), seq));
            }
            (Crossing::Exit, Some((since, _))) if *since <= at.ms() => {
                self.exit(at, &zone, &driver)
            }
            _ => return false,
        }
        true
    }

    fn exit(&mut self, at: Timestamp, zone: &Name, driver: &DriverId) {
        self.inside.get_mut(zone).and_then(|line| line.remove(driver));
        self.bytes = self.bytes.saturating_sub(bytes_of(driver));
        self.log(at, CrossingKind::Exit, zone, driver);
    }

    fn log(&mut self, at: Timestamp, kind: CrossingKind, zone: &Name, driver: &DriverId) -> u64 {
        let seq = self.events.back().map_or(1, |last| last.seq + 1);
        if self.events.len() == EVENTS_KEPT {
            self.events.pop_front();
        }
        self.events.push_back(ZoneCrossing {
            seq,
            at,
            kind,
            zone: zone.clone(),
            driver_id: driver.clone(),
        });
        seq
    }

    /// Empties the zones that the settings no longer have, and says whether there were any.
    pub fn keep_only(&mut self, zones: &[Zone], now: Timestamp) -> bool {
        let is_kept = |zone: &Name| zones.iter().any(|known| known.name == *zone);
        let gone = self.members().filter(|(zone, _)| !is_kept(zone));
        let gone: Vec<_> = gone.map(|(zone, driver)| (zone.clone(), driver.clone())).collect();
        gone.iter().for_each(|(zone, driver)| self.exit(now, zone, driver));
        self.inside.retain(|zone, _| is_kept(zone));
        !gone.is_empty()
    }

    /// The driver took a trip, and goes to the back of any line that they are in.
    pub fn send_to_back(&mut self, driver: &DriverId, at: Timestamp) -> bool {
        let places = self.inside.values_mut().filter_map(|line| line.get_mut(driver));
        places.map(|(since, _)| *since = at.ms().max(*since)).count() > 0
    }

    pub fn members(&self) -> impl Iterator<Item = (&Name, &DriverId)> {
        self.inside.iter().flat_map(|(zone, line)| line.keys().map(move |driver| (zone, driver)))
    }

    fn line(&self, zone: &Name) -> Vec<DriverId> {
        let mut line: Vec<_> = self.inside.get(zone).into_iter().flatten().collect();
        line.sort_by_key(|(_, place)| **place);
        line.into_iter().map(|(driver, _)| driver.clone()).collect()
    }

    /// The queues, as the matcher reads them.
    pub fn occupancy(&self, zones: &[Zone]) -> Occupancy {
        let mut occupancy = Occupancy::default();
        for Zone { name, .. } in zones.iter().filter(|zone| zone.queue) {
            for driver in self.line(name) {
                occupancy.apply(&ZoneEvent {
                    zone: name.clone(),
                    driver,
                    crossing: Crossing::Enter,
                });
            }
        }
        occupancy
    }

    pub fn report(&self, zones: &[Zone]) -> ZoneReport {
        let line = |Zone { name, queue, .. }: &Zone| ZoneLine {
            name: name.clone(),
            queue: *queue,
            drivers: self.line(name),
        };
        ZoneReport { zones: zones.iter().map(line).collect(), events: self.events.clone().into() }
    }
}
