//! Settings for quotes, fares and dispatch.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{BadSetting, Settings, distinct, within};
use crate::{
    Name, Span,
    fare::{Currency, Multiplier},
};

/// Of any one rate or fee, in minor units.
const RATE_MAX: u64 = 1_000_000_000_000;
/// In one market.
pub const ZONES_MAX: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Quote {
    pub ttl: Span,
}

impl Default for Quote {
    fn default() -> Self {
        Self { ttl: Span::from_secs(60) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dispatch {
    pub offer_ttl: Span,
    pub max_offers: u32,
    /// How long a trip may wait for an offer while there are cars in reach.
    pub queue_for: Span,
    /// The trips that may be in `matching` in one market. The next is refused with `no_capacity`.
    pub max_queue: u32,
    /// A trip is unfulfilled once no car, free or busy, has been in reach for this long.
    pub give_up_after: Span,
    /// How many of the nearest cars are weighed for each trip.
    pub candidates: u16,
    /// No car further than this in a straight line is in reach.
    pub max_radius_m: u32,
    /// The longest pickup that a new trip takes while a busy car is about to come free near it.
    pub first_reach: Span,
    /// The longest pickup that any trip takes.
    pub max_reach: Span,
    /// The longest that trips are gathered into a batch.
    pub max_window: Span,
    /// A round of more trips than this is matched greedily.
    pub greedy_above: u32,
    pub weights: Weights,
}

impl Default for Dispatch {
    fn default() -> Self {
        Self {
            offer_ttl: Span::from_secs(15),
            max_offers: 3,
            queue_for: Span::from_secs(120),
            max_queue: 5000,
            give_up_after: Span::from_secs(10),
            candidates: 16,
            max_radius_m: 5000,
            first_reach: Span::from_secs(180),
            max_reach: Span::from_secs(1200),
            max_window: Span::from_secs(3),
            greedy_above: 2500,
            weights: Weights::default(),
        }
    }
}

/// The terms of an assignment's cost. Each says how many points one unit is worth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Weights {
    /// Against a pair, for each second that the car takes to the pickup.
    pub pickup: f64,
    /// Against waiting for a busy car, for each second until it should be free.
    pub busy: f64,
    /// Against a driver who is certain to decline, and in proportion for the others.
    pub refusal: f64,
    /// Against a car that is the last free one in its area.
    pub last_car: f64,
    /// For a driver, for each second without a trip or an offer.
    pub idle: f64,
    /// For a trip, for each second that it has waited.
    pub waited: f64,
    /// For a trip, for each of its offers that was declined or ran out.
    pub declined: f64,
}

impl Default for Weights {
    fn default() -> Self {
        Self {
            pickup: 1.0,
            busy: 1.5,
            refusal: 60.0,
            last_car: 5.0,
            idle: 0.005,
            waited: 0.5,
            declined: 30.0,
        }
    }
}

impl Dispatch {
    fn validate(&self) -> Result<(), BadSetting> {
        let (ms, hour) = (Span::from_ms, Span::from_secs(3600));
        within("dispatch.offer_ttl", self.offer_ttl, ms(10)..=hour)?;
        within("dispatch.max_offers", self.max_offers, 1..=100)?;
        within("dispatch.queue_for", self.queue_for, Span::ZERO..=hour * 24)?;
        within("dispatch.max_queue", self.max_queue, 1..=1_000_000)?;
        within("dispatch.give_up_after", self.give_up_after, Span::ZERO..=hour * 24)?;
        within("dispatch.candidates", self.candidates, 1..=100)?;
        within("dispatch.max_radius_m", self.max_radius_m, 1..=100_000)?;
        within("dispatch.max_reach", self.max_reach, ms(1000)..=hour * 6)?;
        within("dispatch.first_reach", self.first_reach, ms(1000)..=self.max_reach)?;
        within("dispatch.max_window", self.max_window, Span::ZERO..=ms(60_000))?;
        let Weights { pickup, busy, refusal, last_car, idle, waited, declined } = self.weights;
        let names = ["pickup", "busy", "refusal", "last_car", "idle", "waited", "declined"];
        let mut weights =
            names.iter().zip([pickup, busy, refusal, last_car, idle, waited, declined]);
        weights.try_for_each(|(name, w)| within(format!("dispatch.weights.{name}"), w, 0.0..=1e3))
    }
}

/// Amounts are in minor units of the currency.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fares {
    pub currency: Currency,
    pub mode: FareMode,
    pub base: u64,
    pub per_km: u64,
    pub per_minute: u64,
    pub minimum: u64,
    /// A metered fare is at most this many times its quote.
    pub metered_cap: Multiplier,
    pub cancellation_fee: u64,
    /// How long after a driver accepts the rider may cancel for nothing.
    pub free_cancellation: Span,
    /// Otherwise the trip goes back to matching.
    pub driver_cancel_ends_trip: bool,
    /// The part of a fare or fee that is the driver's.
    pub driver_share: Multiplier,
    pub products: BTreeMap<Name, ProductFares>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FareMode {
    /// The rider pays the quote.
    Fixed,
    /// The rider pays for the distance and time that the trip took.
    Metered,
}

/// Where one product's fares differ from its market's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProductFares {
    /// Scales those of `base`, `per_km`, `per_minute` and `minimum` that are not given here.
    pub factor: Multiplier,
    pub mode: Option<FareMode>,
    pub base: Option<u64>,
    pub per_km: Option<u64>,
    pub per_minute: Option<u64>,
    pub minimum: Option<u64>,
    pub cancellation_fee: Option<u64>,
}

impl Default for Fares {
    fn default() -> Self {
        let scaled = |name, hundredths| {
            let factor = Multiplier::from_hundredths(hundredths);
            (Name::known(name), ProductFares { factor, ..Default::default() })
        };
        Self {
            currency: Currency::default(),
            mode: FareMode::Fixed,
            base: 250,
            per_km: 120,
            per_minute: 30,
            minimum: 500,
            metered_cap: Multiplier::from_hundredths(125),
            cancellation_fee: 500,
            free_cancellation: Span::from_secs(120),
            driver_cancel_ends_trip: false,
            driver_share: Multiplier::from_hundredths(80),
            products: [scaled("xl", 150), scaled("bike", 30)].into(),
        }
    }
}

impl Fares {
    fn validate(&self, key: &str, settings: &Settings) -> Result<(), BadSetting> {
        let rates = |key: &str, amounts: [Option<u64>; 5]| {
            let names = ["base", "per_km", "per_minute", "minimum", "cancellation_fee"];
            names.into_iter().zip(amounts).try_for_each(|(name, amount)| {
                within(format!("{key}.{name}"), amount.unwrap_or(0), 0..=RATE_MAX)
            })
        };
        let own = [self.base, self.per_km, self.per_minute, self.minimum, self.cancellation_fee];
        rates(key, own.map(Some))?;
        let caps = Multiplier::ONE..=Multiplier::from_hundredths(10_000);
        within(format!("{key}.metered_cap"), self.metered_cap, caps)?;
        let shares = Multiplier::from_hundredths(0)..=Multiplier::ONE;
        within(format!("{key}.driver_share"), self.driver_share, shares)?;
        let day = Span::ZERO..=Span::from_secs(86_400);
        within(format!("{key}.free_cancellation"), self.free_cancellation, day)?;
        let defaults = Self::default().products;
        for (name, own) in &self.products {
            let key = format!("{key}.products.{name}");
            // The default entries stay valid in a cluster that lists other products.
            if settings.product(name.as_str()).is_none() && defaults.get(name) != Some(own) {
                return Err(BadSetting::new(key, format!("{name:?} is not in `products`")));
            }
            rates(&key, [own.base, own.per_km, own.per_minute, own.minimum, own.cancellation_fee])?;
        }
        Ok(())
    }
}

/// Where travel times come from: `roads`, `osrm_url`, or with neither, straight lines.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Routing {
    /// CSV of one-way edges: `from_lat`, `from_lng`, `to_lat`, `to_lng`, `seconds`.
    pub roads: Option<Arc<str>>,
    pub osrm_url: Option<String>,
    pub osrm_profile: Name,
    /// The server's `--max-table-size`.
    pub osrm_table_size: u16,
    /// For each call to the server.
    pub timeout: Span,
    /// How long the server's answer between two cells is used again.
    pub cache_ttl: Span,
    /// How much longer than the straight line a road is taken to be.
    pub detour: f64,
    /// The speed along that road.
    pub speed_kmh: f64,
    /// No car closes on a pickup faster, so one too far away even at this speed is not routed.
    pub top_speed_kmh: f64,
    /// Otherwise a quote that cannot be routed is refused with 503.
    pub rough_quotes: bool,
}

impl Default for Routing {
    fn default() -> Self {
        Self {
            roads: None,
            osrm_url: None,
            osrm_profile: Name::known("driving"),
            osrm_table_size: 100,
            timeout: Span::from_ms(500),
            cache_ttl: Span::from_secs(300),
            detour: 1.3,
            speed_kmh: 25.0,
            top_speed_kmh: 120.0,
            rough_quotes: true,
        }
    }
}

impl Routing {
    /// The time to a place `distance_m` away in a straight line, when the roads are not known.
    pub fn rough_time(&self, distance_m: f64) -> Span {
        Span::from_ms((distance_m * self.detour * 3600.0 / self.speed_kmh) as u64)
    }

    fn validate(&self, key: &str) -> Result<(), BadSetting> {
        let (ms, field) = (Span::from_ms, |name| format!("{key}.{name}"));
        within(field("osrm_table_size"), self.osrm_table_size, 2..=10_000)?;
        within(field("timeout"), self.timeout, ms(1)..=ms(10_000))?;
        within(field("cache_ttl"), self.cache_ttl, Span::ZERO..=Span::from_secs(86_400))?;
        within(field("detour"), self.detour, 1.0..=10.0)?;
        within(field("top_speed_kmh"), self.top_speed_kmh, 1.0..=1000.0)?;
        within(field("speed_kmh"), self.speed_kmh, 1.0..=self.top_speed_kmh)?;
        let is_base_url = |url: &str| {
            let rest = url.strip_prefix("http://").or(url.strip_prefix("https://"));
            rest.is_some_and(|rest| !rest.is_empty() && !rest.contains([' ', '?', '#']))
        };
        let (name, cause) = match (&self.roads, &self.osrm_url) {
            (Some(_), Some(_)) => ("osrm_url", "give either this or `roads`, not both"),
            (_, Some(url)) if !is_base_url(url) => {
                ("osrm_url", "must look like http://HOST:PORT, with no query")
            }
            (None, None) if !self.rough_quotes => {
                ("rough_quotes", "false would refuse every quote: give `roads` or `osrm_url`")
            }
            _ => return Ok(()),
        };
        Err(BadSetting::new(field(name), cause))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Surge {
    pub enabled: bool,
    /// Of the H3 cells that each have a multiplier.
    pub resolution: u8,
    pub max: Multiplier,
    /// What is added to the multiplier each time that demand doubles against the free cars.
    pub gain: f64,
    /// How often the multipliers move, each by one step at most upwards and two downwards.
    pub interval: Span,
    pub step: Multiplier,
    /// How long a shortage must last before a multiplier rises. It falls without delay.
    pub raise_after: Span,
    /// How far back demand is remembered, and how slowly the multiplier follows it.
    pub smoothing: Span,
}

impl Default for Surge {
    fn default() -> Self {
        Self {
            enabled: true,
            resolution: 7,
            max: Multiplier::from_hundredths(300),
            gain: 0.3,
            interval: Span::from_secs(5),
            step: Multiplier::from_hundredths(5),
            raise_after: Span::from_secs(15),
            smoothing: Span::from_secs(60),
        }
    }
}

impl Surge {
    fn validate(&self) -> Result<(), BadSetting> {
        let (hundredths, hour) = (Multiplier::from_hundredths, Span::from_secs(3600));
        within("surge.resolution", self.resolution, 5..=9)?;
        within("surge.max", self.max, Multiplier::ONE..=hundredths(2000))?;
        within("surge.gain", self.gain, 0.0..=2.0)?;
        within("surge.interval", self.interval, Span::from_ms(100)..=hour)?;
        within("surge.step", self.step, hundredths(1)..=hundredths(100))?;
        within("surge.raise_after", self.raise_after, Span::ZERO..=hour)?;
        within("surge.smoothing", self.smoothing, self.interval..=hour)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Zone {
    pub name: Name,
    /// GeoJSON polygons.
    pub area: Arc<str>,
    /// Trips from here go to the drivers inside, in the order in which they arrived.
    #[serde(default)]
    pub queue: bool,
}

pub(super) fn validate(settings: &Settings) -> Result<(), BadSetting> {
    within("quote.ttl", settings.quote.ttl, Span::from_ms(10)..=Span::from_secs(86_400))?;
    settings.dispatch.validate()?;
    settings.fares.validate("fares", settings)?;
    settings.routing.validate("routing")?;
    settings.surge.validate()?;
    for market in &settings.markets {
        let key = |field| format!("markets.{}.{field}", market.name);
        if let Some(fares) = &market.fares {
            fares.validate(&key("fares"), settings)?;
        }
        if let Some(routing) = &market.routing {
            routing.validate(&key("routing"))?;
        }
        distinct(&key("zones"), market.zones.iter().map(|zone| &zone.name), 0..=ZONES_MAX)?;
    }
    Ok(())
}
