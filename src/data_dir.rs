//! The folder of a cluster's config and keys.

use std::{
    fs::{self, DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hexhail_protocol::link::tls::NodeKeys;

const CONFIG: &str = "hexhail.toml";
const CA: &str = "ca.pem";
const CA_KEY: &str = "ca.key";
const NODE_CERT: &str = "node.pem";
const NODE_KEY: &str = "node.key";
const TOKEN_KEY: &str = "token.key";
/// 256 bits, as hex.
const TOKEN_KEY_BYTES: usize = 64;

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
        let cannot = || format!("cannot set up {}", self.0.display());
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0).with_context(cannot)?;
        // Two at once must not each write half a set of keys.
        let folder = File::open(&self.0).with_context(cannot)?;
        folder.lock().with_context(cannot)?;
        let missing = |name| !self.0.join(name).exists();
        let mut files = Vec::new();
        if missing(CONFIG) {
            files.push((CONFIG, include_str!("config/template.toml").to_owned()));
        }
        // They only work as a set, and a node may have been given just some of them.
        if [CA, CA_KEY, NODE_CERT, NODE_KEY].into_iter().all(missing) {
            let (NodeKeys { ca, cert, key }, ca_key) = NodeKeys::generate()?;
            files.extend([(CA, ca), (CA_KEY, ca_key), (NODE_CERT, cert), (NODE_KEY, key)]);
        }
        if missing(TOKEN_KEY) {
            let key = rand::random::<[u8; TOKEN_KEY_BYTES / 2]>().map(|byte| format!("{byte:02x}"));
            files.push((TOKEN_KEY, key.concat() + "\n"));
        }
        for (name, text) in &files {
            write_private(&self.0, name, text).with_context(cannot)?;
        }
        folder.sync_all()?;
        Ok(files.into_iter().map(|(name, _)| name).collect())
    }

    pub fn node_keys(&self) -> Result<NodeKeys> {
        Ok(NodeKeys { ca: self.read(CA)?, cert: self.read(NODE_CERT)?, key: self.read(NODE_KEY)? })
    }

    pub fn token_key(&self) -> Result<Vec<u8>> {
        let key = self.read(TOKEN_KEY)?;
        let path = self.0.join(TOKEN_KEY);
        ensure!(
            key.trim().len() >= TOKEN_KEY_BYTES / 2,
            "{} is too short to be safe",
            path.display()
        );
        Ok(key.trim().into())
    }

    fn read(&self, name: &str) -> Result<String> {
        let path = self.0.join(name);
        fs::read_to_string(&path).with_context(|| {
            let path = path.display();
            format!(
                "cannot read {path}; name the cluster's folder with --dir, or run `hexhail init`"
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
