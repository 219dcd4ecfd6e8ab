
{heading}#variable_conflict use_column
declare
  -- Worked out once, when this is planned. The plan then holds the table as a constant, and so is made anew when that changes.
  intact regclass := case when {names_hold} then ({columns} ->> 'table')::oid::regclass end;
  drifted boolean := intact is null;
  wanted record;
  candidate text;
  source text;
  projection text;
  missing text[];
  {variables}
begin
{guard}{prepare}
  if not drifted then
    -- Nothing is written in this block, so it uses up no transaction id.
    begin
    {read}
    exception when undefined_column or datatype_mismatch then
      drifted := true;
    end;
  end if;

  if drifted then
    execute {ask_for_names} into source;
    for wanted in select * from unnest({names}::text[], source::text[]) columns(name, name_now) loop
      source := null;
      foreach candidate in array array[{candidates}] loop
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
