//! Bounds what waits in memory, by count and by bytes.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Event;

pub(super) struct Room {
    events: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    most_events: u32,
    most_bytes: u32,
}

/// The room that some events take up, until the last clone is dropped.
#[derive(Debug, Clone)]
pub(crate) struct Place(#[expect(dead_code, reason = "held to be dropped")] Arc<[OwnedSemaphorePermit; 2]>);

impl Room {
    pub fn new(events: usize, bytes: usize) -> Self {
        let [most_events, most_bytes] =
            [events, bytes].map(|most| most.min(Semaphore::MAX_PERMITS).try_into().unwrap_or(u32::MAX));
        let semaphore = |most: u32| Arc::new(Semaphore::new(most as usize));
        Self { events: semaphore(most_events), bytes: semaphore(most_bytes), most_events, most_bytes }
    }

    /// What is larger than the whole room takes the whole room.
    fn needed(&self, events: &[Event]) -> (u32, u32) {
        let within = |amount: usize, most: u32| amount.min(most as usize) as u32;
        (within(events.len(), self.most_events), within(events.iter().map(Event::size).sum(), self.most_bytes))
    }

    pub fn try_take(&self, event: &Event) -> Option<Place> {
        let (count, bytes) = self.needed(std::slice::from_ref(event));
        let count = self.events.clone().try_acquire_many_owned(count).ok()?;
        Some(Place(Arc::new([count, self.bytes.clone().try_acquire_many_owned(bytes).ok()?])))
    }

    pub async fn take(&self, events: &[Event]) -> Option<Place> {
        let (count, bytes) = self.needed(events);
        let count = self.events.clone().acquire_many_owned(count).await.ok()?;
        Some(Place(Arc::new([count, self.bytes.clone().acquire_many_owned(bytes).await.ok()?])))
    }
}
