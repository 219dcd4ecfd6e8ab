  -- Every writer must be able to call this, and it runs with its owner's rights. So it takes only rows of its own table,
  -- from a session that writes to that. In any doubt it returns true, which leaves the row to the trigger.
  if coalesce(pg_typeof(new) = ({columns} ->> 'type')::oid and {is_ours}, false) = false then
    -- For a foreign key's sake, a row that moves between partitions is shown once more, as an update of no table.
    if tg_relid = 0 then return null; end if;
    if not exists (select from pg_class c, pg_type t where c.oid = tg_relid and t.oid = pg_typeof(new)
                     and t.typrelid in (tg_relid, ({columns} ->> 'table')::oid) and ({is_trusted})) then
      return true;
    end if;
  end if;
  if pg_stat_get_xact_tuples_updated(tg_relid) = 0 then
    if pg_stat_get_xact_tuples_inserted(tg_relid) + pg_stat_get_xact_tuples_deleted(tg_relid) = 0
        and not has_table_privilege(session_user, tg_relid, 'insert, update, delete') then
      return true;
    end if;
  end if;
