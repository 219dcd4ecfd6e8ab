//! Runs the examples, which `cargo test` builds unless it is given a single target.

use std::process::Output;

use serde_json::{Value, json};
use testkit::Receiver;

async fn run(example: &str, argument: &str) -> Output {
    let program = std::env::current_exe().unwrap().with_file_name("../examples").join(example);
    tokio::process::Command::new(program).arg(argument).output().await.unwrap()
}

#[tokio::test]
async fn activity_posts_an_activity_and_a_login_audit() {
    let receiver = Receiver::accepting().await;
    assert!(run("activity", &receiver.url).await.status.success());
    let mut bodies: Vec<Value> = receiver.accepted().iter().map(|body| serde_json::from_str(body).unwrap()).collect();
    bodies.sort_by_key(|body| body["type"].to_string());
    assert_eq!(Vec::from_iter(bodies.iter().map(|body| &body["type"])), ["audit.login", "page.viewed"]);
    assert_eq!(bodies[0]["metadata"], json!({"actorId": "user-7", "action": "login"}));

    assert!(!run("activity", &Receiver::answering(|_| 400).await.url).await.status.success());
}

#[tokio::test]
async fn workflow_announces_only_the_finished_order_and_its_consumer_sees_every_write() {
    let directory = tempfile::tempdir().unwrap();
    let output = run("workflow", directory.path().join("shop.db").to_str().unwrap()).await;
    assert!(output.status.success(), "{output:?}");
    let expected =
        "order.placed: order 1 is shipped\norder.paid: order 1 is shipped\norder.shipped: order 1 is shipped\n";
    assert_eq!(String::from_utf8(output.stdout).unwrap(), expected);
}
