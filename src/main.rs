//! The `hexhail` binary: arguments, config and wiring. The work is done in the other crates.

mod cli;
mod commands;
mod config;
mod data_dir;
mod output;
mod process;
mod roles;

use std::process::ExitCode;

fn main() -> ExitCode {
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(commands::run(cli::Cli::from_args()));
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", output::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}
