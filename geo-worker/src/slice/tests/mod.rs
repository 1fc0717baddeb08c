mod handoff;
mod nearby;
mod rules;
mod scan;
mod window;

use hexhail_protocol::{
    Point, Span,
    nearby::{Hit, Search},
    ping::{Fix, Heading, TagSet, Vehicle},
    ring::SLOTS,
    settings::Settings,
    worker::Among,
};

use super::*;

fn edition(change: impl FnOnce(&mut Settings)) -> Edition {
    let mut settings = Settings::default();
    change(&mut settings);
    Edition::new(settings, None, Timestamp::default())
}

fn unlimited(settings: &mut Settings) {
    settings.location.pings_per_s = 1e12;
    settings.location.ping_burst = u32::MAX;
    settings.location.max_speed_kmh = 1e12;
}

/// Milliseconds into a test.
fn t(ms: i64) -> Timestamp {
    Timestamp::from_ms(1_800_000_000_000 + ms)
}

fn point(lat: f64, lng: f64) -> Point {
    Point::new(lat, lng).unwrap()
}

fn p() -> Point {
    point(52.520, 13.405)
}

/// 111.2 m from `p`.
fn q() -> Point {
    point(52.521, 13.405)
}

/// 20 km from `p`.
fn far() -> Point {
    point(52.700, 13.405)
}

fn slice() -> Slice {
    Slice::new(&edition(|_| {}))
}

fn id(text: &str) -> DriverId {
    text.parse().unwrap()
}

/// Cars spread over a few kilometres around `p`.
fn fleet(name: &str, count: u32) -> Vec<Report> {
    let place = |n: u32| p().travel(f64::from(n) * 137.5, f64::from(n).sqrt() * 20.0);
    (0..count).map(|n| report(&format!("{name}{n}"), place(n))).collect()
}

fn report(id: &str, point: Point) -> Report {
    Report {
        id: id.parse().unwrap(),
        fix: Ok(Fix { point, heading: Heading::UNKNOWN, age: Some(Span::ZERO) }),
        duty: Duty::Available,
        vehicle: Vehicle::default(),
        follows: false,
    }
}

fn around(centre: Point, radius_m: u32, limit: u16) -> Search {
    Search { centre, radius_mm: radius_m * 1000, limit, product: None, tags: TagSet::default() }
}

impl Slice {
    fn send(&mut self, reports: &[Report], now: Timestamp) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        self.apply(reports, now, now, &mut verdicts);
        verdicts
    }

    fn hits(&mut self, search: &Search, among: Among, now: Timestamp) -> Vec<Hit> {
        // Among others, as searches run in batches.
        let other = Search { centre: q(), limit: 3, ..*search };
        let searched = self.search(&[other, *search, other], among, None, now);
        let mut hits = searched.hits_of(1);
        std::iter::from_fn(|| hits.hit()?.read_id()).collect()
    }

    fn free_ids(&mut self, search: &Search, now: Timestamp) -> Vec<String> {
        self.hits(search, Among::Free, now).iter().map(|hit| hit.id.to_string()).collect()
    }

    fn fresh(&self, now: Timestamp) -> u64 {
        let (mut cursor, mut fresh) = (Cursor::default(), 0);
        while !cursor.is_done() {
            fresh += self.count(&mut cursor, None, now);
        }
        fresh
    }

    /// The same, by slot.
    fn census(&self, now: Timestamp) -> Vec<u32> {
        let (mut cursor, mut counts) = (Cursor::default(), vec![0; SLOTS]);
        while !cursor.is_done() {
            self.count(&mut cursor, Some(&mut counts), now);
        }
        counts
    }

    pub(crate) fn all_listed(&self, now: Timestamp) -> Vec<(DriverId, Point, Among)> {
        let listed = self.roster.rows().iter().filter(|row| self.is_listed(row, now));
        listed.map(|row| (row.id.unpack(), row.driver.fix.point, row.driver.among())).collect()
    }

    /// Sweeps for ten seconds, with the clock stopped.
    fn settle(&mut self, now: Timestamp) {
        (0..100).for_each(|_| self.sweep(now));
    }
}
