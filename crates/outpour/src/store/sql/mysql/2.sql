-- Outpour's tables for MySQL and MariaDB, which start at version 2. Times in bigint columns are microseconds since 1970.
-- Each statement commits by itself, so each may be run again. There are no triggers or functions, which need SUPER beside a
-- binary log, and no backslashes, whose meaning depends on sql_mode: in a pattern, < stands for one.

-- Where events are recorded. They wait here until a relay moves them to the log.
-- Columns are wider than their limits, so that a lax sql_mode can't cut a value to fit.
create table if not exists outpour_events (
  arrival bigint not null auto_increment primary key,
{event}
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- The log. Rows are appended by one relay at a time, with no gaps, and never updated.
create table if not exists outpour_log (
  seq bigint primary key,
  recorded_at bigint not null,
  time varchar(64) character set ascii not null,
  id char(36) character set ascii not null,
  type varchar(255) not null,
  `key` varchar(1024),
  tenant varchar(255),
  headers text,
  content_type varchar(255),
  data longtext,
  data_bytes longblob,
  size bigint as (coalesce(octet_length(data), octet_length(data_bytes), 0) + coalesce(octet_length(headers), 0)) stored
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- One row, which whoever appends to the log must change first.
create table if not exists outpour_log_head (
  id bigint primary key,
  seq bigint not null -- the number that was handed out last
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;
insert ignore into outpour_log_head (id, seq) values (1, 0);

create table if not exists outpour_destinations (
  name varchar(255) primary key,
  wants mediumtext not null, -- the filter, as JSON
  revision bigint not null default 0, -- raised by every command that a running relay must notice
  shards bigint not null default 1, -- how many lanes it should have
  paused bigint not null default 0,
  formerly text, -- its earlier names, which relays may still use, as JSON
  inherited longtext, -- the cursors of the lanes that it had before its shards were changed, as JSON
  replays bigint not null default 0, -- the highest number that a replay has had
  cleared bigint not null default 0 -- dead letters that were replayed or purged
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

create table if not exists outpour_lanes (
  id bigint primary key,
  destination varchar(255) not null,
  shard bigint not null default 0,
  owner bigint not null default 0,
  lease_until bigint not null default 0,
  token bigint not null default 0, -- changes with every claim and save
  saved_at bigint not null,
  mark bigint not null,
  mark_id char(36) character set ascii,
  epoch bigint not null default 0,
  delivered bigint not null default 0,
  dead bigint not null default 0,
  last_success bigint,
  down_since bigint,
  last_error mediumtext,
  unique (destination, shard)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- The numbers from low up to, but not including, high are below the lane's mark and not settled.
create table if not exists outpour_open_ranges (
  lane bigint not null,
  low bigint not null,
  high bigint not null,
  primary key (lane, low)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- Parked events, dead letters and replays, each with a copy of its event.
create table if not exists outpour_parked (
  lane bigint not null,
  position bigint not null,
  key_hash bigint not null,
  state varchar(6) not null, -- parked, dead or replay
  holds bigint not null default 0, -- 1 for a dead letter that its key waits for
  attempts bigint not null,
  first_failed_at bigint,
  failed_at bigint,
  counted bigint, -- microseconds towards giving up
  reason mediumtext,
  replays bigint not null default 0,
  epoch bigint not null,
  seq bigint not null,
  recorded_at bigint not null,
  time varchar(64) character set ascii not null,
  id char(36) character set ascii not null,
  type varchar(255) not null,
  `key` varchar(1024),
  tenant varchar(255),
  headers text,
  content_type varchar(255),
  data longtext,
  data_bytes longblob,
  size bigint as (coalesce(octet_length(data), octet_length(data_bytes), 0) + coalesce(octet_length(headers), 0)) stored,
  primary key (lane, position),
  index by_key (lane, state, key_hash, position),
  index by_state (lane, state, holds, position),
  index by_failure (state, failed_at, lane, position),
  index by_seq (seq),
  index by_id (id)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- One row for each key that has parked events.
create table if not exists outpour_parked_keys (
  lane bigint not null,
  key_hash bigint not null,
  failed_at bigint not null,
  not_before bigint not null,
  due bigint not null,
  primary key (lane, key_hash),
  index by_due (lane, due)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- The relays that are running, and commands that need a lane for a moment.
create table if not exists outpour_members (
  id bigint primary key,
  alive_until bigint not null,
  offer mediumtext not null -- the destinations that it can run, as JSON
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- Filters that destinations had. One may have judged the numbers below high, and the next one those from low.
create table if not exists outpour_eras (
  destination varchar(255) not null,
  revision bigint not null,
  low bigint not null,
  high bigint not null,
  wants mediumtext, -- null for the time before a destination that started at the head of the log
  primary key (destination, revision)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- Dead letters that were purged while the log still has their event, which would otherwise look delivered.
create table if not exists outpour_purged (
  seq bigint not null,
  destination varchar(255) not null,
  id char(36) character set ascii not null,
  primary key (seq, destination)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- The inbox: what each consumer has handled. Bytes, since as text the second key would be too long for an index.
create table if not exists outpour_inbox (
  consumer varbinary(255) not null,
  event_id char(36) character set ascii not null,
  seen_at bigint not null default (timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))),
  primary key (consumer, event_id),
  index by_age (seen_at)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

create table if not exists outpour_inbox_latest (
  consumer varbinary(255) not null,
  source varbinary(1024) not null,
  tenant varbinary(255) not null,
  `key` varbinary(1024) not null,
  sequence varbinary(255) not null,
  seen_at bigint not null default (timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))),
  primary key (consumer, source, tenant, `key`),
  index by_age (seen_at)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

-- Last, since its row says that all the rest is there.
create table if not exists outpour_meta (
  id bigint primary key, -- always 1
  version bigint not null,
  needs bigint not null, -- the lowest version that a relay must know to work with these tables
  source varchar(255) not null,
  forgotten_dead bigint not null default 0, -- how many dead letters the lanes that are gone ever had
  inbox_retention bigint not null default 2592000000000 -- 30 days
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;
insert ignore into outpour_meta (id, version, needs, source) values (1, 2, 2, concat('urn:uuid:', uuid()));
