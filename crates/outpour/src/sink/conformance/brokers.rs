//! What every broker's sink must do on top of the suite, under a real relay.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use testkit::{Checker, eventually};

use super::*;
use crate::{Destination, Outbox, Retry, sink::Manner};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Fault {
    Stop,
    Kill,
    /// Open connections carry nothing more, and aren't closed.
    Silence,
}

pub(super) trait BrokerRig: Rig {
    /// On a server of its own, which may be stopped.
    async fn start_alone() -> Self;
    fn shared_sink(&self) -> Arc<dyn Sink>;
    fn cause(&mut self, fault: Fault);
    fn mend(&mut self, fault: Fault);
    /// For a broker with no limit of its own: has it refuse the next event, and returns true.
    fn expect_oversized(&self) -> bool {
        false
    }
}

struct Shared(Arc<dyn Sink>);

#[async_trait::async_trait]
impl Sink for Shared {
    async fn send(&self, batch: &[Message]) -> Vec<Outcome> {
        self.0.send(batch).await
    }

    fn manner(&self) -> Manner {
        self.0.manner()
    }
}

fn destination(rig: &impl BrokerRig) -> Destination {
    let retry = Retry::default().first(Duration::from_millis(50));
    Destination::new("d", Shared(rig.shared_sink())).retry(retry).timeout(Duration::from_secs(3))
}

/// An event from a broker's headers, in which the attributes have this prefix.
pub(super) fn event_from(mut headers: BTreeMap<String, String>, prefix: &str, data: Option<&[u8]>) -> Event {
    let mut take = |name: &str| headers.remove(&format!("{prefix}{name}"));
    let mut event = Event::new(take("type").unwrap()).time(take("time").unwrap().parse().unwrap());
    (event.id, event.key, event.tenant) = (take("id").unwrap().parse().unwrap(), take("subject"), take("tenant"));
    assert!(
        take("specversion").is_some_and(|version| version == "1.0")
            && take("source").is_some()
            && take("sequence").is_some()
    );
    event.headers =
        headers.into_iter().filter(|(name, _)| name.starts_with("x-") || name.starts_with("trace")).collect();
    event.data = data.map(bytes::Bytes::copy_from_slice);
    event
}

async fn bodies(rig: &impl Rig) -> Vec<String> {
    rig.received().await.into_iter().map(|event| String::from_utf8(event.data.unwrap().into()).unwrap()).collect()
}

pub(super) async fn no_fault_loses_kills_or_reorders_an_event<R: BrokerRig>() {
    let (mut rig, outbox, mut checker) = (R::start_alone().await, Outbox::for_test(), Checker::default());
    let (elsewhere, mut relay) = (crate::testing::Recorder::new(), None);
    let status = async || outbox.status_of("d").await.unwrap();
    // A stop comes first, because a RabbitMQ that is killed forgets a binding that it has only just been given.
    for (round, fault) in [Fault::Stop, Fault::Kill, Fault::Stop, Fault::Silence].into_iter().enumerate() {
        let mut record = async |numbers: std::ops::Range<usize>| {
            let numbers = numbers.map(|n| round * 1000 + n);
            numbers.clone().for_each(|n| checker.committed(n % 10, n));
            outbox.record(numbers.map(|n| Event::new("t").key(n % 10).data(n.to_string()))).await.unwrap();
        };
        record(0..600).await;
        tokio::time::sleep(Duration::from_millis(5)).await;
        tokio::task::block_in_place(|| rig.cause(fault));
        if relay.is_none() {
            // The first round has the relay start before the broker, beside a destination that is fine.
            let builder =
                outbox.relay().destination(destination(&rig)).destination(Destination::new("fine", elsewhere.clone()));
            relay = Some(builder.start().await.unwrap());
        }
        record(600..630).await;
        eventually("the other destination has all", async || elsewhere.delivered().len() == checker.count()).await;
        if fault != Fault::Silence {
            eventually("attempts have failed", async || status().await.retrying > 0).await;
            assert!(status().await.pending >= 30, "{fault:?}: nothing counts as delivered meanwhile");
        }
        tokio::task::block_in_place(|| rig.mend(fault));
        eventually(&format!("delivery has resumed after {fault:?}"), async || status().await.pending == 0).await;
    }
    assert_eq!(status().await.dead, 0);
    checker.check(&bodies(&rig).await);
}

pub(super) async fn only_the_event_that_is_too_large_is_a_dead_letter<R: BrokerRig>() {
    let (rig, outbox) = (R::start().await, Outbox::for_test());
    let _relay = outbox.relay().destination(destination(&rig)).start().await.unwrap();
    let settle = async |events: Vec<Event>| {
        outbox.record(events).await.unwrap();
        crate::testing::until_idle(&outbox).await.unwrap();
    };
    let small = |key: &str, n: usize| Event::new("t").key(key).data(n.to_string());
    settle(vec![small("a", 0)]).await;
    let large = Event::new("t").key("a").data("1".repeat(2 << 20));
    let neighbours = !rig.expect_oversized();
    settle(
        [small("b", 1), large.clone(), small("c", 2), small("a", 3)]
            .into_iter()
            .filter(|event| neighbours || event.id == large.id)
            .collect(),
    )
    .await;
    if !neighbours {
        settle((1..4).map(|n| small("a", n)).collect()).await;
    }

    let dead = outbox.dead_letters().recent(9).await.unwrap();
    assert_eq!(Vec::from_iter(dead.iter().map(|letter| letter.event.id)), [large.id]);
    assert!(["size", "bytes", "payload"].iter().any(|word| dead[0].reason.contains(word)), "{}", dead[0].reason);
    let mut bodies = bodies(&rig).await;
    bodies.sort();
    bodies.dedup();
    assert_eq!(bodies, ["0", "1", "2", "3"]);
}

macro_rules! broker_conformance {
    ($rig:ty) => {
        conformance!($rig);
        broker_conformance!($rig: no_fault_loses_kills_or_reorders_an_event only_the_event_that_is_too_large_is_a_dead_letter);
    };
    ($rig:ty: $($test:ident)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $test() {
            super::brokers::$test::<$rig>().await;
        }
    )*};
}

/// The parts of [`BrokerRig`] that are the same for every rig with a `broker` and a `proxy`.
macro_rules! real_faults {
    () => {
        fn shared_sink(&self) -> Arc<dyn Sink> {
            self.sink.clone()
        }

        fn cause(&mut self, fault: Fault) {
            match fault {
                Fault::Silence => self.proxy.go_silent(),
                _ => self.broker.as_mut().unwrap().stop(if fault == Fault::Kill { "KILL" } else { "TERM" }),
            }
        }

        fn mend(&mut self, fault: Fault) {
            if fault != Fault::Silence {
                self.broker.as_mut().unwrap().start();
            }
        }
    };
}

/// A wrong password and an unknown issuer are reasons to retry that say so, and show no password.
pub(super) async fn logins_and_certificates_are_checked<S: Sink>(url: &str, sink: impl Fn(&str, &str) -> S) {
    for (url, ca, word) in
        [(url.replace("4711", "4711-not"), "ca.pem", "can't connect"), (url.into(), "other-ca.pem", "certificate")]
    {
        let outcome = sink(&url, ca).send(&[message(Event::new("t"))]).await.remove(0);
        assert!(
            matches!(&outcome, Outcome::Retry(reason) if reason.contains(word) && !reason.contains("4711")),
            "{outcome:?}"
        );
    }
}
