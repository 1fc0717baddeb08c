//! Which identity provider to trust, how far, and how to read its claims.

use std::{fmt::Display, net::IpAddr, str::FromStr};

use hexhail_protocol::{
    Code, Problem, Span, Timestamp,
    auth::Role,
    settings::{TAGS_MAX, within},
};
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::caller::Caller;

/// How far the provider's clock may run ahead of ours.
const CLOCK_LEEWAY: Span = Span::from_secs(30);

/// A gateway's own settings, and not the cluster's, so that no ops token can change whom it trusts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IdentityConfig {
    pub jwks_url: Option<String>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
    /// PEM certificates to trust for `jwks_url`, besides the system's.
    pub ca: Option<String>,
    /// The roles that the provider may grant. A token with several takes the first of these.
    pub roles: Vec<Role>,
    /// For a token that names no role.
    pub default_role: Option<Role>,
    pub role_claim: String,
    pub market_claim: String,
    pub product_claim: String,
    pub tags_claim: String,
    pub refresh_every: Span,
}

impl Default for IdentityConfig {
    fn default() -> Self {
        Self {
            jwks_url: None,
            issuer: None,
            audience: None,
            ca: None,
            roles: vec![Role::Rider],
            default_role: None,
            role_claim: "role".into(),
            market_claim: "market".into(),
            product_claim: "product".into(),
            tags_claim: "tags".into(),
            refresh_every: Span::from_secs(300),
        }
    }
}

pub(super) fn refuse(cause: impl Display) -> Problem {
    Code::Unauthorized.because(format!("token: {cause}"))
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The claim of that name, which may have dots in it, or else the one at that dotted path.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |inner, key| &inner[key]))
}

/// A list of words, or one text of them with commas or spaces between.
fn words<'a>(claims: &'a Value, name: &str) -> Result<Vec<&'a str>, Problem> {
    let words = match claim(claims, name) {
        Value::Null => Some(Vec::new()),
        Value::String(text) => Some(text.split([',', ' ']).filter(|w| !w.is_empty()).collect()),
        list => list.as_array().and_then(|list| list.iter().map(Value::as_str).collect()),
    };
    words.ok_or_else(|| refuse(format!("{name} must be text, or a list of texts")))
}

fn parsed<T: FromStr<Err: Display>>(name: &str, text: &str) -> Result<T, Problem> {
    text.parse().map_err(|cause| refuse(format!("{name}: {cause}")))
}

impl IdentityConfig {
    /// The address of the keys, if there is a provider.
    pub(super) fn check(&self) -> Result<Option<Url>, String> {
        let Some(url) = &self.jwks_url else {
            let is_unused = *self == Self::default();
            return is_unused.then_some(None).ok_or("jwks_url: the other settings need it".into());
        };
        let url = Url::parse(url).map_err(|cause| format!("jwks_url: {cause}"))?;
        if url.scheme() != "https" && !(url.scheme() == "http" && is_loopback(&url)) {
            return Err("jwks_url: it must be https, unless it is on loopback".into());
        }
        for (name, value) in [("issuer", &self.issuer), ("audience", &self.audience)] {
            if value.as_ref().is_none_or(|value| value.trim().is_empty()) {
                return Err(format!("{name}: it is required, or tokens for others would pass"));
            }
        }
        if self.default_role.is_some_and(|role| !self.roles.contains(&role)) {
            return Err("default_role: it must be one of identity.roles".into());
        }
        let sensible = Span::from_secs(2)..=Span::from_secs(86_400);
        within("refresh_every", self.refresh_every, sensible).map_err(|bad| bad.to_string())?;
        Ok(Some(url))
    }

    /// Who verified claims stand for.
    pub(super) fn caller(&self, claims: &Value, now: Timestamp) -> Result<Caller, Problem> {
        let time =
            |name| claims[name].as_f64().map(|secs| Timestamp::from_ms((secs * 1000.0) as i64));
        let required = |name| time(name).ok_or_else(|| refuse(format!("it has no {name}")));
        // Without `iat`, or with one in the future, a revocation would miss it.
        let (issued_at, expires_at) = (required("iat")?, required("exp")?);
        if issued_at.max(time("nbf").unwrap_or_default()) > now + CLOCK_LEEWAY {
            return Err(refuse("it is not valid yet"));
        }
        let one = |name: &str| match words(claims, name)?[..] {
            [] => Ok(None),
            [word] => parsed(name, word).map(Some),
            _ => Err(refuse(format!("{name} must have one value"))),
        };
        let tags = words(claims, &self.tags_claim)?;
        within("the number of tags", tags.len(), 0..=TAGS_MAX).map_err(refuse)?;
        Ok(Caller {
            role: self.role(claims)?,
            sub: parsed("sub", claims["sub"].as_str().unwrap_or_default())?,
            market: one(&self.market_claim)?,
            product: one(&self.product_claim)?,
            tags: tags.iter().map(|tag| parsed(&self.tags_claim, tag)).collect::<Result<_, _>>()?,
            issued_at,
            expires_at,
        })
    }

    fn role(&self, claims: &Value) -> Result<Role, Problem> {
        // A provider lists roles of its own beside ours.
        let named = words(claims, &self.role_claim)?;
        let named: Vec<Role> = named.iter().filter_map(|word| word.parse().ok()).collect();
        let Some(first) = named.first() else {
            let nameless = || refuse(format!("{} names no role", self.role_claim));
            return self.default_role.ok_or_else(nameless);
        };
        let granted = self.roles.iter().find(|role| named.contains(role));
        granted.copied().ok_or_else(|| refuse(format!("{first} is not one of identity.roles")))
    }
}

#[cfg(test)]
mod tests {
    use hexhail_protocol::Name;
    use serde_json::json;

    use super::*;
    use crate::caller::tests::{NOW, caller, now};

    fn config(url: &str) -> IdentityConfig {
        let [jwks_url, issuer, audience] = [url, "them", "us"].map(|text| Some(text.into()));
        IdentityConfig { jwks_url, issuer, audience, ..IdentityConfig::default() }
    }

    fn read(config: &IdentityConfig, extra: Value) -> Result<Caller, String> {
        let mut claims = json!({"sub": "a", "iat": NOW / 1000, "exp": NOW / 1000 + 60});
        claims.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap());
        config.caller(&claims, now()).map_err(|problem| problem.detail)
    }

    #[test]
    fn an_unsafe_setting_is_refused_by_name() {
        let good = config("https://id.example/keys");
        for url in ["https://id.example/keys", "http://localhost:1/keys", "http://[::1]:1/"] {
            assert!(config(url).check().unwrap().is_some(), "{url}");
        }
        for (name, config) in [
            ("jwks_url", config("http://id.example/keys")),
            ("jwks_url", config("http://localhost.example/keys")),
            ("jwks_url", IdentityConfig { jwks_url: None, ..good.clone() }),
            ("issuer", IdentityConfig { issuer: None, ..good.clone() }),
            ("audience", IdentityConfig { audience: Some(String::new()), ..good.clone() }),
            ("default_role", IdentityConfig { default_role: Some(Role::Ops), ..good.clone() }),
            ("refresh_every", IdentityConfig { refresh_every: Span::ZERO, ..good.clone() }),
        ] {
            assert!(config.check().unwrap_err().starts_with(name), "{name}");
        }
    }

    #[test]
    fn by_default_a_provider_makes_only_riders_and_only_by_saying_so() {
        let config = IdentityConfig::default();
        assert_eq!(read(&config, json!({"role": "rider"})), Ok(caller(Role::Rider)));
        for role in [json!("driver"), json!("fleet"), json!(["ops"]), json!("admin"), json!(null)] {
            assert!(read(&config, json!({"role": role})).unwrap_err().contains("role"), "{role}");
        }
        for (claim, value) in [("iat", json!(null)), ("exp", json!("soon")), ("sub", json!(""))] {
            let refusal = read(&config, json!({"role": "rider", claim: value})).unwrap_err();
            assert!(refusal.contains(claim), "{refusal}");
        }
        for claim in ["iat", "nbf"] {
            assert!(read(&config, json!({"role": "rider", claim: NOW / 1000 + 31})).is_err());
        }
    }

    #[test]
    fn claims_are_found_by_name_or_by_path() {
        let config = IdentityConfig {
            roles: vec![Role::Driver, Role::Rider],
            default_role: Some(Role::Rider),
            role_claim: "realm.roles".into(),
            market_claim: "https://cabs.example/city".into(),
            ..IdentityConfig::default()
        };
        let claims = json!({
            "realm": {"roles": ["staff", "ops", "rider", "driver"]},
            "https://cabs.example/city": "rome",
            "tags": "pets, wheelchair",
        });
        let (market, tags) = (Some(Name::known("rome")), ["pets", "wheelchair"].map(Name::known));
        let driver = Caller { market, tags: tags.into(), ..caller(Role::Driver) };
        assert_eq!(read(&config, claims), Ok(driver));
        assert_eq!(read(&config, json!({})), Ok(caller(Role::Rider)));
    }
}
