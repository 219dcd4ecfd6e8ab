//! What `doctor` asks of SQLite.

use crate::{admin::Level, store::sql::checks::Check};

pub(super) const CHECKS: &[Check] = &[
    Check {
        about: "recording",
        fine: "the log's trigger is there",
        level: Level::Problem,
        query: "select 'the trigger that checks events is missing', 'create outpour_record again, from `outpour migrate --print`'
                where not exists (select 1 from sqlite_master where name = 'outpour_record')",
    },
    Check {
        about: "bloat",
        fine: "the file has little free space in it",
        level: Level::Warning,
        query: "select printf('%d of the file''s %d MiB are free', freelist_count * page_size >> 20, page_count * page_size >> 20),
                       'SQLite uses them again; to give them back, run `vacuum` while nothing else writes'
                from pragma_freelist_count, pragma_page_count, pragma_page_size
                where 2 * freelist_count > page_count and freelist_count * page_size > 100 << 20",
    },
];
