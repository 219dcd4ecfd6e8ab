-- Version 2: several relays, shards, and what operators need. A relay that knows only version 1 works with it until a
-- destination gets shards or another filter, or is paused or renamed.

-- How many lanes it should have.
alter table outpour_destinations add shards integer not null default 1;
alter table outpour_destinations add paused integer not null default 0;
-- Its earlier names, which relays may still use, as JSON.
alter table outpour_destinations add formerly text;
-- The cursors of the lanes that it had before its shards were changed, as JSON.
alter table outpour_destinations add inherited text;
-- The highest number that a replay has had.
alter table outpour_destinations add replays integer not null default 0;
-- Dead letters that were replayed or purged.
alter table outpour_destinations add cleared integer not null default 0;

update outpour_destinations set
  replays = (select coalesce(max(p.replays), 0) from outpour_parked p join outpour_lanes l on l.id = p.lane where destination = name),
  cleared = (select sum(dead) from outpour_lanes where destination = name)
    - (select count(*) from outpour_parked p join outpour_lanes l on l.id = p.lane where destination = name and state = 'dead');

-- 1 for a dead letter that its key waits for.
alter table outpour_parked add holds integer not null default 0;
create index outpour_parked_by_seq on outpour_parked (seq);
create index outpour_parked_dead_by_id on outpour_parked (id) where state = 'dead';
create index outpour_parked_dead_by_lane on outpour_parked (lane, holds, key_hash) where state = 'dead';

-- The relays that are running, and commands that need a lane for a moment. One is alive while it has its file locked.
create table outpour_members (
  id integer primary key,
  alive_until integer not null,
  offer text not null -- the destinations that it can run, as JSON
);

-- Filters that destinations had. One may have judged the numbers below high, and the next one those from low.
create table outpour_eras (
  destination text not null,
  revision integer not null,
  low integer not null,
  high integer not null,
  wants text, -- null for the time before a destination that started at the head of the log
  primary key (destination, revision)
);

-- Version 1 kept no record of what it passed over.
insert into outpour_eras (destination, revision, low, high) select destination, 0, 0, mark + 1 from outpour_lanes where mark > 0;

-- Dead letters that were purged while the log still has their event, which would otherwise look delivered.
create table outpour_purged (
  seq integer not null,
  destination text not null,
  id text not null collate nocase,
  primary key (seq, destination)
);

update outpour_meta set version = 2;
