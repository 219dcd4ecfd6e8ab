//! One trigger. It reads each column into a variable by a statement of its own, which may fail alone.

use super::{
    layout,
    values::{Values, holds_bytes},
};
use crate::capture::{
    Kind,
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
        if matches!(&definition.shape, Shape::Outbox(outbox) if outbox.is_only_payload(name)) {
            continue;
        }
        let mut blank = String::new();
        for side in sides {
            let variable = values.column(side, name);
            read += &format!("  set {variable} = {};\n", rows.column(side, name));
            blank += &format!("{variable} = 'null', ");
            variables.push(variable);
        }
        let is_lost = match definition.kind() {
            Kind::Capture => format!("is_gone or {}", layout::is_displaced(definition, column)),
            Kind::Adoption => "is_gone".into(),
        };
        read += &format!(
            "  if {is_lost} then\n    set {blank}{}, is_gone = false;\n  end if;\n",
            noted_missing(values, name)
        );
    }
    let record = match &definition.shape {
        Shape::Changes(changes) => record_change(values, changes, sides),
        Shape::Outbox(outbox) => read_payload(values, definition, table, outbox) + &record_outbox_row(values, outbox),
    };
    fill(
        include_str!("trigger.sql"),
        &[
            ("name", &values.identifier(&definition.trigger(operation))),
            ("operation", operation),
            ("table", &values.identifier(&table.name)),
            ("variables", &variables.join(", ")),
            (
                "layout",
                &if definition.kind() == Kind::Capture { layout::read(definition, table) } else { String::new() },
            ),
            ("read", &read),
            ("record", record.trim_end()),
        ],
    )
}

fn noted_missing(values: Values<'_>, name: &str) -> String {
    format!("missing = concat_ws(',', missing, {})", values.literal(&serde_json::json!(name).to_string()))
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

/// The row may be deleted at once, so a payload whose column has been renamed is read from the table, by its place.
fn read_payload(values: Values<'_>, definition: &Definition, table: &Table, outbox: &Outbox) -> String {
    let shown: Vec<_> = table.columns.iter().filter(|column| !column.invisible).collect();
    let column = table.column(&outbox.payload);
    let is_binary = values.is_binary(&outbox.payload);
    let place = shown.iter().position(|column| column.name == outbox.payload);
    let key = if table.primary_key.is_empty() { std::slice::from_ref(&outbox.id) } else { &table.primary_key };
    let same: Vec<_> = key.iter().map(|name| format!("r.{0} <=> new.{0}", values.identifier(name))).collect();
    // `into` must have a variable for each column, and the table may have gained some.
    let attempt = |width: usize| {
        let variable = |nth| {
            if Some(nth) != place {
                "skipped"
            } else if is_binary {
                "raw_payload"
            } else {
                "event_data"
            }
        };
        let variables: Vec<_> = (0..width).map(variable).collect();
        format!(
            "      elseif width = {width} then select * into {} from {} r where {};\n",
            variables.join(", "),
            values.identifier(&table.name),
            same.join(" and ")
        )
    };
    let payload = format!("new.{}", values.identifier(&outbox.payload));
    fill(
        include_str!("payload.sql"),
        &[
            ("payload", &payload),
            ("holds_bytes", &holds_bytes(&payload)),
            ("number", &place.and(column).map_or(0, |column| column.number).to_string()),
            ("is_binary", &is_binary.to_string()),
            ("type", &values.literal(column.map_or("", |column| &column.declared_type))),
            ("width", &shown.len().to_string()),
            ("names", &layout::names(definition)),
            ("table", &values.literal(&table.name)),
            ("attempts", &(shown.len()..shown.len() + 5).map(attempt).collect::<String>()),
            ("noted_missing", &noted_missing(values, &outbox.payload)),
        ],
    )
}

fn record_outbox_row(values: Values<'_>, outbox: &Outbox) -> String {
    let text = |name: &str| values.header_text(outbox, "new", name);
    let plain = |text: &str| format!(r"regexp_replace(left({text}, 255), '[\x00-\x1f\x7f]', ' ')");
    let header = |(name, column)| format!("{}, {}", values.literal(name), plain(&text(column)));
    fill(
        include_str!("outbox.sql"),
        &[
            ("id", &text(&outbox.id)),
            ("type", &plain(&text(&outbox.event_type))),
            ("aggregate_type", &plain(&text(&outbox.aggregate_type))),
            ("key", &values.text(&values.column("new", &outbox.key))),
            ("fitting_key", &values.fitting_key("event_key")),
            ("headers", &outbox.headers().map(header).collect::<Vec<_>>().join(",\n      ")),
            ("missing", &plain("'[' || missing || ']'")),
        ],
    )
}
