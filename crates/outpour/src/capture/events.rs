//! The SQL that turns changed rows into events, as far as the databases share it.
//!
//! A *change* has `old_key`, `old_image`, `new_key` and `new_image`. An *image* is a row's captured columns as JSON
//! text, or null on the side where there is no row. Comparing images needs no equality of the columns' types.

use super::definition::{Changes, Outbox};

/// In the order in which one change emits them.
pub(super) const VERBS: [&str; 3] = ["deleted", "updated", "created"];

pub(super) const KEY: &str = "case verb when 'deleted' then old_key else new_key end";

const MAX_DATA: usize = 16 << 20;

/// How a database spells the expressions that events are made of.
pub(super) trait Spelling {
    fn log(&self) -> String;

    fn literal(&self, text: &str) -> String;

    /// Never null.
    fn json(&self, value: &str) -> String;

    fn text(&self, value: &str) -> String;

    fn bytes_in(&self, text: &str) -> String;

    /// For a key that is over the limit.
    fn shortened(&self, key: &str) -> String;

    /// The comparison that takes null for a value.
    fn differ(&self, one: &str, other: &str) -> String;

    /// Goes at the end of a subquery whose columns are to be computed once, however often they are used.
    fn fence(&self) -> &'static str;

    /// One more column of the log, and its value, each after a comma.
    fn extra(&self) -> (&'static str, &'static str) {
        ("", "")
    }

    fn identifier(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn column(&self, row: &str, name: &str) -> String {
        format!("{row}.{}", self.identifier(name))
    }

    /// Where definitions are kept in a table, drops one with its triggers.
    #[cfg(any(feature = "mysql", feature = "sqlite"))]
    fn drop_listed(&self, kind: super::Kind, id: &str) -> String {
        let names = kind.operations().iter().map(|operation| super::definition::trigger_name(id, operation));
        let drops: String = names.map(|name| format!("drop trigger if exists {};\n", self.identifier(&name))).collect();
        format!("{drops}delete from outpour_captures where id = {};\n", self.literal(id))
    }

    /// An adopted column's text. An id of 16 bytes is a UUID.
    fn header_text(&self, outbox: &Outbox, row: &str, name: &str) -> String {
        let text = self.text(&self.column(row, name));
        if name != outbox.id {
            return text;
        }
        let groups =
            [(3, 8), (11, 4), (15, 4), (19, 4), (23, 12)].map(|(at, digits)| format!("substr({text}, {at}, {digits})"));
        format!(
            "(case when length({text}) = 34 and substr({text}, 1, 2) = {} then {} else {text} end)",
            self.literal(r"\x"),
            groups.join(" || '-' || ")
        )
    }

    /// A single column's text, or a JSON array of several.
    fn key_of(&self, changes: &Changes, row: &str) -> String {
        if let [only] = &*changes.key {
            return self.text(&self.column(row, only));
        }
        let values: Vec<_> = changes.key.iter().map(|name| self.json(&self.column(row, name))).collect();
        format!("'[' || {} || ']'", values.join(" || ',' || "))
    }

    fn image_of(&self, changes: &Changes, row: &str) -> String {
        let field = |(nth, name): (usize, &String)| {
            let label = format!("{}{}:", if nth == 0 { '{' } else { ',' }, serde_json::json!(name));
            format!("{} || {}", self.literal(&label), self.json(&self.column(row, name)))
        };
        let fields: Vec<_> = changes.columns.iter().enumerate().map(field).collect();
        // In groups, since the depth of an expression is limited.
        let groups: Vec<_> = fields.chunks(32).map(|group| format!("({})", group.join("\n        || "))).collect();
        format!("{} || '}}'", groups.join("\n        || "))
    }

    /// Whether a change emits `verb`. A row whose key changes is deleted under the old one and created under the new.
    fn applies(&self) -> String {
        let moved = self.differ("old_key", "new_key");
        format!(
            "(case verb
      when 'deleted' then old_image is not null and (new_image is null or {moved})
      when 'updated' then old_image <> new_image and not ({moved})
      when 'created' then new_image is not null and (old_image is null or {moved}) end)"
        )
    }

    /// `ending` closes the object.
    fn data(&self, ending: &str) -> String {
        format!(
            r#"'{{"before":' || case verb when 'created' then 'null' else old_image end
      || ',"after":' || case verb when 'deleted' then 'null' else new_image end || {ending}"#
        )
    }

    fn fitting_key(&self, key: &str) -> String {
        format!("case when {} > 1024 then {} else {key} end", self.bytes_in(key), self.shortened(key))
    }

    /// Records `verb`, `event_key` and `event_data`. What is over a limit gives way, so that the write doesn't fail.
    ///
    /// The values go between `open` and `close`, which make a `select` or a `values` of them.
    fn record(&self, changes: &Changes, [open, close]: [&str; 2]) -> String {
        let (extra_column, extra_value) = self.extra();
        format!(
            r#"insert into {log} (type, "key", data{extra_column})
    {open}{prefix} || verb, {key},
      case when {size} <= {MAX_DATA} then event_data else '{{"too_large":true}}' end{extra_value}{close}"#,
            log = self.log(),
            prefix = self.literal(&format!("{}.", changes.type_prefix)),
            key = self.fitting_key("event_key"),
            size = self.bytes_in("event_data"),
        )
    }

    /// Records the changes that `query` returns, in the order of their column `nth`.
    #[cfg(any(feature = "postgres", feature = "sqlite"))]
    fn record_changes(&self, changes: &Changes, query: &str, ending: &str) -> String {
        let step = |(step, verb)| format!("select {step} as step, '{verb}' as verb");
        let verbs: Vec<_> = VERBS.into_iter().enumerate().map(step).collect();
        format!(
            "{record}
    from (select verb, {KEY} as event_key, {data} as event_data
      from ({query} {fence}) change
      cross join ({verbs}) verbs
      where {applies}
      order by nth, step {fence}) event",
            record = self.record(changes, ["select ", ""]),
            data = self.data(ending),
            fence = self.fence(),
            verbs = verbs.join(" union all "),
            applies = self.applies(),
        )
    }

    /// Records each row of `rows` as created or as deleted.
    fn record_rows(&self, changes: &Changes, verb: &str, rows: &str) -> String {
        let image = self.image_of(changes, "r");
        let (before, after) = if verb == "created" { ("'null'", &*image) } else { (&*image, "'null'") };
        format!(
            r#"{record}
    from (select '{verb}' as verb, {key} as event_key,
        '{{"before":' || {before} || ',"after":' || {after} || '}}' as event_data
      from {rows} r {fence}) event"#,
            record = self.record(changes, ["select ", ""]),
            key = self.key_of(changes, "r"),
            fence = self.fence(),
        )
    }
}

/// Fills the `{name}`s of a template in one pass, so that nothing in a value is taken for one.
pub(super) fn fill(template: &str, values: &[(&str, &str)]) -> String {
    let mut pieces = template.split('{');
    let mut filled = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let known = values.iter().find_map(|(name, value)| Some([value, piece.strip_prefix(name)?.strip_prefix('}')?]));
        filled.extend(known.unwrap_or(["{", piece]));
    }
    filled
}
