//! Statements that say how much a destination has yet to do, and where an event is.

use std::ops::Range;

use async_trait::async_trait;
use uuid::Uuid;

use super::{
    Sql, dead,
    dialect::Reach,
    log, parked,
    statement::{Cells, Statement, sql},
};
use crate::{
    Event, Result,
    admin::{DeadFilter, EventFilter},
    engine::{Cursor, Era, Itinerary, LaneId, Moment, Position, Seq},
    store::{Copied, CopyQuery, DeadChange, DeadPlace, DeadRow, Head, Inspection, Replay, RowTally, Tally, Way},
};

/// The condition that [`Sql::picking`] completes.
macro_rules! picks {
    () => {
        " (:id is null or id = :id) and (:key is null or key = :key) and (:tenant is null or tenant = :tenant)
          and (:type is null or type like :type escape '!') and :possible = 1 "
    };
}
pub(super) use picks;

/// Makes text stand for itself in `like … escape '!'`.
pub(super) fn literal(text: &str) -> String {
    text.replace('!', "!!").replace('%', "!%").replace('_', "!_")
}

impl Sql {
    pub(super) fn picking(&self, query: Statement, filter: &EventFilter) -> Statement {
        let is_another_tenants =
            self.tenant.as_deref().zip(filter.tenant.as_deref()).is_some_and(|(ours, it)| ours != it);
        query
            .bind(":id", filter.id)
            .bind(":key", filter.key.clone())
            .bind(":tenant", filter.tenant.clone().filter(|_| self.tenant.is_none()))
            .bind(":type", filter.event_type.as_deref().map(|pattern| literal(pattern).replace('*', "%")))
            .bind(":possible", !is_another_tenants)
    }

    pub(super) fn picking_in_time(&self, query: Statement, filter: &EventFilter) -> Statement {
        self.picking(query, filter)
            .bind(":since", filter.since.map(Moment::from))
            .bind(":until", filter.until.map(Moment::from))
    }

    /// Reads `seq, recorded_at, id, type, key, tenant`.
    pub(super) fn head_from(&self, cells: &mut Cells) -> Result<Head> {
        Ok(Head {
            seq: cells.required()?,
            recorded_at: cells.required()?,
            id: cells.optional().unwrap_or_default(),
            event_type: cells.optional().unwrap_or_default(),
            key: cells.optional(),
            tenant: self.owner(cells.optional()),
        })
    }
}

fn tally(cells: &mut Cells) -> Result<Tally> {
    Ok(Tally { count: cells.required()?, oldest: cells.optional() })
}

#[async_trait]
impl Inspection for Sql {
    async fn itinerary(&self, destination: &str) -> Result<Itinerary> {
        let queries = [
            "select mark, mark_id, epoch from outpour.lanes where destination = :name order by shard",
            "select shard, low, high from outpour.lanes join outpour.open_ranges on lane = id where destination = :name",
            "select inherited from outpour.destinations where name = :name",
            "select low, high, wants from outpour.eras where destination = :name order by revision",
        ];
        let [lanes, open, inherited, eras] =
            self.db.read_all(queries.map(|text| sql(text).bind(":name", destination.to_owned()))).await?;
        let mut lanes =
            lanes.map(|cells| Ok((Cursor { mark: log::mark(cells), ..Cursor::default() }, cells.required()?)))?;
        for (shard, range) in open.map(|cells| Ok((cells.required::<usize>()?, log::range(cells)?)))? {
            lanes.get_mut(shard).into_iter().for_each(|(cursor, _)| cursor.open.insert(range.clone()));
        }
        Ok(Itinerary {
            lanes,
            inherited: inherited.first().json()?.unwrap_or_default(),
            eras: eras
                .map(|cells| Ok(Era { low: cells.required()?, high: cells.required()?, filter: cells.json()? }))?,
        })
    }

    async fn is_idle(&self, lane: LaneId, through: Seq) -> Result<bool> {
        macro_rules! busy_if {
            ($in_log:literal) => {
                concat!(
                    "select case when exists (select 1 from outpour.parked where lane = :lane and state = 'parked')
                                   or exists (select 1 from outpour.parked where lane = :lane and state = 'replay') or ",
                    $in_log,
                    " then 1 else 0 end from outpour.lanes where id = :lane"
                )
            };
        }
        let busy = sql(busy_if!(
            "(select seq from outpour.events where seq > mark order by seq limit 1) <= :through
             or exists (select 1 from outpour.open_ranges
                        where lane = :lane and (select seq from outpour.events
                                                where seq >= low and seq < high order by seq limit 1) <= :through)"
        ))
        // That log has no gaps, and its planner no ranges that start from another table's row.
        // Staged events have no number yet, so they count only if `through` is the end.
        .on_mysql(busy_if!(
            "mark < least(:through, (select max(seq) from outpour.events))
             or exists (select 1 from outpour.open_ranges where lane = :lane and low <= :through)
             or :through = 9223372036854775807 and (select max(arrival) from outpour_events) is not null"
        ));
        Ok(self.db.query(busy.bind(":lane", lane).bind(":through", through)).await?.first().optional() == Some(false))
    }

    async fn tally_log(&self, after: Seq, limit: usize) -> Result<Vec<((String, Option<String>), Tally)>> {
        macro_rules! tally {
            ($rows:literal) => {
                concat!(
                    "select type, tenant, total, {recorded_at}
                     from (select type, tenant, count(*) as total, min(recorded_at) as recorded_at from (",
                    $rows,
                    ") unsettled group by type, tenant) tallies"
                )
            };
        }
        let query = sql(tally!("select type, tenant, recorded_at from outpour.events where seq > :after order by seq limit :limit"))
            .on_mysql(tally!(
                "(select type, tenant, recorded_at from outpour_log where seq > :after order by seq limit :limit)
                 union all (select type, tenant, recorded_at from outpour_events order by arrival limit :limit) limit :limit"
            ));
        let rows = self.db.query(query.bind(":after", after).bind(":limit", limit)).await?;
        rows.map(|cells| Ok(((cells.required()?, self.owner(cells.optional())), tally(cells)?)))
    }

    async fn tally_rows(&self, lane: LaneId, limit: usize, dead_limit: usize) -> Result<RowTally> {
        // Each order is that of the index for its state.
        let queries = [
            "select count(*), min(recorded_at), count(case when attempts > 0 then 1 end)
             from (select recorded_at, attempts from outpour.parked where lane = :lane and state = 'parked'
                   order by key_hash limit :limit) found",
            "select count(*), min(recorded_at)
             from (select recorded_at from outpour.parked where lane = :lane and state = 'replay' limit :limit) found",
            "select count(*)
             from (select 1 from outpour.parked where lane = :lane and state = 'dead' order by holds limit :limit) found",
        ];
        let [parked, replays, dead] = queries.map(|text| sql(text).bind(":lane", lane));
        let queries = [parked.bind(":limit", limit), replays.bind(":limit", limit), dead.bind(":limit", dead_limit)];
        let [parked, replays, dead] = self.db.read_all(queries).await?;
        let mut parked = parked.first();
        Ok(RowTally {
            parked: tally(&mut parked)?,
            retrying: parked.required()?,
            replays: tally(&mut replays.first())?,
            dead: dead.first().required()?,
        })
    }

    async fn row_below(&self, seq: Seq) -> Result<Option<(Seq, Moment)>> {
        if seq == Seq::END {
            self.db.unstage(Reach::All).await?;
        }
        let queries = [
            "select seq, {recorded_at} from outpour.events where seq < :seq order by seq desc limit 1",
            "select seq, recorded_at from outpour.parked where seq < :seq order by seq desc limit 1",
        ];
        let found = self.db.read_all(queries.map(|text| sql(text).bind(":seq", seq))).await?;
        Ok(found.map(|rows| rows.first()).into_iter().filter_map(|mut row| row.optional().zip(row.optional())).max())
    }

    async fn heads(&self, filter: &EventFilter, ranges: &[Range<Seq>], way: Way, limit: usize) -> Result<Vec<Head>> {
        macro_rules! heads {
            ($order:literal) => {
                sql(concat!(
                    "select seq, {recorded_at} as at, id, type, key, tenant, 1 as weight from outpour.events
                     where seq >= @low and seq < @high and",
                    picks!(),
                    "and (:since is null or {recorded_at} >= :since) and (:until is null or {recorded_at} < :until)
                     order by seq ",
                    $order,
                    " limit :limit"
                ))
            };
        }
        let query = if way == Way::OldestFirst { heads!("asc") } else { heads!("desc") };
        let query = self.picking_in_time(query, filter).ranges(ranges).bind(":limit", limit).budget(limit);
        self.db.query(query).await?.map(|cells| self.head_from(cells))
    }

    async fn copies(&self, query: &CopyQuery<'_>) -> Result<Vec<Copied>> {
        macro_rules! copies {
            (from $tables:literal, $($condition:expr),*) => {
                sql(concat!(
                    "select seq, recorded_at, id, type, key, tenant, lane, ",
                    parked::row_columns!(),
                    ", (select due from outpour.parked_keys k where k.lane = p.lane and k.key_hash = p.key_hash)
                     from ", $tables, " where ", $($condition),*
                ))
            };
            ($($condition:expr),*) => {
                copies!(from "outpour.parked p", $($condition),*)
            };
        }
        macro_rules! soonest {
            () => {
                "(select key_hash as hash from outpour.parked_keys where lane = :lane and due > 0 and due < :never
                  order by due limit :limit) soonest"
            };
        }
        let query = match *query {
            CopyQuery::Within { filter, ref range, limit } => {
                let query = copies!(
                    "seq >= :low and seq < :high and",
                    picks!(),
                    "and (:since is null or recorded_at >= :since) and (:until is null or recorded_at < :until)
                     order by seq desc limit :limit"
                );
                self.picking_in_time(query, filter).bind(":low", range.start).bind(":high", range.end).bind(":limit", limit)
            }
            CopyQuery::Of(seqs) => copies!("seq = @seq")
                .on_mysql(copies!(from "{given} straight_join outpour.parked p force index (by_seq)", "seq = @seq").sql)
                .given("@seq", seqs, |seq| *seq),
            CopyQuery::Pending { lane, after, limit } => {
                copies!("lane = :lane and position > :after and state <> 'dead' order by position limit :limit")
                    .bind(":lane", lane)
                    .bind(":after", after)
                    .bind(":limit", limit)
            }
            CopyQuery::Retrying { lane, limit } => copies!(
                "{rowid} in (
                   select (select {rowid} from outpour.parked
                           where lane = :lane and state = 'parked' and key_hash >= soonest.hash and key_hash <= soonest.hash
                           order by key_hash, position limit 1) from ",
                soonest!(),
                ")"
            )
            .on_mysql(
                copies!(
                    "lane = :lane and position in (
                       select (select min(position) from outpour.parked force index (by_key)
                               where lane = :lane and state = 'parked' and key_hash = soonest.hash) from ",
                    soonest!(),
                    ")"
                )
                .sql,
            )
            .bind(":lane", lane)
            .bind(":never", Moment::NEVER)
            .bind(":limit", limit),
        };
        self.db.query(query).await?.map(|cells| {
            Ok(Copied {
                head: self.head_from(cells)?,
                lane: cells.required()?,
                row: parked::row(cells)?,
                due: cells.optional(),
            })
        })
    }

    async fn purged(&self, seqs: &[Seq]) -> Result<Vec<(Seq, Uuid, String)>> {
        let query =
            sql("select seq, id, destination from outpour.purged where seq = @seq").given("@seq", seqs, |seq| *seq);
        self.db.query(query).await?.map(|cells| Ok((cells.required()?, cells.required()?, cells.required()?)))
    }

    async fn copied_event(&self, lane: LaneId, position: Position) -> Result<Option<Event>> {
        parked::event(self, lane, position).await
    }

    async fn dead_letters(&self, filter: &DeadFilter, from: DeadPlace, way: Way, limit: usize) -> Result<Vec<DeadRow>> {
        dead::list(self, filter, from, way, limit).await
    }

    async fn count_dead(&self, filter: &DeadFilter) -> Result<u64> {
        dead::count(self, filter).await
    }

    async fn total_dead(&self) -> Result<u64> {
        dead::total(&*self.db).await
    }

    async fn next_replay(&self, destination: &str) -> Result<u32> {
        dead::next_replay(&*self.db, destination).await
    }

    async fn change_dead(&self, destination: &str, rows: &[(LaneId, Position)], change: DeadChange) -> Result<u64> {
        dead::change(&*self.db, destination, rows, change).await
    }

    async fn add_replays(&self, destination: &str, number: u32, replays: &[Replay]) -> Result<u64> {
        dead::add_replays(&*self.db, destination, number, replays).await
    }
}
