//! What Outpour's tests and benchmarks share. None of it uses Outpour's own code.

mod broker;
mod checker;
mod cluster;
mod mysql;
mod pgbouncer;
mod postgres;
mod process;
mod proxy;
mod receiver;
mod server;

use std::{path::PathBuf, time::Duration};

pub use broker::Broker;
pub use checker::Checker;
pub use cluster::Cluster;
pub use mysql::{Mysql, MysqlServer};
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::{Process, Signal};
pub use proxy::Proxy;
pub use receiver::{Answer, Receiver, Request};
pub use server::free_ports;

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
    let waiting = Waiting::until(what);
    while !condition().await {
        waiting.pause().await;
    }
}

/// [`eventually`] as a loop, for futures that must be `Send`: the compiler can't prove that of an async closure.
struct Waiting<'a> {
    what: &'a str,
    started: tokio::time::Instant,
}

impl<'a> Waiting<'a> {
    fn until(what: &'a str) -> Self {
        Self { what, started: tokio::time::Instant::now() }
    }

    async fn pause(&self) {
        assert!(self.started.elapsed() < PATIENCE, "waited in vain until {}", self.what);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
