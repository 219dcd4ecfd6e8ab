//! What users are told about the triggers that are installed.

use std::fmt;

use serde::Serialize;

use super::{
    definition::{Definition, Shape},
    dialect::Dialect,
};
use crate::admin::{Finding, Level};

/// What a table's triggers emit.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// Its changes: see [`Capture`](super::Capture).
    Capture,
    /// Its new rows: see [`Adoption`](super::Adoption).
    Adoption,
}

impl Kind {
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Capture => "capture",
            Self::Adoption => "adoption",
        }
    }

    /// Those that have a trigger.
    pub(super) fn operations(self) -> &'static [&'static str] {
        match self {
            Self::Capture => &["insert", "update", "delete"],
            Self::Adoption => &["insert"],
        }
    }

    pub(super) fn list_command(self) -> &'static str {
        match self {
            Self::Capture => "outpour capture list",
            Self::Adoption => "outpour adopt --list",
        }
    }
}

/// A capture or an adoption that is in the database.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Installed {
    /// Which of the two.
    pub kind: Kind,
    /// The table's name now.
    pub table: String,
    /// What a capture's types start with.
    pub type_prefix: Option<String>,
    /// The columns that events are made of, by the names that they had when it was added.
    pub columns: Vec<String>,
    /// The columns of the key.
    pub key: Vec<String>,
    /// Empty if all is well.
    pub drift: Vec<Drift>,
    /// The changes that no trigger sees, such as `TRUNCATE`. Worth saying, but not a fault.
    pub blind_spot: Option<String>,
    /// How many rows a backfill has just emitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfilled: Option<u64>,
}

impl Installed {
    /// For a report on the outbox's health: that it is in place, with its blind spot, or each way in which it has drifted.
    pub fn findings(&self) -> Vec<Finding> {
        let about = format!("{} of {}", self.kind.noun(), self.table);
        if self.drift.is_empty() {
            let blind_spot = self.blind_spot.as_ref().map(|words| format!("; {words}")).unwrap_or_default();
            return vec![Finding::ok(about, format!("matches its table{blind_spot}"))];
        }
        self.drift.iter().map(|it| Finding::new(it.level, &about, &it.problem, format!("run `{}`", it.fix))).collect()
    }
}

/// A way in which a table has changed under its triggers.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Drift {
    /// A problem if events are lost or writes fail, and otherwise a warning.
    pub level: Level,
    /// In words, with what it does to events.
    pub problem: String,
    /// The command that puts it right, for the same database and schema.
    pub fix: String,
}

impl fmt::Display for Drift {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}; run: {}", self.problem, self.fix)
    }
}

pub(super) fn describe(dialect: &dyn Dialect, definition: &Definition, table: &str) -> Installed {
    let (type_prefix, columns, key) = match &definition.shape {
        Shape::Changes(it) => (Some(it.type_prefix.clone()), it.columns.clone(), it.key.clone()),
        Shape::Outbox(it) => (None, definition.reads.iter().map(|it| it.name.clone()).collect(), vec![it.key.clone()]),
    };
    let (kind, table) = (definition.kind(), table.to_owned());
    let blind_spot = (kind == Kind::Capture).then(|| dialect.blind_spot().into());
    Installed { kind, table, type_prefix, columns, key, drift: Vec::new(), blind_spot, backfilled: None }
}
