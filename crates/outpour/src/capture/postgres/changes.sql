  -- Only a statement trigger has set "several".
  if drifted then
    execute format('with old_side as (select %1$s from %2$s r where %3$L <> ''INSERT''),
                         new_side as (select %1$s from %4$s r where %3$L <> ''DELETE'') ',
        projection, case when several is not null and tg_op = 'UPDATE' then 'old_rows' else '(select ($1).*)' end,
        tg_op, case when several is not null then 'new_rows' else '(select ($2).*)' end)
      || {record_drifted}
      using old, new, coalesce(',"missing":' || to_json(missing), '') || '}';
    return null;
  end if;
{statements}
  foreach verb in array {verbs} loop
    if {applies} then
      event_key := {key};
      event_data := {data};
      {record};
    end if;
  end loop;
