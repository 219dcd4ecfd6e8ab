//! The demo's webhooks: one that works, one that is flaky, and one that rejects some events until they are replayed.

use axum::http::{self, Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use tokio::net::TcpListener;

use super::shop::TROUBLED_ORDER;

pub async fn serve(listener: TcpListener) {
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}

async fn answer(request: Request<Incoming>) -> http::Result<Response<String>> {
    let (request, body) = request.into_parts();
    // Left unread, it would cost the connection.
    let _ = body.collect().await;
    let header = |name| request.headers.get(name).and_then(|value| value.to_str().ok());
    let order: u64 = header("ce-subject").and_then(|key| key.parse().ok()).unwrap_or_default();
    let time: Timestamp = header("ce-time").and_then(|time| time.parse().ok()).unwrap_or_default();
    let one_in = |orders| order % orders == TROUBLED_ORDER % orders;
    let is_younger = |seconds| Timestamp::now().duration_since(time) < SignedDuration::from_secs(seconds);

    let (status, body) = match request.uri.path() {
        _ if header("outpour-replay").is_some() => (204, String::new()),
        "/billing" if one_in(41) => (422, format!(r#"{{"error": "no tax rate for the address of order {order}"}}"#)),
        "/billing" if order.is_multiple_of(67) => (404, r#"{"error": "this customer has no account yet"}"#.into()),
        "/warehouse" if one_in(400) && is_younger(300) => (500, format!("the stock of order {order} is locked")),
        "/warehouse" if one_in(19) && is_younger(10) => (503, "all packing stations are busy".into()),
        _ => (204, String::new()),
    };
    Response::builder().status(status).body(body)
}
