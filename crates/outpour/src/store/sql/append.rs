//! Statements that append to the log.

use async_trait::async_trait;

use super::{
    dialect::{Dialect, Synced, Transaction},
    statement::{Statement, sql},
};
use crate::{
    Event, Result,
    store::{Append, Queued},
};

pub(super) async fn record(db: &dyn Dialect, events: &[Queued<'_>]) -> Result<()> {
    db.write(insert(events.iter().map(|queued| queued.event)), Vec::new(), Synced::Now).await.map(drop)
}

pub(super) async fn begin(db: &dyn Dialect) -> Result<Box<dyn Append>> {
    Ok(Box::new(Appending(db.begin().await?)))
}

fn insert<'a>(events: impl Iterator<Item = &'a Event>) -> Statement {
    let (events, texts): (Vec<_>, Vec<_>) = events.map(|event| (event, event.data_as_text())).unzip();
    sql("insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
         select @id, @time, @type, @key, @tenant, @headers, @content_type, @data, @data_bytes from {given}")
    .given("@id", &events, |event| event.id)
    .given("@time", &events, |event| event.time)
    .given("@type", &events, |event| event.event_type.clone())
    .given("@key", &events, |event| event.key.clone())
    .given("@tenant", &events, |event| event.tenant.clone())
    .given("@headers", &events, |event| event.headers_json())
    .given("@content_type", &events, |event| event.content_type.clone())
    .given("@data", &texts, |text| text.map(String::from))
    .given("@data_bytes", events.iter().zip(&texts), |(event, text)| event.data.clone().filter(|_| text.is_none()))
}

struct Appending(Box<dyn Transaction>);

#[async_trait]
impl Append for Appending {
    async fn add(&mut self, events: Vec<Event>) -> Result<()> {
        if !events.is_empty() {
            self.0.run(insert(events.iter())).await?;
        }
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.0.commit().await
    }
}
