//! The ids that riders see in place of drivers' own.
//!
//! An alias is the trip count, the market and the padded id under AES-SIV, bound to one rider and one window of
//! time. So it is steady enough to animate a map, links no car across riders, windows or trips, and any
//! gateway can reverse it.

use aes_siv::{KeyInit, siv::Aes128Siv};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hexhail_protocol::{
    DriverId, Name, Timestamp,
    id::{ID_BYTES_MAX, Subject},
};
use ring::hmac;

const WINDOW_MS: i64 = 10 * 60 * 1000;
/// Room for a UUID. Longer ids are padded to the longest, so an alias's length tells little.
const SHORT_ID_BYTES: usize = 40;

pub struct AliasKey([u8; 32]);

impl AliasKey {
    pub fn derive(token_key: &[u8]) -> Self {
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token_key), b"rider aliases");
        Self(derived.as_ref().try_into().expect("SHA-256 gives 32 bytes"))
    }

    pub fn for_rider<'a>(&self, rider: &'a Subject, now: Timestamp) -> Aliases<'a> {
        let window = (now.ms() / WINDOW_MS).to_le_bytes();
        Aliases { cipher: Aes128Siv::new(&self.0.into()), rider, window }
    }
}

/// The aliases of one rider in one window.
pub struct Aliases<'a> {
    cipher: Aes128Siv,
    rider: &'a Subject,
    window: [u8; 8],
}

impl Aliases<'_> {
    pub fn of(&mut self, market: &Name, id: &DriverId, trips: u32) -> String {
        let (market, id) = (market.as_str().as_bytes(), id.as_str().as_bytes());
        let padded = if id.len() <= SHORT_ID_BYTES { SHORT_ID_BYTES } else { ID_BYTES_MAX };
        // Neither a name nor an id has a NUL in it.
        let mut plain = [&trips.to_le_bytes(), market, b"\0", id].concat();
        plain.resize(plain.len() - id.len() + padded, 0);
        let sealed = self.cipher.encrypt([self.rider.as_str().as_bytes(), &self.window], &plain);
        BASE64_URL_SAFE_NO_PAD.encode(sealed.expect("SIV takes up to 126 headers"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caller::tests::NOW;

    fn alias(rider: &str, id: &str, after_ms: i64) -> String {
        after_trips(rider, id, after_ms, 0)
    }

    fn after_trips(rider: &str, id: &str, after_ms: i64, trips: u32) -> String {
        AliasKey::derive(&[7; 32])
            .for_rider(&rider.parse().unwrap(), Timestamp::from_ms(NOW + after_ms))
            .of(&Name::known("default"), &id.parse().unwrap(), trips)
    }

    #[test]
    fn an_alias_holds_for_one_rider_one_window_and_no_trip() {
        let first = alias("ann", "car", 0);
        assert_eq!(first, alias("ann", "car", WINDOW_MS - 1));
        for other in [
            alias("bob", "car", 0),
            alias("ann", "van", 0),
            alias("ann", "car", WINDOW_MS),
            after_trips("ann", "car", 0, 1),
        ] {
            let shared = first.bytes().zip(other.bytes()).filter(|(a, b)| a == b).count();
            assert!(shared < 10, "{first} {other}");
        }
    }

    #[test]
    fn an_alias_has_one_of_two_lengths() {
        let length = |bytes| alias("ann", &"x".repeat(bytes), 0).len();
        assert_eq!(length(1), length(40));
        assert_eq!(length(41), length(128));
    }
}
