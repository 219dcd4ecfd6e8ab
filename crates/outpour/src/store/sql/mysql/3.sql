-- Version 3: scheduled events and idempotency keys. Producers write to these tables themselves, so others pay nothing.

-- Events that wait for their time. A relay moves them to outpour_events, and deleting one cancels it.
create table if not exists outpour_scheduled (
  number bigint not null auto_increment primary key, -- the order of recording
  deliver_at varchar(64), -- only for an INSERT to name, in place of due
  due bigint default (case
    when deliver_at is null or deliver_at not regexp {time_pattern} then null
    when cast(substr(deliver_at, 9, 2) as signed) <= dayofmonth(last_day(concat(left(deliver_at, 8), '01'))) then
      timestampdiff(microsecond, '1970-01-01', cast(left(regexp_substr(deliver_at, '^.{10}(.[0-9:.]+)?'), 26) as datetime(6)))
      - if(substr(deliver_at, 11) regexp '[-+]', if(substr(deliver_at, 11) like '%-%', -60000000, 60000000) * (
          60 * cast(substr(regexp_substr(substr(deliver_at, 11), '[-+].*'), 2, 2) as signed)
          + if(deliver_at regexp '[-+]..$', 0, cast(right(deliver_at, 2) as signed))), 0)
    end),
{event},
  constraint `outpour: "deliver_at" must be like 2024-05-01T12:00:00Z` check (due is not null),
  index by_due (due),
  index by_id (id)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

create table if not exists outpour_idempotency_keys (
  tenant varbinary(300) not null default '', -- empty for none
  idempotency_key varbinary(300) not null,
  id char(36) character set ascii not null,
  -- When its event was recorded or, if that is later, is due.
  kept_from bigint not null default (timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))),
  constraint `outpour: "idempotency_key" must be 1-255 bytes, no control chars` check (
    octet_length(idempotency_key) between 1 and 255 and hex(idempotency_key) not regexp '^(..)*([01].|7F)'),
  primary key (tenant, idempotency_key),
  index by_age (kept_from)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

update outpour_meta set version = 3 where id = 1;
