//! Why the store could not go on.

use std::{fmt::Display, path::PathBuf};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("{} is in use by another store: stop that one, or choose another --dir", .0.display())]
    InUse(PathBuf),
    /// After a failed write, what the disk holds is unknown until the store is opened again.
    #[error("{}: {cause}", path.display())]
    Disk { path: PathBuf, cause: String },
    /// A database, or a running store, did not answer. Trying again may work.
    #[error("{0}")]
    Unreachable(String),
    #[error("another process has become this shard's writer")]
    Fenced,
    #[error("a record is damaged, or a later version of Hexhail wrote it: {0}")]
    Unreadable(String),
    /// The operator asked for something that cannot be done.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    pub(crate) fn disk(path: impl Into<PathBuf>, cause: impl Display) -> Self {
        Self::Disk { path: path.into(), cause: cause.to_string() }
    }

    pub(crate) fn unreadable(cause: impl Display) -> Self {
        Self::Unreadable(cause.to_string())
    }

    /// Whether a writer may take its shard again and carry on.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Fenced)
    }
}
