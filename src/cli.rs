//! The command line, and the flags that every command takes.

use std::path::PathBuf;

use clap::{Args, CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::{
    commands::{config, driver, keys, ring, serve, store, token, up},
    config::Secrets,
};

/// An in-memory sharded geo-worker cluster for ride-hailing.
#[derive(Parser)]
#[command(name = "hexhail", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a whole cluster in this process
    Up(up::Args),
    /// Write a config file and the cluster's keys, keeping any that exist
    Init,
    /// Write a folder with only the keys that one node needs
    Keys(keys::Args),
    /// Run the trip store, which also keeps the ring
    TripStore(serve::StoreArgs),
    /// Run a geo worker
    Worker(serve::WorkerArgs),
    /// Run a gateway
    Gateway(serve::GatewayArgs),
    /// Print a token for a rider, driver, fleet or operator
    Token(token::Args),
    /// See or change which workers hold the drivers
    #[command(subcommand)]
    Ring(ring::Command),
    /// Look into, block or set up one driver
    #[command(subcommand)]
    Driver(driver::Command),
    /// See or replace the cluster's settings
    #[command(subcommand)]
    Config(config::Command),
    /// Check, back up or restore the trip store
    Store(store::Args),
    /// Measure a cluster
    #[command(subcommand)]
    Bench(hexhail_bench::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: Shell },
}

impl Command {
    pub fn secrets(&self) -> Secrets {
        match self {
            Self::Up(_) => Secrets::All,
            Self::TripStore(_) => Secrets::Of(&["store", "payments", "webhooks"]),
            Self::Gateway(_) => Secrets::Of(&["gateway", "identity", "ping_log", "web"]),
            Self::Store(_) => Secrets::Of(&["store"]),
            _ => Secrets::NONE,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The folder of the config, the keys and the embedded store
    #[arg(long, global = true, env = "HEXHAIL_DIR", default_value = "./hexhail-data")]
    pub dir: PathBuf,
    /// The config file [default: hexhail.toml in --dir]
    #[arg(long, global = true, env = "HEXHAIL_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    #[arg(skip)]
    pub sets: Vec<String>,
    /// The gateway that ring, driver, config and bench talk to
    #[arg(long, global = true, env = "HEXHAIL_URL", default_value = "http://127.0.0.1:8080")]
    pub url: String,
    /// An ops token [default: one made from the key in --dir]
    #[arg(long, global = true, env = "HEXHAIL_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// A PEM file of certificates to trust for an https --url, besides the system's
    #[arg(long, global = true, env = "HEXHAIL_CA", value_name = "FILE")]
    pub ca: Option<PathBuf>,
    /// Print one JSON value instead of a table
    #[arg(long, global = true)]
    pub json: bool,
}

impl Cli {
    /// Exits on a usage error.
    pub fn from_args() -> Self {
        let mut command = with_set(Self::command());
        let matches = command.get_matches_mut();
        let cli = <Self as clap::FromArgMatches>::from_arg_matches(&matches);
        let mut cli = cli.unwrap_or_else(|error| error.format(&mut command).exit());
        let levels = std::iter::successors(Some(&matches), |level| Some(level.subcommand()?.1));
        cli.global.sets =
            levels.filter_map(|level| level.get_many("set")).flatten().cloned().collect();
        cli
    }

    pub fn completions(shell: Shell) -> anyhow::Result<String> {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut with_set(Self::command()), "hexhail", &mut script);
        Ok(String::from_utf8(script)?)
    }
}

/// Gives `--set` to every level. As one global flag, those after a subcommand would silently
/// replace those before it.
fn with_set(command: clap::Command) -> clap::Command {
    let set = clap::Arg::new("set")
        .long("set")
        .value_name("KEY=VALUE")
        .action(clap::ArgAction::Append)
        .help("Override a setting, as in --set location.stale_after=60s")
        .help_heading("Options of every command");
    command.arg(set).mut_subcommands(with_set)
}
