//! What operators do, with the real relay.

use std::sync::atomic::{AtomicBool, Ordering};

use testkit::eventually;

use super::*;
use crate::{
    Destination, OnDead, Outcome, Retry, Start,
    admin::{Action, EventFilter, Stage, State},
    testing::{self, Recorder},
};

fn numbers(sink: &Recorder) -> Vec<usize> {
    sink.delivered().iter().map(|event| event.parse().unwrap()).collect()
}

fn with_key(key: &str) -> EventFilter {
    EventFilter { key: Some(key.into()), ..EventFilter::default() }
}

/// Answers events of the key `bad` with this status, until it is healed.
fn picky(status: u16) -> (Recorder, Arc<AtomicBool>) {
    let healed = Arc::new(AtomicBool::new(false));
    let is_healed = healed.clone();
    let rule = move |message: &crate::Message| match message.event().key.as_deref() {
        Some("bad") if !is_healed.load(Ordering::Relaxed) => Outcome::status(status),
        _ => Outcome::Delivered,
    };
    (Recorder::new().otherwise(rule), healed)
}

/// At the first destination, oldest first.
async fn stages(outbox: &Outbox, filter: &EventFilter) -> Vec<Stage> {
    let (mut from, mut all) = (None, Vec::new());
    loop {
        let step = match outbox.console().search(filter, from.as_deref(), 2).await {
            // The relay is changing the shards.
            Err(error) if error.to_string().ends_with("try again") => return Vec::new(),
            step => step.unwrap(),
        };
        all.extend(step.events.iter().map(|event| event.destinations[0].state));
        from = step.next;
        if from.is_none() {
            return all.into_iter().rev().collect();
        }
    }
}

async fn reaches(outbox: &Outbox, expected: &[Stage]) {
    let all = EventFilter::default();
    eventually(&format!("the events stood at {expected:?}"), async || stages(outbox, &all).await == expected).await;
}

async fn act(outbox: &Outbox, action: Action, filter: &EventFilter) -> u64 {
    let console = outbox.console();
    let planned = console.plan(action, "d", filter).await.unwrap();
    let (counted, changed) = (planned.effect().await.unwrap().events, planned.run().await.unwrap());
    assert_eq!(counted, changed);
    changed
}

async fn start(outbox: &Outbox, destination: Destination) -> crate::Relay {
    outbox.relay().destination(destination).start().await.unwrap()
}

pub async fn a_stuck_key_is_found_retried_and_skipped(outbox: &Outbox) {
    use Stage::*;
    let (sink, healed) = picky(500);
    let retry = Retry::default().first(Duration::from_hours(1)).max(Duration::from_hours(1));
    let _relay = start(outbox, Destination::new("d", sink.clone()).retry(retry).shards(2)).await;
    outbox.record([event("bad", 0), event("bad", 1), event("bad", 2), event("good", 3)]).await.unwrap();
    reaches(outbox, &[Retrying, Waiting, Waiting, Delivered]).await;
    let retrying = outbox.console().retrying(None, 10).await.unwrap();
    assert!(
        matches!(&retrying[..], [it] if it.standing.reason.as_deref() == Some("HTTP 500") && it.standing.next_attempt.is_some())
    );

    assert_eq!(act(outbox, Action::Replay, &with_key("bad")).await, 0, "they are still to be sent");
    assert_eq!(act(outbox, Action::Retry, &with_key("good")).await, 0);
    assert_eq!(act(outbox, Action::Retry, &EventFilter::default()).await, 1);
    eventually("it was tried again", async || sink.attempts().len() == 3).await;

    healed.store(true, Ordering::Relaxed);
    let first = EventFilter { id: Some(retrying[0].id), ..EventFilter::default() };
    assert_eq!(act(outbox, Action::Skip, &first).await, 1);
    reaches(outbox, &[Dead, Delivered, Delivered, Delivered]).await;
    let letters = outbox.dead_letters().matching(DeadFilter::default()).await.unwrap();
    let keys = letters.moved_on().await.unwrap();
    assert_eq!((keys.total, keys.moved_on, keys.exact), (1, 1, true));
    assert_eq!(letters.reasons().await.unwrap().reasons[0].reason, "skipped by an operator");
    letters.purge().await.unwrap();
    reaches(outbox, &[Purged, Delivered, Delivered, Delivered]).await;
    assert_eq!(numbers(&sink), [3, 1, 2]);
}

pub async fn skipping_takes_only_what_is_picked_from_the_log(outbox: &Outbox) {
    let destination = Destination::new("d", Recorder::new()).types(["test"]).shards(3);
    outbox.register(&destination).await.unwrap();
    let late = Event { event_type: "other".into(), ..event(0, 0) };
    outbox.record((0..4500).map(|n| event(n % 2, n)).chain([late])).await.unwrap();
    assert_eq!(act(outbox, Action::Skip, &with_key("0")).await, 2250);
    let status = outbox.status_of("d").await.unwrap();
    assert_eq!((status.pending, status.dead), (2250, 2250));

    let sink = Recorder::new();
    let _relay = start(outbox, Destination::new("d", sink.clone()).types(["test"]).shards(2)).await;
    testing::until_idle(outbox).await.unwrap();
    assert!(numbers(&sink).into_iter().eq((1..4500).step_by(2)));
    assert_eq!(outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().replay().await.unwrap(), 2250);
    testing::until_idle(outbox).await.unwrap();
    assert!(numbers(&sink)[2250..].iter().copied().eq((0..4500).step_by(2)), "dead letters follow a change of shards");
}

pub async fn skipping_goes_by_the_filter_as_it_is_then(outbox: &Outbox) {
    let (console, all) = (outbox.console(), EventFilter::default());
    outbox.register(&Destination::new("d", Recorder::new()).types(["test"])).await.unwrap();
    outbox.record([event("k", 0), Event::new("other")]).await.unwrap();
    let planned = console.plan(Action::Skip, "d", &all).await.unwrap();
    let widen = Amendment::Filter { old: stored(&*outbox.store, "d").await.filter, new: Filter::default() };
    assert!(outbox.store.amend("d", &widen).await.unwrap());
    assert_eq!(planned.run().await.unwrap(), 2);
}

pub async fn a_held_key_waits_for_its_dead_letter_which_goes_first(outbox: &Outbox) {
    use Stage::*;
    let (sink, healed) = picky(400);
    let destination = Destination::new("d", sink.clone()).on_dead(OnDead::Hold);
    let all = async || outbox.dead_letters().matching(DeadFilter::default()).await.unwrap();
    let relay = start(outbox, destination.clone()).await;
    outbox.record([event("bad", 0)]).await.unwrap();
    testing::until_idle(outbox).await.unwrap();
    outbox.record([event("bad", 1), event("bad", 2), event("good", 3)]).await.unwrap();
    reaches(outbox, &[Dead, Held, Held, Delivered]).await;
    all().await.purge().await.unwrap();
    reaches(outbox, &[Purged, Dead, Held, Delivered]).await;
    assert_eq!(all().await.moved_on().await.unwrap().moved_on, 0);

    relay.shutdown().await;
    healed.store(true, Ordering::Relaxed);
    outbox.record([event("bad", 4)]).await.unwrap();
    all().await.replay().await.unwrap();
    let _relay = start(outbox, destination.shards(4)).await;
    reaches(outbox, &[Purged, Delivered, Delivered, Delivered, Delivered]).await;
    assert_eq!(numbers(&sink), [3, 1, 2, 4]);
}

pub async fn what_was_passed_over_is_never_called_delivered_and_can_be_replayed(outbox: &Outbox) {
    use Stage::*;
    let (sink, all) = (Recorder::new(), EventFilter::default());
    let other = |number| Event { event_type: "other".into(), ..event("k", number) };
    outbox.record([event("k", 0)]).await.unwrap();
    let destination = Destination::new("d", sink.clone()).start(Start::Now);
    let mut relay = start(outbox, destination.clone().types(["test"])).await;
    outbox.record([event("k", 1), other(2), event("k", 3)]).await.unwrap();
    reaches(outbox, &[BeforeStart, Delivered, Filtered, Delivered]).await;

    relay.reload(outbox.relay().destination(destination)).await.unwrap();
    eventually("the era is over", async || {
        outbox.store.itinerary("d").await.unwrap().eras.last().unwrap().high == Seq(5)
    })
    .await;
    outbox.record([other(4)]).await.unwrap();
    reaches(outbox, &[BeforeStart, Delivered, Filtered, Delivered, Delivered]).await;

    let console = outbox.console();
    let moved_on =
        async |action| console.plan(action, "d", &all).await.unwrap().effect().await.unwrap().keys.unwrap().moved_on;
    assert_eq!([moved_on(Action::ReplayPassedOver).await, moved_on(Action::Replay).await], [1, 0]);
    assert_eq!(act(outbox, Action::ReplayPassedOver, &all).await, 1);
    testing::until_idle(outbox).await.unwrap();
    assert_eq!(act(outbox, Action::Replay, &all).await, 5);
    testing::until_idle(outbox).await.unwrap();
    assert_eq!(numbers(&sink), [1, 3, 4, 2, 0, 1, 2, 3, 4]);
    assert!(sink.attempts().iter().map(|it| it.message.replay()).eq([0, 0, 0, 1, 2, 2, 2, 2, 2]));
}

pub async fn a_dead_letter_is_found_after_retention_has_taken_its_event(outbox: &Outbox) {
    let ((sink, _), recorded) = (picky(400), event("bad", 0));
    let _relay = start(outbox, Destination::new("d", sink)).await;
    outbox.record([recorded.clone(), event("good", 1), event("good", 2)]).await.unwrap();
    testing::until_idle(outbox).await.unwrap();
    outbox.store.trim(Seq(0), Moment::NEVER).await.unwrap();
    reaches(outbox, &[Stage::Dead, Stage::Delivered]).await;
    assert_eq!(outbox.console().event(None, 1, recorded.id).await.unwrap(), Some(recorded.clone()));
    assert_eq!(outbox.console().event(None, 3, recorded.id).await.unwrap(), None);
    let keys = outbox.dead_letters().matching(DeadFilter::default()).await.unwrap().moved_on().await.unwrap();
    assert!(!keys.exact, "what followed it may be gone");
}

pub async fn pausing_and_renaming_work_under_a_running_relay(outbox: &Outbox) {
    let (sink, console) = (Recorder::new(), outbox.console());
    let mut relay = start(outbox, Destination::new("d", sink.clone())).await;
    eventually("the relay has it", async || stored(&*outbox.store, "d").await.is_held()).await;
    let mut tail = console.tail(&with_key("k"), None).await.unwrap();
    console.pause("d").await.unwrap();
    outbox.record([event("k", 0), event("other", 1)]).await.unwrap();
    assert_eq!(tail.next().await.unwrap().len(), 1);
    eventually("the relay has let go", async || !stored(&*outbox.store, "d").await.is_held()).await;
    let status = outbox.status_of("d").await.unwrap();
    assert_eq!((status.state, status.pending, sink.attempts().len()), (State::Paused, 2, 0));
    assert!(outbox.forget("d").await.is_err(), "the relay would add it again");

    console.rename("d", "e").await.unwrap();
    console.resume("e").await.unwrap();
    testing::until_idle(outbox).await.unwrap();
    relay.reload(outbox.relay().destination(Destination::new("e", sink.clone()))).await.unwrap();
    console.rename("e", "f").await.unwrap();
    outbox.register(&Destination::new("d", sink.clone())).await.unwrap();
    outbox.record([event("k", 2)]).await.unwrap();
    testing::until_idle(outbox).await.unwrap();
    assert_eq!((sink.delivered().len(), outbox.status().await.unwrap().destinations.len()), (3, 1));

    assert!(outbox.forget("e").await.is_err(), "the relay uses that name");
    outbox.forget("d").await.unwrap();
    outbox.register(&Destination::new("d", sink)).await.unwrap();
    assert!(console.rename("d", "f").await.is_err(), "it is another destination now");
}
