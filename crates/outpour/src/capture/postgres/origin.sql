
-- The columns are looked up now, since printed SQL may run in another database.
declare
  home oid := {table}::regclass;
  origin json;
begin
  select json_build_object('oid', home, 'identity', home || ' on ' || (pg_control_system()).system_identifier,
      'inherits', exists (select from pg_inherits where inhrelid = home), 'last', coalesce(max(attnum), 0),
      'numbers', array_agg(attnum order by nth), 'ranks', array_agg(rank order by nth))
    into origin
  from unnest({names}::text[]) with ordinality wanted(name, nth)
  left join (select attname, attnum, row_number() over (order by attnum) as rank from pg_attribute
             where attrelid = home and attnum > 0 and not attisdropped) live on attname = name;
  execute {create} || quote_literal(format(E'\ndeclare\n  origin constant jsonb := %L;\n', origin) || {body});
end
