-- Outpour's tables for SQLite, version 1. Times in integer columns are microseconds since 1970.
-- The application's own SQLite reads this schema and runs its trigger, so nothing here needs a recent one.

create table outpour_meta (
  version integer not null,
  needs integer not null, -- the lowest version that a relay must know to work with these tables
  source text not null,
  forgotten_dead integer not null default 0 -- how many dead letters the lanes that are gone ever had
);
insert into outpour_meta (version, needs, source) values (1, 1, printf('urn:uuid:%08x-%04x-4%03x-%04x-%012x', random() & 0xffffffff,
  random() & 0xffff, random() & 0xfff, 0x8000 | (random() & 0x3fff), random() & 0xffffffffffff));

-- The log. Rows are appended and never updated.
create table outpour_events (
  seq integer primary key autoincrement,
  recorded_at integer not null default (cast((julianday('now') - 2440587.5) * 86400000 + 0.5 as integer) * 1000),
  time text not null on conflict replace default (strftime('%Y-%m-%dT%H:%M:%fZ', 'now')),
  -- A UUIDv7.
  id text collate nocase not null on conflict replace default (printf('%08x-%04x-7%03x-%04x-%012x',
    cast((julianday('now') - 2440587.5) * 86400000 + 0.5 as integer) >> 16,
    cast((julianday('now') - 2440587.5) * 86400000 + 0.5 as integer) & 0xffff,
    random() & 0xfff, 0x8000 | (random() & 0x3fff), random() & 0xffffffffffff)),
  type text not null,
  key text,
  tenant text,
  headers text,
  content_type text,
  data text,
  data_bytes blob
);

create trigger outpour_record before insert on outpour_events
begin
  select case
    when new.seq <> -1 or abs(new.recorded_at / 1000000 - strftime('%s', 'now')) > 60
      then raise(abort, 'outpour: "seq" and "recorded_at" are set by the database')
    when new.type is null or length(cast(new.type as blob)) not between 1 and 255
      or cast(new.type as text) glob '*[' || char(1, 45, 31, 127) || ']*' or instr(cast(new.type as blob), x'00')
      then raise(abort, 'outpour: "type" must be 1 to 255 bytes, with no control characters')
    when length(cast(new.content_type as blob)) not between 1 and 255
      or cast(new.content_type as text) glob '*[' || char(1, 45, 31, 127) || ']*' or instr(cast(new.content_type as blob), x'00')
      then raise(abort, 'outpour: "content_type" must be 1 to 255 bytes, with no control characters')
    when length(cast(new.key as blob)) > 1024 then raise(abort, 'outpour: "key" is over the limit of 1024 bytes')
    when length(cast(new.tenant as blob)) > 255 then raise(abort, 'outpour: "tenant" is over the limit of 255 bytes')
    when typeof(new.key) = 'blob' or typeof(new.tenant) = 'blob'
      then raise(abort, 'outpour: "key" and "tenant" must be text or numbers, not blobs')
    when typeof(new.id) = 'blob' or new.id not like '________-____-____-____-____________'
      or length(replace(new.id, '-', '')) <> 32 or trim(new.id, '0123456789abcdefABCDEF-') <> ''
      then raise(abort, 'outpour: "id" must be a UUID, as text with hyphens')
    when typeof(new.time) = 'blob' or new.time not like '____-__-__%' or new.time < '0001' or new.time >= '9999'
      or date(substr(new.time, 1, 10), '+0 days') <> substr(new.time, 1, 10) or (new.time is not null and julianday(new.time) is null)
      then raise(abort, 'outpour: "time" must be text such as 2024-05-01T12:00:00Z, in the years 1 to 9998')
    when new.data is not null and new.data_bytes is not null
      then raise(abort, 'outpour: "data" and "data_bytes" can''t both be set')
    when length(cast(coalesce(new.data, new.data_bytes) as blob)) > 16777216
      then raise(abort, 'outpour: "data" is over the limit of 16777216 bytes')
    when coalesce(new.data, new.data_bytes) is not null
      and (new.content_type is null
           or lower(trim(substr(new.content_type, 1, instr(new.content_type || ';', ';') - 1))) glob '*[/+]json')
      and not json_valid(cast(coalesce(new.data, new.data_bytes) as text))
      then raise(abort, 'outpour: "data" is not valid JSON; set content_type if it is something else')
    when new.headers is null then null
    when length(cast(new.headers as blob)) > 16384 then raise(abort, 'outpour: "headers" is over the limit of 16384 bytes')
    when not json_valid(cast(new.headers as text)) or ltrim(new.headers, char(9, 10, 13, 32)) not like '{%'
      then raise(abort, 'outpour: "headers" must be a JSON object with text values')
    when exists (select 1 from json_each(cast(new.headers as text)) h
                 where h.type <> 'text' or h.key = '' or h.key glob '*[^-!#$%&''*+.^_`|~0-9A-Za-z]*'
                    or h.value glob '*[' || char(1, 45, 31, 127) || ']*' or instr(cast(h.value as blob), x'00'))
      then raise(abort, 'outpour: "headers" needs valid header names, and text values with no control characters')
  end;
end;

create table outpour_destinations (
  name text primary key,
  wants text not null, -- the filter, as JSON
  revision integer not null default 0 -- raised by every command that a running relay must notice
);

create table outpour_lanes (
  id integer primary key,
  destination text not null,
  shard integer not null default 0,
  owner integer not null default 0,
  lease_until integer not null default 0,
  token integer not null default 0, -- changes with every claim and save
  saved_at integer not null,
  mark integer not null,
  mark_id text,
  epoch integer not null default 0,
  delivered integer not null default 0,
  dead integer not null default 0,
  last_success integer,
  down_since integer,
  last_error text,
  unique (destination, shard)
);

-- The numbers from low up to, but not including, high are below the lane's mark and not settled.
create table outpour_open_ranges (
  lane integer not null,
  low integer not null,
  high integer not null,
  primary key (lane, low)
);

-- Parked events, dead letters and replays, each with a copy of its event.
create table outpour_parked (
  lane integer not null,
  position integer not null,
  key_hash integer not null,
  attempts integer not null,
  first_failed_at integer,
  failed_at integer,
  counted integer, -- microseconds towards giving up
  replays integer not null default 0,
  epoch integer not null,
  seq integer not null,
  recorded_at integer not null,
  time text not null,
  id text not null collate nocase,
  state text not null, -- parked, dead or replay
  reason text,
  type text not null,
  key text,
  tenant text,
  headers text,
  content_type text,
  data text,
  data_bytes blob,
  primary key (lane, position)
);
create index outpour_parked_by_key on outpour_parked (lane, key_hash, position) where state = 'parked';
create index outpour_parked_replays on outpour_parked (lane, position) where state = 'replay';
create index outpour_parked_dead on outpour_parked (failed_at, lane, position) where state = 'dead';

-- One row for each key that has parked events.
create table outpour_parked_keys (
  lane integer not null,
  key_hash integer not null,
  failed_at integer not null,
  not_before integer not null,
  due integer not null,
  primary key (lane, key_hash)
);
create index outpour_parked_keys_by_due on outpour_parked_keys (lane, due);
