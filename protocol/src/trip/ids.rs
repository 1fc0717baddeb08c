//! The ids that Hexhail makes, and the short texts that callers attach to a trip.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::{
    Name, Timestamp,
    id::{BadId, check_id, checked_text},
};

/// The rest of an id's 128 bits are a time in milliseconds, so that ids sort by age.
const RANDOM_BITS: u32 = 84;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not the id of any {0}")]
pub struct NotAnId(&'static str);

fn parse(text: &str, kind: &str) -> Option<(u128, Name)> {
    let (market, hex) = text.strip_prefix(kind)?.strip_prefix('_')?.rsplit_once('_')?;
    // One spelling only, because PostgreSQL compares ids as text.
    let plain = hex.len() == 32 && hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    plain.then_some((u128::from_str_radix(hex, 16).ok()?, market.parse().ok()?))
}

/// Declares an id that is spelt `KIND_MARKET_` and 32 hex digits: URL-safe, and under 100 bytes.
macro_rules! market_id {
    ($(#[$doc:meta])* $name:ident, $kind:literal) => {
        $(#[$doc])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            token: u128,
            market: Name,
        }

        impl $name {
            /// `random` must come from a cryptographic generator, or the id can be guessed.
            pub fn new(market: Name, at: Timestamp, random: u128) -> Self {
                let token = (at.ms() as u128) << RANDOM_BITS | random & ((1 << RANDOM_BITS) - 1);
                Self { token, market }
            }

            pub fn market(&self) -> &Name {
                &self.market
            }

            /// The time that it was made with.
            pub fn at(&self) -> Timestamp {
                Timestamp::from_ms((self.token >> RANDOM_BITS) as i64)
            }

            /// Ids sort by this, and then by market.
            pub fn token(&self) -> u128 {
                self.token
            }
        }

        impl FromStr for $name {
            type Err = NotAnId;
            fn from_str(text: &str) -> Result<Self, NotAnId> {
                let (token, market) = parse(text, $kind).ok_or(NotAnId($kind))?;
                Ok(Self { token, market })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let digit = |place| b"0123456789abcdef"[(self.token >> (124 - 4 * place)) as usize & 15];
                let hex: [u8; 32] = std::array::from_fn(digit);
                let hex = str::from_utf8(&hex).map_err(|_| fmt::Error)?;
                [$kind, "_", self.market.as_str(), "_", hex].iter().try_for_each(|part| f.write_str(part))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                if serializer.is_human_readable() {
                    serializer.collect_str(self)
                } else {
                    (self.token, &self.market).serialize(serializer)
                }
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                if deserializer.is_human_readable() {
                    String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
                } else {
                    let (token, market) = Deserialize::deserialize(deserializer)?;
                    Ok(Self { token, market })
                }
            }
        }

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                String::schema()
            }
        }

        impl utoipa::ToSchema for $name {}
    };
}

market_id!(
    /// Made with the time at which the quote **expires**, so that a quote that has been deleted
    /// can be told from one that never was.
    QuoteId,
    "quote"
);
market_id!(
    /// Made with the time of the request.
    TripId,
    "trip"
);
market_id!(
    /// Made with the time of the offer.
    OfferId,
    "offer"
);
market_id!(
    /// Made with the time at which it was listed.
    ListingId,
    "listing"
);
market_id!(
    /// Made with the time of the reservation.
    BookingId,
    "booking"
);
market_id!(
    /// Made with the time of the request. It shows nothing of the vehicle.
    HoldId,
    "hold"
);
market_id!(
    /// Made with the time of the request. Only the vehicle and its fleet see it.
    UnlockId,
    "unlock"
);

/// Names one lease on a driver. Whoever asks for the lease draws it at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClaimId(pub u64);

checked_text!(
    /// A rider's `Idempotency-Key`.
    IdempotencyKey,
    check_id,
    BadId
);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::{ID_BYTES_MAX, NAME_BYTES_MAX};

    #[test]
    fn an_id_gives_back_its_market_and_time_and_has_one_spelling() {
        let (market, at) = (Name::known("new_york"), Timestamp::from_ms(1_798_894_460_000));
        let id = TripId::new(market.clone(), at, u128::MAX);
        assert_eq!(id.to_string(), "trip_new_york_1a2d6771c60fffffffffffffffffffff");
        assert_eq!((id.market(), id.at()), (&market, at));
        assert_eq!(id.to_string().parse(), Ok(id.clone()));
        assert_eq!(crate::codec::decode(&crate::codec::encode(&id)), Ok(id.clone()));
        assert!(id.to_string().parse::<OfferId>().is_err());
        assert!(id.to_string().replace('f', "F").parse::<TripId>().is_err());

        let longest = QuoteId::new("m".repeat(NAME_BYTES_MAX).parse().unwrap(), at, 0);
        assert!(longest.to_string().len() <= ID_BYTES_MAX);
    }
}
