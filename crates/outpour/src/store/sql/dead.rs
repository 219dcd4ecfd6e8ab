//! Statements with which operators find and change dead letters.

use std::{ops::Range, time::Duration};

use super::{
    dialect::{Dialect, Synced},
    statement::{Statement, sql},
};
use crate::{
    Result,
    admin::DeadFilter,
    engine::{Moment, Position},
    store::{DeadChange, DeadPlace, DeadRow, LaneId, Way},
};

/// A query on the dead letters that [`filtered`] picks.
macro_rules! on_dead {
    ($columns:expr, $rest:literal) => {
        sql(concat!(
            "select ", $columns, r" from outpour.parked
             where state = 'dead' and failed_at >= :since and failed_at < :until
               and (:destination is null or (select destination from outpour.lanes l where l.id = lane) = :destination)
               and (:id is null or id = :id) and (:key is null or key = :key) and (:tenant is null or tenant = :tenant)
               and (:type is null or type like :type escape '!') and (:reason is null or reason like :reason escape '!') ",
            $rest
        ))
    };
    ($rest:literal) => {
        on_dead!(
            "failed_at, lane, position, (select destination from outpour.lanes l where l.id = lane), id, type, key, attempts, reason",
            $rest
        )
    };
}

fn filtered(query: Statement, filter: &DeadFilter, period: Range<Moment>) -> Statement {
    let literal = |text: &str| text.replace('!', "!!").replace('%', "!%").replace('_', "!_");
    query
        .bind(":since", period.start)
        .bind(":until", period.end)
        .bind(":destination", filter.destination.clone())
        .bind(":id", filter.id)
        .bind(":key", filter.key.clone())
        .bind(":tenant", filter.tenant.clone())
        .bind(":type", filter.event_type.as_deref().map(|pattern| literal(pattern).replace('*', "%")))
        .bind(":reason", filter.reason.as_deref().map(|part| format!("%{}%", literal(part))))
}

pub(super) async fn list(
    db: &dyn Dialect,
    filter: &DeadFilter,
    from: DeadPlace,
    way: Way,
    limit: usize,
) -> Result<Vec<DeadRow>> {
    let query = match way {
        Way::OldestFirst => on_dead!(
            "and (failed_at, lane, position) > (:failed_at, :lane, :position) order by failed_at, lane, position limit :limit"
        ),
        Way::NewestFirst => on_dead!(
            "and (failed_at, lane, position) < (:failed_at, :lane, :position)
             order by failed_at desc, lane desc, position desc limit :limit"
        ),
    };
    // The planner starts from the period's bound, so that has to move along with the page.
    let mut period = filter.period();
    match way {
        Way::OldestFirst => period.start = period.start.max(from.failed_at),
        Way::NewestFirst => period.end = period.end.min(from.failed_at + Duration::from_micros(1)),
    }
    let query = query.bind(":failed_at", from.failed_at).bind(":lane", from.lane).bind(":position", from.position);
    db.query(filtered(query, filter, period).bind(":limit", limit)).await?.map(|cells| {
        Ok(DeadRow {
            place: DeadPlace { failed_at: cells.required()?, lane: cells.required()?, position: cells.required()? },
            destination: cells.required()?,
            id: cells.required()?,
            event_type: cells.required()?,
            key: cells.optional(),
            attempts: cells.required()?,
            reason: cells.required()?,
        })
    })
}

pub(super) async fn count(db: &dyn Dialect, filter: &DeadFilter) -> Result<u64> {
    db.query(filtered(on_dead!("count(*)", ""), filter, filter.period())).await?.first().required()
}

pub(super) async fn total(db: &dyn Dialect) -> Result<u64> {
    let query = sql(
        "select forgotten_dead + (select cast(coalesce(sum(dead), 0) as bigint) from outpour.lanes) from outpour.meta",
    );
    db.query(query).await?.first().required()
}

pub(super) async fn change(db: &dyn Dialect, lane: LaneId, positions: &[Position], change: DeadChange) -> Result<()> {
    macro_rules! where_dead {
        ($change:literal) => {
            sql(concat!($change, " where {rowid} in (
               select (select case when state = 'dead' then {rowid} end from outpour.parked where lane = :lane and position = @position)
               from {given})"))
        };
    }
    let revise = sql("update outpour.destinations set revision = revision + 1
                      where name = (select destination from outpour.lanes where id = :lane) returning 1");
    let rows = match change {
        DeadChange::Replay => where_dead!("update outpour.parked set state = 'replay', replays = replays + 1"),
        DeadChange::Purge => where_dead!("delete from outpour.parked"),
    };
    let rows = rows.bind(":lane", lane).given("@position", positions, |position| *position);
    db.write(revise.bind(":lane", lane), vec![rows], Synced::Now).await.map(drop)
}
