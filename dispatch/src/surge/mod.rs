//! Surge as a controller: one multiplier for each coarse cell, which follows the shortage of cars
//! slowly enough that the riders it puts off, and the drivers it draws, cannot make it swing.

use std::collections::BTreeMap;

use h3o::{CellIndex, LatLng, Resolution};
use hexhail_protocol::{
    Code, Point, Problem, Timestamp,
    fare::Multiplier,
    nearby::{LIMIT_MAX, Search, millimetres},
    ping::{ProductCode, TagSet},
    settings::marketplace,
    surge::{SurgeCell, SurgeOverride, SurgeReport},
};
use serde::{Deserialize, Serialize};

use crate::place::cell_of;

/// Demand in further cells is not counted until others have gone quiet.
const CELLS_MAX: usize = 20_000;
const OVERRIDES_MAX: usize = 100;
/// Presumed on top of the cars that are found, so that a handful of trips raises no price.
const SPARE_CARS: f64 = 8.0;
/// How much a neighbouring cell's demand counts.
const NEIGHBOUR: f64 = 0.5;
/// The circle of this many cell edges holds as much as a cell and its weighted neighbours.
const SUPPLY_EDGES: f64 = 1.82;
/// A cell with less demand than this, and no surge, is forgotten.
const DEMAND_MIN: f32 = 0.05;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Cell {
    /// Recent requests, each fading with age.
    demand: f32,
    /// How far above 1 the multiplier would be, were it not moved in steps.
    level: f32,
    /// How far above 1 the multiplier is, in hundredths.
    raised: u16,
    /// For how many adjustments in a row the shortage has called for a higher level.
    pressed: u16,
}

/// What a successor needs to carry on from the same prices: about 25 bytes for each cell in or
/// beside a surge.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SurgeCheckpoint {
    cells: Vec<(u64, Cell)>,
    overrides: Vec<SurgeOverride>,
}

/// The places where demand may exceed the free cars.
#[derive(Debug, Default)]
pub struct Survey {
    demand: Vec<(CellIndex, f64)>,
    searches: Vec<Search>,
    products: usize,
}

impl Survey {
    pub fn searches(&self) -> &[Search] {
        &self.searches
    }
}

/// One market's surge.
#[derive(Debug)]
pub struct Surge {
    settings: marketplace::Surge,
    cells: BTreeMap<CellIndex, Cell>,
    overrides: Vec<SurgeOverride>,
}

fn neighbours(cell: CellIndex) -> impl Iterator<Item = CellIndex> {
    cell.grid_disk_safe(1).filter(move |other| *other != cell)
}

fn centre(cell: CellIndex) -> Point {
    let centre = LatLng::from(cell);
    Point::new(centre.lat(), centre.lng()).expect("a cell is on Earth")
}

impl Surge {
    /// From the default checkpoint when there is none. For new settings, resume from one's own.
    pub fn resume(settings: &marketplace::Surge, checkpoint: SurgeCheckpoint) -> Self {
        let SurgeCheckpoint { cells, overrides } = checkpoint;
        let mut surge = Self { settings: settings.clone(), cells: BTreeMap::new(), overrides };
        let cells = cells.into_iter().filter_map(|(index, cell)| {
            let index = CellIndex::try_from(index).ok()?;
            (settings.enabled && index.resolution() == surge.resolution()).then_some((index, cell))
        });
        surge.cells = cells.collect();
        surge
    }

    pub fn checkpoint(&self) -> SurgeCheckpoint {
        let surging = |index| self.cells.get(&index).is_some_and(|cell| cell.level > 0.0);
        let kept = self.cells.iter().filter(|(index, _)| index.grid_disk_safe(1).any(surging));
        let cells = kept.map(|(index, cell)| (u64::from(*index), *cell)).collect();
        SurgeCheckpoint { cells, overrides: self.overrides.clone() }
    }

    fn resolution(&self) -> Resolution {
        Resolution::try_from(self.settings.resolution).expect("the settings are valid")
    }

    fn cell_at(&self, point: Point) -> CellIndex {
        cell_of(point, self.resolution())
    }

    /// The multiplier for a quote from `pickup`.
    pub fn multiplier(&self, pickup: Point, now: Timestamp) -> Multiplier {
        self.in_cell(self.cell_at(pickup), now)
    }

    fn in_cell(&self, index: CellIndex, now: Timestamp) -> Multiplier {
        if !self.settings.enabled {
            return Multiplier::ONE;
        }
        let applying =
            self.in_force(now).filter(|o| o.at.is_none_or(|at| self.cell_at(at) == index));
        let raised = self.cells.get(&index).map_or(0, |cell| cell.raised);
        let own = Multiplier::from_hundredths(raised.saturating_add(100));
        applying.last().map_or(own, |latest| latest.multiplier).min(self.settings.max)
    }

    fn in_force(&self, now: Timestamp) -> impl Iterator<Item = &SurgeOverride> {
        self.overrides.iter().filter(move |o| o.until.is_none_or(|until| now < until))
    }

    /// There is no recent demand and no raised price, so adjusting would change nothing.
    pub fn is_at_rest(&self) -> bool {
        self.cells.is_empty()
    }

    /// Counts a newly confirmed trip.
    pub fn request(&mut self, pickup: Point) {
        let index = self.cell_at(pickup);
        if self.settings.enabled
            && (self.cells.len() < CELLS_MAX || self.cells.contains_key(&index))
        {
            self.cells.entry(index).or_default().demand += 1.0;
        }
    }

    /// Asks for the free cars wherever they could be short. `waiting` is the pickups of the
    /// unmatched trips, and `products` those of the market that take offers.
    pub fn survey(&self, waiting: impl Iterator<Item = Point>, products: &[ProductCode]) -> Survey {
        let mut survey = Survey { products: products.len(), ..Survey::default() };
        if !self.settings.enabled {
            return survey;
        }
        let mut own: BTreeMap<_, f64> =
            self.cells.iter().map(|(index, cell)| (*index, cell.demand.into())).collect();
        waiting.for_each(|pickup| *own.entry(self.cell_at(pickup)).or_default() += 1.0);
        let mut around = own.clone();
        for (index, demand) in own {
            neighbours(index).for_each(|n| *around.entry(n).or_default() += NEIGHBOUR * demand);
        }
        let radius_mm = millimetres(SUPPLY_EDGES * self.resolution().edge_length_m());
        for (index, demand) in around.into_iter().filter(|(_, demand)| *demand > SPARE_CARS) {
            // More cars than trips all mean the same: no surge.
            let (centre, limit) = (centre(index), (demand.ceil() as u16).min(LIMIT_MAX));
            let tags = TagSet::default();
            let search = |&code| Search { centre, radius_mm, limit, product: Some(code), tags };
            survey.searches.extend(products.iter().map(search));
            survey.demand.push((index, demand));
        }
        survey
    }

    /// Moves the multipliers by one interval, given the number of hits of each search. Skip it when
    /// an answer is partial: a silent worker is no shortage. Says whether to save a checkpoint.
    pub fn adjust(&mut self, survey: Survey, hits: &[usize]) -> bool {
        let mut short = BTreeMap::new();
        for ((index, demand), hits) in survey.demand.iter().zip(hits.chunks(survey.products.max(1)))
        {
            // A search that is full has found only some of the cars.
            let full = hits.iter().any(|&hits| hits >= LIMIT_MAX.into());
            let doublings = (demand / (hits.iter().sum::<usize>() as f64 + SPARE_CARS)).log2();
            if doublings > 0.0 && !full {
                short.insert(*index, self.settings.gain * doublings);
                if self.cells.len() < CELLS_MAX {
                    self.cells.entry(*index).or_default();
                }
            }
        }
        let mut moved = false;
        self.cells.retain(|index, cell| {
            let before = (cell.raised, cell.level);
            cell.follow(short.get(index).copied().unwrap_or(0.0), &self.settings);
            moved |= before != (cell.raised, cell.level);
            cell.level > 0.0 || cell.raised > 0 || cell.pressed > 0 || cell.demand > DEMAND_MIN
        });
        moved
    }

    /// Sets an override, in place of an earlier one for the same place. Where two apply, the later
    /// wins. Save a checkpoint before answering.
    pub fn overrule(&mut self, new: SurgeOverride, now: Timestamp) -> Result<(), Problem> {
        let (multiplier, max) = (new.multiplier, self.settings.max);
        let cause = if !(Multiplier::ONE..=max).contains(&multiplier) {
            format!("multiplier: must be from 1 to surge.max, which is {max}, not {multiplier}")
        } else if !self.settings.enabled && multiplier != Multiplier::ONE {
            "multiplier: must be 1 while surge.enabled is false".into()
        } else if new.until.is_some_and(|until| until <= now) {
            "until: must be in the future".into()
        } else {
            let place = |o: &SurgeOverride| o.at.map(|at| self.cell_at(at));
            let others = self.in_force(now).filter(|old| place(old) != place(&new));
            let kept: Vec<_> = others.copied().chain([new]).collect();
            // Turning surge off for the whole market must always work.
            if kept.len() <= OVERRIDES_MAX || new.at.is_none() {
                self.overrides = kept;
                return Ok(());
            }
            format!("at: a market has at most {OVERRIDES_MAX} overrides")
        };
        Err(Code::Invalid.because(cause))
    }

    /// Hands every cell back to the controller, which has kept running underneath.
    pub fn clear_overrides(&mut self) {
        self.overrides.clear();
    }

    pub fn report(&self, now: Timestamp) -> SurgeReport {
        let overrides: Vec<_> = self.in_force(now).copied().collect();
        let overruled = overrides.iter().filter_map(|o| o.at).map(|at| self.cell_at(at));
        let indexes: std::collections::BTreeSet<_> =
            self.cells.keys().copied().chain(overruled).collect();
        let cells = indexes.into_iter().map(|index| SurgeCell {
            cell: index.to_string(),
            centre: centre(index),
            multiplier: self.in_cell(index, now),
        });
        let cells: Vec<_> = cells.collect();
        let values = cells.iter().map(|cell| cell.multiplier.as_f64());
        let count = cells.len().max(1) as f64;
        let mean = values.clone().sum::<f64>() / count;
        let variance = values.fold(0.0, |sum, value| sum + (value - mean).powi(2)) / count;
        SurgeReport { enabled: self.settings.enabled, cells, overrides, variance }
    }
}

impl Cell {
    fn follow(&mut self, target: f64, settings: &marketplace::Surge) {
        let share = settings.interval.secs() / settings.smoothing.secs();
        self.demand *= (-share).exp() as f32;

        let (step, ceiling) = (settings.step.hundredths(), settings.max.hundredths() - 100);
        let stride = settings.step.as_f64();
        let mut level = f64::from(self.level);
        let gap = target.min(f64::from(ceiling) / 100.0) - level;
        self.pressed = if gap > 0.0 { self.pressed.saturating_add(1) } else { 0 };
        if gap <= 0.0 {
            level += (gap * share).max(-2.0 * stride);
        } else if settings.interval * self.pressed.into() >= settings.raise_after {
            level += (gap * share / 2.0).min(stride);
        }
        self.level = if target == 0.0 && level < stride / 2.0 { 0.0 } else { level as f32 };

        // The price moves only once the level is most of a step away, so noise does not flicker it.
        let away = (f64::from(self.level) - f64::from(self.raised) / 100.0) / stride;
        self.raised = match away {
            0.9.. => self.raised.saturating_add(step),
            ..=-1.9 => self.raised.saturating_sub(2 * step),
            ..=-0.9 => self.raised.saturating_sub(step),
            _ if self.level == 0.0 => 0,
            _ => self.raised,
        }
        .min(ceiling);
    }
}

#[cfg(test)]
mod tests;
