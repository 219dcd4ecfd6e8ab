
-- The inbox: what each consumer has handled.
alter table outpour.meta add inbox_retention bigint not null default 2592000000000; -- 30 days

create table outpour.inbox (
  consumer text not null,
  event_id uuid not null,
  seen_at bigint not null default (date_part('epoch', clock_timestamp()) * 1e6)::bigint,
  primary key (consumer, event_id)
);
create index inbox_by_age on outpour.inbox (seen_at);

create table outpour.inbox_latest (
  consumer text not null,
  source text not null,
  tenant text not null,
  key text not null,
  sequence text collate "C" not null,
  seen_at bigint not null default (date_part('epoch', clock_timestamp()) * 1e6)::bigint,
  primary key (consumer, source, tenant, key)
);
create index inbox_latest_by_age on outpour.inbox_latest (seen_at);

-- A consumer's database may have no relay, so the calls themselves clear up: now and then, and far more than they add.
create function outpour.expire_inbox() returns void language plpgsql as $$
declare
  cutoff bigint := (date_part('epoch', clock_timestamp()) * 1e6)::bigint - (select inbox_retention from outpour.meta);
begin
  delete from outpour.inbox where ctid = any(array(
    select ctid from outpour.inbox where seen_at < cutoff order by seen_at limit 500 for update skip locked));
  delete from outpour.inbox_latest where ctid = any(array(
    select ctid from outpour.inbox_latest where seen_at < cutoff order by seen_at limit 500 for update skip locked));
exception when serialization_failure then
  null; -- Another call has just done it.
end $$;

create function outpour.first_time(consumer text, event_id uuid) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  -- Not "on conflict do nothing", which under repeatable read would abort the caller when two copies race.
  begin
    insert into outpour.inbox (consumer, event_id) values (first_time.consumer, first_time.event_id);
  exception when unique_violation then
    return false;
  end;
  if random() < 0.02 then perform outpour.expire_inbox(); end if;
  return true;
end $$;

-- Ids arrive in headers, as text.
create function outpour.first_time(consumer text, event_id text) returns boolean
language sql as $$ select outpour.first_time(consumer, event_id::uuid) $$;

create function outpour.is_newer(consumer text, key anycompatible, sequence text, source text default null, tenant text default null)
returns boolean language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
  if key is null or sequence is null then return true; end if;
  insert into outpour.inbox_latest as latest (consumer, source, tenant, key, sequence)
  values (is_newer.consumer, coalesce(is_newer.source, ''), coalesce(is_newer.tenant, ''), format('%s', is_newer.key), is_newer.sequence)
  on conflict on constraint inbox_latest_pkey do update set sequence = excluded.sequence, seen_at = excluded.seen_at
  where latest.sequence < excluded.sequence;
  if not found then return false; end if;
  if random() < 0.02 then perform outpour.expire_inbox(); end if;
  return true;
end $$;

revoke all on all functions in schema outpour from public;
