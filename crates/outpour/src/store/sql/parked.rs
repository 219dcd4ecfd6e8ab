//! Statements on parked events and their keys.

use std::time::Duration;

use super::{
    dialect::{Dialect, Synced},
    log::{self, event_columns, rows_in, up_to},
    statement::{Cells, Rows, Statement, sql},
};
use crate::{
    Event, Result,
    engine::{Failure, KeyHash, KeyQuery, Loaded, Moment, Position, Refill, Row, RowState, Save, Stored, Wait, micros},
    store::{LaneId, Lease},
};

/// Selects what [`stored`] reads.
macro_rules! select_stored {
    ($rest:literal) => {
        concat!(
            "select position, key_hash, attempts, first_failed_at, failed_at, counted, reason, epoch, seq, replays, ",
            event_columns!(),
            " from outpour.parked ",
            $rest
        )
    };
}

fn stored(cells: &mut Cells, state: RowState) -> Result<Stored> {
    let (position, key) = (cells.required()?, cells.required()?);
    let failure = Failure {
        attempts: cells.required()?,
        first_at: cells.optional().unwrap_or_default(),
        last_at: cells.optional().unwrap_or_default(),
        counted: Duration::from_micros(cells.optional().unwrap_or_default()),
        reason: cells.optional().unwrap_or_default(),
    };
    let row = Row { position, key, state, failure: (failure.attempts > 0).then_some(failure) };
    Ok(Stored {
        row,
        epoch: cells.required()?,
        seq: cells.required()?,
        replay: cells.required()?,
        event: log::event(cells),
    })
}

/// In one snapshot with the token: after a lost save, rows that the lane takes for stored would be missing.
async fn query_if_held(db: &dyn Dialect, lease: &Lease, query: Statement) -> Result<Option<Rows>> {
    let held = sql("select 1 from outpour.lanes where id = :lane and token = :token").bind(":token", lease.token);
    let [held, rows] = db.read_all([held, query].map(|query| query.bind(":lane", lease.lane))).await?;
    Ok((!held.rows.is_empty()).then_some(rows))
}

async fn load(
    db: &dyn Dialect,
    query: Statement,
    lease: &Lease,
    weight: usize,
    state: RowState,
) -> Result<Option<Loaded>> {
    let Some(rows) = query_if_held(db, lease, up_to(query, weight)).await? else { return Ok(None) };
    Ok(Some(Loaded { cut: rows.cut, rows: rows.map(|cells| stored(cells, state))? }))
}

pub(super) async fn rows(db: &dyn Dialect, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>> {
    // A range rather than `=`, so that only the index by key gives this order, and the planner can't pick another.
    let query = sql(select_stored!(
        "where lane = :lane and state = 'parked' and (key_hash, position) > (@key, @after) and key_hash <= @key
         order by key_hash, position limit @rows"
    ))
    .given("@key", keys, |refill| refill.key)
    .given("@after", keys, |refill| refill.after)
    .given("@rows", keys, |refill| refill.rows);
    load(db, query, lease, weight, RowState::Parked).await
}

pub(super) async fn replays(db: &dyn Dialect, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>> {
    let query = sql(select_stored!(
        "where lane = :lane and state = 'replay' and position > :after order by position limit :rows"
    ));
    load(db, query.bind(":after", after).bind(":rows", rows_in(weight)), lease, weight, RowState::Replay).await
}

pub(super) async fn dead_event(db: &dyn Dialect, lane: LaneId, position: Position) -> Result<Option<Event>> {
    let query = sql(select_stored!("where lane = :lane and position = :position and state = 'dead'"));
    let rows = db.query(up_to(query.bind(":lane", lane).bind(":position", position), 1)).await?;
    Ok(rows.map(|cells| stored(cells, RowState::Dead))?.pop().map(|stored| stored.event))
}

pub(super) async fn keys(db: &dyn Dialect, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>> {
    macro_rules! select {
        ($rest:literal) => {
            sql(concat!(
                "select key_hash, failed_at, not_before, due from outpour.parked_keys where lane = :lane ",
                $rest
            ))
        };
    }
    let query = match query {
        KeyQuery::Among(keys) => select!("and key_hash = @key limit 1").given("@key", keys, |key| *key),
        KeyQuery::Soonest(limit) => select!("and due >= 0 order by due limit :limit").bind(":limit", *limit),
        KeyQuery::From(first, limit) => select!("and key_hash >= :first order by key_hash limit :limit")
            .bind(":first", *first)
            .bind(":limit", *limit),
    };
    let key = |cells: &mut Cells| {
        Ok((
            cells.required()?,
            Wait { failed_at: cells.required()?, not_before: cells.required()?, due: cells.required()? },
        ))
    };
    query_if_held(db, lease, query).await?.map(|rows| rows.map(key)).transpose()
}

pub(super) async fn end_outage(db: &dyn Dialect, lane: LaneId, since: Moment) -> Result<()> {
    let update = sql(
        "update outpour.parked_keys set due = not_before where lane = :lane and failed_at >= :since and due > not_before",
    );
    db.write(update.bind(":lane", lane).bind(":since", since), Vec::new(), Synced::Later).await.map(drop)
}

/// The part of a save that concerns these tables.
pub(super) fn changes(lane: LaneId, save: &Save) -> impl Iterator<Item = Statement> {
    // The database copies the event itself: its number is still open, so retention has left it.
    let copy = sql("insert into outpour.parked (
                      lane, position, key_hash, state, attempts, first_failed_at, failed_at, counted, reason, epoch,
                      seq, recorded_at, id, time, type, key, tenant, headers, content_type, data, data_bytes)
                    select :lane, @position, @key_hash, @state, @attempts, @first_failed_at, @failed_at, @counted, @reason, :epoch, event.*
                    from {each} (select seq, {recorded_at}, id, time, type, key, tenant, headers, content_type, data, data_bytes
                                 from outpour.events where seq = @seq limit 1) event")
        .bind(":epoch", save.report.epoch)
        .given("@seq", &save.copy, |(seq, _)| *seq)
        .given("@key_hash", &save.copy, |(_, row)| row.key);
    let update = sql("update outpour.parked as changed
                      set position = @position, state = @state, attempts = @attempts, first_failed_at = @first_failed_at,
                          failed_at = @failed_at, counted = @counted, reason = @reason
                      from {given}
                      where changed.{rowid} = (select {rowid} from outpour.parked where lane = :lane and position = @old)")
        .given("@old", &save.update, |(old, _)| *old);
    let delete = sql("delete from outpour.parked where {rowid} in (
                        select (select {rowid} from outpour.parked where lane = :lane and position = @old) from {given})")
        .given("@old", &save.delete, |position| *position);
    let put_keys = sql("insert into outpour.parked_keys (lane, key_hash, failed_at, not_before, due)
                        select :lane, @key, @failed_at, @not_before, @due from {given} where true
                        on conflict (lane, key_hash) do update
                        set failed_at = excluded.failed_at, not_before = excluded.not_before, due = excluded.due")
    .given("@key", &save.put_keys, |(key, _)| *key)
    .given("@failed_at", &save.put_keys, |(_, wait)| wait.failed_at)
    .given("@not_before", &save.put_keys, |(_, wait)| wait.not_before)
    .given("@due", &save.put_keys, |(_, wait)| wait.due);
    let delete_keys = sql("delete from outpour.parked_keys where {rowid} in (
                             select (select {rowid} from outpour.parked_keys where lane = :lane and key_hash = @key) from {given})")
        .given("@key", &save.delete_keys, |key| *key);
    let statements = [given_rows(copy, &save.copy), given_rows(update, &save.update), delete, put_keys, delete_keys];
    statements.into_iter().map(move |statement| statement.bind(":lane", lane))
}

fn given_rows<T>(statement: Statement, rows: &[(T, Row)]) -> Statement {
    let failures = || rows.iter().map(|(_, row)| row.failure.as_ref());
    let name = |state| match state {
        RowState::Parked => "parked",
        RowState::Dead => "dead",
        RowState::Replay => "replay",
    };
    statement
        .given("@position", rows, |(_, row)| row.position)
        .given("@state", rows, |(_, row)| name(row.state).to_owned())
        .given("@attempts", failures(), |failure| failure.map_or(0, |failure| failure.attempts))
        .given("@first_failed_at", failures(), |failure| failure.map(|failure| failure.first_at))
        .given("@failed_at", failures(), |failure| failure.map(|failure| failure.last_at))
        .given("@counted", failures(), |failure| failure.map(|failure| micros(failure.counted)))
        .given("@reason", failures(), |failure| failure.map(|failure| failure.reason.clone()))
}
