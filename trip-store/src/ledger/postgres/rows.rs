//! Records as rows. The SQL is the same for every kind, and names only our own tables.

use std::{collections::BTreeMap, sync::LazyLock};

use hexhail_protocol::Name;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    StoreError,
    ledger::Writes,
    record::{Held, Key, Kind, Record},
};

/// A record's table, and the row as JSON.
pub type Found = (String, String);

pub fn decode(rows: Vec<Found>) -> Result<Vec<Record>, StoreError> {
    rows.into_iter().map(|(table, json)| Kind::named(&table)?.decode(json.as_bytes())).collect()
}

/// Selects a [`Found`] for each row of `kind`'s table, as `t`.
pub fn select(kind: Kind) -> String {
    format!("select '{0}'::text, row_to_json(t)::text from {0} t", kind.table())
}

fn union(select: impl Fn(Kind) -> Option<String>) -> String {
    Kind::ALL.iter().copied().filter_map(select).collect::<Vec<_>>().join(" union all ")
}

pub static LOAD: LazyLock<String> = LazyLock::new(|| {
    union(|kind| match kind.held() {
        Held::Always => Some(select(kind)),
        Held::WhileLive => Some(select(kind) + " where live"),
        Held::Never => None,
    })
});

/// Takes [`keys`].
pub static GET: LazyLock<String> = LazyLock::new(|| {
    union(|kind| {
        let (table, key) = (kind.table(), kind.key_columns().join(", "));
        let wanted = format!("jsonb_populate_recordset(null::{table}, $1::jsonb -> '{table}')");
        (kind.held() != Held::Always)
            .then(|| format!("{} join {wanted} k using ({key})", select(kind)))
    })
});

/// A key as a row that has only the key's columns.
fn key_row(key: &Key) -> Map<String, Value> {
    let values = match serde_json::to_value(key).expect("keys are texts and numbers") {
        Value::Array(values) => values,
        value => vec![value],
    };
    key.kind().key_columns().iter().map(|column| column.to_string()).zip(values).collect()
}

pub fn keys(keys: &[Key]) -> String {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for key in keys {
        tables.entry(key.kind().table()).or_default().push(key_row(key));
    }
    json(&tables)
}

#[derive(Serialize)]
struct Part<'a> {
    kind: &'static str,
    key: &'static [&'static str],
    old: Vec<Map<String, Value>>,
    new: Vec<Row<'a>>,
}

/// PostgreSQL ignores the fields that a table has no column for.
#[derive(Serialize)]
struct Row<'a> {
    market: Option<&'a Name>,
    live: bool,
    #[serde(flatten)]
    record: &'a Record,
}

/// The argument of `hexhail_commit`.
pub fn batch(writes: &Writes) -> String {
    let mut parts = BTreeMap::new();
    for (key, record) in writes {
        let kind = key.kind();
        let part = parts.entry(kind).or_insert_with(|| Part {
            kind: kind.table(),
            key: kind.key_columns(),
            old: Vec::new(),
            new: Vec::new(),
        });
        // These are written once, and so the primary key refuses a second.
        if record.is_none()
            || !matches!(kind, Kind::Event | Kind::Confirmation | Kind::Reserved | Kind::Published)
        {
            part.old.push(key_row(key));
        }
        let row = |record| Row { market: Record::market(record), live: record.is_live(), record };
        part.new.extend(record.as_ref().map(row));
    }
    json(&parts.into_values().collect::<Vec<_>>())
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records have string keys, and times that print")
}
