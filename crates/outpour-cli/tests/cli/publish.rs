//! `outpour publish`, and the files that it reads.

use serde_json::{Value, json};
use testkit::Receiver;

use crate::shell::{Shell, TICKETS};

fn essence(events: &[Value]) -> Vec<Value> {
    events.iter().map(|event| json!([event["type"], event["key"], event["data"]])).collect()
}

#[tokio::test]
async fn the_example_goes_to_stdout_in_order_with_no_server() {
    let shell = Shell::new();
    for _ in 0..2 {
        let output = shell.run(&format!("publish {TICKETS} --to stdout")).await.ok();
        let file = std::fs::read_to_string(TICKETS).unwrap();
        let data = |line: &str| line.split_once("\"data\":").unwrap().1.trim().to_owned();
        assert!(output.stdout.lines().map(data).eq(file.lines().map(data)));
        assert!(output.stderr.starts_with("recorded 7 events in outpour.db, delivered 7 to stdout"), "{output:?}");
        assert_eq!(output.stderr.lines().count(), 1);
    }
}

#[tokio::test]
async fn stdout_keeps_the_order_of_the_file_across_keys() {
    let (shell, mut random) = (Shell::new(), fastrand::Rng::with_seed(1));
    shell.publish((0..8000).map(|n| (random.usize(..30), n))).await;
    let printed = shell.run("run --to stdout --until-idle --json").await.exits(0, r#""delivered":8000"#).json_lines();
    assert!(printed.iter().map(|event| event["data"].as_u64().unwrap()).eq(0..8000));
}

#[tokio::test]
async fn files_as_people_save_them_give_the_same_events() {
    let (a, b) = (r#"{"type": "a", "key": 1, "data": {"é": [1]}}"#, r#"{"data": null, "type": "b"}"#);
    let utf16: Vec<u8> = format!("\u{feff}{a}\r\n{b}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("{a}\n{b}"),
        format!("\u{feff}{a}\r\n\r\n  {b}\r\n\r\n"),
        format!("{a}{b}").replace("\"key\": 1", "\"key\": 1.0"),
        format!("[\n  {a},\n  {b}\n]\n"),
        format!("{}\n{b}", a.replace(", ", ",\n  ")),
    ];
    let shell = Shell::new();
    for file in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        shell.write("in", file);
        let output = shell.script("cat in | $OUTPOUR publish --to stdout").await.ok();
        assert_eq!(essence(&output.json_lines()), [json!(["a", "1", {"é": [1]}]), json!(["b", null, null])]);
    }
    shell.run("publish --to stdout < /dev/null").await.exits(0, "recorded 0 events");
}

#[tokio::test]
async fn bare_payloads_get_their_type_and_key_from_flags() {
    let shell = Shell::new();
    shell.write("in", "{\"kind\": \"made\", \"order\": {\"id\": 12345678901234567890123}}\n{\"kind\": \"lost\", \"order\": {\"id\": null}}");
    let events = shell.run("publish in --type-from kind --key-from order.id --to stdout").await.ok().json_lines();
    assert_eq!(
        [&events[0]["type"], &events[0]["key"], &events[1]["data"]["kind"]],
        ["made", "12345678901234567890123", "lost"]
    );
    assert!(events[1]["key"].is_null());
    shell.run("publish in --type t --key-from order.ID").await.exits(2, "in:1: \"order.ID\" is missing");
    shell.run("publish in").await.exits(2, "--type-from");
}

#[tokio::test]
async fn a_path_goes_through_arrays_and_takes_the_last_of_a_repeated_name() {
    let shell = Shell::new();
    shell.write("in", r#"{"k": 1, "items": [0, {"0": "first", "\u0030": "last"}, 2], "k": 2}"#);
    let event = shell.run("publish in --type-from items.1.0 --key-from k --to stdout").await.ok().json();
    assert_eq!([&event["type"], &event["key"]], ["last", "2"]);
    for path in ["items.3", "items.x", "k.0"] {
        shell.run(&format!("publish in --type-from {path}")).await.exits(2, "is missing");
    }
}

#[tokio::test]
async fn looking_for_a_field_takes_no_memory_for_the_others() {
    const BYTES: usize = 6 << 20;
    const THEN_PEAK_KIB: &str = "python3 -c 'import resource, subprocess, sys; code = subprocess.call(sys.argv[1:]); \
                                 print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(code)'";
    let shell = Shell::new();
    let peak = async |items: String| {
        shell.write("in", format!(r#"{{"items": {items}}}"#));
        let publish = format!("{THEN_PEAK_KIB} $OUTPOUR publish in --type-from items.99999999");
        shell.script(&publish).await.exits(2, "is missing").stdout.trim().parse::<usize>().unwrap() << 10
    };
    let of_one = peak(format!("\"{}\"", "x".repeat(BYTES))).await;
    for many in [format!("[{}0]", "0,".repeat(BYTES / 2)), format!(r#"{{{}"":0}}"#, r#""":0,"#.repeat(BYTES / 5))] {
        let of_many = peak(many).await;
        assert!(of_many < of_one + 2 * BYTES, "{of_many} bytes, against {of_one}");
    }
}

#[tokio::test]
async fn a_bad_record_is_named_by_its_line_and_nothing_is_recorded() {
    let with = |fields: &str| format!("{{\"type\": \"t\", {fields}}}").into_bytes();
    let text = |bytes: usize| format!("\"{}\"", "x".repeat(bytes));
    let shell = Shell::new();
    for (record, cause) in [
        (b"{\"type\": \"t\", \"data\": {".to_vec(), "not valid JSON"),
        (b"{\"type\": \"caf\xe9\"}".to_vec(), "not valid JSON"),
        (b"type,key".to_vec(), "expected a JSON object"),
        (b"{\"key\": 1}".to_vec(), "\"type\" is missing"),
        (b"{\"type\": \"a\\nb\"}".to_vec(), "\"type\" must not be empty or have control characters"),
        (with("\"type\": \"u\""), "\"type\" is given twice"),
        (with("\"kye\": 1"), "unknown field \"kye\""),
        (with("\"key\": [1]"), "\"key\" must be text or a number"),
        (with("\"id\": 7"), "\"id\" must be a UUID"),
        (with("\"time\": \"2024-01-02 03:04\""), "\"time\" must be a time with its offset"),
        (with(r#""headers": {"a":null,"b":"","c":5}"#), "\"headers\" must be an object with text values"),
        (with(r#""headers": {"a b": "c"}"#), "not a valid header name"),
        (
            with(&format!("\"headers\": {{\"a\": {}}}", text(16 << 10))),
            "\"headers\" is 16392 bytes; the limit is 16384",
        ),
        (with(&format!("\"key\": {}", text(1025))), "\"key\" is 1025 bytes; the limit is 1024"),
        (with(&format!("\"tenant\": {}", text(256))), "\"tenant\" is 256 bytes"),
        (with(&format!("\"data\": {}", text(16 << 20))), "\"data\" is 16777218 bytes"),
        (with(&format!("\"data\": {}", text(33 << 20))), "over 32 MiB"),
        (with(&format!("\"data\": {}{}", "[".repeat(100_000), "]".repeat(100_000))), "nested more than 1000"),
    ] {
        shell.write("in", [b"{\"type\":\n\"good\"}\n\n", &record[..], b"\n{\"type\": \"good\"}\n"].concat());
        let output = shell.run("publish in --to stdout").await.exits(2, cause);
        assert!(output.stderr.starts_with("error: in:4: ") && output.stderr.lines().count() == 1, "{output:?}");
        assert!(output.stdout.is_empty() && !shell.path("outpour.db").exists());
    }
    shell.write("in", "[{\"type\": \"t\"},\n{\"type\": \"t\"}");
    shell.run("publish in").await.exits(2, "in:2: the array has no closing ]");
    shell.run("publish absent.jsonl").await.exits(2, "absent.jsonl: No such file");
}

#[tokio::test]
async fn a_new_url_starts_with_the_file_and_takes_no_events_from_another() {
    let (shell, refusing, accepting) = (Shell::new(), Receiver::answering(|_| 503).await, Receiver::accepting().await);
    let stalled = shell
        .run(&format!("publish {TICKETS} --to {} --wait 1s", refusing.url))
        .await
        .exits(3, "nothing was delivered for 1s");
    assert!(stalled.stderr.contains("safe") && stalled.stderr.contains("outpour run --until-idle"), "{stalled:?}");

    shell.write("in", r#"{"type": "t", "data": 1}"#);
    let report = shell.run(&format!("publish in --json --to {}", accepting.url)).await.ok().json();
    assert_eq!(
        (accepting.accepted(), &report["recorded"], &report["delivered"]),
        (vec!["1".to_owned()], &json!(1), &json!(1))
    );
    let status = shell.run("status --json").await.exits(0, "outpour forget 127.0.0.1-").json();
    let mut pending: Vec<_> =
        status["destinations"].as_array().unwrap().iter().map(|d| d["pending"].as_u64().unwrap()).collect();
    pending.sort();
    assert_eq!(pending, [0, 8]);
}

#[tokio::test]
async fn a_closed_pipe_ends_the_command_and_loses_nothing() {
    let shell = Shell::new();
    shell.publish((0..5000).map(|n| (n, n))).await;
    shell.script("$OUTPOUR run --to stdout | head -n 1").await.exits(3, "standard output was closed");
    assert!(shell.status().await["pending"].as_u64().unwrap() > 3000);
}

#[tokio::test]
async fn a_terminal_gets_a_progress_bar() {
    let (shell, receiver) = (Shell::new(), Receiver::accepting().await);
    let on_a_terminal =
        format!("TERM=xterm script -qec \"$OUTPOUR publish {TICKETS} --to {}\" /dev/null", receiver.url);
    let screen = shell.script(&on_a_terminal).await.ok().stdout;
    assert!(
        screen.contains("delivering") && screen.contains("/7") && screen.contains("recorded 7 events"),
        "{screen:?}"
    );
}
