//! Waits for a lane's lease, runs the lane while it lasts, and starts over.

use std::{panic::AssertUnwindSafe, time::Duration};

use futures_util::FutureExt;
use tokio::time::sleep;

use tracing::Instrument;

use super::{Hook, Stop, register::lane_for, tenure::Tenure};
use crate::{
    Destination, Outbox, Result, Retry,
    clock::Clock,
    engine::{KeyHash, KeyQuery, Lane, Mark, ParkedKeys, Seq, Settings},
    message::Route,
    persist::persist,
    store::{Claim, Lease, Reader, Store, Token},
};

const CLAIM_EVERY: Duration = Duration::from_millis(500);
const KEYS_IN_A_PAGE: usize = 20_000;

/// One relay's duty towards one destination.
pub(super) struct Post {
    pub outbox: Outbox,
    pub destination: Destination,
    pub window: usize,
    pub seed: u64,
    pub hooks: Vec<Hook>,
    pub stop: Stop,
}

impl Post {
    pub fn store(&self) -> &dyn Store {
        &*self.outbox.store
    }

    pub async fn keep(self) {
        let span = tracing::error_span!("lane", destination = %self.destination.name);
        let (owner, mut last_mark) = (Token::random(), None);
        while !self.stop.signal.is_cancelled() {
            let serving = AssertUnwindSafe(self.serve(owner, last_mark)).catch_unwind();
            match serving.instrument(span.clone()).await {
                Ok(mark) => last_mark = mark.or(last_mark),
                Err(_) => tracing::error!(parent: &span, "the lane crashed, and starts again from its last save"),
            }
            self.stop.signal.run_until_cancelled(sleep(Duration::from_millis(100))).await;
        }
    }

    /// Returns how far it had read when it ended.
    async fn serve(&self, owner: Token, last_mark: Option<Mark>) -> Option<Mark> {
        let claim = self.wait_for_lease(owner).await?;
        let Claim { lease, revision, mut cursor, sound_mark, report, last_position } = claim;
        let parked_keys = self.parked_keys(&lease).await?;
        let source = persist("read the outbox's source", || self.store().source()).await;
        let route = Route { source, destination: self.destination.name.clone() };
        let clock = Clock::starting_at(persist("read the time", || self.store().now()).await);
        let mut lane =
            Lane::new(self.settings(), route.into(), cursor.clone(), report, parked_keys, last_position, self.seed);

        let mut rewound = sound_mark != cursor.mark;
        if let Some(mark) = last_mark {
            rewound |= persist("read the log", || self.store().scan(mark.seq, &[], 1)).await.mark_id != mark.id;
        }
        let rewind = rewound.then(|| {
            tracing::warn!(
                "the log has gone back in time, or rows were deleted by hand; some events may be sent again"
            );
            cursor.mark = sound_mark;
            cursor.open.remove(sound_mark.seq.next()..Seq::END);
            lane.rewind(sound_mark, clock.now())
        });
        Some(Tenure::new(self, lane, lease, revision, clock, Reader::new(&cursor)).run(rewind).await)
    }

    async fn wait_for_lease(&self, owner: Token) -> Option<Claim> {
        let mut told = false;
        loop {
            let claiming = persist("take the lease", || self.claim(owner));
            // A claim that is under way may finish, so that its lease is released rather than left to run out.
            let claim = tokio::select! {
                biased;
                claim = claiming => claim,
                () = self.stop.signal.cancelled().then(|()| sleep(CLAIM_EVERY)) => return None,
            };
            if claim.is_some() {
                tracing::info!("delivering");
                return claim;
            }
            if !std::mem::replace(&mut told, true) {
                tracing::info!("another relay holds the lease; waiting to take over");
            }
            self.stop.signal.run_until_cancelled(sleep(CLAIM_EVERY)).await?;
        }
    }

    async fn claim(&self, owner: Token) -> Result<Option<Claim>> {
        let lane = lane_for(self.store(), &self.destination).await?;
        self.store().claim(lane, owner, &self.destination.filter).await
    }

    async fn parked_keys(&self, lease: &Lease) -> Option<ParkedKeys> {
        let (mut parked_keys, mut next) = (ParkedKeys::default(), Some(i64::MIN));
        while let Some(first) = next {
            let query = KeyQuery::From(KeyHash(first), KEYS_IN_A_PAGE);
            let page = persist("load parked keys", || self.store().parked_keys(lease, &query)).await?;
            page.iter().for_each(|(key, _)| parked_keys.add(*key));
            next = page.get(KEYS_IN_A_PAGE - 1).and_then(|(last, _)| last.0.checked_add(1));
        }
        Some(parked_keys)
    }

    fn settings(&self) -> Settings {
        let Destination { filter, retry, concurrency, sink, .. } = self.destination.clone();
        let manner = sink.manner();
        Settings {
            filter,
            retry: retry.unwrap_or_else(if self.store().is_durable() { Retry::default } else { Retry::best_effort }),
            concurrency,
            batch: manner.batch,
            in_log_order: manner.in_log_order,
            window: self.window,
            save_every: self.store().save_every(),
        }
    }
}
