//! `hexhail config`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::Context;
use crate::{
    config::{Config, Difference, Secrets, check_texts, differences},
    output,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the running cluster's settings, in the form that `apply` takes
    Show,
    /// Replace the running cluster's settings; what FILE leaves out returns to its default
    Apply {
        file: PathBuf,
        /// Only show what would change
        #[arg(long)]
        dry_run: bool,
    },
}

pub async fn run(command: Command, context: &Context) -> Result<()> {
    let client = context.client()?;
    let Command::Apply { file, dry_run } = command else {
        let current = client.config().await?;
        if context.flags.json {
            return output::json(&current.settings);
        }
        let (version, at, toml) =
            (current.version, current.applied_at, toml::to_string(&current.settings)?);
        return output::line(format!("# Version {version}, applied at {at}\n{}", toml.trim_end()));
    };
    let Config { settings, local_sections, .. } =
        Config::load(Some(&file), [], &context.flags.sets, Secrets::NONE)?;
    check_texts(&settings)?;
    if !local_sections.is_empty() {
        let sections = local_sections.join(", ");
        eprintln!("Left out, since each node reads its own when it starts: {sections}.");
    }
    let current = client.config().await?;
    let changes = differences(&current.settings, &settings);
    for gone in
        current.settings.markets.iter().filter(|it| settings.market(it.name.as_str()).is_none())
    {
        eprintln!(
            "This removes the market {}, but cancels none of its bookings: they stay paid for until \
             their rider, provider or ops cancel them. Ops find them with GET /v1/bookings?active=true.",
            gone.name
        );
    }
    let version =
        if dry_run { current.version } else { client.apply_config(&settings).await?.version };
    if context.flags.json {
        return output::json(
            &json!({ "version": version, "dry_run": dry_run, "changes": changes }),
        );
    }
    if changes.is_empty() {
        return output::line(format!(
            "Nothing to change: the cluster has these settings, as version {version}."
        ));
    }
    let rows = changes.into_iter().map(|Difference { key, from, to }| [key, from, to]);
    output::table(["SETTING", "FROM", "TO"], rows)?;
    output::line(if dry_run {
        "Dry run: nothing was changed.".into()
    } else {
        format!("Applied as version {version}.")
    })
}
