//! One query that runs on the executors, with the plans of the steps that only it reads spliced in.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
};

use datafusion::{
    common::{
        Result,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    execution::SessionState,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility},
};
use weir_crds::Faults;

use super::{
    count::counted,
    describe,
    guard::{Attempt, Guarding, add_guards},
    table_join::use_table_joins,
};
use crate::sql::{StreamId, StreamTable};

/// Protobuf decodes 100 levels. A plan takes two for each node, and gains nodes when it is optimised and spread.
const DEEPEST_SPLICE: usize = 14;
/// Guards make a plan deeper. One that they would take past this runs without them, and a bad row fails it.
const DEEPEST_GUARDED: usize = 40;

/// What a job's queries must be ready to do about bad rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct BadRowPolicy {
    /// The job has `deadLetter` or `Skip`.
    pub sets_aside: bool,
    /// Some step can fail on a row, so streams that are left in files keep their rows' ids.
    pub traces: bool,
}

/// What becomes of a query's rows, as far as its guards must know.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Purpose {
    is_stored: bool,
    pub keeps_ids: bool,
    /// After a bad row it runs again without that row. It has no effect but its result.
    pub reruns: bool,
}

#[derive(Clone, Debug)]
pub struct Query {
    /// The stream for which it runs.
    pub stream: String,
    pub path: String,
    /// Already optimised, unless it `reads_time`.
    pub plan: LogicalPlan,
    reads_time: bool,
    /// With the guards of its first attempt, unless it `reads_time`.
    guarded: Option<LogicalPlan>,
    pub(super) purpose: Purpose,
    policy: BadRowPolicy,
    /// The steps that are spliced in, earliest first. After a failure they are tried alone, to find the one at fault.
    pub(super) parts: Vec<(String, LogicalPlan)>,
}

impl Query {
    pub(super) fn first_attempt(&self) -> Attempt {
        if self.purpose.reruns || !self.policy.sets_aside { Attempt::Strict } else { Attempt::Final }
    }

    /// Its plan, with the lookups that take the place of joins with tables.
    pub fn as_run(&self) -> LogicalPlan {
        let looked_up = (!self.reads_time).then(|| use_table_joins(self.plan.clone(), false).ok());
        looked_up.flatten().unwrap_or_else(|| self.plan.clone())
    }

    /// The plan to run. `session` has the round's time. A query that has failed is `thorough` about the cause.
    pub(super) fn prepare(&self, session: &SessionState, is_thorough: bool) -> Result<Cow<'_, LogicalPlan>> {
        if let (Some(guarded), false) = (&self.guarded, is_thorough) {
            return Ok(Cow::Borrowed(guarded));
        }
        let plan = if self.reads_time { crate::sql::optimize(session, &self.plan)? } else { self.plan.clone() };
        let guarding = Guarding {
            step: &self.stream,
            is_stored: self.purpose.is_stored,
            wants_ids: self.purpose.keeps_ids,
            guards_conditions: is_thorough || self.first_attempt() == Attempt::Final,
        };
        let guarded = add_guards(&plan, guarding)?;
        let plan = if depth(&guarded) <= DEEPEST_GUARDED { guarded } else { plan };
        use_table_joins(plan, self.reads_time).map(Cow::Owned)
    }
}

/// The stream for which a query runs.
#[derive(Clone, Copy, Debug)]
pub struct QueryOwner<'a> {
    pub name: &'a str,
    /// The field that is to blame if it cannot be planned.
    pub path: &'a str,
}

pub struct Compiler<'a> {
    session: &'a SessionState,
    pub policy: BadRowPolicy,
    /// Each with its own parts, and itself as the last.
    spliced: HashMap<String, Vec<(String, LogicalPlan)>>,
    /// Every query so far.
    pub queries: Vec<Query>,
}

impl<'a> Compiler<'a> {
    pub fn new(session: &'a SessionState, policy: BadRowPolicy) -> Self {
        Self { session, policy, spliced: HashMap::new(), queries: Vec::new() }
    }

    /// Whether the plan, with all that is spliced into it, leaves room for a query on top.
    pub fn can_splice(&self, plan: &LogicalPlan) -> bool {
        self.expand(plan).is_ok_and(|(plan, _)| depth(&plan) <= DEEPEST_SPLICE)
    }

    /// Whoever reads the stream from now on runs `plan` as part of its own query.
    pub fn splice(&mut self, stream: QueryOwner<'_>, plan: &LogicalPlan) -> Result<(), Faults> {
        let (plan, mut parts) = self.expand(plan).map_err(|error| Faults::one(stream.path, describe(&error)))?;
        parts.push((stream.name.to_owned(), counted(stream.name, plan)));
        self.spliced.insert(stream.name.to_owned(), parts);
        Ok(())
    }

    pub fn compile(&mut self, stream: QueryOwner<'_>, plan: &LogicalPlan) -> Result<Query, Faults> {
        self.compile_for(Purpose::default(), stream, plan)
    }

    /// For rows that later queries of the round read. Nothing may be spliced into a query that `reruns`.
    pub fn compile_kept(&mut self, stream: QueryOwner<'_>, plan: &LogicalPlan, reruns: bool) -> Result<Query, Faults> {
        self.compile_for(Purpose { is_stored: false, keeps_ids: self.policy.traces, reruns }, stream, plan)
    }

    /// For rows that go into panes.
    pub fn compile_stored(&mut self, stream: QueryOwner<'_>, plan: &LogicalPlan) -> Result<Query, Faults> {
        self.compile_for(Purpose { is_stored: true, ..Purpose::default() }, stream, plan)
    }

    /// For the queries around the operators of a `continuous` step or of sessions, which may lose a bad result.
    pub fn compile_operand(&mut self, stream: QueryOwner<'_>, plan: &LogicalPlan) -> Result<Query, Faults> {
        self.compile_for(Purpose::default(), stream, plan)
    }

    /// For keyed state, where a row that was merely left out of the result would remove its key.
    pub fn compile_keyed(&mut self, stream: QueryOwner<'_>, plan: &LogicalPlan) -> Result<Query, Faults> {
        self.compile_for(Purpose { is_stored: true, keeps_ids: false, reruns: self.policy.sets_aside }, stream, plan)
    }

    fn compile_for(&mut self, purpose: Purpose, stream: QueryOwner<'_>, plan: &LogicalPlan) -> Result<Query, Faults> {
        let compiled = self.expand(plan).and_then(|(plan, parts)| {
            let reads_time = reads_time(&plan);
            let plan = if reads_time { plan } else { crate::sql::optimize(self.session, &plan)? };
            let mut query = Query {
                stream: stream.name.to_owned(),
                path: stream.path.to_owned(),
                plan,
                reads_time,
                guarded: None,
                purpose,
                policy: self.policy,
                parts,
            };
            if !reads_time {
                query.guarded = Some(query.prepare(self.session, false)?.into_owned());
            }
            Ok(query)
        });
        let query = compiled.map_err(|error| {
            // A constant that fails belongs to the earliest step that has it.
            let parts = self.expand(plan).map(|(_, parts)| parts).unwrap_or_default();
            let culprit = parts.iter().find(|(_, plan)| crate::sql::optimize(self.session, plan).is_err());
            let origin = culprit.filter(|(name, _)| *name != stream.name).map(|(name, _)| format!(" (in `{name}`)"));
            Faults::one(stream.path, describe(&error) + &origin.unwrap_or_default())
        })?;
        self.queries.push(query.clone());
        Ok(query)
    }

    fn expand(&self, plan: &LogicalPlan) -> Result<(LogicalPlan, Vec<(String, LogicalPlan)>)> {
        let mut parts = Vec::new();
        let expanded = plan.clone().transform_up_with_subqueries(|node| {
            let spliced = StreamTable::of(&node).and_then(|table| self.spliced.get(table.id.name()?));
            let (LogicalPlan::TableScan(scan), Some(all @ [.., (_, plan)])) = (&node, spliced.map(Vec::as_slice))
            else {
                return Ok(Transformed::no(node));
            };
            parts.extend_from_slice(all);
            Ok(Transformed::yes(LogicalPlanBuilder::from(plan.clone()).alias(scan.table_name.clone())?.build()?))
        })?;
        Ok((expanded.data, parts))
    }
}

fn depth(plan: &LogicalPlan) -> usize {
    let own = match plan {
        LogicalPlan::SubqueryAlias(_) => 0,
        LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_) | LogicalPlan::Join(_) => 3,
        _ => 1,
    };
    own + plan.inputs().into_iter().map(depth).max().unwrap_or(0)
}

/// Whether the plan calls `now()` or its kin, which the optimiser replaces with the batch's time.
fn reads_time(plan: &LogicalPlan) -> bool {
    let is_stable = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility == Volatility::Stable))
    };
    let mut found = false;
    let _ = plan.apply_with_subqueries(|node| {
        found |= node.expressions().iter().any(|expr| expr.exists(is_stable).unwrap_or(true));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

/// By stream. A plan that reads the time may need other columns in each batch, so it counts with all that it names.
pub fn columns_read(queries: &[Query]) -> HashMap<String, Vec<String>> {
    let mut columns: HashMap<String, Vec<String>> = HashMap::new();
    for query in queries {
        let named = query.reads_time.then(|| mentioned_columns(&query.plan).ok()).flatten();
        let _ = query.plan.apply_with_subqueries(|node| {
            let names = node.schema().fields().iter().map(|field| field.name().clone());
            let names = names.filter(|name| named.as_ref().is_none_or(|named| named.contains(name)));
            if let Some(StreamTable { id: StreamId::Named(stream), .. }) = StreamTable::of(node) {
                columns.entry(stream).or_default().extend(names);
            }
            Ok(TreeNodeRecursion::Continue)
        });
    }
    columns
}

/// By name alone, which keeps a column too many at worst.
pub fn mentioned_columns(plan: &LogicalPlan) -> Result<HashSet<String>> {
    let mut names = HashSet::new();
    plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr {
                    names.insert(column.name.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(names)
}
