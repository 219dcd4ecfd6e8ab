//! A relay with its server on a port of its own, and a client for it.

use axum::http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::{body::Bytes, client::conn::http1};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::shell::{Running, Shell};

pub const EVENT: &str = r#"{"type": "t", "data": 1}"#;

#[derive(Clone)]
pub struct Api {
    pub address: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn ids(&self) -> Vec<String> {
        assert_eq!(self.status, 202, "{self:?}");
        serde_json::from_value(self.json()["ids"].take()).unwrap()
    }

    #[track_caller]
    pub fn refused(self, status: u16, saying: &str) -> Self {
        assert!(self.status == status && self.headers["content-type"] == "application/problem+json", "{self:?}");
        let problem = self.json();
        assert!(problem["status"] == status && problem["detail"].as_str().unwrap().contains(saying), "{self:?}");
        self
    }
}

impl Api {
    /// `settings` go at the top of a config whose one destination is `url`.
    pub async fn start(shell: &Shell, settings: &str, url: &str) -> (Self, Running) {
        shell.write("outpour.toml", format!("{settings}\n[destinations.d]\nurl = '{url}'\n"));
        shell.run("migrate").await.ok();
        let relay = shell.spawn("run --listen 127.0.0.1:0");
        (Self::of(&relay).await, relay)
    }

    pub async fn of(relay: &Running) -> Self {
        relay.logs("listening on http://").await;
        Self { address: relay.log().split_once("listening on http://").unwrap().1.lines().next().unwrap().into() }
    }

    /// `line` is such as `GET /healthz`.
    pub async fn ask(&self, line: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> Reply {
        let (method, target) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(target);
        if !headers.iter().any(|(name, _)| *name == "host") {
            request = request.header("host", &self.address);
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(Full::new(Bytes::copy_from_slice(body.as_ref()))).unwrap();
        let (mut sender, connection) = http1::handshake(TokioIo::new(self.send_raw("").await)).await.unwrap();
        tokio::spawn(connection);
        let (head, body) = sender.send_request(request).await.unwrap().into_parts();
        let text = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    pub async fn get(&self, target: &str) -> Reply {
        self.ask(&format!("GET {target}"), &[], "").await
    }

    pub async fn publish(&self, body: impl AsRef<[u8]>) -> Reply {
        self.ask("POST /v1/events", &[], body).await
    }

    pub async fn send_raw(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(&self.address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    /// Sends only the head of a publish. `headers` must say how long the body is.
    pub async fn begin_publish(&self, headers: &str) -> TcpStream {
        self.send_raw(&format!("POST /v1/events HTTP/1.1\r\nhost: localhost\r\n{headers}\r\n\r\n")).await
    }
}

/// All that the server says until it closes the connection.
pub async fn rest_of(mut stream: TcpStream) -> String {
    let mut text = String::new();
    let reading = tokio::time::timeout(std::time::Duration::from_mins(1), stream.read_to_string(&mut text));
    reading.await.expect("the server closes the connection").unwrap();
    text
}
