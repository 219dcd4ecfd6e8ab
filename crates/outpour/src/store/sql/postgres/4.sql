-- Version 4: payloads of over 2 KB are compressed with LZ4, which takes a fraction of the time of the server's default.
-- No row is rewritten, and an older relay works with it.

-- First, or this could deadlock with a relay that is moving scheduled events.
update outpour.meta set version = 4;

do $$
declare
  usual text := current_setting('lock_timeout');
begin
  if not exists (select from pg_settings where name = 'default_toast_compression' and 'lz4' = any(enumvals)) then
    return;
  end if;
  -- Producers queue behind a lock that is waited for, so each try is brief. It isn't worth waiting out a long transaction.
  for attempt in 1..4 loop
    begin
      perform set_config('lock_timeout', '50ms', true);
      -- As text, since a server that is too old for it couldn't parse this block.
      execute 'alter table outpour.events alter data set compression lz4, alter data_bytes set compression lz4;
               alter table outpour.scheduled alter data set compression lz4, alter data_bytes set compression lz4';
      perform set_config('lock_timeout', usual, true);
      return;
    exception when lock_not_available then
      perform pg_sleep(0.1);
    end;
  end loop;
  raise warning 'outpour: the tables were in use, and keep the slower compression; `outpour doctor` says how to change it';
end $$;
