//! Retrying and skipping events that are pending.

use std::time::Duration;

use super::{
    Action,
    borrow::Borrowed,
    bulk::Job,
    walk::{PAGE, Walk},
};
use crate::{
    Result,
    engine::{Failure, Mark, Moment, Position, Progress, Row, RowState, Save, Wait},
    store::{Copied, CopyQuery},
};

const SKIPPED: &str = "skipped by an operator";

pub(super) async fn count(job: &Job<'_>, action: Action) -> Result<u64> {
    go_through(job, action, None).await
}

pub(super) async fn run(job: &Job<'_>, action: Action) -> Result<u64> {
    // Most of many sources have nothing to do, and their relays needn't be disturbed.
    if job.outbox.source().is_some() && count(job, action).await? == 0 {
        return Ok(0);
    }
    let mut borrowed = Borrowed::take(job.outbox, &job.it.name).await?;
    let changed = go_through(job, action, Some(&mut borrowed)).await;
    borrowed.give_back().await.and(changed)
}

fn skipped(row: Row, now: Moment) -> Row {
    let none = Failure { attempts: 0, first_at: now, last_at: now, counted: Duration::ZERO, reason: SKIPPED.into() };
    let failure = match row.failure {
        Some(failure) => Failure { last_at: now, reason: format!("{SKIPPED}: {}", failure.reason), ..failure },
        None => none,
    };
    Row { state: RowState::Dead, failure: Some(failure), ..row }
}

/// Without the lanes it only counts.
async fn go_through(job: &Job<'_>, action: Action, mut borrowed: Option<&mut Borrowed<'_>>) -> Result<u64> {
    let (Job { outbox, it, filter, through }, store) = (job, &*job.outbox.store);
    let lanes: Vec<_> = match &borrowed {
        Some(borrowed) => borrowed.claims.iter().map(|claim| claim.lease.lane).collect(),
        None => it.lanes.iter().map(|lane| lane.id).collect(),
    };
    let (itinerary, now, mut total) = (store.itinerary(&it.name).await?, store.now().await?, 0);
    for (shard, (&lane, (cursor, _))) in lanes.iter().zip(&itinerary.lanes).enumerate() {
        let claim = borrowed.as_ref().map(|borrowed| &borrowed.claims[shard]);
        let (mut report, mut last_position) = claim.map(|it| (it.report.clone(), it.last_position)).unwrap_or_default();
        let mut progress = Progress::new(cursor.clone());
        let (mut after, mut walk) = (Some(Position::FIRST), None);
        if action == Action::Skip {
            walk = Some(Walk::new(store, filter, &cursor.unsettled(*through)).await?);
        }

        // Parked rows first, since they come before those of their key that are still in the log.
        loop {
            let mut save = Save::default();
            if let Some(position) = after {
                let rows = store.copies(&CopyQuery::Pending { lane, after: position, limit: PAGE }).await?;
                after = rows.get(PAGE - 1).map(|last| last.row.position);
                for Copied { row, .. } in
                    rows.into_iter().filter(|it| it.head.seq <= *through && filter.picks(&it.head))
                {
                    if row.state == RowState::Parked && row.failure.is_some() {
                        save.put_keys.push((row.key, Wait::default()));
                    }
                    save.update.extend((action == Action::Skip).then(|| (row.position, skipped(row, now))));
                }
            } else if let Some(walk) = &mut walk
                && let Some(heads) = walk.next().await?
            {
                // Read after the rows, so that none is judged by a filter from before its commit.
                let it = &outbox.destination(&it.name).await?;
                for head in heads {
                    let key = outbox.key_of(&head);
                    if key.shard(lanes.len()) == shard && outbox.is_pending(&head, it, &itinerary) {
                        last_position.0 += 1;
                        let row = Row { position: last_position, key, state: RowState::Dead, failure: None };
                        save.copy.push((head.seq, skipped(row, now)));
                    }
                    // The others are passed over as the lane would, which keeps the open ranges few.
                    progress.close(head.seq);
                    if head.seq > progress.mark.seq {
                        progress.mark = Mark { seq: head.seq, id: Some(head.id) };
                    }
                }
            } else {
                break;
            }

            let dead = save.update.len() + save.copy.len();
            total += if action == Action::Skip { dead } else { save.put_keys.len() } as u64;
            let Some(borrowed) = &mut borrowed else {
                progress.take_change();
                continue;
            };
            if dead + save.put_keys.len() > 0 {
                report.dead += dead as i64;
                borrowed.save(shard, &Save { cursor: progress.take_change(), report: report.clone(), ..save }).await?;
            }
            borrowed.keep().await?;
        }
    }
    Ok(total)
}
