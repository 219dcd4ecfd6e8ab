//! Brings what an outbox has stored about destinations into line with a relay's plan, without undoing other relays'.

use std::collections::BTreeSet;

use super::{plan::Plan, register};
use crate::{
    Outbox, Result, Start,
    engine::{DestinationInfo, Filter, Roster, Seq},
    store::{Amendment, Store},
};

/// What a relay that has just started or reloaded has yet to say. It says each thing once, so two relays never take turns.
pub(super) struct Declaration {
    shards: BTreeSet<String>,
    /// A filter narrows only when no running relay wants more.
    filters: BTreeSet<String>,
    /// Destinations for which it has said that it obeys a wider filter than its own.
    warned: BTreeSet<String>,
}

impl Declaration {
    pub fn of(plan: &Plan) -> Self {
        let names: BTreeSet<_> = plan.posts.keys().cloned().collect();
        Self { shards: names.clone(), filters: names, warned: BTreeSet::new() }
    }

    /// Returns false if it has changed something, and the roster is out of date.
    pub async fn agrees(&mut self, plan: &Plan, outbox: &Outbox, roster: &Roster, is_new: bool) -> Result<bool> {
        let (store, mut agrees) = (&*outbox.store, true);
        for (post, filter) in plan.posts_for(outbox) {
            let (destination, name) = (&post.destination, &post.destination.name);
            // With both of a renamed destination's names in the plan, the old one means a new destination.
            let Some(stored) =
                roster.meant_by(name).filter(|it| it.name == *name || !plan.posts.contains_key(&it.name))
            else {
                register::add(store, destination, &filter, if is_new { Start::Oldest } else { destination.start })
                    .await?;
                agrees = false;
                continue;
            };
            if self.shards.contains(name) && stored.shards != destination.shards {
                store.amend(&stored.name, &Amendment::Shards(destination.shards)).await?;
                agrees = false;
            }
            self.shards.remove(name);

            let is_last_word =
                self.filters.contains(name) && roster.able(stored).all(|(_, _, other)| filter.covers(other));
            let wanted = if is_last_word { filter.clone() } else { stored.filter.union(&filter) };
            if !(wanted.covers(&stored.filter) && stored.filter.covers(&wanted)) {
                change_filter(outbox, stored, wanted).await?;
                agrees = false;
            } else if is_last_word {
                self.filters.remove(name);
            } else if !filter.covers(&stored.filter) && self.warned.insert(name.clone()) {
                let until = match self.filters.contains(name) {
                    true => "that relay stops",
                    false => "that relay has stopped and this one is reloaded",
                };
                tracing::warn!(
                    destination = name,
                    "another relay wants more events for it; all are sent until {until}"
                );
            }

            if stored.formerly.is_some() && roster.able(stored).all(|(_, used, _)| *used == stored.name) {
                store.amend(&stored.name, &Amendment::DropFormerName).await?;
                agrees = false;
            }
        }
        Ok(agrees)
    }
}

async fn change_filter(outbox: &Outbox, stored: &DestinationInfo, new: Filter) -> Result<()> {
    let (store, name, widens) = (&*outbox.store, &stored.name, !stored.filter.covers(&new));
    if !store.amend(name, &Amendment::Filter { old: stored.filter.clone(), new }).await? {
        return Ok(());
    }
    if widens && (stored.is_held() || stored.lanes.iter().any(|lane| lane.mark > Seq(0))) {
        let source = outbox.source().map(|tenant| format!(" --source '{}'", tenant.replace('\'', r"'\''")));
        tracing::warn!(
            destination = name,
            "its filter is wider now. To send the retained events that it passed over: \
             outpour replay --destination {name}{} --passed-over",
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
