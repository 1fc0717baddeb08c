//! The real stores, workers and routers on a fake clock and network, under seeded faults.
//!
//! A failure names its seed, and replays with `SEEDS=17 cargo test --test simulation the_promises`.
//! `SEEDS` also takes a range, such as `0..1000`, and `SEED_LOG=info` shows what the roles and the
//! faults did.

mod database;
mod faults;
mod network;
mod positions;
mod rides;
mod scenarios;
mod seeds;
mod vendor;
mod world;

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use crate::{
    faults::Weather,
    positions::Positions,
    rides::Rides,
    world::{Record, STORES, World},
};

/// As in the binary. Unoptimised, it is slower than the system's.
#[cfg(not(debug_assertions))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FAULTS_FOR: Duration = Duration::from_secs(20);
/// Apps try again for ever, so without this a cluster that never heals would hang its seed.
const SEED_MAX: Duration = Duration::from_secs(300);

fn simulate(seed: u64) -> Record {
    let weather = if seed.is_multiple_of(3) { Weather::Calm } else { Weather::Stormy };
    let stores = if seed % 4 == 2 { &STORES[..1] } else { &STORES };
    world::run_on(stores, seed, async |world: Arc<World>| {
        let life = async {
            let positions = Positions::start(&world, weather);
            let rides = Rides::start(&world, weather).await;
            faults::inflict(&world, weather, FAULTS_FOR).await;
            rides.close();
            faults::recover(&world).await;
            positions.expect_health();
            sleep(Duration::from_secs(2)).await;
            positions.assert_exercised();
            positions.stop();
            rides.finish().await;
        };
        timeout(SEED_MAX, life).await.expect("the cluster never settled");
    })
}

#[test]
fn the_promises_hold_under_faults_and_everything_settles() {
    seeds::run_all(simulate);
}

#[test]
fn a_seed_replays_message_for_message() {
    assert_eq!(simulate(5), simulate(5));
}
