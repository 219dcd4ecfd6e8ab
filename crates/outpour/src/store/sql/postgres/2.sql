-- Version 2: several relays, shards, and what operators need. A relay that knows only version 1 works with it until a
-- destination gets shards or another filter, or is paused or renamed.

-- It has no key, so beside a publication for all tables it could not be updated.
alter table outpour.meta replica identity full;

alter table outpour.destinations
  add shards bigint not null default 1, -- how many lanes it should have
  add paused bigint not null default 0,
  add formerly text, -- its earlier names, which relays may still use, as JSON
  add inherited text, -- the cursors of the lanes that it had before its shards were changed, as JSON
  add replays bigint not null default 0, -- the highest number that a replay has had
  add cleared bigint not null default 0; -- dead letters that were replayed or purged

update outpour.destinations set
  replays = (select coalesce(max(p.replays), 0) from outpour.parked p join outpour.lanes l on l.id = p.lane where destination = name),
  cleared = (select sum(dead) from outpour.lanes where destination = name)
    - (select count(*) from outpour.parked p join outpour.lanes l on l.id = p.lane where destination = name and state = 'dead');

alter table outpour.parked add holds bigint not null default 0; -- 1 for a dead letter that its key waits for
create index parked_by_seq on outpour.parked (seq);
create index parked_dead_by_id on outpour.parked (id) where state = 'dead';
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

-- Version 1 kept no record of what it passed over.
insert into outpour.eras (destination, revision, low, high) select destination, 0, 0, mark + 1 from outpour.lanes where mark > 0;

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
