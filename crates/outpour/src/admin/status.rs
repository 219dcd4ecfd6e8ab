//! How each destination is doing.

use serde::Serialize;

use crate::{
    Outbox, Result,
    store::{Backlog, LaneInfo},
};

use super::DeadFilter;

/// The most rows of the log that are counted for one destination.
const EXACT_UP_TO: usize = 100_000;

/// Every destination that the outbox knows, by name.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
#[expect(missing_docs)]
pub struct Status {
    pub destinations: Vec<DestinationStatus>,
}

/// One destination, as of its relay's last save.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct DestinationStatus {
    /// Its name.
    pub name: String,
    /// Whether events are flowing.
    pub state: State,
    /// Events yet to be delivered, those being retried included.
    pub pending: u64,
    /// False if `pending` is an estimate, as it is past 100,000.
    pub exact: bool,
    /// Events that have failed and will be tried again.
    pub retrying: u64,
    /// Dead letters.
    pub dead: u64,
    /// The age of the oldest pending event.
    pub oldest_pending_seconds: Option<f64>,
    /// The latest failure, while anything is failing or dead.
    pub last_error: Option<String>,
}

/// Whether a destination's events are flowing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// A relay is delivering.
    Running,
    /// Nothing succeeds, so the relay only probes.
    Down,
    /// No relay has it.
    Stopped,
}

impl Outbox {
    /// Each destination's state, backlog and last error.
    pub async fn status(&self) -> Result<Status> {
        let mut destinations = Vec::new();
        for lane in self.store.lanes().await? {
            destinations.push(self.lane_status(lane).await?);
        }
        Ok(Status { destinations })
    }

    /// The names of the destinations that no relay is running. They hold back retention.
    pub async fn stopped_destinations(&self) -> Result<Vec<String>> {
        Ok(self.store.lanes().await?.into_iter().filter(|lane| !lane.held).map(|lane| lane.destination).collect())
    }

    /// One destination's part of [`Outbox::status`].
    pub async fn status_of(&self, destination: &str) -> Result<DestinationStatus> {
        self.lane_status(self.lane_named(destination).await?).await
    }

    async fn lane_status(&self, lane: LaneInfo) -> Result<DestinationStatus> {
        let Backlog { log, mark, parked, retrying } = self.store.backlog(lane.id, EXACT_UP_TO + 1).await?;
        let dead = self
            .store
            .count_dead(&DeadFilter { destination: Some(lane.destination.clone()), ..DeadFilter::default() })
            .await?;
        let wanted = || {
            log.iter()
                .filter(|((event_type, tenant), _)| lane.filter.wants(event_type, tenant.as_deref()))
                .map(|(_, tally)| tally)
        };
        let counted: u64 = log.iter().map(|(_, tally)| tally.count).sum();
        let mut in_log: u64 = wanted().map(|tally| tally.count).sum();
        let exact = counted <= EXACT_UP_TO as u64;
        if !exact {
            // The rest is taken to have the same mix of types, and no gaps.
            let behind = (self.store.head().await?.seq.0 - mark.0).max(0).unsigned_abs().max(counted);
            in_log = (in_log as f64 / counted as f64 * behind as f64) as u64;
        }
        let oldest = wanted().chain([&parked]).filter_map(|tally| tally.oldest).min();
        let now = self.store.now().await?;
        let is_down = lane.report.down_since.is_some();
        Ok(DestinationStatus {
            name: lane.destination,
            state: match (lane.held, is_down) {
                (false, _) => State::Stopped,
                (true, true) => State::Down,
                (true, false) => State::Running,
            },
            pending: in_log + parked.count,
            exact,
            retrying,
            dead,
            oldest_pending_seconds: oldest.map(|oldest| now.since(oldest).as_millis() as f64 / 1000.0),
            last_error: lane.report.last_error.filter(|_| is_down || retrying + dead > 0),
        })
    }
}
