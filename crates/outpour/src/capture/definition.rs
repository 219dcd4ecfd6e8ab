//! A request, checked against its table. It is stored with the triggers that are made from it.

use serde::{Deserialize, Serialize};

use super::{
    Adoption, Capture, Kind,
    dialect::{Column, Table},
    request::Request,
};
use crate::{Error, Event, Result};

/// Raised when triggers change in a way that makes it worth adding a capture again.
const EDITION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Definition {
    #[serde(default)]
    pub edition: u32,
    /// Part of the names of the triggers.
    pub id: String,
    pub table: String,
    pub identity: String,
    /// Every column that the triggers read, as it was then.
    pub reads: Vec<Column>,
    /// The names of all the table's columns then, in order.
    #[serde(default)]
    pub layout: Vec<String>,
    pub shape: Shape,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Shape {
    Changes(Changes),
    Outbox(Outbox),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Changes {
    pub type_prefix: String,
    pub columns: Vec<String>,
    pub key: Vec<String>,
    pub row_by_row: bool,
    /// Older builds can't list a capture without it.
    pub asked_for_row_triggers: bool,
    #[serde(default)]
    pub asked_for_sets: bool,
}

/// The columns that hold an event's parts.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Outbox {
    pub id: String,
    pub aggregate_type: String,
    pub key: String,
    pub event_type: String,
    pub payload: String,
    /// Names, each with its column.
    pub more_headers: Vec<(String, String)>,
}

impl Outbox {
    pub fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        let more = self.more_headers.iter().map(|(name, column)| (&**name, &**column));
        [("id", &*self.id), ("aggregatetype", &self.aggregate_type)].into_iter().chain(more)
    }

    #[cfg(feature = "mysql")]
    pub fn is_only_payload(&self, name: &str) -> bool {
        name != self.key && name != self.event_type && self.headers().all(|(_, column)| column != name)
    }
}

impl Definition {
    pub fn new(request: Request<'_>, table: &Table, id: String) -> Result<Self> {
        let name = &table.name;
        if let Some(what) = &table.unfit {
            return Err(Error::invalid(format!("{name} is {what}; name one of the application's own tables")));
        }
        let shape = match request {
            Request::Capture(capture) => Shape::Changes(changes(capture, table)?),
            Request::Adoption(adoption) => Shape::Outbox(outbox_columns(adoption, table)?),
        };
        let named: Vec<&str> = match &shape {
            Shape::Changes(changes) => changes.columns.iter().chain(&changes.key).map(String::as_str).collect(),
            Shape::Outbox(it) => {
                it.headers().map(|(_, column)| column).chain([&*it.key, &it.event_type, &it.payload]).collect()
            }
        };
        let reads = table.columns.iter().filter(|column| named.contains(&&*column.name)).cloned().collect();
        let layout = table.columns.iter().map(|column| column.name.clone()).collect();
        Ok(Self { edition: EDITION, id, table: name.clone(), identity: table.identity.clone(), reads, layout, shape })
    }

    pub fn is_outdated(&self) -> bool {
        self.edition < EDITION
    }

    #[cfg(feature = "postgres")]
    pub fn is_set_based(&self) -> bool {
        matches!(self.shape, Shape::Changes(Changes { row_by_row: false, .. }))
    }

    pub fn is_payload(&self, column: &Column) -> bool {
        matches!(&self.shape, Shape::Outbox(outbox) if outbox.payload == column.name)
    }

    pub fn kind(&self) -> Kind {
        match self.shape {
            Shape::Changes(_) => Kind::Capture,
            Shape::Outbox(_) => Kind::Adoption,
        }
    }

    pub fn trigger(&self, operation: &str) -> String {
        trigger_name(&self.id, operation)
    }

    pub fn json(&self) -> String {
        serde_json::json!(self).to_string()
    }
}

/// PostgreSQL fires triggers in the order of their names, and `!` sorts before letters and digits.
pub(super) fn trigger_name(id: &str, operation: &str) -> String {
    format!("!outpour_{id}_{operation}")
}

fn changes(capture: &Capture, table: &Table) -> Result<Changes> {
    let refuse = |problem: &str| Err(Error::invalid(format!("{} {problem}", table.name)));
    let columns = match &capture.columns {
        Some(names) => listed(table, names, "--columns")?,
        None => table.columns.iter().map(|column| column.name.clone()).collect(),
    };
    if columns.is_empty() {
        return refuse("needs columns to capture; name them with --columns, or use --all-columns");
    }
    let key = match &*capture.key {
        [] if table.primary_key.is_empty() => {
            return refuse("has no primary key; add one, or name the columns that identify a row with --key");
        }
        [] if table.key_is_deferrable => {
            return refuse(
                "has a deferrable primary key, so two rows can share a key for a moment and mix their events; \
                 name columns that never do with --key, which may be the primary key if rows never trade its values",
            );
        }
        [] => table.primary_key.clone(),
        names => listed(table, names, "--key")?,
    };
    let type_prefix = capture.type_prefix.clone().unwrap_or_else(|| table.bare_name.clone());
    if type_prefix.is_empty() || Event::new(format!("{type_prefix}.created")).validate().is_err() {
        return refuse("needs another --type: a prefix of 1 to 247 bytes, with no control characters");
    }
    let asked_for_sets = capture.set_based && !capture.row_triggers;
    let row_by_row = !asked_for_sets || table.needs_row_triggers.is_some();
    Ok(Changes { type_prefix, columns, key, row_by_row, asked_for_row_triggers: capture.row_triggers, asked_for_sets })
}

fn outbox_columns(adoption: &Adoption, table: &Table) -> Result<Outbox> {
    let named_type = adoption.event_type.as_ref().map(|name| existing(table, name, "--type-column")).transpose()?;
    let aggregate_type = match &adoption.aggregate_type {
        Some(name) => existing(table, name, "--aggregate-type-column")?,
        None => existing(table, "aggregatetype", "--aggregate-type-column or --type-column")
            .or_else(|missing| named_type.clone().ok_or(missing))?,
    };
    let event_type = named_type.or(existing(table, "type", "").ok()).unwrap_or_else(|| aggregate_type.clone());
    let mut outbox = Outbox {
        id: existing(table, &adoption.id, "--id-column")?,
        key: existing(table, &adoption.key, "--key-column")?,
        payload: existing(table, &adoption.payload, "--payload-column")?,
        aggregate_type,
        event_type,
        more_headers: Vec::new(),
    };
    for (name, column) in &adoption.headers {
        let is_taken = outbox.headers().any(|(taken, _)| taken.eq_ignore_ascii_case(name));
        if is_taken || name.len() > 100 || Event::new("any").header(name, "").validate().is_err() {
            return Err(Error::invalid(format!("{name:?} is taken or is no header's name; give --header another")));
        }
        outbox.more_headers.push((name.clone(), existing(table, column, "--header")?));
    }
    // Each is cut short in the trigger, so that together they stay within an event's limit.
    if outbox.more_headers.len() > 10 {
        return Err(Error::invalid("--header can be given at most 10 times"));
    }
    Ok(outbox)
}

/// Each once, in the order given.
fn listed(table: &Table, lists: &[String], flag: &str) -> Result<Vec<String>> {
    let mut columns = Vec::new();
    for list in lists {
        let names = if table.column(list).is_some() { vec![&**list] } else { list.split(',').collect() };
        for name in names {
            let column = existing(table, name, flag)?;
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
    }
    Ok(columns)
}

/// The exact name, or else the only one that differs in case or in the spaces around it.
fn existing(table: &Table, name: &str, flag: &str) -> Result<String> {
    let alike: Vec<_> = table.columns.iter().filter(|column| column.name.eq_ignore_ascii_case(name.trim())).collect();
    if let (Some(column), _) | (None, &[column]) = (table.column(name), &*alike) {
        return Ok(column.name.clone());
    }
    let names: Vec<_> = table.columns.iter().map(|column| format!("{:?}", column.name)).collect();
    Err(Error::invalid(format!("{} has no column {name:?}; with {flag}, choose from {}", table.name, names.join(", "))))
}
