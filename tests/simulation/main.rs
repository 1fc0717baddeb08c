//! The real store, workers and routers on a fake clock and network, under seeded faults.
//!
//! A failure names its seed, and replays with `SEEDS=17 cargo test --test simulation`. `SEEDS` also
//! takes a range, such as `0..1000`, and `SEED_LOG=info` shows what the roles and the faults did.

mod faults;
mod network;
mod positions;
mod rides;
mod scenarios;
mod world;

use std::{ops::Range, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use tokio::time::sleep;

use crate::{faults::Weather, positions::Positions, rides::Rides, world::World};

const SEEDS_BY_DEFAULT: Range<u64> = 0..6;
const FAULTS_FOR: Duration = Duration::from_secs(20);

/// Returns a digest of every message and when it was sent.
fn simulate(seed: u64, weather: Weather) -> u64 {
    world::run(seed, async |world: Arc<World>| {
        let positions = Positions::start(&world, weather);
        let rides = Rides::start(&world, weather).await;
        faults::inflict(&world, weather, FAULTS_FOR).await;
        faults::recover(&world).await;
        positions.expect_health();
        sleep(Duration::from_secs(3)).await;
        positions.assert_exercised();
        rides.finish().await;
    })
}

fn for_each_seed(simulate: fn(u64, Weather) -> u64) {
    let seeds = std::env::var("SEEDS").map_or(SEEDS_BY_DEFAULT, |text| {
        let number = |text: &str| text.parse::<u64>().expect("SEEDS is N or FROM..TO");
        text.split_once("..")
            .map_or_else(|| number(&text)..number(&text) + 1, |(a, b)| number(a)..number(b))
    });
    let fails = |&seed: &u64| {
        let weather = if seed.is_multiple_of(3) { Weather::Calm } else { Weather::Stormy };
        std::panic::catch_unwind(AssertUnwindSafe(|| simulate(seed, weather))).is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn the_promises_hold_under_faults_and_everything_settles() {
    for_each_seed(simulate);
}

#[test]
fn a_seed_replays_message_for_message() {
    assert_eq!(simulate(1, Weather::Stormy), simulate(1, Weather::Stormy));
}
