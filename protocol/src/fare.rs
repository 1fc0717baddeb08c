//! What a price is made of. Money is whole minor units of the currency, and never a float.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{Span, id::checked_text};

/// No amount is larger, so each fits a PostgreSQL `bigint` and a JavaScript number.
pub const AMOUNT_MAX: u64 = (1 << 53) - 1;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a currency is three capital letters, such as USD, not {0:?}")]
pub struct BadCurrency(String);

fn check_currency(text: &str) -> Result<(), BadCurrency> {
    let valid = text.len() == 3 && text.bytes().all(|b| b.is_ascii_uppercase());
    valid.then_some(()).ok_or_else(|| BadCurrency(text.chars().take(20).collect()))
}

checked_text!(
    /// An ISO 4217 code.
    Currency,
    check_currency,
    BadCurrency
);

impl Default for Currency {
    fn default() -> Self {
        Self(compact_str::CompactString::const_new("USD"))
    }
}

/// A factor on a price, held in whole hundredths. JSON spells it as a decimal, such as `1.25`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = f64, example = 1.25)]
pub struct Multiplier(u16);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a multiplier is from 0 to 655.35, with at most two decimals, not {0}")]
pub struct BadMultiplier(f64);

impl Multiplier {
    pub const ONE: Self = Self(100);

    pub const fn from_hundredths(hundredths: u16) -> Self {
        Self(hundredths)
    }

    pub const fn hundredths(self) -> u16 {
        self.0
    }

    /// For metrics and display. Prices go through [`Self::times`].
    pub fn as_f64(self) -> f64 {
        f64::from(self.0) / 100.0
    }

    /// To the nearest minor unit, halves up.
    pub fn times(self, amount: u64) -> u64 {
        let scaled = (u128::from(amount) * u128::from(self.0) + 50) / 100;
        scaled.min(AMOUNT_MAX.into()) as u64
    }
}

impl Default for Multiplier {
    fn default() -> Self {
        Self::ONE
    }
}

impl TryFrom<f64> for Multiplier {
    type Error = BadMultiplier;
    fn try_from(number: f64) -> Result<Self, BadMultiplier> {
        let nearest = Self((number * 100.0).round() as u16);
        (nearest.as_f64() == number).then_some(nearest).ok_or(BadMultiplier(number))
    }
}

impl fmt::Display for Multiplier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 / 100, self.0 % 100)
    }
}

impl Serialize for Multiplier {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.serialize_f64(self.as_f64())
        } else {
            serializer.serialize_u16(self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Multiplier {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            f64::deserialize(deserializer)?.try_into().map_err(D::Error::custom)
        } else {
            u16::deserialize(deserializer).map(Self)
        }
    }
}

/// Everything that prices one trip. It is frozen on the trip and stored with it, so a change to
/// its fields is a change to the store's format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tariff {
    /// The version of the settings that it was taken from.
    pub policy_version: u64,
    pub currency: Currency,
    pub base: u64,
    pub per_km: u64,
    pub per_minute: u64,
    pub minimum: u64,
    /// Surge. It applies to the fare, minimum included, and never to the cancellation fee.
    pub multiplier: Multiplier,
    /// `None` charges the quote. Otherwise the meter is charged, up to this many times the quote.
    pub metered_cap: Option<Multiplier>,
    pub cancellation_fee: u64,
    /// How long after a driver accepts the rider may cancel for nothing.
    pub free_cancellation: Span,
    /// Otherwise the trip goes back to matching.
    pub driver_cancel_ends_trip: bool,
    /// The part of a fare or fee that is the driver's.
    pub driver_share: Multiplier,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_multiplier_comes_back_from_json_exactly() {
        for multiplier in (0..=u16::MAX).step_by(7).map(Multiplier) {
            let json = serde_json::to_string(&multiplier).unwrap();
            assert_eq!(serde_json::from_str::<Multiplier>(&json).unwrap(), multiplier);
        }
        assert_eq!(serde_json::from_str::<Multiplier>("2").unwrap(), Multiplier(200));
        for json in ["1.255", "-1", "1e9"] {
            assert!(serde_json::from_str::<Multiplier>(json).is_err(), "{json}");
        }
    }
}
