//! One status query for all the scrapes and dashboards that ask at about the same time.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use outpour::{
    Outboxes,
    admin::{Console, Status},
};
use tokio::time::{Instant, timeout};

use super::problem::Problem;

const FRESH_FOR: Duration = Duration::from_millis(250);
/// How long a client is kept waiting. The query goes on, for those who come later.
const PATIENCE: Duration = Duration::from_secs(2);
/// The console gives each of several sources 5 s, and then answers for the others.
const PATIENCE_WITH_SOURCES: Duration = Duration::from_secs(6);
const ABANDONED_AFTER: Duration = Duration::from_secs(10);

/// Gives the answer, and when it came.
type Query = Shared<BoxFuture<'static, (Result<Status, Problem>, Instant)>>;

#[derive(Default)]
pub struct SharedStatus(Mutex<Option<Query>>);

impl SharedStatus {
    pub async fn of(&self, outboxes: &Outboxes) -> Result<Status, Problem> {
        let outboxes = outboxes.all();
        let patience = if outboxes.len() > 1 { PATIENCE_WITH_SOURCES } else { PATIENCE };
        let query = self.join_or_start(async move { Ok(Console::new(outboxes).status().await?) });
        timeout(patience, query).await.map_err(|_| too_slow())?.0
    }

    /// So that whoever has changed something sees it.
    pub fn expire(&self) {
        self.latest().take();
    }

    fn join_or_start(&self, ask: impl Future<Output = Result<Status, Problem>> + Send + 'static) -> Query {
        let mut latest = self.latest();
        latest.take_if(|query| query.peek().is_some_and(|(_, answered)| answered.elapsed() > FRESH_FOR));
        let start = || {
            let asking = tokio::spawn(timeout(ABANDONED_AFTER, ask));
            let answer = async { asking.await?.map_err(|_| too_slow())? };
            let query = answer.map(|answer| (answer, Instant::now())).boxed().shared();
            // Dates the answer even if nobody waits for it any more.
            tokio::spawn(query.clone());
            query
        };
        latest.get_or_insert_with(start).clone()
    }

    fn latest(&self) -> MutexGuard<'_, Option<Query>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn too_slow() -> Problem {
    Problem::unavailable("the database doesn't answer in time; try again")
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    async fn recorded(count: u64) -> Result<Status, Problem> {
        let mut status = Status::default();
        status.recorded = count;
        Ok(status)
    }

    #[tokio::test]
    async fn those_who_ask_meanwhile_get_the_answer_of_the_query_under_way() {
        let (shared, (answer, answered)) = (SharedStatus::default(), oneshot::channel());
        drop(shared.join_or_start(async { recorded(answered.await.unwrap()).await }));
        let second = shared.join_or_start(recorded(2));
        answer.send(1).unwrap();
        assert_eq!(second.await.0.unwrap().recorded, 1);
        shared.expire();
        assert_eq!(shared.join_or_start(recorded(3)).await.0.unwrap().recorded, 3);
    }
}
