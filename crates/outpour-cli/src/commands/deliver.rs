//! Runs a relay until a signal comes or, if asked, until its work is done.

use std::{future::pending, time::Duration};

use indicatif::ProgressBar;
use outpour::{
    Relay,
    admin::{Progress, Watch},
};
use tokio::time::{Instant, sleep, timeout};

use super::signals::{Signal, Signals};
use crate::{
    Failure, Setup,
    output::{as_text, counted},
    server::Running,
};

const QUICKEST_LOOK: Duration = Duration::from_millis(25);
const SLOWEST_LOOK: Duration = Duration::from_millis(250);

/// What to wait for.
pub struct Goal<'a> {
    pub watch: Watch,
    /// How long nothing may be delivered.
    pub wait: Duration,
    pub bar: &'a ProgressBar,
}

#[derive(PartialEq)]
pub enum End {
    Done,
    Stalled(Duration),
    Signalled,
    OutputClosed,
}

pub struct Delivering<'a> {
    pub relay: Relay,
    pub server: Option<Running>,
    pub signals: Signals,
    goal: Option<Goal<'a>>,
    progress: Progress,
}

impl<'a> Delivering<'a> {
    pub fn new(relay: Relay, server: Option<Running>, signals: Signals, goal: Option<Goal<'a>>) -> Self {
        Self { relay, server, signals, goal, progress: Progress::default() }
    }

    /// Returns `None` when it is told to reload.
    pub async fn go_on(&mut self, setup: &Setup) -> Option<End> {
        tokio::select! {
            end = follow(self.goal.as_ref(), &mut self.progress) => Some(end),
            signal = self.signals.next() => (signal == Signal::Stop).then_some(End::Signalled),
            () = setup.stdout.closed() => Some(End::OutputClosed),
        }
    }

    pub async fn stop(self, end: End) -> Result<(End, Progress), Failure> {
        let Self { relay, server, mut signals, goal, mut progress } = self;
        tracing::info!("stopping");
        let stop_serving = async {
            if let Some(server) = server {
                server.stop().await;
            }
        };
        tokio::select! {
            _ = async { tokio::join!(stop_serving, relay.shutdown()) } => {}
            () = signals.stop() => return Err(Failure::failed("stopped at once; the latest events will be sent again")),
        }
        if let Some(goal) = goal.filter(|_| end != End::Done) {
            progress = look(&goal.watch).await.unwrap_or(progress);
        }
        Ok((if progress.done { End::Done } else { end }, progress))
    }
}

/// The relay reports trouble with the database, and outlasts it.
async fn look(watch: &Watch) -> Option<Progress> {
    timeout(Duration::from_secs(5), watch.progress()).await.ok()?.ok()
}

async fn follow(goal: Option<&Goal<'_>>, progress: &mut Progress) -> End {
    let Some(goal) = goal else { return pending().await };
    let started = Instant::now();
    let mut moved = started;
    while !progress.done {
        if moved.elapsed() >= goal.wait {
            return End::Stalled(goal.wait);
        }
        // Each look costs the database something, and a long run can end a little late.
        sleep((started.elapsed() / 20).clamp(QUICKEST_LOOK, SLOWEST_LOOK)).await;
        if let Some(now) = look(&goal.watch).await {
            if (now.delivered, now.dead) != (progress.delivered, progress.dead) {
                moved = Instant::now();
            }
            goal.bar.set_position(now.delivered + now.dead);
            *progress = now;
        }
    }
    End::Done
}

/// Exit code 3, unless all was delivered. `resume` is the command that carries on.
pub fn verdict(end: &End, progress: &Progress, resume: &str) -> Result<(), Failure> {
    let why = match end {
        End::Done => None,
        End::Stalled(wait) => Some(format!("nothing was delivered for {}", humantime::format_duration(*wait))),
        End::Signalled => Some("interrupted".into()),
        End::OutputClosed => Some("standard output was closed".into()),
    };
    let pending = why.map(|why| {
        let error =
            progress.last_error.as_ref().map(|error| format!(" (last error: {})", as_text(error))).unwrap_or_default();
        format!("{why}{error}. The events are safe in the outbox; to deliver the rest, run {resume}")
    });
    let dead = (progress.dead > 0).then(|| {
        format!(
            "{} could not be delivered, and {} safe among the dead letters. See why with `outpour dead list`; to send them again, \
             run `outpour dead replay --all` and then {resume}",
            counted(progress.dead, "event"),
            if progress.dead == 1 { "is" } else { "are" },
        )
    });
    let problems: Vec<_> = pending.into_iter().chain(dead).collect();
    if problems.is_empty() { Ok(()) } else { Err(Failure::undelivered(problems.join(". "))) }
}
