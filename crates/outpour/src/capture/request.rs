//! What users ask for.

use std::time::Duration;

use super::Kind;

const WAIT: Duration = Duration::from_secs(30);

/// Emits `PREFIX.created`, `PREFIX.updated` and `PREFIX.deleted` for a table, with data `{"before": …, "after": …}`.
#[derive(Debug, Clone)]
#[must_use]
pub struct Capture {
    pub(super) table: String,
    /// `None` for all.
    pub(super) columns: Option<Vec<String>>,
    pub(super) key: Vec<String>,
    pub(super) type_prefix: Option<String>,
    pub(super) row_triggers: bool,
    pub(super) set_based: bool,
    pub(super) backfill: bool,
    wait: Duration,
}

impl Capture {
    /// Takes the table's exact name, with `schema.` in front if need be. It has no columns yet.
    pub fn new(table: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            columns: Some(Vec::new()),
            key: Vec::new(),
            type_prefix: None,
            row_triggers: false,
            set_based: false,
            backfill: false,
            wait: WAIT,
        }
    }

    /// The columns that events show. A name that is no column's is split at its commas.
    pub fn columns(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// The columns that the table has now, and none that it gets later.
    pub fn all_columns(self) -> Self {
        Self { columns: None, ..self }
    }

    /// The columns that make an event's key; the primary key by default.
    pub fn key(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// What events' types start with; the table's name by default.
    pub fn type_prefix(self, prefix: impl Into<String>) -> Self {
        Self { type_prefix: Some(prefix.into()), ..self }
    }

    /// On PostgreSQL, records a statement's rows all at once. That is faster for bulk statements, but a key's events
    /// may be out of order if one statement changes its row twice, as it can through a function or a `WITH`.
    pub fn set_based(self, set_based: bool) -> Self {
        Self { set_based, ..self }
    }

    /// Records row by row, as is the default, in spite of [`Capture::set_based`].
    pub fn row_triggers(self, row_triggers: bool) -> Self {
        Self { row_triggers, ..self }
    }

    /// Once the triggers are in place, also emits each existing row as created.
    pub fn backfill(self, backfill: bool) -> Self {
        Self { backfill, ..self }
    }

    /// How long to keep trying while the application holds a lock that is needed; 30 s by default.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }
}

/// Emits each row that is inserted into an outbox table of the kind that Debezium reads.
#[derive(Debug, Clone)]
#[must_use]
pub struct Adoption {
    pub(super) table: String,
    pub(super) id: String,
    pub(super) aggregate_type: Option<String>,
    pub(super) key: String,
    pub(super) event_type: Option<String>,
    pub(super) payload: String,
    pub(super) headers: Vec<(String, String)>,
    wait: Duration,
}

impl Adoption {
    /// The columns have Debezium's names by default.
    pub fn new(table: impl Into<String>) -> Self {
        Self {
            table: table.into(),
            id: "id".into(),
            aggregate_type: None,
            key: "aggregateid".into(),
            event_type: None,
            payload: "payload".into(),
            headers: Vec::new(),
            wait: WAIT,
        }
    }

    /// The column for the header `id`, and for the event's id where it is a UUID.
    pub fn id_column(self, name: impl Into<String>) -> Self {
        Self { id: name.into(), ..self }
    }

    /// The column for the header `aggregatetype`: by default that, or the [`Adoption::type_column`] in a table without it.
    pub fn aggregate_type_column(self, name: impl Into<String>) -> Self {
        Self { aggregate_type: Some(name.into()), ..self }
    }

    /// The column for the event's key.
    pub fn key_column(self, name: impl Into<String>) -> Self {
        Self { key: name.into(), ..self }
    }

    /// The column for the event's type: by default `type`, or the aggregate's type in a table without that.
    pub fn type_column(self, name: impl Into<String>) -> Self {
        Self { event_type: Some(name.into()), ..self }
    }

    /// The column for the event's data.
    pub fn payload_column(self, name: impl Into<String>) -> Self {
        Self { payload: name.into(), ..self }
    }

    /// Passes one more column on as a header.
    pub fn header(mut self, name: impl Into<String>, column: impl Into<String>) -> Self {
        self.headers.push((name.into(), column.into()));
        self
    }

    /// How long to keep trying while the application holds a lock on the table; 30 s by default.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Request<'a> {
    Capture(&'a Capture),
    Adoption(&'a Adoption),
}

impl Request<'_> {
    pub fn kind(self) -> Kind {
        match self {
            Self::Capture(_) => Kind::Capture,
            Self::Adoption(_) => Kind::Adoption,
        }
    }

    pub fn table(&self) -> &str {
        match self {
            Self::Capture(Capture { table, .. }) | Self::Adoption(Adoption { table, .. }) => table,
        }
    }

    pub fn wait(self) -> Duration {
        match self {
            Self::Capture(Capture { wait, .. }) | Self::Adoption(Adoption { wait, .. }) => *wait,
        }
    }

    pub fn backfills(self) -> bool {
        matches!(self, Self::Capture(Capture { backfill: true, .. }))
    }
}

/// Removing has no request to say how long it waits.
pub(super) const REMOVAL_WAIT: Duration = WAIT;
