//! What every sink must do. To add one, implement [`Rig`] and name it in `conformance!`.

use futures_util::future::join_all;

use super::Sink;
use crate::{Event, Message, Outcome, engine::Seq};

/// A sink, and its other side.
trait Rig {
    async fn start() -> Self;
    fn sink(&self) -> &dyn Sink;
    /// Takes the other side away, or brings it back.
    fn set_reachable(&self, reachable: bool);

    /// What arrived, with at least its id, type, key, tenant, headers and data.
    async fn received(&self) -> Vec<Event>;
}

pub(super) fn message(event: Event) -> Message {
    Message {
        event: event.into(),
        route: crate::message::Route { source: "urn:test".into(), destination: "d".into() }.into(),
        epoch: 0,
        seq: Seq(1),
        replay: 0,
    }
}

async fn send(rig: &impl Rig, event: &Event) -> Outcome {
    let [outcome] = rig.sink().send(&[message(event.clone())]).await.try_into().unwrap();
    outcome
}

async fn payloads_arrive_byte_for_byte(rig: impl Rig) {
    let plain = || Event::new("t");
    let events = [
        plain().data(r#"{"z": 1.50, "l":[],"o":{},"x":null,"p":"C:\\new \u00e9 é"}"#),
        plain().data("null"),
        plain(),
        plain().content_type("text/plain").data("two\r\nlines\n"),
        plain().content_type("application/octet-stream").data(Vec::from_iter(0..=255)),
        plain().data(format!("\"{}\"", "x".repeat(900_000))),
    ];
    for event in &events {
        assert_eq!(send(&rig, event).await, Outcome::Delivered);
    }
    assert!(rig.received().await.iter().map(|event| &event.data).eq(events.iter().map(|event| &event.data)));
}

async fn attributes_stay_text(rig: impl Rig) {
    let sent = Event::new("größe \"100%\"")
        .key("a\r\nx-evil: 1")
        .tenant("ä b")
        .header("x-note", "é; \"q\"")
        .header("x-empty", "");
    assert_eq!(send(&rig, &sent).await, Outcome::Delivered);
    let got = rig.received().await.remove(0);
    assert_eq!(
        (got.id, got.event_type, got.key, got.tenant, got.headers),
        (sent.id, sent.event_type, sent.key, sent.tenant, sent.headers)
    );
}

async fn a_trace_reaches_the_other_side(rig: impl Rig) {
    let mut sent = Event::new("t");
    sent.join_trace("00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01", Some("a=1,b=2"));
    assert_eq!((send(&rig, &sent).await, sent.headers.len()), (Outcome::Delivered, 2));
    assert_eq!(rig.received().await.remove(0).headers, sent.headers);
}

async fn concurrent_batches_get_one_outcome_for_each_message(rig: impl Rig) {
    let size = rig.sink().manner().batch.min(10);
    let batches: Vec<Vec<_>> = (0..20).map(|_| (0..size).map(|_| message(Event::new("t"))).collect()).collect();
    let outcomes = join_all(batches.iter().map(|batch| rig.sink().send(batch))).await;
    assert_eq!(outcomes, vec![vec![Outcome::Delivered; size]; 20]);
    assert_eq!(rig.received().await.len(), 20 * size);
}

async fn an_absent_other_side_means_retry_and_the_sink_recovers_by_itself(rig: impl Rig) {
    for round in 1..=2 {
        let event = Event::new("t");
        rig.set_reachable(false);
        assert!(matches!(send(&rig, &event).await, Outcome::Retry(reason) if !reason.is_empty()));
        rig.set_reachable(true);
        // A client may take a moment to notice, and so fail once more.
        testkit::eventually("it is delivered", async || send(&rig, &event).await == Outcome::Delivered).await;
        assert_eq!(rig.received().await.len(), round, "it never sends again by itself");
    }
}

async fn a_dropped_call_does_not_spoil_the_next(rig: impl Rig) {
    let (dropped, next) = (Event::new("dropped"), Event::new("next"));
    send(&rig, &Event::new("first")).await;
    let _ = futures_util::FutureExt::now_or_never(send(&rig, &dropped));
    assert_eq!(send(&rig, &next).await, Outcome::Delivered);
    assert!(rig.received().await.iter().any(|event| event.id == next.id));
}

macro_rules! conformance {
    ($rig:ty) => {
        conformance!($rig: payloads_arrive_byte_for_byte attributes_stay_text concurrent_batches_get_one_outcome_for_each_message
            a_trace_reaches_the_other_side an_absent_other_side_means_retry_and_the_sink_recovers_by_itself a_dropped_call_does_not_spoil_the_next);
    };
    ($rig:ty: $($test:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() {
            crate::sink::conformance::$test(<$rig>::start().await).await;
        }
    )*};
}

#[cfg(feature = "broker")]
#[macro_use]
mod brokers;
#[cfg(feature = "amqp")]
mod amqp;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "stdout")]
mod stdout;
