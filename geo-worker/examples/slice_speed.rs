//! Times one slice, with no network, on a skewed city:
//! `cargo run --release -p hexhail-geo-worker --example slice_speed -- [DRIVERS] [ID_BYTES] [SEED]`

use std::time::{Duration, Instant};

use hexhail_geo_worker::slice::{Cursor, Slice};
use hexhail_protocol::{
    Point, Span, Timestamp,
    nearby::Search,
    ping::{Duty, Fix, Heading, Report, TagSet, Vehicle, Verdict},
    ring::{Slot, SlotSet},
    settings::{Edition, Settings},
    worker::Among,
};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};

const BATCH: usize = 1000;
const RARE: TagSet = TagSet(1);

struct Run {
    rng: ChaCha8Rng,
    slice: Slice,
    now: Timestamp,
    id_bytes: usize,
    cars: Vec<(usize, Point)>,
}

/// Prints the median batch, which other work on the machine disturbs least, and the worst.
fn print(what: &str, mut batches: Vec<Duration>, batch: usize) {
    batches.sort();
    let each_us = batches[batches.len() / 2].as_secs_f64() * 1e6 / batch as f64;
    println!("{what:32}{each_us:10.3} µs   slowest {batch}: {:.2?}", batches[batches.len() - 1]);
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

impl Run {
    /// Every car pings once, in random order, over four seconds.
    fn ping(&mut self, what: &str, mut place: impl FnMut(Point, f64) -> Point) {
        self.cars.shuffle(&mut self.rng);
        let (start, rounds) = (self.now, self.cars.len().div_ceil(BATCH));
        let (mut times, mut verdicts) = (Vec::new(), Vec::new());
        for (round, cars) in self.cars.chunks_mut(BATCH).enumerate() {
            let reports = cars.iter_mut().map(|(number, point)| {
                *point = place(*point, self.rng.random_range(0.0..360.0));
                let tags = if number.is_multiple_of(1000) { RARE } else { TagSet(0) };
                Report {
                    id: format!("{number:0width$}", width = self.id_bytes).parse().unwrap(),
                    fix: Ok(Fix {
                        point: *point,
                        heading: Heading::UNKNOWN,
                        age: Some(Span::ZERO),
                    }),
                    duty: Duty::Available,
                    vehicle: Vehicle { tags, ..Vehicle::default() },
                    follows: false,
                }
            });
            let reports: Vec<_> = reports.collect();
            let now = start + Span::from_ms((4000 * (round + 1) / rounds) as u64);
            verdicts.clear();
            times.push(timed(|| self.slice.apply(&reports, now, now, &mut verdicts)));
            assert!(verdicts.iter().all(|verdict| *verdict == Verdict::Applied));
            self.now = now;
        }
        print(what, times, BATCH.min(self.cars.len()));
    }

    /// Searches for half a second, around places where cars are unless `centre` is given.
    fn search(&mut self, what: &str, centre: Option<Point>, km: u32, limit: u16, tags: TagSet) {
        let (mut times, start) = (Vec::new(), Instant::now());
        while start.elapsed() < Duration::from_millis(500) {
            let searches: [_; 100] = std::array::from_fn(|_| {
                let car = self.cars[self.rng.random_range(0..self.cars.len())].1;
                let centre = centre.unwrap_or(car).travel(self.rng.random_range(0.0..360.0), 50.0);
                Search { centre, radius_mm: km * 1_000_000, limit, product: None, tags }
            });
            times.push(timed(|| drop(self.slice.search(&searches, Among::Free, None, self.now))));
        }
        print(what, times, 100);
    }

    fn sweep(&mut self, what: &str, steps: usize) {
        print(what, (0..steps).map(|_| timed(|| self.slice.sweep(self.now))).collect(), 1);
    }
}

fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    line.split_whitespace().next()?.parse().ok().map(|kb: usize| kb * 1024)
}

fn main() {
    let arg = |n, default| std::env::args().nth(n).map_or(default, |arg| arg.parse().unwrap());
    let (drivers, id_bytes, seed): (usize, _, _) = (arg(1, 1_000_000), arg(2, 12), arg(3, 1));
    let mut rng = ChaCha8Rng::seed_from_u64(seed as u64);
    let middle =
        Point::new(rng.random_range(-60.0..60.0), rng.random_range(-180.0..180.0)).unwrap();
    let square = |rng: &mut ChaCha8Rng, centre: Point, side_m: f64| {
        let mut offset = || rng.random_range(-0.5..0.5) * side_m;
        centre.travel(0.0, offset()).travel(90.0, offset())
    };
    let spots: [_; 13] = std::array::from_fn(|_| square(&mut rng, middle, 50_000.0));
    let cars = (0..drivers).map(|number| match number % 100 {
        99 => (number, square(&mut rng, spots[12], 300.0)),
        0..60 => {
            let metres = 1500.0 * (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
            (number, spots[rng.random_range(0..12)].travel(rng.random_range(0.0..360.0), metres))
        }
        _ => (number, square(&mut rng, middle, 60_000.0)),
    });
    let cars = cars.collect();
    let mut settings = Settings::default();
    settings.location.max_speed_kmh = 1e9;
    let (now, before) = (Timestamp::now(), resident_bytes());
    let edition = Edition::new(settings, None, now);
    let mut run = Run { rng, slice: Slice::new(&edition), now, id_bytes, cars };
    let memory = |slice: &Slice| {
        let resident =
            resident_bytes().zip(before).map_or(0, |(now, then)| now.saturating_sub(then));
        println!(
            "bytes a driver: {} resident, {} reserved",
            resident / drivers,
            slice.bytes() / drivers
        );
    };

    run.ping("first ping", |point, _| point);
    for _ in 0..3 {
        run.ping("ping, 40 m on", |point, bearing| point.travel(bearing, 40.0));
        run.sweep("sweep step", 40);
    }
    memory(&run.slice);
    for limit in [1, 10, 1000] {
        run.search(&format!("nearest {limit}"), None, 2, limit, TagSet(0));
    }
    run.search("nearest 10, in the lot", Some(spots[12]), 2, 10, TagSet(0));
    run.search("nearest 10, 1 in 1,000 passes", None, 100, 10, RARE);
    run.search(
        "nearest 10, from a desert",
        Some(middle.travel(10.0, 110_000.0)),
        100,
        10,
        TagSet(0),
    );
    let (mut cursor, mut counted, mut steps) = (Cursor::default(), 0, Vec::new());
    while !cursor.is_done() {
        steps.push(timed(|| counted += run.slice.count(&mut cursor, None, run.now)));
    }
    assert_eq!(counted, drivers as u64);
    print("count step", steps, 1);

    run.slice.own(Slot::all().step_by(2).collect(), SlotSet::full());
    run.search("nearest 10, half are guests", None, 2, 10, TagSet(0));
    run.slice.own(SlotSet::full(), SlotSet::empty());
    let (mut heir, mut cursor) = (Slice::new(&edition), Cursor::default());
    let (mut exports, mut imports, mut chunk) = (Vec::new(), Vec::new(), None);
    loop {
        exports.push(timed(|| chunk = run.slice.export(&mut cursor, &SlotSet::full(), false)));
        let Some(chunk) = chunk.take() else { break };
        imports.push(timed(|| heir.import(chunk, run.now)));
    }
    print("export a chunk", exports, 1);
    print("import a chunk", imports, 1);
    print("clear every slot", vec![timed(|| heir.clear(SlotSet::full()))], 1);
    drop(heir);

    run.now = run.now + Span::from_secs(31);
    run.search("nearest 10, all stale", None, 100, 10, TagSet(0));
    run.sweep("sweep step, all stale", drivers / 1000 + 100);
    memory(&run.slice);

    run.cars.truncate(20_000);
    run.ping("first ping, on one point", |_, _| middle);
    run.ping("ping, all to another point", |_, _| spots[0]);
    run.search("nearest 10, by that point", None, 2, 10, TagSet(0));
    run.ping("ping, scattering", |point, bearing| point.travel(bearing, bearing * 10.0));
}
