//! Capture on SQLite. The application's own SQLite runs the triggers, so they need no recent one.
//!
//! Definitions are kept in a table, which outlives the triggers of a table that is rebuilt.

use super::{
    Kind,
    definition::{Changes, Definition, Outbox, Shape},
    dialect::{Column, Dialect, Found, Queries, Table},
    events::{Spelling, fill},
};

pub(super) struct Sqlite;

impl Sqlite {
    /// A rename changes the left side of this in the trigger, and leaves the right.
    fn aliased(&self, side: &str, now: &Column, then: &Column) -> String {
        format!("{} as {}", self.column(side, &now.name), self.identifier(&then.name))
    }

    /// `old` or `new` as a table.
    fn row(&self, definition: &Definition, side: &str) -> String {
        let columns: Vec<_> = definition.reads.iter().map(|column| self.aliased(side, column, column)).collect();
        format!("(select {})", columns.join(", "))
    }

    fn record_update(&self, definition: &Definition, changes: &Changes) -> String {
        let side = |side, row| {
            format!("{} as {side}_key, {} as {side}_image", self.key_of(changes, row), self.image_of(changes, row))
        };
        let (old, new) = (self.row(definition, "old"), self.row(definition, "new"));
        let change =
            format!("select 1 as nth, {}, {}\n      from {old} o, {new} n", side("old", "o"), side("new", "n"));
        self.record_changes(changes, &change, "'}'")
    }

    fn record_outbox_row(&self, definition: &Definition, outbox: &Outbox) -> String {
        let text = |name: &str| self.header_text(outbox, "r", name);
        // SQLite has no regular expressions, so a value with a control character goes as JSON would escape it.
        let plain = |name: &str| {
            fill(
                "(select case when v glob '*[' || char(1, 45, 31, 127) || ']*'
          then replace(substr(json_quote(v), 2, min(length(json_quote(v)) - 2, 255)), char(127), ' ') else v end
          from (select substr({value}, 1, 255) as v))",
                &[("value", &text(name))],
            )
        };
        let header = |(name, column)| format!("{}, {}", self.literal(name), plain(column));
        let headers: Vec<_> = outbox.headers().map(header).collect();
        // Leaving the id out is the only sure way to get the default: `insert or ignore` would drop an event with a null.
        let insert = |(is_uuid, id_column, id_value)| {
            fill(
                include_str!("outbox.sql").trim_end(),
                &[
                    ("is_uuid", is_uuid),
                    ("id_column", id_column),
                    ("id_value", id_value),
                    ("uuid", &[8, 4, 4, 4, 12].map(|digits| "[0-9a-f]".repeat(digits)).join("-")),
                    ("id", &text(&outbox.id)),
                    ("key", &self.text(&self.column("r", &outbox.key))),
                    ("fitting_key", &self.fitting_key("event_key")),
                    ("type", &plain(&outbox.event_type)),
                    ("aggregate_type", &plain(&outbox.aggregate_type)),
                    ("payload", &self.column("r", &outbox.payload)),
                    ("headers", &headers.join(", ")),
                    ("row", &self.row(definition, "new")),
                ],
            )
        };
        [("1", "id, ", "row_id, "), ("0", "", "")].map(insert).join(";\n  ")
    }
}

impl Dialect for Sqlite {
    fn queries(&self) -> Queries {
        Queries { table: include_str!("table.sql"), found: include_str!("found.sql"), needs_list: true }
    }

    fn follow<'a>(&self, found: &Found, table: &'a Table, column: &Column) -> Option<&'a Column> {
        let is_read =
            |now: &&Column| found.triggers.iter().any(|it| it.sql.contains(&self.aliased("new", now, column)));
        table.columns.iter().find(is_read).or_else(|| table.column(&column.name))
    }

    fn misordered(&self, found: &Found, _: &Table) -> Option<String> {
        let name = found.earlier_triggers.first()?;
        Some(format!("the trigger {name:?} was added later and so fires first, and events may be out of order"))
    }

    fn blind_spot(&self) -> &'static str {
        "a row that REPLACE deletes emits nothing, unless the writer has set `pragma recursive_triggers = on`"
    }

    fn create(&self, definition: &Definition, table: &Table) -> String {
        let trigger = |&operation: &&str| {
            let body = match (&definition.shape, operation) {
                (Shape::Outbox(outbox), _) => self.record_outbox_row(definition, outbox),
                (Shape::Changes(changes), "insert") => {
                    self.record_rows(changes, "created", &self.row(definition, "new"))
                }
                (Shape::Changes(changes), "delete") => {
                    self.record_rows(changes, "deleted", &self.row(definition, "old"))
                }
                (Shape::Changes(changes), _) => self.record_update(definition, changes),
            };
            let (name, table) = (self.identifier(&definition.trigger(operation)), self.identifier(&table.name));
            format!("create trigger {name} after {operation} on {table}\nbegin\n  {body};\nend;\n")
        };
        format!(
            "insert into outpour_captures (id, definition) values ({}, {});\n{}",
            self.literal(&definition.id),
            self.literal(&definition.json()),
            definition.kind().operations().iter().map(trigger).collect::<String>()
        )
    }

    fn removal(&self, kind: Kind, id: &str) -> String {
        self.drop_listed(kind, id)
    }

    fn enclose(&self, _: &[&str], changes: &str) -> String {
        format!(
            "create table if not exists outpour_captures (id text primary key, definition text not null);\n{changes}"
        )
    }

    /// The transaction has the one write lock, so no row changes under it.
    fn backfill(&self, changes: &Changes, table: &Table, after: Option<&str>, rows: usize) -> (String, &'static str) {
        let columns: Vec<_> = table.order(changes).iter().map(|name| self.column("r", name)).collect();
        // `quote` would cut a text at its first NUL.
        let literal = |column| {
            format!(
                "iif(typeof({column}) = 'text', '(cast(x''' || hex({column}) || ''' as text) || '''')', quote({column}))"
            )
        };
        let place = columns.iter().map(literal).collect::<Vec<_>>().join(" || ', ' || ");
        let order = columns.join(", ");
        let after = after.map_or("true".into(), |after| format!("({order}) > ({after})"));
        let batch = format!("from {} r where {after} order by {order} limit {rows}", self.identifier(&table.name));
        let script = format!(
            "{};
             drop table if exists temp.outpour_batch;
             create temp table outpour_batch as select {place} as place {batch};",
            self.record_rows(changes, "created", &format!("(select r.* {batch})"))
        );
        let query = "select json_object('emitted', count(*),
                       'last', (select place from temp.outpour_batch order by rowid desc limit 1)) from temp.outpour_batch";
        (script, query)
    }
}

impl Spelling for Sqlite {
    fn log(&self) -> String {
        "outpour_events".into()
    }

    fn literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// `json_quote` refuses a blob, rounds a real, and leaves a text unquoted that has just come from a JSON function.
    fn json(&self, value: &str) -> String {
        format!(
            r#"case typeof({value}) when 'text' then json_quote({value} || '') when 'null' then 'null'
          when 'blob' then '"\\x' || lower(hex({value})) || '"'
          else case {value} + 0 when 9e999 then '"Infinity"' when -9e999 then '"-Infinity"' else quote({value}) end end"#
        )
    }

    fn text(&self, value: &str) -> String {
        format!(
            r"case typeof({value}) when 'blob' then '\x' || lower(hex({value})) when 'real' then quote({value}) else {value} || '' end"
        )
    }

    fn bytes_in(&self, text: &str) -> String {
        format!("length(cast({text} as blob))")
    }

    /// SQLite has no hash function.
    fn shortened(&self, key: &str) -> String {
        format!("substr({key}, 1, 127) || '#' || substr({key}, -127)")
    }

    fn differ(&self, one: &str, other: &str) -> String {
        format!("{one} is not {other}")
    }

    fn fence(&self) -> &'static str {
        "limit -1 offset 0"
    }
}
