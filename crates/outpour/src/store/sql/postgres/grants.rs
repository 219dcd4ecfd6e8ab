//! The rights that an application and a relay need.

use crate::Access;

pub(crate) fn grant_script(role: &str, access: Access) -> String {
    let role = format!("\"{}\"", role.replace('"', "\"\""));
    let mut script = format!(
        "grant usage on schema outpour to {role};
grant execute on all functions in schema outpour to {role};
revoke execute on function outpour.record from {role};
grant insert (id, time, type, key, tenant, headers, content_type, data, data_bytes), select (id) on outpour.events to {role};
grant select (version, needs) on outpour.meta to {role};
"
    );
    if access == Access::Relay {
        script += &format!(
            "grant select on outpour.meta to {role};
grant select, delete on outpour.events to {role};
grant select, insert, update, delete
  on outpour.destinations, outpour.lanes, outpour.open_ranges, outpour.parked, outpour.parked_keys to {role};
"
        );
    }
    script
}
