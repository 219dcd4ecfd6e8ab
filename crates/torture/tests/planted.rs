//! The whole run, on the real binary, passes without a planted bug and finds each one that is planted.
//! It takes the `outpour` that testing the whole workspace builds.

use std::process::Command;

/// Returns the exit code, and the numbers of lost, phantom, out-of-order and duplicate events.
fn torture(arguments: &str) -> (i32, [u64; 4]) {
    let kept_logs = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_torture"));
    command.args("--database sqlite --seed 1 --events 500 --faults 0".split(' ')).args(arguments.split_whitespace());
    let output = command.env("TMPDIR", kept_logs.path()).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    println!("{report}{}", String::from_utf8_lossy(&output.stderr));
    let count = |kind| report.lines().find_map(|line| line.strip_prefix(kind)?.parse().ok()).expect("a report");
    (output.status.code().unwrap(), ["lost: ", "phantom: ", "out of order: ", "duplicate: "].map(count))
}

#[test]
fn a_run_without_a_bug_passes() {
    assert_eq!(torture(""), (0, [0; 4]));
}

#[test]
fn a_lost_event_is_found() {
    assert_eq!(torture("--plant lost --patience 5"), (1, [1, 0, 0, 0]));
}

#[test]
fn an_event_that_was_rolled_back_is_found() {
    let (code, [lost, phantom, ..]) = torture("--plant phantom");
    assert_eq!((code, lost, phantom), (1, 0, 1));
}

#[test]
fn an_unwanted_event_is_found() {
    assert_eq!(torture("--plant unwanted"), (1, [0, 1, 0, 0]));
}

#[test]
fn an_altered_payload_is_found() {
    assert_eq!(torture("--plant altered"), (1, [0, 1, 0, 0]));
}

#[test]
fn an_event_out_of_order_is_found() {
    assert_eq!(torture("--plant out-of-order"), (1, [0, 0, 1, 0]));
}

#[test]
fn a_duplicate_without_an_excuse_is_found() {
    assert_eq!(torture("--plant duplicate"), (1, [0, 0, 0, 1]));
}
