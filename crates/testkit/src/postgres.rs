//! A database of its own for each test, on the shared private server.

use tokio_postgres::{Client, NoTls, types::FromSqlOwned};
use uuid::Uuid;

/// It belongs to a role that has no other rights, and can only log in over TLS with a password.
pub struct Postgres {
    /// Of the database, and of its owner.
    pub name: String,
    pub port: u16,
}

impl Postgres {
    pub const PASSWORD: &str = "pg-password-4711";

    pub async fn fresh() -> Self {
        let port = crate::setting("OUTPOUR_TEST_POSTGRES_PORT").parse().unwrap();
        let name = format!("test_{}", Uuid::now_v7().simple());
        let server = Self { name: "postgres".into(), port };
        server.create_role(&name).await;
        server.execute(&format!("create database {name} owner {name} strategy file_copy")).await;
        Self { name, port }
    }

    pub async fn create_role(&self, role: &str) {
        let role = role.replace('"', "\"\"");
        self.execute(&format!("create role \"{role}\" login password '{}'", Self::PASSWORD)).await;
    }

    pub fn url(&self) -> String {
        self.url_for(&self.name)
    }

    pub fn url_for(&self, role: &str) -> String {
        format!("postgres://{role}:{}@127.0.0.1:{}/{}", Self::PASSWORD, self.port, self.name)
    }

    /// As the superuser.
    pub async fn connect(&self) -> Client {
        let config = format!("host=127.0.0.1 user=postgres port={} dbname={}", self.port, self.name);
        let (client, connection) = tokio_postgres::connect(&config, NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    }

    pub async fn execute(&self, script: &str) {
        self.connect().await.batch_execute(script).await.unwrap();
    }

    pub async fn scalar<T: FromSqlOwned>(&self, query: &str) -> T {
        self.connect().await.query_one(query, &[]).await.unwrap().get(0)
    }
}
