//! What Outpour's tests and benchmarks share. None of it uses Outpour's own code.

mod broker;
mod checker;
mod postgres;
mod proxy;
mod receiver;

use std::{path::PathBuf, time::Duration};

pub use broker::Broker;
pub use checker::Checker;
pub use postgres::Postgres;
pub use proxy::Proxy;
pub use receiver::{Answer, Receiver, Request};

/// Long enough for a loaded machine. Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// A variable that `scripts/with-servers` sets.
pub fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run the tests with scripts/test"))
}

/// `ca.pem` has signed `localhost.pem`, which the servers use. `other-ca.pem` has signed nothing.
pub fn certificate(name: &str) -> PathBuf {
    PathBuf::from(setting("OUTPOUR_TEST_CERTIFICATES")).join(name)
}

/// Waits until `condition` holds, or fails the test.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let started = tokio::time::Instant::now();
    while !condition().await {
        assert!(started.elapsed() < PATIENCE, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
