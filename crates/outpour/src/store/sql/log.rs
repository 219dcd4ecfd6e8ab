//! Statements on the log: appending, reading and retention.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use super::{
    dialect::{Dialect, Synced, Transaction},
    statement::{Cells, Statement, sql},
};
use crate::{
    Error, Event, Result,
    engine::{BASE_WEIGHT, Mark, Moment, Seq},
    store::{Append, Scan, Xid},
};

const TRIM_BATCH: usize = 2000;

/// The columns that [`event`] reads, and the weight that ends a query with a budget.
macro_rules! event_columns {
    () => {
        "id, time, type, key, tenant, headers, content_type, data, data_bytes,
         :base_weight + coalesce(octet_length(data), octet_length(data_bytes), 0) + coalesce(octet_length(headers), 0) as weight"
    };
}
pub(super) use event_columns;

/// Completes a query that ends in `event_columns!`.
pub(super) fn up_to(query: Statement, weight: usize) -> Statement {
    query.bind(":base_weight", BASE_WEIGHT).budget(weight)
}

/// A `limit` that can't cut a read short before its weight does.
pub(super) fn rows_in(weight: usize) -> usize {
    weight.div_ceil(BASE_WEIGHT)
}

/// The triggers refuse bad rows. One that slipped past them must not stop the reader, so this is lenient.
pub(super) fn event(cells: &mut Cells) -> Event {
    Event {
        id: cells.optional().unwrap_or_default(),
        time: cells.optional().unwrap_or_default(),
        event_type: cells.optional().unwrap_or_default(),
        key: cells.optional(),
        tenant: cells.optional(),
        headers: cells.optional::<String>().and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default(),
        content_type: cells.optional(),
        data: cells.optional::<Bytes>().or(cells.optional()),
    }
}

pub(super) fn mark(cells: &mut Cells) -> Mark {
    Mark { seq: cells.optional().unwrap_or_default(), id: cells.optional() }
}

pub(super) fn range(cells: &mut Cells) -> Result<Range<Seq>> {
    Ok(cells.required()?..cells.required()?)
}

pub(super) fn insert<'a>(events: impl Iterator<Item = &'a Event>) -> Statement {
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

pub(super) struct Appending(pub Box<dyn Transaction>);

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

pub(super) async fn scan(db: &dyn Dialect, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
    let snapshot = sql("select (select id from outpour.events where seq = :mark), {running}").bind(":mark", mark);
    let rows = sql(concat!(
        "select seq, ",
        event_columns!(),
        " from outpour.events
         where seq >= @low and seq < @high order by seq limit :rows"
    ))
    .given("@low", ranges, |range| range.start)
    .given("@high", ranges, |range| range.end)
    .bind(":rows", rows_in(weight));
    let [snapshot, rows] = db.read_all([snapshot, up_to(rows, weight)]).await?;

    let mut snapshot = snapshot.first();
    let mark_id = snapshot.optional();
    let running = snapshot.required::<String>()?.split(',').filter_map(|xid| xid.parse().ok().map(Xid)).collect();
    let (cut, events) = (rows.cut, rows.map(|cells| Ok((cells.required()?, event(cells))))?);
    if !events.is_sorted_by_key(|(seq, _)| *seq) {
        return Err(Error::database("the log came back out of order"));
    }
    Ok(Scan { events, cut, mark_id, running })
}

pub(super) async fn missing_below(db: &dyn Dialect, mark: Seq) -> Result<Vec<Range<Seq>>> {
    let query = sql("select low, seq
                     from (select coalesce(lag(seq) over (order by seq), 0) + 1 as low, seq
                           from outpour.events where seq <= :mark) steps
                     where low < seq");
    db.query(query.bind(":mark", mark)).await?.map(range)
}

pub(super) async fn trim(db: &dyn Dialect, after: Seq, cutoff: Moment) -> Result<Option<Seq>> {
    // Looking first keeps an idle relay from taking SQLite's write lock.
    let last_old = sql("select max(seq)
                        from (select seq, recorded_at from outpour.events
                              where seq > :after and seq < (select min(mark) from outpour.lanes)
                              order by seq limit :batch) batch
                        where {recorded_at} < :cutoff");
    let last_old = last_old.bind(":after", after).bind(":batch", TRIM_BATCH).bind(":cutoff", cutoff);
    let Some(through) = db.query(last_old).await?.first().optional::<Seq>() else { return Ok(None) };

    // One snapshot for rows and cursors: a row that committed late is either not seen, or seen to be open.
    let delete = sql("delete from outpour.events
                      where seq > :after and seq <= :through and {recorded_at} < :cutoff
                        and seq < (select min(mark) from outpour.lanes)
                        and not exists (
                          select 1 from outpour.lanes l
                          where seq < (select high from outpour.open_ranges
                                       where lane = l.id and low <= seq order by low desc limit 1))");
    let delete = delete.bind(":after", after).bind(":through", through).bind(":cutoff", cutoff);
    db.write(delete, Vec::new(), Synced::Later).await?;
    Ok(Some(through))
}
