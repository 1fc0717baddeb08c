//! How a benchmark prints its result.

use std::{
    collections::BTreeMap,
    io::{ErrorKind, Write},
};

use comfy_table::{Table, presets};
use serde::Serialize;

/// Prints `report` as one JSON value, or as its `text` for people.
pub fn print<T: Serialize>(
    report: &T,
    json: bool,
    text: impl FnOnce(&T) -> String,
) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string_pretty(report)? } else { text(report) };
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Rows in aligned columns.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    table.trim_fmt()
}

/// A label and its value, as a row.
pub fn fact(label: &str, value: impl ToString) -> [String; 2] {
    [label.to_owned(), value.to_string()]
}

/// A total and its parts, such as `3 (stale 1, teleport 2)`.
pub fn breakdown(counts: &BTreeMap<String, u64>) -> String {
    let parts: Vec<_> = counts.iter().map(|(reason, count)| format!("{reason} {count}")).collect();
    match counts.values().sum::<u64>() {
        0 => "0".to_owned(),
        total => format!("{total} ({})", parts.join(", ")),
    }
}

/// Such as `0.5 / 2.0`.
pub fn figures(values: &[Option<f64>], decimals: usize) -> String {
    values.iter().map(|value| figure(*value, decimals)).collect::<Vec<_>>().join(" / ")
}

/// A figure that may not have been measurable.
pub fn figure(value: Option<f64>, decimals: usize) -> String {
    value.map_or("-".to_owned(), |value| format!("{value:.decimals$}"))
}
