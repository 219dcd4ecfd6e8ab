//! Tells whether a name has passed to another column. MySQL knows a column only by its name and its place.
//!
//! A name is *displaced* if it has left both its place and its two neighbours, which adding and dropping columns never causes.

use super::PLAIN;
use crate::capture::{
    Kind,
    definition::Definition,
    dialect::{Column, Table},
    events::{Spelling, fill},
};

/// Sets the variables that [`is_displaced`] reads. They are null while the columns are as they were.
pub(super) fn read(definition: &Definition, table: &Table) -> String {
    let places: Vec<_> = (1..=definition.layout.len()).map(|place| place.to_string()).collect();
    // What a session has remembered holds only for these very names.
    let hash = xxhash_rust::xxh3::xxh3_64(definition.json().as_bytes());
    fill(
        include_str!("layout.sql"),
        &[
            ("checked", &format!("@outpour_{hash:x}")),
            ("names", &names(definition)),
            ("table", &PLAIN.literal(&table.name)),
            ("unchanged", &places.join(",")),
        ],
    )
}

/// Those that the table had, as bytes: the catalog's collation would take some for others.
pub(super) fn names(definition: &Definition) -> String {
    let names: Vec<_> =
        definition.layout.iter().map(|name| format!("cast({} as binary)", PLAIN.literal(name))).collect();
    names.join(", ")
}

/// What a list of places is searched for, to judge one column.
struct Marks {
    place: usize,
    before: String,
    after: String,
}

impl Marks {
    fn new(definition: &Definition, column: &Column) -> Self {
        let place = definition.layout.iter().position(|name| *name == column.name).map_or(0, |nth| nth + 1);
        let before = if place > 1 { (place - 1).to_string() } else { "first".into() };
        let after = if place < definition.layout.len() { (place + 1).to_string() } else { "last".into() };
        Self { place, before, after }
    }
}

/// The condition for a trigger, and never null.
pub(super) fn is_displaced(definition: &Definition, column: &Column) -> String {
    let Marks { place, before, after } = Marks::new(definition, column);
    format!(
        "(places is not null and find_in_set('{place}', places) not in (0, {place})
      and locate(',{before},', neighbours) and locate(',{after},', neighbours)
      and not locate(',{before},{place},', neighbours) and not locate(',{place},{after},', neighbours))"
    )
}

/// The column that the triggers read for this one, by the same rule.
pub(super) fn follow<'a>(definition: &Definition, table: &'a Table, column: &Column) -> Option<&'a Column> {
    let Marks { place, before, after } = Marks::new(definition, column);
    let place_of = |now: &Column| definition.layout.iter().position(|name| *name == now.name);
    let known: String = table.columns.iter().filter_map(place_of).map(|nth| format!("{},", nth + 1)).collect();
    let neighbours = format!(",first,{known}last,");
    let has = |places: &str| neighbours.contains(&format!(",{places},"));
    let has_left =
        has(&before) && has(&after) && !has(&format!("{before},{place}")) && !has(&format!("{place},{after}"));
    let in_its_place = table.columns.get(place.wrapping_sub(1));
    let goes_by_name = place == 0 || definition.kind() == Kind::Adoption;
    let named = table.column(&column.name).filter(|now| goes_by_name || now.number as usize == place || !has_left);
    named.or(in_its_place.filter(|now| definition.is_payload(column) && place_of(now).is_none()))
}
