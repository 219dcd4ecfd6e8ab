//! The HTTP server of one destination. It tells the ledger what it sees, and misbehaves on request.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpSocket},
    task::JoinSet,
    time::sleep,
};

use crate::{event::Destination, ledger::SharedLedger, plant::Plant};

#[derive(Clone, Copy)]
pub enum Mood {
    /// Refuses one request in a thousand, so that some keys are always parked.
    Healthy,
    /// Refuses a third, and hangs up on a few after accepting them.
    Failing,
    /// Takes its time, for a few requests longer than the relays wait.
    Slow,
}

pub struct Receiver {
    address: SocketAddr,
    shared: Arc<Shared>,
    server: JoinSet<()>,
}

struct Shared {
    destination: Destination,
    ledger: SharedLedger,
    state: Mutex<State>,
}

struct State {
    random: fastrand::Rng,
    mood: Mood,
    mood_ends: Instant,
    plant: Option<Plant>,
}

enum Answer {
    Accept,
    AcceptAfter(Duration),
    AcceptAndHangUp,
    Refuse(u16),
}

impl Receiver {
    pub fn start(destination: Destination, ledger: SharedLedger, seed: u64, plant: Option<Plant>) -> Result<Self> {
        let state =
            State { random: fastrand::Rng::with_seed(seed), mood: Mood::Healthy, mood_ends: Instant::now(), plant };
        let [port] = testkit::free_ports();
        let shared = Arc::new(Shared { destination, ledger, state: Mutex::new(state) });
        let mut receiver = Self { address: ([127, 0, 0, 1], port).into(), shared, server: JoinSet::new() };
        receiver.listen()?;
        Ok(receiver)
    }

    pub fn url(&self) -> String {
        format!("http://{}/", self.address)
    }

    pub fn listen(&mut self) -> Result<()> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(self.address)?;
        self.server.spawn(accept(socket.listen(1024)?, self.shared.clone()));
        Ok(())
    }

    /// Closes its port and its connections, until it is told to listen again.
    pub async fn go_away(&mut self) {
        self.server.shutdown().await;
    }

    pub fn set_mood(&self, mood: Mood, duration: Duration) {
        let mut state = self.shared.state.lock().unwrap();
        (state.mood, state.mood_ends) = (mood, Instant::now() + duration);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        let _ = stream.set_nodelay(true);
        let shared = shared.clone();
        connections.spawn(async move {
            let service = service_fn(|request| shared.respond(request));
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

impl State {
    fn choose_answer(&mut self) -> Answer {
        let mood = if Instant::now() < self.mood_ends { self.mood } else { Mood::Healthy };
        match (mood, self.random.u16(..1000)) {
            (Mood::Healthy, 0) | (Mood::Failing, ..300) => Answer::Refuse([409, 429, 500, 503][self.random.usize(..4)]),
            (Mood::Failing, 300..320) => Answer::AcceptAndHangUp,
            (Mood::Slow, ..5) => Answer::AcceptAfter(crate::relays::REQUEST_TIMEOUT + Duration::from_secs(1)),
            (Mood::Slow, _) => Answer::AcceptAfter(Duration::from_millis(self.random.u64(..100))),
            _ => Answer::Accept,
        }
    }
}

impl Shared {
    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Empty<Bytes>>> {
        let payload = request.into_body().collect().await?.to_bytes();
        let respond = |status: u16| Ok(Response::builder().status(status).body(Empty::new())?);
        if self.intercepted(&payload) {
            return respond(204);
        }
        self.ledger.lock().saw(self.destination, &payload);
        let answer = self.state.lock().unwrap().choose_answer();
        match answer {
            Answer::Refuse(status) => return respond(status),
            Answer::AcceptAfter(delay) => sleep(delay).await,
            Answer::Accept | Answer::AcceptAndHangUp => {}
        }
        self.ledger.lock().accepted(self.destination, &payload);
        match answer {
            Answer::AcceptAndHangUp => bail!("hanging up"),
            _ => respond(204),
        }
    }

    fn intercepted(&self, payload: &Bytes) -> bool {
        let Some(plant) = &mut self.state.lock().unwrap().plant else { return false };
        let mut ledger = self.ledger.lock();
        let Some(requests) = plant.intercept(&ledger, payload) else { return false };
        for (destination, payload) in requests {
            ledger.saw(destination, &payload);
            ledger.accepted(destination, &payload);
        }
        true
    }
}
