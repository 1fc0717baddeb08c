//! The messages of Traccar Client, OsmAnd and OwnTracks, as pings.

use hexhail_protocol::{
    Timestamp,
    ping::{Duty, PINGS_PER_CALL_MAX, Ping},
};
use serde_json::Value;

const MPS_PER_KNOT: f64 = 1852.0 / 3600.0;
const MPS_PER_KMH: f64 = 1000.0 / 3600.0;

/// Judged `invalid`, so that `driver show` can say what became of it.
pub const UNREADABLE: Ping = Ping {
    lat: f64::NAN,
    lng: f64::NAN,
    heading: None,
    speed_mps: None,
    accuracy_m: None,
    at: None,
    sent_at: None,
    duty: Duty::Available,
};

/// The fixes in a request, whatever its `Content-Type`. A message about anything else has none.
pub fn read(query: &str, body: &str) -> Vec<Ping> {
    let body = body.trim();
    if !body.starts_with(['{', '[']) {
        return form(query, body).into_iter().collect();
    }
    let Ok(message) = serde_json::from_str::<Value>(body) else { return vec![UNREADABLE] };
    let fixes = each(&message).iter().flat_map(|message| {
        let own = (message["_type"] == "location").then(|| owntracks(message));
        own.into_iter().chain(each(&message["location"]).iter().map(traccar))
    });
    fixes.take(PINGS_PER_CALL_MAX).collect()
}

/// Apps that send batches put a list where one message would be.
fn each(value: &Value) -> &[Value] {
    match value {
        Value::Array(list) => list,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// A fix's fields, as text.
struct Fields {
    lat: Option<String>,
    lng: Option<String>,
    time: Option<String>,
    heading: Option<String>,
    accuracy: Option<String>,
    speed: Option<String>,
    mps_per_unit: f64,
}

impl Fields {
    fn ping(self) -> Ping {
        let number = |text: Option<String>| pointed(&text?).parse::<f64>().ok();
        let (Some(lat), Some(lng)) = (number(self.lat), number(self.lng)) else {
            return UNREADABLE;
        };
        let at = self.time.as_deref().map(time);
        // A fix of unknown age must not pass for a new one.
        if at == Some(None) {
            return UNREADABLE;
        }
        Ping {
            lat,
            lng,
            heading: number(self.heading).map(|degrees| degrees as f32),
            speed_mps: number(self.speed).map(|speed| (speed * self.mps_per_unit) as f32),
            accuracy_m: number(self.accuracy).filter(|m| *m > 0.0).map(|m| m as f32),
            at: at.flatten(),
            ..UNREADABLE
        }
    }
}

/// Some phones write numbers as their language does, with a decimal comma.
fn pointed(number: &str) -> String {
    number.trim().replace(',', ".")
}

fn time(text: &str) -> Option<Timestamp> {
    let text = pointed(text);
    // In a query, the `+` of an offset that was not escaped arrives as a space.
    let offset = text.rsplit_once(' ').filter(|(time, _)| time.contains(':'));
    let offset = offset.map(|(time, offset)| format!("{time}+{offset}"));
    let utc = format!("{text}Z");
    [text, utc].into_iter().chain(offset).find_map(|spelling| spelling.parse().ok())
}

/// Traccar Client 7 and 10, and OsmAnd.
fn form(query: &str, body: &str) -> Option<Ping> {
    let pairs = [query, body].into_iter().flat_map(|text| form_urlencoded::parse(text.as_bytes()));
    let pairs: Vec<_> = pairs.filter(|(_, value)| !value.trim().is_empty()).collect();
    // The last counts, since an app adds its own to any that its address came with.
    let field = |name: &str| {
        let pair = pairs.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name));
        pair.map(|(_, value)| value.trim().to_owned())
    };
    let (lat, lng) = match (field("lat"), field("lon"), field("location")) {
        (None, None, None) => return None,
        (None, None, Some(both)) => halves(&both).unzip(),
        (lat, lng, _) => (lat, lng),
    };
    if field("valid").is_some_and(|valid| valid == "0" || valid.eq_ignore_ascii_case("false")) {
        return Some(Ping::default());
    }
    let in_mps = field("speed_unit").is_some_and(|unit| unit == "mps");
    let fields = Fields {
        lat,
        lng,
        time: field("timestamp"),
        heading: field("bearing").or_else(|| field("heading")),
        accuracy: field("accuracy"),
        speed: field("speed"),
        mps_per_unit: if in_mps { 1.0 } else { MPS_PER_KNOT },
    };
    Some(fields.ping())
}

/// `lat,lon`. With a decimal comma in only one of them, there is no telling which.
fn halves(both: &str) -> Option<(String, String)> {
    match both.split(',').collect::<Vec<_>>()[..] {
        [lat, lng] => Some((lat.into(), lng.into())),
        [a, b, c, d] => Some((format!("{a}.{b}"), format!("{c}.{d}"))),
        _ => None,
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Traccar Client 9.
fn traccar(location: &Value) -> Ping {
    let names = ["latitude", "longitude", "heading", "accuracy", "speed"];
    let [lat, lng, heading, accuracy, speed] = names.map(|name| text(&location["coords"][name]));
    let time = text(&location["timestamp"]);
    Fields { lat, lng, time, heading, accuracy, speed, mps_per_unit: 1.0 }.ping()
}

fn owntracks(message: &Value) -> Ping {
    let names = ["lat", "lon", "tst", "cog", "acc", "vel"];
    let [lat, lng, time, heading, accuracy, speed] = names.map(|name| text(&message[name]));
    Fields { lat, lng, time, heading, accuracy, speed, mps_per_unit: MPS_PER_KMH }.ping()
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::{ping::Verdict, settings::Location};

    use super::*;
    use crate::caller::tests::now;

    #[test]
    fn every_app_gives_the_same_ping() {
        let knots = "id=7&timestamp=1800000000&lat=52.5&lon=13.25&speed=36&bearing=90&accuracy=5";
        let osmand = "speed_unit=mps&lat=52.5&lon=13.25&timestamp=1800000000000&speed=18.52&bearing=90.0&accuracy=5";
        let traccar = r#"{"device_id": "7", "location": {"timestamp": "2027-01-15T08:00:00.000Z", "coords":
            {"latitude": 52.5, "longitude": 13.25, "speed": 18.52, "heading": 90, "accuracy": 5}}}"#;
        let owntracks = r#"{"_type": "location", "lat": 52.5, "lon": 13.25, "tst": 1800000000,
            "vel": 66.672, "cog": 90, "acc": 5}"#;
        let (heading, speed_mps, accuracy_m) = (Some(90.0), Some(18.52), Some(5.0));
        let at = Some(now());
        let ping = Ping { lat: 52.5, lng: 13.25, heading, speed_mps, accuracy_m, at, ..UNREADABLE };
        for (query, body) in
            [(knots, ""), ("accuracy=high", knots), (osmand, ""), ("", traccar), ("", owntracks)]
        {
            assert_eq!(read(query, body), [ping], "{query}{body}");
        }
        assert_eq!(read("", &format!("[{owntracks}, {owntracks}]")), [ping; 2]);
    }

    #[test]
    fn a_decimal_comma_never_cuts_a_number_short() {
        for query in [
            "lat=53,0792962&lon=8,8016937",
            "lat=53%2C0792962&lon=8.8016937&accuracy=0&speed=&bearing={6}",
            "location=53.0792962,8.8016937",
            "location=53,0792962,8,8016937",
        ] {
            let ping = Ping { lat: 53.0792962, lng: 8.8016937, ..UNREADABLE };
            assert_eq!(read(query, ""), [ping], "{query}");
        }
    }

    #[test]
    fn every_spelling_of_a_time_is_the_same_moment() {
        for time in [
            "1800000000,0",
            "2027-01-15T08:00:00Z",
            "2027-01-15T08:00:00",
            "2027-01-15+08:00:00",
            "2027-01-15%2008:00:00",
            "2027-01-15T10:00:00+02:00",
            "2027-01-15T10:00:00%2B0200",
            "2027-01-15T03:00:00-05:00",
        ] {
            assert_eq!(
                read(&format!("lat=1&lon=1&timestamp={time}"), "")[0].at,
                Some(now()),
                "{time}"
            );
        }
    }

    #[test]
    fn a_bad_fix_earns_a_verdict_and_any_other_message_is_ignored() {
        let verdict = |query, body| {
            read(query, body).pop().map(|ping| ping.fix(now(), &Location::default()).unwrap_err())
        };
        for query in ["lat=1", "lat=91&lon=1", "location=53,07,8", "lat=1&lon=1&timestamp=noon"] {
            assert_eq!(verdict(query, ""), Some(Verdict::Invalid), "{query}");
        }
        for body in ["{", r#"{"_type": "location"}"#, r#"{"location": 7}"#] {
            assert_eq!(verdict("", body), Some(Verdict::Invalid), "{body}");
        }
        assert_eq!(verdict("lat=1&lon=1&valid=false", ""), Some(Verdict::NoFix));
        for body in ["", "id=7", "[]", r#"{"_type": "waypoint", "lat": 1, "lon": 1}"#] {
            assert_eq!(verdict("", body), None, "{body}");
        }
    }
}
