create trigger {name} after {operation} on {table} for each row
begin
  declare verb, old_key, old_image, new_key, new_image, event_key, event_data, missing, stamp, places, neighbours,
    {variables} longtext character set utf8mb4 collate utf8mb4_bin;
  declare raw_payload longblob;
  declare is_gone boolean default false;
  -- A trigger names its columns for good. One that has been renamed, dropped or given an unfit type must not fail the write.
  declare continue handler for 1054, 1210, 4078, 4079 set is_gone = true;
{layout}{read}
{record}
end;
