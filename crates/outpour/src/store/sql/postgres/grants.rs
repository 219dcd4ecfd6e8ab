//! The rights that an application and a relay need.

use crate::{Access, store::sql::Sql};

const EMIT: &str = "grant usage on schema outpour to {role};
grant execute on all functions in schema outpour to {role};
revoke execute on function outpour.record, outpour.claim_key, outpour.expire_inbox, outpour.renumber from {role};
grant insert (id, time, type, key, tenant, headers, content_type, data, data_bytes, deliver_at, idempotency_key),
  select (id) on outpour.events to {role};
grant select (version, needs) on outpour.meta to {role};
";

const RELAY: &str = "grant select, update (needs, forgotten_dead, inbox_retention) on outpour.meta to {role};
grant select, delete on outpour.events, outpour.inbox, outpour.inbox_latest, outpour.idempotency_keys to {role};
grant select, update (due), delete on outpour.scheduled to {role};
grant select, insert, update, delete
  on outpour.destinations, outpour.lanes, outpour.open_ranges, outpour.parked, outpour.parked_keys,
     outpour.members, outpour.eras, outpour.purged to {role};
";

pub(crate) fn grant_script(store: &Sql, role: &str, access: Access) -> String {
    let script = [EMIT, if access == Access::Relay { RELAY } else { "" }].concat();
    store.in_schema(&script).replace("{role}", &format!("\"{}\"", role.replace('"', "\"\"")))
}
