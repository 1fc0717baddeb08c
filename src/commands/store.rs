//! `hexhail store`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hexhail_trip_store::{self as store, Backend, Contents, Counts, StoreError};

use super::Context;
use crate::{database::Database, output, roles::Uplink};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    database: Database,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Check the invariants of a store, running or stopped
    Check,
    /// Write all of a store, running or stopped, to a file
    Backup { file: PathBuf },
    /// Fill a new store from a backup of either back end
    Restore { file: PathBuf },
}

pub async fn run(Args { command, database }: Args, context: &Context) -> Result<()> {
    let backend = database.backend(context)?;
    match command {
        Command::Check => {
            let (contents, _link) = read(&backend, context).await?;
            let report = store::check(contents).await?;
            if context.flags.json {
                output::json(&report)?;
            } else {
                let sound = ["every invariant holds".into()];
                let verdict = if report.faults.is_empty() { &sound[..] } else { &report.faults };
                print(&report.records, &verdict.join("\n"), context)?;
            }
            ensure!(report.fault_count == 0, "faults in the store: {}", report.fault_count);
            Ok(())
        }
        Command::Backup { file } => {
            let (contents, _link) = read(&backend, context).await?;
            let counts = store::backup(contents, &file).await?;
            print(&counts, &format!("wrote {}", file.display()), context)
        }
        Command::Restore { file } => {
            let counts = store::restore(&file, &backend).await?;
            print(&counts, &format!("restored {}", file.display()), context)
        }
    }
}

/// A running sled store is read over a link, which must be kept until the end.
async fn read(backend: &Backend, context: &Context) -> Result<(Contents, Option<Uplink>)> {
    let addr = match Contents::of(backend).await {
        Err(StoreError::InUse(dir)) => store::running_at(&dir)?,
        opened => return Ok((opened?, None)),
    };
    let link = Uplink::open(context, vec![addr.clone()])?;
    Ok((Contents::of_running(link.router.cluster().node().clone(), addr).await?, Some(link)))
}

fn print(counts: &Counts, verdict: &str, context: &Context) -> Result<()> {
    if context.flags.json {
        return output::json(&serde_json::json!({ "records": counts }));
    }
    let rows = counts.iter().map(|(kind, count)| [kind.to_string(), count.to_string()]);
    output::table(["KIND", "RECORDS"], rows)?;
    output::line(output::printable(verdict))
}
