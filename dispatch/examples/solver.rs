//! Times the assignment solver: `cargo run --release -p hexhail-dispatch --example solver`.
//!
//! Requests and cars are scattered over a city, and each request's candidates are its nearest cars.
//! The solver has most to do when there are about as many cars as requests.

use std::time::Instant;

use hexhail_dispatch::assignment::Assignment;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

const CANDIDATES: usize = 20;
const CITY_M: f64 = 15_000.0;
const UNMATCHED_MS: i64 = 1_200_000;
const RUNS: usize = 5;

fn city(requests: usize, cars: usize) -> Assignment {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut place = || (rng.random_range(0.0..CITY_M), rng.random_range(0.0..CITY_M));
    let fleet: Vec<(f64, f64)> = (0..cars).map(|_| place()).collect();
    let mut problem = Assignment::new(cars);
    for _ in 0..requests {
        let (x, y) = place();
        let drive_ms = |car: &(f64, f64)| (((car.0 - x).abs() + (car.1 - y).abs()) * 150.0) as i64;
        let mut edges: Vec<(u32, i64)> = (0..).zip(fleet.iter().map(drive_ms)).collect();
        edges.select_nth_unstable_by_key(CANDIDATES, |edge| edge.1);
        problem.push(UNMATCHED_MS, edges.into_iter().take(CANDIDATES));
    }
    problem
}

fn main() {
    println!("requests    cars  matched  median ms");
    let sizes = [500, 2500, 4500, 5000, 5500, 10_000].map(|cars| (5000, cars));
    for (requests, cars) in [(100, 100), (1000, 1000)].into_iter().chain(sizes) {
        let problem = city(requests, cars);
        let mut runs = [(); RUNS].map(|()| {
            let start = Instant::now();
            let matched = problem.solve().iter().flatten().count();
            (start.elapsed(), matched)
        });
        runs.sort();
        let (took, matched) = runs[RUNS / 2];
        println!("{requests:>8} {cars:>7} {matched:>8} {:>10.2}", took.as_secs_f64() * 1e3);
    }
}
