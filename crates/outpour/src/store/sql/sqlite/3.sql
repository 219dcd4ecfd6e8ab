-- Version 3: scheduled events and idempotency keys. A relay that knows only version 2 works with it, but leaves both to
-- newer ones.

alter table outpour_events add deliver_at text;
alter table outpour_events add idempotency_key text;

-- Events that wait for their time. A relay moves them to the log, and deleting one cancels it.
create table outpour_scheduled (
  number integer primary key, -- the order of recording
  due integer not null,
  recorded_at integer not null,
  time text not null,
  id text collate nocase not null,
  type text not null,
  key text,
  tenant text,
  headers text,
  content_type text,
  data text,
  data_bytes blob
);
create index outpour_scheduled_by_due on outpour_scheduled (due);
create index outpour_scheduled_by_id on outpour_scheduled (id);

create table outpour_idempotency_keys (
  tenant text not null, -- empty for none
  idempotency_key text not null,
  id text collate nocase not null,
  kept_from integer not null, -- when its event was recorded or, if that is later, is due
  primary key (tenant, idempotency_key)
);
create index outpour_idempotency_keys_by_age on outpour_idempotency_keys (kept_from);

-- After the insert, when the limits have been checked and the id is settled. A repeat or a scheduled event leaves the log
-- again before anyone can see it.
create trigger outpour_divert after insert on outpour_events
when new.deliver_at is not null or new.idempotency_key is not null
begin
  select case
    when typeof(new.deliver_at) = 'blob' or new.deliver_at not like '____-__-__%' or new.deliver_at < '0001'
      or new.deliver_at >= '9999' or date(substr(new.deliver_at, 1, 10), '+0 days') <> substr(new.deliver_at, 1, 10)
      or (new.deliver_at is not null and julianday(new.deliver_at) is null)
      then raise(abort, 'outpour: "deliver_at" must be text such as 2024-05-01T12:00:00Z, in the years 1 to 9998')
    when typeof(new.idempotency_key) = 'blob' or length(cast(new.idempotency_key as blob)) not between 1 and 255
      or new.idempotency_key glob '*[' || char(1, 45, 31, 127) || ']*' or instr(cast(new.idempotency_key as blob), x'00')
      then raise(abort, 'outpour: "idempotency_key" must be text of 1 to 255 bytes, with no control characters')
  end;

  delete from outpour_events where seq = new.seq and exists (
    select 1 from outpour_idempotency_keys k
    where k.tenant = coalesce(new.tenant, '') and k.idempotency_key = new.idempotency_key);

  -- The fraction is read apart, since the date functions would round it to milliseconds.
  insert into outpour_scheduled (number, due, recorded_at, time, id, type, key, tenant, headers, content_type, data, data_bytes)
  select seq, due, recorded_at, time, id, type, key, tenant, headers, content_type, data, data_bytes
  from outpour_events, (
    select case when substr(new.deliver_at, 20, 1) = '.'
      then strftime('%s', substr(new.deliver_at, 1, 19) || ltrim(substr(new.deliver_at, 21), '0123456789')) * 1000000
        + cast(cast(substr(new.deliver_at, 20) as real) * 1000000 + 0.5 as integer)
      else strftime('%s', new.deliver_at) * 1000000
    end as due)
  where seq = new.seq and due > recorded_at;

  insert into outpour_idempotency_keys (tenant, idempotency_key, id, kept_from)
  select coalesce(tenant, ''), idempotency_key, id, coalesce((select due from outpour_scheduled where number = new.seq), recorded_at)
  from outpour_events where seq = new.seq and idempotency_key is not null;

  delete from outpour_events where seq = (select number from outpour_scheduled where number = new.seq);
end;

update outpour_meta set version = 3;
