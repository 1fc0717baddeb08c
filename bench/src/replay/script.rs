//! A file's fixes, and when each is to be played. No I/O but reading the file.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::{Result, ensure};
use hexhail_protocol::{
    Point, Span, Timestamp,
    ping::{JUMP_M, Ping},
    settings::{Location, Settings},
    table::{Names, Table},
};
use tokio::time::Instant;

use crate::{
    load::{Limit, Pace},
    session::stale_after,
};

const ID: Names = &[
    "driver_id",
    "vehicle_id",
    "device_id",
    "taxi_id",
    "car_id",
    "driver",
    "vehicle",
    "device",
    "taxi",
    "id",
    "trip_id",
    "track_id",
    "trip",
];
const TIME: Names = &[
    "timestamp",
    "date_time",
    "time",
    "at",
    "ts",
    "recorded_at",
    "fix_time",
    "gps_time",
    "time_utc",
    "date",
];
const LAT: Names = &["lat", "latitude", "y"];
const LNG: Names = &["lng", "lon", "long", "longitude", "x"];
const HEADING: Names = &["heading", "bearing", "course"];
const ACCURACY: Names = &["accuracy", "accuracy_m"];

/// A silence of the whole file that is longer than the first is cut to the second.
const LONG_GAP: Span = Span::from_secs(60);
const SKIPPED_GAP: Span = Span::from_secs(5);

/// The readable rows of a file, oldest first.
pub struct Recording {
    pub ids: Vec<String>,
    pub fixes: Vec<Fix>,
    pub unreadable: u64,
    /// What was wrong with the first unreadable row.
    pub complaint: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Fix {
    /// A place in [`Recording::ids`].
    pub driver: usize,
    pub at: Timestamp,
    /// Unchecked: judging it is the cluster's job.
    pub ping: Ping,
}

impl Fix {
    pub fn point(&self) -> Option<Point> {
        self.ping.fix(self.at, &Location::default()).ok().map(|fix| fix.point)
    }
}

impl Recording {
    pub fn read(path: &Path) -> Result<Self> {
        let (table, [id, time, lat, lng]) = Table::open(path, [ID, TIME, LAT, LNG])?;
        let (times, lats, lngs) = (table.times(time)?, table.numbers(lat)?, table.numbers(lng)?);
        let optional = |names| table.column(names).map(|it| table.numbers(it)).transpose();
        let (headings, accuracies) = (optional(HEADING)?, optional(ACCURACY)?);
        let mut drivers = BTreeMap::new();
        let mut all = Self { ids: vec![], fixes: vec![], unreadable: 0, complaint: None };
        for (row, name) in table.texts(id).enumerate() {
            let cell = |column: &Option<Vec<Option<f64>>>| Some(column.as_ref()?[row]? as f32);
            let (column, cause) = match (times[row], lats[row], lngs[row]) {
                _ if name.is_empty() => (id, "is empty"),
                (None, ..) => (time, "is not a date with a time of day, or a number of seconds"),
                (_, None, _) => (lat, "is not a number"),
                (.., None) => (lng, "is not a number"),
                (Some(at), Some(lat), Some(lng)) => {
                    let driver = *drivers.entry(name).or_insert_with(|| {
                        all.ids.push(name.to_owned());
                        all.ids.len() - 1
                    });
                    let (heading, accuracy_m) = (cell(&headings), cell(&accuracies));
                    let ping = Ping { lat, lng, heading, accuracy_m, ..Ping::default() };
                    all.fixes.push(Fix { driver, at, ping });
                    continue;
                }
            };
            all.unreadable += 1;
            all.complaint.get_or_insert_with(|| table.complaint(row, column, cause));
        }
        ensure!(!all.fixes.is_empty(), "no row can be read: {}", all.complaint.unwrap_or_default());
        all.fixes.sort_by_key(|fix| fix.at);
        Ok(all)
    }

    /// When each fix is due, from the start. Fails, naming the settings to raise, if the cluster
    /// would refuse a fix only because it comes `speed` times sooner.
    pub fn schedule(&self, speed: f64, settings: &Settings) -> Result<Vec<Span>> {
        let (allowed_kmh, stale_after) = (settings.location.max_speed_kmh, stale_after(settings));
        // A limit above the default is taken to have been raised for the sake of a replay.
        let real_kmh = allowed_kmh.min(Location::default().max_speed_kmh);
        let limit = Limit::of_a_driver(settings);
        let origin = Instant::now();
        let mut paces = vec![Pace::new(limit, origin); self.ids.len()];
        let mut latest: Vec<Option<(Point, Timestamp, u64)>> = vec![None; self.ids.len()];
        let (mut clock_ms, mut previous) = (0.0_f64, self.fixes[0].at);
        let (mut teleports, mut longest_wait) = (false, Duration::ZERO);
        let mut dues = Vec::with_capacity(self.fixes.len());
        for fix in &self.fixes {
            let gap = fix.at.since(std::mem::replace(&mut previous, fix.at));
            clock_ms += if gap > LONG_GAP { SKIPPED_GAP } else { gap }.ms() as f64 / speed;
            if let Some(to) = fix.point() {
                if let Some((from, at, due_ms)) = latest[fix.driver] {
                    let beyond_m = (from.distance_m(to) - JUMP_M).max(0.0);
                    let takes_ms = |kmh: f64| (beyond_m * 3600.0 / kmh).ceil();
                    // Once the old fix is stale, no move is a teleport.
                    let least_ms = takes_ms(allowed_kmh).min(stale_after.ms() as f64 + 1.0);
                    let real_gap = fix.at.since(at);
                    if real_gap > LONG_GAP.min(stale_after) {
                        clock_ms = clock_ms.max(due_ms as f64 + least_ms);
                    } else if takes_ms(real_kmh) <= real_gap.ms() as f64 {
                        let sped_up_ms = (real_gap.ms() as f64 / speed).ceil();
                        teleports |= least_ms > sped_up_ms;
                        // Dates are whole milliseconds, and rounding must not tip a verdict.
                        clock_ms = clock_ms.max(due_ms as f64 + least_ms.min(sped_up_ms));
                    }
                }
                latest[fix.driver] = Some((to, fix.at, clock_ms as u64));
            }
            let due = Span::from_ms(clock_ms as u64);
            let (pace, now) = (&mut paces[fix.driver], origin + due.duration());
            longest_wait = longest_wait.max(pace.wait(now));
            pace.spend(now);
            dues.push(due);
        }

        let mut raises = Vec::new();
        if teleports {
            raises.push(format!("location.max_speed_kmh={}", (real_kmh * speed).ceil()));
        }
        if longest_wait > stale_after.duration() / 10 {
            let usual = Location::default().pings_per_s;
            let per_s = (usual * speed).max(self.busiest_per_s() * speed * 2.0).ceil();
            raises.push(format!("{}={}", limit.setting, per_s.max(2.0 * limit.per_s)));
        }
        ensure!(
            raises.is_empty(),
            "at --speed {speed} the cluster would refuse good fixes for coming too soon: lower \
             --speed, or start it with --set {}",
            raises.join(" --set ")
        );
        Ok(dues)
    }

    /// The most fixes that one driver has within one second of the recording's clock.
    fn busiest_per_s(&self) -> f64 {
        let mut seconds = vec![(0, 0); self.ids.len()];
        let count = |fix: &Fix| {
            let (second, count) = &mut seconds[fix.driver];
            *count = if *second == fix.at.ms() / 1000 { *count + 1 } else { 1 };
            *second = fix.at.ms() / 1000;
            *count
        };
        f64::from(self.fixes.iter().map(count).max().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One driver's fixes, as seconds and metres north.
    fn recording(fixes: impl IntoIterator<Item = (i64, f64)>) -> Recording {
        let fix = |(seconds, metres)| {
            let ping = Ping::at_point(Point::new(41.0, -8.0).unwrap().travel(0.0, metres));
            Fix { driver: 0, at: Timestamp::from_ms(seconds * 1000), ping }
        };
        let fixes = fixes.into_iter().map(fix).collect();
        Recording { ids: vec!["a".into()], fixes, unreadable: 0, complaint: None }
    }

    fn raised(times: f64) -> Settings {
        let mut settings = Settings::default();
        settings.location.max_speed_kmh *= times;
        settings.location.pings_per_s *= times;
        settings
    }

    fn dues_ms(recording: &Recording, speed: f64, settings: &Settings) -> Vec<u64> {
        recording.schedule(speed, settings).unwrap().into_iter().map(Span::ms).collect()
    }

    #[test]
    fn a_speed_that_would_make_false_refusals_names_settings_that_do_not() {
        let motorway = recording((0..100).map(|n| (15 * n, 450.0 * n as f64)));
        let refusal = motorway.schedule(100.0, &raised(1.0)).unwrap_err().to_string();
        let advice = "--set location.max_speed_kmh=25000 --set location.pings_per_s=200";
        assert!(refusal.ends_with(advice), "{refusal}");
        assert_eq!(dues_ms(&motorway, 100.0, &raised(100.0))[99], 14_850);
    }

    #[test]
    fn a_real_jump_gets_no_extra_time() {
        let jump = recording([(0, 0.0), (15, 5000.0), (30, 100.0)]);
        assert_eq!(dues_ms(&jump, 100.0, &raised(100.0)), [0, 150, 300]);
    }

    #[test]
    fn a_long_gap_is_skipped_but_leaves_time_for_the_move_across_it() {
        let days = recording([(0, 0.0), (86_400, 100.0), (2 * 86_400, 7244.0)]);
        assert_eq!(dues_ms(&days, 100.0, &raised(100.0)), [0, 50, 1050]);
    }
}
