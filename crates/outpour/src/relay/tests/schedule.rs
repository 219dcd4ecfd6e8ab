//! When scheduled events are sent, and when idempotency keys expire.

use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;

use super::{flaky::Flaky, *};
use crate::{
    ErrorKind, Options,
    store::{Log, Queued},
    testing::{Recorder, until_idle},
};

async fn after(store: &Flaky, wait: Duration) -> Timestamp {
    (store.memory.now().await.unwrap() + wait).into()
}

fn outbox(failures_in_100: u32) -> (Flaky, Outbox, Script) {
    let store = Flaky::new(1, failures_in_100);
    (store.clone(), Outbox::on(store, &Options::default()), Script::accepting())
}

#[tokio::test(start_paused = true)]
async fn an_idle_relay_is_on_time_for_what_another_process_schedules() {
    let (store, outbox, script) = outbox(0);
    let _relay = start(&outbox, script.destination()).await;
    for (number, lead) in [ms(200), ms(200), ms(1234), secs(600)].into_iter().enumerate() {
        sleep(ms(20_017)).await;
        let (event, due) = (event("k", number).deliver_at(after(&store, lead).await), script.now() + lead);
        store.memory.record(&[Queued { event: &event, place: None }]).await.unwrap();
        sleep(lead + secs(1)).await;
        let sent = script.attempts(|attempt| attempt.number == number);
        assert!(sent.len() == 1 && (due..due + ms(30)).contains(&sent[0].at), "{sent:?}, due at {due:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn relays_whose_calls_fail_fire_each_event_once() {
    let (store, outbox, script) = outbox(10);
    let time = after(&store, secs(30)).await;
    let events = Vec::from_iter((0..2500).map(|number| event("k", number).deliver_at(time)));
    store.memory.record(&Vec::from_iter(events.iter().map(|event| Queued { event, place: None }))).await.unwrap();
    let mut relays = Vec::new();
    while relays.len() < 3 {
        relays.extend(outbox.relay().destination(script.destination()).start().await);
    }
    sleep(secs(60)).await;
    let log = store.memory.scan(Default::default(), &[Default::default()..crate::engine::Seq::END], usize::MAX).await;
    assert!(log.unwrap().events.iter().map(|(_, event)| event.id).eq(events.iter().map(|event| event.id)));
}

#[tokio::test(start_paused = true)]
async fn retention_frees_a_key_but_spares_a_scheduled_event_and_its_key() {
    let (store, outbox, script) = outbox(0);
    let _relay = outbox.relay().destination(script.destination()).retention(secs(10)).start().await.unwrap();
    let events =
        [event("k", 0).idempotency_key(0), event("k", 1).idempotency_key(1).deliver_at(after(&store, secs(60)).await)];
    for wait in [secs(5), secs(15), secs(45)] {
        outbox.record_all(events.to_vec()).await.unwrap();
        until_idle(&outbox).await.unwrap();
        sleep(wait).await;
    }
    assert_eq!(script.delivered(), [0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn the_fallback_sends_nothing_that_is_scheduled_or_may_be_a_repeat() {
    let ((store, outbox, _), sink) = (outbox(0), Recorder::new());
    let _relay = start(&outbox, Destination::new("d", sink.clone())).await;
    store.seen.unreachable.store(true, Relaxed);
    for special in [event("k", 1).idempotency_key("a"), event("k", 1).deliver_at(after(&store, secs(60)).await)] {
        let (mut later, events) = (outbox.deferred(), [special, event("k", 2)]);
        events.iter().for_each(|event| later.add(event.clone()));
        let error = later.publish().await.unwrap_err();
        assert_eq!((error.kind(), error.into_events()), (ErrorKind::Database, events.to_vec()));
    }
    assert!(sink.attempts().is_empty());
}

#[tokio::test(start_paused = true)]
async fn in_memory_a_scheduled_event_takes_room_and_is_reported_at_shutdown() {
    let (outbox, script) = (Options::default().capacity(1).in_memory(Default::default()).unwrap(), Script::accepting());
    let (relay, publisher) = (start(&outbox, script.destination()).await, outbox.publisher());
    let scheduled = |number| event("k", number).deliver_at(Timestamp::now() + secs(3600));
    let id = publisher.publish(scheduled(0)).unwrap();
    publisher.flush().await;
    assert_eq!(publisher.publish(scheduled(1)).unwrap_err().kind(), ErrorKind::Full);
    assert!(outbox.cancel(id).await.unwrap());
    publisher.publish(scheduled(2)).unwrap();
    assert_eq!((relay.shutdown().await.undelivered, script.delivered()), (1, vec![]));
}
