//! Times the ways to publish. Run it with `scripts/bench library`.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::join_all;
use outpour::{Database, Destination, Event, Outbox, sink::Http};
use testkit::{Postgres, Receiver};
use tokio::sync::mpsc;

fn payload() -> Bytes {
    format!(r#"{{"entityId": "user-7", "note": "{}"}}"#, "x".repeat(466)).into()
}

fn event(data: &Bytes, number: usize) -> Event {
    Event::new("bench").key(number % 1000).data(data.clone())
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    println!("{what:58} p50 {:9.2?}  p99 {:9.2?}", times[times.len() / 2], times[times.len() * 99 / 100]);
}

fn rate(count: usize, started: Instant) -> f64 {
    count as f64 / started.elapsed().as_secs_f64()
}

/// From a thread of its own, at about 100,000 events a second, so that the worker keeps having to be woken.
async fn publisher_call(what: &str, outbox: Outbox) {
    let _relay =
        outbox.relay().destination(Destination::handler("hung", async |_| pending().await)).start().await.unwrap();
    let calling = tokio::task::spawn_blocking(move || {
        let (publisher, data, mut times) = (outbox.publisher(), payload(), [Vec::new(), Vec::new()]);
        for number in 0..100_000 {
            let (event, started) = (event(&data, number), Instant::now());
            let result = publisher.publish(event);
            times[usize::from(result.is_err())].push(started.elapsed());
            while started.elapsed() < Duration::from_micros(10) {}
        }
        times
    });
    for (times, fate) in
        calling.await.unwrap().into_iter().zip(["accepted", "dropped"]).filter(|(times, _)| !times.is_empty())
    {
        report(&format!("{what}: Publisher::publish, {} {fate}", times.len()), times);
    }
}

/// Offers each event until it is taken.
async fn publisher_rate(what: &str, outbox: Outbox) {
    let (publisher, started, count) = (outbox.publisher(), Instant::now(), 300_000);
    let offering = tokio::task::spawn_blocking(move || {
        let data = payload();
        for number in 0..count {
            let mut next = Some(event(&data, number));
            while let Some(Err(full)) = next.map(|event| publisher.publish(event)) {
                next = full.into_event();
                std::thread::sleep(Duration::from_micros(100));
            }
        }
    });
    offering.await.unwrap();
    outbox.publisher().flush().await;
    println!("{:58} {:.0} events/s", format!("{what}: Publisher to disk"), rate(count, started));
}

async fn commit_to_arrival(what: &str, outbox: Outbox) {
    let (arrived, mut arrivals) = mpsc::unbounded_channel();
    let receiver = Receiver::answering(move |_| arrived.send(Instant::now()).map_or(500, |()| 204)).await;
    let relay =
        outbox.relay().destination(Destination::new("hook", Http::new(&receiver.url).unwrap())).start().await.unwrap();
    let (data, mut calls, mut delays) = (payload(), Vec::new(), Vec::new());
    for number in 0..1000 {
        let started = Instant::now();
        assert!(outbox.publish(event(&data, number)).await.unwrap().is_recorded());
        let committed = Instant::now();
        calls.push(committed - started);
        delays.push(arrivals.recv().await.unwrap().saturating_duration_since(committed));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    report(&format!("{what}: publish, the call"), calls);
    report(&format!("{what}: publish, from commit to arrival"), delays);
    relay.shutdown().await;
}

async fn shared_commits(what: &str, outbox: Outbox) {
    let mut rates = Vec::new();
    for callers in [1, 64] {
        let (data, started) = (payload(), Instant::now());
        let call = async |_| {
            for number in 0..500 {
                assert!(outbox.publish(event(&data, number)).await.unwrap().is_recorded());
            }
        };
        join_all((0..callers).map(call)).await;
        rates.push(rate(callers * 500, started));
    }
    println!("{:58} {:.0} and {:.0} events/s", format!("{what}: publish, 1 and 64 callers"), rates[0], rates[1]);
    assert!(rates[1] > 4.0 * rates[0], "concurrent callers should share commits");
}

#[tokio::main]
async fn main() {
    publisher_call("memory", Outbox::in_memory()).await;
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    for store in ["sqlite", "postgres"] {
        let fresh = async |capacity| {
            let address = match store {
                "sqlite" => directory.path().join(outpour::Uuid::now_v7().to_string()).display().to_string(),
                _ => Postgres::fresh().await.url(),
            };
            Outbox::options().capacity(capacity).connect(&Database::new(&address).unwrap()).await.unwrap()
        };
        publisher_call(store, fresh(1000).await).await;
        for capacity in [1000, 10_000] {
            publisher_rate(&format!("{store}, capacity {capacity}"), fresh(capacity).await).await;
        }
        commit_to_arrival(store, fresh(1000).await).await;
        shared_commits(store, fresh(1000).await).await;
    }
}
