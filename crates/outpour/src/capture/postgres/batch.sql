
#variable_conflict use_column
declare
  last_place text;
  emitted bigint := 0;
begin
  -- The end is fixed before any row is locked: a row that a lock waits for may come back with a key far ahead.
  select {place} into last_place
  from (select {order} from {table} r where {after} order by {order} limit {rows}) r
  order by {descending} limit 1;
  if last_place is not null then
    execute {with_batch} || last_place || {record};
    get diagnostics emitted = row_count;
  end if;
  perform set_config('outpour_backfill.batch', json_build_object('emitted', emitted, 'last', last_place)::text, true);
end
