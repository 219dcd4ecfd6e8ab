  -- This runs with its owner's rights, so it serves only the table that it was made for. That may have been restored,
  -- renamed or partitioned since.
  if coalesce({is_ours}, false) = false then
    if not (select {is_trusted} from pg_class where oid = tg_relid) then
      raise insufficient_privilege using message = 'outpour: this trigger function belongs to ' || {table};
    end if;
  end if;
