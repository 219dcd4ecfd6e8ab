//! Takes a lane's lease, and picks the lane up where it is stored.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep},
};

use super::{
    budget::Budget,
    convoy::Convoy,
    plan::{Plan, Post},
    shutdown::Stop,
    tenure::Tenure,
};
use crate::{
    Outbox, Retry,
    clock::Clock,
    engine::{
        DestinationInfo, Filter, KeyHash, KeyQuery, Lane, LaneId, LaneInfo, Mark, ParkedKeys, Resumed, Roster,
        Settings, Share, Token,
    },
    message::Route,
    persist::persist,
    store::{Claim, Feed, Lease, Reader, Store},
};

const KEYS_IN_A_PAGE: usize = 20_000;
const SLOWEST_SAVE: Duration = Duration::from_secs(1);
/// How long a claim that is under way may go on after a stop, so that its lease is released rather than left to run out.
const CLAIM_GRACE: Duration = Duration::from_millis(500);

/// What the lanes of one outbox have in common.
pub(super) struct Site {
    pub outbox: Outbox,
    pub feed: Feed,
    pub convoy: Convoy,
    pub budget: Arc<Budget>,
    pub owner: Token,
    /// Asks the steward for new orders now.
    pub nudge: Notify,
}

/// What the latest roster means for one lane.
#[derive(Clone)]
pub(super) struct Orders {
    pub plan: Arc<Plan>,
    pub post: Arc<Post>,
    pub source: String,
    /// The stored one, which may be wider than the plan's.
    pub filter: Filter,
    /// The destination's, and the whole roster's.
    pub revision: i64,
    pub roster_revision: i64,
    /// How many lanes the outbox has.
    lanes: u32,
    pub token: Token,
    /// Counted from `asked`.
    pub lease_left: Duration,
    /// A moment before the roster's snapshot.
    pub asked: Instant,
}

impl Orders {
    pub fn new(
        plan: &Arc<Plan>,
        post: &Arc<Post>,
        roster: &Roster,
        it: &DestinationInfo,
        lane: &LaneInfo,
        asked: Instant,
    ) -> Self {
        Self {
            plan: plan.clone(),
            post: post.clone(),
            source: roster.source.clone(),
            filter: it.filter.clone(),
            revision: it.revision,
            roster_revision: roster.revision(),
            lanes: roster.destinations.iter().map(|it| it.lanes.len() as u32).sum(),
            token: lane.token,
            lease_left: lane.lease_until.since(roster.now),
            asked,
        }
    }

    pub fn settings(&self, store: &dyn Store) -> Settings {
        let destination = &self.post.destination;
        Settings {
            filter: self.filter.clone(),
            retry: destination.retry.clone().unwrap_or_else(if store.is_durable() {
                Retry::default
            } else {
                Retry::best_effort
            }),
            on_dead: destination.on_dead,
            manner: destination.sink.manner(),
            save_every: store.save_every(),
            // So that many lanes write about as often as one.
            save_cursor_every: (store.save_every() * if store.is_durable() { self.lanes } else { 1 }).min(SLOWEST_SAVE),
        }
    }
}

/// One relay's duty towards one lane.
pub(super) struct Duty {
    pub site: Arc<Site>,
    pub lane: LaneId,
    pub shard: usize,
    pub shards: usize,
    pub orders: watch::Receiver<Orders>,
    pub seed: u64,
    pub stop: Stop,
}

impl Duty {
    pub fn store(&self) -> &dyn Store {
        &*self.site.outbox.store
    }

    /// `last_mark` is how far it had read when it last lost this lane. Returns the same of this time.
    pub async fn serve(&self, last_mark: Option<Mark>) -> Option<Mark> {
        let store = self.store();
        let claiming = persist("take the lease", || async {
            let asked = Instant::now();
            Ok(store.claim(self.lane, self.site.owner).await?.map(|claim| (claim, asked)))
        });
        let (Claim { lease, mut cursor, sound_mark, report, last_position, inherited }, asked) = tokio::select! {
            biased;
            claim = claiming => claim?,
            () = self.stop.signal.cancelled().then(|()| sleep(CLAIM_GRACE)) => return None,
        };
        let claimed = asked..Instant::now();
        tracing::info!("delivering");

        let orders = self.orders.borrow().clone();
        // Sources' clocks may differ, so their lanes go by this machine's.
        let now = match store.tenant() {
            Some(_) => jiff::Timestamp::now().into(),
            None => persist("read the time", || store.now()).await,
        };
        let clock = *orders.post.clock.get_or_init(|| Clock::starting_at(now));
        let seat = orders.post.gate.seat(&report);
        let resumed = Resumed {
            route: Route { source: orders.source.clone(), destination: orders.post.destination.name.clone() }.into(),
            scope: store.scope(),
            share: Share { shard: self.shard, shards: self.shards, inherited },
            cursor: cursor.clone(),
            parked_keys: self.parked_keys(&lease).await?,
            report,
            last_position,
        };
        let mut lane = Lane::new(orders.settings(store), resumed, seat, self.seed);

        let mut rewound = sound_mark != cursor.mark;
        // Retention has not taken that row unless another relay has moved the stored mark past it.
        if let Some(mark) = last_mark {
            let found = persist("read the log", || store.scan(mark.seq, &[], 1)).await.mark_id;
            rewound |= found != mark.id && (found.is_some() || mark.seq >= cursor.mark.seq);
        }
        let rewind = rewound.then(|| {
            tracing::warn!(
                "the log has gone back in time, or rows were deleted by hand; some events may be sent again"
            );
            cursor.go_back_to(sound_mark);
            lane.rewind(sound_mark, clock.now())
        });
        Some(Tenure::new(self, orders, lane, lease, claimed, clock, Reader::new(&cursor)).run(rewind).await)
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
}
