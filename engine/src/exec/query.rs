//! One query that runs on the executors, with the plans of the steps that only it reads spliced in.

use std::collections::{HashMap, HashSet};

use datafusion::{
    common::{
        Result,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    execution::SessionState,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Volatility},
};
use weir_crds::Faults;

use super::{count::counted, describe};
use crate::sql::{StreamId, StreamTable};

/// Protobuf decodes 100 levels. A plan takes two for each node, and gains nodes when it is optimised and spread.
const DEEPEST_SPLICE: usize = 14;

#[derive(Clone, Debug)]
pub struct Query {
    /// The stream for which it runs.
    pub stream: String,
    pub path: String,
    /// Already optimised, unless it `reads_time`.
    pub plan: LogicalPlan,
    pub(super) reads_time: bool,
    /// The steps that are spliced in, earliest first. After a failure they are tried alone, to find the one at fault.
    pub(super) parts: Vec<(String, LogicalPlan)>,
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
    /// Each with its own parts, and itself as the last.
    spliced: HashMap<String, Vec<(String, LogicalPlan)>>,
    /// Every query so far.
    pub queries: Vec<Query>,
}

impl<'a> Compiler<'a> {
    pub fn new(session: &'a SessionState) -> Self {
        Self { session, spliced: HashMap::new(), queries: Vec::new() }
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
        let compiled = self.expand(plan).and_then(|(plan, parts)| {
            let reads_time = reads_time(&plan);
            let plan = if reads_time { plan } else { crate::sql::optimize(self.session, &plan)? };
            Ok(Query { stream: stream.name.to_owned(), path: stream.path.to_owned(), plan, reads_time, parts })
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
