//! A TCP relay to a loopback port, which can be cut, silenced or pointed elsewhere.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU16, Ordering},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::Notify,
    task::{JoinHandle, JoinSet},
};

pub struct Proxy {
    pub port: u16,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Shared {
    target: AtomicU16,
    closed: AtomicBool,
    cut: Notify,
    silence: Notify,
}

impl Proxy {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Shared { target: target.into(), ..Shared::default() });
        Self {
            port: listener.local_addr().unwrap().port(),
            task: tokio::spawn(accept(listener, shared.clone())),
            shared,
        }
    }

    /// The connections that are open now stay so, but carry nothing more. New ones work.
    pub fn go_silent(&self) {
        self.shared.silence.notify_waiters();
    }

    /// While it isn't open, every connection is closed.
    pub fn set_open(&self, open: bool) {
        self.shared.closed.store(!open, Ordering::SeqCst);
        if !open {
            self.shared.cut.notify_waiters();
        }
    }

    /// Closes the connections that it carries. New ones go to `target`.
    pub fn retarget(&self, target: u16) {
        self.shared.target.store(target, Ordering::SeqCst);
        self.shared.cut.notify_waiters();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(carry(client, shared.clone()));
    }
}

async fn carry(mut client: TcpStream, shared: Arc<Shared>) {
    // Before the state is read, so that no change is missed.
    let (cut, silence) = (shared.cut.notified(), shared.silence.notified());
    if shared.closed.load(Ordering::SeqCst) {
        return;
    }
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", shared.target.load(Ordering::SeqCst))).await else { return };
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    tokio::select! {
        biased;
        () = cut => {}
        () = silence => std::future::pending().await,
        _ = copy_bidirectional(&mut client, &mut server) => {}
    }
}
