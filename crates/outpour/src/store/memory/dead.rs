//! The memory store's dead letters, which live in the public window.

use super::lane::Kept;
use crate::{
    DeadLetter,
    admin::DeadFilter,
    dead_letter::Origin,
    engine::{Filter, KeyHash, Moment, Row, RowState, Stored},
    store::{DeadPlace, DeadRow, LaneId},
};

pub(super) fn bury(
    destination: &str,
    Stored { row, epoch, seq, replay, event }: Stored,
) -> Option<(DeadLetter, Origin)> {
    let failure = row.failure?;
    let (attempts, reason, failed_at) = (failure.attempts, failure.reason, failure.last_at.into());
    let letter = DeadLetter { destination: destination.into(), event, attempts, reason, failed_at };
    Some((letter, Origin { position: row.position, epoch, seq, replay }))
}

pub(super) fn revive(letter: DeadLetter, Origin { position, epoch, seq, replay }: Origin, now: Moment) -> Kept {
    let row = Row { position, key: KeyHash::of(&letter.event), state: RowState::Replay, failure: None };
    Kept { stored: Stored { row, epoch, seq, replay: replay + 1, event: letter.event }, recorded_at: now, place: None }
}

pub(super) fn picks(
    filter: &DeadFilter,
    DeadLetter { destination, event, reason, failed_at, .. }: &DeadLetter,
) -> bool {
    let allows = |wanted: &Option<String>, actual: Option<&str>| wanted.is_none() || wanted.as_deref() == actual;
    allows(&filter.destination, Some(destination))
        && allows(&filter.key, event.key.as_deref())
        && allows(&filter.tenant, event.tenant.as_deref())
        && filter.id.is_none_or(|id| id == event.id)
        && filter.event_type.as_ref().is_none_or(|pattern| Filter::matches(pattern, &event.event_type))
        && filter.reason.as_ref().is_none_or(|part| reason.contains(part))
        && filter.period().contains(&Moment::from(*failed_at))
}

pub(super) fn row(letter: &DeadLetter, origin: &Origin, lane: LaneId) -> DeadRow {
    DeadRow {
        place: DeadPlace { failed_at: letter.failed_at.into(), lane, position: origin.position },
        destination: letter.destination.clone(),
        id: letter.event.id,
        event_type: letter.event.event_type.clone(),
        key: letter.event.key.clone(),
        attempts: letter.attempts,
        reason: letter.reason.clone(),
    }
}
