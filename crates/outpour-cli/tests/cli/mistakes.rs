//! What people get wrong, and input past the limits: the error says what to do, and nothing is changed.

use testkit::{Mysql, Postgres, free_ports};

use crate::shell::Shell;

#[tokio::test]
async fn what_gets_into_a_file_of_events_by_hand_is_named() {
    let shell = Shell::new();
    for (file, advice) in [
        ("```json\n{\"type\": \"t\"}\n```".as_bytes(), "remove the Markdown fence"),
        (b"// exported\n{\"type\": \"t\"}", "JSON has no comments"),
        (b"{\n  \"type\": \"t\" # why\n}", "JSON has no comments"),
        (b"{\"type\": \"t\",}", "remove the trailing comma"),
        (b"{\"type\": \"t\",\r\n \"data\": [1,\r\n ]}", "remove the trailing comma"),
        (b"{\"type\": \"t\"},\n{\"type\": \"t\"}", "remove the commas between the records"),
        (b"{'type': 't'}", "JSON needs double quotes"),
        ("{\"type\": “t”}".as_bytes(), "replace the curly quotes"),
        ("{\"type\":\u{a0}\"t\"}".as_bytes(), "remove the invisible character U+00A0"),
        ("{\"type\": \"t\"}\n\u{feff}{\"type\": \"t\"}".as_bytes(), "remove the invisible character U+FEFF"),
        (b"{\0\"\0t\0", "UTF-16 with no byte-order mark"),
        (b"{\"type\": \"caf\xe9\"}", "save the file as UTF-8"),
        (b"\x1f\x8b\x08\0", "unpack it with gzip"),
    ] {
        shell.write("in", file);
        shell.run("publish in").await.exits(2, advice);
    }
    assert!(!shell.path("outpour.db").exists());
}

#[tokio::test]
async fn what_gets_into_a_config_by_hand_is_named() {
    let shell = Shell::new();
    for (config, advice) in [
        ("```toml\nlisten = 'off'\n```".as_bytes(), ":1: not valid TOML: remove the Markdown fence"),
        ("\nlisten\u{a0}= 'off'".as_bytes(), ":2: not valid TOML: remove the invisible character U+00A0"),
        ("listen = “off”".as_bytes(), "replace the curly quotes"),
        (b"listen = 'off'\rmigrate = true\r", "its lines end in CR alone"),
        (b"listen = off", "put text in quotes"),
        (b"listen: 'off'", "write a setting as name = value"),
        (br#"database = "C:\data\shop.db""#, "put a Windows path in single quotes"),
        (b"\n# caf\xe9", "line 2 is not UTF-8"),
        (b"database = '$DATABASE_URL'", "\"database\": a variable needs braces"),
        (b"token = '$TOKEN'", "\"token\": a variable needs braces"),
        (b"[[destinations]]\nurl = 'stdout'", "written as [destinations.NAME]"),
        (b"[sources]\ndatabase = 'a.db'", "written as [sources.NAME]"),
        (b"[destinations.d]\nurl = 'stdout'\nretention = '1d'", "it belongs at the top of the file"),
        (b"[destinations.d]\nurl = 'stdout'\ntypes = 'a.*, b.*'", "has a comma; write a list"),
    ] {
        shell.write("outpour.toml", config);
        shell.run("migrate").await.exits(2, advice);
    }
    assert_eq!(std::fs::read_dir(shell.path("")).unwrap().count(), 1, "no database was made");
}

#[tokio::test]
async fn a_wrong_argument_is_told_what_is_wanted() {
    let shell = Shell::new();
    shell.configure("stdout", "");
    for (arguments, code, advice) in [
        ("run --to dd", 2, "or a name from the config: d"),
        ("cancel 101", 2, "an event's id is a UUID"),
        ("trace --limit 0", 2, "1 or more"),
        ("dead purge --yes --reason ''", 2, "it is empty"),
        ("inbox retention '18446744073709551615s 1000ms'", 2, "must be a time with its unit"),
        ("status --database ''", 2, "address is empty"),
        ("migrate --database absent/x.db", 1, "check that its directory exists"),
    ] {
        shell.run(arguments).await.exits(code, advice);
    }
}

#[tokio::test]
async fn a_database_that_cannot_be_entered_says_what_to_check() {
    let (shell, postgres, mysql, [closed]) =
        (Shell::new(), Postgres::fresh().await, Mysql::fresh().await, free_ports());
    let mut cases = vec![
        (postgres.url().replace(&format!(":{}", Postgres::PASSWORD), ""), "or in PGPASSWORD"),
        (postgres.url() + "?sslmode=disable", "check the URL's user and sslmode"),
        (postgres.url() + " --grant absent", "create it first"),
        (format!("mysql://admin@127.0.0.1:{}/absent", mysql.port), "create it first"),
        (postgres.url() + "_absent", "create it first"),
    ];
    for (url, port, verifying) in
        [(postgres.url(), postgres.port, "sslmode=verify-full"), (mysql.url(), mysql.port, "ssl-mode=VERIFY_IDENTITY")]
    {
        cases.extend([
            (url.replace(&format!(":{port}/"), &format!(":{closed}/")), "check that the server is running"),
            (url.replace(Postgres::PASSWORD, "wrong"), "check the URL's user and password"),
            (format!("{url}?{verifying}"), "name the file of the server's CA"),
        ]);
    }
    for (url, advice) in cases {
        shell.run(&format!("migrate --database {url}")).await.exits(1, advice);
    }
}

/// Each of these has no end, so only a command that stops by itself passes. The shell's limits stop one that doesn't.
#[tokio::test]
async fn endless_input_is_refused_at_its_limit() {
    let shell = Shell::new();
    shell.write("big", "x".repeat(600 << 10));
    shell.write("token.toml", "token = '${file:/dev/zero}'");
    shell.write("twice.toml", "token = '${file:big}${file:big}'");
    shell.write("ca.toml", "[destinations.d]\nurl = 'https://localhost:1'\nca_file = '/dev/zero'");
    shell.write("deep.toml", format!("a = {}", "[".repeat(100_000)));
    for (script, cause) in [
        ("yes | $OUTPOUR publish", "standard input:1: expected a JSON object"),
        (
            r#"(echo '{"type": "t"}'; echo -n '{"data": "'; tr '\0' x < /dev/zero) | $OUTPOUR publish"#,
            "input:2: this record is over",
        ),
        ("$OUTPOUR publish /dev/zero", "expected a JSON object"),
        ("$OUTPOUR status --config /dev/zero", "over the limit of 1 MiB"),
        ("$OUTPOUR status --config token.toml", "/dev/zero: it is over the limit of 1 MiB"),
        ("$OUTPOUR status --config twice.toml", "filled in, it is over the limit of 1 MiB"),
        ("$OUTPOUR status --config ca.toml", "over the limit of 8 MiB"),
        ("$OUTPOUR status --config deep.toml", "nested too deeply"),
    ] {
        shell.script(&format!("ulimit -f 100000 -v 3000000; {script}")).await.exits(2, cause);
    }
}
