//! Reads ride requests: a plain file of them, or New York TLC trip records as published.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, bail};
use hexhail_protocol::{
    Point, Timestamp,
    table::{Column, Names, Table},
};

#[rustfmt::skip]
const COLUMNS: [Names; 5] = [
    &["time", "pickup_datetime", "tpep_pickup_datetime", "lpep_pickup_datetime",
      "trip_pickup_datetime", "pickup_time", "request_time", "timestamp"],
    &["pickup_lat", "pickup_latitude", "start_lat"],
    &["pickup_lng", "pickup_longitude", "pickup_lon", "start_lng", "start_lon"],
    &["dropoff_lat", "dropoff_latitude", "end_lat"],
    &["dropoff_lng", "dropoff_longitude", "dropoff_lon", "end_lng", "end_lon"],
];

/// Every replay starts at this instant, so that results do not depend on how a file counts time.
const START_MS: i64 = 1_000_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Asked {
    pub at: Timestamp,
    pub pickup: Point,
    pub dropoff: Point,
}

#[derive(Debug)]
pub struct Skipped {
    pub rows: usize,
    /// The place and the value in the first of them.
    pub first: String,
}

/// By cause.
pub type Skips = BTreeMap<&'static str, Skipped>;

/// The usable requests, of which there is at least one, in order of time.
pub fn read(path: &Path) -> Result<(Vec<Asked>, Skips)> {
    let (table, [time, places @ ..]) = Table::open(path, COLUMNS)?;
    let numbers = places.iter().map(|&column| table.numbers(column)).collect::<Result<Vec<_>>>()?;
    let degrees = |row: usize, index: usize, limit: f64| match numbers[index][row] {
        None => Err((places[index], "is not a number")),
        Some(0.0) => Err((places[index], "is zero, which stands for no fix")),
        Some(degrees) if degrees.abs() > limit => Err((places[index], "is out of range")),
        Some(degrees) => Ok(degrees),
    };
    let point = |row, index| {
        let (lat, lng) = (degrees(row, index, 90.0)?, degrees(row, index + 1, 180.0)?);
        Ok(Point::new(lat, lng).expect("both are in range"))
    };
    let request = |row, at: Option<Timestamp>| -> Result<_, (Column, &'static str)> {
        let at = at.ok_or((time, "is not a time"))?;
        Ok(Asked { at, pickup: point(row, 0)?, dropoff: point(row, 2)? })
    };
    let (mut requests, mut skips) = (Vec::new(), Skips::new());
    for (row, at) in table.times(time)?.into_iter().enumerate() {
        match request(row, at) {
            Ok(request) => requests.push(request),
            Err((column, cause)) => {
                let first = || Skipped { rows: 0, first: table.complaint(row, column, cause) };
                skips.entry(cause).or_insert_with(first).rows += 1;
            }
        }
    }
    requests.sort_by_key(|request| request.at);
    let Some(&Asked { at: start, .. }) = requests.first() else {
        let causes: Vec<_> = skips.into_values().map(|skipped| skipped.first).collect();
        bail!("no row can be used: {}", causes.join("; "));
    };
    for request in &mut requests {
        request.at = Timestamp::from_ms(START_MS) + request.at.since(start);
    }
    Ok((requests, skips))
}
