//! What `doctor` asks of PostgreSQL.

use crate::{admin::Level, store::sql::checks::Check};

pub(super) const CHECKS: &[Check] = &[
    Check {
        about: "server",
        fine: "it takes writes",
        level: Level::Problem,
        query: "select 'it is read-only, so no relay can run on it', 'point outpour at the primary, or promote this replica'
                where pg_is_in_recovery() or current_setting('default_transaction_read_only')::bool",
    },
    Check {
        about: "rights",
        fine: "this role can run a relay",
        level: Level::Problem,
        query: "select format('%I lacks rights on %s', current_user, string_agg(distinct relname, ', ')),
                       format('as the owner, run: outpour migrate --grant-relay %I', current_user)
                from pg_class c join pg_namespace n on n.oid = relnamespace,
                     unnest(array['select', 'insert', 'update', 'delete']) needed
                where nspname = 'outpour' and not has_table_privilege(c.oid, needed)
                  and (relname in ('destinations', 'lanes', 'open_ranges', 'parked', 'parked_keys', 'members', 'eras', 'purged')
                       or relname in ('events', 'scheduled', 'idempotency_keys') and needed in ('select', 'delete'))
                having count(*) > 0",
    },
    Check {
        about: "recording",
        fine: "the log's trigger and sequence are as they were installed",
        level: Level::Problem,
        query: "select 'the trigger that numbers events is missing or disabled',
                       'alter table outpour.events enable trigger record'
                where not exists (select from pg_trigger
                                  where tgrelid = 'outpour.events'::regclass and tgname = 'record' and tgenabled in ('O', 'A'))
                union all
                select 'the sequence caches numbers, so events can be missed', 'alter sequence outpour.events_seq cache 1'
                from pg_sequence where seqrelid = 'outpour.events_seq'::regclass and seqcache > 1",
    },
    Check {
        about: "durability",
        fine: "commits are on disk",
        level: Level::Warning,
        query: "select format('%s is off, so a crash can lose events that were committed', name), format('set %s = on', name)
                from pg_settings where name in ('fsync', 'synchronous_commit') and setting = 'off'",
    },
    Check {
        about: "compression",
        fine: "large payloads get the quickest that the server has",
        level: Level::Warning,
        // Through JSON, since a server that has no choice of compression lacks the column too.
        query: "select format('%s compresses large payloads with pglz, which makes recording them slow', attrelid::regclass),
                       format('when no long transaction is open: alter table %s alter data set compression lz4, %s',
                              attrelid::regclass, 'alter data_bytes set compression lz4')
                from pg_attribute a, pg_settings
                where attrelid in ('outpour.events'::regclass, 'outpour.scheduled'::regclass) and attname = 'data'
                  and to_jsonb(a) ->> 'attcompression' = ''
                  and name = 'default_toast_compression' and setting = 'pglz' and 'lz4' = any(enumvals)",
    },
    Check {
        about: "old transactions",
        fine: "none that this role can see is older than five minutes, or has kept events waiting for seconds",
        level: Level::Warning,
        query: "select format('process %s (%s, in %s) has had a transaction open for %s. Its own events wait, and vacuum can''t clear up',
                              pid, usename, datname, date_trunc('second', now() - xact_start)),
                       format('commit it, or end it: select pg_terminate_backend(%s)', pid)
                from pg_stat_activity a
                where backend_type = 'client backend' and (backend_xid is not null or backend_xmin is not null)
                  and (xact_start < now() - interval '5 minutes'
                       or xact_start < now() - interval '3 seconds' and datname = current_database() and exists (
                         select from pg_locks l
                         where l.pid = a.pid and relation = 'outpour.events'::regclass and mode = 'RowExclusiveLock'))
                union all
                select format('the prepared transaction %L (in %s) is from %s', gid, database, date_trunc('second', prepared)),
                       format('commit prepared %1$L, or rollback prepared %1$L', gid)
                from pg_prepared_xacts where prepared < now() - interval '5 minutes'
                union all
                select format('the replication slot %s is not in use, and keeps vacuum from clearing up', slot_name),
                       format('start its reader, or: select pg_drop_replication_slot(%L)', slot_name)
                from pg_replication_slots where not active and xmin is not null
                limit 20",
    },
    Check {
        about: "bloat",
        fine: "vacuum keeps up",
        level: Level::Warning,
        query: "select format('%s has %s dead rows beside %s live ones, in %s', relid::regclass, n_dead_tup, n_live_tup,
                              pg_size_pretty(pg_total_relation_size(relid))),
                       format('end any old transaction, then: vacuum %s', relid::regclass)
                from pg_stat_user_tables
                where schemaname = 'outpour' and n_dead_tup > 100000 and n_dead_tup > 2 * n_live_tup
                  and coalesce(greatest(last_vacuum, last_autovacuum) < now() - interval '5 minutes', true)
                union all
                select 'autovacuum is off, so deleted events keep their space', 'set autovacuum = on'
                where not current_setting('autovacuum')::bool",
    },
];
