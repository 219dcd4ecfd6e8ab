//! Takes a destination's lanes from the relays for a moment, so that a command can save as a relay would.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{
    Error, Outbox, Result,
    engine::{Offer, Save, Token},
    relay::member::{Member, claim_all, release_all},
    store::{Amendment, Claim},
};

/// Long enough for requests in flight to finish, or for the lease of a relay that has died to run out.
const PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Borrowed<'a> {
    outbox: &'a Outbox,
    member: Member,
    /// In order of shard.
    pub claims: Vec<Claim>,
}

impl<'a> Borrowed<'a> {
    /// If it is dropped and not given back, the relays have the lanes again within seconds.
    pub async fn take(outbox: &'a Outbox, name: &str) -> Result<Self> {
        let (store, started) = (&*outbox.store, Instant::now());
        let mut member = Member::new(outbox.store.clone(), Offer { borrows: Some(name.into()), ..Offer::default() });
        while started.elapsed() < PATIENCE {
            let roster = store.roster().await?;
            member.renew(&[]).await?;
            if !member.is_on(&roster, &[]).await? {
                store.amend(name, &Amendment::Nothing).await?;
            } else if let Some(it) = roster.named(name).filter(|it| !it.is_held())
                && let Some(claims) = claim_all(store, it, member.id).await?
            {
                return Ok(Self { outbox, member, claims });
            }
            sleep(Duration::from_millis(20)).await;
        }
        member.leave().await;
        Err(Error::database(format!(
            "the relay that is running {name:?} didn't let go of it in 15 s; is it frozen, or an older outpour? Nothing was changed"
        )))
    }

    /// Call it every second or so.
    pub async fn keep(&mut self) -> Result<()> {
        self.member.renew(&Vec::from_iter(self.claims.iter().map(|claim| claim.lease.lane))).await
    }

    pub async fn save(&mut self, shard: usize, save: &Save) -> Result<()> {
        let (lease, next) = (&mut self.claims[shard].lease, Token::random());
        if !self.outbox.store.save_if_held(lease, next, save).await? {
            return Err(Error::database(
                "the destination was taken back, or its log has changed; start a relay, and try again",
            ));
        }
        lease.token = next;
        Ok(())
    }

    pub async fn give_back(self) -> Result<()> {
        let released = release_all(&*self.outbox.store, &self.claims).await;
        drop(self.claims);
        self.member.leave().await;
        released
    }
}
