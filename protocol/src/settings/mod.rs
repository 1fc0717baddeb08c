//! The settings that belong to the whole cluster.
//!
//! They are stored and sent as JSON, so a new field needs only a default. In a config file, a key
//! `NAME_file` stands for `NAME` with that file's text as its value.

pub mod bookings;
mod edition;
pub mod holds;
pub mod marketplace;
pub mod trails;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    ops::RangeInclusive,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub use self::edition::Edition;
use crate::{Name, Span};

pub const MARKETS_MAX: usize = 1000;
pub const PRODUCTS_MAX: usize = 64;
pub const TAGS_MAX: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct BadSetting {
    pub key: String,
    pub cause: String,
}

impl BadSetting {
    pub fn new(key: impl Display, cause: impl Display) -> Self {
        Self { key: key.to_string(), cause: cause.to_string() }
    }
}

/// Refuses a value outside `range`, NaN included.
pub fn within<T: PartialOrd + Display>(
    key: impl Display,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), BadSetting> {
    if range.contains(&value) {
        return Ok(());
    }
    Err(BadSetting::new(
        key,
        format!("must be from {} to {}, not {value}", range.start(), range.end()),
    ))
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub tags: Vec<Name>,
    pub location: Location,
    pub index: Index,
    pub ring: Membership,
    pub nearby: Nearby,
    pub quote: marketplace::Quote,
    pub fares: marketplace::Fares,
    pub dispatch: marketplace::Dispatch,
    pub routing: marketplace::Routing,
    pub surge: marketplace::Surge,
    pub trails: trails::Trails,
    pub bookings: bookings::Bookings,
    pub holds: holds::Holds,
    /// The first is the default.
    pub products: Vec<Product>,
    /// The first is the default, and wins where areas overlap.
    pub markets: Vec<Market>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Location {
    pub stale_after: Span,
    pub max_speed_kmh: f64,
    pub max_accuracy_m: f64,
    pub pings_per_s: f64,
    pub ping_burst: u32,
    /// How often drivers are asked to ping.
    pub cadence: Span,
    /// The same, for a streaming driver who is not moving.
    pub parked_cadence: Span,
    /// The same, on a trip.
    pub trip_cadence: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Index {
    /// The finest that crowded H3 buckets are split to. It changes speed, never answers.
    pub resolution: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Membership {
    pub dead_after: Span,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nearby {
    pub deadline: Span,
    /// For one rider on one gateway.
    pub rider_per_s: f64,
    pub rider_burst: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    pub name: Name,
    /// Riders take the vehicle themselves, so it never gets an offer.
    #[serde(default)]
    pub self_service: bool,
    /// Overrides `location.stale_after`.
    pub stale_after: Option<Span>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Market {
    pub name: Name,
    /// GeoJSON polygons. The whole world, unless given.
    pub area: Option<Arc<str>>,
    /// How many workers of the pool hold its drivers. All, unless given.
    pub spread: Option<u16>,
    /// The products on offer here. All, unless given.
    pub products: Option<Vec<Name>>,
    /// Overrides the cluster's `fares`.
    pub fares: Option<marketplace::Fares>,
    /// Overrides the cluster's `routing`.
    pub routing: Option<marketplace::Routing>,
    /// Overrides the cluster's `holds`.
    pub holds: Option<holds::Holds>,
    /// Publishes the market's self-service vehicles to anyone.
    pub gbfs: Option<holds::Gbfs>,
    #[serde(default)]
    pub zones: Vec<marketplace::Zone>,
}

impl Market {
    /// A market that covers the world.
    pub fn named(name: Name) -> Self {
        let (area, spread, products, fares, routing) = (None, None, None, None, None);
        Self {
            name,
            area,
            spread,
            products,
            fares,
            routing,
            holds: None,
            gbfs: None,
            zones: Vec::new(),
        }
    }

    pub fn offers(&self, product: &Name) -> bool {
        self.products.as_ref().is_none_or(|products| products.contains(product))
    }
}

impl Default for Settings {
    fn default() -> Self {
        let product = |name, self_service| Product {
            name: Name::known(name),
            self_service,
            stale_after: None,
        };
        Self {
            tags: vec![Name::known("wheelchair")],
            location: Default::default(),
            index: Default::default(),
            ring: Default::default(),
            nearby: Default::default(),
            quote: Default::default(),
            fares: Default::default(),
            dispatch: Default::default(),
            routing: Default::default(),
            surge: Default::default(),
            trails: Default::default(),
            bookings: Default::default(),
            holds: Default::default(),
            products: vec![product("standard", false), product("xl", false), product("bike", true)],
            markets: vec![Market::named(Name::known("default"))],
        }
    }
}

impl Default for Location {
    fn default() -> Self {
        Self {
            stale_after: Span::from_secs(30),
            max_speed_kmh: 250.0,
            max_accuracy_m: 200.0,
            pings_per_s: 2.0,
            ping_burst: 10,
            cadence: Span::from_secs(4),
            parked_cadence: Span::from_secs(8),
            trip_cadence: Span::from_secs(2),
        }
    }
}

impl Default for Index {
    fn default() -> Self {
        Self { resolution: 13 }
    }
}

impl Default for Membership {
    fn default() -> Self {
        Self { dead_after: Span::from_ms(1500) }
    }
}

impl Default for Nearby {
    fn default() -> Self {
        Self { deadline: Span::from_ms(250), rider_per_s: 5.0, rider_burst: 20 }
    }
}

impl Location {
    /// How long a lost slice takes to fill again: the slowest cadence, and a second to arrive.
    pub fn refill(&self) -> Span {
        self.cadence.max(self.parked_cadence).max(self.trip_cadence) + Span::from_secs(1)
    }
}

impl Settings {
    pub fn market(&self, name: &str) -> Option<&Market> {
        self.markets.iter().find(|market| market.name.as_str() == name)
    }

    /// The market's own, or else the cluster's, like the next.
    pub fn fares_in(&self, market: &Name) -> &marketplace::Fares {
        self.market(market.as_str()).and_then(|it| it.fares.as_ref()).unwrap_or(&self.fares)
    }

    pub fn routing_in(&self, market: &Name) -> &marketplace::Routing {
        self.market(market.as_str()).and_then(|it| it.routing.as_ref()).unwrap_or(&self.routing)
    }

    /// Of the markets that have one.
    pub fn spreads(&self) -> BTreeMap<Name, u16> {
        let markets = self.markets.iter();
        markets.filter_map(|market| Some((market.name.clone(), market.spread?))).collect()
    }

    pub fn product(&self, name: &str) -> Option<&Product> {
        self.products.iter().find(|product| product.name.as_str() == name)
    }

    /// Checks all but the GeoJSON and road texts, which the crates that read them check.
    pub fn validate(&self) -> Result<(), BadSetting> {
        let (ms, secs) = (Span::from_ms, Span::from_secs);
        let Self { location, nearby, .. } = self;
        let freshness = ms(100)..=secs(7 * 86_400);
        within("location.stale_after", location.stale_after, freshness.clone())?;
        within("location.max_speed_kmh", location.max_speed_kmh, 1.0..=1e12)?;
        within("location.max_accuracy_m", location.max_accuracy_m, 0.0..=1e9)?;
        within("location.pings_per_s", location.pings_per_s, 0.01..=1e12)?;
        within("location.ping_burst", location.ping_burst, 1..=u32::MAX)?;
        within("location.cadence", location.cadence, ms(100)..=secs(3600))?;
        within("location.parked_cadence", location.parked_cadence, ms(100)..=secs(3600))?;
        within("location.trip_cadence", location.trip_cadence, ms(100)..=secs(3600))?;
        within("index.resolution", self.index.resolution, 0..=15)?;
        within("ring.dead_after", self.ring.dead_after, ms(100)..=secs(3600))?;
        within("nearby.deadline", nearby.deadline, ms(1)..=secs(60))?;
        within("nearby.rider_per_s", nearby.rider_per_s, 0.01..=1e12)?;
        within("nearby.rider_burst", nearby.rider_burst, 1..=u32::MAX)?;
        self.trails.validate()?;
        self.bookings.validate()?;
        distinct("tags", self.tags.iter(), 0..=TAGS_MAX)?;
        distinct("products", self.products.iter().map(|product| &product.name), 1..=PRODUCTS_MAX)?;
        distinct("markets", self.markets.iter().map(|market| &market.name), 1..=MARKETS_MAX)?;
        for Product { name, stale_after, .. } in &self.products {
            if let Some(stale_after) = *stale_after {
                within(format!("products.{name}.stale_after"), stale_after, freshness.clone())?;
            }
        }
        for Market { name, spread, products, .. } in &self.markets {
            within(format!("markets.{name}.spread"), spread.unwrap_or(1), 1..=u16::MAX)?;
            let Some(products) = products else { continue };
            let key = format!("markets.{name}.products");
            distinct(&key, products.iter(), 1..=PRODUCTS_MAX)?;
            if let Some(unknown) = products.iter().find(|p| self.product(p.as_str()).is_none()) {
                return Err(BadSetting::new(key, format!("{unknown:?} is not in `products`")));
            }
        }
        holds::validate(self)?;
        marketplace::validate(self)
    }
}

fn distinct<'a>(
    key: &str,
    mut names: impl Iterator<Item = &'a Name>,
    count: RangeInclusive<usize>,
) -> Result<(), BadSetting> {
    let mut seen = BTreeSet::new();
    match names.find(|name| !seen.insert(*name)) {
        Some(twice) => Err(BadSetting::new(key, format!("{twice:?} is listed twice"))),
        None => within(format!("the number of {key}"), seen.len(), count),
    }
}
