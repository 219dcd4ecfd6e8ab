//! Sending retained events again.

use super::{Action, Effect, bulk::Job, moved_on::Keys, walk::Walk};
use crate::{
    Error, Result,
    engine::{Itinerary, Position, Seq},
    store::{Head, Replay},
};

/// A lane numbers its own rows from 1, so replays from the log have the room below, each command a part of its own.
const FIRST_POSITION: i64 = -(1 << 62);

struct Picker<'a> {
    job: &'a Job<'a>,
    action: Action,
    itinerary: Itinerary,
}

impl<'a> Picker<'a> {
    async fn new(job: &'a Job<'a>, action: Action) -> Result<(Self, Walk<'a>)> {
        let itinerary = job.outbox.store.itinerary(&job.it.name).await?;
        if itinerary.lanes.len() != job.it.lanes.len() {
            return Err(Error::database("the destination's shards have just changed; try again"));
        }
        let range = Seq(0)..job.through.min(itinerary.highest_mark()).next();
        Ok((Self { job, action, itinerary }, Walk::new(&*job.outbox.store, &job.filter, &[range]).await?))
    }

    /// Leaves out those that are parked, which will be sent anyway, and dead letters, which have a replay of their own.
    async fn pick(&self, mut heads: Vec<Head>) -> Result<Vec<Head>> {
        heads.retain(|head| self.picks(head));
        self.job.outbox.without_copies(heads, &self.job.it).await
    }

    fn picks(&self, head: &Head) -> bool {
        let (it, tenant) = (&self.job.it, head.tenant.as_deref());
        let mut judges = self.itinerary.judges(head.seq, &it.filter).flatten();
        it.filter.wants(&head.event_type, tenant)
            && self.itinerary.has_passed(self.job.outbox.key_of(head), head.seq)
            && (self.action == Action::Replay || judges.any(|filter| !filter.wants(&head.event_type, tenant)))
    }
}

pub(super) async fn count(job: &Job<'_>, action: Action) -> Result<Effect> {
    let ((picker, mut walk), mut keys, mut events) = (Picker::new(job, action).await?, Keys::default(), 0);
    while let Some(heads) = walk.next().await? {
        for head in &picker.pick(heads).await? {
            keys.add(job.outbox, head);
            events += 1;
        }
    }
    let is_replayed = |head: &Head| job.filter.picks(head) && picker.picks(head);
    Ok(Effect { events, keys: Some(keys.moved_on(job.outbox, &job.it, &is_replayed).await?) })
}

pub(super) async fn run(job: &Job<'_>, action: Action) -> Result<u64> {
    let ((picker, mut walk), store) = (Picker::new(job, action).await?, &*job.outbox.store);
    let number = store.next_replay(&job.it.name).await?;
    let (mut position, mut copied) = (FIRST_POSITION + (i64::from(number) << 36), 0);
    while let Some(heads) = walk.next().await? {
        let replay = |head: &Head| {
            let key = job.outbox.key_of(head);
            position += 1;
            Replay {
                lane: job.it.lanes[key.shard(job.it.lanes.len())].id,
                position: Position(position),
                key,
                seq: head.seq,
            }
        };
        let replays: Vec<_> = picker.pick(heads).await?.iter().map(replay).collect();
        if !replays.is_empty() {
            copied += store.add_replays(&job.it.name, number, &replays).await?;
        }
    }
    Ok(copied)
}
