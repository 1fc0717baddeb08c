//! Settings for quotes, fares and dispatch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BadSetting, Settings, within};
use crate::{
    Name, Span,
    fare::{Currency, Multiplier},
};

/// Of any one rate or fee, in minor units.
const RATE_MAX: u64 = 1_000_000_000_000;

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
    pub queue_for: Span,
}

impl Default for Dispatch {
    fn default() -> Self {
        Self { offer_ttl: Span::from_secs(15), max_offers: 3, queue_for: Span::from_secs(120) }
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routing {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surge {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Zone {}

pub(super) fn validate(settings: &Settings) -> Result<(), BadSetting> {
    within("dispatch.max_offers", settings.dispatch.max_offers, 1..=100)?;
    settings.fares.validate("fares", settings)?;
    for market in &settings.markets {
        if let Some(fares) = &market.fares {
            fares.validate(&format!("markets.{}.fares", market.name), settings)?;
        }
    }
    Ok(())
}
