select json_build_object(
  'definition', substring(prosrc from '-- definition: ([^\n]*)')::json,
  'origin', (select substring(prosrc from 'origin constant jsonb := ''([^'']*)')::json from pg_proc
             where pronamespace = n.oid and proname = (p.proname || '_columns')::name),
  'refuses_writers', exists (select from pg_proc where pronamespace = n.oid and proname = (p.proname || '_row')::name
                               and not has_function_privilege('public', oid, 'execute')),
  'powerless_owner', case when not has_column_privilege(proowner, 'outpour.events', 'type', 'insert')
    then pg_get_userbyid(proowner) end,
  'triggers', array(
    select json_build_object('name', tgname, 'table', format('%I.%I', nspname, relname), 'enabled', tgenabled in ('O', 'A'))
    from pg_trigger t join pg_class c on c.oid = tgrelid join pg_namespace n on n.oid = relnamespace
    where tgfoid = p.oid
    order by exists (select from pg_inherits join pg_trigger parent on parent.tgrelid = inhparent
                     where inhrelid = c.oid and parent.tgfoid = p.oid), t.oid),
  'earlier_triggers', array(
    select distinct theirs.tgname from pg_trigger ours join pg_trigger theirs using (tgrelid)
    where ours.tgfoid = p.oid and theirs.tgname < ours.tgname and theirs.tgtype & 2 = 0
      and not starts_with(theirs.tgname, '!outpour_'))
)::text
from pg_proc p join pg_namespace n on n.oid = pronamespace
-- With a prefix each, so that the index serves.
where nspname = 'outpour' and (proname ~ '^capture_[0-9a-f]{12}$' or proname ~ '^adoption_[0-9a-f]{12}$')
