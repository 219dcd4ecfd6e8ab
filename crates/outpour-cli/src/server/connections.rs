//! Accepts connections, and keeps any client from holding one without using it.

use std::{convert::Infallible, pin::pin, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutStream;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::front::Front;

/// How long a client may be idle, take over a request's head, or stall a body or an answer.
pub const PATIENCE: Duration = Duration::from_secs(15);
const LINGER: Duration = Duration::from_secs(5);
const MAX_CONNECTIONS: u64 = 2048;
/// For each connection. It also bounds a request's head.
const BUFFER: usize = 64 << 10;

/// Clients beyond the limit wait in the system's queue.
pub async fn accept(listener: TcpListener, front: Front, stopping: CancellationToken, tasks: TaskTracker) {
    // Half of the process's files stay free for the database and the destinations.
    let files = rlimit::increase_nofile_limit(8 * MAX_CONNECTIONS).unwrap_or(1024);
    let places = Arc::new(Semaphore::new((files / 2).min(MAX_CONNECTIONS) as usize));
    let accepting = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    // A token of its own, since it is polled with every request.
                    let serving = serve(stream, front.clone(), stopping.child_token());
                    tasks.spawn(async move {
                        serving.await;
                        drop(place);
                    });
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("can't accept a connection, and will keep trying: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    };
    stopping.run_until_cancelled(accepting).await;
}

async fn serve(mut stream: TcpStream, front: Front, stopping: CancellationToken) {
    let _ = stream.set_nodelay(true);
    converse(&mut stream, &front, &stopping).await;
    // Closing with a refused body unread would reset the connection, and the client would never see why.
    let _ = stream.shutdown().await;
    stopping.run_until_cancelled(timeout(LINGER, io::copy(&mut stream, &mut io::sink()))).await;
}

async fn converse(stream: &mut TcpStream, front: &Front, stopping: &CancellationToken) {
    let mut stream = TimeoutStream::new(stream);
    stream.set_write_timeout(Some(PATIENCE));
    let (stream, service) =
        (pin!(stream), service_fn(|request| async { Ok::<_, Infallible>(front.answer(request).await) }));
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .max_buf_size(BUFFER)
            .serve_connection(TokioIo::new(stream), service)
    );
    if stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
