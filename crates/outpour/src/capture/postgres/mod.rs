//! Capture on PostgreSQL: for each table a few functions in the outbox's schema, one of which holds the definition.

mod function;

use function::Caller;

use super::{
    Kind,
    definition::{Changes, Definition, Shape},
    dialect::{BUSY, Column, Dialect, Found, Queries, Table},
    events::{Spelling, fill},
};
use crate::store::sql::Sql;

/// So that values are written in one way, whatever the writer's session prefers.
const FORMATS: [&str; 5] = [
    "timezone = 'UTC'",
    "datestyle = 'ISO'",
    "intervalstyle = 'iso_8601'",
    "extra_float_digits = 1",
    "bytea_output = 'hex'",
];

/// Named as a trigger's variables are, so that one body serves both.
const CONDITION_TAKES: &str = "tg_op text, tg_relid oid, old anyelement, new anyelement";

pub(super) struct Postgres {
    /// The outbox's schema, with its dot.
    schema: String,
}

impl Postgres {
    pub fn new(store: &Sql) -> Self {
        Self { schema: store.in_schema("outpour.") }
    }

    fn trigger_function(&self, id: &str) -> String {
        format!("{}{id}()", self.schema)
    }

    fn columns_function(&self, id: &str) -> String {
        format!("{}{id}_columns()", self.schema)
    }

    fn condition(&self, id: &str, arguments: &str) -> String {
        format!("{}{id}_row({arguments})", self.schema)
    }
}

impl Dialect for Postgres {
    fn queries(&self) -> Queries {
        Queries { table: include_str!("table.sql"), found: include_str!("found.sql"), needs_list: false }
    }

    /// As `columns.sql` does.
    fn follow<'a>(&self, found: &Found, table: &'a Table, column: &Column) -> Option<&'a Column> {
        let numbered = |number| table.columns.iter().find(|now| Some(now.number) == number);
        let nth = found.definition.reads.iter().position(|it| it.name == column.name)?;
        let named = table.column(&column.name);
        match &found.origin {
            _ if named.is_some() && found.definition.kind() == Kind::Adoption => named,
            Some(origin) if origin.identity == table.identity => numbered(*origin.numbers.get(nth)?),
            Some(origin) if !origin.inherits => {
                table.columns.iter().take((*origin.ranks.get(nth)?)?).find(|now| now.name == column.name)
            }
            None if found.definition.identity == table.identity => numbered(Some(column.number)),
            _ => named,
        }
    }

    fn misordered(&self, found: &Found, table: &Table) -> Option<String> {
        match (&found.definition.shape, &table.needs_row_triggers) {
            (Shape::Changes(Changes { row_by_row: false, .. }), Some(reason)) => Some(format!(
                "the table now has {reason}, so without row triggers events may be missed or out of order"
            )),
            _ if found.origin.is_some() && !found.definition.is_set_based() => None,
            _ => found.earlier_triggers.first().map(|name| {
                format!("the trigger {name:?} fires first, so events may be out of order until it has a later name")
            }),
        }
    }

    fn blind_spot(&self) -> &'static str {
        "TRUNCATE isn't one row's change, and emits nothing; use DELETE where consumers must know"
    }

    fn create(&self, definition: &Definition, table: &Table) -> String {
        let (function, is_set_based) = (self.trigger_function(&definition.id), definition.is_set_based());
        // A plan that was made for a bulk statement is kept for the small ones, which must not each be compiled.
        let settings = ["search_path = pg_catalog, pg_temp"].iter().chain(is_set_based.then_some(&"jit = off"));
        let settings: String = settings.chain(&FORMATS).map(|setting| format!("set {setting}\n")).collect();
        let create = |function: &str, result, caller| {
            let body = dollar_quoted(&self.body(definition, table, caller));
            format!(
                "create function {function} returns {result} language plpgsql security definer\n{settings}as {body};\n"
            )
        };
        let mut script =
            self.create_columns_function(definition, table) + &create(&function, "trigger", Caller::Trigger);
        // The one needs this to add a partition, and the other to grant anything on all the schema's functions.
        let owners = [&table.owner, &table.outbox_owner].map(|role| self.identifier(role)).join(", ");
        let private = format!("function {function}, {}", self.columns_function(&definition.id));
        script += &format!("revoke all on {private} from public;\ngrant execute on {private} to {owners};\n");
        if !is_set_based {
            let condition = self.condition(&definition.id, CONDITION_TAKES);
            script += &create(&condition, "boolean", Caller::Condition);
            script += &format!("grant execute on function {condition} to public;\n");
        }
        for holder in [&table.name].into_iter().chain(&table.heirs) {
            for &operation in definition.kind().operations() {
                let when = |arguments| format!("for each row when ({})", self.condition(&definition.id, arguments));
                let level = match (operation, is_set_based) {
                    ("insert", true) => "referencing new table as new_rows for each statement".into(),
                    ("update", true) => {
                        "referencing old table as old_rows new table as new_rows for each statement".into()
                    }
                    // A statement trigger for a delete in a WITH can fire after the insert that reuses its key.
                    (_, true) => "for each row".into(),
                    // Whole rows, since a column that a condition names can't be dropped or given another type.
                    ("insert", _) => when("'INSERT', new.tableoid, new, new"),
                    ("update", _) => when("'UPDATE', new.tableoid, old, new"),
                    _ => when("'DELETE', old.tableoid, old, old"),
                };
                let name = self.identifier(&definition.trigger(operation));
                script += &format!(
                    "create trigger {name} after {operation} on {holder}\n  {level} execute function {function};\n"
                );
            }
        }
        script
    }

    fn removal(&self, _: Kind, id: &str) -> String {
        let functions = [self.trigger_function(id), self.condition(id, CONDITION_TAKES), self.columns_function(id)];
        format!("drop function if exists {} cascade;\n", functions.join(", "))
    }

    fn enclose(&self, _: &[&str], changes: &str) -> String {
        format!(
            "-- Writers queue behind a statement that waits for their table. If this times out, run it again.\n\
         set local lock_timeout = '100ms';\n{changes}"
        )
    }

    fn reporting_busy(&self, script: String) -> String {
        let block = format!(
            // The last is for a row that has moved to another partition.
            "begin execute {}; \
             exception when lock_not_available or deadlock_detected or serialization_failure then raise '{BUSY}'; end",
            dollar_quoted(&script)
        );
        format!("do {}", dollar_quoted(&block))
    }

    fn backfill(&self, changes: &Changes, table: &Table, after: Option<&str>, rows: usize) -> (String, &'static str) {
        let each = |template: &str, between: &str| {
            let filled = |name: &String| fill(template, &[("column", &self.column("r", name))]);
            table.order(changes).iter().map(filled).collect::<Vec<_>>().join(between)
        };
        let order = each("{column}", ", ");
        let after = after.map_or("true".into(), |after| format!("({order}) > ({after})"));
        let with_batch = format!("with batch as (select r.* from {} r where {after} and ({order}) <= (", table.name);
        let record = format!(") order by {order} for share) {}", self.record_rows(changes, "created", "batch"));
        let block = fill(
            include_str!("batch.sql"),
            &[
                ("table", &table.name),
                ("order", &order),
                ("descending", &each("{column} desc", ", ")),
                ("place", &each("quote_literal({column})", " || ', ' || ")),
                ("after", &after),
                ("rows", &rows.to_string()),
                ("with_batch", &dollar_quoted(&with_batch)),
                ("record", &dollar_quoted(&record)),
            ],
        );
        // The wait is far below `deadlock_timeout`, so that in a deadlock with a writer it is the batch that gives way.
        let settings = ["lock_timeout = '20ms'", "idle_in_transaction_session_timeout = '5s'", "row_security = off"];
        let settings: String =
            settings.iter().chain(&FORMATS).map(|setting| format!("set local {setting};\n")).collect();
        (format!("{settings}do {}", dollar_quoted(&block)), "select current_setting('outpour_backfill.batch')")
    }
}

impl Spelling for Postgres {
    fn log(&self) -> String {
        format!("{}events", self.schema)
    }

    /// Means the same whatever `standard_conforming_strings` is in the writer's session.
    fn literal(&self, text: &str) -> String {
        let prefix = if text.contains('\\') { "E" } else { "" };
        format!("{prefix}'{}'", text.replace('\\', r"\\").replace('\'', "''"))
    }

    fn json(&self, value: &str) -> String {
        format!("coalesce(to_json({value})::text, 'null')")
    }

    /// The column's own collation might take two texts for one.
    fn text(&self, value: &str) -> String {
        format!(r#"({value}::text collate "default")"#)
    }

    fn bytes_in(&self, text: &str) -> String {
        format!("octet_length({text})")
    }

    fn shortened(&self, key: &str) -> String {
        format!("left({key}, 200) || '#' || encode(sha256(convert_to({key}, 'UTF8')), 'hex')")
    }

    fn differ(&self, one: &str, other: &str) -> String {
        format!("{one} is distinct from {other}")
    }

    fn fence(&self) -> &'static str {
        "offset 0"
    }
}

/// With a tag that the text doesn't have, even at its very end.
fn dollar_quoted(text: &str) -> String {
    let mut tag = String::from("$sql");
    while text.contains(&tag) {
        tag.push('_');
    }
    format!("{tag}${text}{tag}$")
}
