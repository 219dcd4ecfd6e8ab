
-- The inbox: what each consumer has handled.
alter table outpour_meta add inbox_retention integer not null default 2592000000000; -- 30 days

create table outpour_inbox (
  consumer text not null,
  event_id text collate nocase not null,
  seen_at integer not null default (cast((julianday('now') - 2440587.5) * 86400000 + 0.5 as integer) * 1000),
  primary key (consumer, event_id)
);
create index outpour_inbox_by_age on outpour_inbox (seen_at);

create table outpour_inbox_latest (
  consumer text not null,
  source text not null,
  tenant text not null,
  key text not null,
  sequence text not null,
  seen_at integer not null default (cast((julianday('now') - 2440587.5) * 86400000 + 0.5 as integer) * 1000),
  primary key (consumer, source, tenant, key)
);
create index outpour_inbox_latest_by_age on outpour_inbox_latest (seen_at);

-- A consumer's database may have no relay, so each new entry clears up to ten old ones.
create trigger outpour_inbox_expire after insert on outpour_inbox
begin
  delete from outpour_inbox where rowid in (
    select rowid from outpour_inbox where seen_at < new.seen_at - (select inbox_retention from outpour_meta) limit 10);
end;

create trigger outpour_inbox_latest_expire after insert on outpour_inbox_latest
begin
  delete from outpour_inbox_latest where rowid in (
    select rowid from outpour_inbox_latest where seen_at < new.seen_at - (select inbox_retention from outpour_meta) limit 10);
end;
