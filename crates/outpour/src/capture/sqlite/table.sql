select json_object(
  'name', t.name,
  'bare_name', t.name,
  'unfit', case
    when t.type = 'view' then 'a view, which has no changes of its own'
    when t.type <> 'table' or lower(t.name) glob 'sqlite_*' then 'not an ordinary table'
    when lower(t.name) glob 'outpour_*' then 'part of an outbox, which can''t capture itself'
  end,
  'columns', json((
    select json_group_array(json_object('name', c.name, 'number', cid, 'type', c.type,
      'not_null', json(iif(c."notnull", 'true', 'false'))) order by cid)
    from pragma_table_xinfo(t.name) c)),
  'primary_key', json((select json_group_array(c.name order by pk) from pragma_table_xinfo(t.name) c where pk > 0)),
  'unique_keys', json((
    select json_group_array(json((select json_group_array(c.name order by seqno) from pragma_index_info(i.name) c)))
    from pragma_index_list(t.name) i
    where i."unique" and not i.partial and not exists (select 1 from pragma_index_info(i.name) c where c.name is null))),
  'row_id', iif(t.wr, null, '_rowid_')
)
from pragma_table_list t
where t.schema = 'main' and t.name = :name collate nocase
