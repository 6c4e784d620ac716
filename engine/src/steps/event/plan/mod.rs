//! The plans of a step with `eventTime` or `emit: New`.

mod storage;

use std::collections::{BTreeSet, HashMap, HashSet};

use datafusion::{
    arrow::datatypes::SchemaRef,
    common::{Result, plan_datafusion_err, plan_err, tree_node::TreeNode},
    functions_aggregate::expr_fn::{max, min},
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder},
};
use weir_crds::{Continuous, Faults, KeyedState, Scope};
use weir_protocol::Millis;

use super::{
    EventStage, Lookup, Operator, StoredRows, carry,
    carry::{Purpose, carry},
    matches, outer, sessions,
};
use crate::{
    exec::{AdmitSpec, Compiler, Frame, PANE, Pace, describe, guard::needs_rerun},
    sql::{StreamTable, any_node, subqueries_as_joins},
    state::{
        changes,
        keyed::{FIRST_PANE, LAST_PANE},
        panes::{PaneStore, WindowPlan, column, is_row_wise},
    },
    steps::{
        ChangingPlan, Compilation, KeyedPlan, Lineage, Role, StepPlan, Storage, Stream,
        changing::{Operators, VERSION},
        keyed::{KeyedQueries, KeyedUpdate},
    },
    time::Idleness,
    zoned::ZonedFrame,
};

#[derive(Clone, Debug, PartialEq)]
pub enum TimeOrigin {
    /// The time is this expression of the source's columns.
    Source { source: String, time: Box<Expr> },
    /// The rows of an earlier step with `eventTime`.
    Step(String),
}

/// Where a step takes its event time from.
#[derive(Clone, Debug)]
pub struct Clock {
    pub column: String,
    pub lateness: Millis,
    pub origins: Vec<TimeOrigin>,
    pub has_dead_letter: bool,
}

impl Clock {
    /// Those whose partitions hold its watermark.
    pub fn sources(&self) -> BTreeSet<&str> {
        (self.origins.iter())
            .filter_map(
                |origin| if let TimeOrigin::Source { source, .. } = origin { Some(source.as_str()) } else { None },
            )
            .collect()
    }
}

#[derive(Debug)]
pub struct EventPlan {
    step: String,
    /// `None` for matches by batch time.
    clock: Option<Clock>,
    input: Pace,
    /// Its stores' rows get their panes by the clock.
    stored: WindowPlan,
    work: Work,
}

#[derive(Debug)]
enum Work {
    /// The stored plan's result gives one window. This gives several at once, where the query allows.
    Windows { several: Option<Box<LogicalPlan>> },
    /// A round's stored rows reach these operators at once, each with its windows, and are then dropped.
    Updates(Box<ChangingPlan>),
    /// The stored plan's result gives the round's matches.
    Matches { lookups: Vec<Lookup> },
    /// The stored plan's result gives the rows whose matches have all come.
    OuterMatches,
    /// The stored plan's result gives one window, of as many panes as the zone's clock says.
    Zoned(ZonedFrame),
    /// The stored rows only wait for the watermark, and reach these operators in the order of their time. For sessions,
    /// they come once more a gap later.
    InOrder { plan: Box<ChangingPlan>, gap: Option<Millis> },
    Keyed {
        plan: Box<KeyedPlan>,
        timeout: Option<Millis>,
        /// For several timeouts at once, where the query allows.
        several: Option<Box<sessions::SessionPlans>>,
    },
}

impl EventPlan {
    pub fn windows(step: &str, stored: WindowPlan, clock: Clock, input: Pace) -> Result<Self> {
        let purpose = Purpose::Windows { length: stored.frame.length };
        let several = carry(&stored.result, purpose, &mut carry::stored).ok().map(Box::new);
        let pane_length = stored.frame.pane_length();
        Self { step: step.to_owned(), clock: Some(clock), input, stored, work: Work::Windows { several } }
            .admit(step, pane_length)
    }

    /// `words` are the query's, without its layout.
    pub fn updates(step: &str, stored: WindowPlan, words: &str, clock: Clock, input: Pace) -> Result<Self> {
        let Frame { length, slide } = stored.frame;
        let query = subqueries_as_joins(stored.result.clone())?;
        let query = carry(&query, Purpose::Updates { length }, &mut carry::stored).map_err(|error| {
            plan_datafusion_err!(
                "has {}, which emit: Updates cannot keep up to date; move that to a later step",
                describe(&error)
            )
        })?;
        let words = format!("{words} within {length} every {slide} by {}", clock.column);
        let work = Work::Updates(Box::new(ChangingPlan::of_windows(step, query, &words)?));
        let pane_length = stored.frame.pane_length();
        Self { step: step.to_owned(), clock: Some(clock), input, stored, work }.admit(step, pane_length)
    }

    pub fn matches(step: &str, plan: LogicalPlan, frame: Frame, clock: Option<Clock>, input: Pace) -> Result<Self> {
        let is_not_in = |expr: &Expr| {
            expr.exists(|part| Ok(matches!(part, Expr::InSubquery(test) if test.negated))).unwrap_or(true)
        };
        if any_node(&plan, |node| {
            node.expressions().iter().any(is_not_in)
                && StreamTable::all_in(node).iter().filter(|table| !table.is_static).count() > 1
        }) {
            return plan_err!("has NOT IN, which any later null would undo; write NOT EXISTS");
        }
        let plan = subqueries_as_joins(plan)?;
        let is_outer = outer::has_outer_join(&plan);
        if is_outer && clock.is_none() {
            return plan_err!("has an outer, semi or anti join, which waits for a watermark; set window.eventTime");
        }
        let mut stored = WindowPlan::of_rows(step, plan, frame, &[])?;
        let near = carry(&stored.result, Purpose::Matches { length: frame.length }, &mut carry::stored);
        let near = near.map_err(|error| {
            plan_datafusion_err!(
                "has {}, and emit: New gives each row of joins once; move that to another step, or use `continuous`",
                describe(&error)
            )
        })?;
        let (result, work) = if is_outer {
            (outer::plan(near)?, Work::OuterMatches)
        } else {
            let (result, lookups) = matches::plan(&near, &stored)?;
            (result, Work::Matches { lookups })
        };
        stored.result = result;
        Self { step: step.to_owned(), clock, input, stored, work }.admit(step, Millis::ONE)
    }

    pub fn over(step: &str, plan: LogicalPlan, settings: &Continuous, clock: Clock, input: Pace) -> Result<Self> {
        let stored = WindowPlan::of_rows(step, plan, Frame { length: Millis::ONE, slide: Millis::ONE }, &[])?;
        let work =
            Work::InOrder { plan: Box::new(ChangingPlan::in_order(step, stored.result.clone(), settings)?), gap: None };
        Self { step: step.to_owned(), clock: Some(clock), input, stored, work }.admit(step, Millis::ONE)
    }

    pub fn sessions(step: &str, plan: LogicalPlan, gap: Millis, clock: Clock, input: Pace) -> Result<Self> {
        let stored = WindowPlan::of_rows(step, plan, Frame { length: gap, slide: Millis::ONE }, &[])?;
        let with_panes = |rows: &LogicalPlan| {
            let is_row_by_row = |node: &LogicalPlan| {
                !matches!(node, LogicalPlan::Aggregate(_)) && node.expressions().iter().all(is_row_wise)
            };
            let carried = carry(rows, Purpose::Panes, &mut carry::stored).ok();
            carried.filter(|_| !rows.exists(|node| Ok(!is_row_by_row(node))).unwrap_or(true)).ok_or_else(|| {
                plan_datafusion_err!(
                    "has a gap, and before its GROUP BY more than filters, expressions of the row and joins with tables; \
                     move that to another step"
                )
            })
        };
        let plan = Box::new(ChangingPlan::of_sessions(step, &stored.result, gap, &with_panes)?);
        let work = Work::InOrder { plan, gap: Some(gap) };
        Self { step: step.to_owned(), clock: Some(clock), input, stored, work }.admit(step, Millis::ONE)
    }

    pub fn zoned(step: &str, stored: WindowPlan, frame: ZonedFrame, clock: Clock, input: Pace) -> Result<Self> {
        let pane_length = stored.frame.pane_length();
        Self { step: step.to_owned(), clock: Some(clock), input, stored, work: Work::Zoned(frame) }
            .admit(step, pane_length)
    }

    pub fn keyed(
        step: &str,
        plan: LogicalPlan,
        (settings, schema): (&KeyedState, &SchemaRef),
        clock: Clock,
        input: Pace,
    ) -> Result<Self> {
        let stored = WindowPlan::of_rows(step, plan, Frame { length: Millis::ONE, slide: Millis::ONE }, &settings.key)?;
        let mut plan = Box::new(KeyedPlan::new(stored.result.clone(), settings, schema)?);
        let timeout = settings.timeout.map(Millis::from);
        let several = timeout.filter(|_| settings.scope == Scope::BatchKeys);
        let several = several.and_then(|timeout| sessions::plan(&plan, timeout).ok()).map(Box::new);
        if let Some(keys) = plan.keys.take() {
            let span = [min(column(PANE)).alias(FIRST_PANE), max(column(PANE)).alias(LAST_PANE)];
            let keys = LogicalPlanBuilder::from(carry(&keys, Purpose::Panes, &mut carry::stored)?);
            let key = settings.key.iter().filter(|name| schema.index_of(name).is_ok()).map(|name| column(name));
            plan.keys = Some(keys.aggregate(key, span)?.build()?);
        }
        let work = Work::Keyed { plan, timeout, several };
        Self { step: step.to_owned(), clock: Some(clock), input, stored, work }.admit(step, Millis::ONE)
    }

    fn admit(mut self, step: &str, pane_length: Millis) -> Result<Self> {
        let Some(Clock { column, has_dead_letter, .. }) = &self.clock else { return Ok(self) };
        let step = step.to_owned();
        let column = column.clone();
        let mut reported = HashSet::new();
        let spec = AdmitSpec { step, column, pane_length, keeps_columns: *has_dead_letter, ..AdmitSpec::default() };
        for store in &mut self.stored.stores {
            store.absorb = carry(&store.absorb, Purpose::Panes, &mut |scan, table| {
                let takes_late_rows = table.schema.index_of(VERSION).is_ok();
                AdmitSpec { reports: reported.insert(table.id), takes_late_rows, ..spec.clone() }
                    .above(LogicalPlan::TableScan(scan.clone()))
            })?;
        }
        Ok(self)
    }

    /// Whether the step runs in rounds of its own, and not with its input.
    pub fn waits(&self) -> bool {
        !matches!(self.work, Work::Matches { .. } | Work::Updates(_))
    }
}

impl StepPlan for EventPlan {
    fn role(&self) -> Role {
        match &self.work {
            Work::Keyed { .. } => Role::Step("state"),
            Work::InOrder { plan, .. } | Work::Updates(plan) => plan.role(),
            Work::Windows { .. } | Work::Matches { .. } | Work::OuterMatches | Work::Zoned(_) => Role::Step("window"),
        }
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        self.stored.plans()
    }

    fn explain(&self, when: &str) -> String {
        let Frame { length, slide } = self.stored.frame;
        let what = match &self.work {
            Work::Windows { .. } => format!("a window of {} for every {}", length, slide),
            Work::Updates(_) => format!("a changing stream of windows of {length} for every {slide}"),
            Work::Matches { lookups } if lookups.is_empty() => {
                format!("new matches within {length}, among all kept rows")
            }
            Work::Matches { .. } => format!("new matches within {length}, by key"),
            Work::OuterMatches => format!("each row's matches within {length}, once that has passed"),
            Work::Zoned(frame) => frame.describe(),
            Work::InOrder { gap: None, .. } => "each row once".to_owned(),
            Work::InOrder { .. } => "sessions".to_owned(),
            Work::Keyed { plan, .. } => plan.describe(),
        };
        let clock = match &self.clock {
            Some(clock) => format!(" in `{}`, up to {} late", clock.column, clock.lateness),
            None => String::new(),
        };
        let kept = match &self.work {
            Work::Updates(plan) => format!("open windows{}", plan.explain_state()),
            Work::InOrder { plan, .. } => self.stored.describe() + &plan.explain_state(),
            _ => self.stored.describe(),
        };
        format!("{what}{clock}, {when}; keeps {kept}")
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        let compiler = &mut compilation.compiler;
        let stores = PaneStore::compile_all(stream.owner(), &self.stored, compiler)?;
        let reruns = compiler.policy.sets_aside && needs_rerun(&self.stored.result);
        let one = |compiler: &mut Compiler<'_>| {
            compiler.compile_kept(stream.owner(), &self.stored.result, reruns).map(Box::new)
        };
        let operator = match &self.work {
            Work::Windows { several } => {
                let one = one(compiler)?;
                let several = match several {
                    Some(several) if compilation.may_mix_windows => {
                        Some(Box::new(compiler.compile_kept(stream.owner(), several, reruns)?))
                    }
                    _ => None,
                };
                Operator::Windows { one, several }
            }
            Work::Matches { lookups } => Operator::Matches { lookups: lookups.clone() },
            Work::Zoned(frame) => Operator::Zoned { one: one(compiler)?, frame: frame.clone() },
            Work::InOrder { plan, gap } => {
                Operator::InOrder { operators: Box::new(Operators::compile(stream, plan, compiler)?), gap: *gap }
            }
            Work::Updates(plan) => Operator::Updates(Box::new(Operators::compile(stream, plan, compiler)?)),
            Work::OuterMatches => Operator::OuterMatches(one(compiler)?),
            Work::Keyed { plan, timeout, several } => {
                let mut update = Box::new(KeyedUpdate::compile(stream, plan, compiler)?);
                if let Some(several) = several.as_ref().filter(|_| compilation.may_mix_windows) {
                    update.sessions =
                        Some(KeyedQueries::compile(stream, Some(&several.keys), &several.result, compiler)?);
                }
                Operator::Keyed { update, timeout: *timeout }
            }
        };
        let interval = compilation.spec.batch_interval.into();
        let sources = compilation.spec.sources.iter();
        let idleness = sources.map(|source| (source.name.clone(), Idleness::new(source.idle_timeout, interval)));
        compilation.stages.push(Box::new(EventStage {
            step: self.step.clone(),
            clock: self.clock.clone(),
            input: self.input.clone(),
            idleness: idleness.collect(),
            stores,
            operator,
            stored: StoredRows { frame: self.stored.frame, files: self.blank_files(), caches: HashMap::new() },
            watermark: None,
        }));
        if let Work::Matches { .. } = self.work { compilation.define(stream, &self.stored.result) } else { Ok(()) }
    }

    fn lineage(&self) -> Lineage<'_> {
        match (&self.work, &self.clock) {
            (Work::Updates(_), _) => Lineage::None,
            (_, Some(_)) => Lineage::Watermark(&self.step),
            (_, None) => Lineage::Opaque,
        }
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn changing(&self) -> Option<&ChangingPlan> {
        if let Work::Updates(plan) = &self.work { Some(plan) } else { None }
    }

    fn needs_every_change(&self) -> bool {
        self.changing().is_some() || matches!(&self.work, Work::InOrder { plan, .. } if plan.reads_versions())
    }

    fn clock(&self) -> Option<&Clock> {
        self.clock.as_ref()
    }

    fn operators(&self) -> Option<Vec<changes::Operator>> {
        if let Work::InOrder { plan, .. } | Work::Updates(plan) = &self.work { plan.operators() } else { None }
    }

    fn lookups(&self) -> &[Lookup] {
        if let Work::Matches { lookups } = &self.work { lookups } else { &[] }
    }

    fn storage(&self) -> Option<&dyn Storage> {
        Some(self)
    }
}
