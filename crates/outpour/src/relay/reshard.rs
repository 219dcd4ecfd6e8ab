//! Gives a destination whose lanes have all stopped another number of them.

use std::sync::Arc;

use super::member::{claim_all, release_all};
use crate::{
    Result,
    engine::{DestinationInfo, Itinerary, Moment, Report, Token},
    persist::persist,
    store::{Amendment, Claim, Store},
};

/// Does nothing if another relay gets there first.
pub(super) async fn reshard(store: Arc<dyn Store>, destination: DestinationInfo, now: Moment) {
    // Of its own, so that no claim that this relay still has under way can pass for one of these.
    let owner = Token::random();
    if persist("change the shards", || attempt(&*store, &destination, owner, now)).await {
        tracing::info!(from = destination.lanes.len(), to = destination.shards, "changed the shards");
    }
}

async fn attempt(store: &dyn Store, it: &DestinationInfo, owner: Token, now: Moment) -> Result<bool> {
    let Some(claims) = claim_all(store, it, owner).await? else { return Ok(false) };
    let is_done = store.amend(&it.name, &successor(&claims, it.shards, owner, now)).await?;
    if !is_done {
        release_all(store, &claims).await?;
    }
    Ok(is_done)
}

fn successor(claims: &[Claim], shards: usize, owner: Token, now: Moment) -> Amendment {
    let mut itinerary = Itinerary::default();
    let mut all = Report::default();
    for Claim { cursor, sound_mark, report, inherited, .. } in claims {
        let (mut cursor, mut report) = (cursor.clone(), report.clone());
        if cursor.mark != *sound_mark {
            cursor.go_back_to(*sound_mark);
            report.raise_epoch(now);
        }
        itinerary.lanes.push((cursor, report.epoch));
        itinerary.inherited.clone_from(inherited);
        all = Report {
            epoch: all.epoch.max(report.epoch),
            delivered: all.delivered + report.delivered,
            dead: all.dead + report.dead,
            last_success: all.last_success.max(report.last_success),
            down_since: all.down_since.max(report.down_since),
            last_error: all.last_error.or(report.last_error),
        };
    }
    Amendment::Reshard {
        owner,
        shards,
        cursor: itinerary.slowest(),
        inherited: itinerary.bequest(all.epoch),
        report: all,
    }
}
