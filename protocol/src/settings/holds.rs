//! Settings for self-service vehicles.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{BadSetting, Market, Settings, within};
use crate::{Name, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Holds {
    /// Without holds, riders still unlock.
    pub enabled: bool,
    pub ttl: Span,
    /// How long a vehicle has to acknowledge an unlock.
    pub unlock_ttl: Span,
    /// A rider who has held vehicles this long in all gets no further hold, until they ride or rest.
    pub max_held: Span,
    /// How long without a hold counts as a rest.
    pub rest: Span,
}

impl Default for Holds {
    fn default() -> Self {
        Self {
            enabled: true,
            ttl: Span::from_secs(90),
            unlock_ttl: Span::from_secs(15),
            max_held: Span::from_secs(600),
            rest: Span::from_secs(1800),
        }
    }
}

impl Holds {
    fn validate(&self, key: &str) -> Result<(), BadSetting> {
        let (least, day) = (Span::from_ms(10), Span::from_secs(86_400));
        within(format!("{key}.ttl"), self.ttl, least..=day)?;
        within(format!("{key}.unlock_ttl"), self.unlock_ttl, least..=Span::from_secs(3600))?;
        within(format!("{key}.max_held"), self.max_held, least..=day)?;
        within(format!("{key}.rest"), self.rest, Span::ZERO..=day)
    }
}

/// A market's public feed, in the General Bikeshare Feed Specification.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Gbfs {
    pub feed_contact_email: String,
    /// Such as `Europe/Berlin`.
    pub timezone: String,
    /// What the public calls the service. The market's name, unless given.
    pub name: Option<String>,
    /// Of the name. `en`, unless given.
    pub language: Option<String>,
    /// In OpenStreetMap's notation. `24/7`, unless given.
    pub opening_hours: Option<String>,
    /// Where the public reaches the gateways. The host that was asked, unless given.
    pub url: Option<String>,
    /// The products to publish.
    #[serde(default = "bikes")]
    pub products: BTreeMap<Name, FormFactor>,
}

fn bikes() -> BTreeMap<Name, FormFactor> {
    [(Name::known("bike"), FormFactor::Bicycle)].into()
}

/// Only those without a motor, since for others GBFS wants a range that no ping carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FormFactor {
    Bicycle,
    CargoBicycle,
    ScooterStanding,
    Other,
}

fn is_language(text: &str) -> bool {
    let (language, region) = text.split_once('-').unwrap_or((text, "XX"));
    (2..=3).contains(&language.len())
        && language.bytes().all(|b| b.is_ascii_lowercase())
        && region.len() == 2
        && region.bytes().all(|b| b.is_ascii_uppercase())
}

fn is_timezone(text: &str) -> bool {
    let zones = jiff::tz::db();
    let is_listed = zones.get(text).is_ok_and(|it| it.iana_name() == Some(text));
    // A machine's list also has files that name no zone, such as `localtime`, all in lower case.
    // A machine without a list cannot tell more.
    text.starts_with(|c: char| c.is_ascii_uppercase())
        && (is_listed || zones.is_definitively_empty())
}

impl Gbfs {
    fn validate(&self, key: &str, market: &Market, settings: &Settings) -> Result<(), BadSetting> {
        let require = |field: &str, holds: bool, cause: &str| {
            holds.then_some(()).ok_or_else(|| BadSetting::new(format!("{key}.{field}"), cause))
        };
        let plain = |text: &str, others: &str| {
            let fits = |c: char| c.is_ascii_alphanumeric() || others.contains(c);
            !text.is_empty() && text.chars().all(fits)
        };
        let is_email = self.feed_contact_email.split_once('@').is_some_and(|(user, host)| {
            let labels = user.split('.').all(|part| plain(part, "+-_'"));
            labels && host.contains('.') && host.split('.').all(|label| plain(label, "-"))
        });
        require("feed_contact_email", is_email, "must look like feeds@example.com")?;
        require("timezone", is_timezone(&self.timezone), "must be a zone such as Europe/Berlin")?;
        let language = self.language.as_deref().is_none_or(is_language);
        require("language", language, "must look like en or pt-BR")?;
        let is_base_url = |url: &str| {
            let rest = url.strip_prefix("https://").or(url.strip_prefix("http://"));
            rest.is_some_and(|rest| plain(rest, "-._~:/[]"))
        };
        let url = self.url.as_deref().is_none_or(is_base_url);
        require("url", url, "must look like https://HOST, with no query")?;
        require("products", !self.products.is_empty(), "name at least one")?;
        self.products.keys().try_for_each(|name| {
            let cause = format!("{name:?} is not a self-service product of this market");
            require("products", settings.is_self_service(name) && market.offers(name), &cause)
        })
    }
}

impl Settings {
    pub fn holds_in(&self, market: &Name) -> &Holds {
        let own = self.market(market.as_str()).and_then(|market| market.holds.as_ref());
        own.unwrap_or(&self.holds)
    }

    pub fn is_self_service(&self, product: &Name) -> bool {
        self.product(product.as_str()).is_some_and(|product| product.self_service)
    }
}

pub(super) fn validate(settings: &Settings) -> Result<(), BadSetting> {
    settings.holds.validate("holds")?;
    for market in &settings.markets {
        let key = |field| format!("markets.{}.{field}", market.name);
        if let Some(holds) = &market.holds {
            holds.validate(&key("holds"))?;
        }
        if let Some(gbfs) = &market.gbfs {
            gbfs.validate(&key("gbfs"), market, settings)?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_feed_that_would_be_invalid_is_refused_naming_the_setting() {
        let with = |field: &str, value| {
            let mut gbfs = json!({"feed_contact_email": "a@example.com", "timezone": "UTC"});
            gbfs[field] = value;
            let mut settings = Settings::default();
            settings.markets[0].gbfs = Some(serde_json::from_value(gbfs).unwrap());
            settings.validate().map_err(|bad| bad.key)
        };
        assert_eq!(with("language", json!("pt-BR")), Ok(()));
        for (field, value) in [
            ("feed_contact_email", json!("a b@example.com")),
            ("timezone", json!("localtime")),
            ("timezone", json!("posixrules")),
            ("language", json!("English")),
            ("url", json!("example.com")),
            ("products", json!({"standard": "other"})),
        ] {
            assert_eq!(with(field, value), Err(format!("markets.default.gbfs.{field}")));
        }
    }
}
