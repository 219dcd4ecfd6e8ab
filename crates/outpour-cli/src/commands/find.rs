//! `outpour trace` and `tail`.

use std::time::Duration;

use outpour::{
    Event,
    admin::{ScheduledEvent, Stage, Standing, Traced},
};

use crate::{
    Failure, Setup,
    args::{Tail, Trace},
    output::{self, as_text},
};

const SHOWN_OF_A_PAYLOAD: usize = 200;

pub async fn trace(setup: &Setup, args: &Trace) -> Result<(), Failure> {
    let mut filter = args.events.filter();
    filter.id = args.event.or(filter.id);
    let console = setup.console().await?;
    let destination = match &args.destination {
        Some(name) => Some(console.current_name(name).await?),
        None => None,
    };
    let bar = output::bar("searching", "{percent}%", 1000);

    // An id names one event, so the rest of the log needn't be read.
    let limit = args.limit.map_or(if filter.id.is_some() { 1 } else { 20 }, Into::into);
    let (mut from, mut shown) = (None, 0);
    loop {
        let mut step = console.search(&filter, from.as_deref(), limit - shown).await?;
        let mut found = Vec::new();
        for event in &step.scheduled {
            found.push(if setup.json { output::json(event)? } else { describe_scheduled(event) });
        }
        for event in &mut step.events {
            event.destinations.retain(|it| destination.as_ref().is_none_or(|name| *name == it.destination));
            found.push(if setup.json { output::json(event)? } else { describe(event) });
        }
        for text in found.iter().take(limit - shown) {
            let before = if setup.json { output::before_member(shown) } else { "" };
            bar.suspend(|| output::print(format_args!("{before}{text}")))?;
            shown += 1;
        }
        bar.set_position((step.progress * 1000.0) as u64);
        from = step.next;
        if from.is_none() || shown == limit {
            break;
        }
    }
    drop(bar);
    if from.is_some() && filter.id.is_none() {
        output::note(format_args!("these are the newest {shown}; --limit shows more"));
    }
    output::print(match (setup.json, shown) {
        (true, _) => output::after_members(shown),
        (false, 0) => {
            "There is no such event. It may have rolled back, not have committed yet, or be past the retention.\n"
        }
        (false, _) => "",
    })
}

fn labelled(fields: [(&str, &Option<String>); 2]) -> String {
    fields.iter().filter_map(|(name, value)| Some(format!("  {name} {}", value.as_ref()?))).collect()
}

fn describe(event: &Traced) -> String {
    let names = labelled([("key", &event.key), ("tenant", &event.tenant)]);
    let heading = format!("{:.3}  {}  {}{names}", event.recorded_at, event.id, event.event_type);
    let rows = event.destinations.iter().map(|it| [String::new(), it.destination.clone(), stage(it)]);
    format!("{}\n{}\n", as_text(&heading), output::table(rows))
}

fn describe_scheduled(event: &ScheduledEvent) -> String {
    let names = labelled([("key", &event.key), ("tenant", &event.tenant)]);
    let heading = format!("{:.3}  {}  {}{names}", event.recorded_at, event.id, event.event_type);
    format!("{}\n  scheduled for {:.0}\n\n", as_text(&heading), event.deliver_at)
}

fn stage(standing: &Standing) -> String {
    let words = match standing.state {
        Stage::Pending => "pending",
        Stage::Waiting => "waiting behind an earlier event of its key",
        Stage::Held => "held, until its key's dead letter is replayed or purged",
        Stage::Retrying => "retrying",
        Stage::Replaying => "being replayed",
        Stage::Delivered => "delivered",
        Stage::Dead => "dead",
        Stage::Purged => "purged from the dead letters",
        Stage::Filtered => "passed over by the filter",
        Stage::BeforeStart => "passed over: it is from before the destination's start",
        _ => "unknown: the filter changed, or the destination started, around then",
    };
    let attempts = standing.attempts.map(|count| format!(" after {}", output::counted(count.into(), "attempt")));
    let next = standing.next_attempt.map(|time| format!(", next at {time:.0}"));
    let reason = standing.reason.as_ref().map(|reason| format!(": {reason}"));
    [Some(words.into()), attempts, next, reason].into_iter().flatten().collect()
}

pub async fn tail(setup: &Setup, args: &Tail) -> Result<(), Failure> {
    let filter = args.events.filter();
    if filter.since.or(filter.until).is_some() {
        return Err(Failure::invalid("tail follows new events; for --since and --until, use `outpour trace`"));
    }
    let mut tail = setup.console().await?.tail(&filter, args.destination.as_deref()).await?;
    output::note("following new events; end with Ctrl-C");
    let mut is_failing = false;
    loop {
        match tail.next().await {
            Ok(events) => {
                is_failing = false;
                let line = |event: &Event| Ok(if setup.json { output::json(event)? } else { summary(event) } + "\n");
                output::print(events.iter().map(line).collect::<Result<String, Failure>>()?)?;
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!("can't read the log, and will keep trying: {error}");
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

fn summary(event: &Event) -> String {
    let data = event.data.as_deref().unwrap_or_default();
    let start = String::from_utf8_lossy(&data[..data.len().min(SHOWN_OF_A_PAYLOAD)]);
    let (names, more) = (labelled([("key", &event.key), ("tenant", &event.tenant)]), data.len() > SHOWN_OF_A_PAYLOAD);
    as_text(&format!(
        "{:.3}  {}  {}{names}  {start}{}",
        event.time,
        event.id,
        event.event_type,
        if more { "…" } else { "" }
    ))
}
