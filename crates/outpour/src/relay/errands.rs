//! Does what a lane asks of its store, however often that fails.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{budget::Pool, journal, resume::Duty};
use crate::{
    engine::{Loaded, Reply, Request, Save, Token},
    persist::{Attempts, persist},
    store::Lease,
};

/// How long a load waits for room for a very large event. Saves wait meanwhile, and it is they that make room.
const WAIT_FOR_ROOM: Duration = Duration::from_millis(100);

pub(super) enum Done {
    /// With the lease's new token, and a moment before the lease was renewed.
    Saved(Token, Instant),
    Answered(Reply),
}

/// Returns `None` if what is stored is no longer this lane's doing.
pub(super) async fn run(duty: &Duty, lease: Lease, request: Request) -> Option<Done> {
    const LOAD: &str = "load parked events";
    let (store, budget) = (duty.store(), &duty.site.budget);
    Some(Done::Answered(match request {
        Request::Save(save) => return store_save(duty, &lease, &save).await,
        Request::EndOutage(since) => {
            persist("make parked events due", || store.end_outage(lease.lane, since)).await;
            Reply::Done
        }
        Request::Keys(query) => Reply::Keys(persist(LOAD, || store.parked_keys(&lease, &query)).await?),
        Request::Parked { keys, weight } => {
            let loaded = persist(LOAD, || store.parked_rows(&lease, &keys, weight)).await?;
            Reply::Rows(complete(duty, loaded, &budget.large_parked).await?)
        }
        Request::Replays { after, weight } => {
            let loaded = persist(LOAD, || store.replay_rows(&lease, after, weight)).await?;
            Reply::Rows(complete(duty, loaded, &budget.large_fresh).await?)
        }
    }))
}

/// Fetches the payload that was withheld, or else leaves its row out.
async fn complete(duty: &Duty, mut loaded: Loaded, pool: &Pool) -> Option<Loaded> {
    if let Some((size, mut last)) = loaded.withheld.take().and_then(|size| Some((size, loaded.rows.pop()?)))
        && let Ok(room) = timeout(WAIT_FOR_ROOM, pool.reserve(size)).await
    {
        let position = last.row.position;
        pool.fill(&mut last.event, room?, || duty.store().copied_event(duty.lane, position)).await?;
        loaded.rows.push(last);
    }
    Some(loaded)
}

async fn store_save(duty: &Duty, lease: &Lease, save: &Save) -> Option<Done> {
    let (next, mut attempts, mut untold) = (Token::random(), Attempts::new("save progress"), &save.deaths[..]);
    // Of the first try, which may be the one that took effect.
    let asked = Instant::now();
    loop {
        match attempts.make(duty.store().save_if_held(lease, next, save)).await {
            Some(false) => return None,
            Some(true) => break,
            None => std::mem::take(&mut untold)
                .iter()
                .for_each(|death| journal::dead_letter(death, "can't store a dead letter yet")),
        }
    }
    if !save.deaths.is_empty() {
        let orders = duty.orders.borrow().clone();
        journal::announce(&orders, &save.deaths);
    }
    Some(Done::Saved(next, asked))
}
