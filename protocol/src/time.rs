//! Instants and lengths of time, to the millisecond.

use std::{fmt, ops, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Milliseconds since the Unix epoch. JSON writes RFC 3339, and also reads epoch numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Timestamp(i64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "expected RFC 3339 with an offset, or epoch seconds or milliseconds, from 1970 on, not {0:?}"
)]
pub struct BadTimestamp(String);

impl Timestamp {
    /// Late in the year 9999, where RFC 3339 ends. The bound also keeps arithmetic from overflowing.
    const MS_MAX: i64 = 253_402_207_200_000;

    /// The machine's clock. Deciding logic is handed the time instead.
    pub fn now() -> Self {
        Self(std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64))
    }

    #[inline]
    pub fn from_ms(ms: i64) -> Self {
        Self(ms.clamp(0, Self::MS_MAX))
    }

    #[inline]
    pub fn ms(self) -> i64 {
        self.0
    }

    /// From epoch seconds or milliseconds. 1e11 is the year 5138 in the one and 1973 in the other.
    pub fn from_epoch(number: f64) -> Result<Self, BadTimestamp> {
        let ms = if number < 1e11 { number * 1000.0 } else { number };
        let valid = (0.0..=Self::MS_MAX as f64).contains(&ms);
        valid.then(|| Self(ms.round() as i64)).ok_or_else(|| BadTimestamp(number.to_string()))
    }

    /// The time since `earlier`, or zero if that is later.
    #[inline]
    pub fn since(self, earlier: Self) -> Span {
        Span((self.0 - earlier.0).max(0) as u64)
    }
}

impl ops::Add<Span> for Timestamp {
    type Output = Self;
    #[inline]
    fn add(self, span: Span) -> Self {
        Self::from_ms(self.0.saturating_add_unsigned(span.0))
    }
}

impl ops::Sub<Span> for Timestamp {
    type Output = Self;
    #[inline]
    fn sub(self, span: Span) -> Self {
        Self::from_ms(self.0.saturating_sub_unsigned(span.0))
    }
}

impl FromStr for Timestamp {
    type Err = BadTimestamp;
    fn from_str(text: &str) -> Result<Self, BadTimestamp> {
        if let Ok(number) = text.parse() {
            return Self::from_epoch(number);
        }
        let ms = text.parse().ok().map(jiff::Timestamp::as_millisecond);
        let ms = ms.filter(|ms| (0..=Self::MS_MAX).contains(ms));
        ms.map(Self).ok_or_else(|| BadTimestamp(text.chars().take(40).collect()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}", jiff::Timestamp::from_millisecond(self.0).map_err(|_| fmt::Error)?)
    }
}

impl Serialize for Timestamp {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_i64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(AnyTimestamp)
        } else {
            i64::deserialize(deserializer).map(Self::from_ms)
        }
    }
}

struct AnyTimestamp;

impl de::Visitor<'_> for AnyTimestamp {
    type Value = Timestamp;
    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("RFC 3339, or epoch seconds or milliseconds")
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        text.parse().map_err(E::custom)
    }
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Timestamp, E> {
        Timestamp::from_epoch(number).map_err(E::custom)
    }
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Timestamp, E> {
        self.visit_f64(number as f64)
    }
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Timestamp, E> {
        self.visit_f64(number as f64)
    }
}

/// A length of time, written like `1500ms`, `30s`, `1h30m` or `30d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, example = "12h")]
pub struct Span(u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected a length of time with its unit, such as 250ms, 30s, 10m, 12h or 30d, not {0:?}")]
pub struct BadSpan(String);

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn from_ms(ms: u64) -> Self {
        Self(ms)
    }

    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1000))
    }

    pub const fn ms(self) -> u64 {
        self.0
    }

    pub fn secs(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub const fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl ops::Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Mul<u32> for Span {
    type Output = Self;
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

impl ops::Div<u32> for Span {
    type Output = Self;
    fn div(self, parts: u32) -> Self {
        Self(self.0 / u64::from(parts))
    }
}

impl FromStr for Span {
    type Err = BadSpan;
    fn from_str(text: &str) -> Result<Self, BadSpan> {
        let days = jiff::SpanRelativeTo::days_are_24_hours();
        let length = text.trim().to_lowercase().parse::<jiff::Span>();
        let length = length.and_then(|span| span.to_duration(days)).ok();
        let ms = length.and_then(|length| u64::try_from(length.as_millis()).ok());
        ms.map(Self).ok_or_else(|| BadSpan(text.chars().take(40).collect()))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // People write 120s and 24h, so a larger unit is taken only from three of it up.
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m")];
        match units.iter().find(|(ms, _)| self.0 >= 3 * ms && self.0.is_multiple_of(*ms)) {
            Some((ms, unit)) => write!(f, "{}{unit}", self.0 / ms),
            None if self.0.is_multiple_of(1000) => write!(f, "{}s", self.0 / 1000),
            None => write!(f, "{}ms", self.0),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_str(self)
        } else {
            serializer.serialize_u64(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            deserializer.deserialize_str(SpanText)
        } else {
            u64::deserialize(deserializer).map(Self)
        }
    }
}

struct SpanText;

impl de::Visitor<'_> for SpanText {
    type Value = Span;
    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a length of time with its unit, such as \"30s\"")
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        text.parse().map_err(E::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_instant_is_the_same_instant() {
        let spellings = [
            r#""2027-01-02T12:00:00.5Z""#,
            r#""2027-01-02T13:00:00.500+01:00""#,
            "1798891200.5",
            "1798891200500",
            r#""1798891200500""#,
        ];
        for json in spellings {
            let at: Timestamp = serde_json::from_str(json).unwrap();
            assert_eq!(at.to_string(), "2027-01-02T12:00:00.500Z", "{json}");
        }
        for json in ["-1", "1e30", r#""2027-01-02T12:00:00""#, r#""NaN""#, "true"] {
            assert!(serde_json::from_str::<Timestamp>(json).is_err(), "{json}");
        }
        assert!("1969-12-31T23:59:59Z".parse::<Timestamp>().is_err());
        assert!(Timestamp::from_ms(i64::MAX).to_string().starts_with("9999"));
    }

    #[test]
    fn a_span_is_written_as_it_is_read() {
        for text in ["0s", "250ms", "1500ms", "120s", "10m", "24h", "30d"] {
            assert_eq!(text.parse::<Span>().unwrap().to_string(), text);
        }
        assert_eq!("1.5s".parse(), Ok(Span::from_ms(1500)));
        for text in ["30", "-5s", "soon", ""] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
