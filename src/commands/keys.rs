//! `hexhail keys`.

use std::path::PathBuf;

use anyhow::Result;

use super::{Context, print_written};
use crate::data_dir::{DataDir, Needs};

#[derive(clap::Args)]
pub struct Args {
    /// What the node runs
    role: Role,
    /// The folder to write, which becomes that node's --dir
    folder: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Role {
    /// A certificate for the links
    TripStore,
    /// A certificate for the links
    Worker,
    /// A certificate for the links and for phones, and the token key
    Gateway,
    /// The token key, for an operator's commands
    Ops,
}

pub fn run(Args { role, folder }: Args, context: &Context) -> Result<()> {
    let needs = match role {
        Role::TripStore | Role::Worker => Needs { links: true, tokens: false },
        Role::Gateway => Needs { links: true, tokens: true },
        Role::Ops => Needs { links: false, tokens: true },
    };
    let folder = DataDir(folder);
    print_written(context.dir.equip(&folder, needs)?, &folder, context)
}
