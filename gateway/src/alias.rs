//! The ids that riders see in place of drivers' own.
//!
//! An alias is the trip count, the market and the padded id under AES-SIV, bound to one rider and
//! one window of time. So it is steady enough to animate a map, links no car across riders, windows
//! or trips, and any gateway can reverse it. The public feed's are bound to no rider and no window.

use aes_siv::{KeyInit, siv::Aes128Siv};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hexhail_protocol::{
    DriverId, Name, Timestamp,
    hold::Pick,
    id::{ID_BYTES_MAX, Subject},
};

use crate::tokens::derive_key;

const WINDOW_MS: i64 = 10 * 60 * 1000;
/// Room for a UUID. Longer ids are padded to the longest, so an alias's length tells little.
const SHORT_ID_BYTES: usize = 40;
/// No alias is longer.
const TEXT_BYTES_MAX: usize = 300;
/// An old alias is still recognised for a day, so that a retried unlock finds its trip.
const WINDOWS_RECOGNISED: i64 = 24 * 6;
/// No rider's id is empty.
const PUBLIC: (&str, i64) = ("", 0);

/// What an alias stands for.
#[derive(Debug, PartialEq, Eq)]
pub struct Opened {
    pub market: Name,
    pub pick: Pick,
    /// It is recent enough to take the vehicle by.
    pub current: bool,
}

fn read(plain: &[u8], current: bool) -> Option<Opened> {
    let (trips, names) = plain.split_first_chunk()?;
    let (market, id) = str::from_utf8(names).ok()?.trim_end_matches('\0').split_once('\0')?;
    let pick = Pick { vehicle: id.parse().ok()?, trips: u32::from_le_bytes(*trips) };
    Some(Opened { market: market.parse().ok()?, pick, current })
}

pub struct AliasKey([u8; 32]);

impl AliasKey {
    pub fn derive(token_key: &[u8]) -> Self {
        Self(derive_key(token_key, b"rider aliases"))
    }

    pub fn for_rider<'a>(&self, rider: &'a Subject, now: Timestamp) -> Aliases<'a> {
        self.bound_to((rider.as_str(), now.ms() / WINDOW_MS))
    }

    pub fn for_public(&self) -> Aliases<'static> {
        self.bound_to(PUBLIC)
    }

    fn bound_to<'a>(&self, (rider, window): (&'a str, i64)) -> Aliases<'a> {
        Aliases { cipher: Aes128Siv::new(&self.0.into()), rider, window: window.to_le_bytes() }
    }

    /// Reverses an alias that was made for `rider` or for the public.
    pub fn open(&self, alias: &str, rider: &Subject, now: Timestamp) -> Option<Opened> {
        let alias = Some(alias).filter(|alias| alias.len() <= TEXT_BYTES_MAX)?;
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(alias).ok()?;
        let mut cipher = Aes128Siv::new(&self.0.into());
        let ago = |windows: i64| (rider.as_str(), now.ms() / WINDOW_MS - windows);
        // The next window too, since another gateway's clock may be ahead.
        let current = [ago(0), ago(1), ago(-1), PUBLIC].map(|binding| (binding, true));
        let old = (2..=WINDOWS_RECOGNISED).map(|windows| (ago(windows), false));
        current.into_iter().chain(old).find_map(|((rider, window), current)| {
            read(&cipher.decrypt([rider.as_bytes(), &window.to_le_bytes()], &sealed).ok()?, current)
        })
    }
}

/// The aliases of one rider in one window.
pub struct Aliases<'a> {
    cipher: Aes128Siv,
    rider: &'a str,
    window: [u8; 8],
}

impl Aliases<'_> {
    pub fn of(&mut self, market: &Name, id: &DriverId, trips: u32) -> String {
        let (market, id) = (market.as_str().as_bytes(), id.as_str().as_bytes());
        let padded = if id.len() <= SHORT_ID_BYTES { SHORT_ID_BYTES } else { ID_BYTES_MAX };
        // Neither a name nor an id has a NUL in it.
        let mut plain = [&trips.to_le_bytes(), market, b"\0", id].concat();
        plain.resize(plain.len() - id.len() + padded, 0);
        let sealed = self.cipher.encrypt([self.rider.as_bytes(), &self.window], &plain);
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
    fn an_alias_opens_for_its_rider_alone_and_is_current_for_two_windows() {
        let (key, id) = (AliasKey::derive(&[7; 32]), "é".repeat(64));
        let open = |alias: &str, rider: &str, after_ms| {
            key.open(alias, &rider.parse().unwrap(), Timestamp::from_ms(NOW + after_ms))
        };
        let (market, anns) = (Name::known("default"), after_trips("ann", &id, 0, 3));
        let pick = Pick { vehicle: id.parse().unwrap(), trips: 3 };
        let public = key.for_public().of(&market, &pick.vehicle, 3);
        let opened = |current| Some(Opened { market: market.clone(), pick: pick.clone(), current });
        assert_eq!(open(&anns, "ann", 2 * WINDOW_MS - 1), opened(true));
        assert_eq!(open(&anns, "ann", 2 * WINDOW_MS), opened(false));
        assert_eq!(open(&public, "bob", 99 * WINDOW_MS), opened(true));
        for other in [anns.as_str(), &id, ""] {
            assert_eq!(open(other, "bob", 0), None);
        }
    }

    #[test]
    fn an_alias_has_one_of_two_lengths() {
        let length = |bytes| alias("ann", &"x".repeat(bytes), 0).len();
        assert_eq!(length(1), length(40));
        assert_eq!(length(41), length(128));
    }
}
