//! Functions as destinations.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use outpour::{sink::HandlerError, testing::until_idle};

use super::*;

#[tokio::test(start_paused = true)]
async fn a_handler_gets_order_retries_time_outs_and_dead_letters() {
    let (outbox, calls) = (Outbox::in_memory(), Arc::new(Mutex::new(Vec::new())));
    let seen = calls.clone();
    let handler = Destination::handler("d", move |message| {
        let number: usize = message.event().parse().unwrap();
        seen.lock().unwrap().push(number);
        async move {
            match number {
                0 => _ = "x".parse::<u8>()?,
                1 => return Err(HandlerError::reject("no such ticket")),
                2 => panic!("a handler's own bug"),
                3 => std::future::pending().await,
                _ => {}
            }
            Ok(())
        }
    });
    let _relay = outbox.relay().destination(handler.timeout(Duration::from_secs(2))).start().await.unwrap();
    assert!((0..5).all(|number| outbox.publisher().publish(numbered(number)).is_ok()));
    until_idle(&outbox).await.unwrap();

    assert_eq!(*calls.lock().unwrap(), [0, 0, 0, 1, 2, 2, 2, 3, 3, 3, 4]);
    let reasons: Vec<_> =
        outbox.dead_letters().recent(9).await.unwrap().into_iter().map(|letter| letter.reason).collect();
    assert_eq!(
        reasons,
        ["timed out after 2s", "the handler panicked", "no such ticket", "invalid digit found in string"]
    );
}

#[tokio::test(start_paused = true)]
async fn what_a_handler_publishes_is_waited_for_at_shutdown() {
    let (outbox, sink) = (Outbox::in_memory(), Recorder::new());
    let publisher = outbox.publisher();
    let countdown = Destination::handler("z", move |message| {
        let publisher = publisher.clone();
        async move {
            if let Some(next) = message.event().parse::<usize>()?.checked_sub(1) {
                publisher.publish(numbered(next))?;
            }
            Ok(())
        }
    });
    let relay =
        outbox.relay().destination(countdown).destination(Destination::new("d", sink.clone())).start().await.unwrap();
    outbox.publisher().publish(numbered(3)).unwrap();
    assert_eq!((relay.shutdown().await.total(), numbers(&sink.delivered())), (0, vec![3, 2, 1, 0]));
}

#[tokio::test]
async fn with_two_replicas_an_event_is_handled_on_one() {
    let (place, sinks) = (Place::postgres().await, [Recorder::new(), Recorder::new()]);
    let replicas = [place.outbox().await, place.outbox().await];
    let _relays = [relay(&replicas[0], &sinks[0]).await, relay(&replicas[1], &sinks[1]).await];
    for (number, replica) in replicas.iter().enumerate() {
        assert!(replica.publish(numbered(number)).await.unwrap().is_recorded());
    }
    until_idle(&replicas[0]).await.unwrap();
    assert_eq!(numbers(&[sinks[0].delivered(), sinks[1].delivered()].concat()), [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn waiting_for_a_destination_that_nobody_runs_fails_instead_of_hanging() {
    let outbox = Outbox::in_memory();
    outbox.register(&Destination::new("d", Recorder::new())).await.unwrap();
    outbox.publisher().publish(numbered(1)).unwrap();
    assert!(until_idle(&outbox).await.unwrap_err().to_string().contains("is a relay running"));
}
