//! Stock phone trackers: the secret in their links, and what they send.

mod formats;

use aes_siv::{KeyInit, siv::Aes128Siv};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hexhail_protocol::{Timestamp, auth::Role, codec};

pub use self::formats::{UNREADABLE, read};
use crate::{caller::Caller, tokens::derive_key};

/// Names the layout of what is sealed. Links stay on phones for years, so a layout never changes.
const LAYOUT: [&[u8]; 1] = [b"1"];

/// A secret is the driver under AES-SIV: any gateway can open it, nothing is stored, and a proxy's
/// log of paths names nobody.
pub struct LinkKey([u8; 32]);

impl LinkKey {
    pub fn derive(token_key: &[u8]) -> Self {
        Self(derive_key(token_key, b"tracker links"))
    }

    pub fn seal(&self, Caller { sub, market, product, tags, issued_at, .. }: Caller) -> String {
        let plain = codec::encode(&(sub, market, product, tags, issued_at));
        let sealed = Aes128Siv::new(&self.0.into()).encrypt(LAYOUT, &plain);
        BASE64_URL_SAFE_NO_PAD.encode(sealed.expect("SIV takes up to 126 headers"))
    }

    /// The driver, who never expires.
    pub fn open(&self, secret: &str) -> Option<Caller> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(secret).ok()?;
        let plain = Aes128Siv::new(&self.0.into()).decrypt(LAYOUT, &sealed).ok()?;
        let (sub, market, product, tags, issued_at) = codec::decode(&plain).ok()?;
        let expires_at = Timestamp::from_ms(i64::MAX);
        Some(Caller { role: Role::Driver, sub, market, product, tags, issued_at, expires_at })
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::Name;

    use super::*;
    use crate::caller::tests::caller;

    #[test]
    fn a_link_on_a_phone_keeps_working_and_only_with_its_key() {
        const SECRET: &str = "dBt3a6n2mSCEefZLllFRuuq5Ur2ZA6RCkEvq6Y4aHC_mhKriXArJ8Q";
        let (market, tags) = (Some(Name::known("rome")), vec![Name::known("pets")]);
        let expires_at = Timestamp::from_ms(i64::MAX);
        let driver = Caller { market, tags, expires_at, ..caller(Role::Driver) };
        let key = LinkKey::derive(&[7; 32]);
        assert_eq!(key.seal(driver.clone()), SECRET);
        assert_eq!(key.open(SECRET), Some(driver));
        assert_eq!(LinkKey::derive(&[8; 32]).open(SECRET), None);
        assert!((0..SECRET.len()).all(|cut| key.open(&SECRET[..cut]).is_none()));
    }
}
