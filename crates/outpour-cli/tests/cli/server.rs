//! Where the server listens, whom it answers, and how it stops.

use testkit::{Receiver, eventually};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    api::{Api, EVENT, rest_of},
    shell::Shell,
};

const TOKENS: &str = "token = 'admin-4711'\npublish_token = 'publish-4711'";
const ADMIN: (&str, &str) = ("authorization", "Bearer admin-4711");
const PUBLISHER: (&str, &str) = ("authorization", "bearer publish-4711");

#[tokio::test]
async fn an_address_beyond_loopback_needs_a_token_and_tokens_must_be_usable() {
    let shell = Shell::new();
    for (config, arguments, message) in [
        ("", "--listen 0.0.0.0:0", "won't listen on 0.0.0.0:0 without a token"),
        ("publish_token = 'secret'", "--listen [::]:0", "without a token"),
        ("listen = 'nowhere'", "", "outpour.toml:1: \"listen\" must be an IP address with a port"),
        ("token = ''", "", "outpour.toml:1: \"token\" must be printable"),
        ("token = 'a secret'", "", "\"token\" must be printable"),
        ("token = 'secret'\npublish_token = 'secret'", "", "outpour.toml:2: \"publish_token\" must differ"),
    ] {
        shell.write("outpour.toml", config);
        let output = shell.run(&format!("run --until-idle --database x.db --to stdout {arguments}")).await;
        assert!(!output.exits(2, message).stderr.contains("secret"));
    }
    assert!(!shell.path("x.db").exists());
}

#[tokio::test]
async fn a_taken_port_is_an_error_only_if_it_was_asked_for() {
    let (shell, receiver) = (Shell::new(), Receiver::accepting().await);
    shell.publish([(1, 1)]).await;
    shell.configure(&receiver.url, "");
    // If this fails, the port is taken all the same.
    let _default = TcpListener::bind("127.0.0.1:7311").await;
    let relay = shell.spawn_script("OUTPOUR_LISTEN= exec \"$OUTPOUR\" run");
    receiver.wait_for_accepted(1).await;
    relay.terminate().await.exits(0, "can't listen on 127.0.0.1:7311");

    let taken = format!("127.0.0.1:{}", receiver.port);
    shell.write("outpour.toml", format!("listen = '{taken}'\n[destinations.d]\nurl = 'stdout'"));
    shell.script("OUTPOUR_LISTEN= \"$OUTPOUR\" run").await.exits(1, &format!("can't listen on {taken}"));
    shell.script(&format!("OUTPOUR_LISTEN={taken} \"$OUTPOUR\" run --until-idle")).await.ok();
    shell.run("run --until-idle --listen localhost:0").await.exits(0, "listening on http://127.0.0.1:");
}

#[tokio::test]
async fn each_token_can_do_only_its_part_and_none_is_logged() {
    let shell = Shell::new();
    let (api, relay) = Api::start(&shell, TOKENS, "stdout").await;
    assert_eq!((api.get("/healthz").await.status, api.get("/readyz").await.status), (200, 200));
    for line in ["POST /v1/events", "GET /openapi.json"] {
        assert_eq!(api.ask(line, &[], EVENT).await.refused(401, "Bearer").headers["www-authenticate"], "Bearer");
        for wrong in ["Bearer admin-471", "Bearer admin-47111", "Bearer ", "Basic admin-4711", "admin-4711"] {
            api.ask(line, &[("authorization", wrong)], EVENT).await.refused(401, "token");
        }
    }
    assert_eq!(shell.number("select count(*) from outpour.events").await, 0);
    api.ask("GET /openapi.json", &[PUBLISHER], "").await.refused(403, "can only publish");
    assert_eq!(api.ask("GET /openapi.json", &[ADMIN], "").await.status, 200);
    for token in [ADMIN, PUBLISHER] {
        api.ask("POST /v1/events", &[token], EVENT).await.ids();
    }
    assert!(!relay.terminate().await.ok().stderr.contains("-471"));
}

#[tokio::test]
async fn a_web_page_can_neither_read_nor_post() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    let rebound =
        [("host", "page.example:7311"), ("origin", "http://page.example:7311"), ("sec-fetch-site", "same-origin")];
    for headers in [
        &rebound[..],
        &[("host", "localhost.page.example")],
        &[("host", "127.0.0.1.page.example")],
        &[("origin", "https://page.example")],
        &[("origin", "http://127.0.0.1:1")],
        &[("origin", "null")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site"), ("sec-fetch-dest", "iframe")],
    ] {
        for line in ["POST /v1/events", "GET /openapi.json", "OPTIONS /v1/events"] {
            let reply = api.ask(line, headers, EVENT).await.refused(403, "");
            assert!(!reply.headers.keys().any(|name| name.as_str().starts_with("access-control")));
        }
    }
    let navigation = [("sec-fetch-site", "cross-site"), ("sec-fetch-dest", "document")];
    api.ask("POST /v1/events", &navigation, EVENT).await.refused(403, "other sites");
    assert_eq!(shell.number("select count(*) from outpour.events").await, 0);

    let followed_link = api.ask("GET /healthz", &navigation, "").await;
    assert_eq!(followed_link.status, 200);
    assert!(followed_link.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    for host in ["localhost:9", "[::1]:9", &api.address] {
        api.ask("POST /v1/events", &[("host", host), ("origin", &format!("http://{host}"))], EVENT).await.ids();
    }
}

#[tokio::test]
async fn with_a_token_it_works_behind_a_proxy_under_any_name() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, TOKENS, "stdout").await;
    let origin = ("origin", "https://outpour.example");
    for passed_on in
        [("host", "outpour.example"), ("x-forwarded-host", "outpour.example"), ("sec-fetch-site", "same-origin")]
    {
        api.ask("POST /v1/events", &[ADMIN, passed_on], EVENT).await.ids();
        api.ask("POST /v1/events", &[ADMIN, passed_on, origin], EVENT).await.ids();
    }
    api.ask("POST /v1/events", &[ADMIN, ("host", "other.example"), origin], EVENT).await.refused(403, "other sites");
}

#[tokio::test]
async fn every_error_is_a_problem_and_every_route_is_described() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    api.get("/v2/events").await.refused(404, "/openapi.json");
    assert_eq!(api.ask("PUT /v1/events", &[], "").await.refused(405, "PUT").headers["allow"], "POST,GET,HEAD");
    api.ask("POST /v1/events?type=t", &[], EVENT).await.refused(400, "`type`");
    api.ask("POST /v1/events", &[("content-encoding", "gzip")], EVENT).await.refused(415, "Content-Encoding");

    let reply = api.get("/openapi.json").await;
    let description = reply.json();
    for path in ["/healthz", "/openapi.json", "/readyz", "/v1/events"] {
        assert!(description["paths"][path].is_object(), "{path}");
    }
    for reference in reply.text.split("\"$ref\":\"#").skip(1) {
        assert!(description.pointer(reference.split('"').next().unwrap()).is_some(), "{reference}");
    }
    let refusal = api.publish(r#"{"type": "t", "unknown": 1}"#).await.json()["detail"].to_string();
    let described = description["components"]["schemas"]["NewEvent"]["properties"].as_object().unwrap();
    let known = refusal.split_once("an event has ").unwrap().1.split('.').next().unwrap().replace(" and", ",");
    assert!(known.split(", ").collect::<std::collections::BTreeSet<_>>().into_iter().eq(described.keys()), "{known}");
}

#[tokio::test]
async fn idle_and_stalled_clients_are_dropped_and_hold_up_nobody() {
    let shell = Shell::new();
    let (api, _relay) = Api::start(&shell, "", "stdout").await;
    let silent = api.send_raw("").await;
    let half_a_head = api.send_raw("GET /healthz HTT").await;
    let kept_alive = api.send_raw("GET /healthz HTTP/1.1\r\nhost: localhost\r\n\r\n").await;
    let mut no_bodies = Vec::new();
    for _ in 0..8 {
        no_bodies.push(api.begin_publish("content-length: 30000000").await);
    }
    let mut never_reads = api.send_raw("").await;
    let never_reads = tokio::spawn(async move {
        while never_reads.write_all(b"GET /openapi.json HTTP/1.1\r\nhost: localhost\r\n\r\n").await.is_ok() {}
    });
    api.publish(format!("{EVENT}{}", " ".repeat(1 << 20))).await.ids();

    assert_eq!((rest_of(silent).await, rest_of(half_a_head).await), Default::default());
    assert!(rest_of(kept_alive).await.starts_with("HTTP/1.1 200"));
    for stream in no_bodies {
        assert!(rest_of(stream).await.starts_with("HTTP/1.1 408"));
    }
    eventually("the client that never reads is dropped", async || never_reads.is_finished()).await;
}

#[tokio::test]
async fn a_started_publish_is_answered_at_shutdown() {
    let shell = Shell::new();
    let (api, relay) = Api::start(&shell, "", "stdout").await;
    let idle = api.send_raw("").await;
    let mut started = api.begin_publish(&format!("expect: 100-continue\r\ncontent-length: {}", EVENT.len())).await;
    started.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).await.unwrap();

    let finish = async {
        rest_of(idle).await;
        started.write_all(EVENT.as_bytes()).await.unwrap();
        rest_of(started).await
    };
    let (output, answer) = tokio::join!(relay.terminate(), finish);
    assert!(answer.starts_with("HTTP/1.1 202"), "{answer}");
    let log = output.ok().stderr;
    assert!(!log.contains("WARN"), "{log}");
    assert_eq!(shell.number("select count(*) from outpour.events").await, 1);
}
