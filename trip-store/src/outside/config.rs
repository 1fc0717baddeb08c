//! The settings for the vendor and the webhooks. They hold secrets, so they belong to the store's
//! machine and never enter the cluster record.

use std::{fmt, net::IpAddr};

use hexhail_protocol::{
    Name, Span,
    settings::{BadSetting, within},
    trip::EventKind,
};
use reqwest::Url;
use serde::{Deserialize, Serialize};

const WEBHOOKS_MAX: usize = 16;
const PAUSE_MAX: Span = Span::from_secs(600);

#[derive(Clone, Debug, Default)]
pub struct Outside {
    pub payments: Payments,
    pub webhooks: Vec<Webhook>,
}

/// A text that neither prints nor serializes.
#[derive(Clone, Default, Deserialize)]
pub struct Secret(String);

impl Secret {
    /// Without the line end that a file gives it.
    pub(super) fn expose(&self) -> &str {
        self.0.trim()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

impl Serialize for Secret {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{self:?}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VendorKind {
    None,
    Stripe,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Payments {
    pub vendor: VendorKind,
    pub secret_key: Secret,
    pub url: String,
    /// Tells the card's bank that the rider cannot be asked to authenticate.
    pub off_session: bool,
    /// A trip without a payment method is taken, and nothing is collected for it.
    pub allow_cash: bool,
    pub timeout: Span,
    pub tries: u32,
    pub retry_after: Span,
}

impl Default for Payments {
    fn default() -> Self {
        Self {
            vendor: VendorKind::None,
            secret_key: Secret::default(),
            url: "https://api.stripe.com".into(),
            off_session: true,
            allow_cash: false,
            timeout: Span::from_secs(30),
            tries: 12,
            retry_after: Span::from_secs(1),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub name: Name,
    pub url: Secret,
    pub secret: Secret,
    /// Also signs, while the receiver changes over.
    pub old_secret: Option<Secret>,
    /// All, unless given.
    pub events: Option<Vec<EventKind>>,
    #[serde(default = "seconds::<15>")]
    pub timeout: Span,
    #[serde(default = "webhook_tries")]
    pub tries: u32,
    #[serde(default = "seconds::<1>")]
    pub retry_after: Span,
}

fn seconds<const N: u64>() -> Span {
    Span::from_secs(N)
}

fn webhook_tries() -> u32 {
    16
}

#[derive(Clone, Copy, Debug)]
pub struct Retries {
    pub tries: u32,
    pub first_pause: Span,
}

impl Retries {
    /// `None` when the tries are used up.
    pub fn pause_after(self, failed: u32) -> Option<Span> {
        let doublings = failed.saturating_sub(1).min(20);
        (failed < self.tries).then(|| (self.first_pause * (1 << doublings)).min(PAUSE_MAX))
    }

    fn validate(self, key: &str, timeout: Span) -> Result<(), BadSetting> {
        within(format!("{key}.tries"), self.tries, 1..=1000)?;
        within(format!("{key}.retry_after"), self.first_pause, Span::from_ms(1)..=PAUSE_MAX)?;
        within(format!("{key}.timeout"), timeout, Span::from_ms(1)..=PAUSE_MAX)
    }
}

impl Payments {
    pub(super) fn retries(&self) -> Retries {
        Retries { tries: self.tries, first_pause: self.retry_after }
    }
}

impl Webhook {
    pub(super) fn retries(&self) -> Retries {
        Retries { tries: self.tries, first_pause: self.retry_after }
    }
}

impl Outside {
    pub(super) fn validate(&self) -> Result<(), BadSetting> {
        let Self { payments, webhooks } = self;
        payments.retries().validate("payments", payments.timeout)?;
        if payments.vendor == VendorKind::None && !payments.secret_key.expose().is_empty() {
            let cause = "there is a secret_key, so name the vendor that it is for";
            return Err(BadSetting::new("payments.vendor", cause));
        }
        within("the number of webhooks", webhooks.len(), 0..=WEBHOOKS_MAX)?;
        for (place, Webhook { name, timeout, .. }) in webhooks.iter().enumerate() {
            if webhooks[..place].iter().any(|earlier| earlier.name == *name) {
                return Err(BadSetting::new("webhooks", format!("{name:?} is listed twice")));
            }
            webhooks[place].retries().validate(&format!("webhooks.{name}"), *timeout)?;
        }
        Ok(())
    }
}

/// Refuses a URL that would carry secrets or people's data off this machine in the clear.
pub(super) fn safe_url(key: &str, text: &str) -> Result<Url, BadSetting> {
    let url = Url::parse(text).map_err(|cause| BadSetting::new(key, cause))?;
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let local = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match url.scheme() {
        "https" => Ok(url),
        "http" if local => Ok(url),
        _ => Err(BadSetting::new(key, "it must start with https://, or with http:// on loopback")),
    }
}
