//! `outpour adopt`: emits what an application inserts into an outbox table of its own.

use outpour::capture::{Adoption, Kind};
use serde_json::json;

use super::capture::{Installing, list, print_sql};
use crate::{Failure, Setup};

#[derive(clap::Args)]
pub struct Adopt {
    /// The application's outbox table: its exact name, or SCHEMA.TABLE
    #[arg(required_unless_present = "list")]
    table: Option<String>,
    /// Show the adopted tables, and what has changed under them
    #[arg(long, conflicts_with_all = ["table", "undo", "print", "Columns"])]
    list: bool,
    /// Stop emitting the table's rows
    #[arg(long, conflicts_with_all = ["wait", "Columns"])]
    undo: bool,
    #[command(flatten)]
    installing: Installing,
    #[command(flatten)]
    columns: Columns,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For columns with other names than Debezium's")]
struct Columns {
    /// For the header `id`, and the event's id where it is a UUID [default: id]
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,
    /// For the header `aggregatetype` [default: aggregatetype, or else the --type-column]
    #[arg(long, value_name = "NAME")]
    aggregate_type_column: Option<String>,
    /// For the event's key [default: aggregateid]
    #[arg(long, value_name = "NAME")]
    key_column: Option<String>,
    /// For the event's type [default: type, or else the aggregate's type]
    #[arg(long, value_name = "NAME")]
    type_column: Option<String>,
    /// For the event's data [default: payload]
    #[arg(long, value_name = "NAME")]
    payload_column: Option<String>,
    /// Pass one more column on as a header; may be repeated
    #[arg(long, value_name = "NAME[=COLUMN]")]
    header: Vec<String>,
}

pub async fn adopt(setup: &Setup, args: Adopt) -> Result<(), Failure> {
    let database = setup.database().await?;
    setup.open(&database).await?;
    let Some(table) = args.table else { return list(setup, &database, Kind::Adoption).await };
    if args.undo {
        if args.installing.print {
            return print_sql(setup, database.adoption_removal_sql(&table).await?);
        }
        database.remove_adoption(&table).await?;
        return setup.summarize(&json!({"removed": table}), format_args!("{table} is no longer adopted"));
    }
    let is_named = args.columns.aggregate_type_column.is_some();
    let adoption = args.columns.apply(Adoption::new(table).wait(args.installing.wait));
    if args.installing.print {
        return print_sql(setup, database.adoption_sql(&adoption).await?);
    }
    let adopted = database.adopt(&adoption).await?;
    let advice = if is_named || adopted.columns.iter().any(|column| column.eq_ignore_ascii_case("aggregatetype")) {
        "to keep Debezium's topics, give the Kafka destination\n  topic = \"outbox.event.{header.aggregatetype}\""
    } else {
        "the header aggregatetype is the event's type, unless you name an --aggregate-type-column"
    };
    let words = format!("each row that is inserted into {} is now an event; {advice}", adopted.table);
    setup.summarize(&json!(adopted), words)
}

impl Columns {
    fn apply(self, mut adoption: Adoption) -> Adoption {
        adoption = self.id_column.into_iter().fold(adoption, Adoption::id_column);
        adoption = self.aggregate_type_column.into_iter().fold(adoption, Adoption::aggregate_type_column);
        adoption = self.key_column.into_iter().fold(adoption, Adoption::key_column);
        adoption = self.type_column.into_iter().fold(adoption, Adoption::type_column);
        adoption = self.payload_column.into_iter().fold(adoption, Adoption::payload_column);
        self.header.iter().fold(adoption, |adoption, header| {
            let (name, column) = header.split_once('=').unwrap_or((header, header));
            adoption.header(name, column)
        })
    }
}
