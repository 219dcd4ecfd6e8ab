//! What every store must do. To add one, give it a module at the end of this file.

mod gaps;
mod lanes;
mod log;
mod operating;
mod schedule;

use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::*;
use crate::{Event, Outbox, admin::DeadFilter, engine::*};

const PLENTY: usize = ANY_WEIGHT;

fn event(key: impl ToString, number: usize) -> Event {
    Event::new("test").key(key).data(number.to_string())
}

async fn begin(store: &dyn Store, events: impl IntoIterator<Item = Event>) -> Box<dyn Append> {
    let mut append = store.append().await.unwrap();
    append.add(events.into_iter().collect()).await.unwrap();
    append
}

async fn commit(store: &dyn Store, events: impl IntoIterator<Item = Event>) {
    begin(store, events).await.commit().await.unwrap();
}

async fn scan(store: &dyn Store, ranges: &[(i64, i64)], weight: usize) -> Scan {
    let ranges: Vec<_> = ranges.iter().map(|&(low, high)| Seq(low)..Seq(high)).collect();
    store.scan(Seq(0), &ranges, weight).await.unwrap()
}

fn seqs(events: &[(Seq, Arc<Event>)]) -> Vec<i64> {
    events.iter().map(|(seq, _)| seq.0).collect()
}

async fn add_and_claim(store: &dyn Store, name: &str) -> Claim {
    let new = DestinationInfo { name: name.into(), shards: 1, ..DestinationInfo::default() };
    store.add_destination(&new, &Cursor::default()).await.unwrap();
    store.claim(stored(store, name).await.lanes[0].id, Token(1)).await.unwrap().unwrap()
}

async fn stored(store: &dyn Store, name: &str) -> DestinationInfo {
    store.roster().await.unwrap().named(name).unwrap().clone()
}

/// A save that moves the mark to the head of the log, and leaves these ranges open.
async fn to_head(store: &dyn Store, open: &[(i64, i64)]) -> Save {
    let put = open.iter().map(|&(low, high)| Seq(low)..Seq(high)).collect();
    Save { cursor: CursorChange { mark: store.head().await.unwrap(), delete: Vec::new(), put }, ..Save::default() }
}

async fn save(store: &dyn Store, lease: &mut Lease, save: &Save) {
    let next = Token::random();
    assert!(store.save_if_held(lease, next, save).await.unwrap());
    lease.token = next;
}

macro_rules! tests {
    ($module:ident: $($test:ident)*) => {$(
        #[tokio::test]
        async fn $test() {
            let (outbox, _keep) = fresh().await;
            super::$module::$test(&outbox).await;
        }
    )*};
}

macro_rules! conformance {
    () => {
        tests!(schedule: an_event_waits_for_its_time_and_can_be_found_and_cancelled
            due_events_reach_the_log_once_by_time_and_then_as_recorded a_repeat_records_nothing_and_has_the_first_id
            a_key_expires_but_not_while_its_event_is_scheduled);
        tests!(log: events_come_back_as_recorded_and_in_order a_dropped_transaction_records_nothing
            a_reader_notices_another_row_at_its_mark a_read_stops_at_its_weight reads_are_whole_and_bounded_as_sizes_jump
            long_reads_of_uneven_events_stop_at_their_weight retention_keeps_what_is_young_or_needed
            the_relay_keeps_order_through_parking_dead_letters_and_restarts);
        tests!(lanes: a_lease_has_one_holder a_save_needs_the_last_token_and_the_row_at_its_mark
            a_claim_finds_what_was_saved parked_rows_come_back_by_key_and_in_order
            dead_letters_are_found_replayed_and_purged the_backlog_is_open_and_unread_and_parked_events
            a_forgotten_lane_leaves_nothing);
        tests!(operating: a_stuck_key_is_found_retried_and_skipped skipping_takes_only_what_is_picked_from_the_log
            skipping_goes_by_the_filter_as_it_is_then a_held_key_waits_for_its_dead_letter_which_goes_first a_dead_letter_is_found_after_retention_has_taken_its_event
            what_was_passed_over_is_never_called_delivered_and_can_be_replayed pausing_and_renaming_work_under_a_running_relay);
    };
    (with overlapping transactions) => {
        conformance!();
        tests!(gaps: late_commit_below_the_mark_is_read a_gap_closes_on_proof_and_not_before
            a_woken_gap_is_read_before_later_events_of_its_key a_read_cut_short_closes_no_gap_beyond_it
            thousands_of_gaps_behind_an_old_transaction_lose_nothing a_new_lane_does_not_miss_an_open_transaction);
    };
}

mod memory {
    async fn fresh() -> (crate::Outbox, ()) {
        (crate::Outbox::for_test(), ())
    }

    conformance!(with overlapping transactions);
}

#[cfg(feature = "sqlite")]
mod sqlite {
    async fn fresh() -> (crate::Outbox, tempfile::TempDir) {
        let directory = tempfile::tempdir().unwrap();
        (crate::Outbox::connect(directory.path().join("test.db").to_str().unwrap()).await.unwrap(), directory)
    }

    conformance!();
}

#[cfg(feature = "postgres")]
mod postgres {
    async fn fresh() -> (crate::Outbox, ()) {
        (crate::Outbox::connect(&testkit::Postgres::fresh().await.url()).await.unwrap(), ())
    }

    conformance!(with overlapping transactions);
}

/// Its log has no gaps. What overlapping transactions do there is tested with the binary and in the torture run.
#[cfg(feature = "mysql")]
mod mysql {
    async fn fresh() -> (crate::Outbox, ()) {
        (crate::Outbox::connect(&testkit::Mysql::fresh().await.url()).await.unwrap(), ())
    }

    conformance!();
}
