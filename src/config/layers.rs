//! Lays the file, the variables and `--set` over one another.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hexhail_protocol::settings::Settings;
use toml::{Table, Value};

use super::Secrets;

/// Keys whose value is a path that is opened later, and only by the role that needs it.
const PATH_KEYS: [&str; 2] = ["tls_cert", "tls_key"];

pub(super) struct Layers {
    pub table: Table,
    secrets: Secrets,
}

impl Layers {
    pub fn new(secrets: Secrets) -> Self {
        Self { table: Table::new(), secrets }
    }

    pub fn read(&mut self, file: &Path) -> Result<()> {
        let text = std::fs::read_to_string(file)?;
        self.table = text.parse().map_err(|error| syntax_error(&text, &error))?;
        let base = file.parent().unwrap_or(Path::new(""));
        for (section, value) in &mut self.table {
            resolve_within(value, base, self.secrets.are_read_in(section))?;
        }
        resolve_own(&mut self.table, base, true)
    }

    /// `key` is dotted, and picks from a list by name, as in `markets.porto.spread`.
    pub fn set(&mut self, key: &str, text: &str) -> Result<()> {
        let mut path: Vec<_> = key.split('.').collect();
        let leaf = path.pop().unwrap_or_default();
        // Text needs no quotes: `30s` is not TOML, so it is a string.
        let value = text.parse().unwrap_or_else(|_| Value::from(text));
        let mut entry = Table::from_iter([(leaf.to_owned(), value)]);
        let reads = self.secrets.are_read_in(path.first().unwrap_or(&leaf));
        resolve_files(&mut entry, Path::new(""), reads)?;
        let mut defaults = Table::try_from(Settings::default())?;
        if let Some((list, default @ Value::Array(_))) =
            path.first().and_then(|k| defaults.remove_entry(*k))
        {
            self.table.entry(list).or_insert(default);
        }
        descend(&mut self.table, &path)?.extend(entry);
        Ok(())
    }
}

/// The parser's own report quotes the line, which may hold a secret.
fn syntax_error(text: &str, error: &toml::de::Error) -> anyhow::Error {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else {
        return anyhow!("{}", error.message());
    };
    let line = before.matches('\n').count() + 1;
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    anyhow!("line {line}, column {column}: {}", error.message())
}

fn descend<'a>(table: &'a mut Table, path: &[&str]) -> Result<&'a mut Table> {
    let [key, rest @ ..] = path else { return Ok(table) };
    match (table.entry(*key).or_insert_with(|| Table::new().into()), rest) {
        (Value::Table(inner), _) => descend(inner, rest),
        (Value::Array(list), [name, rest @ ..]) => {
            let mut entries = list.iter_mut().filter_map(Value::as_table_mut);
            let named =
                entries.find(|entry| entry.get("name").and_then(Value::as_str) == Some(name));
            descend(named.with_context(|| format!("`{key}` has no entry named {name:?}"))?, rest)
        }
        (Value::Array(_), []) => bail!("`{key}` is a list: write {key}.NAME.KEY"),
        _ => bail!("`{key}` is a value, and has no keys below it"),
    }
}

/// Replaces each `NAME_file` by `NAME` with that file's text, or with none unless it `reads`. Paths
/// start from `base`.
fn resolve_files(table: &mut Table, base: &Path, reads: bool) -> Result<()> {
    table.iter_mut().try_for_each(|(_, value)| resolve_within(value, base, reads))?;
    resolve_own(table, base, reads)
}

fn resolve_within(value: &mut Value, base: &Path, reads: bool) -> Result<()> {
    match value {
        Value::Table(table) => resolve_files(table, base, reads),
        Value::Array(list) => list.iter_mut().try_for_each(|it| resolve_within(it, base, reads)),
        _ => Ok(()),
    }
}

fn resolve_own(table: &mut Table, base: &Path, reads: bool) -> Result<()> {
    for key in table.keys().cloned().collect::<Vec<_>>() {
        match (key.strip_suffix("_file"), &mut table[&key]) {
            (None, Value::String(path)) if PATH_KEYS.contains(&key.as_str()) => {
                *path = base.join(&path).to_string_lossy().into_owned();
            }
            (Some(name), Value::String(path)) => {
                let path = base.join(path);
                let text = if reads { std::fs::read_to_string(&path) } else { Ok(String::new()) };
                let text =
                    text.with_context(|| format!("{key}: cannot read {}", path.display()))?;
                table.remove(&key);
                ensure!(
                    table.insert(name.into(), text.into()).is_none(),
                    "give {name} or {key}, not both"
                );
            }
            _ => {}
        }
    }
    Ok(())
}
