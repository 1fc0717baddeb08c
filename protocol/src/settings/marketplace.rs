//! Settings for quotes, fares and dispatch.

use serde::{Deserialize, Serialize};

use super::{BadSetting, Settings};
use crate::Span;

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fares {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Routing {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surge {}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Zone {}

pub(super) fn validate(settings: &Settings) -> Result<(), BadSetting> {
    super::within("dispatch.max_offers", settings.dispatch.max_offers, 1..=100)
}
