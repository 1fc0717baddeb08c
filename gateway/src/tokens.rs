//! Tokens, and the short-lived tickets that stand in for them in a stream's URL.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use dashmap::DashMap;
use hexhail_protocol::{
    Code, Name, Problem, Span, Timestamp,
    auth::{Role, TokenRequest},
    id::Subject,
    settings::{Settings, TAGS_MAX, within},
};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation, errors::ErrorKind};
use ring::hmac;
use serde::{Deserialize, Serialize};

use crate::caller::{self, Caller};

const ISSUER: &str = "hexhail";
const TOKEN_AUDIENCE: &str = "hexhail";
/// URLs end up in logs, so a ticket has an audience of its own and is no good as a token.
const TICKET_AUDIENCE: &str = "hexhail-stream";
const TICKET_TTL: Span = Span::from_secs(30);
const TTL_MAX: Span = Span::from_secs(3650 * 86_400);
/// About 30 MB of tokens whose signatures are known to be good.
const REMEMBERED_MAX: usize = 1 << 16;
const FORGET_EVERY_MS: i64 = 600_000;
const REMEMBERED_BYTES_MAX: usize = 512;
pub const KEY_BYTES_MIN: usize = 32;

/// Times are epoch seconds.
#[derive(Serialize, Deserialize)]
struct Claims {
    iss: Name,
    aud: Name,
    iat: i64,
    /// `iat` in milliseconds, which tells apart the tokens on either side of a revocation.
    iat_ms: Option<i64>,
    exp: i64,
    sub: Subject,
    role: Role,
    #[serde(skip_serializing_if = "Option::is_none")]
    market: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    product: Option<Name>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    tags: Vec<Name>,
    /// In a ticket: when the token behind it expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<i64>,
}

impl Claims {
    fn new(audience: &'static str, caller: Caller) -> Self {
        let Caller { role, sub, market, product, tags, issued_at, expires_at } = caller;
        let (iss, aud) = (Name::known(ISSUER), Name::known(audience));
        // Rounded up, so that a token lasts at least as long as was asked.
        let (iat, exp) = (issued_at.ms() / 1000, (expires_at.ms() + 999) / 1000);
        let iat_ms = Some(issued_at.ms());
        Self { iss, aud, iat, iat_ms, exp, sub, role, market, product, tags, until: None }
    }
}

fn instant(secs: i64) -> Timestamp {
    Timestamp::from_ms(secs.saturating_mul(1000))
}

/// A key for one `purpose`, which says nothing of the token key or of any other purpose's.
pub(crate) fn derive_key(token_key: &[u8], purpose: &[u8]) -> [u8; 32] {
    let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, token_key), purpose);
    derived.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// Signs and checks HS256 JWTs with the cluster's token key.
pub struct Tokens {
    /// `None` if the key is too short to be safe.
    keys: Option<(EncodingKey, DecodingKey)>,
    token_rules: Validation,
    ticket_rules: Validation,
    /// A phone on HTTP shows the same token at every ping.
    remembered: DashMap<Box<str>, Caller>,
    forgot_in: AtomicI64,
}

impl Tokens {
    /// With a key of under 32 bytes, nothing is issued and nothing accepted.
    pub fn new(key: &[u8]) -> Self {
        let keys = EncodingKey::from_secret(key).ok().zip(DecodingKey::from_secret(key).ok());
        let keys = keys.filter(|_| key.len() >= KEY_BYTES_MIN);
        let (token_rules, ticket_rules) = (rules(TOKEN_AUDIENCE), rules(TICKET_AUDIENCE));
        Self { keys, token_rules, ticket_rules, remembered: DashMap::new(), forgot_in: 0.into() }
    }

    /// A market or product that is not given is left out, and then means the cluster's first.
    pub fn issue(
        &self,
        request: &TokenRequest,
        settings: &Settings,
        now: Timestamp,
    ) -> Result<String, Problem> {
        self.sign(&Claims::new(TOKEN_AUDIENCE, grant(request, settings, now)?))
    }

    /// A ticket for the caller's streams, and the moment by which it must be used.
    pub(crate) fn ticket(
        &self,
        caller: Caller,
        now: Timestamp,
    ) -> Result<(String, Timestamp), Problem> {
        let mut claims = Claims::new(TICKET_AUDIENCE, caller);
        claims.until = Some(claims.exp);
        claims.exp = claims.exp.min((now + TICKET_TTL).ms() / 1000);
        Ok((self.sign(&claims)?, instant(claims.exp)))
    }

    pub(crate) fn check_token(&self, token: &str, now: Timestamp) -> Result<Caller, Problem> {
        if let Some(caller) = self.remembered.get(token).filter(|caller| now < caller.expires_at) {
            return Ok(caller.clone());
        }
        let caller = self.check("token", token, &self.token_rules, now)?;
        if token.len() <= REMEMBERED_BYTES_MAX && self.make_room(now) {
            self.remembered.insert(token.into(), caller.clone());
        }
        Ok(caller)
    }

    /// Forgetting whenever it is full would serve none of a larger fleet whose phones take turns.
    fn make_room(&self, now: Timestamp) -> bool {
        if self.remembered.len() < REMEMBERED_MAX {
            return true;
        }
        let period = now.ms() / FORGET_EVERY_MS;
        let is_due = self.forgot_in.swap(period, Relaxed) != period;
        if is_due {
            self.remembered.clear();
        }
        is_due
    }

    pub(crate) fn check_ticket(&self, ticket: &str, now: Timestamp) -> Result<Caller, Problem> {
        self.check("ticket", ticket, &self.ticket_rules, now)
    }

    fn keys(&self) -> Result<&(EncodingKey, DecodingKey), Problem> {
        self.keys.as_ref().ok_or_else(|| {
            Code::Invalid.because(format!("the token key must have {KEY_BYTES_MIN} bytes or more"))
        })
    }

    fn sign(&self, claims: &Claims) -> Result<String, Problem> {
        jsonwebtoken::encode(&Header::new(Algorithm::HS256), claims, &self.keys()?.0)
            .map_err(|error| Code::Invalid.because(format!("cannot sign a token: {error}")))
    }

    fn check(
        &self,
        field: &str,
        text: &str,
        rules: &Validation,
        now: Timestamp,
    ) -> Result<Caller, Problem> {
        let refuse = |cause: &str| Code::Unauthorized.because(format!("{field}: {cause}"));
        let decoded = jsonwebtoken::decode::<Claims>(text, &self.keys()?.1, rules);
        let decoded = decoded.map_err(|error| match error.kind() {
            ErrorKind::InvalidSignature => refuse("it was not signed with this cluster's key"),
            ErrorKind::InvalidAudience => refuse("it was issued for another use"),
            ErrorKind::ImmatureSignature => refuse("it is not valid yet"),
            _ => refuse("it is not an HS256 JWT with Hexhail's claims"),
        })?;
        let Claims { iat, iat_ms, exp, sub, role, market, product, tags, until, .. } =
            decoded.claims;
        if now >= instant(exp) {
            return Err(refuse(&format!("it expired at {}", instant(exp))));
        }
        let (issued_at, expires_at) =
            (iat_ms.map_or(instant(iat), Timestamp::from_ms), instant(until.unwrap_or(exp)));
        Ok(Caller { role, sub, market, product, tags, issued_at, expires_at })
    }
}

/// The caller that `request` describes, if the settings have its market, product and tags.
pub(crate) fn grant(
    request: &TokenRequest,
    settings: &Settings,
    now: Timestamp,
) -> Result<Caller, Problem> {
    let TokenRequest { role, sub, market, product, tags, ttl } = request.clone();
    let (tags, ttl) = (tags.unwrap_or_default(), ttl.unwrap_or(TokenRequest::DEFAULT_TTL));
    within("ttl", ttl, Span::from_secs(1)..=TTL_MAX)
        .and(within("the number of tags", tags.len(), 0..=TAGS_MAX))
        .map_err(|bad| Code::Invalid.because(bad))?;
    caller::product(settings, caller::market(settings, market.as_ref())?, product.as_ref())?;
    if let Some(tag) = tags.iter().find(|tag| !settings.tags.contains(tag)) {
        return Err(Problem::not_one_of("tags", tag, settings.tags.iter()));
    }
    let (issued_at, expires_at) = (now, now + ttl);
    Ok(Caller { role, sub, market, product, tags, issued_at, expires_at })
}

fn rules(audience: &str) -> Validation {
    let mut rules = Validation::new(Algorithm::HS256);
    rules.set_issuer(&[ISSUER]);
    rules.set_audience(&[audience]);
    // The library checks `iss` and `aud` only if they are required.
    rules.set_required_spec_claims(&["iss", "aud", "exp"]);
    // Expiry is judged by the time that is handed in.
    (rules.validate_exp, rules.validate_nbf, rules.leeway) = (false, true, 0);
    rules
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::caller::tests::{caller, now};

    const KEY: [u8; 32] = [7; 32];

    fn request() -> TokenRequest {
        let ttl = Some(Span::from_secs(60));
        TokenRequest { ttl, ..TokenRequest::new(Role::Driver, "a".parse().unwrap()) }
    }

    fn issue(request: &TokenRequest) -> Result<String, Problem> {
        Tokens::new(&KEY).issue(request, &Settings::default(), now())
    }

    #[test]
    fn a_token_is_good_until_it_expires_and_only_with_its_key() {
        let (tokens, token) = (Tokens::new(&KEY), issue(&request()).unwrap());
        let at = |ms| tokens.check_token(&token, now() + Span::from_ms(ms));
        assert_eq!(at(59_999), Ok(caller(Role::Driver)));
        assert_eq!(at(60_000).unwrap_err().code, Code::Unauthorized);
        assert!(Tokens::new(&[8; 32]).check_token(&token, now()).is_err());
        assert!(Tokens::new(b"short").issue(&request(), &Settings::default(), now()).is_err());
    }

    #[test]
    fn a_full_memory_of_tokens_is_emptied_only_now_and_then() {
        let tokens = Tokens::new(&KEY);
        let room_when_full = |at| {
            for n in tokens.remembered.len()..REMEMBERED_MAX {
                tokens.remembered.insert(n.to_string().into(), caller(Role::Driver));
            }
            tokens.make_room(at)
        };
        let later = now() + Span::from_ms(FORGET_EVERY_MS as u64);
        assert_eq!([now(), now(), later].map(room_when_full), [true, false, true]);
    }

    #[test]
    fn a_token_that_lacks_a_claim_is_refused() {
        let check = |claims: &serde_json::Value| {
            let key = EncodingKey::from_secret(&KEY).unwrap();
            let token = jsonwebtoken::encode(&Header::default(), claims, &key).unwrap();
            Tokens::new(&KEY).check_token(&token, now())
        };
        let whole = json!(Claims::new(TOKEN_AUDIENCE, caller(Role::Ops)));
        assert!(check(&whole).is_ok());
        for claim in ["iss", "aud", "iat", "exp", "sub", "role"] {
            let mut claims = whole.clone();
            claims.as_object_mut().unwrap().remove(claim);
            assert!(check(&claims).is_err(), "{claim}");
        }
    }

    #[test]
    fn a_request_is_refused_naming_the_field() {
        let name = || Name::known("nope");
        for (field, request) in [
            ("market", TokenRequest { market: Some(name()), ..request() }),
            ("product", TokenRequest { product: Some(name()), ..request() }),
            ("tags", TokenRequest { tags: Some(vec![name()]), ..request() }),
            ("ttl", TokenRequest { ttl: Some(Span::ZERO), ..request() }),
        ] {
            assert!(issue(&request).unwrap_err().detail.starts_with(field), "{field}");
        }
    }

    #[test]
    fn a_ticket_is_short_lived_and_is_no_token() {
        let tokens = Tokens::new(&KEY);
        let (ticket, use_by) = tokens.ticket(caller(Role::Driver), now()).unwrap();
        assert_eq!(use_by, now() + TICKET_TTL);
        // The stream that it opens lasts as long as the token.
        assert_eq!(tokens.check_ticket(&ticket, now()), Ok(caller(Role::Driver)));
        assert!(tokens.check_ticket(&ticket, use_by).is_err());
        assert!(tokens.check_token(&ticket, now()).is_err());
        assert!(tokens.check_ticket(&issue(&request()).unwrap(), now()).is_err());
    }
}
