//! What the process is told from outside.

use crate::Failure;

#[derive(PartialEq)]
pub enum Signal {
    Stop,
    Reload,
}

impl Signals {
    /// Without `reloads`, a hang-up ends the process as it usually does.
    pub fn listen(reloads: bool) -> Result<Self, Failure> {
        Self::new(reloads).map_err(|error| Failure::failed(format!("can't listen for signals: {error}")))
    }
}

#[cfg(unix)]
pub struct Signals {
    stops: [tokio::signal::unix::Signal; 2],
    hangup: Option<tokio::signal::unix::Signal>,
}

#[cfg(unix)]
impl Signals {
    fn new(reloads: bool) -> std::io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let hangup = reloads.then(|| signal(SignalKind::hangup())).transpose()?;
        Ok(Self { stops: [signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?], hangup })
    }

    pub async fn next(&mut self) -> Signal {
        let Self { stops, hangup } = self;
        tokio::select! {
            () = either(stops) => Signal::Stop,
            Some(()) = async { hangup.as_mut()?.recv().await } => Signal::Reload,
        }
    }

    /// A reload that comes meanwhile is kept for [`Signals::next`].
    pub async fn stop(&mut self) {
        either(&mut self.stops).await;
    }
}

#[cfg(unix)]
async fn either([terminate, interrupt]: &mut [tokio::signal::unix::Signal; 2]) {
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
}

#[cfg(windows)]
pub struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new(_: bool) -> std::io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    pub async fn next(&mut self) -> Signal {
        self.stop().await;
        Signal::Stop
    }

    pub async fn stop(&mut self) {
        self.0.recv().await;
    }
}
