  -- The columns are looked up once in a statement, which has one now(). MariaDB needs a file for that, but tells the second
  -- in which a table was last altered, so there a session asks only after a change.
  set stamp = now(6);
  if version() like '%MariaDB%' then
    set stamp = coalesce((select database() || ' ' || create_time from information_schema.tables
      where table_schema = database() and table_name = {table} and create_time < now() - interval 2 second), stamp);
  end if;
  -- Each column is listed by the place that its name had, or as 0 if that is new.
  if not (cast({checked}_at as binary) <=> cast(stamp as binary)) then
    set {checked} = (select group_concat(field(cast(column_name as binary), {names}) order by ordinal_position)
      from information_schema.columns where table_schema = database() and table_name = {table}), {checked}_at = stamp;
  end if;
  set places = nullif({checked}, '{unchanged}');
  set neighbours = regexp_replace(',first,' || places || ',last,', ',0(?=,)', '');
