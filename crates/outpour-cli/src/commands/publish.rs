//! `outpour publish`: check the whole input, record it in one transaction, and perhaps deliver it.

use std::{
    io::{IsTerminal, stdout},
    time::Instant,
};

use indicatif::ProgressBar;
use outpour::{Event, Outbox, Start, Timestamp, admin::Until};
use serde_json::json;
use tokio::sync::mpsc;

use super::{
    deliver::{Delivering, End, Goal, verdict},
    signals::Signals,
};
use crate::{
    Failure, Setup,
    args::Publish,
    input::{Input, nothing_recorded},
    output::{bar, counted},
};

const BATCH_EVENTS: usize = 2000;
const BATCH_BYTES: usize = 2 << 20;
const EVENTS: &str = "{human_pos}/{human_len}";

pub async fn publish(setup: &Setup, args: Publish) -> Result<(), Failure> {
    let started = Instant::now();
    let destination = setup.destination(&args.delivery, Start::Now)?;
    let mut input = Input::open(args.file.as_deref(), args.bare)?;
    let count = input.check().map_err(nothing_recorded)?;

    let database = setup.database().await?;
    let outbox = setup.migrate_and_open(&database).await?;
    if let Some(destination) = &destination {
        if !outbox.is_for(destination) {
            return Err(Failure::invalid(format!("{} doesn't list this source among its tenants", destination.name())));
        }
        outbox.register(destination).await?;
    }
    let (recorded, scheduled) = record(&outbox, input, count).await?;
    let mut summary = format!("recorded {} in {}", counted(recorded, "event"), database);
    let mut report = json!({"database": database.to_string(), "recorded": recorded});
    if scheduled > 0 {
        summary += &format!(", {} of them scheduled for later", indicatif::HumanCount(scheduled));
        report["scheduled"] = scheduled.into();
    }

    let mut result = Ok(());
    if let Some(destination) = destination {
        let name = destination.name().to_owned();
        let bar = if args.delivery.to.as_deref() == Some("stdout") && stdout().is_terminal() {
            ProgressBar::hidden()
        } else {
            bar("delivering", EVENTS, recorded - scheduled)
        };
        let delivered = async {
            let goal =
                Goal { watch: outbox.watch(&[&name], Until::CaughtUp).await?, wait: args.delivery.wait, bar: &bar };
            // Only `run` deletes old events: this command may not know the retention that the relay was given.
            let relay = outbox.relay().destination(destination).retention(None);
            let signals = Signals::listen(false)?;
            let mut delivering = Delivering::new(relay.start().await?, None, signals, Some(goal));
            let end = delivering.go_on(setup).await.unwrap_or(End::Signalled);
            delivering.stop(end).await
        };
        let (end, progress) = delivered.await.map_err(|failure| failure.at(format_args!("{summary}, but")))?;
        summary += &format!(", delivered {} to {name}", indicatif::HumanCount(progress.delivered));
        (report["destination"], report["delivered"], report["dead"]) =
            (name.into(), progress.delivered.into(), progress.dead.into());
        result = verdict(&end, &progress, "`outpour run --until-idle` with the same --to");
    }
    setup.summarize(&report, format_args!("{summary} ({:.2} s)", started.elapsed().as_secs_f64()))?;
    result
}

/// Reads on another thread, so that parsing and the database work side by side. Returns how many events there were,
/// and how many of them are for later.
async fn record(outbox: &Outbox, input: Input, count: u64) -> Result<(u64, u64), Failure> {
    let (batches, mut received) = mpsc::channel(1);
    let reading = tokio::task::spawn_blocking(move || {
        let mut events = input.events()?.peekable();
        while events.peek().is_some() && batches.blocking_send(next_batch(&mut events)?).is_ok() {}
        Ok(())
    });
    let (bar, mut recorded, mut scheduled) = (bar("recording", EVENTS, count), 0, 0);
    let adding = async {
        let mut recording = outbox.begin().await?;
        while let Some(batch) = received.recv().await {
            recorded += batch.len() as u64;
            let now = Some(Timestamp::now());
            scheduled += batch.iter().filter(|event| event.deliver_at > now).count() as u64;
            recording.add(batch).await?;
            bar.set_position(recorded);
        }
        // The channel closes on an error too, so only the reader knows that the input was whole.
        reading.await.unwrap_or_else(|panic| Err(Failure::failed(panic))).map(|()| recording)
    };
    adding.await.map_err(nothing_recorded)?.commit().await.map_err(|error| Failure::from(error).at("can't commit"))?;
    Ok((recorded, scheduled))
}

fn next_batch(events: &mut impl Iterator<Item = Result<Event, Failure>>) -> Result<Vec<Event>, Failure> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while batch.len() < BATCH_EVENTS
        && bytes < BATCH_BYTES
        && let Some(event) = events.next().transpose()?
    {
        bytes += event.data.as_ref().map_or(0, |data| data.len());
        batch.push(event);
    }
    Ok(batch)
}
