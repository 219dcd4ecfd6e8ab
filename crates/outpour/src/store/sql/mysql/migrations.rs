//! The scripts that install the tables. Two of those take events, with the same columns and limits.

use std::sync::LazyLock;

const EVENT: &str = include_str!("event.sql");
const TIME_PATTERN: &str = "'^(?!0000|9999)[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])([T ]([01][0-9]|2[0-3]):[0-5][0-9](:[0-5][0-9]([.][0-9]{1,9})?)?(Z|[-+]([01][0-9]|2[0-3])(:?[0-5][0-9])?)?)?$(?!.|[[:space:]])'";

/// A version means the same on every database, and this one never had the first.
pub(super) static MIGRATIONS: LazyLock<[&str; 3]> = LazyLock::new(|| {
    // MySQL wants a constraint's name to be unique in the whole database.
    let renamed = EVENT.replace("`outpour: ", "`schedule ");
    ["", fill(include_str!("2.sql"), EVENT), fill(include_str!("3.sql"), &renamed)]
});

fn fill(script: &str, event: &str) -> &'static str {
    script.replace("{event}", event.trim_end()).replace("{time_pattern}", TIME_PATTERN).leak()
}
