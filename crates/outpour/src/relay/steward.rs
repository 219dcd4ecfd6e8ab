//! One relay's work on one outbox: it reads the roster again and again, and starts and stops lanes to match.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep},
};
use tracing::Instrument;

use super::{
    budget::Budget,
    declare::Declaration,
    dispatcher::Found,
    member::Member,
    plan::{Plan, Post},
    reshard::reshard,
    resume::{Duty, Orders, Site},
    retention, schedule,
    shutdown::Stop,
};
use crate::{
    ErrorKind, Result,
    engine::{DestinationInfo, Gate, LaneId, Mark, Offer, Roster},
    persist::Attempts,
    store::Feed,
};

/// Often enough, beside other relays, to take over within a second.
const MUSTER_IN_COMPANY: Duration = Duration::from_millis(200);
const MUSTER_ALONE: Duration = Duration::from_secs(1);
const SLOWEST_MUSTER: Duration = Duration::from_secs(2);
/// Before a lane that has ended starts again.
const REST: Duration = Duration::from_millis(100);

pub(super) struct Steward {
    site: Arc<Site>,
    plans: watch::Receiver<Arc<Plan>>,
    plan: Arc<Plan>,
    declaration: Declaration,
    member: Member,
    /// The outbox's URI at the first muster, unless it was new even then.
    first_source: Option<String>,
    is_new: bool,
    seed: u64,
    stop: Stop,
    running: BTreeMap<LaneId, Running>,
    /// Each returns its lane, or for a change of shards the first, and how far the log was read.
    tasks: JoinSet<(LaneId, Option<Mark>)>,
    last_marks: BTreeMap<LaneId, Mark>,
    /// What it has told each destination's gate: how many lanes are this relay's, and how many are anyone's.
    portions: BTreeMap<String, (Gate, (usize, usize))>,
}

/// A change of shards has no orders, and can't be stopped.
struct Running {
    orders: Option<watch::Sender<Orders>>,
    stop: Stop,
}

impl Steward {
    pub async fn serve(
        found: Found,
        mut plans: watch::Receiver<Arc<Plan>>,
        budget: Arc<Budget>,
        seed: u64,
        stop: Stop,
    ) {
        let store = found.outbox.store.clone();
        #[cfg(feature = "sql")]
        if let Some((database, migrate)) = &found.database {
            let opening = crate::persist::persist("open the outbox", || database.ready(*migrate));
            let Some(()) = stop.signal.run_until_cancelled(opening).await else { return };
        }
        let (member, plan) = (Member::new(store.clone(), Offer::default()), plans.borrow_and_update().clone());
        let (convoy, nudge) = Default::default();
        let site = Site { outbox: found.outbox, feed: Feed::new(store), convoy, budget, owner: member.id, nudge };
        let (first_source, running, tasks, last_marks, portions) = Default::default();
        let mut this = Self {
            site: site.into(),
            declaration: Declaration::of(&plan),
            is_new: found.is_new,
            stop: stop.clone(),
            plans,
            plan,
            member,
            first_source,
            seed,
            running,
            tasks,
            last_marks,
            portions,
        };
        stop.signal.run_until_cancelled(this.keep()).await;

        for (post, source) in this.plan.posts.values().flat_map(|post| Some(post).zip(this.site.outbox.source())) {
            post.precedent.forget(source);
        }
        let Self { member, mut tasks, portions, .. } = this;
        tokio::join!(member.leave(), async { while tasks.join_next().await.is_some() {} });
        portions.into_values().for_each(|(gate, portion)| gate.change_portion(portion, (0, 0)));
    }

    async fn keep(&mut self) {
        let (site, plans) = (self.site.clone(), self.plans.clone());
        // Only once every destination is known, or it could delete what a new one wants.
        let roster = self.muster().await;
        let captures = async {
            #[cfg(feature = "sql")]
            site.outbox.watch_captures().await;
        };
        tokio::join!(
            retention::enforce(&*site.outbox.store, plans),
            schedule::keep(&site),
            captures,
            self.follow(roster)
        );
    }

    async fn follow(&mut self, mut roster: (Roster, Instant)) {
        loop {
            self.act(&roster.0, roster.1);
            let is_alone =
                roster.0.members.len() == 1 && roster.0.assign().keys().all(|it| self.running.contains_key(it));
            let pause = self.site.budget.stretch(if is_alone { MUSTER_ALONE } else { MUSTER_IN_COMPANY });
            tokio::select! {
                () = sleep(pause.min(SLOWEST_MUSTER)) => {}
                () = self.site.nudge.notified() => {}
                Ok(()) = self.plans.changed() => self.plans.mark_changed(),
                Some(ended) = self.tasks.join_next() => self.ended(ended.ok()),
            }
            roster = self.muster().await;
        }
    }

    fn ended(&mut self, ended: Option<(LaneId, Option<Mark>)>) {
        let Some((lane, mark)) = ended else { return };
        self.running.remove(&lane);
        self.last_marks.extend(mark.map(|mark| (lane, mark)));
    }

    /// Returns a roster that agrees with the plan, and when it was asked for.
    async fn muster(&mut self) -> (Roster, Instant) {
        let (mut attempts, mut rounds) = (Attempts::new("work on the outbox"), 0);
        loop {
            // First, since a lane that ends while the roster is on its way may show in it as still held.
            while let Some(ended) = self.tasks.try_join_next() {
                self.ended(ended.ok());
            }
            if let Some(Some(mustered)) = attempts.make(self.try_to_muster()).await {
                return mustered;
            }
            // A few rounds bring a roster into line. If something keeps undoing that, the database mustn't suffer.
            rounds += 1;
            if rounds > 5 {
                sleep(REST).await;
            }
        }
    }

    async fn try_to_muster(&mut self) -> Result<Option<(Roster, Instant)>> {
        if self.plans.has_changed().unwrap_or(false) {
            self.plan = self.plans.borrow_and_update().clone();
            self.declaration = Declaration::of(&self.plan);
        }
        let (outbox, lanes) = (&self.site.outbox, Vec::from_iter(self.running.keys().copied()));
        self.member.offer = Offer {
            wants: self.plan.posts_for(outbox).map(|(post, filter)| (post.destination.name.clone(), filter)).collect(),
            roams: self.site.budget.has_many_sources(),
            borrows: None,
        };

        let asked = Instant::now();
        let roster = outbox.store.roster().await.inspect_err(|error| {
            if error.kind() == ErrorKind::Schema {
                self.running.values().for_each(|running| running.stop.signal.cancel());
            }
        })?;
        self.is_new |= *self.first_source.get_or_insert_with(|| roster.source.clone()) != roster.source;
        self.member.renew(&lanes).await?;
        if !self.member.is_on(&roster, &lanes).await?
            || !self.declaration.agrees(&self.plan, outbox, &roster, self.is_new).await?
        {
            return Ok(None);
        }

        (self.is_new, self.first_source) = (false, Some(roster.source.clone()));
        Ok(Some((roster, asked)))
    }

    fn act(&mut self, roster: &Roster, asked: Instant) {
        let (assigned, plan, me) = (roster.assign(), self.plan.clone(), self.member.id);
        let (mut mine, mut portions) = (Vec::new(), BTreeMap::new());
        for it in &roster.destinations {
            let name = roster.able(it).find(|(id, ..)| *id == me).map(|(_, name, _)| name);
            let Some(post) = name.and_then(|name| plan.posts.get(name)) else { continue };
            self.site.outbox.fallback.set_paused(&post.destination.name, it.paused);
            self.site.outbox.source().inspect(|source| post.precedent.note(source, it));
            if it.shards != it.lanes.len() && !it.is_held() && !roster.is_borrowed(it) {
                self.start_resharding(it, roster);
            }
            let before = mine.len();
            for (shard, lane) in it.lanes.iter().enumerate() {
                let orders = Orders::new(&plan, post, roster, it, lane, asked);
                if let Some(sender) = self.running.get(&lane.id).and_then(|running| running.orders.as_ref()) {
                    sender.send_replace(orders);
                } else if assigned.get(&lane.id) == Some(&me) && lane.holder.is_none_or(|holder| holder == me) {
                    self.start(post, it, shard, orders);
                }
                mine.extend((assigned.get(&lane.id) == Some(&me)).then_some(lane.id));
            }
            let all = it.lanes.iter().filter(|lane| assigned.contains_key(&lane.id)).count();
            self.tell_gate(post, (mine.len() - before, all), &mut portions);
        }
        for (_, running) in self.running.iter().filter(|(lane, _)| !mine.contains(lane)) {
            running.stop.signal.cancel();
        }
        for (gate, portion) in std::mem::replace(&mut self.portions, portions).into_values() {
            gate.change_portion(portion, (0, 0));
        }
        // How far it read in a lane that it has given up says nothing of a later rewind.
        self.last_marks.retain(|lane, _| mine.contains(lane));
        self.site.feed.keep(self.site.budget.room_for_reads(mine.len()));
    }

    /// Moves the destination's entry from `self.portions` to `next`.
    fn tell_gate(&mut self, post: &Post, portion: (usize, usize), next: &mut BTreeMap<String, (Gate, (usize, usize))>) {
        let name = &post.destination.name;
        let told = self.portions.remove(name).filter(|(gate, _)| gate.is(&post.gate));
        if told.as_ref().is_none_or(|(_, told)| *told != portion) && portion.0 == 0 && portion.1 > 0 {
            tracing::info!(destination = name, "other relays are running it; waiting to take over");
        }
        post.gate.change_portion(told.map_or((0, 0), |(_, told)| told), portion);
        next.insert(name.clone(), (post.gate.clone(), portion));
    }

    fn start(&mut self, post: &Post, it: &DestinationInfo, shard: usize, orders: Orders) {
        let (lane, shards) = (it.lanes[shard].id, it.lanes.len());
        if self.running.contains_key(&lane) {
            return;
        }
        let ((sender, orders), stop) = (watch::channel(orders), self.stop.child());
        self.seed = self.seed.wrapping_add(1);
        let duty = Duty { site: self.site.clone(), lane, shard, shards, orders, seed: self.seed, stop: stop.clone() };
        let last_mark = self.last_marks.get(&lane).copied();
        let tenure = async move {
            let served = AssertUnwindSafe(duty.serve(last_mark)).catch_unwind().await;
            let mark = served.inspect_err(|_| tracing::error!("the lane crashed, and starts again from its last save"));
            duty.stop.signal.run_until_cancelled(sleep(REST)).await;
            (lane, mark.ok().flatten())
        };
        let span =
            tracing::error_span!("lane", destination = %post.destination.name, shard = (shards > 1).then_some(shard));
        self.tasks.spawn(tenure.instrument(span));
        self.running.insert(lane, Running { orders: Some(sender), stop });
    }

    fn start_resharding(&mut self, it: &DestinationInfo, roster: &Roster) {
        let (first, stop) = (it.lanes[0].id, self.stop.signal.clone());
        if it.lanes.iter().all(|lane| !self.running.contains_key(&lane.id)) {
            let resharding = reshard(self.site.outbox.store.clone(), it.clone(), roster.now);
            let task = async move {
                // One that is under way may finish, so that its leases aren't left to run out.
                tokio::select! {
                    () = resharding => {}
                    () = stop.cancelled().then(|()| sleep(MUSTER_ALONE)) => {}
                }
                (first, None)
            };
            self.tasks.spawn(task.instrument(tracing::error_span!("lane", destination = %it.name)));
            self.running.insert(first, Running { orders: None, stop: Stop::default() });
        }
    }
}
