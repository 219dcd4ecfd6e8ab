  if drifted then
    execute {select_drifted} || format(' from (select %s from (select ($1).*) r) r', projection)
      into row_id, event_type, event_key, event_headers, payload, is_binary using new;
    if missing is not null then
      event_headers := event_headers::jsonb || jsonb_build_object('missing', translate(to_json(missing)::text, chr(127), ' '));
    end if;
  end if;

  if is_binary then
    media_type := 'application/octet-stream';
  else
    begin
      parsed := payload::json;
    exception when data_exception or statement_too_complex then
      media_type := 'text/plain; charset=utf-8';
    end;
  end if;
  insert into {log} (id, type, key, headers, content_type, data, data_bytes)
  values (case when row_id ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' then row_id::uuid end,
    case when octet_length(event_type) > 255 then left(event_type, 63) else event_type end,
    {key}, event_headers, media_type,
    case when not is_binary then payload end, case when is_binary then decode(substr(payload, 3), 'hex') end);
