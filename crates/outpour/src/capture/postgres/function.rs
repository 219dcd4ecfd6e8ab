//! The body of a trigger function. It reads columns by name, and falls back on dynamic SQL when they have changed.

use super::{Postgres, dollar_quoted};
use crate::capture::{
    definition::{Changes, Definition, Outbox, Shape},
    dialect::{Column, Table},
    events::{KEY, Spelling, VERBS, fill},
};

/// What differs between a capture's function and an adoption's.
struct Parts {
    variables: &'static str,
    prepare: &'static str,
    /// Fills the variables from `old` and `new`, and writes nothing.
    read: String,
    record: String,
}

impl Postgres {
    pub(super) fn body(&self, definition: &Definition, table: &Table) -> String {
        let parts = match &definition.shape {
            Shape::Changes(changes) => self.for_changes(changes),
            Shape::Outbox(outbox) => self.for_outbox(outbox),
        };
        let each = |part: &dyn Fn(&Column) -> String| definition.reads.iter().map(part).collect::<Vec<_>>().join(", ");
        fill(
            include_str!("function.sql"),
            &[
                ("definition", &definition.json()),
                ("variables", parts.variables),
                ("oid", &format!("'{}'::oid", table.oid)),
                ("identity", &self.literal(&table.identity)),
                ("table", &self.literal(&table.name)),
                ("owner", &self.literal(&table.owner)),
                ("prepare", parts.prepare),
                ("names", &format!("array[{}]", each(&|column| self.literal(&column.name)))),
                ("numbers", &format!("array[{}]", each(&|column| column.number.to_string()))),
                ("read", &parts.read),
                ("record", &parts.record),
            ],
        )
    }

    fn for_changes(&self, changes: &Changes) -> Parts {
        let read = |side: &str, unless: &str| {
            format!(
                "if tg_op <> '{unless}' then
      {side}_key := {};
      {side}_image := {};
    end if;",
                self.key_of(changes, side),
                self.image_of(changes, side)
            )
        };
        let statements = fill(
            include_str!("statements.sql"),
            &[
                ("record_inserts", &self.record_rows(changes, "created", "new_rows")),
                ("record_updates", &self.record_pairs(changes, "rows", "'}'")),
            ],
        );
        let record = fill(
            include_str!("changes.sql"),
            &[
                ("record_drifted", &dollar_quoted(&self.record_pairs(changes, "side", "$3"))),
                ("statements", if changes.row_by_row { "" } else { &statements }),
                ("verbs", &format!("'{{{}}}'::text[]", VERBS.join(","))),
                ("applies", &self.applies()),
                ("key", KEY),
                ("data", &self.data("'}'")),
                ("record", &self.record(changes, ["values (", ")"])),
            ],
        );
        Parts {
            variables: "old_key text; old_image text; new_key text; new_image text;
  several boolean; verb text; event_key text; event_data text;",
            prepare: if changes.row_by_row { "" } else { include_str!("lone_row.sql") },
            read: format!("{}\n    {}", read("old", "INSERT"), read("new", "DELETE")),
            record,
        }
    }

    /// Records the changes from `old_SUFFIX` to `new_SUFFIX`, which hold a row's two versions at the same position.
    ///
    /// A full join is never a nested loop, which a plan that was made for two rows would otherwise bring to a million.
    fn record_pairs(&self, changes: &Changes, suffix: &str, ending: &str) -> String {
        let side = |side: &str| {
            format!(
                "(select row_number() over () as nth, {} as {side}_key, {} as {side}_image from {side}_{suffix} r)",
                self.key_of(changes, "r"),
                self.image_of(changes, "r")
            )
        };
        let pairs = format!("select * from {} o\n      full join {} n using (nth)", side("old"), side("new"));
        self.record_changes(changes, &pairs, ending)
    }

    fn for_outbox(&self, outbox: &Outbox) -> Parts {
        let values = |row: &str| {
            let text = |name: &str| self.text(&self.column(row, name));
            let plain = |name: &str| {
                format!("regexp_replace(left({}, 255), {}, ' ', 'g')", text(name), self.literal(r"[\x01-\x1f\x7f]"))
            };
            let header = |(name, column)| format!("{}, {}", self.literal(name), plain(column));
            let headers: Vec<_> = outbox.headers().map(header).collect();
            [
                ("row_id", text(&outbox.id)),
                (
                    "event_type",
                    format!(
                        "coalesce(nullif({}, ''), nullif({}, ''), 'event')",
                        plain(&outbox.event_type),
                        plain(&outbox.aggregate_type)
                    ),
                ),
                ("event_key", text(&outbox.key)),
                ("event_headers", format!("json_strip_nulls(json_build_object({}))::text", headers.join(",\n      "))),
                ("payload", text(&outbox.payload)),
                ("is_binary", format!("pg_typeof({}) = 'bytea'::regtype", self.column(row, &outbox.payload))),
            ]
        };
        let select = format!("select {}", values("r").map(|(_, value)| value).join(",\n      "));
        let record = fill(
            include_str!("outbox.sql"),
            &[
                ("select_drifted", &dollar_quoted(&select)),
                ("log", &self.log()),
                ("key", &self.fitting_key("event_key")),
            ],
        );
        Parts {
            variables: "row_id text; event_type text; event_key text; event_headers text;
  payload text; is_binary boolean; media_type text; parsed json;",
            prepare: "",
            read: values("new").map(|(variable, value)| format!("{variable} := {value};")).join("\n    "),
            record,
        }
    }
}
