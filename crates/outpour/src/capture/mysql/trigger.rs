//! One trigger. It reads each column into a variable by a statement of its own, which may fail alone.

use super::values::Values;
use crate::capture::{
    definition::{Changes, Definition, Outbox, Shape},
    dialect::Table,
    events::{KEY, Spelling, VERBS, fill},
};

pub(super) fn create(definition: &Definition, table: &Table, operation: &str) -> String {
    let (rows, values) = (Values::InRows(&definition.reads), Values::InVariables(&definition.reads));
    let sides: &[&str] = match operation {
        "insert" => &["new"],
        "delete" => &["old"],
        _ => &["old", "new"],
    };
    let (mut variables, mut read) = (Vec::new(), String::new());
    for column in &definition.reads {
        let name = &column.name;
        let mut blank = String::new();
        for side in sides {
            let variable = values.column(side, name);
            read += &format!("  set {variable} = {};\n", rows.column(side, name));
            blank += &format!("{variable} = 'null', ");
            variables.push(variable);
        }
        let label = values.literal(&serde_json::json!(name).to_string());
        read += &format!(
            "  if is_gone then set {blank}missing = concat_ws(',', missing, {label}), is_gone = false; end if;\n"
        );
    }
    let record = match &definition.shape {
        Shape::Changes(changes) => record_change(values, changes, sides),
        Shape::Outbox(outbox) => record_outbox_row(values, outbox),
    };
    fill(
        include_str!("trigger.sql"),
        &[
            ("name", &values.identifier(&definition.trigger(operation))),
            ("operation", operation),
            ("table", &values.identifier(&table.name)),
            ("variables", &variables.join(", ")),
            ("read", &read),
            ("record", record.trim_end()),
        ],
    )
}

fn record_change(values: Values<'_>, changes: &Changes, sides: &[&str]) -> String {
    // An image over `max_allowed_packet` comes out null, and its side's name stands in for it.
    let read = |side: &&str| {
        let (key, image) = (values.key_of(changes, side), values.image_of(changes, side));
        format!("  set {side}_key = {key}, {side}_image = coalesce({image}, '{side}');\n")
    };
    let record = |verb| {
        fill(
            include_str!("changes.sql"),
            &[
                ("verb", verb),
                ("applies", &values.applies()),
                ("moved", &if sides.len() == 2 { values.differ("old_key", "new_key") } else { "true".into() }),
                ("key", KEY),
                ("data", &values.data(r#"coalesce(',"missing":[' || missing || ']', '') || '}'"#)),
                // With a `select`, MariaDB would keep other producers waiting until the writer's statement ends.
                ("record", &values.record(changes, ["values (", ")"])),
            ],
        )
    };
    sides.iter().map(read).chain(VERBS.map(record)).collect()
}

fn record_outbox_row(values: Values<'_>, outbox: &Outbox) -> String {
    let text = |name: &str| values.text(&values.column("new", name));
    let plain = |text: &str| format!(r"regexp_replace(left({text}, 255), '[\x00-\x1f\x7f]', ' ')");
    let header = |(name, column)| format!("{}, {}", values.literal(name), plain(&text(column)));
    let payload = format!("new.{}", values.identifier(&outbox.payload));
    let read = if values.is_binary(&outbox.payload) {
        format!("  set raw_payload = {payload};\n")
    } else {
        format!("  set event_data = convert({payload} using utf8mb4);\n")
    };
    read + &fill(
        include_str!("outbox.sql"),
        &[
            ("id", &text(&outbox.id)),
            ("type", &plain(&text(&outbox.event_type))),
            ("aggregate_type", &plain(&text(&outbox.aggregate_type))),
            ("key", &text(&outbox.key)),
            ("fitting_key", &values.fitting_key("event_key")),
            ("headers", &outbox.headers().map(header).collect::<Vec<_>>().join(",\n      ")),
            ("missing", &plain("'[' || missing || ']'")),
        ],
    )
}
