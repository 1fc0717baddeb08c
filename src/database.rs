//! The choice of the store's back end, by flag or by config.

use anyhow::{Result, bail};
use hexhail_trip_store::{Backend, ShardConfig};
use serde::{Deserialize, Serialize};

use crate::commands::Context;

/// The `[store]` section of a config.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Section {
    database: Option<String>,
    shards: Vec<ShardConfig>,
}

#[derive(clap::Args)]
pub struct Database {
    /// A postgres:// URL [default: the config's, or else sled in --dir]
    #[arg(
        long,
        global = true,
        env = "HEXHAIL_DATABASE",
        value_name = "URL",
        hide_env_values = true
    )]
    database: Option<String>,
}

impl Database {
    pub fn backend(&self, context: &Context) -> Result<Backend> {
        let only = |url: &String| Backend::Postgres(vec![ShardConfig::only(url.clone())]);
        let Section { database, shards } = &context.config.local.store;
        Ok(match (&self.database, database, shards.as_slice()) {
            (Some(url), ..) | (None, Some(url), []) => only(url),
            (None, Some(_), _) => bail!("give store.database or store.shards, not both"),
            (None, None, []) => Backend::Sled(context.dir.store()),
            (None, None, _) => Backend::Postgres(shards.clone()),
        })
    }
}
