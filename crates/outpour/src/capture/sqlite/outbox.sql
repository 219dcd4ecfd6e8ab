insert into outpour_events ({id_column}type, key, headers, content_type, data, data_bytes)
    select {id_value}case when length(cast(event_type as blob)) > 255 then substr(event_type, 1, 63) else event_type end,
      {fitting_key}, headers,
      case when typeof(payload) = 'blob' then 'application/octet-stream'
        when payload is not null and not json_valid(cast(payload as text)) then 'text/plain; charset=utf-8' end,
      case when typeof(payload) <> 'blob' then payload end, case when typeof(payload) = 'blob' then payload end
    from (select {id} as row_id, {key} as event_key, {payload} as payload,
        coalesce(nullif({type}, ''), nullif({aggregate_type}, ''), 'event') as event_type,
        json_patch('{}', json_object({headers})) as headers
      from {row} r)
    where coalesce(lower(row_id) glob '{uuid}', 0) = {is_uuid}
