//! Load, replay, comparison and fault benchmarks for Hexhail, and the demo's city. They reach a
//! cluster only as its users do, through the SDK.

pub mod city;
pub mod cluster;
pub mod demo;
pub mod fleet;
pub mod session;

use std::path::PathBuf;

use hexhail_client::Client;
pub use hexhail_protocol::table;

#[derive(Debug, clap::Subcommand)]
pub enum Command {}

/// What the command line gives every benchmark.
pub struct Context {
    /// An operator of the cluster under test.
    pub client: Client,
    /// Print one JSON value in place of tables.
    pub json: bool,
    /// The `hexhail` binary, for the benchmarks that start a cluster of their own.
    pub exe: PathBuf,
}

pub async fn run(command: Command, _context: Context) -> anyhow::Result<()> {
    match command {}
}
