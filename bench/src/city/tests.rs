use std::fmt::Write;

use clap::Parser;
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::*;

const HEADER: &str = "time,pickup_lat,pickup_lng,dropoff_lat,dropoff_lng\n";
const SIDE: u32 = 12;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    args: Args,
}

/// About 330 m from its neighbours.
fn corner(row: u32, column: u32) -> String {
    format!("{:.4},{:.4}", 52.5 + f64::from(row) * 0.003, 13.4 + f64::from(column) * 0.005)
}

/// A grid of streets, each block of which takes a minute, with one bridge between its halves.
fn roads() -> String {
    let mut text = "from_lat,from_lng,to_lat,to_lng,seconds\n".to_owned();
    for (a, b) in (0..SIDE).flat_map(|a| (1..SIDE).map(move |b| (a, b))) {
        let river = b == SIDE / 2 && a > 0;
        let east = (!river).then(|| (corner(a, b - 1), corner(a, b)));
        for (from, to) in east.into_iter().chain([(corner(b - 1, a), corner(b, a))]) {
            writeln!(text, "{from},{to},60\n{to},{from},60").unwrap();
        }
    }
    text
}

fn replay(requests: &str, options: &str) -> anyhow::Result<(Vec<Run>, requests::Skips)> {
    let dir = tempfile::tempdir()?;
    let paths = ["requests.csv", "roads.csv"].map(|name| dir.path().join(name));
    std::fs::write(&paths[0], requests)?;
    std::fs::write(&paths[1], roads())?;
    let files = ["city", paths[0].to_str().unwrap(), "--roads", paths[1].to_str().unwrap()];
    simulate(&Line::try_parse_from(files.into_iter().chain(options.split(' ')))?.args)
}

#[test]
fn a_wait_runs_from_request_to_pickup_and_a_rider_leaves_after_120_s() {
    // The one car is back at 60 s, and a block away. It is then busy until 420 s.
    let (home, next, far) = (corner(0, 0), corner(1, 0), corner(5, 0));
    let requests = format!("{HEADER}0,{home},{next}\n10,{home},{far}\n299,{home},{next}\n");
    let (runs, _) = replay(&requests, "--fleet 1 --policy nearest,batch").unwrap();
    for run in runs {
        assert_eq!((run.requests, run.served, run.waits_s), (3, 2, vec![0.0, 110.0]));
    }
}

#[test]
fn batches_beat_the_baseline_in_a_scarce_city_and_a_seed_replays() {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let mut place = || corner(rng.random_range(0..SIDE), rng.random_range(0..SIDE));
    let rows = (0..200).map(|n| format!("{},{},{}\n", n * 10, place(), place()));
    let requests = HEADER.to_owned() + &rows.collect::<String>();
    let options = "--fleet 60 --policy nearest,batch --declines 20%";
    let (runs, _) = replay(&requests, options).unwrap();
    let [nearest, batch] = &runs[..] else { panic!("{runs:?}") };
    assert!(batch.served > nearest.served && batch.wait_mean_s < nearest.wait_mean_s, "{runs:?}");
    assert_eq!(runs, replay(&requests, options).unwrap().0);
    assert_ne!(runs, replay(&requests, &format!("{options} --seed 2")).unwrap().0);
    assert!(plot::draw(&runs).unwrap().contains("Picked up in time, with 60 cars"));

    let (refused, _) = replay(&requests, "--fleet 5 --policy nearest,batch --declines 1").unwrap();
    assert!(refused.iter().all(|run| run.served == 0 && run.wait_mean_s.is_none()));
}

#[test]
fn raw_taxi_records_are_sorted_and_their_bad_rows_counted() {
    let requests = "vendor_id, pickup_datetime, pickup_longitude, pickup_latitude, \
                    dropoff_longitude, dropoff_latitude\n\
                    CMT,2013-01-02 10:00:00,13.4,52.5,13.4,52.5030\n\
                    CMT,2013-01-01 10:00:00,13.4,52.5,13.4,52.5030\n\
                    CMT,2013-01-01 11:00:00,0,0,13.4,52.5\n\
                    CMT,2013-01-01 11:00:00,13.4,52.5,0,0\n\
                    CMT,2013-01-01 11:00:00,13.4,404.5,13.4,52.5\n\
                    CMT,,13.4,52.5,13.4,52.5\n";
    let (runs, skips) = replay(requests, "--fleet 1").unwrap();
    assert_eq!((runs[0].skipped, &runs[0].waits_s), (4, &vec![0.0, 60.0]));
    assert!(skips["is out of range"].first.contains("line 6: pickup_latitude \"404.5\""));
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let good = format!("{HEADER}0,{},{}\n", corner(0, 0), corner(1, 0));
    for (requests, options, cause) in [
        (&format!("{HEADER}0,0,0,0,0\n"), "--fleet 1", "no row can be used"),
        (&good, "--fleet 0", "--fleet"),
        (&good, "--declines 20", "a percentage such as 20%"),
        (&good, "--tune weights.pikup=1", "\"weights.pikup\" is not a setting"),
        (&good, "--tune candidates=0", "dispatch.candidates: must be from 1"),
    ] {
        let refusal = format!("{:#}", replay(requests, options).unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
}
