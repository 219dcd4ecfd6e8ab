//! Capture on MySQL and MariaDB. Definitions are kept in a table, as on SQLite.

mod layout;
mod trigger;
mod values;

use values::Values;

use super::{
    Kind,
    definition::{Changes, Definition},
    dialect::{Column, Dialect, Found, Queries, Table},
    events::Spelling,
};
use crate::Error;

/// The shared SQL is standard. A trigger keeps the mode that it was created in, whatever the writer's is.
const STANDARD: &str =
    "set @outpour_mode = @@sql_mode;\nset sql_mode = 'ANSI_QUOTES,PIPES_AS_CONCAT,NO_BACKSLASH_ESCAPES';\n";
const AS_BEFORE: &str = "set sql_mode = @outpour_mode;\n";
/// For what depends on no column.
const PLAIN: Values<'_> = Values::InRows(&[]);

pub(super) struct Mysql;

impl Dialect for Mysql {
    fn queries(&self) -> Queries {
        Queries { table: include_str!("table.sql"), found: include_str!("found.sql"), needs_list: true }
    }

    fn follow<'a>(&self, found: &Found, table: &'a Table, column: &Column) -> Option<&'a Column> {
        layout::follow(&found.definition, table, column)
    }

    /// No trigger may change its own table.
    fn misordered(&self, _: &Found, _: &Table) -> Option<String> {
        None
    }

    fn blind_spot(&self) -> &'static str {
        "TRUNCATE isn't one row's change, and emits nothing; nor does what a foreign key cascades to"
    }

    fn create(&self, definition: &Definition, table: &Table) -> String {
        let triggers =
            definition.kind().operations().iter().map(|operation| trigger::create(definition, table, operation));
        format!(
            "{}insert into outpour_captures (id, definition) values ({}, {});\n",
            triggers.collect::<String>(),
            PLAIN.literal(&definition.id),
            PLAIN.literal(&definition.json()),
        )
    }

    fn removal(&self, kind: Kind, id: &str) -> String {
        PLAIN.drop_listed(kind, id)
    }

    /// Each statement commits by itself, so it is the lock that keeps writers from seeing a table without triggers.
    fn enclose(&self, tables: &[&str], changes: &str) -> String {
        let locks: String = tables.iter().map(|table| format!(", {} write", PLAIN.identifier(table))).collect();
        format!(
            "set names utf8mb4;\n{STANDARD}\
             create table if not exists outpour_captures (id varchar(64) primary key, definition longtext not null)\n  \
               engine = InnoDB character set utf8mb4;\n\
             set @outpour_wait = @@lock_wait_timeout, lock_wait_timeout = 1;\n\
             lock tables outpour_captures write{locks};\n\
             {changes}\
             unlock tables;\n\
             set lock_wait_timeout = @outpour_wait;\n{AS_BEFORE}"
        )
    }

    fn printed(&self, script: String) -> String {
        script
            .replace("\ncreate trigger \"!outpour_", "\ndelimiter //\ncreate trigger \"!outpour_")
            .replace(";\nend;\n", ";\nend //\ndelimiter ;\n")
    }

    fn is_busy(&self, error: &Error) -> bool {
        ["Lock wait timeout", "NOWAIT is set", "Deadlock found", "Failed to read auto-increment"]
            .iter()
            .any(|words| error.to_string().contains(words))
    }

    /// A right may come through a role, which the catalog doesn't show, so only the server can tell that one is lacking.
    fn explained(&self, error: Error, table: &str) -> Error {
        let message = error.to_string();
        match message.split_once(';') {
            Some((refusal, _)) if refusal.contains(" denied ") => Error::database(format!(
                "{refusal}; grant this user TRIGGER and SELECT on {table}, LOCK TABLES and CREATE on the database, \
                 and SELECT, INSERT and DELETE on outpour_captures, or connect as the database's owner"
            )),
            _ => error,
        }
    }

    /// It never waits for a row, or the server might end the deadlock by failing the writer.
    fn backfill(&self, changes: &Changes, table: &Table, after: Option<&str>, rows: usize) -> (String, &'static str) {
        let (values, order) = (Values::InRows(&table.columns), table.order(changes));
        let columns = order.iter().map(|name| format!("r.{}", values.identifier(name))).collect::<Vec<_>>().join(", ");
        // The condition for the next batch, spelt out: MariaDB uses no index to compare whole rows.
        let beyond = order.iter().rev().fold("'false'".to_owned(), |rest, name| {
            let (column, value) = (format!("r.{}", values.identifier(name)), values.quoted(name));
            let (above, equal) =
                (values.literal(&format!("({column} > ")), values.literal(&format!(" or {column} = ")));
            format!("{above} || {value} || {equal} || {value} || ' and ' || {rest} || ')'")
        });
        // `*` would leave out invisible columns.
        let all: Vec<_> = table.columns.iter().map(|column| values.identifier(&column.name)).collect();
        let (all, name, after) = (all.join(", "), values.identifier(&table.name), after.unwrap_or("true"));
        let batch = format!("select {all} from {name} r where {after} order by {columns} limit {rows}");
        // Not `set @beyond = (select …)`, which takes locks on MySQL.
        let script = format!(
            "{STANDARD}set @outpour_zone = @@time_zone, time_zone = '+00:00';
             {record};
             set @emitted = row_count(), @beyond = null;
             select place into @beyond from (select {beyond} as place, row_number() over (order by {columns}) as nth
               from ({batch}) r) places where nth <= @emitted order by nth desc limit 1;
             set time_zone = @outpour_zone; {AS_BEFORE}",
            record = values.record_rows(changes, "created", &format!("({batch} for update nowait)")),
        );
        (script, "select json_object('emitted', cast(@emitted as signed), 'last', convert(@beyond using utf8mb4))")
    }
}
