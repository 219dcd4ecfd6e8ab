//! Brings what an outbox has stored about destinations into line with a relay's plan, without undoing other relays'.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::{Instant, sleep};

use super::{
    plan::{Plan, Post},
    register,
};
use crate::{
    Outbox, Result, Start,
    engine::{DestinationInfo, Filter, Roster, Seq},
    store::{Amendment, Store},
};

/// How long a relay that wants more must have been away, since it may only be restarting.
const NARROW_AFTER: Duration = Duration::from_mins(1);
/// How long a source waits to hear how the others have a destination that is new to it.
const WAIT_FOR_PRECEDENT: Duration = Duration::from_millis(300);

/// What a relay that has just started or reloaded has yet to say. It says each thing once, so two relays never take turns.
pub(super) struct Declaration {
    made: Instant,
    shards: BTreeSet<String>,
    /// Each with the time before which it may not narrow.
    filters: BTreeMap<String, Instant>,
    /// Destinations for which it has said that it obeys a wider filter than its own.
    warned: BTreeSet<String>,
}

impl Declaration {
    pub fn of(plan: &Plan) -> Self {
        let (made, names) = (Instant::now(), || plan.posts.keys().cloned());
        Self {
            made,
            shards: names().collect(),
            filters: names().map(|name| (name, made)).collect(),
            warned: BTreeSet::new(),
        }
    }

    /// Returns false if it has changed something, and the roster is out of date.
    pub async fn agrees(&mut self, plan: &Plan, outbox: &Outbox, roster: &Roster, is_new: bool) -> Result<bool> {
        let mut agrees = true;
        for (post, filter) in plan.posts_for(outbox) {
            let (destination, name) = (&post.destination, &post.destination.name);
            // With both of a renamed destination's names in the plan, the old one means a new destination.
            let Some(stored) =
                roster.meant_by(name).filter(|it| it.name == *name || !plan.posts.contains_key(&it.name))
            else {
                self.add(post, filter, outbox, roster, if is_new { Start::Oldest } else { destination.start }).await?;
                agrees = false;
                continue;
            };
            if self.shards.contains(name) && stored.shards != destination.shards {
                outbox.store.amend(&stored.name, &Amendment::Shards(destination.shards)).await?;
                agrees = false;
            }
            self.shards.remove(name);
            if let Some(wanted) = self.filter_to_store(name, &filter, stored, roster) {
                change_filter(outbox, stored, wanted).await?;
                agrees = false;
            }
        }
        Ok(agrees)
    }

    async fn add(&self, post: &Post, filter: Filter, outbox: &Outbox, roster: &Roster, start: Start) -> Result<()> {
        let mut new = register::as_new(&post.destination, filter);
        if outbox.source().is_some() && !post.precedent.is_known() {
            sleep(WAIT_FOR_PRECEDENT.saturating_sub(self.made.elapsed())).await;
        }
        post.precedent.apply(&mut new);
        if roster.named(&new.name).is_some() {
            (new.name, new.formerly) = (post.destination.name.clone(), Vec::new());
        }
        register::add(&*outbox.store, &new, start).await
    }

    /// A filter widens at once. It narrows only when no relay has wanted more for a while.
    fn filter_to_store(
        &mut self,
        name: &str,
        own: &Filter,
        stored: &DestinationInfo,
        roster: &Roster,
    ) -> Option<Filter> {
        let now = Instant::now();
        if let Some(not_before) = self.filters.get_mut(name)
            && !roster.able(stored).all(|(_, _, other)| own.covers(other))
        {
            *not_before = now + NARROW_AFTER;
        }
        let is_last_word = self.filters.get(name).is_some_and(|&not_before| not_before <= now);
        let wanted = if is_last_word { own.clone() } else { stored.filter.union(own) };
        if !(wanted.covers(&stored.filter) && stored.filter.covers(&wanted)) {
            return Some(wanted);
        }
        if is_last_word {
            self.filters.remove(name);
        } else if !own.covers(&stored.filter) && self.warned.insert(name.into()) {
            let or = if self.filters.contains_key(name) { "for a minute, or" } else { "and" };
            tracing::warn!(
                destination = name,
                "another relay wants more events for it; all are sent until that one has been gone {or} this one is reloaded"
            );
        }
        None
    }
}

async fn change_filter(outbox: &Outbox, stored: &DestinationInfo, new: Filter) -> Result<()> {
    let (store, name, widens) = (&*outbox.store, &stored.name, !stored.filter.covers(&new));
    if !store.amend(name, &Amendment::Filter { old: stored.filter.clone(), new }).await? {
        return Ok(());
    }
    if !widens {
        tracing::info!(destination = name, "its filter is narrower now");
    } else if stored.is_held() || stored.lanes.iter().any(|lane| lane.mark > Seq(0)) {
        let source = outbox.source().map(|tenant| format!(" --source '{}'", tenant.replace('\'', r"'\''")));
        tracing::warn!(
            destination = name,
            "its filter is wider now. To send the retained events that it passed over: \
             `outpour replay --destination {name}{} --passed-over`",
            source.unwrap_or_default(),
        );
    }
    end_eras(store, name).await
}

/// Only now that the change has committed is it sure that the old filter judges nothing above the head.
async fn end_eras(store: &dyn Store, name: &str) -> Result<()> {
    let head = store.head().await?.seq;
    let roster = store.roster().await?;
    let Some(it) = roster.named(name) else { return Ok(()) };
    let reached = if it.is_held() { head } else { store.itinerary(name).await?.highest_mark() };
    store.amend(name, &Amendment::EndEras(reached.next())).await.map(drop)
}
