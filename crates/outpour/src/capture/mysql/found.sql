select json_object(
  'definition', json_extract(definition, '$'),
  'triggers', json_extract((
    select concat('[', coalesce(group_concat(json_object('name', trigger_name, 'table', event_object_table,
      'enabled', json_extract('true', '$'))), ''), ']')
    from information_schema.triggers
    where event_object_schema = database() and locate(cast(c.id as binary), cast(trigger_name as binary)) > 0), '$')
)
from outpour_captures c
