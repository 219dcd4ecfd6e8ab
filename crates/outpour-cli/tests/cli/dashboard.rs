//! Runs the tests in `tests/browser`, which use the dashboard in Chromium.

use tokio::process::Command;

use crate::shell::BINARY;

const PLAYWRIGHT: &str = "playwright-core@1.66.1";

#[tokio::test]
async fn the_dashboard_works_in_chromium() {
    let script = format!(
        "export NODE_PATH CHROMIUM && NODE_PATH=$(../../scripts/npm-packages {PLAYWRIGHT}) &&
        CHROMIUM=$(command -v chromium) && exec node --test --test-reporter=spec tests/browser/dashboard.test.mjs"
    );
    let mut command = Command::new("bash");
    command.args(["-c", &script]).current_dir(env!("CARGO_MANIFEST_DIR")).env("OUTPOUR", BINARY).kill_on_drop(true);
    let output = command.output().await.unwrap();
    let [said, complained] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "are node and chromium installed? scripts/test does that\n{said}{complained}");
}
