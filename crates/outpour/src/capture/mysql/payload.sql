  set raw_payload = if({holds_bytes}, concat({payload}), null),
    event_data = if({holds_bytes}, null, convert({payload} using utf8mb4));
  if is_gone then
    begin
      declare width, strangers, fits int;
      declare skipped longblob;
      declare continue handler for 1054, 1146, 1172, 1329 set is_gone = true;
      set is_gone = false, raw_payload = null, event_data = null;
      -- A stranger is a column that may be the payload under another name. Two of its type side by side leave a doubt.
      select sum(is_shown), sum(is_stranger),
          sum(is_stranger and number = {number} and is_bytes = {is_binary})
            and (sum(is_shown) = {width} or sum(is_stranger and number = {number} + 1 and data_type = {type}) = 0)
        into width, strangers, fits
      from (select ordinal_position as number, locate('INVISIBLE', extra) = 0 as is_shown,
              cast(column_name as binary) not in ({names}) as is_stranger,
              convert(data_type using utf8mb4) regexp 'blob|binary' as is_bytes, data_type
            from information_schema.columns where table_schema = database() and table_name = {table}) columns_now;
      if strangers = 0 then set {noted_missing};
      elseif not coalesce(fits, false) then set is_gone = true;
{attempts}      else set is_gone = true;
      end if;
    end;
    if is_gone then
      signal sqlstate '45000' set message_text =
        'outpour: the payload would be lost, since its column has changed; run `outpour adopt` again with --payload-column';
    end if;
  end if;
