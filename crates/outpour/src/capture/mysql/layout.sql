  -- Once in a statement, which has one now(). Each column is listed by the place that its name had, or as 0 if that is new.
  if not ({checked}_at <=> now(6)) then
    set {checked} = (select group_concat(field(cast(column_name as binary), {names}) order by ordinal_position)
      from information_schema.columns where table_schema = database() and table_name = {table}), {checked}_at = now(6);
  end if;
  set places = nullif({checked}, '{unchanged}');
  set neighbours = regexp_replace(',first,' || places || ',last,', ',0(?=,)', '');
