//! Rewrites a plan so that each row's pane travels with it, from the scans to the result.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Schema, TimeUnit},
    common::{JoinType, Result, plan_datafusion_err, plan_err},
    datasource::provider_as_source,
    functions::core::expr_fn::{coalesce, greatest, least},
    functions_window::expr_fn::row_number,
    logical_expr::{
        Aggregate, Distinct, Expr, ExprFunctionExt, FetchType, Filter, Limit, LogicalPlan, LogicalPlanBuilder,
        SkipType, Sort, SubqueryAlias, TableScan, Union, Window, WindowFrame, cast, lit,
    },
};
use weir_protocol::Millis;

use crate::{
    exec::{PANE, pane_field},
    sql::{StreamTable, any_node, project, with_bounds},
    state::panes::{column, columns, is_nested, is_row_wise, varies_by_batch},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Aggregates are grouped by the pane too, and it is the result's last column.
    Panes,
    /// The scan gives each row the end of a window, and the result is that of each window on its own.
    Windows { length: Millis },
    /// As for windows, where the result is to be kept up to date. A window has no result until it has rows.
    Updates { length: Millis },
    /// The scan gives each row a session, which is the result's last column. Only rows of one session meet.
    Sessions,
    /// Joins keep only the matches whose rows lie no further apart than this.
    Matches { length: Millis },
}

impl Purpose {
    fn window_length(self) -> Option<Millis> {
        if let Self::Windows { length } | Self::Updates { length } = self { Some(length) } else { None }
    }
}

/// Gives a stream's scan its pane, as one more column.
pub(super) type Leaf<'a> = &'a mut dyn FnMut(&TableScan, StreamTable) -> Result<LogicalPlan>;

/// The error names what the plan has that the purpose does not allow.
pub(super) fn carry(plan: &LogicalPlan, purpose: Purpose, leaf: Leaf<'_>) -> Result<LogicalPlan> {
    let mut carrier = Carrier { purpose, leaf, named: 0 };
    let Some(carried) = carrier.carry(plan)? else { return plan_err!("no stream") };
    let (own, panes) = carrier.split(&carried);
    let pane = panes
        .into_iter()
        .take(usize::from(matches!(purpose, Purpose::Panes | Purpose::Sessions)))
        .map(|pane| pane.alias(PANE));
    project(carried, own.into_iter().chain(pane).collect())
}

/// The leaf for stored rows, which have their pane.
pub(super) fn stored(scan: &TableScan, table: StreamTable) -> Result<LogicalPlan> {
    let fields = table.schema.fields().iter().cloned().chain([Arc::new(pane_field())]);
    let table = StreamTable { schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())), ..table };
    LogicalPlanBuilder::scan(scan.table_name.clone(), provider_as_source(Arc::new(table)), None)?.build()
}

struct Carrier<'a> {
    purpose: Purpose,
    leaf: Leaf<'a>,
    named: usize,
}

impl Carrier<'_> {
    /// A match has a first pane and a last.
    fn width(&self) -> usize {
        if matches!(self.purpose, Purpose::Matches { .. }) { 2 } else { 1 }
    }

    /// A carried plan's own columns, and those that follow them.
    fn split(&self, carried: &LogicalPlan) -> (Vec<Expr>, Vec<Expr>) {
        let mut own = columns(carried);
        let panes = own.split_off(own.len() - self.width());
        (own, panes)
    }

    /// Names the panes anew, so that those of a join's two sides never clash.
    fn append(&mut self, input: LogicalPlan, mut own: Vec<Expr>, panes: Vec<Expr>) -> Result<LogicalPlan> {
        for pane in panes {
            self.named += 1;
            own.push(pane.alias(format!("{PANE} {}", self.named)));
        }
        project(input, own)
    }

    /// `None` for a plan that reads only tables.
    fn carry(&mut self, plan: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        let is_windows = self.purpose.window_length().is_some();
        let is_updates = matches!(self.purpose, Purpose::Updates { .. });
        if StreamTable::are_static(plan) {
            let is_constant = !is_windows || varies_by_batch(plan, &|_| true).is_some();
            return if is_constant { Ok(None) } else { plan_err!("a table that is read by the time") };
        }
        if plan.expressions().iter().any(is_nested) {
            return plan_err!("a subquery that is no plain IN or [NOT] EXISTS");
        }
        if let (LogicalPlan::TableScan(scan), Some(table)) = (plan, StreamTable::of(plan)) {
            let leaf = (self.leaf)(scan, table)?;
            let mut own = columns(&leaf);
            let panes = own.pop().into_iter().cycle().take(self.width()).collect();
            return self.append(leaf, own, panes).map(Some);
        }
        if let (LogicalPlan::Limit(limit), true) = (plan, is_windows) {
            return self.limit(limit).map(Some);
        }
        // It would have a row for a window that it has no rows of.
        let is_total = |node: &LogicalPlan| matches!(node, LogicalPlan::Aggregate(total) if total.group_expr.is_empty() && !StreamTable::are_static(node));
        let gathers = matches!(plan, LogicalPlan::Join(_) | LogicalPlan::Union(_) | LogicalPlan::Aggregate(_));
        if is_updates
            && gathers
            && plan
                .inputs()
                .into_iter()
                .filter(|input| !StreamTable::are_static(input))
                .any(|input| any_node(input, is_total))
        {
            return plan_err!("NOT IN, or an inner aggregate without GROUP BY");
        }
        let inputs = plan.inputs().into_iter().map(|input| self.carry(input)).collect::<Result<Vec<_>>>()?;
        let is_match = self.width() == 2;
        Ok(Some(match (plan, &inputs[..]) {
            (LogicalPlan::Projection(projection), [Some(input)]) => {
                let own = self.bind(plan, &projection.expr, input)?;
                let panes = self.split(input).1;
                project(input.clone(), [own, panes].concat())?
            }
            (LogicalPlan::Filter(_), [Some(input)]) => {
                let predicate = self.bind(plan, &plan.expressions(), input)?.remove(0);
                LogicalPlan::Filter(Filter::try_new(predicate, Arc::new(input.clone()))?)
            }
            (LogicalPlan::SubqueryAlias(alias), [Some(input)]) => {
                LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(input.clone()), alias.alias.clone())?)
            }
            (LogicalPlan::Unnest(_), [Some(input)]) => plan.with_new_exprs(Vec::new(), vec![input.clone()])?,
            (LogicalPlan::Sort(Sort { fetch: None, .. }), [Some(input)]) if is_updates => input.clone(),
            (LogicalPlan::Distinct(Distinct::All(_)), [Some(input)]) if is_updates => {
                LogicalPlanBuilder::from(input.clone()).distinct()?.build()?
            }
            (LogicalPlan::Union(_), _) if is_updates || matches!(self.purpose, Purpose::Panes | Purpose::Sessions) => {
                self.union(plan, inputs)?
            }
            (LogicalPlan::Join(join), _) => self.join(plan, join.join_type, inputs)?,
            (LogicalPlan::Aggregate(aggregate), [Some(input)]) if !is_match => {
                self.aggregate(plan, aggregate, input)?
            }
            (LogicalPlan::Window(window), [Some(input)]) if is_windows || self.purpose == Purpose::Sessions => {
                let calls = self.bind(plan, &window.window_expr, input)?;
                self.over_each_window(input, calls)?
            }
            (LogicalPlan::Aggregate(_) | LogicalPlan::Distinct(_) | LogicalPlan::Window(_), _) => {
                return plan_err!("an aggregate");
            }
            (LogicalPlan::Union(_), _) => return plan_err!("UNION"),
            _ => return plan_err!("ORDER BY or LIMIT"),
        }))
    }

    /// For several windows at once, their bounds come from the row.
    fn bind(&self, plan: &LogicalPlan, exprs: &[Expr], input: &LogicalPlan) -> Result<Vec<Expr>> {
        let Some(length) = self.purpose.window_length() else { return Ok(exprs.to_vec()) };
        let end = self.split(input).1.remove(0);
        let bounds = [length, Millis::ZERO].map(|before| {
            cast((end.clone() - lit(before.0)) * lit(1_000_i64), DataType::Timestamp(TimeUnit::Microsecond, None))
        });
        let bound = with_bounds(plan, exprs, &bounds)?;
        if bound.iter().all(is_row_wise) { Ok(bound) } else { plan_err!("now()") }
    }

    fn aggregate(&mut self, plan: &LogicalPlan, aggregate: &Aggregate, input: &LogicalPlan) -> Result<LogicalPlan> {
        let mut groups = self.bind(plan, &aggregate.group_expr, input)?;
        // It gives a row even for a window whose rows have all been filtered out, which no group would.
        let may_lack_rows = match self.purpose {
            Purpose::Panes | Purpose::Updates { .. } => false,
            Purpose::Sessions => true,
            Purpose::Windows { .. } | Purpose::Matches { .. } => StreamTable::of(&aggregate.input).is_none(),
        };
        if groups.is_empty() && may_lack_rows {
            return plan_err!("an aggregate without GROUP BY");
        }
        let place = groups.len();
        let calls = self.bind(plan, &aggregate.aggr_expr, input)?;
        groups.extend(self.split(input).1);
        let grouped = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(input.clone()), groups, calls)?);
        let mut own = columns(&grouped);
        let pane = own.remove(place);
        self.append(grouped, own, vec![pane])
    }

    /// Adds the columns of window functions that see the rows of one window at a time.
    fn over_each_window(&mut self, input: &LogicalPlan, calls: Vec<Expr>) -> Result<LogicalPlan> {
        let (mut own, panes) = self.split(input);
        let mut within = Vec::new();
        for call in calls {
            let name = call.schema_name().to_string();
            let Expr::WindowFunction(mut function) = call.unalias() else { return plan_err!("a window function") };
            function.params.partition_by.insert(0, panes[0].clone());
            self.named += 1;
            let unique = format!("weir over {}", self.named);
            within.push(Expr::WindowFunction(function).alias(&unique));
            own.push(column(&unique).alias(name));
        }
        self.append(LogicalPlan::Window(Window::try_new(within, Arc::new(input.clone()))?), own, panes)
    }

    /// `ORDER BY … LIMIT` keeps the first rows of each window, in their order.
    fn limit(&mut self, limit: &Limit) -> Result<LogicalPlan> {
        let (SkipType::Literal(skip), FetchType::Literal(Some(fetch))) =
            (limit.get_skip_type()?, limit.get_fetch_type()?)
        else {
            return plan_err!("LIMIT");
        };
        let sort = match limit.input.as_ref() {
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => sort,
            LogicalPlan::Projection(projection) => {
                let below = LogicalPlan::Limit(Limit { input: projection.input.clone(), ..limit.clone() });
                let carried = self.carry(&project(below, projection.expr.clone())?)?;
                return carried.ok_or_else(|| plan_datafusion_err!("LIMIT"));
            }
            _ => return plan_err!("LIMIT"),
        };
        let Some(input) = self.carry(&sort.input)? else { return plan_err!("LIMIT") };
        let mut order = sort.expr.clone();
        for key in &mut order {
            key.expr = self.bind(&limit.input, std::slice::from_ref(&key.expr), &input)?.remove(0).unalias();
        }
        let frame = WindowFrame::new(Some(true));
        let number = row_number().order_by(order).window_frame(frame).build()?.alias("weir row number");
        let numbered = self.over_each_window(&input, vec![number])?;
        let (mut own, panes) = self.split(&numbered);
        let number = own.pop().ok_or_else(|| plan_datafusion_err!("LIMIT"))?;
        let is_kept =
            number.clone().gt(lit(skip as u64)).and(number.clone().lt_eq(lit(skip.saturating_add(fetch) as u64)));
        let order = [panes[0].clone(), number].map(|key| key.sort(true, false)).to_vec();
        let kept = LogicalPlan::Filter(Filter::try_new(is_kept, Arc::new(numbered))?);
        self.append(LogicalPlan::Sort(Sort { expr: order, input: Arc::new(kept), fetch: None }), own, panes)
    }

    fn union(&mut self, plan: &LogicalPlan, inputs: Vec<Option<LogicalPlan>>) -> Result<LogicalPlan> {
        let place = |index: usize| format!("column {index}");
        let alike = |input: Option<LogicalPlan>| {
            let Some(input) = input else { return plan_err!("a union with a table") };
            let named = columns(&input).into_iter().enumerate().map(|(index, column)| column.alias(place(index)));
            project(input, named.collect()).map(Arc::new)
        };
        let inputs = inputs.into_iter().map(alike).collect::<Result<_>>()?;
        let union = LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?);
        let (own, panes) = self.split(&union);
        let own = own.into_iter().zip(plan.schema().iter());
        self.append(
            union,
            own.map(|(own, (table, field))| own.alias_qualified(table.cloned(), field.name())).collect(),
            panes,
        )
    }

    fn join(&mut self, plan: &LogicalPlan, kind: JoinType, inputs: Vec<Option<LogicalPlan>>) -> Result<LogicalPlan> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, Right, RightAnti, RightSemi};
        if self.purpose.window_length().is_some() && !plan.expressions().iter().all(is_row_wise) {
            return plan_err!("a join by the time");
        }
        let panes: Vec<_> = inputs.iter().map(|input| input.as_ref().map(|input| self.split(input).1)).collect();
        let inputs =
            inputs.into_iter().zip(plan.inputs()).map(|(carried, input)| carried.unwrap_or_else(|| input.clone()));
        let mut joined = plan.with_new_exprs(plan.expressions(), inputs.collect())?;
        let panes = match (&panes[..], kind, self.purpose) {
            ([Some(panes), None], Inner | Left | LeftSemi | LeftAnti, _)
            | ([None, Some(panes)], Inner | Right | RightSemi | RightAnti, _) => panes.clone(),
            ([Some(left), Some(right)], _, Purpose::Matches { length }) => {
                let both = |place: usize| vec![left[place].clone(), right[place].clone()];
                let (first, last) = (least(both(0)), greatest(both(1)));
                let is_near = (last.clone() - first.clone()).lt_eq(lit(length.0));
                match &mut joined {
                    LogicalPlan::Join(join) if kind != Inner => {
                        join.filter = join.filter.take().into_iter().chain([is_near]).reduce(Expr::and);
                    }
                    _ => joined = LogicalPlan::Filter(Filter::try_new(is_near, Arc::new(joined))?),
                }
                match kind {
                    Inner | Left | Right | JoinType::Full => vec![first, last],
                    LeftSemi | LeftAnti => left.clone(),
                    RightSemi | RightAnti => right.clone(),
                    JoinType::LeftMark | JoinType::RightMark => return plan_err!("a subquery under OR or as a value"),
                }
            }
            ([Some(left), Some(right)], _, Purpose::Sessions | Purpose::Updates { .. }) => {
                let LogicalPlan::Join(mut join) = joined else { return plan_err!("a join") };
                join.on.push((left[0].clone(), right[0].clone()));
                joined = LogicalPlan::Join(join);
                match kind {
                    Inner | Left | LeftSemi | LeftAnti => left.clone(),
                    Right | RightSemi | RightAnti => right.clone(),
                    JoinType::Full => vec![coalesce([&left[..], right].concat())],
                    JoinType::LeftMark | JoinType::RightMark => return plan_err!("a subquery"),
                }
            }
            _ => return plan_err!("an outer, semi or anti join of a stream"),
        };
        self.append(joined, columns(plan), panes)
    }
}
