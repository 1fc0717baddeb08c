//! Load, replay, comparison and fault benchmarks for Hexhail, and the demo's city. They reach a
//! cluster only as its users do, through its public interfaces.

pub mod city;
pub mod cluster;
mod compare;
pub mod demo;
mod faults;
mod fleet;
mod interrupt;
mod listings;
mod load;
mod output;
pub mod replay;
mod session;
pub mod strain;
pub mod stripe;
mod trips;
mod unlocks;

use std::path::PathBuf;

use hexhail_client::Client;

use self::interrupt::unless_interrupted;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Time pings from the drivers of a skewed, moving city
    Pings(load::Load),
    /// Time nearby queries over that city
    Nearby(load::nearby::Args),
    /// Time whole rides in that city, and how soon an offer follows a confirm
    Trips(trips::Args),
    /// Start a cluster, and time searches of its listings beside trip writes
    Listings(listings::Args),
    /// Time holds and unlocks of self-service vehicles that acknowledge at once
    Unlocks(unlocks::Args),
    /// Play a CSV file of real fixes through a gateway
    Replay(replay::Args),
    /// Serve a file of ride requests with a simulated fleet, without a cluster
    City(city::Args),
    /// Start Hexhail, Redis, Valkey and PostgreSQL, and give them the same work
    Compare(compare::Args),
    /// Start a cluster of processes, and break it under load
    Faults(faults::Args),
    /// Start a cluster, and offer it three times what it can serve
    Overload(strain::overload::Args),
    /// Start a cluster, have drivers come and go, and see whether its memory stays flat
    Churn(strain::churn::Args),
}

/// What the command line gives every benchmark.
pub struct Context {
    /// An operator of the cluster under test, which only some benchmarks need.
    pub client: anyhow::Result<Client>,
    /// Print one JSON value in place of tables.
    pub json: bool,
    /// The `hexhail` binary, for the benchmarks that start a cluster of their own.
    pub exe: PathBuf,
    /// Settings for such a cluster, each as `key=value`.
    pub sets: Vec<String>,
}

pub async fn run(command: Command, context: Context) -> anyhow::Result<()> {
    let Context { client, json, exe, sets } = context;
    match command {
        Command::Pings(load) => load::pings::run(&client?, &load).await?.print(json),
        Command::Nearby(args) => load::nearby::run(&client?, &args).await?.print(json),
        Command::Trips(args) => trips::run(&client?, &args).await?.print(json),
        Command::Listings(args) => {
            unless_interrupted(listings::run(&exe, &sets, &args)).await?.print(json)
        }
        Command::Unlocks(args) => unlocks::run(&client?, &args).await?.print(json),
        Command::Replay(args) => replay::run(&client?, &args).await?.print(json),
        Command::Overload(args) => {
            unless_interrupted(strain::overload::run(&exe, &sets, &args)).await?.print(json)
        }
        Command::Churn(args) => {
            unless_interrupted(strain::churn::run(&exe, &sets, &args)).await?.print(json)
        }
        Command::City(args) => city::run(args, json),
        // It prints what it has when it is interrupted.
        Command::Compare(args) => compare::run(args, exe, sets, json).await,
        Command::Faults(args) => unless_interrupted(faults::run(&exe, &sets, &args, json)).await,
    }
}
