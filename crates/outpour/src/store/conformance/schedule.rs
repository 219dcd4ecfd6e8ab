//! Scheduled events and idempotency keys.

use jiff::{SignedDuration, Timestamp};
use testkit::eventually;

use super::*;
use crate::{admin::EventFilter, store::schedule::BATCH};

const HOUR: SignedDuration = SignedDuration::from_hours(1);

async fn now(store: &dyn Store) -> Timestamp {
    store.now().await.unwrap().into()
}

async fn record(store: &dyn Store, events: &[Event]) -> Vec<Uuid> {
    store.record(&Vec::from_iter(events.iter().map(|event| Queued { event, place: None }))).await.unwrap()
}

async fn log(store: &dyn Store) -> Vec<Event> {
    scan(store, &[(1, i64::MAX)], PLENTY).await.events.into_iter().map(|(_, event)| (*event).clone()).collect()
}

async fn numbers(store: &dyn Store) -> Vec<usize> {
    log(store).await.iter().map(|event| event.parse().unwrap()).collect()
}

/// Schedules what `events` makes for a time that is near, and waits until all are due. If the machine was too slow to
/// record them by then, it tries a later time.
async fn schedule_and_wait(store: &dyn Store, events: impl Fn(Timestamp) -> Vec<Event>) -> Vec<Event> {
    let mut lead = SignedDuration::from_millis(200);
    loop {
        let soon = now(store).await + lead;
        let (events, mut append) = (events(soon), store.append().await.unwrap());
        append.add(events.clone()).await.unwrap();
        if now(store).await + SignedDuration::from_millis(1) < soon {
            append.commit().await.unwrap();
            let last = events.iter().filter_map(|event| event.deliver_at).max().unwrap();
            eventually("they are due", async || now(store).await >= last).await;
            return events;
        }
        lead *= 2;
    }
}

pub async fn an_event_waits_for_its_time_and_can_be_found_and_cancelled(outbox: &Outbox) {
    let store = &*outbox.store;
    let time = "2999-05-01T12:00:00.999999Z".parse().unwrap();
    let (later, sooner) = (event("a", 0).deliver_at(time + HOUR), event("b", 1).deliver_at(time));
    let events = [later.clone(), sooner.clone(), event("c", 2).deliver_at(now(store).await - HOUR)];
    assert_eq!(store.until_due().await.unwrap(), None);
    assert_eq!(record(store, &events).await, events.map(|event| event.id));
    drop(begin(store, [event("rolled back", 3).deliver_at(time)]).await);

    assert_eq!((store.fire().await.unwrap(), numbers(store).await), (0, vec![2]));
    assert!(store.until_due().await.unwrap().unwrap() > HOUR.unsigned_abs());
    assert_eq!(scan(store, &[], PLENTY).await.next_due, Some(time.into()));
    let (console, of) = (outbox.console(), |id| EventFilter { id, ..EventFilter::default() });
    let found = async |filter| {
        Vec::from_iter(console.scheduled(&filter, 9).await.unwrap().iter().map(|it| (it.id, it.deliver_at)))
    };
    assert_eq!(found(of(None)).await, [(sooner.id, time), (later.id, time + HOUR)]);
    assert_eq!(found(of(Some(later.id))).await, [(later.id, time + HOUR)]);
    assert_eq!(found(EventFilter { key: Some("b".into()), ..of(None) }).await, [(sooner.id, time)]);

    assert!(console.cancel(sooner.id).await.unwrap());
    assert!(!console.cancel(sooner.id).await.unwrap());
    assert_eq!(console.status().await.unwrap().scheduled, 1);
}

pub async fn due_events_reach_the_log_once_by_time_and_then_as_recorded(outbox: &Outbox) {
    let (store, count) = (&*outbox.store, 2 * BATCH + 1);
    let made = |soon: Timestamp, number: usize| {
        let event = event("k", number).tenant("t").header("h", "é");
        let event = if number == 0 { event.content_type("image/png").data(vec![0, 255]) } else { event };
        event.deliver_at(soon + SignedDuration::from_micros(-(number as i64 % 3)))
    };
    let mut events = schedule_and_wait(store, |soon| (0..count).map(|number| made(soon, number)).collect()).await;
    assert!(log(store).await.is_empty());

    let relay = async || {
        while store.until_due().await.unwrap().is_some() {
            assert!(store.fire().await.unwrap() <= BATCH);
        }
    };
    tokio::join!(relay(), relay(), relay());
    events.sort_by_key(|event| event.deliver_at);
    events.iter_mut().for_each(|event| event.deliver_at = None);
    assert!(log(store).await == events);
    assert!(!store.cancel(events[0].id).await.unwrap());
}

pub async fn a_repeat_records_nothing_and_has_the_first_id(outbox: &Outbox) {
    let store = &*outbox.store;
    let (keyed, later) = (|number, key| event("k", number).idempotency_key(key), now(store).await + HOUR);
    drop(begin(store, [keyed(9, "a")]).await);
    let events =
        [keyed(0, "a"), event("k", 1), keyed(9, "a"), keyed(2, "a").tenant("t"), keyed(9, "b").deliver_at(later)];
    let ids = record(store, &events).await;
    assert_eq!(ids[2], ids[0]);
    assert_eq!(Vec::from_iter(log(store).await.iter().map(|event| event.id)), [ids[0], events[1].id, ids[3]]);

    assert_eq!(record(store, &[keyed(9, "b"), keyed(9, "a").deliver_at(later)]).await, [ids[4], ids[0]]);
    commit(store, [keyed(9, "a").tenant("t"), keyed(3, "A")]).await;
    assert!(store.cancel(ids[4]).await.unwrap());
    // A late repeat doesn't bring a cancelled event back.
    assert_eq!(record(store, &[keyed(9, "b").deliver_at(later)]).await, [ids[4]]);
    assert_eq!((numbers(store).await, store.count_scheduled(9).await.unwrap()), (vec![0, 1, 2, 3], 0));
}

pub async fn a_key_expires_but_not_while_its_event_is_scheduled(outbox: &Outbox) {
    let store = &*outbox.store;
    let keyed = |number| event("k", number).idempotency_key(number);
    let expire = async |cutoff| while store.expire_keys(cutoff).await.unwrap() {};
    let repeat = async || record(store, &[keyed(0), keyed(1)]).await;
    let before = store.now().await.unwrap();
    record(store, &[keyed(0)]).await;
    schedule_and_wait(store, |soon| vec![keyed(1).deliver_at(soon)]).await;

    expire(before).await;
    repeat().await;
    assert_eq!(numbers(store).await, [0]);
    expire(Moment::NEVER).await;
    repeat().await;
    assert_eq!(numbers(store).await, [0, 0]);
    assert_eq!(store.fire().await.unwrap(), 1);
    expire(Moment::NEVER).await;
    repeat().await;
    assert_eq!(numbers(store).await, [0, 0, 1, 0, 1]);
}
