with ours as (
  select c.id, m.rowid as made, m.name, m.tbl_name, m.sql
  from outpour_captures c join sqlite_master m on m.type = 'trigger' and m.name glob '!outpour_' || c.id || '_*'
)
select json_object(
  'definition', json(definition),
  'triggers', json((
    select json_group_array(json_object('name', name, 'table', tbl_name, 'enabled', json('true'), 'sql', sql))
    from ours where id = c.id)),
  -- The newest trigger fires first.
  'earlier_triggers', json((
    select json_group_array(distinct theirs.name)
    from ours join sqlite_master theirs on theirs.tbl_name = ours.tbl_name collate nocase and theirs.rowid > made
    where id = c.id and theirs.type = 'trigger' and theirs.name not glob '!outpour_*' and lower(theirs.sql) glob '*after*'))
)
from outpour_captures c
