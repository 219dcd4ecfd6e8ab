//! The rights that an application and a relay need.

use crate::Access;

const EMIT: [(&str, &str); 7] = [
    ("insert (id, time, type, `key`, tenant, headers, content_type, data, data_bytes, json_checked)", "events"),
    (
        "insert (id, time, type, `key`, tenant, headers, content_type, data, data_bytes, json_checked, deliver_at, due)",
        "scheduled",
    ),
    ("select (number, id), delete", "scheduled"),
    ("select, insert, update (kept_from)", "idempotency_keys"),
    ("select", "meta"),
    (CHANGE, "inbox"),
    (CHANGE, "inbox_latest"),
];
const RELAY: [(&str, &str); 14] = [
    ("update (needs, forgotten_dead, inbox_retention)", "meta"),
    ("select, delete", "events"),
    ("select, insert, delete", "log"),
    ("select, update", "log_head"),
    (CHANGE, "destinations"),
    (CHANGE, "lanes"),
    (CHANGE, "open_ranges"),
    (CHANGE, "parked"),
    (CHANGE, "parked_keys"),
    (CHANGE, "members"),
    (CHANGE, "eras"),
    (CHANGE, "purged"),
    (CHANGE, "scheduled"),
    (CHANGE, "idempotency_keys"),
];
const CHANGE: &str = "select, insert, update, delete";

/// `account` is a role, a user, or `user@host`.
pub(crate) fn grant_script(account: &str, access: Access) -> String {
    let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
    let account = match account.rsplit_once('@') {
        Some((user, host)) => format!("{}@{}", quoted(user), quoted(host)),
        None => quoted(account),
    };
    let grants = EMIT.iter().chain(RELAY.iter().filter(|_| access == Access::Relay));
    grants.map(|(rights, table)| format!("grant {rights} on outpour_{table} to {account};\n")).collect()
}
