//! Statements that append to the log.

use async_trait::async_trait;
use uuid::Uuid;

use super::{
    dialect::{Dialect, Synced, Transaction},
    statement::{Statement, sql},
};
use crate::{
    Event, Result,
    store::{Append, Queued},
};

pub(super) async fn record(db: &dyn Dialect, events: &[Queued<'_>]) -> Result<Vec<Uuid>> {
    let events = || events.iter().map(|queued| queued.event);
    let keyed: Vec<_> = events().filter(|event| event.idempotency_key.is_some()).collect();
    let mut first_ids = Vec::new().into_iter();
    if keyed.is_empty() {
        db.write(insert(events()), Vec::new(), Synced::Now).await?;
    } else {
        first_ids = record_with_keys(db, insert(events()), &keyed).await?.into_iter();
    }
    Ok(events().map(|event| event.own_id().or_else(|| first_ids.next()).unwrap_or_default()).collect())
}

/// Returns the ids of the `keyed` events. They are read in the same transaction, so that no key can expire in between.
async fn record_with_keys(db: &dyn Dialect, insert: Statement, keyed: &[&Event]) -> Result<Vec<Uuid>> {
    let (own, mut transaction) = (db.schedule_sql(), db.begin().await?);
    if let Some(script) = own.be_impatient {
        transaction.script(script.into()).await?;
    }
    transaction.run(insert).await?;
    let first_ids = sql(own.first_ids).given("@tenant", keyed, |event| event.tenant.clone()).given(
        "@idempotency_key",
        keyed,
        |event| event.idempotency_key.clone(),
    );
    let first_ids = transaction.run(first_ids).await?.map(|cells| cells.required())?;
    transaction.commit().await.map(|()| first_ids)
}

pub(super) async fn begin(db: &dyn Dialect) -> Result<Box<dyn Append>> {
    Ok(Box::new(Appending { transaction: db.begin().await?, be_patient: db.schedule_sql().be_patient }))
}

fn insert<'a>(events: impl Iterator<Item = &'a Event>) -> Statement {
    let (events, texts): (Vec<_>, Vec<_>) = events.map(|event| (event, event.data_as_text())).unzip();
    let statement = if events.iter().all(|event| event.is_unconditional()) {
        sql("insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes)
             select @id, @time, @type, @key, @tenant, @headers, @content_type, @data, @data_bytes from {given}")
    } else {
        sql("insert into outpour.events (id, time, type, key, tenant, headers, content_type, data, data_bytes,
                                         deliver_at, idempotency_key)
             select @id, @time, @type, @key, @tenant, @headers, @content_type, @data, @data_bytes,
                    @deliver_at, @idempotency_key from {given}")
        .given("@deliver_at", &events, |event| event.deliver_at)
        .given("@idempotency_key", &events, |event| event.idempotency_key.clone())
    };
    statement
        .given("@id", &events, |event| event.own_id())
        .given("@time", &events, |event| event.time)
        .given("@type", &events, |event| event.event_type.clone())
        .given("@key", &events, |event| event.key.clone())
        .given("@tenant", &events, |event| event.tenant.clone())
        .given("@headers", &events, |event| event.headers_json())
        .given("@content_type", &events, |event| event.content_type.clone())
        .given("@data", &texts, |text| text.map(String::from))
        .given("@data_bytes", events.iter().zip(&texts), |(event, text)| event.data.clone().filter(|_| text.is_none()))
}

struct Appending {
    transaction: Box<dyn Transaction>,
    /// Still to be run, before the first idempotency key.
    be_patient: Option<&'static str>,
}

#[async_trait]
impl Append for Appending {
    async fn add(&mut self, events: Vec<Event>) -> Result<()> {
        if let Some(script) = self.be_patient.take_if(|_| events.iter().any(|event| event.idempotency_key.is_some())) {
            self.transaction.script(script.into()).await?;
        }
        if !events.is_empty() {
            self.transaction.run(insert(events.iter())).await?;
        }
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        self.transaction.commit().await
    }
}
