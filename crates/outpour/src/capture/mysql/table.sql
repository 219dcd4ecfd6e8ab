select json_object(
  'name', table_name,
  'bare_name', table_name,
  'unfit', case
    when table_type = 'VIEW' then 'a view, which has no changes of its own'
    when left(table_name, 8) = 'outpour_' then 'part of an outbox, which can''t capture itself'
    when engine <> 'InnoDB' then 'not an InnoDB table, so it shares no transaction with its events'
  end,
  'lacks', if(@@log_bin and not @@log_bin_trust_function_creators
      and not exists (select 1 from information_schema.user_privileges
                      where privilege_type = 'SUPER' and replace(grantee, '''', '') = current_user()),
    'SUPER, which triggers need beside a binary log unless the server sets log_bin_trust_function_creators', null),
  'hides_triggers', json_extract(if(exists (
    select 1 from information_schema.user_privileges
    where privilege_type = 'TRIGGER' and replace(grantee, '''', '') = current_user()) or exists (
    select 1 from information_schema.schema_privileges p
    where privilege_type = 'TRIGGER' and replace(grantee, '''', '') = current_user()
      and replace(p.table_schema, char(92 using utf8mb4), '') = database()) or exists (
    select 1 from information_schema.table_privileges p
    where privilege_type = 'TRIGGER' and replace(grantee, '''', '') = current_user()
      and p.table_schema = database() and p.table_name = :name), 'false', 'true'), '$'),
  'backfill_needs_primary_key', json_extract('true', '$'),
  'columns', json_extract((
    select concat('[', group_concat(json_object('name', column_name, 'number', ordinal_position,
      'type', convert(data_type using utf8mb4), 'not_null', json_extract(if(is_nullable = 'NO', 'true', 'false'), '$'),
      'invisible', json_extract(if(locate('INVISIBLE', extra), 'true', 'false'), '$'))
      order by ordinal_position), ']')
    from information_schema.columns where table_schema = database() and table_name = :name), '$'),
  'unique_keys', json_extract((
    select concat('[', coalesce(group_concat(names order by index_name), ''), ']')
    from (select index_name, concat('[', group_concat(json_quote(convert(column_name using utf8mb4)) order by seq_in_index), ']') as names
          from information_schema.statistics
          where table_schema = database() and table_name = :name and non_unique = 0 and index_type = 'BTREE'
          group by index_name having count(sub_part) = 0 and count(column_name) = count(*)) found), '$'),
  'primary_key', json_extract((
    select concat('[', coalesce(group_concat(json_quote(convert(column_name using utf8mb4)) order by seq_in_index), ''), ']')
    from information_schema.statistics
    where table_schema = database() and table_name = :name and index_name = 'PRIMARY'), '$')
)
from information_schema.tables
where table_schema = database() and table_name = :name
