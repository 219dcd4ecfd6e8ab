//! The best-effort form, and the `Publisher`'s bounds and bodies.

use std::{future::pending, time::Duration};

use outpour::{DeadLetter, DeadLetterWindow, ErrorKind, Outcome, Retry, Timestamp, testing::until_idle};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{logs::Logs, *};

fn hung() -> Destination {
    Destination::handler("hung", async |_| pending().await)
}

#[tokio::test(start_paused = true)]
async fn best_effort_makes_three_calls_or_one() {
    let thrice = [409, 429, 500, 503]
        .map(Outcome::status)
        .into_iter()
        .chain([Outcome::Retry("reset".into())])
        .map(|answer| (answer, 3));
    for (answer, calls) in thrice.chain([200, 204, 400, 401, 403, 404, 408, 422].map(|code| (Outcome::status(code), 1)))
    {
        let (outbox, (logs, _catching)) = (Outbox::in_memory(), Logs::catch());
        let is_dead = answer != Outcome::Delivered;
        let sink = Recorder::new().answers(vec![answer; 9]);
        let _relay = relay(&outbox, &sink).await;
        let id = outbox.publisher().activity("page.viewed", "user-7", ()).unwrap();
        until_idle(&outbox).await.unwrap();

        let attempts = sink.attempts();
        assert_eq!((attempts.len(), outbox.dead_letters().total_recorded().await.unwrap()), (calls, is_dead.into()));
        for (pair, seconds) in attempts.windows(2).zip([1.0, 2.0]) {
            assert!((0.75..1.26).contains(&((pair[1].at - pair[0].at).as_secs_f64() / seconds)));
        }
        let fields = format!("dead letter id={id} type=\"page.viewed\" key=\"user-7\" attempts={calls} reason=");
        assert_eq!(logs.lines_with(&fields).len(), usize::from(is_dead));
    }
}

#[tokio::test(start_paused = true)]
async fn best_effort_can_be_adjusted() {
    let (outbox, sink) = (Outbox::in_memory(), Recorder::new().otherwise(|_| Outcome::status(404)));
    let retry = Retry::best_effort().attempts(5).first(Duration::from_millis(10)).also([404]);
    let _relay = outbox.relay().destination(Destination::new("d", sink.clone()).retry(retry)).start().await.unwrap();
    let started = Instant::now();
    outbox.publisher().publish(numbered(1)).unwrap();
    until_idle(&outbox).await.unwrap();
    assert!(sink.attempts().len() == 5 && started.elapsed() < Duration::from_millis(250));
}

#[tokio::test(start_paused = true)]
async fn capacity_bounds_all_that_waits_and_the_new_event_is_dropped() {
    let (outbox, (logs, _catching)) = (Outbox::in_memory(), Logs::catch());
    let relay = outbox.relay().destination(hung().timeout(Duration::from_secs(3600))).start().await.unwrap();
    for number in 0..3000 {
        let event = numbered(number).key(number % 7);
        match outbox.publisher().publish(event.clone()) {
            Ok(id) => assert!(number < 1000 && id == event.id),
            Err(error) => assert_eq!((error.kind(), error.into_event()), (ErrorKind::Full, Some(event))),
        }
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(outbox.stats().dropped, 2000);
    assert_eq!(logs.lines_with("the publisher dropped an event").len(), 2, "one in ten seconds");

    let started = Instant::now();
    assert_eq!(relay.shutdown().await.undelivered, 1000);
    assert!(started.elapsed() < Duration::from_secs(6));
}

#[tokio::test(start_paused = true)]
async fn bytes_are_bounded_too_and_parked_events_keep_their_room_until_settled() {
    let outbox = Outbox::options().capacity_bytes(1000).in_memory(DeadLetterWindow::default()).unwrap();
    let _relay = relay(&outbox, &Recorder::new().otherwise(|_| Outcome::status(500))).await;
    let fits = |bytes: usize| outbox.publisher().publish(numbered(0).data("1".repeat(bytes))).is_ok();
    assert_eq!([fits(600), fits(600), fits(400), fits(1)], [true, false, true, false]);
    sleep(Duration::from_secs(1)).await;
    assert!(!fits(1));
    until_idle(&outbox).await.unwrap();
    assert!(fits(5000), "an event larger than the bound is taken when nothing else waits");
    assert!(Outbox::options().capacity(0).in_memory(DeadLetterWindow::default()).is_err());
}

#[tokio::test(start_paused = true)]
async fn publish_waits_for_room_rather_than_dropping() {
    let (outbox, sink) =
        (Outbox::options().capacity(2).in_memory(DeadLetterWindow::default()).unwrap(), Recorder::new());
    let _relay = relay(&outbox, &sink).await;
    let receipts = futures_util::future::join_all((0..100).map(|number| outbox.publish(numbered(number)))).await;
    assert!(receipts.into_iter().all(|receipt| receipt.unwrap().is_recorded()));
    until_idle(&outbox).await.unwrap();
    assert_eq!(numbers(&sink.delivered()), Vec::from_iter(0..100));
}

#[tokio::test(start_paused = true)]
async fn shutdown_goes_on_retrying_until_idle() {
    let (outbox, sink) = (Outbox::in_memory(), Recorder::new().answers(vec![Outcome::status(503); 2]));
    let relay = relay(&outbox, &sink).await;
    outbox.publisher().publish(numbered(1)).unwrap();
    assert_eq!((relay.shutdown().await.total(), numbers(&sink.delivered())), (0, vec![1]));
    assert_eq!(outbox.publish(numbered(2)).await.unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn events_can_be_published_before_there_is_a_runtime() {
    let (outbox, sink) = (Outbox::in_memory(), Recorder::new());
    outbox.publisher().publish(numbered(1)).unwrap();
    tokio::runtime::Runtime::new().unwrap().block_on(async { relay(&outbox, &sink).await.shutdown().await });
    assert_eq!(numbers(&sink.delivered()), [1]);
    assert_eq!(outbox.publisher().publish(numbered(2)).unwrap_err().kind(), ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn the_window_evicts_the_oldest_and_what_is_put_in_it_can_be_replayed() {
    assert!(DeadLetterWindow::new(0).is_err() && DeadLetterWindow::default().recent(0).is_err());
    assert_eq!(DeadLetterWindow::default().capacity(), 1000);
    let (window, sink) = (DeadLetterWindow::new(3).unwrap(), Recorder::new().answers(vec![Outcome::status(400); 5]));
    let outbox = Outbox::options().in_memory(window.clone()).unwrap();
    let _relay = relay(&outbox, &sink).await;
    assert!((0..5).all(|number| outbox.publisher().publish(numbered(number)).is_ok()));
    until_idle(&outbox).await.unwrap();
    let (dead, own) = (outbox.dead_letters(), numbered(5));
    assert_eq!(dead.recent(9).await.unwrap(), window.recent(9).unwrap());

    window.record(DeadLetter::new("d", own.clone(), 1, "found by other means"));
    let events: Vec<_> = window.recent(9).unwrap().into_iter().map(|letter| letter.event).collect();
    assert_eq!((numbers(&events), dead.total_recorded().await.unwrap()), (vec![5, 4, 3], 6));
    assert_eq!(dead.replay(own.id).await.unwrap(), 1);
    until_idle(&outbox).await.unwrap();
    assert_eq!((sink.delivered(), window.recent(9).unwrap().len()), (vec![own], 2));
}

#[test]
fn activities_and_audits_have_the_documented_body() {
    let at: Timestamp = "2024-05-01T14:00:00.25+02:00".parse().unwrap();
    let audit = Event::audit_at("login", "user-7", 3, at).unwrap();
    let metadata = json!({"actorId": "user-7", "action": "login"});
    let body =
        json!({"type": "audit.login", "entityId": "3", "metadata": metadata, "occurredAt": "2024-05-01T12:00:00.25Z"});
    assert_eq!(
        (audit.parse::<Value>().unwrap(), &*audit.event_type, audit.key.as_deref(), audit.time),
        (body, "audit.login", Some("3"), at)
    );

    let activity = Event::activity("page.viewed", "user-7", json!({"path": "/"})).unwrap();
    let body =
        json!({"type": "page.viewed", "entityId": "user-7", "metadata": {"path": "/"}, "occurredAt": activity.time});
    assert_eq!(activity.parse::<Value>().unwrap(), body);

    let publisher = Outbox::in_memory().publisher();
    for (result, field) in [
        (publisher.activity("", "e", ()), "type"),
        (publisher.activity("t", " ", ()), "entity_id"),
        (publisher.audit("", "a", "r"), "action"),
        (publisher.audit("login", "", "r"), "actor_id"),
        (publisher.audit("login", "a", ""), "resource_id"),
    ] {
        assert_eq!(result.unwrap_err().to_string(), format!("\"{field}\" must not be empty"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenants_handle_stamps_events_and_a_destination_gets_only_its_tenants() {
    let (outbox, acme, any) = (Outbox::in_memory(), Recorder::new(), Recorder::new());
    let builder = outbox.relay().destination(Destination::new("acme", acme.clone()).tenants(["acme"]));
    let _relay = builder.destination(Destination::new("any", any.clone()).tenants(["*"])).start().await.unwrap();
    for (number, handle) in [outbox.tenant("acme"), outbox.tenant("acme2"), outbox.clone()].iter().enumerate() {
        assert!(handle.publish(numbered(number)).await.unwrap().destinations.len() == 2 - number);
    }
    assert!(outbox.tenant("acme").publisher().publish(numbered(9).tenant("globex")).is_err());
    until_idle(&outbox).await.unwrap();
    assert_eq!((numbers(&acme.delivered()), numbers(&any.delivered())), (vec![0], vec![0, 1]));
}

#[test]
fn the_window_is_bounded_in_bytes_too() {
    let (window, large) = (DeadLetterWindow::default(), numbered(0).data("1".repeat(1 << 20)));
    (0..300).for_each(|_| window.record(DeadLetter::new("d", large.clone(), 1, "too large")));
    assert!((56..=64).contains(&window.recent(1000).unwrap().len()));
}
