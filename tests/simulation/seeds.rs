//! Runs the seeds that `SEEDS` names on `SEED_THREADS` threads, and adds up what they did.

use std::{collections::BTreeMap, env, ops::Range, panic::catch_unwind, thread, time::Instant};

use parking_lot::Mutex;

use crate::world::Record;

const SEEDS_BY_DEFAULT: Range<u64> = 0..4;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SEEDS") else { return SEEDS_BY_DEFAULT };
    let number = |text: &str| text.parse::<u64>().expect("SEEDS is N or FROM..TO");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(a, b)| number(a)..number(b))
}

fn threads() -> usize {
    let given = env::var("SEED_THREADS").map(|text| text.parse().expect("SEED_THREADS is from 1"));
    given.unwrap_or_else(|_| thread::available_parallelism().unwrap()).get()
}

/// Goes on past a seed that fails, and fails at the end.
pub fn run_all(simulate: fn(u64) -> Record) {
    let (started, count, left) = (Instant::now(), seeds().count(), Mutex::new(seeds()));
    assert!(count > 0, "SEEDS names no seed");
    let (totals, failed) = (Mutex::new(BTreeMap::<_, u64>::new()), Mutex::new(Vec::new()));
    let work = || {
        for seed in std::iter::from_fn(|| left.lock().next()) {
            let Ok(Record { counts, .. }) = catch_unwind(|| simulate(seed)) else {
                println!("seed {seed} FAILED");
                failed.lock().push(seed);
                continue;
            };
            counts.into_iter().for_each(|(of, n)| *totals.lock().entry(of).or_default() += n);
        }
    };
    thread::scope(|scope| (0..threads()).for_each(|_| drop(scope.spawn(work))));

    let mut failed = failed.into_inner();
    failed.sort();
    println!(
        "{count} seeds in {:.1?}, of which {} failed. The rest had:",
        started.elapsed(),
        failed.len()
    );
    totals.into_inner().iter().for_each(|(of, n)| println!("{n:>12} {of}"));
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}
