//! A TCP relay to a loopback port, which can be cut.

use std::sync::Arc;

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::{Notify, watch},
};

pub struct Proxy {
    pub port: u16,
    open: watch::Sender<bool>,
    silence: Arc<Notify>,
}

impl Proxy {
    pub async fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, (open, is_open)) = (listener.local_addr().unwrap().port(), watch::channel(true));
        let silence = Arc::new(Notify::new());
        let silenced = silence.clone();
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut is_open, silenced) = (is_open.clone(), silenced.clone());
                tokio::spawn(async move {
                    let Ok(mut server) = TcpStream::connect(("127.0.0.1", target)).await else { return };
                    let _ = (client.set_nodelay(true), server.set_nodelay(true));
                    tokio::select! {
                                            biased;
                                            _ = async { is_open.wait_for(|open| !open).await.is_ok() } => {}
                    () = silenced.notified() => std::future::pending().await,
                                            _ = copy_bidirectional(&mut client, &mut server) => {}
                                        }
                });
            }
        });
        Self { port, open, silence }
    }

    /// The connections that are open now stay so, but carry nothing more. New ones work.
    pub fn go_silent(&self) {
        self.silence.notify_waiters();
    }

    /// While it isn't open, every connection is closed.
    pub fn set_open(&self, open: bool) {
        self.open.send_replace(open);
    }
}
