//! Streams whose rows come and go: sources with `changes`, `continuous` steps, and the steps that filter and map those.
//!
//! Such a stream's rows have a weight. Its query is cut at each node that needs state. Between the cuts lie plain queries
//! over a round's changes, and at each cut an [`Operator`] runs on the owners of its keys.
//!
//! ```text
//! SELECT k, avg(v) FROM a WHERE v > 0 GROUP BY k
//!
//! k, v, v, 1 FROM a WHERE v > 0  ─▶  Group: sum, count  ─▶  k, sum / count, weight
//! ```
//!
//! After every batch, the changes so far add up to the plain query over all input so far.

mod aggregate;
mod as_of;
mod join;
mod keys;
mod lower;
mod present;
mod recompute;
mod sessions;
mod sinks;
mod stage;
mod trailing;

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::{DataType, Field, Schema, SchemaRef},
    common::{Result as PlanResult, plan_err},
    logical_expr::LogicalPlan,
};
use weir_checkpoint::commit::{ChangeFiles, StepState};
use weir_crds::{ChangeFormat, Continuous, Faults, Source, Span};
use weir_formats::{
    changes::{DELETED, DELETED_AT},
    types::sql_type,
};
use weir_protocol::{Millis, Result, hash::digest, refused};

pub(super) use self::stage::{Ages, Operators};
pub use self::{
    as_of::{VERSION, has_as_of, with_versions},
    sinks::DiffsPlan,
};
use self::{
    keys::Key,
    lower::{Feed, Lowering, Planned, Reach},
};
use super::{Compilation, Lineage, Role, StepPlan, Storage, Stream};
use crate::{
    exec::guard::ROW_ID,
    sql::{StreamTable, project},
    state::{
        changes::{Kind, Operator},
        panes::{column, columns},
    },
};

/// The way out of an edit that a changing stream cannot follow.
pub const START_OVER: &str =
    "start over with reset: {id: NEW, startFrom: Earliest, state: Drop}, and empty what its sinks have written";

/// Finds the plan of a stream, if that is changing.
type Input<'a> = &'a dyn Fn(&str) -> Option<&'a ChangingPlan>;

#[derive(Debug)]
pub struct ChangingPlan {
    role: Role,
    operators: Vec<Planned>,
    /// Gives a round's net changes.
    result: LogicalPlan,
    /// No two of its rows agree in all columns of any of these.
    keys: Vec<Key>,
    only_grows: bool,
    retention: Option<Span>,
    /// See [`ChangeFiles`].
    meaning: String,
    /// Set if it is a source, or maps one, in a job that has `FOR SYSTEM_TIME AS OF`. It gives each version of a row in a
    /// round, with [`DELETED_AT`], [`DELETED`] and [`VERSION`].
    versions: Option<LogicalPlan>,
    /// The query of a step that has such versions.
    mapping: Option<LogicalPlan>,
}

impl ChangingPlan {
    /// `words` are the query's, without its layout. A step that is not `continuous` may only filter and map.
    pub fn of_step<'a>(
        step: &'a str,
        query: LogicalPlan,
        words: &str,
        continuous: Option<&'a Continuous>,
        input: Input<'a>,
    ) -> PlanResult<Self> {
        let inputs = StreamTable::names_in(&query);
        let meanings = inputs.iter().filter_map(|name| input(name)).map(|input| input.meaning.as_str());
        let meaning = digest(&meanings.chain([words]).collect::<Vec<_>>().join("\n"));
        let reach = continuous
            .map_or(Reach::Batch, |settings| settings.event_time.as_deref().map_or(Reach::All, Reach::InOrder));
        let mut lowering = Lowering::new(step, reach, input);
        let names = query.schema().fields().iter().map(|field| field.name().clone()).collect();
        let versions = Self::mapped_versions(&query, input);
        let mapping = versions.is_some().then(|| query.clone());
        let changes = lowering.lower_all(&crate::sql::in_joins(query)?, names)?;
        Ok(Self {
            role: Role::Step(if continuous.is_some() { "continuous" } else { "sql" }),
            operators: lowering.operators,
            result: changes.plan,
            keys: changes.keys,
            only_grows: changes.only_grows,
            retention: continuous.and_then(|continuous| continuous.retention),
            meaning,
            versions,
            mapping,
        })
    }

    pub fn of_source(source: &Source, schema: &SchemaRef, gives_versions: bool) -> PlanResult<Self> {
        let marks = [(DELETED_AT, DataType::Int64), (DELETED, DataType::Boolean), (ROW_ID, DataType::Int64)];
        let marks = marks.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
        let fields = schema.fields().iter().cloned().chain(marks);
        let records = StreamTable::new(&source.name, Arc::new(Schema::new(fields.collect::<Vec<_>>()))).plan()?;
        let mut others = columns(&records);
        others.pop();
        let key = source.key.iter().map(|name| column(name)).collect();
        let feed = Feed { rows: records, key, others, weight: column(ROW_ID) };

        let mut lowering = Lowering::new(&source.name, Reach::All, &|_| None);
        let kind = Kind::Upsert { has_placeholders: source.changes == Some(ChangeFormat::Debezium) };
        let mut outputs = vec![schema.fields().iter().map(|field| field.data_type().clone()).collect()];
        if gives_versions {
            outputs.push(lower::types_of(&feed.others, feed.rows.schema())?);
        }
        let mut outputs = lowering.add(kind, "the last row of each key".to_owned(), vec![feed], outputs)?;
        let rows = outputs.remove(0);
        let names = || schema.fields().iter().map(|field| field.name().as_str());
        let versions = outputs.pop().map(|versions| {
            let named = columns(&versions).into_iter().zip(names().chain([DELETED_AT, DELETED, VERSION]));
            project(versions, named.map(|(value, name)| value.alias(name)).collect())
        });
        lowering.operators[0].layout = std::iter::once(format!("upsert by {:?}", source.key))
            .chain(schema.fields().iter().map(|field| format!("{} {}", field.name(), sql_type(field.data_type()))))
            .collect();
        Ok(Self {
            role: Role::Source,
            operators: lowering.operators,
            result: lower::named(rows, names().map(str::to_owned).collect())?,
            keys: vec![source.key.iter().filter_map(|name| schema.index_of(name).ok()).collect()],
            only_grows: false,
            retention: None,
            meaning: String::new(),
            versions: versions.transpose()?,
            mapping: None,
        })
    }

    /// For a step with `continuous.eventTime`, which gets its rows in order. The result has no weights.
    pub fn in_order(step: &str, query: LogicalPlan, settings: &Continuous) -> PlanResult<Self> {
        let mut plan = Self::of_step(step, query, "", Some(settings), &|_| None)?;
        let outlasts = |planned: &Planned, retention: Span| matches!(planned.operator.kind, Kind::Trailing { trail: Some(trail) } if trail.micros / 1_000 > retention.as_millis());
        if settings.retention.is_some_and(|retention| plan.operators.iter().any(|planned| outlasts(planned, retention)))
        {
            return plan_err!(
                "has a frame that is longer than continuous.retention, and would lack rows; lengthen that"
            );
        }
        let mut own = columns(&plan.result);
        own.pop();
        plan.result = project(plan.result, own)?;
        Ok(plan)
    }

    /// For a step with `window.gap`. The result has no weights.
    pub fn of_sessions(
        step: &str,
        query: &LogicalPlan,
        gap: Millis,
        with_panes: sessions::WithPanes<'_>,
    ) -> PlanResult<Self> {
        let mut lowering = Lowering::new(step, Reach::All, &|_| None);
        let sessions = lowering.sessions(query, gap, with_panes)?;
        lowering.operators.iter_mut().for_each(|planned| planned.is_bounded = true);
        Ok(Self {
            role: Role::Step("window"),
            operators: lowering.operators,
            result: project(sessions, columns(query))?,
            keys: Vec::new(),
            only_grows: true,
            retention: None,
            meaning: String::new(),
            versions: None,
            mapping: None,
        })
    }

    /// For a step with `emit: Updates`, whose `query` keeps its windows apart.
    pub fn of_windows(step: &str, query: LogicalPlan, words: &str) -> PlanResult<Self> {
        let mut plan = Self::of_step(step, query, words, Some(&Continuous::default()), &|_| None)?;
        plan.operators.iter_mut().for_each(|planned| planned.is_bounded = true);
        Ok(Self { role: Role::Step("window"), ..plan })
    }

    /// A digest of its query, and of those of the changing streams that it reads.
    pub fn meaning(&self) -> &str {
        &self.meaning
    }

    /// What each operator keeps, in words.
    pub fn kept(&self) -> Vec<&str> {
        self.operators.iter().map(|planned| planned.keeps.as_str()).collect()
    }

    /// The kinds of its operators, and the types that they store.
    pub fn layout(&self) -> String {
        self.blank_files().operators.concat().join(", ")
    }

    /// A line for each operator.
    pub fn explain_state(&self) -> String {
        let kept = self.operators.iter().map(|planned| {
            let bound = match self.retention {
                _ if planned.is_bounded => "bounded".to_owned(),
                Some(retention) => format!("until {retention} after its last change"),
                None => "without bound".to_owned(),
            };
            format!("\n  keeps {}: {bound}", planned.keeps)
        });
        kept.collect()
    }

    /// Whether a row can be taken from a total that no longer has it.
    pub fn may_forget_what_goes(&self) -> bool {
        let retracts = |planned: &Planned| matches!(planned.operator.kind, Kind::Group { retracts: true, .. });
        self.retention.is_some() && self.operators.iter().any(retracts)
    }

    /// Whether it has a join `FOR SYSTEM_TIME AS OF`.
    pub fn reads_versions(&self) -> bool {
        self.operators.iter().any(|planned| matches!(planned.operator.kind, Kind::AsOf))
    }

    /// What it keeps that grows for as long as its input brings new rows or keys.
    pub fn unbounded(&self) -> Vec<&str> {
        let unbounded = self.operators.iter().filter(|planned| !planned.is_bounded && self.retention.is_none());
        unbounded.map(|planned| planned.keeps.as_str()).collect()
    }

    fn blank_files(&self) -> ChangeFiles {
        let operators = self.operators.iter().map(|planned| planned.layout.clone()).collect();
        ChangeFiles { meaning: self.meaning.clone(), operators, keyed: Default::default() }
    }
}

impl StepPlan for ChangingPlan {
    fn role(&self) -> Role {
        self.role
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        self.operators.iter().flat_map(|planned| &planned.inputs).chain([&self.result]).collect()
    }

    fn reads(&self) -> Vec<String> {
        self.plans().into_iter().filter(|_| self.role != Role::Source).flat_map(StreamTable::names_in).collect()
    }

    fn explain(&self, when: &str) -> String {
        format!("a changing stream, {when}{}", self.explain_state())
    }

    fn compile(&self, stream: &Stream, compilation: &mut Compilation<'_>) -> Result<(), Faults> {
        let stage = stage::ChangingStage::compile(stream, self, &mut compilation.compiler)?;
        compilation.stages.push(Box::new(stage));
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        match (&self.mapping, &self.versions) {
            (Some(query), _) => Lineage::Query(query),
            (None, Some(_)) => Lineage::Records,
            (None, None) => Lineage::None,
        }
    }

    fn may_mix_windows(&self) -> bool {
        false
    }

    fn changing(&self) -> Option<&ChangingPlan> {
        Some(self)
    }

    fn needs_every_change(&self) -> bool {
        !self.operators.is_empty()
    }

    fn operators(&self) -> Option<Vec<Operator>> {
        Some(self.operators.iter().map(|planned| planned.operator.clone()).collect())
    }

    fn storage(&self) -> Option<&dyn Storage> {
        Some(self)
    }
}

impl Storage for ChangingPlan {
    fn keyed_by(&self) -> Option<&ChangingPlan> {
        Some(self)
    }

    fn blank(&self) -> StepState {
        StepState::Changes(self.blank_files())
    }

    /// Another query would take back rows that this one never gave. A source may gain columns at its end.
    fn adopt(&self, stored: StepState) -> Result<StepState> {
        let StepState::Changes(stored) = stored else { return Ok(stored) };
        let planned = self.blank_files();
        if stored.meaning != planned.meaning {
            return Err(refused!("its query, or that of a changing stream which it reads, is another"));
        }
        let fits = |(stored, planned): (&Vec<String>, &Vec<String>)| {
            stored == planned || self.role == Role::Source && planned.starts_with(stored)
        };
        if stored.operators.len() != planned.operators.len()
            || !stored.operators.iter().zip(&planned.operators).all(fits)
        {
            return Err(refused!(
                "it kept ({}), and would keep ({})",
                stored.operators.concat().join(", "),
                planned.operators.concat().join(", ")
            ));
        }
        Ok(StepState::Changes(ChangeFiles { keyed: stored.keyed, ..planned }))
    }
}
