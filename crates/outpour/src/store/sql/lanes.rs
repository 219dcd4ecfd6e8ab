//! Statements on lanes: adding and listing them, leases, and the save.

use std::{ops::Range, sync::Arc};

use super::{
    dialect::{Dialect, Lock, Synced},
    log, parked, schema,
    statement::{Cells, Statement, sql},
};
use crate::{
    Error, Result,
    engine::{Cursor, Filter, Report, Save, Seq, micros},
    store::{Claim, LEASE_TERM, LaneId, LaneInfo, Lease, Token},
};

/// The columns that [`report`] reads.
macro_rules! report_columns {
    () => {
        "epoch, delivered, dead, last_success, down_since, last_error"
    };
}

fn report(cells: &mut Cells) -> Result<Report> {
    Ok(Report {
        epoch: cells.required()?,
        delivered: cells.required()?,
        dead: cells.required()?,
        last_success: cells.optional(),
        down_since: cells.optional(),
        last_error: cells.optional(),
    })
}

fn filter_json(filter: &Filter) -> String {
    serde_json::json!(filter).to_string()
}

fn put_ranges<'a>(lane: LaneId, ranges: impl Iterator<Item = &'a Range<Seq>> + Clone) -> Statement {
    sql("insert into outpour.open_ranges (lane, low, high) select :lane, @low, @high from {given} where true
         on conflict (lane, low) do update set high = excluded.high")
    .bind(":lane", lane)
    .given("@low", ranges.clone(), |range| range.start)
    .given("@high", ranges, |range| range.end)
}

pub(super) async fn add(db: &dyn Dialect, destination: &str, filter: &Filter, start: &Cursor) -> Result<()> {
    // Random, so that a relay which still runs a forgotten lane can't take a new one for it.
    let lane = LaneId(Token::random().0 & i64::MAX);
    let name =
        sql("insert into outpour.destinations (name, wants) values (:name, :wants) on conflict do nothing returning 1")
            .bind(":name", destination.to_owned())
            .bind(":wants", filter_json(filter));
    let row = sql("insert into outpour.lanes (id, destination, mark, mark_id, saved_at)
                   select :lane, :name, :mark, :mark_id, {now} from {given}")
    .bind(":lane", lane)
    .bind(":name", destination.to_owned())
    .bind(":mark", start.mark.seq)
    .bind(":mark_id", start.mark.id);
    let open: Vec<_> = start.open.iter().collect();
    db.write(name, vec![row, put_ranges(lane, open.into_iter())], Synced::Now).await.map(drop)
}

pub(super) async fn list(db: &dyn Dialect) -> Result<Vec<LaneInfo>> {
    let query = sql(concat!(
        "select id, name, wants, lease_until - {now}, ",
        report_columns!(),
        "
         from outpour.lanes join outpour.destinations on name = destination order by name"
    ));
    db.query(query).await?.map(|cells| {
        let (id, destination) = (cells.required()?, cells.required()?);
        let filter = serde_json::from_str(&cells.required::<String>()?).map_err(Error::database)?;
        let leased = cells.required::<i64>()? > 0;
        Ok(LaneInfo { id, destination, filter, held: db.is_locked(id).unwrap_or(leased), report: report(cells)? })
    })
}

pub(super) async fn forget(db: &dyn Dialect, lane: LaneId) -> Result<bool> {
    let lock = db.lock(lane)?;
    if matches!(lock, Some(Lock::Busy)) {
        return Ok(false);
    }
    let Some(LaneInfo { destination, report, .. }) = list(db).await?.into_iter().find(|info| info.id == lane) else {
        return Ok(false);
    };
    let guard =
        sql("delete from outpour.lanes where id = :lane and lease_until <= {now} returning 1").bind(":lane", lane);
    let then = vec![
        sql("update outpour.meta set forgotten_dead = forgotten_dead + :dead from {given}").bind(":dead", report.dead),
        sql("delete from outpour.destinations where name in (select :name from {given})").bind(":name", destination),
        sql("delete from outpour.open_ranges where lane in (select :lane from {given})").bind(":lane", lane),
        sql("delete from outpour.parked_keys where lane in (select :lane from {given})").bind(":lane", lane),
        sql("delete from outpour.parked where lane in (select :lane from {given})").bind(":lane", lane),
    ];
    Ok(!db.write(guard, then, Synced::Now).await?.rows.is_empty())
}

pub(super) async fn claim(db: &dyn Dialect, lane: LaneId, owner: Token, filter: &Filter) -> Result<Option<Claim>> {
    let lock = match db.lock(lane)? {
        Some(Lock::Busy) => return Ok(None),
        Some(Lock::Taken(file)) => Some(Arc::new(file) as _),
        None => None,
    };
    schema::check(db).await?;
    let lease = Lease { lane, token: Token::random(), lock };
    // Under a file lock the timed lease stays run out, so whoever gets the lock next gets the lane at once.
    let guard = sql("update outpour.lanes set owner = :owner, token = :token, lease_until = ({now} + :term) * :timed
                     where id = :lane and (lease_until <= {now} or owner = :owner) returning 1");
    let guard = held(guard, &lease)
        .bind(":owner", owner)
        .bind(":term", micros(LEASE_TERM))
        .bind(":timed", lease.lock.is_none());
    let wants = sql("update outpour.destinations set wants = :wants, revision = revision + 1
                     where name = (select destination from outpour.lanes, {given} where id = :lane) and wants <> :wants")
        .bind(":lane", lane)
        .bind(":wants", filter_json(filter));
    if db.write(guard, vec![wants], Synced::Later).await?.rows.is_empty() {
        return Ok(None);
    }

    // The token has changed, so nobody else can save, and what is read now stays true.
    let state = sql(concat!(
        "select revision, mark, mark_id,
                (select position from outpour.parked where lane = :lane order by position desc limit 1), ",
        report_columns!(),
        "
         from outpour.lanes join outpour.destinations on name = destination where id = :lane"
    ));
    let open = sql("select low, high from outpour.open_ranges where lane = :lane");
    // A row below the mark that was recorded after the last save has a number that was handed out again.
    let sound_mark = sql("select seq, id from outpour.events
                          where seq <= (select mark from outpour.lanes where id = :lane)
                            and (id = (select mark_id from outpour.lanes where id = :lane)
                                 or {recorded_at} < (select saved_at from outpour.lanes where id = :lane))
                          order by seq desc limit 1");
    let [state, open, sound_mark] =
        db.read_all([state, open, sound_mark].map(|query| query.bind(":lane", lane))).await?;
    let mut state = state.first();
    Ok(Some(Claim {
        lease,

        revision: state.required()?,
        cursor: Cursor { mark: log::mark(&mut state), open: open.map(log::range)?.into_iter().collect() },
        sound_mark: log::mark(&mut sound_mark.first()),
        last_position: state.optional().unwrap_or_default(),
        report: report(&mut state)?,
    }))
}

fn held(statement: Statement, lease: &Lease) -> Statement {
    statement.bind(":lane", lease.lane).bind(":token", lease.token)
}

async fn revision_if_held(db: &dyn Dialect, lease: &Lease) -> Result<Option<i64>> {
    let query = sql("select revision from outpour.lanes join outpour.destinations on name = destination
                     where id = :lane and token = :token");
    Ok(db.query(held(query, lease)).await?.first().optional())
}

pub(super) async fn renew(db: &dyn Dialect, lease: &Lease) -> Result<Option<i64>> {
    if lease.lock.is_some() {
        return revision_if_held(db, lease).await;
    }
    let renew = sql("update outpour.lanes set lease_until = {now} + :term where id = :lane and token = :token
                     returning (select revision from outpour.destinations where name = destination)");
    let renew = held(renew, lease).bind(":term", micros(LEASE_TERM));
    Ok(db.write(renew, Vec::new(), Synced::Later).await?.first().optional())
}

pub(super) async fn release(db: &dyn Dialect, lease: &Lease) -> Result<()> {
    if lease.lock.is_none() {
        let release = sql("update outpour.lanes set lease_until = 0 where id = :lane and token = :token");
        db.write(held(release, lease), Vec::new(), Synced::Now).await?;
    }
    Ok(())
}

pub(super) async fn save(db: &dyn Dialect, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
    let Save { cursor, report, .. } = save;
    let guard = sql("update outpour.lanes
                     set token = :next, saved_at = {now}, mark = :mark, mark_id = :mark_id, epoch = :epoch, delivered = :delivered,
                         dead = :dead, last_success = :last_success, down_since = :down_since, last_error = :last_error
                     where id = :lane and token = :token
                       and (:mark = 0 or exists (select 1 from outpour.events e where seq = :mark and e.id = :mark_id))
                     returning 1");
    let guard = held(guard, lease)
        .bind(":next", next)
        .bind(":mark", cursor.mark.seq)
        .bind(":mark_id", cursor.mark.id)
        .bind(":epoch", report.epoch)
        .bind(":delivered", report.delivered)
        .bind(":dead", report.dead)
        .bind(":last_success", report.last_success)
        .bind(":down_since", report.down_since)
        .bind(":last_error", report.last_error.clone());
    let delete_ranges = sql("delete from outpour.open_ranges where {rowid} in (
                               select (select {rowid} from outpour.open_ranges where lane = :lane and low = @low) from {given})")
        .bind(":lane", lease.lane)
        .given("@low", &cursor.delete, |start| *start);
    let mut then = vec![delete_ranges, put_ranges(lease.lane, cursor.put.iter())];
    then.extend(parked::changes(lease.lane, save));

    // A key goes on once its dead letter is stored, so that save must not be lost.
    let sync = if save.deaths.is_empty() { Synced::Later } else { Synced::Now };
    if !db.write(guard, then, sync).await?.rows.is_empty() {
        return Ok(true);
    }
    // An earlier try may have committed without our hearing of it.
    Ok(revision_if_held(db, &Lease { token: next, ..lease.clone() }).await?.is_some())
}
