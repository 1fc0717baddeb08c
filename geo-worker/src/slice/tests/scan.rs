//! The slice against a plain scan, under random histories all over the globe.

use hexhail_protocol::{nearby::millimetres, ping::ProductCode, ring::SlotSet};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::IndexedRandom};

use super::*;

/// The poles, the antimeridian, two pentagons, the axes' planes and a city.
const PLACES: [(f64, f64); 8] = [
    (90.0, 0.0),
    (-89.999, 77.0),
    (-16.8, 180.0),
    (39.1, 122.3),
    (64.7, 10.536),
    (0.0, 90.0),
    (0.001, -180.0),
    (52.52, 13.405),
];

struct Plain {
    point: Point,
    at: Timestamp,
    vehicle: Vehicle,
    duty: Duty,
}

struct World {
    rng: ChaCha8Rng,
    places: Vec<Point>,
    edition: Edition,
    now: Timestamp,
    slice: Slice,
    plain: BTreeMap<DriverId, Plain>,
    claimed: HashSet<DriverId>,
    owned: SlotSet,
}

fn settings(resolution: u8) -> Edition {
    edition(|settings| {
        unlimited(settings);
        settings.index.resolution = resolution;
        settings.products[2].stale_after = Some(Span::from_secs(60));
    })
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let (lat, lng) = PLACES[seed as usize % PLACES.len()];
        let anywhere = point(rng.random_range(-90.0..90.0), rng.random_range(-180.0..180.0));
        let edition = settings([15, 13, 9, 4, 0][seed as usize % 5]);
        Self {
            rng,
            places: vec![point(lat, lng), point(lat, lng), anywhere],
            slice: Slice::new(&edition),
            edition,
            now: t(0),
            plain: BTreeMap::new(),
            claimed: HashSet::new(),
            owned: SlotSet::full(),
        }
    }

    fn id(&mut self) -> DriverId {
        let number = self.rng.random_range(0..1500_usize);
        let width = [1, 8, 16, 17, 36, 39, 128][number % 7];
        format!("{number:x<width$}").parse().unwrap()
    }

    /// From exactly on a place to a continent away from it.
    fn step(&mut self, from: Point) -> Point {
        let metres = 10_f64.powf(self.rng.random_range(-3.5..6.5));
        from.travel(self.rng.random_range(0.0..360.0), metres)
    }

    fn somewhere(&mut self) -> Point {
        let place = *self.places.choose(&mut self.rng).unwrap();
        self.step(place)
    }

    /// Codes 0 and 14 share a bit in the tree, as do tags 0 and 16.
    fn vehicle(&mut self) -> Vehicle {
        let product = ProductCode(*[0, 0, 0, 0, 1, 2, 14].choose(&mut self.rng).unwrap());
        let tags = TagSet(*[0, 0, 0, 0, 0, 1, 3, 1 << 16].choose(&mut self.rng).unwrap());
        Vehicle { product, tags }
    }

    fn ping(&mut self) {
        let mut reports = Vec::new();
        for _ in 0..self.rng.random_range(1..900) {
            let id = self.id();
            let point = match self.plain.get(&id) {
                Some(old) if self.rng.random_bool(0.5) => self.step(old.point),
                _ => self.somewhere(),
            };
            let duty = if self.rng.random_bool(0.05) { Duty::Offline } else { Duty::Available };
            reports.push(Report { duty, vehicle: self.vehicle(), ..report(id.as_str(), point) });
        }
        let verdicts = self.slice.send(&reports, self.now);
        for (Report { id, fix, duty, vehicle, .. }, verdict) in reports.into_iter().zip(verdicts) {
            // Two fixes in one millisecond may be too far apart at any speed.
            if verdict == Verdict::Applied {
                let point = fix.unwrap().point;
                self.plain.insert(id, Plain { point, at: self.now, vehicle, duty });
            } else if duty == Duty::Offline {
                self.plain.get_mut(&id).unwrap().duty = duty;
            }
        }
    }

    fn change(&mut self) {
        self.now = self.now + Span::from_ms(self.rng.random_range(1..6000));
        match self.rng.random_range(0..16) {
            0 => self.now = self.now + Span::from_secs(28),
            1 => self.slice.configure(&settings(self.rng.random_range(0..=15))),
            2 => {
                let share = self.rng.random_range(0.0..1.5);
                self.owned = Slot::all().filter(|_| self.rng.random::<f64>() < share).collect();
                self.slice.own(self.owned.clone(), SlotSet::full());
            }
            3 => {
                self.slice.clear(Slot::all().filter(|slot| !self.owned.contains(*slot)).collect());
                self.plain.retain(|id, _| self.owned.contains(Slot::of(id.as_str())));
            }
            4..8 => (0..3).for_each(|_| self.slice.sweep(self.now)),
            _ => self.ping(),
        }
        for _ in 0..20 {
            let (id, claimed) = (self.id(), self.rng.random_bool(0.5));
            self.slice.set_claimed(&id, claimed);
            let _ = if claimed { self.claimed.insert(id) } else { self.claimed.remove(&id) };
        }
    }

    fn fresh(&self) -> impl Iterator<Item = (&DriverId, &Plain)> {
        let stale_after = [0, 2].map(|code| self.edition.stale_after(ProductCode(code)));
        self.plain.iter().filter(move |(id, plain)| {
            self.now.since(plain.at) <= stale_after[usize::from(plain.vehicle.product.0 == 2)]
                && self.owned.contains(Slot::of(id.as_str()))
        })
    }

    fn scan(&self, search: &Search, among: Among) -> Vec<Hit> {
        let wanted = self.fresh().filter(|(id, Plain { vehicle, duty, .. })| {
            *duty == Duty::Available
                && search.product.is_none_or(|product| product == vehicle.product)
                && vehicle.tags.contains_all(search.tags)
                && self.claimed.contains(*id) == (among == Among::Claimed)
        });
        let hits = wanted.map(|(id, plain)| Hit {
            id: id.clone(),
            point: plain.point,
            heading: Heading::UNKNOWN,
            product: plain.vehicle.product,
            distance_mm: millimetres(search.centre.distance_m(plain.point)),
            age_ms: self.now.since(plain.at).ms() as u32,
            trips: 0,
        });
        let mut hits: Vec<_> = hits.filter(|hit| hit.distance_mm <= search.radius_mm).collect();
        hits.sort_by(|a, b| a.order(b));
        hits.truncate(search.limit.into());
        hits
    }

    /// Returns how many hits were compared.
    fn check(&mut self, seed: u64) -> usize {
        let Vehicle { product, tags } = self.vehicle();
        let mut search = Search {
            centre: self.somewhere(),
            radius_mm: *[0, 50, 2_000_000, 100_000_000, 4_000_000_000]
                .choose(&mut self.rng)
                .unwrap(),
            limit: *[1, 2, 10, 10, 100, 1000].choose(&mut self.rng).unwrap(),
            product: self.rng.random_bool(0.3).then_some(product),
            tags,
        };
        let among = if self.rng.random_bool(0.2) { Among::Claimed } else { Among::Free };
        let expected = self.scan(&search, among);
        assert_eq!(self.slice.hits(&search, among, self.now), expected, "seed {seed}");
        // The radius is inclusive, to the millimetre.
        search.radius_mm = expected.last().map_or(0, |hit| hit.distance_mm);
        assert_eq!(self.slice.hits(&search, among, self.now), expected, "seed {seed}");
        expected.len()
    }
}

#[test]
fn a_search_equals_a_plain_scan_all_over_the_globe() {
    let mut compared = 0;
    for seed in 0..if cfg!(debug_assertions) { 8 } else { 400 } {
        let mut world = World::new(seed);
        for _ in 0..30 {
            world.change();
            compared += (0..6).map(|_| world.check(seed)).sum::<usize>();
            assert_eq!(world.slice.fresh(world.now), world.fresh().count() as u64, "seed {seed}");
        }
    }
    assert!(compared > 10_000, "only {compared} hits were compared");
}
