//! Travel times from a road graph, an OSRM server or straight lines, behind one interface.
//!
//! Each lookup has two halves. Between them the caller fetches the lookup's URLs, if it has any,
//! within `routing.timeout`. It hands back each body whatever the HTTP status, or `None`.

mod graph;
mod osrm;
mod roads;
#[cfg(test)]
mod tests;

use hexhail_protocol::{
    Code, Point, Problem, Span, Timestamp,
    settings::{BadSetting, marketplace::Routing},
};

use self::{
    osrm::{Osrm, Table},
    roads::Roads,
};

/// A drive to a pickup, whose time matters only if it is within `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leg {
    pub from: Point,
    pub to: Point,
    pub limit: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub distance_m: u32,
    pub time: Span,
    /// Otherwise it is rough: worked out from the straight line.
    pub routed: bool,
}

/// Where times are coming from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    StraightLines,
    Roads,
    Osrm,
    /// Straight lines, because OSRM's last call failed.
    Fallback,
}

#[derive(Debug)]
enum Source {
    StraightLines,
    Roads(Roads),
    Osrm(Osrm),
}

/// One market's travel times.
#[derive(Debug)]
pub struct Router {
    settings: Routing,
    source: Source,
}

#[derive(Debug)]
pub struct PickupLookup {
    /// Rough, for the legs that a table is yet to answer.
    times: Vec<Option<Span>>,
    tables: Vec<Table>,
}

impl PickupLookup {
    /// They hold coordinates, so keep them out of logs.
    pub fn urls(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(Table::url)
    }
}

#[derive(Debug)]
pub struct RouteLookup {
    from: Point,
    to: Point,
    known: Option<Estimate>,
    url: Option<String>,
}

impl RouteLookup {
    /// It holds coordinates, so keep it out of logs.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }
}

impl Leg {
    fn within(&self, time: Span) -> Option<Span> {
        (time <= self.limit).then_some(time)
    }

    fn rough(&self, settings: &Routing) -> Option<Span> {
        self.within(settings.rough_time(self.from.distance_m(self.to)))
    }

    /// By a lower bound on its time.
    fn is_hopeless(&self, settings: &Routing) -> bool {
        self.from.distance_m(self.to) * 3.6 / settings.top_speed_kmh > self.limit.secs()
    }
}

impl Router {
    /// `key` is where the settings stand, for errors.
    pub fn new(key: &str, settings: &Routing) -> Result<Self, BadSetting> {
        let source = match (&settings.roads, &settings.osrm_url) {
            (Some(text), _) => Source::Roads(
                Roads::parse(text).map_err(|bad| BadSetting::new(format!("{key}.roads"), bad))?,
            ),
            (None, Some(url)) => Source::Osrm(Osrm::new(url, settings)),
            (None, None) => Source::StraightLines,
        };
        Ok(Self { settings: settings.clone(), source })
    }

    pub fn mode(&self) -> Mode {
        match &self.source {
            Source::StraightLines => Mode::StraightLines,
            Source::Roads(_) => Mode::Roads,
            Source::Osrm(osrm) if osrm.is_failing() => Mode::Fallback,
            Source::Osrm(_) => Mode::Osrm,
        }
    }

    /// Starts to time legs. Those to one pickup should stand together.
    pub fn pickups(&mut self, legs: &[Leg], now: Timestamp) -> PickupLookup {
        let settings = &self.settings;
        let (times, tables) = match &mut self.source {
            Source::StraightLines => (legs.iter().map(|leg| leg.rough(settings)).collect(), vec![]),
            Source::Roads(roads) => (roads.pickups(legs, settings), vec![]),
            Source::Osrm(osrm) => osrm.pickups(legs, settings, now),
        };
        PickupLookup { times, tables }
    }

    /// Each leg's time, or `None` if it is beyond its limit. `bodies` follow the lookup's URLs.
    pub fn finish_pickups(
        &mut self,
        PickupLookup { mut times, tables }: PickupLookup,
        bodies: &[Option<Vec<u8>>],
        now: Timestamp,
    ) -> Vec<Option<Span>> {
        if let Source::Osrm(osrm) = &mut self.source {
            osrm.read_tables(&tables, bodies, &mut times, now);
        }
        times
    }

    /// Starts to measure a ride.
    pub fn route(&mut self, from: Point, to: Point, now: Timestamp) -> RouteLookup {
        let (known, url) = match &mut self.source {
            Source::StraightLines => (None, None),
            Source::Roads(roads) => (roads.route(from, to, &self.settings), None),
            Source::Osrm(osrm) => osrm.route(from, to, now),
        };
        RouteLookup { from, to, known, url }
    }

    /// Refuses with `unavailable` if the estimate is rough and `routing.rough_quotes` is false.
    pub fn finish_route(
        &mut self,
        RouteLookup { from, to, mut known, url }: RouteLookup,
        body: Option<&[u8]>,
        now: Timestamp,
    ) -> Result<Estimate, Problem> {
        if let (Source::Osrm(osrm), Some(_)) = (&mut self.source, url) {
            known = osrm.read_route(from, to, body, now);
        }
        let rough = || self.settings.rough_quotes.then(|| rough(from, to, &self.settings));
        known.or_else(rough).ok_or_else(|| {
            Code::Unavailable.because("no route was found, and routing.rough_quotes is false")
        })
    }
}

fn rough(from: Point, to: Point, settings: &Routing) -> Estimate {
    let straight_m = from.distance_m(to);
    let distance_m = (straight_m * settings.detour).round() as u32;
    Estimate { distance_m, time: settings.rough_time(straight_m), routed: false }
}
