//! Steps and tables. Doc comments here are what `kubectl explain` shows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CsvOptions, Files, SourceFormat, Span, Timestamps, columns::Column, source::declared_columns};

/// The table in which a step with `state` finds its earlier result.
pub const STATE_TABLE: &str = "state";
/// After the name of a changing stream, it names that stream's changes as plain rows.
pub const CHANGES_SUFFIX: &str = "_changes";
/// In those rows: 1 for one that comes, and -1 for one that goes.
pub const DIFF_COLUMN: &str = "_diff";

/// A query or a program that makes a new stream.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Step {
    /// The table name under which later steps and sinks find the result. Stored state follows it.
    pub name: String,
    #[serde(flatten)]
    pub work: StepWork,
    /// Each stream that the query reads then holds its last batches, and not only one.
    pub window: Option<Window>,
    /// The query then also reads the table state: its own earlier result.
    pub state: Option<KeyedState>,
    /// The query then sees every row so far, or the present rows of a changing stream, and gives the changes of its
    /// result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub continuous: Option<Continuous>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Dialect {
    Spark,
    DataFusion,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Continuous {
    /// State that has not changed for this long may be forgotten. Default: never.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Span>,
    /// A TIMESTAMP column of each stream that the step reads, for OVER (... ORDER BY that) and for JOIN ... FOR
    /// SYSTEM_TIME AS OF that. Each row then comes out once, as a plain row, when the watermark passes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_time: Option<String>,
    /// How far a row's eventTime may lie behind the latest of its partition. Default: 0s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness: Option<Span>,
}

impl Step {
    /// The stream of keys that have timed out, if the step has one.
    pub fn expired_stream(&self) -> Option<String> {
        self.state.as_ref()?.timeout.map(|_| format!("{}_expired", self.name))
    }

    /// The column that places the step's rows in time, and how far they may be out of order.
    pub fn event_time(&self) -> Option<(&str, Span)> {
        let (column, lateness) = self.time_settings()?;
        Some((column.as_deref()?, lateness.unwrap_or(Span::millis(0))))
    }

    /// `eventTime` and `lateness`, as they are written.
    pub(crate) fn time_settings(&self) -> Option<(&Option<String>, Option<Span>)> {
        let of_window = self.window.as_ref().map(|window| (&window.event_time, window.lateness));
        let of_state = self.state.as_ref().map(|state| (&state.event_time, state.lateness));
        of_window.or(of_state).or(self.continuous.as_ref().map(|settings| (&settings.event_time, settings.lateness)))
    }

    /// Whether its result is a changing stream, whatever it reads.
    pub fn gives_changes(&self) -> bool {
        self.continuous.as_ref().is_some_and(|settings| settings.event_time.is_none()) || self.emits_updates()
    }

    pub fn emits_updates(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.emit == Some(Emit::Updates))
    }

    pub fn emits_new(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.emit == Some(Emit::New))
    }

    pub fn remembers(&self) -> bool {
        self.window.is_some() || self.state.is_some() || self.continuous.is_some()
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum StepWork {
    /// One SELECT, in the job's dialect, over sources, tables and earlier steps.
    Sql(String),
    /// A long-lived program, one for each executor, that maps rows to rows.
    Exec(ExecStep),
}

// Fields that are not set are left out, so that a job without them keeps its fingerprint, and its pods.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// How far back the window reaches. Without eventTime, a multiple of the slide of the streams that it reads.
    /// Required, unless there is a gap.
    #[serde(default = "no_length", skip_serializing_if = "is_no_length")]
    pub length: Span,
    /// The step runs at multiples of this. Default: length.
    pub slide: Option<Span>,
    /// A TIMESTAMP column of each stream that the step reads. Rows are then placed by it, and a window runs once, when
    /// the watermark passes its end. Default: rows are placed by their batch's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_time: Option<String>,
    /// How far a row's eventTime may lie behind the latest of its partition. Default: 0s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness: Option<Span>,
    /// All (the default): each window gives its whole result. New: a join gives each match of rows within length of
    /// each other once, in the batch that completes it. Updates: with eventTime, the result is a changing stream, in
    /// which open windows show their rows so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emit: Option<Emit>,
    /// Sessions, in place of length, for each group of the query's GROUP BY. Rows at most this far apart share one, which
    /// ends this long after its last. Needs eventTime.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<Span>,
    /// A zone such as Europe/Paris, whose clock the windows follow. Needs eventTime, and a length and a slide of whole
    /// hours. Default: UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

fn no_length() -> Span {
    Span::millis(0)
}

fn is_no_length(length: &Span) -> bool {
    length.0.is_zero()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Emit {
    All,
    New,
    Updates,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KeyedState {
    /// The columns that tell one row of the state from another.
    #[schemars(length(min = 1))]
    pub key: Vec<String>,
    /// The columns of the state, and so of the step's result, as in "user STRING, total BIGINT".
    pub schema: String,
    /// BatchKeys (the default): state holds the keys that are in this batch, and the result replaces those.
    /// AllKeys: state holds every key, and the result replaces all. A key that the result leaves out is dropped.
    #[serde(default)]
    pub scope: Scope,
    /// A key with no input for this long moves to the stream STEP_expired. Default: never.
    pub timeout: Option<Span>,
    /// A TIMESTAMP column of each stream that the step reads. Rows then wait until the watermark passes them, and
    /// timeout is counted in their time. Default: in batch time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_time: Option<String>,
    /// How far a row's eventTime may lie behind the latest of its partition. Default: 0s.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lateness: Option<Span>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum Scope {
    #[default]
    BatchKeys,
    AllKeys,
}

/// The program reads chunks of rows from its standard input, and answers each with one of its own.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct ExecStep {
    /// The program and its arguments. No shell reads them.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// The stream whose rows it gets.
    pub from: String,
    /// The columns of the rows that it answers with.
    pub schema: String,
    /// Json (the default): a chunk is JSON lines, and an empty line. Arrow: a chunk is a whole Arrow IPC stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<ExecFormat>,
    /// How long it may take over one chunk. Default: 30s.
    #[serde(default = "crate::connectors::default_timeout")]
    pub timeout: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum ExecFormat {
    #[default]
    Json,
    Arrow,
}

/// Static data to join with.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Table {
    /// The name under which steps find the rows.
    pub name: String,
    #[serde(flatten)]
    pub origin: TableOrigin,
    /// How the data decodes.
    pub format: Option<SourceFormat>,
    /// Settings of the format Csv. What is not set is detected.
    pub csv: Option<CsvOptions>,
    /// How times are written, where that is not ISO 8601 or Unix seconds in UTC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamps: Option<Timestamps>,
    /// For text files: a WHATWG label, such as windows-1252 or shift_jis. A byte-order mark outranks it. Default: UTF-8
    /// or UTF-16.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
    /// SQL columns, as in "id BIGINT, name STRING".
    pub schema: Option<String>,
    /// How often the table is loaded again. Default: never.
    pub refresh: Option<Span>,
}

impl Table {
    pub fn columns(&self) -> Result<Vec<Column>, String> {
        declared_columns(self.schema.as_deref(), self.format)
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum TableOrigin {
    /// Reads the rows from files.
    File(Files),
    /// The rows themselves, as the text of a file.
    Inline(String),
    /// Reads the rows with a query. It takes no format.
    Postgres(PostgresQuery),
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct PostgresQuery {
    /// As in postgres://user:${PASSWORD}@host/database?sslmode=verify-full.
    pub url: String,
    /// A SELECT that gives the schema's columns. It runs in a read-only transaction.
    pub query: String,
}
