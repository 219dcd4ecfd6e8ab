
  if several and tg_op = 'INSERT' then
    {record_inserts};
    return null;
  elsif several then
    {record_updates};
    return null;
  end if;
