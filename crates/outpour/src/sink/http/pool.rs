//! Connections that are kept alive. The request that uses one also drives it, which saves a task switch each way.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Context, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::FutureExt;
use http::Request;
use http_body_util::{BodyExt, Full};
use hyper::{
    body::{Body, Incoming},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;
use tokio::{
    task::unconstrained,
    time::{Instant, timeout},
};

use super::{
    BoxError,
    answer::Answer,
    connect::{Connector, Stream},
};

/// Firewalls and load balancers forget idle connections, often without a word.
const MAX_IDLE: Duration = Duration::from_secs(30);
/// The status is the answer. The body only explains it, so it gets little time and room.
const BODY_PATIENCE: Duration = Duration::from_millis(500);
const MAX_BODY: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Pool {
    idle: Mutex<Idle>,
}

/// The most recently used is last. Boxed, because a connection is large and moves in and out for every request.
type Idle = Vec<Box<Connection>>;

struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once the connection has closed.
    driver: Option<http1::Connection<TokioIo<Stream>, Full<Bytes>>>,
    /// When its last request began.
    last_used: Instant,
}

/// Runs `work` while moving the connection's bytes. If that closes, `work` is told by hyper.
async fn drive<T>(
    driver: &mut Option<http1::Connection<TokioIo<Stream>, Full<Bytes>>>,
    work: impl Future<Output = T>,
) -> T {
    let mut work = pin!(unconstrained(work));
    poll_fn(|context| {
        driver.take_if(|driver| driver.poll_unpin(context).is_ready());
        // Only the driver can move it on, so it needs no wake-up of its own.
        work.poll_unpin(&mut Context::from_waker(Waker::noop()))
    })
    .await
}

impl Pool {
    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn exchange(&self, connector: &Connector, mut request: Request<Full<Bytes>>) -> Result<Answer, BoxError> {
        loop {
            let now = Instant::now();
            let idle = self.idle().pop().filter(|connection| now - connection.last_used < MAX_IDLE);
            let is_new = idle.is_none();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(open(connector)).await?,
            };
            let Connection { sender, driver, .. } = &mut *connection;
            let response = match drive(driver, sender.try_send_request(request)).await {
                Ok(response) => response,
                Err(mut error) => match error.take_message() {
                    // The receiver closed this one while it was idle, and nothing has been sent.
                    Some(unsent) if !is_new => {
                        request = unsent;
                        continue;
                    }
                    _ => return Err(error.into_error().into()),
                },
            };
            let (head, body) = response.into_parts();
            let mut text = Vec::new();
            let complete = body.is_end_stream()
                || Box::pin(timeout(BODY_PATIENCE, drive(driver, read(body, &mut text)))).await == Ok(true);
            if complete && driver.is_some() {
                connection.last_used = now;
                self.idle().push(connection);
            }
            return Ok(Answer { head, body: text });
        }
    }
}

async fn open(connector: &Connector) -> Result<Box<Connection>, BoxError> {
    let (sender, driver) = http1::handshake(TokioIo::new(connector.connect().await?)).await?;
    Ok(Box::new(Connection { sender, driver: Some(driver), last_used: Instant::now() }))
}

/// Returns whether the body was read to its end.
async fn read(mut body: Incoming, text: &mut Vec<u8>) -> bool {
    while text.len() < MAX_BODY {
        match body.frame().await {
            None => return true,
            Some(Err(_)) => break,
            Some(Ok(frame)) => text.extend(frame.data_ref().into_iter().flatten().take(MAX_BODY)),
        }
    }
    false
}
