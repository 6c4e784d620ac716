//! A stream as SQL sees it: a table, whose rows are those of one round.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use datafusion::{
    arrow::datatypes::SchemaRef,
    catalog::{Session, TableProvider},
    common::{
        Column, Result, TableReference, internal_datafusion_err, project_schema,
        tree_node::{Transformed, TreeNodeRecursion},
    },
    datasource::{provider_as_source, source_as_provider},
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType},
    physical_plan::ExecutionPlan,
};
use serde::{Deserialize, Serialize};

/// What a scan reads. That need not be what the SQL names: a windowed query reads its stores, and not its input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StreamId {
    /// One of the graph's streams.
    Named(String),
    /// A step's table `state`.
    State { step: String },
    /// An output of one of a changing stream's operators, each by its place.
    Operator { step: String, number: usize, output: usize },
    /// Rows that a step has stored in panes. `store` is their name in commits.
    Store { step: String, store: String, part: StorePart },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StorePart {
    All,
    /// For a join: the rows of this round, and the earlier ones.
    New,
    Old,
    /// Of either, at least those that can match, as the join's lookup of this number has found them.
    Matching(usize),
    /// For running totals: the panes that have just left the window.
    Leaving,
}

impl StreamId {
    /// Its name in the graph, if it has one.
    pub fn name(&self) -> Option<&str> {
        if let Self::Named(name) = self { Some(name) } else { None }
    }

    /// Only a store has parts. Any other stream stays as it is.
    pub fn part(&self, part: StorePart) -> Self {
        match self.clone() {
            Self::Store { step, store, .. } => Self::Store { step, store, part },
            whole => whole,
        }
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for StreamId {
    fn from(name: &S) -> Self {
        Self::Named(name.as_ref().to_owned())
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => f.write_str(name),
            Self::State { step } => write!(f, "{step}/state"),
            Self::Operator { step, number, output } => write!(f, "{step}/operator {number}.{output}"),
            Self::Store { step, store, part } => match part {
                StorePart::All => write!(f, "{step}/{store}"),
                StorePart::New => write!(f, "{step}/{store} new"),
                StorePart::Old => write!(f, "{step}/{store} old"),
                StorePart::Matching(lookup) => write!(f, "{step}/{store} by lookup {lookup}"),
                StorePart::Leaving => write!(f, "{step}/{store} leaving"),
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct StreamTable {
    pub id: StreamId,
    pub schema: SchemaRef,
    /// One of the job's `tables`.
    pub is_static: bool,
}

impl StreamTable {
    pub fn new(id: impl Into<StreamId>, schema: SchemaRef) -> Self {
        Self { id: id.into(), schema, is_static: false }
    }

    /// The table that a node scans.
    pub fn of(node: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = node else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// Once for each scan.
    pub fn all_in(plan: &LogicalPlan) -> Vec<Self> {
        let mut tables = Vec::new();
        let _ = plan.apply_with_subqueries(|node| {
            tables.extend(Self::of(node));
            Ok(TreeNodeRecursion::Continue)
        });
        tables
    }

    /// Whether the plan reads no stream.
    pub fn are_static(plan: &LogicalPlan) -> bool {
        Self::all_in(plan).iter().all(|table| table.is_static)
    }

    /// The graph's streams and tables that the plan scans, once for each scan.
    pub fn names_in(plan: &LogicalPlan) -> Vec<String> {
        Self::all_in(plan).iter().filter_map(|table| table.id.name()).map(str::to_owned).collect()
    }

    /// Has scans read another stream, where `rename` gives one.
    pub fn redirect(plan: LogicalPlan, rename: impl Fn(&Self) -> Option<StreamId>) -> Result<LogicalPlan> {
        let redirected = plan.transform_up_with_subqueries(|mut node| {
            let renamed = Self::of(&node).and_then(|table| Some(Self { id: rename(&table)?, ..table }));
            let (LogicalPlan::TableScan(scan), Some(table)) = (&mut node, renamed) else {
                return Ok(Transformed::no(node));
            };
            scan.source = provider_as_source(Arc::new(table));
            Ok(Transformed::yes(node))
        })?;
        Ok(redirected.data)
    }

    pub fn plan(self) -> Result<LogicalPlan> {
        LogicalPlanBuilder::scan(TableReference::bare(self.id.to_string()), provider_as_source(Arc::new(self)), None)?
            .build()
    }

    /// Only these columns, or else the first.
    pub fn plan_columns(self, wanted: &[String]) -> Result<LogicalPlan> {
        let all = || self.schema.fields().iter().map(|field| field.name());
        let mut names: Vec<&String> = all().filter(|name| wanted.contains(name)).collect();
        if names.is_empty() {
            names.extend(all().next());
        }
        let columns: Vec<Expr> = names.into_iter().map(|name| Column::new_unqualified(name).into()).collect();
        LogicalPlanBuilder::from(self.plan()?).project(columns)?.build()
    }

    /// As `SELECT *` would plan it, with each column named.
    pub fn plan_all_columns(self) -> Result<LogicalPlan> {
        let names: Vec<String> = self.schema.fields().iter().map(|field| field.name().clone()).collect();
        self.plan_columns(&names)
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scans = session.config().get_extension::<Scans>().ok_or_else(|| internal_datafusion_err!("no batch"))?;
        let schema = project_schema(&self.schema, projection)?;
        Ok(scans.0.plan_scan(self, schema, session.config().target_partitions()))
    }
}

/// Knows where the rows of a round's streams lie.
pub trait ScanPlanner: Send + Sync {
    fn plan_scan(&self, table: &StreamTable, schema: SchemaRef, partitions: usize) -> Arc<dyn ExecutionPlan>;
}

/// How a [`ScanPlanner`] is kept in a session's configuration.
pub struct Scans(pub Arc<dyn ScanPlanner>);
