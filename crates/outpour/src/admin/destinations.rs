//! Pausing, renaming and forgetting a destination.

use super::{Console, having};
use crate::{Error, Outbox, Result, destination::check_name, engine::DestinationInfo, store::Amendment};

fn other_names(it: &DestinationInfo, than: &str) -> Vec<String> {
    it.formerly.iter().chain([&it.name]).filter(|name| *name != than).cloned().collect()
}

fn renamed(it: &DestinationInfo, name: &str) -> Amendment {
    Amendment::Names { name: name.into(), formerly: other_names(it, name) }
}

fn without(it: &DestinationInfo, old: &str) -> Amendment {
    Amendment::Names {
        name: it.name.clone(),
        formerly: other_names(it, old).into_iter().filter(|name| *name != it.name).collect(),
    }
}

impl Outbox {
    /// See [`Console::forget`].
    pub async fn forget(&self, destination: &str) -> Result<()> {
        self.console().forget(destination).await
    }
}

impl Console {
    /// Has every relay stop sending to it, within a second or two. Its events wait, and none is given up meanwhile.
    pub async fn pause(&self, destination: &str) -> Result<()> {
        self.set_paused(destination, true).await
    }

    /// Undoes [`Console::pause`].
    pub async fn resume(&self, destination: &str) -> Result<()> {
        self.set_paused(destination, false).await
    }

    async fn set_paused(&self, destination: &str, paused: bool) -> Result<()> {
        for (outbox, it) in having(&self.outboxes, destination).await? {
            outbox.store.amend(&it.name, &Amendment::Paused(paused)).await.map_err(|error| outbox.blame(error))?;
            outbox.fallback.set_paused(destination, paused);
        }
        Ok(())
    }

    /// Gives a destination a new name, with its cursor, parked events and dead letters. Relays that have the old name go on
    /// running it, until that name is [forgotten](Console::forget).
    pub async fn rename(&self, old: &str, new: &str) -> Result<()> {
        check_name(new)?;
        // Those that are done already are left out, so that it can be run again if a source was away.
        let mut to_do = having(&self.outboxes, old).await?;
        to_do.retain(|(_, it)| it.name != new);
        let taken =
            || Error::invalid(format!("there is a destination {new:?} already; `outpour forget {new}` drops it"));
        for (outbox, _) in &to_do {
            if outbox.store.roster().await?.named(new).is_some() {
                return Err(outbox.blame(taken()));
            }
        }
        for (outbox, it) in to_do {
            if !outbox.store.amend(&it.name, &renamed(&it, new)).await? {
                return Err(outbox.blame(taken()));
            }
        }
        Ok(())
    }

    /// Drops a destination's cursor, parked events and dead letters, so that it stops holding back retention. Of a name
    /// from before a rename, it drops only the name.
    pub async fn forget(&self, destination: &str) -> Result<()> {
        let in_use = || {
            Error::invalid(format!(
                "a relay is running {destination:?}; stop it, or take the destination out of its config"
            ))
        };
        let all = having(&self.outboxes, destination).await?;
        for (outbox, it) in &all {
            // Even if it is paused: that relay would add it again, and send it everything.
            if outbox.store.roster().await?.able(it).any(|(_, name, _)| it.name == destination || name == destination) {
                return Err(outbox.blame(in_use()));
            }
        }
        for (outbox, it) in all {
            let amendment = if it.name == destination { Amendment::Forget } else { without(&it, destination) };
            if !outbox.store.amend(&it.name, &amendment).await? {
                return Err(outbox.blame(in_use()));
            }
        }
        Ok(())
    }
}
