//! `outpour dead`.

use outpour::admin::{Console, DeadDetail, DeadFilter, DeadSummary, MovedOn};
use serde_json::json;
use uuid::Uuid;

use super::bulk::{SOON, about_keys};
use crate::{
    Failure, Setup,
    args::{Dead, DeadChange, Selection},
    dead_letters,
    output::{self, as_text, counted},
};

const LISTED_BY_DEFAULT: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Replay,
    Purge,
}

pub async fn dead(setup: &Setup, command: Dead) -> Result<(), Failure> {
    let console = setup.console().await?;
    match command {
        Dead::List(selection) => list(setup, &console, &selection).await,
        Dead::Show { id, destination } => show(setup, &console, id, destination).await,
        Dead::Replay(args) => change(setup, &console, args, Action::Replay).await,
        Dead::Purge(args) => change(setup, &console, args, Action::Purge).await,
    }
}

fn filter(selection: &Selection) -> DeadFilter {
    let mut filter = dead_letters::filter(selection.events.filter());
    filter.limit = selection.limit;
    (filter.destination, filter.reason) = (selection.destination.clone(), selection.reason.clone());
    filter
}

/// Prints page by page, so that any number of them takes the same memory.
async fn list(setup: &Setup, console: &Console, selection: &Selection) -> Result<(), Failure> {
    let mut filter = filter(selection);
    let is_capped = !selection.all && filter.limit.is_none();
    filter.limit = if is_capped { Some(LISTED_BY_DEFAULT) } else { filter.limit };
    let (mut letters, mut listed) = (console.dead_letters().matching(filter).await?, 0);
    while let page @ [_, ..] = &letters.next_page().await?[..] {
        if setup.json {
            let members = page.iter().map(output::json).collect::<Result<Vec<_>, _>>()?.join(",\n");
            output::print(format_args!("{}{members}", output::before_member(listed)))?;
        } else {
            let heading = ["ID", "DESTINATION", "TYPE", "KEY", "ATTEMPTS", "FAILED AT", "REASON"].map(String::from);
            output::print(output::table((listed == 0).then_some(heading).into_iter().chain(page.iter().map(row))))?;
        }
        listed += page.len();
    }
    match (setup.json, listed) {
        (true, _) => output::print(output::after_members(listed))?,
        (false, 0) => output::print("There are no such dead letters.\n")?,
        (false, _) => {}
    }
    if is_capped && listed == LISTED_BY_DEFAULT {
        output::note(format_args!("these are the newest {listed}; --all or --limit shows more"));
    }
    Ok(())
}

fn row(letter: &DeadSummary) -> [String; 7] {
    [
        letter.id.to_string(),
        letter.destination.clone(),
        letter.event_type.clone(),
        letter.key.clone().unwrap_or("-".into()),
        letter.attempts.to_string(),
        format!("{:.0}", letter.failed_at),
        letter.reason.clone(),
    ]
}

fn not_found(id: Uuid) -> Failure {
    Failure::invalid(format!("there is no such dead letter with the id {id}; see `outpour dead list`"))
}

async fn show(setup: &Setup, console: &Console, id: Uuid, destination: Option<String>) -> Result<(), Failure> {
    let details = dead_letters::details(console, id, destination).await?;
    if details.is_empty() {
        return Err(not_found(id));
    }
    details
        .iter()
        .try_for_each(|detail| if setup.json { output::print_json(detail) } else { output::print(describe(detail)) })
}

fn describe(DeadDetail { letter, event, .. }: &DeadDetail) -> String {
    let names = ["id", "destination", "type", "key", "attempts", "failed at", "reason"];
    let mut fields: Vec<_> = names.into_iter().zip(row(letter)).collect();
    fields.extend(event.tenant.clone().map(|tenant| ("tenant", tenant)));
    fields.extend([("time", event.time.to_string()), ("content type", event.media_type().into())]);
    fields.extend(event.headers.iter().map(|(name, value)| ("header", format!("{name}: {value}"))));
    let data = String::from_utf8_lossy(event.data.as_deref().unwrap_or_default());
    let data: String = data.lines().map(|line| as_text(line) + "\n").collect();
    output::table(fields.into_iter().map(|(name, value)| [name.into(), value])) + "\n" + &data
}

async fn change(setup: &Setup, console: &Console, args: DeadChange, action: Action) -> Result<(), Failure> {
    let DeadChange { mut ids, selection, consent } = args;
    let (verb, done) = if action == Action::Replay { ("replay", "replayed") } else { ("purge", "purged") };
    let chosen = filter(&selection);
    if ids.is_empty() && !selection.all && chosen == DeadFilter::default() {
        return Err(Failure::invalid(format!(
            "say which dead letters to {verb}: their ids, a filter such as --type, or --all"
        )));
    }
    ids.sort();
    ids.dedup();
    let with_id = |id: &Uuid| {
        let mut filter = chosen.clone();
        filter.id = Some(*id);
        filter
    };
    let filters = if ids.is_empty() { vec![chosen.clone()] } else { ids.iter().map(with_id).collect() };

    let (mut groups, mut count, mut keys) = (Vec::new(), 0, Vec::new());
    for filter in filters {
        let id = filter.id;
        let letters = console.dead_letters().matching(filter).await?;
        count += match (letters.count().await?, id) {
            (0, Some(id)) => return Err(not_found(id)),
            (found, _) => found,
        };
        if action == Action::Replay {
            keys.push(letters.moved_on().await?);
        }
        groups.push(letters);
    }
    let keys = keys.into_iter().reduce(MovedOn::plus);
    let plan = format!("{verb} {}{}", counted(count, "dead letter"), keys.as_ref().map(about_keys).unwrap_or_default());
    if consent.dry_run {
        return setup.summarize(&json!({done: count, "keys": keys, "dry_run": true}), format_args!("would {plan}"));
    }
    if count > 0 {
        output::announce(&plan, ids.is_empty() && chosen.id.is_none() && !consent.yes)?;
    }
    let mut changed = 0;
    for letters in groups {
        changed += if action == Action::Replay { letters.replay().await? } else { letters.purge().await? };
    }
    let next = if action == Action::Replay && changed > 0 { SOON } else { "" };
    setup.summarize(
        &json!({done: changed, "keys": keys, "dry_run": false}),
        format_args!("{done} {}{next}", counted(changed, "dead letter")),
    )
}
