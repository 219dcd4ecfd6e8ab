//! Statements on the log: reading and retention.

use std::{ops::Range, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use uuid::Uuid;

use super::{
    Sql, append,
    dialect::{Reach, Synced},
    forecast::Guess,
    statement::{Cells, Statement, sql},
};
use crate::{
    Error, Event, Result,
    engine::{self, BASE_WEIGHT, Mark, Moment, Seq},
    store::{Append, Log, Queued, Scan, Xid, log::largest_payload},
};

const TRIM_BATCH: usize = 2000;

/// The columns that [`event`] reads, and the weight that ends a query with a budget.
macro_rules! event_columns {
    () => {
        "id, time, type, key, tenant, headers, content_type,
         case when octet_length(data) <= :largest then data end as data,
         case when octet_length(data_bytes) <= :largest then data_bytes end as data_bytes,
         :base_weight + {size} as weight"
    };
}
pub(super) use event_columns;

/// Completes a query that ends in `event_columns!`.
pub(super) fn up_to(query: Statement, weight: usize) -> Statement {
    weighing(query, largest_payload(weight)).budget(weight)
}

fn weighing(query: Statement, largest: usize) -> Statement {
    query.bind(":base_weight", BASE_WEIGHT).bind(":largest", largest)
}

/// A `limit` that can't cut a read short before its weight does.
pub(super) fn rows_in(weight: usize) -> usize {
    weight.div_ceil(BASE_WEIGHT)
}

/// The triggers refuse bad rows. One that slipped past them must not stop the reader, so this is lenient.
///
/// `withheld` is set to about the size of the payload, if that was left out.
pub(super) fn event(store: &Sql, cells: &mut Cells, withheld: &mut Option<usize>) -> Event {
    let event = Event {
        id: cells.optional().unwrap_or_default(),
        time: cells.optional().unwrap_or_default(),
        event_type: cells.optional().unwrap_or_default(),
        key: cells.optional(),
        tenant: store.owner(cells.optional()),
        headers: cells.json().ok().flatten().unwrap_or_default(),
        content_type: cells.optional(),
        data: cells.optional::<Bytes>().or(cells.optional()),
        deliver_at: None,
        idempotency_key: None,
    };
    // Headers alone can't weigh as much as a payload that is withheld.
    *withheld = cells.optional().filter(|&weight| event.data.is_none() && weight > largest_payload(0)).or(*withheld);
    event
}

pub(super) fn mark(cells: &mut Cells) -> Mark {
    Mark { seq: cells.optional().unwrap_or_default(), id: cells.optional() }
}

pub(super) fn range(cells: &mut Cells) -> Result<Range<Seq>> {
    Ok(cells.required()?..cells.required()?)
}

impl Sql {
    async fn last_in_log(&self) -> Result<Mark> {
        Ok(mark(&mut self.db.query(sql("select seq, id from outpour.events order by seq desc limit 1")).await?.first()))
    }

    /// With a guess, any of the events may lack its payload, and then `withheld` is set.
    async fn scan_by(&self, guess: Option<Guess>, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
        let snapshot = sql("select (select id from outpour.events where seq = :mark), {running},
                                   (select cast(sum(revision) as bigint) from outpour.destinations),
                                   (select due from outpour.scheduled order by due limit 1)");
        let limit = guess.map_or(rows_in(weight), |guess| guess.rows);
        let rows = sql(concat!(
            "select seq, ",
            event_columns!(),
            " from outpour.events where seq >= @low and seq < @high order by seq limit :rows"
        ));
        let rows = rows.ranges(ranges).bind(":rows", limit);
        let rows = match guess {
            Some(guess) => weighing(rows, guess.largest).budget(weight).likely_within_budget(),
            None => up_to(rows, weight),
        };
        let [snapshot, mut rows] = self.db.read_all([snapshot.bind(":mark", mark), rows]).await?;

        let mut snapshot = snapshot.first();
        let mark_id = snapshot.optional();
        let running = snapshot.required::<String>()?.split(',').filter_map(|xid| xid.parse().ok().map(Xid)).collect();
        // The limit is for each range, so those after a full one don't count.
        let (cut, mut withheld) = (rows.cut || rows.rows.len() >= limit, None);
        rows.rows.truncate(limit);
        let events = rows.map(|cells| Ok((cells.required()?, Arc::new(event(self, cells, &mut withheld)))))?;
        if !events.is_sorted_by_key(|(seq, _)| *seq) {
            return Err(Error::database("the log came back out of order"));
        }
        let (revision, next_due) = (snapshot.optional().unwrap_or(0), snapshot.optional());
        Ok(Scan { events, cut, withheld, mark_id, running, revision, next_due })
    }
}

#[async_trait]
impl Log for Sql {
    async fn now(&self) -> Result<Moment> {
        self.db.query(sql("select {now}")).await?.first().required()
    }

    async fn record(&self, events: &[Queued<'_>]) -> Result<Vec<Uuid>> {
        append::record(&*self.db, events).await
    }

    async fn append(&self) -> Result<Box<dyn Append>> {
        append::begin(&*self.db).await
    }

    async fn scan(&self, mark: Seq, ranges: &[Range<Seq>], weight: usize) -> Result<Scan> {
        if let Some(last) = ranges.last() {
            let below = last.end.min(Seq(last.start.0.saturating_add_unsigned(rows_in(weight) as u64)));
            self.db.unstage(Reach::Read { below, weight }).await?;
        }
        let guess = self.forecast.guess(weight);
        let mut scan = self.scan_by(guess, mark, ranges, weight).await?;
        if guess.is_some() && scan.withheld.is_some() {
            scan = self.scan_by(None, mark, ranges, weight).await?;
        }
        match scan.withheld {
            Some(_) => self.forecast.forget(),
            None => self.forecast.learn(scan.events.iter().map(|(_, event)| engine::weight(event))),
        }
        Ok(scan)
    }

    async fn horizon(&self) -> Result<Xid> {
        self.db.query(sql("select {new_xid}")).await?.first().required()
    }

    async fn head(&self) -> Result<Mark> {
        self.db.unstage(Reach::All).await?;
        self.last_in_log().await
    }

    async fn recorded(&self) -> Result<Seq> {
        Ok(Seq(self.last_in_log().await?.seq.0 + self.db.staged().await?))
    }

    async fn missing_below(&self, mark: Seq) -> Result<Vec<Range<Seq>>> {
        let query = sql("select low, seq
                         from (select coalesce(lag(seq) over (order by seq), 0) + 1 as low, seq
                               from outpour.events where seq <= :mark) steps
                         where low < seq");
        self.db.query(query.bind(":mark", mark)).await?.map(range)
    }

    async fn trim(&self, after: Seq, cutoff: Moment) -> Result<Option<Seq>> {
        // Looking first keeps an idle relay from taking SQLite's write lock.
        let last_old = sql("select max(seq)
                            from (select seq, recorded_at from outpour.events
                                  where seq > :after and seq < (select min(mark) from outpour.lanes)
                                  order by seq limit :batch) batch
                            where {recorded_at} < :cutoff");
        let last_old = last_old.bind(":after", after).bind(":batch", TRIM_BATCH).bind(":cutoff", cutoff);
        let Some(through) = self.db.query(last_old).await?.first().optional::<Seq>() else { return Ok(None) };

        if after == Seq(0) {
            let purged = sql("delete from outpour.purged where seq < (select min(seq) from outpour.events)");
            self.db.write(purged, Vec::new(), Synced::Later).await?;
        }
        // One snapshot for rows and cursors: a row that committed late is either not seen, or seen to be open.
        macro_rules! needless {
            () => {
                " from outpour.events
                  where seq > :after and seq <= :through and {recorded_at} < :cutoff
                    and seq < (select min(mark) from outpour.lanes)
                    and not exists (
                      select 1 from outpour.lanes l
                      where seq < (select high from outpour.open_ranges
                                   where lane = l.id and low <= seq order by low desc limit 1))"
            };
        }
        // There, only a plain `select` has a snapshot.
        let delete = sql(concat!("delete", needless!())).on_mysql(concat!(
            "select json_arrayagg(seq) into @needless",
            needless!(),
            "; delete gone from json_table(@needless, '$[*]' columns (needless bigint path '$')) picked
               straight_join outpour.events gone force index (primary) on seq = needless"
        ));
        let delete = delete.bind(":after", after).bind(":through", through).bind(":cutoff", cutoff);
        self.db.write(delete, Vec::new(), Synced::Later).await?;
        Ok(Some(through))
    }
}
