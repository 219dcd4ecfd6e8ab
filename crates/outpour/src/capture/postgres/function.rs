//! The functions behind the triggers. They read columns by name, and fall back on dynamic SQL when those have changed.
//!
//! An `AFTER` trigger fires when its statement ends, and so after those of any statement that ran inside that one. But its
//! `WHEN` condition is tested as soon as the row is written. So it is the condition that records a row, in the true order.

use super::{Postgres, dollar_quoted};
use crate::capture::{
    definition::{Changes, Definition, Outbox, Shape},
    dialect::Table,
    events::{KEY, Spelling, VERBS, fill},
};

/// What calls a function.
#[derive(Clone, Copy)]
pub(super) enum Caller {
    Trigger,
    Condition,
}

/// What differs between a capture's function and an adoption's.
struct Parts {
    variables: &'static str,
    prepare: &'static str,
    /// Fills the variables from `old` and `new`, and writes nothing.
    read: String,
    record: String,
}

impl Postgres {
    pub(super) fn body(&self, definition: &Definition, table: &Table, caller: Caller) -> String {
        let parts = match &definition.shape {
            Shape::Changes(changes) => self.for_changes(changes),
            Shape::Outbox(outbox) => self.for_outbox(outbox),
        };
        let (heading, guard) = match caller {
            Caller::Trigger => (format!("-- definition: {}\n", definition.json()), include_str!("trigger_guard.sql")),
            Caller::Condition => (String::new(), include_str!("condition_guard.sql")),
        };
        let columns = self.columns_function(&definition.id);
        let home = format!("({columns} ->> 'table')::oid");
        let is_ours = format!("(tg_relid = {home} or pg_partition_root(tg_relid) = {home})");
        let is_trusted = format!(
            "pg_get_userbyid(relowner) = {} or pg_has_role(relowner, current_user, 'member')",
            self.literal(&table.owner)
        );
        let guard = fill(
            guard,
            &[
                ("columns", &columns),
                ("is_ours", &is_ours),
                ("is_trusted", &is_trusted),
                ("table", &self.literal(&table.name)),
            ],
        );
        let names: serde_json::Value = definition.reads.iter().map(|column| &*column.name).collect();
        // A capture must show no column that wasn't chosen. In an outbox table, the name says what the application puts there.
        let (names_hold, candidates) = match definition.shape {
            Shape::Changes(_) => {
                (format!("{columns} -> 'names' = {}", self.literal(&names.to_string())), "wanted.name_now")
            }
            Shape::Outbox(_) => ("true".into(), "wanted.name, wanted.name_now"),
        };
        let ask_for_names = format!("select array(select jsonb_array_elements_text({columns} -> 'names'))");
        fill(
            include_str!("function.sql"),
            &[
                ("heading", &heading),
                ("columns", &columns),
                ("names_hold", &names_hold),
                ("candidates", candidates),
                ("variables", parts.variables),
                ("guard", &guard),
                ("prepare", parts.prepare),
                ("read", &parts.read),
                ("ask_for_names", &self.literal(&ask_for_names)),
                ("names", &self.names(definition)),
                ("record", &parts.record),
            ],
        )
    }

    /// Creates the function that says where the table is now, and what its columns are called.
    pub(super) fn create_columns_function(&self, definition: &Definition, table: &Table) -> String {
        let (table, names) = (self.literal(&table.name), self.names(definition));
        let create = format!(
            "create function {} returns jsonb language plpgsql immutable set search_path = pg_catalog, pg_temp as ",
            self.columns_function(&definition.id)
        );
        let body = fill(include_str!("columns.sql"), &[("table", &table), ("names", &names)]);
        let block = fill(
            include_str!("origin.sql"),
            &[
                ("table", &table),
                ("names", &names),
                ("create", &self.literal(&create)),
                ("body", &dollar_quoted(&body)),
            ],
        );
        format!("do {};\n", dollar_quoted(&block))
    }

    fn names(&self, definition: &Definition) -> String {
        let names: Vec<_> = definition.reads.iter().map(|column| self.literal(&column.name)).collect();
        format!("array[{}]", names.join(", "))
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
                let (text, controls) = (self.header_text(outbox, row, name), self.literal(r"[\x01-\x1f\x7f]"));
                format!("regexp_replace(left({text}, 255), {controls}, ' ', 'g')")
            };
            let header = |(name, column)| format!("{}, {}", self.literal(name), plain(column));
            let headers: Vec<_> = outbox.headers().map(header).collect();
            [
                ("row_id", self.header_text(outbox, row, &outbox.id)),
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
