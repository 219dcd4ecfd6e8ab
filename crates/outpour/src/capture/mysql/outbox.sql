  set verb = coalesce(nullif({type}, ''), nullif({aggregate_type}, ''), 'event'), event_key = {key};
  insert into outpour_events (id, type, "key", headers, content_type, data, data_bytes)
  values (if({id} regexp '^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$' and length({id}) = 36, {id}, uuid()),
    if(length(verb) > 255, left(verb, 63), verb), {fitting_key},
    json_merge_patch('{}', json_object({headers}, 'missing', {missing})),
    case when raw_payload is not null then 'application/octet-stream'
      when event_data is not null and not json_valid(event_data) then 'text/plain; charset=utf-8' end,
    event_data, raw_payload);
