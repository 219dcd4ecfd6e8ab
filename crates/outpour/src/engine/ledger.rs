//! The records that pass between a lane and its store.

use std::{ops::Range, sync::Arc, time::Duration};

use super::{CursorChange, KeyHash, Mark, Moment, Position, Seq};
use crate::Event;

/// One read of the log.
#[derive(Debug)]
pub(crate) struct Page {
    /// In an order that keeps every key's.
    pub events: Vec<(Seq, Arc<Event>)>,
    /// The size of the last event's payload, if that was too large to come with the page.
    pub withheld: Option<usize>,
    pub mark: Mark,
    /// Numbers that are proven never to hold an event.
    pub void: Vec<Range<Seq>>,
    /// The read was cut short, so the next needn't wait.
    pub more: bool,
}

/// What has gone wrong with an event so far.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Failure {
    pub attempts: u32,
    pub first_at: Moment,
    pub last_at: Moment,
    /// The time that counts towards giving up.
    pub counted: Duration,
    pub reason: String,
}

/// When a parked key is tried next. All zero for a key that was parked for being slow.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Wait {
    pub failed_at: Moment,
    /// The end of the receiver's `Retry-After`, which nothing cuts short.
    pub not_before: Moment,
    pub due: Moment,
}

impl Wait {
    /// Of a key that waits for its dead letter to be replayed or purged.
    pub const HELD: Self = Self { failed_at: Moment(0), not_before: Moment::NEVER, due: Moment::NEVER };

    /// Drops the backoff if the failure came in the outage that began at `since`.
    pub fn end_outage(&mut self, since: Moment) {
        if self.failed_at >= since {
            self.due = self.not_before;
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowState {
    Parked,
    Dead,
    /// A dead letter for which its key waits.
    Holding,
    /// A dead letter that someone has asked to have sent again.
    Replay,
}

impl RowState {
    pub fn is_dead(self) -> bool {
        matches!(self, Self::Dead | Self::Holding)
    }
}

/// All of a parked or dead row but the copy of its event.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Row {
    pub position: Position,
    pub key: KeyHash,
    pub state: RowState,
    pub failure: Option<Failure>,
}

/// A parked or dead row with its event.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Stored {
    pub row: Row,
    pub epoch: i64,
    pub seq: Seq,
    pub replay: u32,
    pub event: Event,
}

/// Rows in the order asked for, up to a weight.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub rows: Vec<Stored>,
    /// The weight was reached, so whatever comes after the last row wasn't looked at.
    pub cut: bool,
    /// As in [`Page`].
    pub withheld: Option<usize>,
}

/// What a lane tells operators, and the relay that runs it next.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Report {
    /// Raised when the database has gone back in time.
    pub epoch: i64,
    pub delivered: i64,
    pub dead: i64,
    pub last_success: Option<Moment>,
    pub down_since: Option<Moment>,
    pub last_error: Option<String>,
}

impl Report {
    /// By the clock, because an earlier raise may have been lost with the rest.
    pub fn raise_epoch(&mut self, now: Moment) {
        self.epoch = (self.epoch + 1).max(now.0 / 1_000_000);
    }
}

/// Everything that changed since the last save, to be stored all or not at all. No row is named twice.
#[derive(Debug, Clone, Default)]
pub(crate) struct Save {
    pub cursor: CursorChange,
    pub report: Report,
    /// Events to copy from the log.
    pub copy: Vec<(Seq, Row)>,
    pub update: Vec<(Position, Row)>,
    pub delete: Vec<Position>,
    pub put_keys: Vec<(KeyHash, Wait)>,
    pub delete_keys: Vec<KeyHash>,
    /// The new dead letters among these rows, to be announced once they are stored.
    pub deaths: Vec<Death>,
}

#[derive(Debug, Clone)]
pub(crate) struct Death {
    pub event: Arc<Event>,
    pub failure: Failure,
}

/// Which parked keys to fetch.
#[derive(Debug, Clone)]
pub(crate) enum KeyQuery {
    Among(Vec<KeyHash>),
    /// This many, earliest due first.
    Soonest(usize),
    /// This many, in order of hash, from this one on.
    From(KeyHash, usize),
    /// This many of those that are held, though their dead letter has gone.
    Released(usize),
}

/// Asks for a key's next parked events.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Refill {
    pub key: KeyHash,
    pub after: Position,
    pub rows: usize,
}

/// What a lane wants from its store. One runs at a time, so each sees all that the ones before it did.
#[derive(Debug)]
pub(crate) enum Request {
    Save(Box<Save>),
    /// Make due the keys that failed in the outage which began then.
    EndOutage(Moment),
    Keys(KeyQuery),
    Parked {
        keys: Vec<Refill>,
        weight: usize,
    },
    Replays {
        after: Position,
        weight: usize,
    },
}

/// The store's answer to a [`Request`].
#[derive(Debug)]
pub(crate) enum Reply {
    Done,
    Keys(Vec<(KeyHash, Wait)>),
    Rows(Loaded),
}
