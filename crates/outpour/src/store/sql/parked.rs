//! Statements on parked events and their keys.

use std::time::Duration;

use super::{
    Sql,
    dialect::{Dialect, Synced},
    log::{self, event_columns, rows_in, up_to},
    statement::{Cells, Rows, Statement, delete_each, sql},
};
use crate::{
    Event, Result,
    engine::{
        Failure, KeyHash, KeyQuery, LaneId, Loaded, Moment, Position, Refill, Row, RowState, Save, Stored, Wait, micros,
    },
    store::{ANY_WEIGHT, Lease},
};

/// The columns that [`row`] reads.
macro_rules! row_columns {
    () => {
        "position, key_hash, state, holds, attempts, first_failed_at, failed_at, counted, reason"
    };
}
pub(super) use row_columns;

/// Selects what [`stored`] reads.
macro_rules! select_stored {
    ($rest:literal) => {
        concat!("select ", row_columns!(), ", epoch, seq, replays, ", event_columns!(), " from outpour.parked ", $rest)
    };
}

/// Inserts these columns and values, with the event whose number is `@seq`. The database copies that itself.
macro_rules! copy_from_log {
    (@fields) => {
        "id, time, type, key, tenant, headers, content_type, data, data_bytes"
    };
    (@insert $columns:expr, $values:literal) => {
        concat!("insert into outpour.parked (", $columns, ", seq, recorded_at, ", copy_from_log!(@fields), ") select ", $values)
    };
    ($columns:expr, $values:literal, $rest:literal) => {
        sql(concat!(
            copy_from_log!(@insert $columns, $values), ", event.*
             from {each} (select seq, {recorded_at}, ", copy_from_log!(@fields), " from outpour.events where seq = @seq limit 1) event",
            $rest
        ))
        .on_mysql(concat!(
            copy_from_log!(@insert $columns, $values), ", seq, recorded_at, ", copy_from_log!(@fields),
            " from {given} straight_join outpour.events force index (primary) on seq = @seq", $rest
        ))
    };
}
pub(super) use copy_from_log;

pub(super) fn row(cells: &mut Cells) -> Result<Row> {
    let (position, key) = (cells.required()?, cells.required()?);
    let state = match (cells.required::<String>()?.as_str(), cells.required()?) {
        ("parked", _) => RowState::Parked,
        ("replay", _) => RowState::Replay,
        (_, true) => RowState::Holding,
        (_, false) => RowState::Dead,
    };
    let failure = Failure {
        attempts: cells.required()?,
        first_at: cells.optional().unwrap_or_default(),
        last_at: cells.optional().unwrap_or_default(),
        counted: Duration::from_micros(cells.optional().unwrap_or_default()),
        reason: cells.optional().unwrap_or_default(),
    };
    Ok(Row { position, key, state, failure: (failure.attempts > 0 || state.is_dead()).then_some(failure) })
}

fn stored(store: &Sql, cells: &mut Cells, withheld: &mut Option<usize>) -> Result<Stored> {
    Ok(Stored {
        row: row(cells)?,
        epoch: cells.required()?,
        seq: cells.required()?,
        replay: cells.required()?,
        event: log::event(store, cells, withheld),
    })
}

pub(super) fn if_held(lease: &Lease) -> Statement {
    sql("select 1 from outpour.lanes where id = :lane and token = :token")
        .bind(":lane", lease.lane)
        .bind(":token", lease.token)
}

/// In one snapshot with the token: after a lost save, rows that the lane takes for stored would be missing.
async fn query_if_held(db: &dyn Dialect, lease: &Lease, query: Statement) -> Result<Option<Rows>> {
    let [held, rows] = db.read_all([if_held(lease), query.bind(":lane", lease.lane)]).await?;
    Ok((!held.rows.is_empty()).then_some(rows))
}

async fn load(store: &Sql, query: Statement, lease: &Lease, weight: usize) -> Result<Option<Loaded>> {
    let Some(rows) = query_if_held(&*store.db, lease, up_to(query, weight)).await? else { return Ok(None) };
    let (cut, mut withheld) = (rows.cut, None);
    Ok(Some(Loaded { rows: rows.map(|cells| stored(store, cells, &mut withheld))?, cut, withheld }))
}

pub(super) async fn rows(store: &Sql, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>> {
    // A range rather than `=`, so that only the index by key gives this order, and the planner can't pick another.
    let query = sql(select_stored!(
        "where lane = :lane and state = 'parked' and (key_hash, position) > (@key, @after) and key_hash <= @key
         order by key_hash, position limit @rows"
    ))
    .on_mysql(concat!(
        select_stored!(
            "force index (by_key) where lane = :lane and state = 'parked' and key_hash = @key and position > @after
             order by position limit @rows;"
        ),
        select_stored!("force index (primary) where lane = :lane and position in ({picked})")
    ))
    .given("@key", keys, |refill| refill.key)
    .given("@after", keys, |refill| refill.after)
    .given("@rows", keys, |refill| refill.rows);
    load(store, query, lease, weight).await
}

pub(super) async fn replays(store: &Sql, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>> {
    let query = sql(select_stored!(
        "where lane = :lane and state = 'replay' and position > :after order by position limit :rows"
    ))
    .on_mysql(select_stored!(
        "force index (by_state) where lane = :lane and state = 'replay' and holds = 0 and position > :after
         order by position limit :rows"
    ));
    load(store, query.bind(":after", after).bind(":rows", rows_in(weight)), lease, weight).await
}

pub(super) async fn event(store: &Sql, lane: LaneId, position: Position) -> Result<Option<Event>> {
    let query = sql(select_stored!("where lane = :lane and position = :position"));
    let rows = store.db.query(up_to(query.bind(":lane", lane).bind(":position", position), ANY_WEIGHT)).await?;
    Ok(rows.map(|cells| stored(store, cells, &mut None))?.pop().map(|stored| stored.event))
}

pub(super) async fn keys(db: &dyn Dialect, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>> {
    macro_rules! select {
        ($rest:literal) => {
            sql(concat!(
                "select key_hash, failed_at, not_before, due from outpour.parked_keys as parked_keys where lane = :lane ",
                $rest
            ))
        };
    }
    let query = match query {
        KeyQuery::Among(keys) => select!("and key_hash = @key limit 1")
            .on_mysql(
                "select key_hash, failed_at, not_before, due
                 from {given} straight_join outpour.parked_keys force index (primary) on lane = :lane and key_hash = @key",
            )
            .given("@key", keys, |key| *key),
        KeyQuery::Soonest(limit) => select!("and due >= 0 order by due limit :limit").bind(":limit", *limit),
        KeyQuery::From(first, limit) => select!("and key_hash >= :first order by key_hash limit :limit")
            .bind(":first", *first)
            .bind(":limit", *limit),
        KeyQuery::Released(limit) => select!(
            "and due >= 0 and due = :never and (select 1 from outpour.parked p
               where p.lane = :lane and p.state = 'dead' and p.holds = 1 and p.key_hash = parked_keys.key_hash limit 1) is null
             limit :limit"
        )
        .bind(":never", Moment::NEVER)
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
    // Its number is still open, so retention has left it.
    let copy = copy_from_log!(
        concat!("lane, ", row_columns!(), ", epoch"),
        ":lane, @position, @key_hash, @state, @holds, @attempts, @first_failed_at, @failed_at, @counted, @reason, :epoch",
        ""
    )
        .bind(":epoch", save.report.epoch)
        .given("@seq", &save.copy, |(seq, _)| *seq)
        .given("@key_hash", &save.copy, |(_, row)| row.key);
    macro_rules! set_row {
        () => {
            " set position = @position, state = @state, holds = @holds, attempts = @attempts, first_failed_at = @first_failed_at,
                  failed_at = @failed_at, counted = @counted, reason = @reason "
        };
    }
    let update = sql(concat!(
        "update outpour.parked as changed",
        set_row!(),
        "from {given} where changed.{rowid} = (select {rowid} from outpour.parked where lane = :lane and position = @old)"
    ))
    .on_mysql(concat!(
        "update {given} straight_join outpour.parked force index (primary) on lane = :lane and position = @old",
        set_row!()
    ))
        .given("@old", &save.update, |(old, _)| *old);
    let delete =
        delete_each!("parked", "lane = :lane and position = @old").given("@old", &save.delete, |position| *position);
    let put_keys = sql("insert into outpour.parked_keys (lane, key_hash, failed_at, not_before, due)
                        select :lane, @key, @failed_at, @not_before, @due from {given} where true
                        on conflict (lane, key_hash) do update
                        set failed_at = excluded.failed_at, not_before = excluded.not_before, due = excluded.due")
    .given("@key", &save.put_keys, |(key, _)| *key)
    .given("@failed_at", &save.put_keys, |(_, wait)| wait.failed_at)
    .given("@not_before", &save.put_keys, |(_, wait)| wait.not_before)
    .given("@due", &save.put_keys, |(_, wait)| wait.due);
    let delete_keys =
        delete_each!("parked_keys", "lane = :lane and key_hash = @key").given("@key", &save.delete_keys, |key| *key);
    let statements = [given_rows(copy, &save.copy), given_rows(update, &save.update), delete, put_keys, delete_keys];
    statements.into_iter().map(move |statement| statement.bind(":lane", lane))
}

fn given_rows<T>(statement: Statement, rows: &[(T, Row)]) -> Statement {
    let failures = || rows.iter().map(|(_, row)| row.failure.as_ref());
    let name = |state| match state {
        RowState::Parked => "parked",
        RowState::Dead | RowState::Holding => "dead",
        RowState::Replay => "replay",
    };
    statement
        .given("@position", rows, |(_, row)| row.position)
        .given("@state", rows, |(_, row)| name(row.state).to_owned())
        .given("@holds", rows, |(_, row)| row.state == RowState::Holding)
        .given("@attempts", failures(), |failure| failure.map_or(0, |failure| failure.attempts))
        .given("@first_failed_at", failures(), |failure| failure.map(|failure| failure.first_at))
        .given("@failed_at", failures(), |failure| failure.map(|failure| failure.last_at))
        .given("@counted", failures(), |failure| failure.map(|failure| micros(failure.counted)))
        .given("@reason", failures(), |failure| failure.map(|failure| failure.reason.clone()))
}
