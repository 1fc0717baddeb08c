//! A ping as a caller sends it, as its owner receives it, and the verdict on it.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{DriverId, Name, Point, Span, Timestamp, settings::Location};

/// The most pings in one call.
pub const PINGS_PER_CALL_MAX: usize = 10_000;

/// How far a fix may jump in no time at all.
pub const JUMP_M: f64 = 200.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    #[default]
    Available,
    Offline,
}

/// A ping as sent: nothing in it is checked yet, since a bad one still earns a verdict.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Ping {
    pub lat: f64,
    pub lng: f64,
    /// Degrees clockwise from north. Here and in the next two, a negative value means unknown.
    pub heading: Option<f32>,
    pub speed_mps: Option<f32>,
    pub accuracy_m: Option<f32>,
    /// When the fix was taken. Now, unless given.
    pub at: Option<Timestamp>,
    /// The sender's clock at sending, which makes a wrong clock harmless.
    pub sent_at: Option<Timestamp>,
    #[serde(default)]
    pub duty: Duty,
}

impl Ping {
    pub fn at_point(point: Point) -> Self {
        Self { lat: point.lat(), lng: point.lng(), ..Self::default() }
    }

    /// How old the fix was on arrival, or `None` if it is dated in the future.
    #[inline]
    pub fn age(&self, arrived: Timestamp) -> Option<Span> {
        let Some(at) = self.at else { return Some(Span::ZERO) };
        let clock = self.sent_at.unwrap_or(arrived);
        (at <= clock).then(|| clock.since(at))
    }

    /// Applies the rules that need nothing but the ping itself.
    #[inline]
    pub fn fix(&self, arrived: Timestamp, rules: &Location) -> Result<Fix, Verdict> {
        let point = Point::new(self.lat, self.lng).map_err(|_| Verdict::Invalid)?;
        if point.e7() == (0, 0) {
            return Err(Verdict::NoFix);
        }
        if self.accuracy_m.is_some_and(|metres| f64::from(metres) > rules.max_accuracy_m) {
            return Err(Verdict::Inaccurate);
        }
        Ok(Fix { point, heading: Heading::new(self.heading), age: self.age(arrived) })
    }
}

/// One vehicle's ping in a fleet's batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetPing {
    /// Unchecked, so that one bad id does not sink the batch.
    pub id: compact_str::CompactString,
    pub ping: Ping,
    /// The token's product, unless given.
    pub product: Option<Name>,
    pub tags: Vec<Name>,
}

impl FleetPing {
    pub fn new(id: &str, ping: Ping) -> Self {
        Self { id: id.into(), ping, product: None, tags: Vec::new() }
    }
}

/// What became of a fleet's batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FleetReceipt {
    pub applied: u32,
    pub rejected: Vec<Rejection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rejection {
    pub index: u32,
    pub reason: Verdict,
}

/// What became of a ping. Append only: the position is the binary form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Applied,
    Invalid,
    NoFix,
    Inaccurate,
    OutOfOrder,
    Stale,
    Teleport,
    RateLimited,
    /// Never judged: its owner could not be reached in time. Send it again.
    Unavailable,
    /// An operator has blocked the driver, who stays out of nearby and dispatch.
    Blocked,
    /// Never the answer to a ping: why a driver was taken offline.
    Revoked,
}

impl Verdict {
    pub const ALL: [Self; 11] = [
        Self::Applied,
        Self::Invalid,
        Self::NoFix,
        Self::Inaccurate,
        Self::OutOfOrder,
        Self::Stale,
        Self::Teleport,
        Self::RateLimited,
        Self::Unavailable,
        Self::Blocked,
        Self::Revoked,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::Invalid => "invalid",
            Self::NoFix => "no_fix",
            Self::Inaccurate => "inaccurate",
            Self::OutOfOrder => "out_of_order",
            Self::Stale => "stale",
            Self::Teleport => "teleport",
            Self::RateLimited => "rate_limited",
            Self::Unavailable => "unavailable",
            Self::Blocked => "blocked",
            Self::Revoked => "revoked",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A compass heading in hundredths of a degree, or unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heading(pub(crate) u16);

impl Heading {
    pub const UNKNOWN: Self = Self(u16::MAX);

    #[inline]
    pub fn new(degrees: Option<f32>) -> Self {
        match degrees {
            Some(degrees) if degrees >= 0.0 && degrees.is_finite() => {
                Self(((f64::from(degrees) * 100.0 + 0.5) as u64 % 36_000) as u16)
            }
            _ => Self::UNKNOWN,
        }
    }

    pub fn degrees(self) -> Option<f64> {
        (self.0 < 36_000).then(|| f64::from(self.0) / 100.0)
    }
}

/// A position that passed the rules of [`Ping::fix`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fix {
    pub point: Point,
    pub heading: Heading,
    /// As [`Ping::age`] gives it.
    pub age: Option<Span>,
}

/// A product, by its code in the [`Edition`](crate::settings::Edition).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProductCode(pub u8);

/// A set of tags, one bit for each code in the [`Edition`](crate::settings::Edition).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TagSet(pub u32);

impl TagSet {
    #[inline]
    pub fn contains_all(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }
}

/// What a vehicle offers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vehicle {
    pub product: ProductCode,
    pub tags: TagSet,
}

/// A ping on its way to the driver's owner. A refused one travels too: it may say `offline`, and
/// ops can ask why it was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub id: DriverId,
    pub fix: Result<Fix, Verdict>,
    pub duty: Duty,
    pub vehicle: Vehicle,
    /// Buffered with the report before it, whose rate token it shares.
    pub follows: bool,
}

/// Reports of one market that reached a gateway together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reports {
    pub market: Name,
    /// Stamped once by the gateway, so that a ping sent again does not look newer.
    pub arrived: Timestamp,
    pub reports: Vec<Report>,
}

/// All that an owner knows of one driver's position.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub last_fix: Option<LastFix>,
    pub duty: Duty,
    pub last_refusal: Option<(Verdict, Timestamp)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastFix {
    pub point: Point,
    pub heading: Heading,
    pub at: Timestamp,
    pub vehicle: Vehicle,
    /// Young enough for the product's `stale_after`.
    pub fresh: bool,
}
