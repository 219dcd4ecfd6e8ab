//! The table `outpour_events`, where events wait until they are moved to the log.
//!
//! Producers' numbers there have gaps that nothing can prove dead. So nobody keeps a place in that table: a move takes the
//! first rows that are committed, gives them the log's next numbers, and deletes them.

use deadpool::managed::Pool;

use super::{address::Address, read::read, render::as_text, session::Session, write};
use crate::{
    Error, Result,
    engine::{BASE_WEIGHT, Seq},
    store::sql::{
        dialect::{Dialect, Reach},
        statement::{Rows, Statement, Value, sql},
    },
};

/// Several reads' worth, since each move must first pass over the rows that are deleted but not yet purged.
const WEIGHT_OF_A_MOVE: usize = 16 << 20;
/// So many consecutive rows are quicker to move as a range.
const SHORTEST_RUN: usize = 32;
const ROWS_IN_AN_INSERT: usize = 500;
const BYTES_IN_AN_INSERT: usize = 1 << 20;
/// What a packet holds besides the values.
const PACKET_OVERHEAD: usize = 1024;

/// Whether this is the statement that records events, which has a given column for each of the table's.
pub(super) fn is_insert(statement: &Statement) -> bool {
    statement.on_mysql.is_none() && statement.sql.starts_with("insert into outpour.events ")
}

/// Payloads go as parameters, at their own size. And `values`, unlike `select`, never locks the table's counter.
pub(super) async fn insert(session: &mut Session, table: &str, given: Vec<(&str, Vec<Value>)>) -> Result<()> {
    let names = Vec::from_iter(given.iter().map(|(name, _)| format!("`{}`", &name[1..]))).join(", ");
    let row = format!("({}true)", "?, ".repeat(given.len()));
    let mut columns = Vec::from_iter(given.into_iter().map(|(_, column)| column.into_iter()));
    let mut rows = std::iter::from_fn(|| {
        let row: Vec<_> = columns.iter_mut().map(|column| column.next().map(parameter)).collect::<Option<_>>()?;
        Some((row.iter().map(|value| value.bin_len() as usize).sum::<usize>(), row))
    })
    .peekable();

    while let Some((mut bytes, mut values)) = rows.next() {
        let (mut count, limit) = (1, session.max_allowed_packet());
        if bytes + PACKET_OVERHEAD > limit {
            return Err(Error::invalid(format!(
                "\"data\" makes an event of {bytes} bytes, and the server's max_allowed_packet is {limit}; set that to 64M"
            )));
        }
        while let Some((size, more)) =
            rows.next_if(|(size, _)| count < ROWS_IN_AN_INSERT && bytes + size <= BYTES_IN_AN_INSERT)
        {
            (count, bytes) = (count + 1, bytes + size);
            values.extend(more);
        }
        let insert = format!("insert into {table} ({names}, json_checked) values {}", vec![&*row; count].join(", "));
        session.execute_with(&insert, values).await?;
    }
    Ok(())
}

fn parameter(value: Value) -> mysql_async::Value {
    match value {
        Value::Int(number) => number.into(),
        Value::Text(text) => text.into(),
        Value::Bytes(bytes) => bytes.map(Vec::from).into(),
        other => as_text(&other).into(),
    }
}

pub(super) async fn estimate(db: &dyn Dialect) -> Result<i64> {
    let span = sql("select max(arrival) - min(arrival) + 1 from outpour_events");
    Ok(db.query(span).await?.first().optional().unwrap_or(0))
}

pub(super) async fn move_to_log(pool: &Pool<Address>, reach: Reach) -> Result<()> {
    let (below, mut weight_left, mut last_arrival) = match reach {
        Reach::Read { below, weight } => (below, weight, Some(i64::MAX)),
        Reach::All => (Seq::END, usize::MAX, None),
    };
    loop {
        // One connection for both steps. Another might lead to a server that has gone back in time and reused the numbers.
        let mut session = Session::start(pool).await?;
        let Waiting { head, newest, arrivals, weight } = waiting(&mut session, below).await?;
        // Not what arrives meanwhile, or this might never end.
        let last_arrival = *last_arrival.get_or_insert(newest);
        let has_work = arrivals.first().is_some_and(|&first| first <= last_arrival);
        let has_moved = has_work && move_if_at(&mut session, head, &arrivals).await?;
        session.hand_back();
        // If another mover was first, the log has grown all the same.
        weight_left = weight_left.saturating_sub(weight);
        if !has_work || weight_left == 0 || has_moved && arrivals.last() >= Some(&newest) {
            return Ok(());
        }
    }
}

struct Waiting {
    /// The log's last number.
    head: Seq,
    /// The last arrival of all.
    newest: i64,
    /// The first ones, as many as one move takes, and their weight. None if the log has every number below the one asked for.
    arrivals: Vec<i64>,
    weight: usize,
}

/// One snapshot, in order, and no locks. If it has an event, it has all that committed before that one was emitted.
async fn waiting(session: &mut Session, below: Seq) -> Result<Waiting> {
    let ends = sql("select seq, (select max(arrival) from outpour_events) from outpour_log_head");
    let first = sql("select arrival, :base_weight + size as weight from outpour_events
                     where (select coalesce(max(seq), 0) + 1 from outpour_log) < :below order by arrival");
    let first = first.bind(":base_weight", BASE_WEIGHT).bind(":below", below).budget(WEIGHT_OF_A_MOVE);
    let mut results = read(session, &[ends, first]).await?.into_iter();
    let [ends, first]: [Rows; 2] = std::array::from_fn(|_| results.next().unwrap_or_default());
    let (mut ends, mut weight) = (ends.first(), 0);
    let arrivals = first.map(|cells| {
        let arrival = cells.required();
        weight += cells.required::<usize>()?;
        arrival
    })?;
    Ok(Waiting { head: ends.required()?, newest: ends.optional().unwrap_or(0), arrivals, weight })
}

/// Does nothing unless the log's last number is still `head`, which also proves that these rows are still waiting.
async fn move_if_at(session: &mut Session, head: Seq, arrivals: &[i64]) -> Result<bool> {
    let advance = sql("update outpour_log_head set seq = seq + :count where id = 1 and seq = :head returning 1");
    let advance = advance.bind(":count", arrivals.len()).bind(":head", head);

    // These may touch no row but their own, or they would wait for open transactions. A range also locks the row that ends
    // it, so the last row of a run goes singly.
    let (mut runs, mut singles, mut next) = (Vec::new(), Vec::new(), head.next().0);
    for run in arrivals.chunk_by(|one, other| one.checked_add(1) == Some(*other)) {
        let (shift, in_range) = (next - run[0], if run.len() >= SHORTEST_RUN { run.len() - 1 } else { 0 });
        runs.extend((in_range > 0).then(|| (run[0]..run[in_range], shift)));
        singles.extend(run[in_range..].iter().map(|&arrival| (arrival, shift)));
        next += run.len() as i64;
    }
    macro_rules! move_rows {
        ($rows:literal) => {
            sql(concat!(
                "insert into outpour_log (seq, recorded_at, time, id, type, key, tenant, headers, content_type, data, data_bytes)
                 select arrival + @shift, recorded_at, coalesce(time, timestampadd(microsecond, recorded_at, '1970-01-01 00:00:00')),
                        lower(id), type, key, tenant, headers, content_type, data, data_bytes from ", $rows,
                "; delete moved from ", $rows
            ))
        };
    }
    let by_range =
        move_rows!("outpour_events moved force index (primary) where @passed and arrival >= @low and arrival < @high")
            .given("@low", &runs, |(range, _)| range.start)
            .given("@high", &runs, |(range, _)| range.end)
            .given("@shift", &runs, |(_, shift)| *shift);
    let singly = move_rows!("{given} straight_join outpour_events moved force index (primary) on arrival = @arrival")
        .given("@arrival", &singles, |(arrival, _)| *arrival)
        .given("@shift", &singles, |(_, shift)| *shift);
    Ok(!write(session, advance, vec![by_range, singly]).await?.rows.is_empty())
}
