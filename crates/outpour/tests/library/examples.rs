//! Runs the examples, which `cargo test` builds unless it is given a single target.

#[path = "../../../../examples/consumer/charge.rs"]
mod charge;

use std::process::Output;

use outpour::{Destination, Event, sink::Http};
use serde_json::{Value, json};
use testkit::Receiver;

async fn run(example: &str, arguments: &[&str]) -> Output {
    let program = std::env::current_exe().unwrap().with_file_name("../examples").join(example);
    tokio::process::Command::new(program).args(arguments).output().await.unwrap()
}

#[tokio::test]
async fn activity_posts_an_activity_and_a_login_audit() {
    let receiver = Receiver::accepting().await;
    assert!(run("activity", &[&receiver.url]).await.status.success());
    let mut bodies: Vec<Value> = receiver.accepted().iter().map(|body| serde_json::from_str(body).unwrap()).collect();
    bodies.sort_by_key(|body| body["type"].to_string());
    assert_eq!(Vec::from_iter(bodies.iter().map(|body| &body["type"])), ["audit.login", "page.viewed"]);
    assert_eq!(bodies[0]["metadata"], json!({"actorId": "user-7", "action": "login"}));

    assert!(!run("activity", &[&Receiver::answering(|_| 400).await.url]).await.status.success());
}

#[tokio::test]
async fn workflow_announces_only_the_finished_order_and_its_consumer_sees_every_write() {
    let directory = tempfile::tempdir().unwrap();
    let output = run("workflow", &[directory.path().join("shop.db").to_str().unwrap()]).await;
    assert!(output.status.success(), "{output:?}");
    let expected =
        "order.placed: order 1 is shipped\norder.paid: order 1 is shipped\norder.shipped: order 1 is shipped\n";
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
}

#[tokio::test]
async fn the_tour_does_what_the_manual_says_of_its_snippets() {
    let (place, billing) = (super::Place::postgres().await, Receiver::accepting().await);
    let output = run("tour", &[&place.plain_address(), &billing.url]).await;
    assert!(output.status.success(), "{output:?}");
    let expected = "lost 0\ncancelled: true\nwelcome, a@example.com\n";
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
    assert_eq!(billing.accepted(), [r#"{"ticketId":101}"#]);
}

#[tokio::test]
async fn the_consumer_charges_once_for_an_event_that_comes_twice() {
    const SECRET: &str = "whsec_b3V0cG91ci1leGFtcGxlLXNlY3JldA==";
    let (place, receiver) = (super::Place::postgres().await, Receiver::accepting().await);
    let (outbox, pool) = (place.outbox().await, sqlx::PgPool::connect(&place.plain_address()).await.unwrap());
    sqlx::query("create table accounts as select 7 as id, 100 as balance").execute(&pool).await.unwrap();
    let billing = Destination::new("billing", Http::new(&receiver.url).unwrap().secret(SECRET).unwrap());
    let _relay = outbox.relay().destination(billing).start().await.unwrap();
    assert!(outbox.publish(Event::new("order.paid")).await.unwrap().is_recorded());
    receiver.wait_for_accepted(1).await;

    let request = receiver.requests().remove(0);
    for _ in 0..2 {
        charge::charge(&outbox, &pool, SECRET, &request.headers, request.body.clone()).await.unwrap();
    }
    assert_eq!(sqlx::query_scalar::<_, i32>("select balance from accounts").fetch_one(&pool).await.unwrap(), 90);
}
