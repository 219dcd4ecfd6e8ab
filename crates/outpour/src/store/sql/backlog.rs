//! Statements that say how much a lane has yet to do.

use super::{
    dialect::Dialect,
    statement::{Cells, sql},
};
use crate::{
    Result,
    engine::Seq,
    store::{Backlog, LaneId, Tally},
};

pub(super) async fn is_idle(db: &dyn Dialect, lane: LaneId, through: Seq) -> Result<bool> {
    let busy = sql("select 1 from outpour.lanes
                    where id = :lane and (
                      (select seq from outpour.events where seq > mark order by seq limit 1) <= :through
                      or exists (select 1 from outpour.parked_keys where lane = :lane)
                      or exists (select 1 from outpour.parked where lane = :lane and state = 'replay')
                      or exists (select 1 from outpour.open_ranges
                                 where lane = :lane and (select seq from outpour.events
                                                         where seq >= low and seq < high order by seq limit 1) <= :through))");
    Ok(db.query(busy.bind(":lane", lane).bind(":through", through)).await?.rows.is_empty())
}

pub(super) async fn count(db: &dyn Dialect, lane: LaneId, limit: usize) -> Result<Backlog> {
    let mark = sql("select mark from outpour.lanes where id = :lane");
    let log = sql("select type, tenant, count(*), min({recorded_at})
                   from (select type, tenant, recorded_at from outpour.open_ranges cross join outpour.events
                         where lane = :lane and seq >= low and seq < high
                         union all
                         select type, tenant, recorded_at from outpour.events
                         where seq > (select mark from outpour.lanes where id = :lane)
                         limit :limit) unsettled
                   group by type, tenant");
    let parked = sql("select count(*), min(recorded_at), count(case when state = 'parked' and attempts > 0 then 1 end)
                      from outpour.parked where lane = :lane and state <> 'dead'");
    let queries = [mark, log.bind(":limit", limit), parked].map(|query| query.bind(":lane", lane));
    let [mark, log, parked] = db.read_all(queries).await?;

    let tally = |cells: &mut Cells| cells.required().map(|count| Tally { count, oldest: cells.optional() });
    let mut parked = parked.first();
    Ok(Backlog {
        mark: mark.first().optional().unwrap_or_default(),
        log: log.map(|cells| Ok(((cells.required()?, cells.optional()), tally(cells)?)))?,
        parked: tally(&mut parked)?,
        retrying: parked.required()?,
    })
}
