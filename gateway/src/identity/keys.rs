//! A provider's public keys: fetching them, and verifying with them.

use std::{error::Error, time::Duration};

use dashmap::DashMap;
use hexhail_protocol::{Problem, Timestamp, link::tls};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Header, Validation,
    errors::ErrorKind,
    jwk::{AlgorithmParameters, Jwk, PublicKeyUse},
};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::Value;

use super::config::{IdentityConfig, is_loopback, refuse};
use crate::caller::Caller;

const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_BYTES_MAX: usize = 256 << 10;
/// 2,048 bits in base64.
const RSA_MODULUS_CHARS_MIN: usize = 342;
const VERIFIED_MAX: usize = 500_000;

type Cause = Box<dyn Error + Send + Sync>;

pub struct Source {
    url: Url,
    http: reqwest::Client,
}

impl Source {
    pub fn new(url: Url, ca: Option<&str>) -> Result<Self, String> {
        let build = || -> Result<_, Cause> {
            // A redirect could lead from https to http.
            let http = reqwest::Client::builder()
                .tls_backend_preconfigured(tls::outward(url.scheme() == "https", ca)?)
                .redirect(reqwest::redirect::Policy::none())
                .timeout(FETCH_TIMEOUT);
            Ok(if is_loopback(&url) { http.no_proxy() } else { http }.build()?)
        };
        Ok(Self { http: build().map_err(|cause| format!("ca: {cause}"))?, url })
    }

    pub async fn fetch(&self) -> Result<KeySet, String> {
        // The outer errors only repeat the URL, which may have a password in it.
        let innermost = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
            causes.last().map(ToString::to_string).unwrap_or_default()
        };
        let mut answer = self.http.get(self.url.clone()).send().await.map_err(innermost)?;
        if !answer.status().is_success() {
            return Err(format!("it answered {}", answer.status()));
        }
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(innermost)? {
            if body.len() + chunk.len() > ANSWER_BYTES_MAX {
                return Err(format!("it sent over {ANSWER_BYTES_MAX} bytes"));
            }
            body.extend_from_slice(&chunk);
        }
        KeySet::read(&body)
    }
}

#[derive(Default)]
pub struct KeySet {
    keys: Vec<(Jwk, DecodingKey)>,
    /// By the token's SHA-256. It ends with these keys, so a withdrawn key leaves nothing behind.
    verified: DashMap<[u8; 32], Caller>,
}

impl PartialEq for KeySet {
    fn eq(&self, other: &Self) -> bool {
        let within = |a: &Self, b: &Self| {
            a.keys.iter().all(|(key, _)| b.keys.iter().any(|(other, _)| key == other))
        };
        within(self, other) && within(other, self)
    }
}

fn fingerprint(token: &str) -> [u8; 32] {
    digest(&SHA256, token.as_bytes()).as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// A key of a kind that we do not know or trust is passed over, and spoils no other.
fn usable(key: Value) -> Option<(Jwk, DecodingKey)> {
    let jwk: Jwk = serde_json::from_value(key).ok()?;
    let key = DecodingKey::from_jwk(&jwk).ok()?;
    let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
    let is_weak = matches!(&jwk.algorithm, AlgorithmParameters::RSA(rsa) if rsa.n.len() < RSA_MODULUS_CHARS_MIN);
    // Anyone who can read a shared secret can sign with it.
    (signs && !is_weak && key.family() != AlgorithmFamily::Hmac).then_some((jwk, key))
}

impl KeySet {
    fn read(json: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Published {
            keys: Vec<Value>,
        }
        let Published { keys } =
            serde_json::from_slice(json).map_err(|error| format!("it is not a JWKS: {error}"))?;
        // Even if none is left: a provider may withdraw its only key.
        Ok(Self { keys: keys.into_iter().filter_map(usable).collect(), verified: DashMap::new() })
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    /// A token without a `kid` can only mean a provider's one key.
    fn key(&self, header: &Header) -> Option<&DecodingKey> {
        let fits = |(jwk, key): &&(Jwk, DecodingKey)| {
            let is_named = match header.kid {
                Some(_) => header.kid == jwk.common.key_id,
                None => self.keys.len() == 1,
            };
            let allows = |stated| Algorithm::try_from(stated).is_ok_and(|alg| alg == header.alg);
            is_named
                && key.family() == header.alg.family()
                && jwk.common.key_algorithm.is_none_or(allows)
        };
        self.keys.iter().find(fits).map(|(_, key)| key)
    }

    pub fn knows(&self, header: &Header) -> bool {
        self.key(header).is_some()
    }

    /// The claims of a token with the right signature, issuer and audience.
    pub fn verify(
        &self,
        token: &str,
        header: &Header,
        config: &IdentityConfig,
    ) -> Result<Value, Problem> {
        let key = self.key(header).ok_or_else(|| refuse("its key is not known"))?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(config.issuer.as_slice());
        rules.set_audience(config.audience.as_slice());
        // The library checks `iss` and `aud` only if they are required.
        rules.set_required_spec_claims(&["iss", "aud"]);
        rules.validate_exp = false;
        let decoded =
            jsonwebtoken::decode(token, key, &rules).map_err(|error| match error.kind() {
                ErrorKind::InvalidIssuer => refuse("its iss is not identity.issuer"),
                ErrorKind::InvalidAudience => refuse("its aud is not identity.audience"),
                ErrorKind::MissingRequiredClaim(claim) => refuse(format!("it has no {claim}")),
                _ => refuse("it is not a JWT that the identity provider has signed"),
            });
        Ok(decoded?.claims)
    }

    pub fn recall(&self, token: &str) -> Option<Caller> {
        self.verified.get(&fingerprint(token)).map(|caller| caller.clone())
    }

    /// Past the bound, a token is verified each time, until others expire.
    pub fn remember(&self, token: &str, caller: &Caller) {
        if self.verified.len() < VERIFIED_MAX {
            self.verified.insert(fingerprint(token), caller.clone());
        }
    }

    pub fn forget_expired(&self, now: Timestamp) {
        self.verified.retain(|_, caller| now < caller.expires_at);
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::auth::Role;
    use serde_json::json;

    use super::*;
    use crate::caller::tests::caller;

    #[test]
    fn only_strong_public_signing_keys_are_taken() {
        let rsa =
            |kid, chars| json!({"kty": "RSA", "kid": kid, "n": "w".repeat(chars), "e": "AQAB"});
        let mut sealing = rsa("sealing", 342);
        sealing["use"] = "enc".into();
        let shared = json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0"});
        let keys = json!({"keys": [7, shared, rsa("short", 171), sealing, rsa("good", 342)]});
        let keys = KeySet::read(keys.to_string().as_bytes()).unwrap();
        let header = |alg| Header { kid: Some("good".into()), ..Header::new(alg) };
        assert_eq!(keys.count(), 1);
        assert_eq!(KeySet::read(br#"{"keys": []}"#).unwrap().count(), 0);
        assert!(keys.knows(&header(Algorithm::RS256)) && !keys.knows(&header(Algorithm::HS256)));
    }

    #[test]
    fn a_verified_token_is_remembered_until_it_expires() {
        let (keys, rider) = (KeySet::default(), caller(Role::Rider));
        keys.remember("a.b.c", &rider);
        keys.forget_expired(rider.issued_at);
        assert_eq!([keys.recall("a.b.c"), keys.recall("a.b.d")], [Some(rider.clone()), None]);
        keys.forget_expired(rider.expires_at);
        assert_eq!(keys.recall("a.b.c"), None);
    }
}
