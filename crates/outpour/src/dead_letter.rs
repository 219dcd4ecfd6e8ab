//! A dead letter, and the window in which an outbox in memory keeps the latest.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jiff::Timestamp;

use crate::{
    Error, Event, Result,
    engine::{Moment, Position, Seq},
};

const MAX_BYTES: usize = 64 << 20;

/// An event that a destination rejected, or that was given up.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Where it was going.
    pub destination: String,
    /// The whole event.
    pub event: Event,
    /// How often it was sent.
    pub attempts: u32,
    /// What went wrong the last time.
    pub reason: String,
    /// When that was.
    pub failed_at: Timestamp,
}

impl DeadLetter {
    /// One that has failed just now, for [`DeadLetterWindow::record`].
    pub fn new(destination: impl Into<String>, event: Event, attempts: u32, reason: impl Into<String>) -> Self {
        Self { destination: destination.into(), event, attempts, reason: reason.into(), failed_at: Timestamp::now() }
    }
}

/// The latest dead letters, up to a capacity and 64 MiB; a new one evicts the oldest. Clones share their contents.
///
/// ```
/// use outpour::{DeadLetter, DeadLetterWindow, Event};
///
/// let window = DeadLetterWindow::new(2)?;
/// for reason in ["first", "second", "third"] {
///     window.record(DeadLetter::new("billing", Event::new("ticket.created"), 1, reason));
/// }
/// assert_eq!(window.recent(10)?.iter().map(|letter| &letter.reason).collect::<Vec<_>>(), ["third", "second"]);
/// assert_eq!((window.capacity(), window.total_recorded()), (2, 3));
/// # Ok::<(), outpour::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct DeadLetterWindow {
    capacity: usize,
    contents: Arc<Mutex<Contents>>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Contents {
    /// Oldest first.
    pub letters: VecDeque<(DeadLetter, Origin)>,
    total: u64,
    /// At least the size of the letters; it isn't lowered when they leave.
    bytes: usize,
}

/// What a replay needs, beside the letter.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origin {
    pub position: Position,
    pub epoch: i64,
    pub seq: Seq,
    pub replay: u32,
    pub recorded_at: Moment,
    pub holds: bool,
}

impl Contents {
    fn make_room(&mut self, size: usize) {
        if self.bytes + size > MAX_BYTES {
            self.bytes = self.letters.iter().map(|(letter, _)| letter.event.size()).sum();
            // With some to spare, so that the next letters needn't count again.
            while self.bytes + size > MAX_BYTES / 8 * 7
                && let Some((oldest, _)) = self.letters.pop_front()
            {
                self.bytes -= oldest.event.size();
            }
        }
        self.bytes += size;
    }
}

impl Default for DeadLetterWindow {
    /// With room for 1,000.
    fn default() -> Self {
        Self { capacity: 1000, contents: Arc::default() }
    }
}

impl DeadLetterWindow {
    /// A capacity of zero is refused.
    pub fn new(capacity: usize) -> Result<Self> {
        Ok(Self { capacity: positive("a dead-letter window's capacity", capacity)?, ..Self::default() })
    }

    /// The most that it holds.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Adds a letter. It never fails or panics.
    pub fn record(&self, letter: DeadLetter) {
        self.record_from(letter, None);
    }

    /// Up to `limit` letters, newest first. The limit must be positive.
    pub fn recent(&self, limit: usize) -> Result<Vec<DeadLetter>> {
        Ok(self
            .contents()
            .letters
            .iter()
            .rev()
            .take(positive("the limit", limit)?)
            .map(|(letter, _)| letter.clone())
            .collect())
    }

    /// How many were ever recorded, those evicted, replayed and purged included.
    pub fn total_recorded(&self) -> u64 {
        self.contents().total
    }

    pub(crate) fn record_from(&self, letter: DeadLetter, origin: Option<Origin>) {
        let mut contents = self.contents();
        contents.total += 1;
        // A lane's own positions are positive, so one that no lane made can't clash with them.
        let position = Position(Position::FIRST.0 + contents.total.cast_signed());
        contents.make_room(letter.event.size());
        if contents.letters.len() == self.capacity {
            contents.letters.pop_front();
        }
        let recorded_at = letter.event.time.into();
        let by_hand = Origin { position, epoch: 0, seq: Seq::UNRECORDED, replay: 0, recorded_at, holds: false };
        contents.letters.push_back((letter, origin.unwrap_or(by_hand)));
    }

    pub(crate) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn positive(what: &str, number: usize) -> Result<usize> {
    if number == 0 { Err(Error::invalid(format!("{what} must be more than zero"))) } else { Ok(number) }
}
