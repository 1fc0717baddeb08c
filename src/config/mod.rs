//! The config of one process: the cluster's settings as it was given them, and its own.

mod keys;
mod layers;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hexhail_gateway::{IdentityConfig, LimitsConfig, PingLogConfig, PublicTls, WebConfig};
use hexhail_geo_index::Atlas;
use hexhail_protocol::settings::{BadSetting, Settings};
use hexhail_trip_store::{Payments, Webhook};
use serde::{Deserialize, Serialize};

pub use self::keys::{Difference, differences};
use self::layers::Layers;
use crate::database;

pub struct Config {
    pub settings: Settings,
    pub local: Local,
    /// The cluster's settings that were spelled out, and not left to default.
    given: toml::Table,
    /// The sections of one machine that were given.
    pub local_sections: Vec<String>,
}

/// The sections of one machine whose `NAME_file`s are read. So every node can have the same config,
/// and only the files that its role needs.
#[derive(Clone, Copy)]
pub enum Secrets {
    All,
    Of(&'static [&'static str]),
}

impl Secrets {
    pub const NONE: Self = Self::Of(&[]);

    fn are_read_in(self, section: &str) -> bool {
        let Self::Of(needed) = self else { return true };
        needed.contains(&section) || keys::local_sections().all(|local| local != section)
    }
}

/// The sections that belong to one machine.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Local {
    pub gateway: Gateway,
    pub identity: IdentityConfig,
    pub limits: LimitsConfig,
    pub log: Log,
    pub payments: Payments,
    pub ping_log: PingLogConfig,
    pub webhooks: Vec<Webhook>,
    pub store: database::Section,
    pub web: WebConfig,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gateway {
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    /// A proxy ends TLS, so plain HTTP may listen beyond loopback.
    pub behind_proxy: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: String,
    pub format: LogFormat,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Text,
    Json,
}

impl Default for Log {
    fn default() -> Self {
        Self { level: "info".into(), format: LogFormat::Text }
    }
}

impl Config {
    /// Each source overrides the one before: defaults, `file`, `variables`, `sets`.
    pub fn load(
        file: Option<&Path>,
        variables: impl IntoIterator<Item = (String, String)>,
        sets: &[String],
        secrets: Secrets,
    ) -> Result<Self> {
        let mut layers = Layers::new(secrets);
        if let Some(file) = file {
            layers.read(file).with_context(|| file.display().to_string())?;
        }
        for (name, value) in variables {
            if let Some(key) = keys::of_variable(&name) {
                layers.set(&key, &value).context(name)?;
            }
        }
        for set in sets {
            let (key, value) =
                set.split_once('=').with_context(|| format!("--set {set} is not KEY=VALUE"))?;
            layers.set(key.trim(), value.trim()).with_context(|| format!("--set {key}"))?;
        }
        let mut given = layers.table;
        let local = keys::local_sections().filter_map(|section| given.remove_entry(&section));
        let mut local: toml::Table = local.collect();
        local.retain(|_, section| section.as_table().is_none_or(|keys| !keys.is_empty()));
        let local_sections = local.keys().cloned().collect();
        let local = keys::read(local)?;
        let settings: Settings = keys::read(given.clone())?;
        settings.validate()?;
        Ok(Self { settings, local, given, local_sections })
    }

    /// The settings that this process was given, and that the cluster has otherwise.
    pub fn overruled_by(&self, cluster: &Settings) -> Vec<Difference> {
        let mut found = differences(&self.settings, cluster);
        found.retain(|difference| keys::is_in(&self.given, &difference.key));
        found
    }
}

/// Reads the areas, zones and roads in `settings`, which [`Settings::validate`] cannot.
pub fn check_texts(settings: &Settings) -> Result<(), BadSetting> {
    Atlas::new(settings)?;
    hexhail_dispatch::check(settings)
}

impl Gateway {
    pub fn tls(&self) -> Result<Option<PublicTls>> {
        let read = |path: &Path| {
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        match (&self.tls_cert, &self.tls_key) {
            (Some(cert), Some(key)) => {
                Ok(Some(PublicTls { cert_pem: read(cert)?, key_pem: read(key)? }))
            }
            (None, None) => Ok(None),
            _ => bail!("gateway.tls_cert and gateway.tls_key go together"),
        }
    }
}
