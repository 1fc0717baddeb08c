//! What must hold of each reader, whatever bytes it is given. `fuzz/` builds this file too.

#[path = "meter.rs"]
mod meter;

use std::{io::Write, path::Path};

use hexhail_bench::{city, replay::Recording};
use hexhail_gateway::readers;
use hexhail_geo_index::Area;
use hexhail_protocol::{
    Point, Timestamp, codec,
    feed::Opened,
    packed::{Packed, Unpacker},
    ping::{PINGS_PER_CALL_MAX, Ping},
    public::{Down, NearbyReply, PingsReply, Request, Up},
    settings::{Location, Settings, marketplace::Routing},
    trip::Trip,
};
use hexhail_trip_store::{decode_record, encode_record};
use serde::{Serialize, de::DeserializeOwned};

/// serde sets aside up to 1 MiB for each list that it is inside.
const HELD_BYTES_MAX: usize = 6 << 20;
/// A tree of tiny JSON objects is the worst.
const HELD_PER_BYTE_MAX: usize = 300;

/// Panics if the target `name` finds fault. Returns whether its reader took the bytes.
pub fn run(name: &str, bytes: &[u8]) -> bool {
    let target = match name {
        "frames" => frames,
        "packed" => packed,
        "trackers" => trackers,
        "pings" => pings,
        "areas" => areas,
        "records" => records,
        "fixes" => fixes,
        "requests" => requests,
        "roads" => roads,
        _ => panic!("there is no target {name:?}"),
    };
    let mut taken = false;
    let held = meter::peak_bytes(|| taken = target(bytes));
    assert!(held <= HELD_BYTES_MAX + HELD_PER_BYTE_MAX * bytes.len(), "it held {held} bytes");
    taken
}

fn frames(bytes: &[u8]) -> bool {
    // Bytes are compared, since a NaN equals nothing.
    fn comes_back<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> bool {
        let sealed = codec::open::<T>(bytes).map(|message| codec::seal(&message));
        sealed.inspect(|it| assert_eq!(codec::seal(&codec::open::<T>(it).unwrap()), *it)).is_ok()
    }
    let sealed = |read: Result<Request, _>| read.ok().map(|request| codec::seal(&request));
    let by_hand = Opened::new(bytes).and_then(|opened| match opened {
        Opened::Pings(entries) => entries.collect::<Result<_, _>>().map(Request::Pings),
        Opened::Nearby(queries) => Ok(Request::Nearby(queries)),
    });
    assert_eq!(sealed(by_hand), sealed(codec::open(bytes)), "the two readers agree");
    comes_back::<Up>(bytes)
        | comes_back::<Down>(bytes)
        | comes_back::<Request>(bytes)
        | comes_back::<PingsReply>(bytes)
        | comes_back::<NearbyReply>(bytes)
        | comes_back::<Trip>(bytes)
        | comes_back::<Settings>(bytes)
}

fn packed(bytes: &[u8]) -> bool {
    let (mut reports, mut hits) = (Unpacker(bytes), Unpacker(bytes));
    for hit in std::iter::from_fn(|| hits.hit()) {
        let mut again = Packed::default();
        again.push_hit(&hit);
        assert_eq!(Unpacker(again.bytes()).hit(), Some(hit));
    }
    let reports = std::iter::from_fn(|| reports.report()).inspect(|report| {
        let mut again = Packed::default();
        again.push_report(report);
        assert_eq!(Unpacker(again.bytes()).report().as_ref(), Some(report));
    });
    reports.count() > 0
}

fn is_usable(ping: &Ping) -> bool {
    ping.fix(Timestamp::from_ms(1_800_000_000_000), &Location::default()).is_ok()
}

/// The first line is the query, and the rest the body.
fn trackers(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let (query, body) = text.split_once('\n').unwrap_or((&text, ""));
    let pings = readers::tracker(query, body);
    assert!(pings.len() <= PINGS_PER_CALL_MAX);
    let usable = pings.into_iter().filter(is_usable).inspect(|Ping { lat, lng, at, .. }| {
        let time = at.map_or(String::new(), |at| at.to_string());
        let again = readers::tracker(&format!("lat={lat}&lon={lng}&timestamp={time}"), "")[0];
        assert_eq!((again.lat, again.lng, again.at), (*lat, *lng, *at));
    });
    usable.count() > 0
}

fn pings(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    let _ = readers::up(&text);
    let entries = readers::entries(&text).unwrap_or_else(|_| vec![&text]);
    let sound = entries.into_iter().filter(|entry| {
        let ping = readers::ping(entry).filter(|ping| Point::new(ping.lat, ping.lng).is_ok());
        assert_eq!(ping.is_some(), readers::check_ping(entry).is_ok(), "a refusal has a reason");
        if let Some(entry) = readers::fleet_ping(entry).filter(|entry| is_usable(&entry.ping)) {
            assert_eq!(Some(entry.ping), ping);
        }
        let gist = |ping: Ping| (ping.lat, ping.lng, ping.at, ping.sent_at, ping.duty);
        let again = ping.and_then(|ping| readers::ping(&serde_json::to_string(&ping).unwrap()));
        assert_eq!(again.map(gist), ping.map(gist));
        ping.is_some()
    });
    sound.count() > 0
}

fn areas(bytes: &[u8]) -> bool {
    let Ok(area) = Area::from_geojson(&String::from_utf8_lossy(bytes)) else { return false };
    let bounds = area.bounds();
    for point in [bounds.south_west, bounds.north_east, Point::new(52.5, 13.4).unwrap()] {
        let distance_m = area.distance_m(point);
        assert!((0.0..2.1e7).contains(&distance_m), "{distance_m} m");
        assert!(!area.contains(point) || bounds.contains(point) && distance_m == 0.0);
    }
    true
}

/// A line of a backup. Every back end keeps the same JSON.
fn records(bytes: &[u8]) -> bool {
    let Ok(record) = decode_record(bytes) else { return false };
    let mut line = Vec::new();
    encode_record(&record, &mut line);
    let again = decode_record(&line).unwrap();
    assert_eq!((again.key(), again.deadline()), (record.key(), record.deadline()));
    assert_eq!(again, record);
    true
}

fn from_file<T>(bytes: &[u8], read: fn(&Path) -> anyhow::Result<T>) -> Option<T> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    read(file.path()).ok()
}

fn fixes(bytes: &[u8]) -> bool {
    let Some(recording) = from_file(bytes, Recording::read) else { return false };
    assert!(recording.fixes.is_sorted_by_key(|fix| fix.at));
    assert!(recording.fixes.iter().all(|fix| !recording.ids[fix.driver].is_empty()));
    if let Ok(due) = recording.schedule(1.0, &Settings::default()) {
        assert_eq!(due.len(), recording.fixes.len());
    }
    true
}

fn requests(bytes: &[u8]) -> bool {
    let Some((requests, _)) = from_file(bytes, city::requests::read) else { return false };
    assert!(!requests.is_empty() && requests.is_sorted_by_key(|request| request.at));
    true
}

fn roads(bytes: &[u8]) -> bool {
    let roads = Some(String::from_utf8_lossy(bytes).into());
    let router = hexhail_dispatch::Router::new("routing", &Routing { roads, ..Routing::default() });
    router.inspect_err(|bad| assert!(bad.to_string().contains("routing.roads"))).is_ok()
}
