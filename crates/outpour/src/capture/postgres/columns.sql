  -- A column keeps its number through a rename, but only in the table that the triggers were put on, not in a restored copy.
  -- All these functions see the catalog as it is, whatever the transaction's snapshot.
  is_original boolean := origin ->> 'identity' = (origin ->> 'oid') || ' on ' || (pg_control_system()).system_identifier
    and has_table_privilege((origin ->> 'oid')::oid, 'select') is not null;
  home regclass := case when is_original then (origin ->> 'oid')::oid else to_regclass({table})::oid end;
  wanted text[] := {names};
  by_number text[];
  names text[];
begin
  for number in 1..(origin ->> 'last')::int loop
    by_number[number] := case when has_column_privilege(home, number::smallint, 'select') is not null
      then (pg_identify_object_as_address('pg_class'::regclass, home, number)).object_names[3] end;
  end loop;
  for nth in 1..cardinality(wanted) loop
    names[nth] := case
      when is_original then by_number[(origin -> 'numbers' ->> nth - 1)::int]
      -- A restore keeps the columns' order, so one that comes later than it did is another.
      when home is null or (origin -> 'inherits')::boolean
        or array_position(array_remove(by_number, null), wanted[nth]) <= (origin -> 'ranks' ->> nth - 1)::int then wanted[nth]
    end;
  end loop;
  return jsonb_build_object('table', home::oid, 'type', to_regtype(home::text)::oid, 'names', names);
end
