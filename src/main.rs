//! The `hexhail` binary: arguments, config and wiring. The work is done in the other crates.

mod cli;
mod commands;
mod config;
mod data_dir;
mod database;
mod logging;
mod output;
mod process;
mod roles;

use std::process::ExitCode;

fn main() -> ExitCode {
    let cli = cli::Cli::from_args();
    let serves = matches!(cli.command, cli::Command::Up(_) | cli::Command::Gateway(_));
    let outcome = process::main_runtime(serves).and_then(|runtime| {
        let outcome = runtime.block_on(commands::run(cli));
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
