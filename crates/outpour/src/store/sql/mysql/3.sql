-- Version 3: the tables for scheduled events and idempotency keys. Relays read them, and nothing fills them on this database.

create table if not exists outpour_scheduled (
  number bigint not null auto_increment primary key, -- the order of recording
  due bigint not null,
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
  index by_due (due),
  index by_id (id)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

create table if not exists outpour_idempotency_keys (
  tenant varchar(255) not null, -- empty for none
  idempotency_key varchar(255) not null,
  id char(36) character set ascii not null,
  kept_from bigint not null, -- when its event was recorded or, if that is later, is due
  primary key (tenant, idempotency_key),
  index by_age (kept_from)
) engine = InnoDB row_format = dynamic character set utf8mb4 /*M! collate utf8mb4_nopad_bin */ /*!80017 collate utf8mb4_0900_bin */;

update outpour_meta set version = 3 where id = 1;
