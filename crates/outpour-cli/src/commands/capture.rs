//! `outpour capture`: triggers that emit a table's changes.

use std::time::Duration;

use outpour::{
    Database,
    capture::{self, Installed, Kind},
};
use serde_json::json;

use crate::{
    Failure, Setup,
    output::{self, counted},
};

#[derive(clap::Subcommand)]
pub enum Capture {
    /// Emit TABLE.created, TABLE.updated and TABLE.deleted from now on; run it again to change a capture
    Add(Add),
    /// Show the captures, and what has changed under them
    List,
    /// Stop emitting a table's changes
    Remove {
        /// The table, as `outpour capture list` names it
        table: String,
        /// Print the SQL, to be run in one transaction, and change nothing; the table needn't be captured yet
        #[arg(long)]
        print: bool,
    },
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true))]
pub struct Add {
    /// The table's exact name, or SCHEMA.TABLE
    table: String,
    /// The columns that events show
    #[arg(long, value_name = "A,B", group = "which")]
    columns: Vec<String>,
    /// The columns that the table has now, and none that it gets later
    #[arg(long, group = "which")]
    all_columns: bool,
    /// The columns that make an event's key [default: the primary key]
    #[arg(long, value_name = "A,B")]
    key: Vec<String>,
    /// What events' types start with [default: the table's name]
    #[arg(long = "type", value_name = "PREFIX")]
    type_prefix: Option<String>,
    /// Also emit each existing row as created
    #[arg(long, conflicts_with = "print")]
    backfill: bool,
    /// On PostgreSQL, record a statement's rows at once: faster in bulk, but a row that it changes twice may be out of order
    #[arg(long)]
    set_based: bool,
    /// Record row by row, as is the default
    #[arg(long, hide = true)]
    row_triggers: bool,
    #[command(flatten)]
    installing: Installing,
}

#[derive(clap::Args)]
pub struct Installing {
    /// Print the SQL, to be run in one transaction, and change nothing
    #[arg(long)]
    pub print: bool,
    /// Give up if the application holds a lock for this long
    #[arg(long, default_value = "30s", value_parser = crate::values::duration, value_name = "DURATION")]
    pub wait: Duration,
}

pub async fn capture(setup: &Setup, command: Capture) -> Result<(), Failure> {
    let database = setup.database().await?;
    setup.open(&database).await?;
    match command {
        Capture::Add(args) => add(setup, &database, args).await,
        Capture::List => list(setup, &database, Kind::Capture).await,
        Capture::Remove { table, print: true } => print_sql(setup, database.capture_removal_sql(&table).await?),
        Capture::Remove { table, print: false } => {
            database.remove_capture(&table).await?;
            setup.summarize(&json!({"removed": table}), format_args!("{table} is no longer captured"))
        }
    }
}

async fn add(setup: &Setup, database: &Database, args: Add) -> Result<(), Failure> {
    let mut capture = capture::Capture::new(args.table).key(args.key).wait(args.installing.wait);
    capture = capture.backfill(args.backfill).set_based(args.set_based).row_triggers(args.row_triggers);
    capture = if args.all_columns { capture.all_columns() } else { capture.columns(args.columns) };
    if let Some(prefix) = args.type_prefix {
        capture = capture.type_prefix(prefix);
    }
    if args.installing.print {
        return print_sql(setup, database.capture_sql(&capture).await?);
    }
    let added = database.add_capture(&capture).await?;
    let words = format!(
        "{} now emits {}.created, .updated and .deleted with {}, keyed by {}{}{}",
        added.table,
        added.type_prefix.as_deref().unwrap_or_default(),
        added.columns.join(", "),
        added.key.join(", "),
        added.backfilled.map(|rows| format!("; emitted {}", counted(rows, "existing row"))).unwrap_or_default(),
        added.blind_spot.as_ref().map(|words| format!("\nnote: {words}")).unwrap_or_default(),
    );
    setup.summarize(&json!(added), words)
}

pub fn print_sql(setup: &Setup, sql: String) -> Result<(), Failure> {
    if setup.json { output::print_json(&json!({"sql": sql})) } else { output::print(sql) }
}

pub async fn list(setup: &Setup, database: &Database, kind: Kind) -> Result<(), Failure> {
    let mut all = database.captures().await?;
    all.retain(|installed| installed.kind == kind);
    if setup.json {
        return output::print_json(&all);
    }
    let Some(first) = all.first() else {
        return output::print(format!("No table is {}.\n", if kind == Kind::Capture { "captured" } else { "adopted" }));
    };
    let heading = ["TABLE", "TYPE", "KEY", "STATE", "COLUMNS"].map(String::from);
    output::print(output::table([heading].into_iter().chain(all.iter().map(row))))?;
    for installed in &all {
        for drift in &installed.drift {
            output::print(output::as_text(&format!("{}: {drift}", installed.table)) + "\n")?;
        }
    }
    first.blind_spot.iter().for_each(|words| output::note(format_args!("note: {words}")));
    Ok(())
}

fn row(installed: &Installed) -> [String; 5] {
    [
        installed.table.clone(),
        installed.type_prefix.as_ref().map_or("-".into(), |prefix| format!("{prefix}.*")),
        installed.key.join(","),
        if installed.drift.is_empty() { "ok" } else { "drifted" }.into(),
        installed.columns.join(","),
    ]
}
