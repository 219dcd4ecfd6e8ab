//! What a database supplies so that its tables can be captured.

use serde::{Deserialize, Serialize};

use super::{
    Kind,
    definition::{Changes, Definition},
};
use crate::Error;

/// The message of a script that has given up on a lock, and may be tried again.
pub(super) const BUSY: &str = "a lock is taken";

/// Each returns JSON texts.
pub(super) struct Queries {
    /// Finds a [`Table`] by the `:name` that a user gave, or by its [`Table::name`].
    pub table: &'static str,
    /// The definitions that are stored, with what is left of their triggers: [`Found`].
    pub found: &'static str,
    /// Whether that reads `outpour_captures`, which the first capture creates.
    pub needs_list: bool,
}

pub(super) trait Dialect: Send + Sync {
    fn queries(&self) -> Queries;

    /// What has become of a column that the triggers were made to read.
    fn follow<'a>(&self, found: &Found, table: &'a Table, column: &Column) -> Option<&'a Column>;

    /// What is wrong with the order in which the triggers fire, if anything.
    fn misordered(&self, found: &Found, table: &Table) -> Option<String>;

    /// The changes that fire no trigger.
    fn blind_spot(&self) -> &'static str;

    /// Creates the triggers, and stores the definition.
    fn create(&self, definition: &Definition, table: &Table) -> String;

    /// Undoes [`Dialect::create`] for the definition with this id, or does nothing.
    fn removal(&self, kind: Kind, id: &str) -> String;

    /// Makes a whole script of changes to these tables' triggers, which writers see all at once.
    fn enclose(&self, tables: &[&str], changes: &str) -> String;

    /// A script as the database's command-line client takes it.
    fn printed(&self, script: String) -> String {
        script
    }

    /// Whether a script has given up on a lock.
    fn is_busy(&self, error: &Error) -> bool {
        error.to_string() == BUSY
    }

    /// Puts the error of a script that changes triggers in words that say what to do.
    fn explained(&self, error: Error, _table: &str) -> Error {
        error
    }

    /// Has a script fail with [`BUSY`] when it gives up on a lock.
    fn reporting_busy(&self, script: String) -> String {
        script
    }

    /// Emits the next `rows` rows after a [`Batch::last`]. The query then returns the [`Batch`].
    fn backfill(&self, changes: &Changes, table: &Table, after: Option<&str>, rows: usize) -> (String, &'static str);
}

/// A table as the catalog describes it now.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Table {
    /// Unambiguous. On PostgreSQL it has the schema, and quotes where SQL needs them.
    pub name: String,
    pub bare_name: String,
    /// What it is, if that is not a table of the application's: "a view", say.
    pub unfit: Option<String>,
    pub columns: Vec<Column>,
    pub primary_key: Vec<String>,
    pub key_is_deferrable: bool,
    /// The columns of each unique index that has all rows and whole values.
    pub unique_keys: Vec<Vec<String>>,
    /// Whether a batch may end between rows that sort alike.
    pub backfill_needs_primary_key: bool,
    /// What never is null and sorts the rows, in place of the primary key.
    pub row_id: Option<String>,
    /// Why statement triggers would miss or misorder its changes.
    pub needs_row_triggers: Option<String>,
    /// Tables that hold some of its rows, and don't get its triggers by themselves.
    pub heirs: Vec<String>,
    /// Its partitions, which do.
    pub partitions: Vec<String>,
    /// The table and the server. Columns keep their numbers only while this stays the same, which in a restore it doesn't.
    pub identity: String,
    pub owner: String,
    pub outbox_owner: String,
    /// The right that this role lacks to add triggers, and to backfill.
    pub lacks: Option<String>,
    pub backfill_lacks: Option<String>,
    /// Whether this role may be unable to see its triggers.
    pub hides_triggers: bool,
}

impl Table {
    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// The columns by which a backfill goes through the rows.
    pub fn order<'a>(&'a self, changes: &'a Changes) -> &'a [String] {
        // An update can move a row behind the backfill. That must then have an event of its own, or the row gets none.
        let is_seen = |name: &String| changes.key.contains(name) || changes.columns.contains(name);
        let serves = |name: &String| is_seen(name) && self.column(name).is_some_and(|column| column.not_null);
        if !self.primary_key.iter().all(is_seen)
            && let Some(unique) = self.unique_keys.iter().find(|key| key.iter().all(serves))
        {
            return unique;
        }
        match &self.row_id {
            Some(row_id) => std::slice::from_ref(row_id),
            None if self.primary_key.is_empty() => &changes.key,
            None => &self.primary_key,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Column {
    pub name: String,
    pub number: i32,
    #[serde(rename = "type")]
    pub declared_type: String,
    #[serde(default, skip_serializing)]
    pub not_null: bool,
    /// Left out of `select *`.
    #[serde(default, skip_serializing)]
    #[cfg_attr(not(feature = "mysql"), expect(dead_code))]
    pub invisible: bool,
}

#[derive(Debug, Deserialize)]
pub(super) struct Found {
    pub definition: Definition,
    pub triggers: Vec<Trigger>,
    #[cfg(feature = "postgres")]
    pub origin: Option<Origin>,
    /// Whether writers have lost the right to call what the triggers do.
    #[serde(default)]
    pub refuses_writers: bool,
    /// The role that the triggers run as, if it may no longer record events.
    pub powerless_owner: Option<String>,
    /// The application's triggers that fire before ours.
    #[serde(default)]
    #[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), expect(dead_code))]
    pub earlier_triggers: Vec<String>,
}

/// Where the columns that are read stood when the triggers were made.
#[cfg(feature = "postgres")]
#[derive(Debug, Deserialize)]
pub(super) struct Origin {
    pub identity: String,
    /// A restore may put the columns of such a table in another order.
    pub inherits: bool,
    pub numbers: Vec<Option<i32>>,
    /// Counting from 1, without dropped columns.
    pub ranks: Vec<Option<usize>>,
}

impl Found {
    /// The name of the table that the triggers are on now, which they follow through a rename.
    pub fn table(&self) -> &str {
        self.triggers.first().map_or(&self.definition.table, |trigger| &trigger.table)
    }
}

/// Those of the table itself come before those of its partitions and heirs.
#[derive(Debug, Deserialize)]
pub(super) struct Trigger {
    pub name: String,
    pub table: String,
    pub enabled: bool,
    #[serde(default)]
    #[cfg_attr(not(feature = "sqlite"), expect(dead_code))]
    pub sql: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Batch {
    pub emitted: u64,
    /// The last row's place in the order, as SQL literals. `None` at the end of the table.
    pub last: Option<String>,
}
