//! Statements with which operators find and change dead letters, and have events sent again.

use std::{ops::Range, time::Duration};

use super::{
    Sql,
    destinations::Revising,
    dialect::{Dialect, Synced},
    inspection::{literal, picks},
    parked::copy_from_log,
    statement::{Statement, sql},
};
use crate::{
    Error, Result,
    admin::DeadFilter,
    engine::{LaneId, Moment, Position},
    store::{DeadChange, DeadPlace, DeadRow, Replay, Way},
};

/// A query on the dead letters that [`filtered`] picks.
macro_rules! on_dead {
    (select $columns:expr, $hint:literal, $rest:literal) => {
        sql(concat!(
            "select ", $columns, " from outpour.parked ", $hint, "
             where state = 'dead' and failed_at >= :since and failed_at < :until
               and (:destination is null or lane + 0 in (select l.id from outpour.lanes l where destination = :destination))
               and (:reason is null or reason like :reason escape '!')
               and (:group is null or reason = :group or reason like :in_group escape '!') and",
            picks!(),
            $rest
        ))
    };
    ($columns:literal, $rest:literal) => {
        on_dead!(select $columns, "", $rest)
    };
    ($rest:literal) => {
        on_dead!(hint "", $rest)
    };
    // Left to itself, MariaDB starts each page at the end of the index. And neither server makes a range of a row comparison.
    ($rest:literal or $on_mysql:literal) => {
        on_dead!($rest).on_mysql(on_dead!(hint "force index (by_failure)", $on_mysql).sql)
    };
    (hint $hint:literal, $rest:literal) => {
        on_dead!(
            select "failed_at, lane, position, (select destination from outpour.lanes l where l.id = lane),
             seq, recorded_at, id, type, key, tenant, attempts, reason",
            $hint,
            $rest
        )
    };
}

fn filtered(store: &Sql, query: Statement, filter: &DeadFilter, period: Range<Moment>) -> Statement {
    store
        .picking(query, &filter.events())
        .bind(":since", period.start)
        .bind(":until", period.end)
        .bind(":destination", filter.destination.clone())
        .bind(":group", filter.group.clone())
        .bind(":in_group", filter.group.as_deref().map(|group| format!("{}: %", literal(group))))
        .bind(":reason", filter.reason.as_deref().map(|part| format!("%{}%", literal(part))))
}

pub(super) async fn list(
    store: &Sql,
    filter: &DeadFilter,
    from: DeadPlace,
    way: Way,
    limit: usize,
) -> Result<Vec<DeadRow>> {
    let query = match way {
        // SQLite uses the index by id only for a condition that always applies.
        Way::OldestFirst if filter.id.is_some() => on_dead!(
            "and id = :id and (failed_at + 0, lane, position) > (:failed_at, :lane, :position)
             order by failed_at + 0, lane, position limit :limit"
        ),
        Way::NewestFirst if filter.id.is_some() => on_dead!(
            "and id = :id and (failed_at + 0, lane, position) < (:failed_at, :lane, :position)
             order by failed_at + 0 desc, lane desc, position desc limit :limit"
        ),
        Way::OldestFirst => on_dead!(
            "and (failed_at, lane, position) > (:failed_at, :lane, :position) order by failed_at, lane, position limit :limit"
            or "and (failed_at > :failed_at or failed_at = :failed_at and (lane > :lane or lane = :lane and position > :position))
                order by failed_at, lane, position limit :limit"
        ),
        Way::NewestFirst => on_dead!(
            "and (failed_at, lane, position) < (:failed_at, :lane, :position)
             order by failed_at desc, lane desc, position desc limit :limit"
            or "and (failed_at < :failed_at or failed_at = :failed_at and (lane < :lane or lane = :lane and position < :position))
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
    store.db.query(filtered(store, query, filter, period).bind(":limit", limit)).await?.map(|cells| {
        Ok(DeadRow {
            place: DeadPlace { failed_at: cells.required()?, lane: cells.required()?, position: cells.required()? },
            destination: cells.required()?,
            head: store.head_from(cells)?,
            attempts: cells.required()?,
            reason: cells.required()?,
        })
    })
}

pub(super) async fn count(store: &Sql, filter: &DeadFilter) -> Result<u64> {
    let query = if filter.id.is_some() { on_dead!("count(*)", "and id = :id") } else { on_dead!("count(*)", "") };
    store.db.query(filtered(store, query, filter, filter.period())).await?.first().required()
}

pub(super) async fn total(db: &dyn Dialect) -> Result<u64> {
    let query = sql(
        "select forgotten_dead + (select cast(coalesce(sum(dead), 0) as bigint) from outpour.lanes) from outpour.meta",
    );
    db.query(query).await?.first().required()
}

pub(super) async fn next_replay(db: &dyn Dialect, destination: &str) -> Result<u32> {
    let next = sql("update outpour.destinations set replays = replays + 1 where name = :name returning replays")
        .on_mysql(
            "update outpour.destinations set replays = replays + 1 where name = :name;
         select replays from outpour.destinations where name = :name",
        );
    db.write(next.bind(":name", destination.to_owned()), Vec::new(), Synced::Now)
        .await?
        .first()
        .optional()
        .ok_or_else(gone)
}

fn gone() -> Error {
    Error::database("the destination was forgotten, renamed or given other shards meanwhile; look at it, and try again")
}

pub(super) async fn change(
    db: &dyn Dialect,
    name: &str,
    rows: &[(LaneId, Position)],
    change: DeadChange,
) -> Result<u64> {
    macro_rules! where_dead {
        ($change:expr, $rest:literal) => {
            sql(concat!($change, " where {rowid} {is} (
               select (select case when state = 'dead' then {rowid} end from outpour.parked where lane = @lane and position = @position)
               from {given}) ", $rest))
            .given("@lane", rows, |(lane, _)| *lane)
            .given("@position", rows, |(_, position)| *position)
        };
    }
    macro_rules! joined_dead {
        ($before:literal, $($rest:expr),*) => {
            concat!($before, " {given} straight_join outpour.parked p force index (primary)
                                on lane = @lane and position = @position and state = 'dead' ", $($rest),*)
        };
    }
    macro_rules! set_replay {
        () => {
            "set state = case holds when 1 then 'parked' else 'replay' end, holds = 0, attempts = 0, replays = :number"
        };
    }
    let mut revising = Revising::begin(db, name).await?.ok_or_else(gone)?;
    let statement = match change {
        DeadChange::Replay(number) => where_dead!(concat!("update outpour.parked ", set_replay!()), "returning 1")
            .on_mysql(joined_dead!("update", set_replay!(), " returning 1"))
            .bind(":number", number),
        DeadChange::Purge => {
            let remember = where_dead!(
                "insert into outpour.purged (seq, destination, id) select seq, :name, id from outpour.parked p",
                "and (select e.id from outpour.events e where e.seq = p.seq) = p.id on conflict do nothing"
            )
            .on_mysql(joined_dead!(
                "insert into outpour.purged (seq, destination, id) select p.seq, :name, p.id from",
                "straight_join outpour.events e on e.seq = p.seq and e.id = p.id on conflict do nothing"
            ));
            revising.run(remember).await?;
            where_dead!("delete from outpour.parked", "returning 1")
                .on_mysql(joined_dead!("delete p from", "returning 1"))
        }
    };
    let changed = revising.run(statement).await?.rows.len();
    let count = sql("update outpour.destinations set cleared = cleared + :changed where name = :name");
    revising.run(count.bind(":changed", changed)).await?;
    revising.commit().await.map(|()| changed as u64)
}

pub(super) async fn add_replays(db: &dyn Dialect, name: &str, number: u32, replays: &[Replay]) -> Result<u64> {
    let mut revising = Revising::begin(db, name).await?.ok_or_else(gone)?;
    let lanes = revising.run(sql("select id from outpour.lanes where destination = :name")).await?;
    let lanes: Vec<LaneId> = lanes.map(|cells| cells.required())?;
    if !replays.iter().all(|replay| lanes.contains(&replay.lane)) {
        return Err(gone());
    }
    let copy = copy_from_log!(
        "lane, position, key_hash, state, attempts, replays, epoch",
        "@lane, @position, @key_hash, 'replay', 0, :number, (select epoch from outpour.lanes where id = @lane)",
        " returning 1"
    )
    .bind(":number", number)
    .given("@seq", replays, |replay| replay.seq)
    .given("@lane", replays, |replay| replay.lane)
    .given("@position", replays, |replay| replay.position)
    .given("@key_hash", replays, |replay| replay.key);
    let copied = revising.run(copy).await?.rows.len();
    revising.commit().await.map(|()| copied as u64)
}
