//! The folder of a cluster's config and keys.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hexhail_gateway::KEY_BYTES_MIN;
use hexhail_protocol::link::tls::NodeKeys;

const CONFIG: &str = "hexhail.toml";
const CA: &str = "ca.pem";
const CA_KEY: &str = "ca.key";
const NODE_CERT: &str = "node.pem";
const NODE_KEY: &str = "node.key";
const TOKEN_KEY: &str = "token.key";

/// By name, with their text.
type Files = Vec<(&'static str, String)>;

/// What a node does that takes a key.
#[derive(Clone, Copy)]
pub struct Needs {
    /// It calls or answers other nodes.
    pub links: bool,
    /// It issues or checks tokens. With links too, it is a gateway.
    pub tokens: bool,
}

pub struct DataDir(pub PathBuf);

impl DataDir {
    pub fn config(&self) -> PathBuf {
        self.0.join(CONFIG)
    }

    pub fn store(&self) -> PathBuf {
        self.0.join("store")
    }

    /// Writes what is missing, and returns the names of the new files.
    pub fn init(&self) -> Result<Vec<&'static str>> {
        self.fill(|| {
            let mut files = Vec::new();
            if self.lacks(CONFIG) {
                files.push((CONFIG, include_str!("config/template.toml").to_owned()));
            }
            // They only work as a set, and a node may have been given just some of them.
            if [CA, CA_KEY, NODE_CERT, NODE_KEY].into_iter().all(|name| self.lacks(name)) {
                let (NodeKeys { ca, cert, key }, ca_key) = NodeKeys::generate()?;
                files.extend([(CA, ca), (CA_KEY, ca_key), (NODE_CERT, cert), (NODE_KEY, key)]);
            }
            if self.lacks(TOKEN_KEY) {
                let key = rand::random::<[u8; KEY_BYTES_MIN]>();
                files.push((TOKEN_KEY, key.map(|byte| format!("{byte:02x}")).concat() + "\n"));
            }
            Ok(files)
        })
    }

    /// Gives the folder `to` what it lacks of the keys that it `needs`, and returns the names of the
    /// new files. A node's certificate and key are made afresh.
    pub fn equip(&self, to: &Self, needs: Needs) -> Result<Vec<&'static str>> {
        let mut files = Vec::new();
        if needs.links {
            let issued = NodeKeys::issue(self.read(CA)?, &self.read(CA_KEY)?, needs.tokens);
            let NodeKeys { ca, cert, key } = issued.context(CA_KEY)?;
            files.extend([(CA, ca), (NODE_CERT, cert), (NODE_KEY, key)]);
        }
        if needs.tokens {
            files.push((TOKEN_KEY, self.read(TOKEN_KEY)?));
        }
        to.fill(|| {
            for name in [CA_KEY, CA, NODE_CERT, NODE_KEY, TOKEN_KEY] {
                let is_needed = files.iter().any(|(needed, _)| *needed == name);
                ensure!(is_needed || to.lacks(name), "it has {name}, which this role must not");
            }
            for (name, ours) in files.iter().filter(|(name, _)| [CA, TOKEN_KEY].contains(name)) {
                ensure!(
                    to.lacks(name) || to.read(name)? == *ours,
                    "its {name} is another cluster's"
                );
            }
            let is_whole = to.lacks(NODE_CERT) == to.lacks(NODE_KEY);
            ensure!(is_whole, "it has only one of {NODE_CERT} and {NODE_KEY}; remove that");
            files.retain(|(name, _)| to.lacks(name));
            Ok(files)
        })
    }

    fn lacks(&self, name: &str) -> bool {
        !self.0.join(name).exists()
    }

    /// Makes the folder, and writes the files that `choose` gives.
    fn fill(&self, choose: impl FnOnce() -> Result<Files>) -> Result<Vec<&'static str>> {
        let fill = || -> Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            // Two at once must not each write half a set of keys.
            let folder = File::open(&self.0)?;
            folder.lock()?;
            let files = choose()?;
            files.iter().try_for_each(|(name, text)| write_private(&self.0, name, text))?;
            folder.sync_all()?;
            Ok(files.into_iter().map(|(name, _)| name).collect())
        };
        fill().with_context(|| format!("cannot set up {}", self.0.display()))
    }

    pub fn node_keys(&self) -> Result<NodeKeys> {
        Ok(NodeKeys { ca: self.read(CA)?, cert: self.read(NODE_CERT)?, key: self.read(NODE_KEY)? })
    }

    /// What a gateway shows phones. Any role may share the `node.pem` beside a CA's key, so there it
    /// is a new certificate, which only this process has.
    pub fn gateway_keys(&self) -> Result<NodeKeys> {
        let keys = self.node_keys()?;
        let issue = |ca_key: String| NodeKeys::issue(keys.ca.clone(), &ca_key, true).ok();
        Ok(self.read(CA_KEY).ok().and_then(issue).unwrap_or(keys))
    }

    pub fn token_key(&self) -> Result<Vec<u8>> {
        let key = self.read(TOKEN_KEY)?;
        let path = self.0.join(TOKEN_KEY);
        ensure!(key.trim().len() >= KEY_BYTES_MIN, "{} is too short to be safe", path.display());
        Ok(key.trim().into())
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.0.join(name);
        fs::read_to_string(&path).with_context(|| {
            let path = path.display();
            format!(
                "cannot read {path}; --dir must be a folder from `hexhail init`, or one from \
                 `hexhail keys` for a role that has this key"
            )
        })
    }
}

/// Whole or not at all, readable by the owner only, and never over another file.
fn write_private(dir: &Path, name: &str, text: &str) -> Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist_noclobber(dir.join(name))?;
    Ok(())
}
