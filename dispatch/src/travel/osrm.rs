//! The calls to make to an OSRM server, and what its answers mean.

use std::collections::BTreeMap;

use h3o::{CellIndex, Resolution};
use hexhail_protocol::{Name, Point, Span, Timestamp, settings::marketplace::Routing};
use serde::Deserialize;

use super::{Estimate, Leg};
use crate::{place::cell_of, recent::Recent};

/// Answers are shared by points in the same two cells, each about 130 m across.
const CACHE_CELL: Resolution = Resolution::Ten;
const CACHED_MAX: usize = 400_000;
/// The legs of a round that need more calls than this get rough times until a later round.
pub const TABLES_MAX: usize = 32;
/// Keeps a URL under 8 kB, which proxies commonly allow, whatever the server does.
const COORDINATES_MAX: usize = 250;
/// A failing server is left alone for this long, and then tried with one lookup.
const REST: Span = Span::from_secs(5);

type Cells = (CellIndex, CellIndex);

fn cells(from: Point, to: Point) -> Cells {
    (cell_of(from, CACHE_CELL), cell_of(to, CACHE_CELL))
}

#[derive(Debug)]
pub struct Osrm {
    base: String,
    profile: Name,
    cache_ttl: Span,
    /// `None` where there is no road. Each entry has its expiry.
    pickups: Recent<Cells, (Option<Span>, Timestamp)>,
    routes: Recent<Cells, (Estimate, Timestamp)>,
    resting_until: Option<Timestamp>,
}

/// One call to the table service.
#[derive(Debug, Default)]
pub struct Table {
    url: String,
    sources: Vec<(CellIndex, Point)>,
    destinations: Vec<(CellIndex, Point)>,
    /// Each leg that it answers, with that leg's index, row and column.
    legs: Vec<(Leg, usize, usize, usize)>,
}

impl Table {
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Adds a leg, unless the call would then have more than `size` coordinates.
    fn add(&mut self, index: usize, leg: Leg, (from, to): Cells, size: usize) -> bool {
        let row = self.sources.iter().position(|(cell, _)| *cell == from);
        let column = self.destinations.iter().position(|(cell, _)| *cell == to);
        let (rows, columns) = (self.sources.len(), self.destinations.len());
        if rows + columns + usize::from(row.is_none()) + usize::from(column.is_none()) > size {
            return false;
        }
        self.sources.extend(row.is_none().then_some((from, leg.from)));
        self.destinations.extend(column.is_none().then_some((to, leg.to)));
        self.legs.push((leg, index, row.unwrap_or(rows), column.unwrap_or(columns)));
        true
    }
}

#[derive(Deserialize)]
struct Answer {
    code: String,
    #[serde(default)]
    durations: Vec<Vec<Option<f64>>>,
    #[serde(default)]
    routes: Vec<Route>,
}

#[derive(Deserialize)]
struct Route {
    distance: f64,
    duration: f64,
}

impl Answer {
    fn read(body: Option<&[u8]>) -> Option<Self> {
        serde_json::from_slice(body?).ok()
    }

    /// The server works, and these places are off its map.
    fn is_off_the_map(&self) -> bool {
        matches!(self.code.as_str(), "NoRoute" | "NoSegment" | "NoTable")
    }
}

fn span(seconds: f64) -> Span {
    Span::from_ms((seconds * 1000.0).round() as u64)
}

impl Osrm {
    pub fn new(url: &str, settings: &Routing) -> Self {
        Self {
            base: url.trim_end_matches('/').into(),
            profile: settings.osrm_profile.clone(),
            cache_ttl: settings.cache_ttl,
            pickups: Recent::new(CACHED_MAX),
            routes: Recent::new(CACHED_MAX),
            resting_until: None,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.resting_until.is_some()
    }

    fn may_call(&mut self, now: Timestamp) -> bool {
        let Some(until) = &mut self.resting_until else { return true };
        let rested = *until <= now;
        if rested {
            *until = now + REST;
        }
        rested
    }

    fn url(&self, service: &str, points: impl Iterator<Item = Point>, query: &str) -> String {
        let points: Vec<_> = points.map(|p| format!("{:.6},{:.6}", p.lng(), p.lat())).collect();
        format!("{}/{service}/v1/{}/{}?{query}", self.base, self.profile, points.join(";"))
    }

    pub fn pickups(
        &mut self,
        legs: &[Leg],
        settings: &Routing,
        now: Timestamp,
    ) -> (Vec<Option<Span>>, Vec<Table>) {
        // In the order of the pickups' cells, so that neighbours, who share cars, share a call.
        let mut unknown = BTreeMap::new();
        let times = legs.iter().enumerate().map(|(index, leg)| {
            if leg.is_hopeless(settings) {
                return None;
            }
            let cells = cells(leg.from, leg.to);
            match self.pickups.get(&cells) {
                Some((time, expiry)) if now < *expiry => leg.within((*time)?),
                _ => {
                    unknown.insert((cells.1, index), cells);
                    leg.rough(settings)
                }
            }
        });
        let times = times.collect();
        if unknown.is_empty() || !self.may_call(now) {
            return (times, Vec::new());
        }
        let size = usize::from(settings.osrm_table_size).min(COORDINATES_MAX);
        let mut tables: Vec<Table> = Vec::new();
        for ((_, index), cells) in unknown {
            let add = |table: &mut Table| table.add(index, legs[index], cells, size);
            if !tables.last_mut().is_some_and(add) && tables.len() < TABLES_MAX {
                add(tables.push_mut(Table::default()));
            }
        }
        for table in &mut tables {
            let list = |range: std::ops::Range<usize>| {
                range.map(|index| index.to_string()).collect::<Vec<_>>().join(";")
            };
            let (rows, columns) = (table.sources.len(), table.destinations.len());
            let query =
                format!("sources={}&destinations={}", list(0..rows), list(rows..rows + columns));
            let points = table.sources.iter().chain(&table.destinations).map(|(_, point)| *point);
            table.url = self.url("table", points, &query);
        }
        (times, tables)
    }

    pub fn read_tables(
        &mut self,
        tables: &[Table],
        bodies: &[Option<Vec<u8>>],
        times: &mut [Option<Span>],
        now: Timestamp,
    ) {
        let mut failed = false;
        for (number, table) in tables.iter().enumerate() {
            let answer = Answer::read(bodies.get(number).and_then(Option::as_deref));
            let fits = |Answer { code, durations, .. }: &Answer| {
                code == "Ok"
                    && durations.len() == table.sources.len()
                    && durations.iter().all(|row| row.len() == table.destinations.len())
            };
            let Some(answer) = answer.as_ref().filter(|answer| fits(answer)) else {
                failed |= !answer.is_some_and(|answer| answer.is_off_the_map());
                continue;
            };
            for &(leg, index, row, column) in &table.legs {
                let time = answer.durations[row][column].map(span);
                let cells = (table.sources[row].0, table.destinations[column].0);
                self.pickups.insert(cells, (time, now + self.cache_ttl), 1);
                times[index] = time.and_then(|time| leg.within(time));
            }
        }
        if !tables.is_empty() {
            self.resting_until = failed.then_some(now + REST);
        }
    }

    /// The cached route, or else the URL to ask, or neither while the server rests.
    pub fn route(
        &mut self,
        from: Point,
        to: Point,
        now: Timestamp,
    ) -> (Option<Estimate>, Option<String>) {
        if let Some((known, _)) = self.routes.get(&cells(from, to)).filter(|entry| now < entry.1) {
            return (Some(*known), None);
        }
        let may_call = self.may_call(now);
        (None, may_call.then(|| self.url("route", [from, to].into_iter(), "overview=false")))
    }

    pub fn read_route(
        &mut self,
        from: Point,
        to: Point,
        body: Option<&[u8]>,
        now: Timestamp,
    ) -> Option<Estimate> {
        let answer = Answer::read(body);
        let route = answer.as_ref().filter(|answer| answer.code == "Ok");
        let route = route.and_then(|answer| answer.routes.first());
        let route = route.filter(|route| route.distance >= 0.0 && route.duration >= 0.0);
        let failed = route.is_none() && !answer.as_ref().is_some_and(Answer::is_off_the_map);
        self.resting_until = failed.then_some(now + REST);
        let Route { distance, duration } = *route?;
        let estimate =
            Estimate { distance_m: distance.round() as u32, time: span(duration), routed: true };
        self.routes.insert(cells(from, to), (estimate, now + self.cache_ttl), 1);
        Some(estimate)
    }
}
