//! Where a store keeps its records, and which shard has each market.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

use hexhail_protocol::{
    Name,
    ring::Addr,
    settings::{BadSetting, Settings},
};
use serde::{Deserialize, Serialize};

use crate::{Connection, MemoryDisk, Outside, StoreError};

const SHARDS_MAX: usize = 64;

#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// Where other nodes reach this process. No two running stores may share it.
    pub advertise: Addr,
    pub backend: Backend,
    /// The cluster's settings, if the store has none yet.
    pub seed: Settings,
    pub check: fn(&Settings) -> Result<(), BadSetting>,
    pub outside: Outside,
}

#[derive(Clone, Debug)]
pub enum Backend {
    /// One shard, in a folder that belongs to the store alone.
    Sled(PathBuf),
    /// The first shard also keeps the cluster record, and every market that no shard lists.
    Postgres(Vec<ShardConfig>),
    /// One shard, for simulations and tests.
    Memory(MemoryDisk),
    /// One shard that several processes take turns to write, for simulations.
    Shared(Connection),
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShardConfig {
    pub name: Name,
    /// A `postgres://` URL. Shards may share a database.
    pub database: String,
    #[serde(default)]
    pub markets: Vec<Name>,
}

impl ShardConfig {
    /// The one shard that `--database URL` stands for.
    pub fn only(database: String) -> Self {
        Self { name: only_shard(), database, markets: Vec::new() }
    }
}

pub(crate) fn only_shard() -> Name {
    Name::known("main")
}

impl fmt::Debug for ShardConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The URL may hold a password.
        let mut shard = f.debug_struct("ShardConfig");
        shard.field("name", &self.name).field("markets", &self.markets).finish_non_exhaustive()
    }
}

/// The place in the list of the shard that has each listed market.
#[derive(Clone, Default)]
pub(crate) struct Placement(pub BTreeMap<Name, usize>);

impl Placement {
    pub fn of(backend: &Backend) -> Result<Self, StoreError> {
        let Backend::Postgres(shards) = backend else { return Ok(Self::default()) };
        let refuse = |cause| Err(StoreError::Refused(format!("shards: {cause}")));
        if !(1..=SHARDS_MAX).contains(&shards.len()) {
            return refuse(format!("there must be 1 to {SHARDS_MAX}, not {}", shards.len()));
        }
        let (mut names, mut listed) = (BTreeSet::new(), BTreeMap::new());
        for (index, ShardConfig { name, markets, .. }) in shards.iter().enumerate() {
            if !names.insert(name) {
                return refuse(format!("two are named {name}"));
            }
            if let Some(twice) = markets.iter().find(|&m| listed.insert(m.clone(), index).is_some())
            {
                return refuse(format!("the market {twice} is listed twice"));
            }
        }
        Ok(Self(listed))
    }

    /// What belongs to no market is in the first shard.
    pub fn shard_of(&self, market: Option<&Name>) -> usize {
        market.and_then(|market| self.0.get(market)).copied().unwrap_or(0)
    }
}
