
  -- Most statements change one row, and go the way of a row trigger. For the others "new" is a row of nulls, which
  -- still shows below whether the columns are there.
  if tg_level = 'STATEMENT' then
    select * into new from new_rows where not exists (select from new_rows offset 1);
    several := not found;
    if tg_op = 'UPDATE' then select * into old from old_rows; end if;
  end if;
