//! One market's drivers on one worker: their pings, and who is nearest. It does no I/O.

mod driver;
mod handoff;
mod id;
mod roster;
mod search;
mod sweep;
mod walk;
pub(crate) mod window;

use std::{collections::BTreeMap, sync::Arc};

use hashbrown::HashSet;
use hexhail_geo_index::CellTree;
use hexhail_protocol::{
    DriverId, Timestamp,
    ping::{Duty, LastFix, Report, Sighting, Verdict},
    ring::{Slot, SlotSet},
    settings::Edition,
};

use self::{
    driver::{Doubts, Driver, Marks, Moment, Rules},
    handoff::Tenure,
    roster::{Roster, Row, Sought},
    search::Scratch,
    sweep::Sweep,
};
pub use self::{handoff::Carried, walk::Cursor};

/// Reports are applied in groups of this many, whose cache misses are taken together.
const GROUP: usize = 64;

#[derive(Debug)]
pub struct Slice {
    rules: Rules,
    roster: Roster,
    /// The available drivers, by their keys in the roster, like the next two.
    tree: CellTree,
    doubts: BTreeMap<u32, Doubts>,
    refusals: BTreeMap<u32, (Verdict, Timestamp)>,
    /// By id, since a claim outlasts a position.
    claimed: HashSet<DriverId>,
    claimed_reports: Vec<usize>,
    /// The only slots that searches may list, unless all may be.
    listed: Option<Arc<SlotSet>>,
    tenure: Tenure,
    sweep: Sweep,
    scratch: Scratch,
}

impl Slice {
    /// An empty slice that owns every slot.
    pub fn new(edition: &Edition) -> Self {
        Self {
            rules: Rules::new(edition),
            roster: Roster::new(),
            tree: CellTree::new(edition.settings.index.resolution),
            doubts: BTreeMap::new(),
            refusals: BTreeMap::new(),
            claimed: HashSet::new(),
            claimed_reports: Vec::new(),
            listed: None,
            tenure: Tenure::everything(),
            sweep: Sweep::default(),
            scratch: Scratch::default(),
        }
    }

    pub fn configure(&mut self, edition: &Edition) {
        self.rules = Rules::new(edition);
        self.tree.set_resolution(edition.settings.index.resolution);
    }

    /// Judges the reports in order, and appends a verdict for each.
    pub fn apply(
        &mut self,
        reports: &[Report],
        arrived: Timestamp,
        now: Timestamp,
        verdicts: &mut Vec<Verdict>,
    ) {
        let moment = Moment { arrived: arrived.min(now), now };
        let mut last_token = None;
        let mut ids = Vec::with_capacity(reports.len().min(GROUP));
        verdicts.reserve(reports.len());
        self.claimed_reports.clear();
        for group in reports.chunks(GROUP) {
            ids.clear();
            ids.extend(group.iter().map(|report| self.roster.sought(&report.id)));
            self.warm(&ids);
            for (report, id) in group.iter().zip(&ids) {
                let key = self.roster.find(id).unwrap_or_else(|| self.enrol(&report.id, arrived));
                let has_token = match last_token {
                    Some((holder, granted)) if report.follows && holder == key => granted,
                    _ => self.roster[key].driver.take_token(&self.rules, arrived),
                };
                last_token = Some((key, has_token));
                if self.roster[key].driver.marks.has(Marks::CLAIMED) {
                    self.claimed_reports.push(verdicts.len());
                }
                verdicts.push(self.judge(key, report, has_token, moment));
            }
        }
    }

    /// Which of the last [`Self::apply`]'s verdicts were on claimed drivers.
    pub fn claimed_reports(&self) -> &[usize] {
        &self.claimed_reports
    }

    pub fn sighting(&self, id: &DriverId, now: Timestamp) -> Option<Sighting> {
        let key = self.find(id).filter(|key| self.tenure.owns(&self.roster[*key]))?;
        let driver = &self.roster[key].driver;
        let last_fix = driver.marks.has(Marks::PLACED).then(|| LastFix {
            point: driver.fix.point,
            heading: driver.heading,
            at: driver.fix.at,
            vehicle: driver.vehicle(),
            fresh: driver.is_fresh(&self.rules, now),
        });
        let duty = if driver.marks.has(Marks::OFFLINE) { Duty::Offline } else { Duty::Available };
        Some(Sighting { last_fix, duty, last_refusal: self.refusals.get(&key).copied() })
    }

    /// Only this call ever takes the mark off again.
    pub fn set_claimed(&mut self, id: &DriverId, claimed: bool) {
        if claimed {
            self.claimed.insert(id.clone());
        } else {
            self.claimed.remove(id);
        }
        if let Some(key) = self.find(id) {
            self.roster[key].driver.marks.set(Marks::CLAIMED, claimed);
            self.list(key);
        }
    }

    /// Keeps searches to these slots, or with `None` lifts that. Says whether anyone may be hidden.
    pub fn list_only(&mut self, slots: Option<Arc<SlotSet>>) -> bool {
        self.listed = slots;
        self.listed.is_some() && self.roster.end() > 0
    }

    /// About how much memory is reserved, not counting ids over 16 bytes.
    pub fn bytes(&self) -> usize {
        self.roster.bytes()
            + self.tree.bytes()
            + self.doubts.len() * size_of::<(u32, Doubts)>()
            + self.refusals.len() * size_of::<(u32, Verdict, Timestamp)>()
            + self.claimed.allocation_size()
    }

    /// Ours, and at a fresh position.
    #[inline]
    fn is_present(&self, row: &Row, now: Timestamp) -> bool {
        row.driver.is_fresh(&self.rules, now) && self.tenure.owns(row)
    }

    /// Whether a search, for the free or for the claimed, could find the driver.
    #[inline]
    fn is_listed(&self, row: &Row, now: Timestamp) -> bool {
        row.driver.is_available() && self.is_present(row, now)
    }

    fn find(&self, id: &DriverId) -> Option<u32> {
        self.roster.find(&self.roster.sought(id))
    }

    /// Brings what a group of reports will touch into the cache.
    fn warm(&self, ids: &[Sought]) {
        let (mut keys, mut known) = ([0; GROUP], 0);
        for key in ids.iter().filter_map(|id| self.roster.guess(id)) {
            keys[known] = key;
            known += 1;
        }
        self.roster.warm(keys[..known].iter().copied());
        self.tree.warm(&keys[..known]);
    }

    /// Adds a driver who is not yet known.
    fn enrol(&mut self, id: &DriverId, arrived: Timestamp) -> u32 {
        let mut driver = Driver::new(arrived);
        driver.marks.set(Marks::CLAIMED, self.claimed.contains(id));
        self.tenure.admit(Slot::of(id.as_str()));
        self.sweep.newcomers += 1;
        self.roster.add(id, driver)
    }

    #[inline]
    fn judge(&mut self, key: u32, report: &Report, has_token: bool, moment: Moment) -> Verdict {
        let driver = &mut self.roster[key].driver;
        let doubted = driver.marks.has(Marks::DOUBTED);
        let mut doubts = if doubted { self.doubts[&key] } else { Doubts::default() };
        let verdict = driver.judge(report, has_token, &mut doubts, &self.rules, moment);
        driver.marks.set(Marks::CHANGED, true);
        if driver.marks.has(Marks::DOUBTED) {
            self.doubts.insert(key, doubts);
        } else if doubted {
            self.doubts.remove(&key);
        }
        if verdict != Verdict::Applied {
            driver.marks.set(Marks::REFUSED, true);
            self.refusals.insert(key, (verdict, moment.arrived));
        }
        if verdict == Verdict::Applied || report.duty == Duty::Offline {
            self.list(key);
        }
        verdict
    }

    /// Makes the tree agree with the driver's row.
    #[inline]
    fn list(&mut self, key: u32) {
        let driver = &self.roster[key].driver;
        if driver.is_available() {
            self.tree.set(key, driver.fix.point, search::traits_of(driver), driver.fix.at);
        } else {
            self.tree.remove(key);
        }
    }

    /// Forgets a driver. The last one gets its key, so a walk that removes must go downwards.
    fn remove(&mut self, key: u32) {
        let last = self.roster.end() - 1;
        let marks = [key, last].map(|key| self.roster[key].driver.marks);
        if marks.iter().any(|marks| marks.has(Marks::DOUBTED)) {
            swap_remove(&mut self.doubts, key, last);
        }
        if marks.iter().any(|marks| marks.has(Marks::REFUSED)) {
            swap_remove(&mut self.refusals, key, last);
        }
        self.tree.swap_remove(key, last);
        self.roster.swap_remove(key);
    }
}

fn swap_remove<T>(map: &mut BTreeMap<u32, T>, key: u32, last: u32) {
    map.remove(&key);
    if let Some(moved) = map.remove(&last) {
        map.insert(key, moved);
    }
}

#[cfg(test)]
mod tests;
