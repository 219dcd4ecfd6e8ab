//! The command line.

use std::{num::NonZero, path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use jiff::Timestamp;
use outpour::admin::EventFilter;
use uuid::Uuid;

use crate::{
    Failure, logs,
    server::Listen,
    values::{duration, time},
};

const GETTING_STARTED: &str = "\
To start:
  outpour demo
  outpour publish events.jsonl --to stdout
  outpour run --database DATABASE_URL --to WEBHOOK_URL

Exit codes: 0 done; 1 failed; 2 bad usage, config or input; 3 recorded, but not all delivered.";

const AN_EVENT: &str = r#"An event is a JSON object, of which only "type" is required:
  {"type": "ticket.created", "key": 101, "data": {"ticketId": 101}}
Events with the same key arrive in order. The other fields are tenant, headers, content_type, data_base64, id, time,
deliver_at and idempotency_key."#;

const A_CONFIG: &str = r#"Without --to, it delivers to the destinations in outpour.toml:
  [destinations.billing]
  url = "https://billing.example.com/hooks"
  types = ["ticket.*"]"#;

/// A transactional outbox: record events in your database's transactions, and have them delivered at least once, in order
/// for each key.
#[derive(Parser)]
#[command(name = "outpour", version, after_help = GETTING_STARTED)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub common: Common,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// A postgres:// or mysql:// URL, or a SQLite file [default: the config's, else outpour.db]
    #[arg(long, global = true, env = "OUTPOUR_DATABASE", hide_env_values = true, value_name = "URL|PATH")]
    pub database: Option<String>,
    /// The PostgreSQL schema that the outbox is in [default: the config's, else outpour]
    #[arg(long, global = true, value_name = "NAME")]
    pub schema: Option<String>,
    /// Only this one of the config's [sources], the outboxes of several tenants
    #[arg(long, global = true, value_name = "TENANT")]
    pub source: Option<String>,
    /// The config file [default: outpour.toml, if there is one]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Report in JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// How much is logged: error, warn or info [default: info for run, else warn]
    #[arg(long, global = true, env = "OUTPOUR_LOG", value_name = "LEVEL")]
    pub log: Option<tracing::Level>,
    /// How standard error is written
    #[arg(long, global = true, env = "OUTPOUR_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: logs::Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record the events of a file, all or none; with --to, also deliver them
    #[command(after_help = AN_EVENT)]
    Publish(Publish),
    /// Run the relay, which delivers events until it is stopped; SIGHUP reloads its config
    #[command(after_help = A_CONFIG)]
    Run(Run),
    /// Create or upgrade the outbox's tables
    Migrate(Migrate),
    /// Show each destination's state, backlog and last error
    Status,
    /// Find events, newest first, and show where each stands at every destination
    Trace(Trace),
    /// Print new events as they are recorded, without affecting their delivery
    #[command(mut_arg("since", |arg| arg.hide(true)), mut_arg("until", |arg| arg.hide(true)))]
    Tail(Tail),
    /// List, show, replay or purge dead letters: the events that a destination rejected, or that were given up
    #[command(subcommand)]
    Dead(Dead),
    /// Send retained events to a destination again
    Replay(Replay),
    /// Try now the events that wait for a retry
    Retry(Pending),
    /// Make dead letters of pending events, so that their keys go on
    Skip(Pending),
    /// Drop a scheduled event, so that it is never sent
    Cancel {
        /// The event's id
        #[arg(value_parser = id)]
        id: Uuid,
    },
    /// Stop sending to a destination; its events wait
    Pause {
        /// The destination, as `outpour status` names it
        name: String,
    },
    /// Send to a paused destination again
    Resume {
        /// The destination, as `outpour status` names it
        name: String,
    },
    /// Give a destination a new name, keeping its place and its dead letters
    Rename {
        /// The destination, as `outpour status` names it
        old: String,
        /// The name that it is to have
        new: String,
    },
    /// Drop a destination that is gone, with its backlog and dead letters, so that old events can be deleted
    Forget(Forget),
    /// Check the config, rights, destinations, old transactions and bloat, and say how to fix what is wrong
    Doctor,
    /// Reset a consumer's record of the events that it has handled, or set how long that is kept
    #[command(subcommand)]
    Inbox(Inbox),
    /// Run a small shop, a flaky receiver and the dashboard, on a throw-away database
    Demo(crate::commands::demo::Demo),
    /// Emit a table's changes from triggers, with no change to the application
    #[command(subcommand)]
    Capture(crate::commands::capture::Capture),
    /// Emit what an application inserts into its own outbox table, such as one that Debezium reads
    Adopt(crate::commands::adopt::Adopt),
    /// Print the script with which a shell completes outpour's commands and options
    Completions {
        /// The shell that it is for
        shell: clap_complete::Shell,
    },
    /// Write the man pages
    Man {
        /// Where to put them, such as /usr/local/share/man/man1
        directory: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Delivery {
    /// Deliver to this alone: a webhook's or broker's URL, stdout, or the name of a destination in the config
    #[arg(long, value_name = "URL")]
    pub to: Option<String>,
    /// The name under which the outbox remembers --to [default: its host and a hash of the URL]
    #[arg(long, requires = "to")]
    pub name: Option<String>,
    /// When waiting for delivery to finish, give up once nothing was delivered for this long
    #[arg(long, default_value = "30s", value_parser = duration, value_name = "DURATION")]
    pub wait: Duration,
}

#[derive(clap::Args)]
pub struct Publish {
    /// JSON Lines, a JSON array, or objects one after another [default: standard input]
    pub file: Option<PathBuf>,
    #[command(flatten)]
    pub delivery: Delivery,
    #[command(flatten)]
    pub bare: Bare,
    /// Publishing starts no server, but scripts may pass the same options as to `run`
    #[arg(long, hide = true, value_parser = ["off"])]
    pub listen: Option<String>,
}

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "For records that are bare payloads")]
pub struct Bare {
    /// The type of every event
    #[arg(long = "type", value_name = "NAME", group = "typed")]
    pub event_type: Option<String>,
    /// The field that holds the type, as a dotted path
    #[arg(long, value_name = "FIELD", group = "typed")]
    pub type_from: Option<String>,
    /// The field that holds the key, as a dotted path
    #[arg(long, value_name = "FIELD", requires = "typed")]
    pub key_from: Option<String>,
}

#[derive(clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub delivery: Delivery,
    /// Exit once nothing is pending
    #[arg(long)]
    pub until_idle: bool,
    /// Where the HTTP API listens, or off [default: OUTPOUR_LISTEN, else the config's, else 127.0.0.1:7311; off with --until-idle]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<Listen>,
}

#[derive(clap::Args)]
pub struct Migrate {
    /// Print the SQL instead of running it, for Flyway and the like
    #[arg(long)]
    pub print: bool,
    /// With --print, the version that the tables are at
    #[arg(long, requires = "print", default_value_t = 0, value_name = "N")]
    pub from: usize,
    /// Let a role (on MySQL, USER or USER@HOST) emit events and use the inbox, and nothing more
    #[arg(long, value_name = "ROLE")]
    pub grant: Vec<String>,
    /// Let a role run the relay and the commands, but not change the schema
    #[arg(long, value_name = "ROLE")]
    pub grant_relay: Vec<String>,
}

#[derive(Subcommand)]
pub enum Dead {
    /// List dead letters, newest first: 100 unless told otherwise
    List(Selection),
    /// Show a dead letter with its event
    Show {
        /// The event's id
        #[arg(value_parser = id)]
        id: Uuid,
        /// Only this destination's
        #[arg(long, value_name = "NAME")]
        destination: Option<String>,
    },
    /// Have dead letters sent again
    Replay(DeadChange),
    /// Delete dead letters for good
    Purge(DeadChange),
}

#[derive(clap::Args)]
pub struct DeadChange {
    /// The events' ids
    #[arg(value_name = "ID", value_parser = id, conflicts_with_all = ["all", "id", "limit"])]
    pub ids: Vec<Uuid>,
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which dead letters")]
pub struct Selection {
    /// All that match, however many
    #[arg(long, conflicts_with = "limit")]
    pub all: bool,
    /// Only so many, the newest
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Of this destination
    #[arg(long, value_name = "NAME")]
    pub destination: Option<String>,
    /// With this text in the reason
    #[arg(long, value_parser = filled, value_name = "TEXT")]
    pub reason: Option<String>,
    #[command(flatten)]
    pub events: Events,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Which events")]
pub struct Events {
    /// Of this type; * stands for any text
    #[arg(long = "type", value_parser = filled, value_name = "PATTERN")]
    event_type: Option<String>,
    /// With this key
    #[arg(long, allow_negative_numbers = true)]
    key: Option<String>,
    /// Of this tenant
    #[arg(long)]
    tenant: Option<String>,
    /// With this id
    #[arg(long, value_parser = id)]
    id: Option<Uuid>,
    /// Recorded since then, or for dead letters, failed: 2024-05-01T12:00:00Z, or 2h for two hours ago
    #[arg(long, value_parser = time, value_name = "TIME")]
    since: Option<Timestamp>,
    /// Recorded, or failed, before then
    #[arg(long, value_parser = time, value_name = "TIME")]
    until: Option<Timestamp>,
}

impl Events {
    pub fn filter(&self) -> EventFilter {
        let mut filter = EventFilter::default();
        (filter.event_type, filter.key, filter.tenant) =
            (self.event_type.clone(), self.key.clone(), self.tenant.clone());
        (filter.id, filter.since, filter.until) = (self.id, self.since, self.until);
        filter
    }
}

#[derive(clap::Args)]
pub struct Trace {
    /// The event's id
    #[arg(value_name = "ID", value_parser = id, conflicts_with = "id")]
    pub event: Option<Uuid>,
    /// Show only where they stand at this destination
    #[arg(long, value_name = "NAME")]
    pub destination: Option<String>,
    /// How many to show [default: 20, or 1 for an id]
    #[arg(long, value_parser = count, value_name = "N")]
    pub limit: Option<NonZero<usize>>,
    #[command(flatten)]
    pub events: Events,
}

#[derive(clap::Args)]
pub struct Tail {
    /// Only what this destination wants
    #[arg(long, value_name = "NAME")]
    pub destination: Option<String>,
    #[command(flatten)]
    pub events: Events,
}

#[derive(clap::Args)]
pub struct Replay {
    /// The destination, as `outpour status` names it
    #[arg(long, value_name = "NAME")]
    pub destination: String,
    /// Only the events that it passed over under an earlier filter
    #[arg(long)]
    pub passed_over: bool,
    #[command(flatten)]
    pub events: Events,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(clap::Args)]
pub struct Pending {
    /// The destination, as `outpour status` names it
    pub name: String,
    #[command(flatten)]
    pub events: Events,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Confirmation")]
pub struct Consent {
    /// Don't ask
    #[arg(long, short)]
    pub yes: bool,
    /// Only count, and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(clap::Args)]
pub struct Forget {
    /// The destination, as `outpour status` names it
    pub name: String,
    #[command(flatten)]
    pub consent: Consent,
}

#[derive(Subcommand)]
pub enum Inbox {
    /// Make a consumer forget what it has handled since some time, so that a replay takes effect
    Reset {
        /// The name that it gives to first_time and is_newer
        consumer: String,
        /// Forget what it has handled since then: 2024-05-01T12:00:00Z, or 2h for two hours ago
        #[arg(long, value_parser = time, value_name = "TIME")]
        since: Timestamp,
        #[command(flatten)]
        consent: Consent,
    },
    /// Set how long entries are kept; 30 days at first
    Retention {
        /// Such as 90d
        #[arg(value_parser = duration)]
        duration: Duration,
    },
}

fn id(text: &str) -> Result<Uuid, &'static str> {
    text.trim().parse().map_err(|_| "an event's id is a UUID; `outpour trace --key KEY` finds it")
}

fn count(text: &str) -> Result<NonZero<usize>, &'static str> {
    text.parse().map_err(|_| "must be a whole number, 1 or more")
}

/// `--reason "$UNSET"` would pass for a filter, and match everything.
fn filled(text: &str) -> Result<String, &'static str> {
    if text.is_empty() { Err("it is empty; give it a value, or leave it out") } else { Ok(text.into()) }
}

impl Args {
    pub fn read() -> Result<Self, Failure> {
        Self::try_parse().map_err(|error| {
            // clap quotes the argument that it can't place, and a URL may hold a password.
            let arguments = std::env::args_os().filter_map(|argument| argument.into_string().ok());
            let urls = arguments
                .filter_map(|argument| Some(argument.split_once("://")?.1.to_owned()).filter(|url| !url.is_empty()));
            let plain = error.to_string();
            let hidden = urls.fold(plain.clone(), |text, url| text.replace(&format!("://{url}"), "://..."));
            if hidden == plain {
                error.exit();
            }
            Failure::invalid(hidden.trim_start_matches("error: "))
        })
    }
}
