-- Version 2: several relays, shards, and what operators need. A relay that knows only version 1 works with it until a
-- destination is split into shards.

alter table outpour.destinations
  add shards bigint not null default 1, -- how many lanes it should have
  add paused bigint not null default 0,
  add formerly text, -- its name before a rename, while relays may still use that
  add inherited text, -- the cursors of the lanes that it had before its shards were changed, as JSON
  add replays bigint not null default 0, -- the highest number that a replay has had
  add cleared bigint not null default 0; -- dead letters that were replayed or purged

update outpour.destinations set
  replays = (select coalesce(max(p.replays), 0) from outpour.parked p join outpour.lanes l on l.id = p.lane where destination = name),
  cleared = (select sum(dead) from outpour.lanes where destination = name)
    - (select count(*) from outpour.parked p join outpour.lanes l on l.id = p.lane where destination = name and state = 'dead');

alter table outpour.parked add holds bigint not null default 0; -- 1 for a dead letter that its key waits for
create index parked_by_seq on outpour.parked (seq);
create index parked_dead_by_lane on outpour.parked (lane, holds, key_hash) where state = 'dead';

-- The relays that are running, and commands that need a lane for a moment.
create table outpour.members (
  id bigint primary key,
  alive_until bigint not null,
  offer text not null -- the destinations that it can run, as JSON
) with (fillfactor = 20);

-- Filters that destinations had. One may have judged the numbers below high, and the next one those from low.
create table outpour.eras (
  destination text not null,
  revision bigint not null,
  low bigint not null,
  high bigint not null,
  wants text, -- null for the time before a destination that started at the head of the log
  primary key (destination, revision)
);

-- Dead letters that were purged while the log still has their event, which would otherwise look delivered.
create table outpour.purged (
  seq bigint not null,
  destination text not null,
  id uuid not null,
  primary key (seq, destination)
);

-- To shorten a table, vacuum takes a lock that makes producers and relays wait.
alter table outpour.events set (vacuum_truncate = false, toast.vacuum_truncate = false);
alter table outpour.parked set (vacuum_truncate = false, toast.vacuum_truncate = false);
alter table outpour.parked_keys set (vacuum_truncate = false);
alter table outpour.open_ranges set (vacuum_truncate = false);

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
revoke all on function outpour.renumber from public;

do $$ begin
  execute replace(replace(pg_get_functiondef('outpour.record'::regproc), 'xid xid8;', 'xid xid8; expected bigint;'),
    $old$new.seq := nextval('outpour.events_seq');$old$, $new$expected := -pg_sequence_last_value('outpour.events_next');
  new.seq := nextval('outpour.events_seq');
  if (expected between 1 and new.seq) is not true then new.seq := outpour.renumber(expected); end if;
  expected := setval('outpour.events_next', -(new.seq + 1));$new$);
end $$;

-- Roles that may run a relay still may.
do $$
declare
  relay text;
begin
  for relay in
    select distinct grantee::regrole::text from pg_class, aclexplode(relacl)
    where oid = 'outpour.lanes'::regclass and privilege_type = 'UPDATE' and grantee not in (0, relowner)
  loop
    execute 'grant select, insert, update, delete on outpour.members, outpour.eras, outpour.purged to ' || relay;
    execute 'grant update (needs) on outpour.meta to ' || relay;
    end loop;
end $$;

update outpour.meta set version = 2;
