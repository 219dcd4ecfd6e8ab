with recursive target as (
  select c.*, nspname, format('%I.%I', nspname, relname) as name
  from pg_class c join pg_namespace n on n.oid = relnamespace
  where :name in (format('%I.%I', nspname, relname), nspname || '.' || relname)
    or (:name in (relname::text, quote_ident(relname)) and pg_table_is_visible(c.oid))
  order by format('%I.%I', nspname, relname) = :name desc, relname::text = :name desc
  limit 1
), descendant as (
  select inhrelid as oid from pg_inherits join target on inhparent = target.oid
  union select inhrelid from pg_inherits join descendant on inhparent = descendant.oid
), family as (
  select relispartition, format('%I.%I', nspname, relname) as name
  from descendant join pg_class using (oid) join pg_namespace n on n.oid = relnamespace
)
select json_build_object(
  'name', name,
  'bare_name', relname,
  'identity', t.oid || ' on ' || (pg_control_system()).system_identifier,
  'owner', pg_get_userbyid(relowner),
  'outbox_owner', (select pg_get_userbyid(relowner) from pg_class where relname = 'events'
                   and relnamespace = (select oid from pg_namespace where nspname = 'outpour')),
  'unfit', case
    when relkind in ('v', 'm') then 'a view, which has no changes of its own'
    when relkind not in ('r', 'p') then 'not an ordinary table'
    when nspname in ('pg_catalog', 'information_schema') then 'part of the catalog'
    when exists (select from pg_class where relnamespace = t.relnamespace and relname = 'parked_keys')
      and (nspname ~ 'outpour$' or relname in ('meta', 'events', 'destinations', 'lanes', 'open_ranges', 'parked',
        'parked_keys', 'members', 'eras', 'purged', 'inbox', 'inbox_latest', 'scheduled', 'idempotency_keys'))
      then 'part of an outbox, which can''t capture itself'
  end,
  'columns', array(
    select json_build_object('name', attname, 'number', attnum, 'type', format_type(atttypid, atttypmod), 'not_null', attnotnull)
    from pg_attribute where attrelid = t.oid and attnum > 0 and not attisdropped order by attnum),
  'primary_key', array(
    select attname from pg_constraint, unnest(conkey) with ordinality part(number, nth), pg_attribute
    where conrelid = t.oid and contype = 'p' and attrelid = t.oid and attnum = number order by nth),
  'unique_keys', array(
    select to_json(array(
      select attname from unnest(indkey::int2[]) with ordinality part(number, nth), pg_attribute
      where attrelid = t.oid and attnum = number and nth <= indnkeyatts order by nth))
    from pg_index where indrelid = t.oid and indisunique and indisvalid and indpred is null and indexprs is null
    order by indexrelid),
  'key_is_deferrable', exists (select from pg_constraint where conrelid = t.oid and contype = 'p' and condeferrable),
  'needs_row_triggers', case
    when relkind = 'p' or exists (select from pg_inherits where t.oid in (inhrelid, inhparent))
      then 'partitions or inheritance'
    -- Of the bits, 1 is "for each row" and 2 "before".
    when exists (select from pg_trigger
                 where tgrelid = t.oid and tgtype & 3 = 1 and not tgisinternal and not starts_with(tgname, '!outpour_'))
      then 'a row trigger of its own'
    -- One statement can then change a row twice, and its statement triggers don't fire in the order of the changes.
    when exists (select from pg_constraint
                 where conrelid = t.oid and (confupdtype in ('c', 'n', 'd') or confdeltype in ('n', 'd')))
      then 'a foreign key that updates its rows'
  end,
  'heirs', array(select name from family where not relispartition order by 1),
  'partitions', array(select name from family where relispartition order by 1),
  'lacks', case
    when not has_schema_privilege(relnamespace, 'usage') then format('USAGE on the schema %I', nspname)
    when not has_table_privilege(t.oid, 'trigger') then 'TRIGGER on ' || name
    when not has_schema_privilege('outpour', 'create') then format('CREATE on the schema %I', 'outpour')
    when not has_column_privilege('outpour.events', 'type', 'insert') then 'INSERT on outpour.events'
  end,
  'backfill_lacks', case
    when not (has_table_privilege(t.oid, 'select') and has_any_column_privilege(t.oid, 'update'))
      then 'SELECT and UPDATE on ' || name || ', with which a backfill locks rows'
    when row_security_active(t.oid) then 'BYPASSRLS, without which a backfill would miss rows (under FORCE ROW LEVEL SECURITY, the owner''s too)'
  end
)::text
from target t
