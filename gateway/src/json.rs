//! Reading callers' JSON, so that an error names its field and a bad ping spoils only itself.

use std::fmt;

use hexhail_protocol::{
    Code, DriverId, Name, Point, Problem, Timestamp,
    ping::{Duty, FleetPing, PINGS_PER_CALL_MAX, Ping},
    public::Up,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

/// The whole of `text` as a `T`.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Problem> {
    let value: &RawValue = serde_json::from_str(text).map_err(malformed)?;
    // serde would also read a struct from an array of its fields.
    if !value.get().starts_with('{') {
        return Err(Code::Invalid.because("expected a JSON object"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(|error| Code::Invalid.because(reworded::<T>(text, error)))
}

type FieldError = serde_path_to_error::Error<serde_json::Error>;

/// Of a choice that has the wrong type, the reader of text says only "expected value".
fn reworded<'a, T: Deserialize<'a>>(text: &str, error: FieldError) -> FieldError {
    // A tree may take a hundred times the memory of its text.
    let is_worthwhile = error.inner().is_syntax() && text.len() <= crate::limits::SMALL_BYTES;
    let tree = is_worthwhile.then(|| text.parse::<serde_json::Value>().ok()).flatten();
    tree.and_then(|tree| serde_path_to_error::deserialize::<_, T>(tree).err()).unwrap_or(error)
}

/// For a body that may be left out.
pub fn parse_or_default<T: serde::de::DeserializeOwned + Default>(
    text: &str,
) -> Result<T, Problem> {
    if text.trim().is_empty() { Ok(T::default()) } else { parse(text) }
}

fn malformed(error: serde_json::Error) -> Problem {
    Code::BadRequest.because(format!("the JSON is malformed: {error}"))
}

/// The entries of an array of pings, still unread.
pub fn entries(text: &str) -> Result<Vec<&str>, Problem> {
    if !is_array(text) {
        return Err(Code::Invalid.because("expected a JSON array of pings"));
    }
    let mut reader = serde_json::Deserializer::from_str(text);
    let (entries, count) = reader.deserialize_seq(Entries).map_err(malformed)?;
    reader.end().map_err(malformed)?;
    crate::pings::check_count(count).map(|()| entries)
}

pub fn is_array(text: &str) -> bool {
    text.trim_start().starts_with('[')
}

/// Counts all entries, and keeps no more than a call may have.
struct Entries;

impl<'a> de::Visitor<'a> for Entries {
    type Value = (Vec<&'a str>, usize);

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: de::SeqAccess<'a>>(self, mut array: A) -> Result<Self::Value, A::Error> {
        let (mut entries, mut count) = (Vec::new(), 0);
        while let Some(entry) = array.next_element::<&RawValue>()? {
            count += 1;
            if count <= PINGS_PER_CALL_MAX {
                entries.push(entry.get());
            }
        }
        Ok((entries, count))
    }
}

type Unread<'a> = Option<&'a RawValue>;

fn read<'a, T: Deserialize<'a>>(field: Unread<'a>) -> Option<T> {
    serde_json::from_str(field?.get()).ok()
}

/// `None` if the field is there and is no `T`.
fn read_or_default<'a, T: Deserialize<'a> + Default>(field: Unread<'a>) -> Option<T> {
    if field.is_some() { read(field) } else { Some(T::default()) }
}

/// A ping, with the fields that travel beside it on one interface or another.
#[derive(Default, Deserialize)]
struct Sent<'a> {
    lat: f64,
    lng: f64,
    heading: Option<f32>,
    speed_mps: Option<f32>,
    accuracy_m: Option<f32>,
    at: Option<Timestamp>,
    sent_at: Option<Timestamp>,
    duty: Option<Duty>,
    #[serde(borrow, rename = "type")]
    kind: Unread<'a>,
    id: Unread<'a>,
    product: Unread<'a>,
    tags: Unread<'a>,
}

/// What still counts in a ping that cannot be read whole: whose it is, and whether it ends a shift.
#[derive(Deserialize)]
struct Remains<'a> {
    #[serde(borrow, rename = "type")]
    kind: Unread<'a>,
    id: Unread<'a>,
    at: Unread<'a>,
    sent_at: Unread<'a>,
    duty: Option<Duty>,
}

impl<'a> Sent<'a> {
    /// A ping with a bad field comes back without a position, to be judged `invalid`. `None` means
    /// that not even its duty is known.
    fn read(text: &'a str) -> Option<Self> {
        if !text.trim_start().starts_with('{') {
            return None;
        }
        serde_json::from_str(text).ok().or_else(|| {
            let Remains { kind, id, at, sent_at, duty } = serde_json::from_str(text).ok()?;
            let (at, sent_at) = (read(at), read(sent_at));
            Some(Self { lat: f64::NAN, at, sent_at, duty, kind, id, ..Self::default() })
        })
    }

    fn ping(&self) -> Ping {
        let Self { lat, lng, heading, speed_mps, accuracy_m, at, sent_at, duty, .. } = *self;
        let duty = duty.unwrap_or_default();
        Ping { lat, lng, heading, speed_mps, accuracy_m, at, sent_at, duty }
    }
}

pub fn ping(text: &str) -> Option<Ping> {
    Sent::read(text).map(|sent| sent.ping())
}

/// What is wrong with a ping, if it is `invalid`.
pub fn check_ping(text: &str) -> Result<(), Problem> {
    let Sent { lat, lng, .. } = parse(text)?;
    Point::new(lat, lng).map(drop).map_err(|bad| Code::Invalid.because(bad))
}

pub fn fleet_ping(text: &str) -> Option<FleetPing> {
    let sent = Sent::read(text)?;
    let mut entry = FleetPing::new(read::<DriverId>(sent.id)?.as_str(), sent.ping());
    match read_or_default::<Option<Name>>(sent.product).zip(read_or_default(sent.tags)) {
        Some(labels) => (entry.product, entry.tags) = labels,
        None => entry.ping.lat = f64::NAN,
    }
    Some(entry)
}

/// A WebSocket message. `None` is a ping too broken to pass on.
pub fn up(text: &str) -> Result<Option<Up>, Problem> {
    #[derive(Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Kind {
        Ping,
        Token,
        Receipt,
    }
    #[derive(Deserialize)]
    struct Tagged {
        r#type: Kind,
    }
    #[derive(Deserialize)]
    struct Renewal {
        token: String,
    }
    if let Some(sent) = Sent::read(text)
        && matches!(read(sent.kind), Some(Kind::Ping))
    {
        return Ok(Some(Up::Ping(sent.ping())));
    }
    match parse::<Tagged>(text)?.r#type {
        Kind::Ping => Ok(None),
        Kind::Receipt => Ok(Some(Up::Receipt {})),
        Kind::Token => Ok(Some(Up::Token { token: parse::<Renewal>(text)?.token })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_ping_is_refused_naming_its_field() {
        for (text, field) in [
            (r#"{"lat": -96.34, "lng": 30.61}"#, "lat"),
            (r#"{"lat": "52", "lng": 13}"#, "lat"),
            (r#"{"lat": 52}"#, "lng"),
            (r#"{"lat": 52, "lng": 1e999}"#, "lng"),
            (r#"{"lat": 52, "lng": 13, "at": "noon"}"#, "at:"),
            (r#"{"lat": 52, "lng": 13, "duty": "busy"}"#, "duty"),
        ] {
            let problem = check_ping(text).unwrap_err();
            assert!(problem.code == Code::Invalid && problem.detail.contains(field), "{problem}");
            assert!(ping(text).is_none_or(|ping| Point::new(ping.lat, ping.lng).is_err()));
        }
        assert_eq!(check_ping(r#"{"lat": 52"#).unwrap_err().code, Code::BadRequest);
        assert_eq!(check_ping(r#"{"lat": 52, "lng": 13, "duty": null, "id": 7}"#), Ok(()));
    }

    #[test]
    fn a_ping_without_a_position_still_ends_the_shift() {
        for text in [r#"{"duty": "offline"}"#, r#"{"lat": "x", "lng": 1e999, "duty": "offline"}"#] {
            assert_eq!(ping(text).unwrap().duty, Duty::Offline);
        }
    }

    #[test]
    fn an_array_is_bounded() {
        let array = |count| format!("[{}]", vec!["0"; count].join(","));
        assert_eq!(entries(&array(PINGS_PER_CALL_MAX)).unwrap().len(), PINGS_PER_CALL_MAX);
        assert_eq!(entries(&array(PINGS_PER_CALL_MAX + 1)).unwrap_err().code, Code::TooLarge);
        assert_eq!(entries("[] x").unwrap_err().code, Code::BadRequest);
        assert_eq!(entries("{}").unwrap_err().code, Code::Invalid);
    }

    #[test]
    fn websocket_messages_are_told_apart_by_type() {
        let ping = Ping { lat: 52.0, lng: 13.0, ..Ping::default() };
        assert_eq!(up(r#"{"lat": 52, "lng": 13, "type": "ping"}"#), Ok(Some(Up::Ping(ping))));
        let token = Up::Token { token: "t".into() };
        assert_eq!(up(r#"{"type": "token", "token": "t"}"#), Ok(Some(token)));
        assert_eq!(up(r#"{"type": "ping", "duty": 7}"#), Ok(None));
        for text in [r#"{"lat": 52, "lng": 13}"#, r#"{"type": "pong"}"#] {
            assert!(up(text).unwrap_err().detail.contains("type"), "{text}");
        }
    }
}
