//! The dotted names of settings: finding them, suggesting them and comparing by them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use hexhail_protocol::settings::Settings;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Local;

/// Longer texts, such as areas, are shown by their size.
const SHOWN_BYTES_MAX: usize = 60;

/// Every value under `value`, by dotted key. An entry of a list goes by its name.
fn flatten(value: &impl Serialize) -> BTreeMap<String, Value> {
    fn walk(key: String, value: Value, flat: &mut BTreeMap<String, Value>) {
        let below =
            |name: &str| if key.is_empty() { name.to_owned() } else { format!("{key}.{name}") };
        let name = |entry: &Value| entry["name"].as_str().map(str::to_owned);
        match value {
            Value::Object(fields) => fields.into_iter().for_each(|(k, v)| walk(below(&k), v, flat)),
            Value::Array(list) if list.first().and_then(name).is_some() => {
                flat.insert(key.clone(), list.iter().filter_map(name).collect());
                for mut entry in list {
                    let key = below(&name(&entry).unwrap_or_default());
                    entry.as_object_mut().map(|entry| entry.remove("name"));
                    walk(key, entry, flat);
                }
            }
            value => drop(flat.insert(key, value)),
        }
    }
    let mut flat = BTreeMap::new();
    walk(String::new(), serde_json::to_value(value).unwrap_or_default(), &mut flat);
    flat
}

fn known_keys() -> impl Iterator<Item = String> {
    flatten(&Settings::default()).into_keys().chain(flatten(&Local::default()).into_keys())
}

fn section(key: &str) -> &str {
    key.split('.').next().unwrap_or(key)
}

pub(super) fn local_sections() -> impl Iterator<Item = String> {
    flatten(&Local::default()).into_keys().map(|key| section(&key).to_owned())
}

/// `HEXHAIL_LOCATION_STALE_AFTER` is `location.stale_after`; `__` also stands for a dot. A variable
/// that starts with no section's name is a flag's, or somebody else's.
pub(super) fn of_variable(variable: &str) -> Option<String> {
    let name = variable.strip_prefix("HEXHAIL_")?.to_lowercase();
    let Some((first, rest)) = name.split_once('_') else {
        return known_keys().find(|key| *key == name);
    };
    // The one section whose name has two words.
    let (first, rest) =
        name.strip_prefix("ping_log_").map_or((first, rest), |rest| ("ping_log", rest));
    let rest = rest.trim_start_matches('_').replace("__", ".");
    known_keys().any(|key| section(&key) == first).then(|| format!("{first}.{rest}"))
}

/// Whether `key`, or a list that holds it, is in `table`.
pub(super) fn is_in(table: &toml::Table, key: &str) -> bool {
    match (table.get(section(key)), key.split_once('.')) {
        (Some(toml::Value::Table(inner)), Some((_, rest))) => is_in(inner, rest),
        (found, _) => found.is_some(),
    }
}

/// Errors name the key, and suggest the nearest one for an unknown key.
pub(super) fn read<T: DeserializeOwned>(table: toml::Table) -> Result<T> {
    let whole = flatten(&table);
    serde_path_to_error::deserialize(toml::Value::Table(table)).map_err(|error| {
        let (key, cause) = (error.path().to_string(), error.inner().message());
        if !cause.starts_with("unknown field") {
            return anyhow!("{key}: {cause}");
        }
        // serde lists the field, and then its rightful siblings, in backticks.
        let parent = key.rsplit_once('.').map_or(String::new(), |(parent, _)| format!("{parent}."));
        let siblings = cause.split('`').skip(3).step_by(2).map(|field| format!("{parent}{field}"));
        let inside = format!("{key}.");
        let key = whole.into_keys().find(|whole| whole.starts_with(&inside)).unwrap_or(key);
        let typed = key.to_lowercase();
        let distance = |known: &String| {
            let leaf = known.rsplit('.').next().unwrap_or(known);
            strsim::damerau_levenshtein(&typed, known)
                .min(strsim::damerau_levenshtein(&typed, leaf) + 1)
        };
        let nearest = siblings.chain(known_keys()).min_by_key(distance).unwrap_or_default();
        anyhow!("unknown setting `{key}`; did you mean `{nearest}`?")
    })
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Difference {
    pub key: String,
    pub from: String,
    pub to: String,
}

pub fn differences(from: &Settings, to: &Settings) -> Vec<Difference> {
    let (from, to) = (flatten(from), flatten(to));
    let keys: BTreeSet<_> = from.keys().chain(to.keys()).collect();
    let is_given = |value: &&Value| value.as_array().is_none_or(|list| !list.is_empty());
    let values = keys.into_iter().map(|key| {
        let [from, to] =
            [&from, &to].map(|side| side.get(key).filter(is_given).unwrap_or(&Value::Null));
        (key, from, to)
    });
    let show = |value: &Value| match value {
        Value::Null => "(none)".into(),
        Value::String(text) if text.len() > SHOWN_BYTES_MAX => format!("({} bytes)", text.len()),
        other => other.to_string(),
    };
    let changed = values.filter(|(_, from, to)| from != to);
    changed
        .map(|(key, from, to)| Difference { key: key.clone(), from: show(from), to: show(to) })
        .collect()
}
