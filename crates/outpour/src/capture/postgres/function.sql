
-- definition: {definition}
#variable_conflict use_column
declare
  drifted boolean := false;
  wanted record;
  candidate text;
  source text;
  projection text;
  missing text[];
  {variables}
begin
  -- This runs with its owner's rights, so it serves only the table that it was made for. That may have been restored,
  -- renamed or partitioned since.
  if tg_relid <> {oid} then
    if coalesce(pg_partition_root(tg_relid), tg_relid)::oid not in ({oid}, coalesce(to_regclass({table})::oid, 0)) then
      if not (select pg_get_userbyid(relowner) = {owner} or pg_has_role(relowner, current_user, 'member')
              from pg_class where oid = tg_relid) then
        raise insufficient_privilege using message = 'outpour: this trigger function belongs to ' || {table};
      end if;
    end if;
  end if;
{prepare}
  -- Nothing is written in this block, so it uses up no transaction id.
  begin
    {read}
  exception when undefined_column or datatype_mismatch then
    drifted := true;
  end;

  -- The columns have changed. Each is looked for by its name and then by its number, with functions that see the catalog
  -- as it is, whatever the transaction's snapshot.
  if drifted then
    for wanted in select * from unnest({names}::text[], {numbers}::int[]) columns(name, number) loop
      source := null;
      foreach candidate in array array[wanted.name,
        case when {oid} || ' on ' || (pg_control_system()).system_identifier = {identity}
          then (pg_identify_object_as_address('pg_class'::regclass, {oid}, wanted.number)).object_names[3] end]
      loop
        begin
          if source is null and has_column_privilege(tg_relid, candidate, 'select') is not null then
            source := 'r.' || quote_ident(candidate);
          end if;
        exception when undefined_column then null;
        end;
      end loop;
      projection := concat_ws(', ', projection, format('%s as %I', coalesce(source, 'null::text'), wanted.name));
      if source is null then missing := missing || wanted.name; end if;
    end loop;
  end if;

{record}
  return null;
end
