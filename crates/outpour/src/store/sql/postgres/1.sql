-- Outpour's tables for PostgreSQL, version 1. Times in bigint columns are microseconds since 1970.

do $$ begin
  -- "if not exists" would need the right to create schemas even when this one is there.
  if not exists (select from pg_namespace where nspname = 'outpour') then create schema outpour; end if;
end $$;

create table outpour.meta (
  version bigint not null,
  needs bigint not null, -- the lowest version that a relay must know to work with these tables
  source text not null,
  forgotten_dead bigint not null default 0 -- how many dead letters the lanes that are gone ever had
);
insert into outpour.meta (version, needs, source) values (1, 1, 'urn:uuid:' || gen_random_uuid());

-- The log. Rows are appended and never updated.
create table outpour.events (
  seq bigint primary key,
  recorded_at timestamptz not null,
  time timestamptz not null,
  id uuid not null,
  type text not null,
  key text,
  tenant text,
  headers text,
  content_type text,
  data text, -- not jsonb or bytea, which would change the bytes of a plain INSERT
  data_bytes bytea
);

-- A database without an encoding takes any bytes for text, but then can't send them to the relay.
do $$ begin
  if current_setting('server_encoding') = 'SQL_ASCII' then
    alter table outpour.events add constraint text_must_be_utf8
      check (convert_to(concat_ws(' ', type, key, tenant, headers, content_type, data), 'UTF8') is not null);
  end if;
end $$;

-- A larger cache would hand numbers out in another order than they were asked for.
create sequence outpour.events_seq cache 1 owned by outpour.events.seq;

create function outpour.record() returns trigger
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
begin
  -- Most events have none of these, and a statement that doesn't run costs nothing.
  if num_nonnulls(new.content_type, new.headers, new.time, new.data_bytes) > 0 then
    is_json := coalesce(new.content_type ~* '^[^;]*[/+]json *(;|$)', true);
    problem := case
      when problem is not null then problem
      when new.content_type = '' or octet_length(new.content_type) > 255 or new.content_type ~ '[\x01-\x1f\x7f]'
        then '"content_type" must be 1 to 255 bytes, with no control characters'
      when new.time < '0001-01-01 UTC' or new.time >= '9999-01-01 UTC' then '"time" must be in the years 1 to 9998'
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
  if problem is not null then
    raise check_violation using message = 'outpour: ' || problem;
  end if;

  -- The transaction gets its id before its number. That is how a relay can prove that a missing number won't come.
  xid := pg_current_xact_id();
  new.seq := nextval('outpour.events_seq');
  new.recorded_at := clock_timestamp();
  new.time := coalesce(new.time, new.recorded_at);
  -- A UUIDv7: a random UUID with the milliseconds in front, and two more bits set in its version.
  new.id := coalesce(new.id, encode(set_bit(set_bit(overlay(uuid_send(gen_random_uuid())
    placing substr(int8send((date_part('epoch', new.recorded_at) * 1000)::bigint), 3) from 1), 52, 1), 53, 1), 'hex')::uuid);
  return new;
end $$;

create trigger record before insert on outpour.events for each row execute function outpour.record();

-- emit, for each type that data and headers may have. Where a call fits several, as when it has no headers, the
-- type of its first argument picks one. Only text data has a default, for the same reason.
do $outer$
declare
  form record;
begin
  for form in
    select *
    from (values ('text default null', 'data, null'), ('json', 'data::text, null'), ('jsonb', 'data::text, null'),
                 ('bytea', 'null, data')) as data_form(data_type, data_values),
         (values ('text', 'text'), ('varchar', 'jsonb'), ('bpchar', 'json')) as header_form(type_type, headers_type)
  loop
    execute format($function$
      create function outpour.emit(
        type %s, data %s, key anycompatible default null::text, tenant text default null, headers %s default null,
        content_type text default null, id uuid default null, "time" timestamptz default null
      ) returns uuid language plpgsql as $body$
      #variable_conflict use_variable
      begin
        insert into outpour.events as recorded (type, data, data_bytes, key, tenant, headers, content_type, id, time)
        values (type, %s, key::text, tenant, headers::text, content_type, id, "time")
        returning recorded.id into id;
        return id;
      end $body$
    $function$, form.type_type, form.data_type, form.headers_type, form.data_values);
  end loop;
end $outer$;

create table outpour.destinations (
  name text primary key,
  wants text not null, -- the filter, as JSON
  revision bigint not null default 0 -- raised by every command that a running relay must notice
);

create table outpour.lanes (
  id bigint primary key,
  destination text not null,
  shard bigint not null default 0,
  owner bigint not null default 0,
  lease_until bigint not null default 0,
  token bigint not null default 0, -- changes with every claim and save
  saved_at bigint not null,
  mark bigint not null,
  mark_id uuid,
  epoch bigint not null default 0,
  delivered bigint not null default 0,
  dead bigint not null default 0,
  last_success bigint,
  down_since bigint,
  last_error text,
  unique (destination, shard)
) with (fillfactor = 20);

-- The numbers from low up to, but not including, high are below the lane's mark and not settled.
create table outpour.open_ranges (
  lane bigint not null,
  low bigint not null,
  high bigint not null,
  primary key (lane, low)
);

-- Parked events, dead letters and replays, each with a copy of its event.
create table outpour.parked (
  lane bigint not null,
  position bigint not null,
  key_hash bigint not null,
  attempts bigint not null,
  first_failed_at bigint,
  failed_at bigint,
  counted bigint, -- microseconds towards giving up
  replays bigint not null default 0,
  epoch bigint not null,
  seq bigint not null,
  recorded_at bigint not null,
  time timestamptz not null,
  id uuid not null,
  state text not null, -- parked, dead or replay
  reason text,
  type text not null,
  key text,
  tenant text,
  headers text,
  content_type text,
  data text,
  data_bytes bytea,
  primary key (lane, position)
);
create index parked_by_key on outpour.parked (lane, key_hash, position) where state = 'parked';
create index parked_replays on outpour.parked (lane, position) where state = 'replay';
create index parked_dead on outpour.parked (failed_at, lane, position) where state = 'dead';

-- One row for each key that has parked events.
create table outpour.parked_keys (
  lane bigint not null,
  key_hash bigint not null,
  failed_at bigint not null,
  not_before bigint not null,
  due bigint not null,
  primary key (lane, key_hash)
);
-- The condition is always true. It keeps look-ups by key, which don't state it, off this index.
create index parked_keys_by_due on outpour.parked_keys (lane, due) where due >= 0;
