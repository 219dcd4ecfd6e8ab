//! The `outpour` binary, used as people use it, on real databases and receivers.

mod api;
mod brokers;
mod capture;
mod config;
mod dashboard;
mod dead_letters;
mod delivery;
mod demo;
mod describe;
mod doctor;
mod emit;
mod failover;
mod formats;
mod languages;
mod logs;
mod manual;
mod metrics;
mod migrate;
mod mistakes;
mod mysql;
mod operating;
mod pooler;
mod postgres;
mod publish;
mod relays;
mod schedule;
mod server;
mod server_admin;
mod server_publish;
mod shell;
mod sources;
mod sqlite;
mod sqlite_faults;
mod upgrade;
mod webhook_options;
mod webhooks;

/// Runs each `async fn(Shell)` on SQLite, PostgreSQL and, unless the list starts with `but_mysql:`, MySQL.
macro_rules! on_each_database {
    ($($test:ident)*) => {
        crate::on_each_database!(but_mysql: $($test)*);
        mod on_mysql {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::shell::Shell::on_mysql().await).await;
            }
        )*}
    };
    (but_mysql: $($test:ident)*) => {
        mod on_sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::shell::Shell::new()).await;
            }
        )*}
        mod on_postgres {$(
            #[tokio::test]
            async fn $test() {
                super::$test(crate::shell::Shell::on_postgres().await).await;
            }
        )*}
    };
}
use on_each_database;
