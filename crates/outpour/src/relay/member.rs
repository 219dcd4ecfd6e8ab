//! Being known to the others who work on an outbox, and taking all of a destination's lanes at once.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    Result,
    engine::{DestinationInfo, LaneId, Offer, Roster, Token},
    store::{Claim, Lock, Store},
};

const RENEW_EVERY: Duration = Duration::from_millis(900);

pub(crate) struct Member {
    store: Arc<dyn Store>,
    pub id: Token,
    pub offer: Offer,
    /// `Some` once it has entered.
    lock: Option<Option<Lock>>,
    renewed: Option<Instant>,
}

impl Member {
    pub fn new(store: Arc<dyn Store>, offer: Offer) -> Self {
        Self { store, id: Token::random(), offer, lock: None, renewed: None }
    }

    /// Keeps itself and its leases on these lanes alive, if that is due.
    pub async fn renew(&mut self, lanes: &[LaneId]) -> Result<()> {
        let is_timed = matches!(self.lock, Some(None));
        if self.renewed.is_some_and(|at| is_timed && at.elapsed() >= RENEW_EVERY) {
            self.attend(lanes).await?;
        }
        Ok(())
    }

    /// Joins if the roster doesn't have it as it is. Returns false if so, since the roster is then out of date.
    pub async fn is_on(&mut self, roster: &Roster, lanes: &[LaneId]) -> Result<bool> {
        if roster.members.get(&self.id) == Some(&self.offer) {
            return Ok(true);
        }
        // Entering again also replaces a lock file that someone has deleted.
        if !roster.members.contains_key(&self.id) {
            self.lock = None;
            self.lock = Some(self.store.enter(self.id).await?);
        }
        self.attend(lanes).await.map(|()| false)
    }

    async fn attend(&mut self, lanes: &[LaneId]) -> Result<()> {
        let asked = Instant::now();
        self.store.attend(self.id, &self.offer, lanes).await?;
        self.renewed = Some(asked);
        Ok(())
    }

    /// If this fails, it is forgotten within seconds all the same.
    pub async fn leave(self) {
        if self.lock.is_some() {
            let _ = tokio::time::timeout(Duration::from_millis(800), self.store.leave(self.id)).await;
        }
    }
}

/// All of them, in order of shard, or none.
pub(crate) async fn claim_all(store: &dyn Store, it: &DestinationInfo, owner: Token) -> Result<Option<Vec<Claim>>> {
    let mut claims = Vec::new();
    for lane in &it.lanes {
        match store.claim(lane.id, owner).await? {
            Some(claim) => claims.push(claim),
            None => return release_all(store, &claims).await.map(|()| None),
        }
    }
    Ok(Some(claims))
}

pub(crate) async fn release_all(store: &dyn Store, claims: &[Claim]) -> Result<()> {
    for claim in claims {
        store.release(&claim.lease).await?;
    }
    Ok(())
}
