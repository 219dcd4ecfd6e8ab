-- Version 3: scheduled events, idempotency keys, and a sequence that heals. An older relay works with it, but leaves
-- scheduled events and the keys' expiry to newer ones.

-- Only for an INSERT to name. They are null in every row that is stored.
alter table outpour.events add deliver_at timestamptz, add idempotency_key text;

-- Events that wait for their time. A relay moves them to the log.
create table outpour.scheduled (
  due bigint not null,
  number bigint generated always as identity, -- the order of recording
  recorded_at bigint not null,
  time timestamptz not null,
  id uuid not null,
  type text not null,
  key text,
  tenant text,
  headers text,
  content_type text,
  data text,
  data_bytes bytea,
  primary key (due, number)
) with (vacuum_truncate = false, toast.vacuum_truncate = false);
create index scheduled_by_id on outpour.scheduled (id);

-- What the log would refuse must not get this far.
do $$ begin
  if current_setting('server_encoding') = 'SQL_ASCII' then
    alter table outpour.scheduled add constraint text_must_be_utf8
      check (convert_to(concat_ws(' ', type, key, tenant, headers, content_type, data), 'UTF8') is not null);
  end if;
end $$;

create table outpour.idempotency_keys (
  id uuid primary key, -- stands for the tenant and the key
  kept_from bigint not null -- when its event was recorded or, if that is later, is due
) with (vacuum_truncate = false);
create index idempotency_keys_by_age on outpour.idempotency_keys (kept_from);

-- A UUIDv7: a random UUID with the milliseconds in front, and two more bits set in its version.
create function outpour.new_id(moment timestamptz) returns uuid language sql as $$
  select encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid())
    placing substr(int8send((date_part('epoch', moment) * 1000)::bigint), 3) from 1), 52, 1), 53, 1), 'hex')::uuid
$$;

-- A UUIDv8. It is computed, since under repeatable read a repeat may be unable to see the first event. The outbox's own
-- URI goes into it, or a receiver would take two outboxes' events for one.
create function outpour.id_for_key(tenant text, idempotency_key text) returns uuid
language plpgsql stable security definer set search_path = pg_catalog, pg_temp as $$
declare
  name text := (select source from outpour.meta) || chr(10) || idempotency_key || chr(10) || coalesce(tenant, '');
begin
  return overlay(overlay(left(encode(sha256(convert_to(name, 'UTF8')), 'hex'), 32) placing '8' from 13) placing '8' from 17);
end $$;

-- False for a repeat. It reads nothing, so it gives a serializable caller nothing to conflict over.
create function outpour.claim_key(id uuid, kept_from timestamptz) returns boolean language plpgsql as $$
declare
  moment bigint := extract(epoch from kept_from) * 1000000;
begin
  if current_setting('transaction_isolation') = 'read committed' then
    insert into outpour.idempotency_keys values (claim_key.id, moment) on conflict do nothing;
    return found;
  end if;
  -- At the other levels "on conflict" would abort the caller. This way costs a subtransaction.
  begin
    insert into outpour.idempotency_keys values (claim_key.id, moment);
    return true;
  exception when unique_violation then
    return false;
  end;
end $$;

-- The number that the log should hand out next, negated, so that a tool which resets every sequence leaves this one
-- plainly unset. It is a sequence because producers can read and set one without waiting for each other.
create sequence outpour.events_next minvalue -9223372036854775807 start 1;
do $$ begin perform setval('outpour.events_next', -(last_value + is_called::int)) from outpour.events_seq; end $$;

-- Gives a number after someone may have reset the sequence. One that was handed out before would never be delivered.
create function outpour.renumber(expected bigint) returns bigint language plpgsql as $$
declare
  taken bigint := greatest(expected - 1, (select max(seq) from outpour.events), (select max(mark) from outpour.lanes));
begin
  begin
    perform pg_advisory_xact_lock('outpour.events_seq'::regclass::oid::int, 0);
    if (select last_value from outpour.events_seq) <= taken then
      -- With a margin for numbers that are being taken right now.
      perform setval('outpour.events_seq', taken + 10000);
      raise warning 'outpour: the sequence of the log had been reset; it now goes on from %', taken + 10000;
    end if;
    -- Rolling this block back lets go of the lock, and doesn't undo setval.
    raise no_data_found;
  exception when no_data_found then
    return nextval('outpour.events_seq');
  end;
end $$;

create or replace function outpour.record() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
  problem text := case
    when new.type is null or new.type = '' or octet_length(new.type) > 255 or new.type ~ '[\x01-\x1f\x7f]'
      then '"type" must be 1 to 255 bytes, with no control characters'
    when octet_length(new.key) > 1024 then '"key" is over the limit of 1024 bytes'
    when octet_length(new.tenant) > 255 then '"tenant" is over the limit of 255 bytes'
    when coalesce(octet_length(new.data), octet_length(new.data_bytes)) > 16777216
      then '"data" is over the limit of 16777216 bytes'
  end;
  is_json boolean := true;
  parsed json;
  xid xid8;
  expected bigint;
begin
  -- Most events have none of these, and a statement that doesn't run costs nothing.
  if num_nonnulls(new.content_type, new.headers, new.time, new.data_bytes, new.deliver_at, new.idempotency_key) > 0 then
    is_json := coalesce(new.content_type ~* '^[^;]*[/+]json *(;|$)', true);
    problem := case
      when problem is not null then problem
      when new.content_type = '' or octet_length(new.content_type) > 255 or new.content_type ~ '[\x01-\x1f\x7f]'
        then '"content_type" must be 1 to 255 bytes, with no control characters'
      when new.time < '0001-01-01 UTC' or new.time >= '9999-01-01 UTC' then '"time" must be in the years 1 to 9998'
      when new.deliver_at < '0001-01-01 UTC' or new.deliver_at >= '9999-01-01 UTC'
        then '"deliver_at" must be in the years 1 to 9998'
      when new.idempotency_key = '' or octet_length(new.idempotency_key) > 255 or new.idempotency_key ~ '[\x01-\x1f\x7f]'
        then '"idempotency_key" must be 1 to 255 bytes, with no control characters'
      when new.idempotency_key is not null and new.id is not null
        then '"id" can''t be given with "idempotency_key", which decides it; leave one out'
      when new.data is not null and new.data_bytes is not null then '"data" and "data_bytes" can''t both be set'
      when octet_length(new.headers) > 16384 then '"headers" is over the limit of 16384 bytes'
    end;
    if problem is null and new.headers is not null then
      begin
        select format('"headers" has %s, but needs valid header names, and text values with no control characters', to_json(h.key))
          into problem
          from json_each(new.headers::json) h
          where json_typeof(h.value) <> 'string' or h.key !~ '^[-!#$%&''*+.^_`|~0-9A-Za-z]+$' or h.value #>> '{}' ~ '[\x01-\x1f\x7f]';
      exception when data_exception then
        problem := '"headers" must be a JSON object with text values';
      end;
    end if;
  end if;

  if problem is null and is_json then
    begin
      parsed := coalesce(new.data, convert_from(new.data_bytes, 'UTF8'))::json;
    exception when data_exception or statement_too_complex then
      problem := '"data" is not valid JSON; set content_type if it is something else';
    end;
  end if;

  -- One test for all that may not reach the log, and before a number is taken, so that none of it leaves a gap.
  if problem is not null or new.deliver_at is not null or new.idempotency_key is not null then
    if problem is not null then
      raise check_violation using message = 'outpour: ' || problem;
    end if;
    if new.idempotency_key is not null then
      new.id := outpour.id_for_key(new.tenant, new.idempotency_key);
      if not outpour.claim_key(new.id, greatest(new.deliver_at, clock_timestamp())) then return null; end if;
    end if;
    if new.deliver_at > clock_timestamp() then
      insert into outpour.scheduled (due, recorded_at, time, id, type, key, tenant, headers, content_type, data, data_bytes)
      values (extract(epoch from new.deliver_at) * 1000000, extract(epoch from clock_timestamp()) * 1000000,
              coalesce(new.time, clock_timestamp()), coalesce(new.id, outpour.new_id(clock_timestamp())),
              new.type, new.key, new.tenant, new.headers, new.content_type, new.data, new.data_bytes);
      return null;
    end if;
    new.deliver_at := null;
    new.idempotency_key := null;
  end if;

  -- The transaction gets its id before its number. That is how a relay can prove that a missing number won't come.
  xid := pg_current_xact_id();
  expected := -pg_sequence_last_value('outpour.events_next');
  new.seq := nextval('outpour.events_seq');
  if (expected between 1 and new.seq) is not true then new.seq := outpour.renumber(expected); end if;
  expected := setval('outpour.events_next', -(new.seq + 1));
  new.recorded_at := clock_timestamp();
  new.time := coalesce(new.time, new.recorded_at);
  new.id := coalesce(new.id, outpour.new_id(new.recorded_at));
  return new;
end $$;

create function outpour.cancel(id uuid) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp set enable_seqscan = off as $$
begin
  delete from outpour.scheduled where scheduled.id = cancel.id;
  return found;
exception when serialization_failure then
  return false; -- It has left the table since the caller's snapshot was taken.
end $$;

create function outpour.cancel(id text) returns boolean language sql as $$ select outpour.cancel(id::uuid) $$;

-- A form of emit that starts with this type loses to one that starts with text, so it serves only calls that fit no other.
create domain outpour.other_text as text;

-- emit, for each type that data may have, and with headers or idempotency_key of another type than text. Every further
-- form would slow down each call that isn't prepared. Only text data has a default, or calls would be ambiguous.
do $outer$
declare
  home oid := (select relnamespace from pg_class where oid = 'outpour.events'::regclass);
  keeper regrole := (select relowner from pg_class where oid = 'outpour.events'::regclass);
  emitters oid[] := array(select distinct grantee from pg_proc, aclexplode(proacl) where pronamespace = home and proname = 'emit');
  form record;
  routine record;
  emitter oid;
begin
  for routine in
    select oid::regprocedure as name from pg_proc where pronamespace = home and proname = 'emit' and pronargs = 8
  loop
    execute format('drop function %s', routine.name);
  end loop;

  for form in
    select *
    from (values ('text default null', 'data, null'), ('json', 'data::text, null'), ('jsonb', 'data::text, null'),
                 ('bytea', 'null, data')) as data_form(data_type, data_values),
         (values ('text', 'text default null', 'text default null'),
                 ('outpour.other_text', 'anyelement default null::text', 'text default null'),
                 ('outpour.other_text', 'text default null', 'anyelement default null::text'))
           as other_form(type_type, headers_type, idempotency_type)
  loop
    execute format($function$
      create function outpour.emit(
        type %s, data %s, key anycompatible default null::text, tenant text default null, headers %s,
        content_type text default null, id uuid default null, "time" timestamptz default null,
        deliver_at timestamptz default null, idempotency_key %s
      ) returns uuid language plpgsql as $body$
      #variable_conflict use_variable
      begin
        if deliver_at is null and idempotency_key is null then
          insert into outpour.events as recorded (type, data, data_bytes, key, tenant, headers, content_type, id, time)
          values (type, %5$s, key::text, tenant, headers::text, content_type, id, "time")
          returning recorded.id into id;
          return id;
        end if;
        -- This one may put no row in the log, and then has no id to return.
        if idempotency_key is null then id := coalesce(id, outpour.new_id(clock_timestamp())); end if;
        insert into outpour.events (type, data, data_bytes, key, tenant, headers, content_type, id, time, deliver_at, idempotency_key)
        values (type, %5$s, key::text, tenant, headers::text, content_type, id, "time", deliver_at, idempotency_key::text);
        return coalesce(id, outpour.id_for_key(tenant, idempotency_key::text));
      end $body$
    $function$, form.type_type, form.data_type, form.headers_type, form.idempotency_type, form.data_values);
  end loop;

  -- Whoever runs this, the insert trigger works with the rights of the log's owner. Roles that may emit still may.
  execute format('alter table outpour.scheduled owner to %1$s; alter table outpour.idempotency_keys owner to %1$s;
                  alter sequence outpour.events_next owner to %1$s; alter domain outpour.other_text owner to %1$s', keeper);
  for routine in
    select oid::regprocedure as name, proname not in ('claim_key', 'renumber') as is_for_emitters from pg_proc
    where pronamespace = home and proname in ('emit', 'cancel', 'new_id', 'id_for_key', 'claim_key', 'renumber')
  loop
    execute format('alter function %1$s owner to %2$s; revoke all on function %1$s from public', routine.name, keeper);
    for emitter in select unnest(emitters) where routine.is_for_emitters loop
      execute format('grant execute on function %s to %s', routine.name, coalesce(nullif(emitter, 0)::regrole::text, 'public'));
    end loop;
  end loop;
end $outer$;

do $$
declare
  member text;
begin
  for member in
    select coalesce(nullif(grantee, 0)::regrole::text, 'public') from pg_attribute, aclexplode(attacl)
    where attrelid = 'outpour.events'::regclass and attname = 'type' and privilege_type = 'INSERT'
  loop
    execute 'grant insert (deliver_at, idempotency_key) on outpour.events to ' || member;
  end loop;
  for member in
    select distinct grantee::regrole::text from pg_class, aclexplode(relacl)
    where oid = 'outpour.lanes'::regclass and privilege_type = 'UPDATE' and grantee not in (0, relowner)
  loop
    execute 'grant select, update (due), delete on outpour.scheduled to ' || member;
    execute 'grant select, delete on outpour.idempotency_keys to ' || member;
  end loop;
end $$;

update outpour.meta set version = 3;
