//! What `doctor` asks of MySQL and MariaDB.

use crate::{admin::Level, store::sql::checks::Check};

pub(super) const CHECKS: &[Check] = &[
    Check {
        about: "server",
        fine: "it takes writes",
        level: Level::Problem,
        query: "select 'it is read-only, so no relay can run on it', 'point outpour at the primary, or promote this replica'
                from dual where concat(@@read_only) not in ('0', 'OFF')
                union all
                select 'its binary log is by statement, so no relay can write', 'set binlog_format = ROW'
                from dual where @@log_bin and @@binlog_format = 'STATEMENT'",
    },
    Check {
        about: "recording",
        fine: "the table of events has its constraints",
        level: Level::Problem,
        // A user who may not see them finds none.
        query: "select 'a constraint that checks events is missing', 'add it again as `outpour migrate --print` shows it'
                from information_schema.table_constraints
                where table_schema = database() and table_name = 'outpour_events' and constraint_type = 'CHECK'
                having count(*) between 1 and 10",
    },
    Check {
        about: "packets",
        fine: "the largest payloads fit in a packet",
        level: Level::Warning,
        query: "select 'payloads near the limit of 16 MiB are refused', 'set max_allowed_packet = 64M'
                from dual where @@max_allowed_packet < 17 << 20",
    },
    Check {
        about: "durability",
        fine: "commits are on disk",
        level: Level::Warning,
        query: "select 'commits don''t wait for the disk, so a crash can lose events that were committed',
                       'set innodb_flush_log_at_trx_commit = 1'
                from dual where @@innodb_flush_log_at_trx_commit in (0, 2)",
    },
];
