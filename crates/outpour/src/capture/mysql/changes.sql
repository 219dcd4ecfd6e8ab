  set verb = '{verb}';
  -- With a column out of sight, or an image too large to be made, any update may be a change.
  if {applies}
      or (verb = 'updated' and missing is not null and not ({moved})) then
    set event_key = {key}, event_data = if(old_image = 'old' or new_image = 'new', null, {data});
    {record};
  end if;
