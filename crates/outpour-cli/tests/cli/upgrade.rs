//! Tables that an earlier version made and filled.

use testkit::Receiver;

use crate::{on_each_database, shell::Shell};

/// Event 1 is a dead letter, 2 is parked with 3 behind it in the log, 4 was delivered, and 5 is unread.
const CONTENTS: &str = "
    insert into outpour.events (type, key, data) values ('t', 'a', '1'), ('t', 'b', '2'), ('t', 'b', '3'), ('t', 'c', '4'), ('t', 'c', '5');
    insert into outpour.destinations (name, wants) values ('d', '{\"types\": null, \"tenants\": null}');
    insert into outpour.lanes (id, destination, saved_at, mark, mark_id, dead) select 7, 'd', 0, seq, id, 3 from outpour.events where seq = 4;
    insert into outpour.open_ranges values (7, 3, 4);
    insert into outpour.parked (lane, position, key_hash, attempts, failed_at, reason, replays, epoch, seq, recorded_at, time, id, state, type, key, data)
      select 7, seq, KEY_B * (seq - 1), 1, 1, 'no', 2, 0, seq, 0, time, id, case seq when 1 then 'dead' else 'parked' end, type, key, data
      from outpour.events where seq <= 2;
    insert into outpour.parked_keys values (7, KEY_B, 1, 1, 1);";

/// The hash of the key `b`, which is stored and so must never change.
const KEY_B: i64 = 6294355645245719615;

async fn version_1_is_upgraded_whole_and_its_relay_role_keeps_working(shell: Shell) {
    let receiver = Receiver::accepting().await;
    shell.configure(&receiver.url, "");
    let all = shell.run("migrate --print").await.ok().stdout;
    let first = all.strip_suffix(&shell.run("migrate --print --from 1").await.ok().stdout).unwrap();
    let as_owner = shell.postgres.as_ref().map(|postgres| format!("set role {};", postgres.name)).unwrap_or_default();
    shell.sql(&[&as_owner, first, &CONTENTS.replace("KEY_B", &KEY_B.to_string())].concat()).await.unwrap();
    let mut as_relay = String::new();
    if let Some(postgres) = &shell.postgres {
        let role = format!("relay_{}", postgres.name);
        postgres.create_role(&role).await;
        let grants = format!(
            "{as_owner} grant usage on schema outpour to {role}; grant all on all tables in schema outpour to {role}"
        );
        postgres.execute(&grants).await;
        as_relay = format!("--database {}", postgres.url_for(&role));
    }

    shell.run("status").await.exits(1, "old version 1; run `outpour migrate`");
    shell.run("migrate").await.exits(0, "from version 1");
    assert_eq!(shell.number("select needs from outpour.meta").await, 1, "version 1 still works with them");
    assert_eq!(shell.run("trace --key c --json").await.ok().json()[1]["destinations"][0]["state"], "unknown");
    assert_eq!(shell.number("select cleared from outpour.destinations").await, 2);
    shell.run(&format!("dead replay --all --yes {as_relay}")).await.ok();
    shell.run(&format!("run --until-idle {as_relay}")).await.ok();
    let mut accepted = receiver.accepted();
    assert!(accepted.iter().position(|body| body == "2") < accepted.iter().position(|body| body == "3"));
    accepted.sort();
    assert_eq!(accepted, ["1", "2", "3", "5"]);
    assert!(receiver.requests().iter().any(|request| request.header("outpour-replay") == "3"));

    // A relay of version 1 would send all the same, so it loses its lease and is told to upgrade.
    shell.sql("update outpour.lanes set owner = 1, token = 1").await.unwrap();
    shell.run(&format!("pause d {as_relay}")).await.ok();
    assert_eq!(shell.number("select needs + (select token from outpour.lanes) from outpour.meta").await, 2);
}

on_each_database! {
    but_mysql:
    version_1_is_upgraded_whole_and_its_relay_role_keeps_working
}
