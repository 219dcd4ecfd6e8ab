//! Statements on one lane: its lease, and the save.

use std::ops::Range;

use async_trait::async_trait;

use super::{
    Sql,
    dialect::{Lockable, Synced, Taken},
    log, parked,
    statement::{Cells, Statement, delete_each, sql},
};
use crate::{
    Result,
    engine::{
        Cursor, KeyHash, KeyQuery, LaneId, Loaded, Moment, Position, Refill, Report, Save, Seq, Token, Wait, micros,
    },
    store::{Claim, LEASE_TERM, Lanes, Lease},
};

/// The columns that [`report`] reads.
macro_rules! report_columns {
    () => {
        "epoch, delivered, dead, last_success, down_since, last_error"
    };
}
pub(super) use report_columns;

pub(super) fn report(cells: &mut Cells) -> Result<Report> {
    Ok(Report {
        epoch: cells.required()?,
        delivered: cells.required()?,
        dead: cells.required()?,
        last_success: cells.optional(),
        down_since: cells.optional(),
        last_error: cells.optional(),
    })
}

pub(super) fn with_report(statement: Statement, report: &Report) -> Statement {
    statement
        .bind(":epoch", report.epoch)
        .bind(":delivered", report.delivered)
        .bind(":dead", report.dead)
        .bind(":last_success", report.last_success)
        .bind(":down_since", report.down_since)
        .bind(":last_error", report.last_error.clone())
}

pub(super) fn put_ranges(lane: LaneId, ranges: &[Range<Seq>]) -> Statement {
    sql("insert into outpour.open_ranges (lane, low, high) select :lane, @low, @high from {given} where true
         on conflict (lane, low) do update set high = excluded.high")
    .bind(":lane", lane)
    .ranges(ranges)
}

fn held(statement: Statement, lease: &Lease) -> Statement {
    statement.bind(":lane", lease.lane).bind(":token", lease.token)
}

/// Under a file lock the timed lease stays run out, so whoever gets the lock next gets the lane at once.
fn renewing(statement: Statement, lease: &Lease) -> Statement {
    held(statement, lease).bind(":term", micros(LEASE_TERM)).bind(":timed", lease.lock.is_none())
}

#[async_trait]
impl Lanes for Sql {
    async fn claim(&self, lane: LaneId, owner: Token) -> Result<Option<Claim>> {
        let lock = match self.db.lock(Lockable::Lane(lane))? {
            Some(Taken::Busy) => return Ok(None),
            Some(Taken::Ours(lock)) => Some(lock),
            None => None,
        };
        let lease = Lease { lane, token: Token::random(), lock };
        let take =
            sql("update outpour.lanes set owner = :owner, token = :token, lease_until = ({now} + :term) * :timed
                        where id = :lane and (lease_until <= {now} or owner = :owner) returning 1");
        if self.db.write(renewing(take, &lease).bind(":owner", owner), Vec::new(), Synced::Later).await?.rows.is_empty()
        {
            return Ok(None);
        }

        // The token has changed, so nobody else can save, and what is read now stays true.
        let state = sql(concat!(
            "select mark, mark_id, (select position from outpour.parked where lane = :lane order by position desc limit 1),
                    inherited, ",
            report_columns!(),
            " from outpour.lanes join outpour.destinations on name = destination where id = :lane"
        ));
        let open = sql("select low, high from outpour.open_ranges where lane = :lane");
        // A row below the mark that was recorded after the last save has a number that was handed out again.
        let sound_mark = sql("select seq, id from outpour.events
                              where seq <= (select mark from outpour.lanes where id = :lane)
                                and (id = (select mark_id from outpour.lanes where id = :lane)
                                     or {recorded_at} < (select saved_at from outpour.lanes where id = :lane))
                              order by seq desc limit 1");
        let [state, open, sound_mark] =
            self.db.read_all([state, open, sound_mark].map(|query| query.bind(":lane", lane))).await?;
        if state.rows.is_empty() {
            return Ok(None);
        }
        let mut state = state.first();
        Ok(Some(Claim {
            lease,
            cursor: Cursor { mark: log::mark(&mut state), open: open.map(log::range)?.into_iter().collect() },
            sound_mark: log::mark(&mut sound_mark.first()),
            // Replays from the log have positions below zero.
            last_position: state.optional::<Position>().unwrap_or_default().max(Position::default()),
            inherited: state.json()?.unwrap_or_default(),
            report: report(&mut state)?,
        }))
    }

    async fn release(&self, lease: &Lease) -> Result<()> {
        if lease.lock.is_none() {
            let release = sql("update outpour.lanes set lease_until = 0 where id = :lane and token = :token");
            self.db.write(held(release, lease), Vec::new(), Synced::Now).await?;
        }
        Ok(())
    }

    async fn save_if_held(&self, lease: &Lease, next: Token, save: &Save) -> Result<bool> {
        let Save { cursor, report, .. } = save;
        let guard = sql("update outpour.lanes
                         set token = :next, lease_until = ({now} + :term) * :timed, saved_at = {now}, mark = :mark,
                             mark_id = :mark_id, epoch = :epoch, delivered = :delivered, dead = :dead,
                             last_success = :last_success, down_since = :down_since, last_error = :last_error
                         where id = :lane and token = :token
                           and (:mark = 0 or exists (select 1 from outpour.events e where seq = :mark and e.id = :mark_id))
                         returning 1");
        let guard = with_report(renewing(guard, lease), report)
            .bind(":next", next)
            .bind(":mark", cursor.mark.seq)
            .bind(":mark_id", cursor.mark.id);
        let delete_ranges = delete_each!("open_ranges", "lane = :lane and low = @low").bind(":lane", lease.lane).given(
            "@low",
            &cursor.delete,
            |start| *start,
        );
        let mut then = vec![delete_ranges, put_ranges(lease.lane, &cursor.put)];
        then.extend(parked::changes(lease.lane, save));

        // A key goes on once its dead letter is stored, so that save must not be lost.
        let sync = if save.deaths.is_empty() { Synced::Later } else { Synced::Now };
        if !self.db.write(guard, then, sync).await?.rows.is_empty() {
            return Ok(true);
        }
        // An earlier try may have committed without our hearing of it.
        Ok(!self.db.query(parked::if_held(&Lease { token: next, ..lease.clone() })).await?.rows.is_empty())
    }

    async fn parked_keys(&self, lease: &Lease, query: &KeyQuery) -> Result<Option<Vec<(KeyHash, Wait)>>> {
        parked::keys(&*self.db, lease, query).await
    }

    async fn end_outage(&self, lane: LaneId, since: Moment) -> Result<()> {
        parked::end_outage(&*self.db, lane, since).await
    }

    async fn parked_rows(&self, lease: &Lease, keys: &[Refill], weight: usize) -> Result<Option<Loaded>> {
        parked::rows(self, lease, keys, weight).await
    }

    async fn replay_rows(&self, lease: &Lease, after: Position, weight: usize) -> Result<Option<Loaded>> {
        parked::replays(self, lease, after, weight).await
    }
}
