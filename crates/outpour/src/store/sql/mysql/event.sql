  recorded_at bigint not null default (timestampdiff(microsecond, '1970-01-01', utc_timestamp(6))),
  time varchar(64) default (concat(utc_timestamp(6), 'Z')),
  -- A UUIDv7: the milliseconds and random digits, with the version, the variant and the hyphens put in.
  id varchar(64) character set ascii not null default (lower(insert(insert(insert(insert(concat(
    lpad(hex(timestampdiff(microsecond, '1970-01-01', utc_timestamp(6)) div 1000), 12, '0'), left(hex(random_bytes(9)), 18)),
    19, 0, '-'), 16, 0, concat('-', hex(8 + ascii(random_bytes(1)) % 4))), 13, 0, '-7'), 9, 0, '-'))),
  type varchar(300),
  `key` varchar(1100),
  tenant varchar(300),
  headers mediumtext,
  content_type varchar(300),
  data longtext,
  data_bytes longblob,
  -- Set by a writer that has checked the JSON itself. The server can't follow deep nesting.
  json_checked boolean not null default false,
  size bigint as (coalesce(octet_length(data), octet_length(data_bytes), 0) + coalesce(octet_length(headers), 0)) stored,
  -- The server's error shows the constraint's name.
  constraint `outpour: "type" must be 1 to 255 bytes, no control characters` check (
    type is not null and octet_length(type) between 1 and 255 and type not regexp replace('[<x00-<x1f<x7f]', '<', char(92 using utf8mb4))),
  constraint `outpour: "content_type" must be 1 to 255 bytes, no control chars` check (
    octet_length(content_type) between 1 and 255 and content_type not regexp replace('[<x00-<x1f<x7f]', '<', char(92 using utf8mb4))),
  constraint `outpour: "key" is over the limit of 1024 bytes` check (octet_length(`key`) <= 1024),
  constraint `outpour: "tenant" is over the limit of 255 bytes` check (octet_length(tenant) <= 255),
  constraint `outpour: "id" must be a UUID, as text with hyphens` check (
    id like '________-____-____-____-____________' and coalesce(octet_length(unhex(replace(id, '-', ''))), 0) = 16
    and octet_length(replace(id, '-', '')) = 32),
  constraint `outpour: "time" must be like 2024-05-01T12:00:00Z, years 1-9998` check (case
    when time is null then true
    when time not regexp {time_pattern}
      then false
    else cast(substr(time, 9, 2) as signed) <= dayofmonth(last_day(concat(left(time, 8), '01'))) end = true),
  constraint `outpour: "data" and "data_bytes" can't both be set` check (data is null or data_bytes is null),
  constraint `outpour: "data" is over the limit of 16777216 bytes` check (
    coalesce(octet_length(data), octet_length(data_bytes), 0) <= 16777216),
  constraint `outpour: "data" is not valid JSON, or is nested too deeply` check (case
    when json_checked or (data is null and data_bytes is null) then true
    when lower(content_type) not regexp '^[^;]*[/+]json *(;|$)' then true
    /*M! when not json_valid(data_bytes) then false */
    else coalesce(json_valid(coalesce(data, convert(data_bytes using utf8mb4))), false) end = true),
  constraint `outpour: "headers" is over the limit of 16384 bytes` check (octet_length(headers) <= 16384),
  constraint `outpour: "headers" must be a JSON object of valid HTTP headers` check (case
    when headers is null or json_checked or octet_length(headers) > 16384 then true
    else json_valid(headers) and headers regexp replace(
      '^<s*[{](?:<s*"[-!#$%&<x27*+.^_`|~0-9A-Za-z]+"<s*:<s*"(?:[^"<<<x00-<x1f<x7f]++|<<["<</]|<<u(?!00[01]|007[fF]))*+"<s*,?)*+<s*[}]<s*$',
      '<', char(92 using utf8mb4)) end = true)
