//! The tables that a step's state makes.

use std::{collections::BTreeSet, sync::Arc};

use datafusion::{
    arrow::{
        array::{AsArray, Int64Array, RecordBatch, UInt32Array},
        compute::{filter_record_batch, kernels::cmp::gt, take_record_batch},
        datatypes::{DataType, Field, FieldRef, Int64Type, Schema, SchemaRef, TimeUnit, TimestampMicrosecondType},
    },
    logical_expr::LogicalPlan,
};
use futures::TryStreamExt;
use weir_checkpoint::commit::{Commit, KeyedFiles, Manifest, StepState};
use weir_crds::{JobSpec, KeyedState};
use weir_formats::{BATCH_ROWS, types::with_columns};
use weir_protocol::{Result, Subject, Timestamp, envelope::Kind as FileKind, refused};
use weir_state::Store;

use super::{
    copy::{LocalCopy, STORE_MEMORY},
    spools::{Spool, Spools},
};
use crate::{
    exec::PANE,
    sql::{StreamId, StreamTable},
    state::{
        changes::{Kind, Operator, Output, Turn},
        keyed::KeyedStore,
    },
    steps::Stream,
};

/// The name of [`PANE`] for users, as a time.
const PANE_END: &str = "pane_end";

pub(super) struct Table<'a> {
    pub name: String,
    pub step: String,
    pub schema: SchemaRef,
    stream: &'a Stream,
    contents: Contents<'a>,
}

enum Contents<'a> {
    Keyed(&'a KeyedState),
    /// A query over what operators keep, whose last column is a weight.
    Present(Box<LogicalPlan>),
    /// The store of this name.
    Panes(String),
}

impl<'a> Table<'a> {
    /// The step's own name goes to its state by key, or else to its only store.
    pub fn all_of(stream: &'a Stream, spec: &'a JobSpec) -> Result<Vec<Self>> {
        let Some(storage) = stream.plan.storage() else { return Ok(Vec::new()) };
        let step = &stream.name;
        let table = |name: String, fields: &[FieldRef], contents| Self {
            name,
            step: step.clone(),
            schema: shown(fields),
            stream,
            contents,
        };
        let mut tables = Vec::new();
        if let Some(settings) =
            spec.steps.iter().find(|known| known.name == *step).and_then(|known| known.state.as_ref())
        {
            tables.push(table(step.clone(), stream.schema.fields(), Contents::Keyed(settings)));
        } else if let Some(plan) = storage.keyed_by().map(|plan| plan.present(step)).transpose()?.flatten() {
            let fields = plan.schema().fields().clone();
            tables.push(table(step.clone(), &fields[..fields.len() - 1], Contents::Present(Box::new(plan))));
        }
        let stores: Vec<_> = storage.panes().into_iter().flat_map(|panes| panes.schemas()).collect();
        let is_alone = tables.len() + stores.len() == 1;
        for (store, schema) in stores {
            let name = if is_alone { step.clone() } else { format!("{step}_{}", store.replace(' ', "_")) };
            tables.push(table(name, schema.fields(), Contents::Panes(store.to_owned())));
        }
        Ok(tables)
    }

    /// `None` if the step has stored nothing.
    pub fn state_in(&self, commit: &Commit) -> Result<Option<StepState>> {
        let adopted = commit.states.get(&self.step).map(|stored| self.stream.adopt(stored)).transpose();
        adopted.map_err(|_| {
            refused!("its state was stored by another version of the step; give the manifest that has written it")
                .about(Subject::Step(self.step.clone()))
        })
    }

    /// Has scans of the table read its rows.
    pub async fn fill(
        &self,
        state: Option<&StepState>,
        batch_time: Timestamp,
        copy: &LocalCopy,
        spools: &Arc<Spools>,
    ) -> Result<()> {
        if state.is_none() {
            tracing::warn!(
                "the checkpoint has no state of a step `{}`; it is new or renamed, or no sink needs it",
                self.step
            );
        }
        let mut spool = spools.begin(self.schema.clone())?;
        match (&self.contents, state, state.and_then(StepState::keyed)) {
            (Contents::Keyed(settings), _, Some(stored)) => self.read_keyed(settings, stored, copy, &mut spool).await?,
            (Contents::Present(plan), _, Some(stored)) => {
                self.read_operators(plan, &mut copy.open(&self.step, &stored.manifest).await?, copy, spools).await?;
                let mut rows = spools.run(plan).await?;
                while let Some(mut weighted) = rows.try_next().await? {
                    let weights = weighted.remove_column(weighted.num_columns() - 1);
                    let weights = weights.as_primitive::<Int64Type>().values().iter().zip(0..);
                    let mut copies = weights.flat_map(|(weight, row)| (0..*weight).map(move |_| row)).peekable();
                    while copies.peek().is_some() {
                        let some = UInt32Array::from_iter_values(copies.by_ref().take(BATCH_ROWS));
                        spool.add(&as_shown(&take_record_batch(&weighted, &some)?)?)?;
                    }
                }
            }
            (Contents::Panes(store), Some(state), _) => {
                let done = self.stream.plan.storage().and_then(|storage| storage.done_until(state, batch_time));
                let mut state = state.clone();
                let runs = state.stores_mut().and_then(|stores| stores.remove(store)).unwrap_or_default().runs;
                for file in runs.iter().flat_map(|run| &run.files) {
                    for rows in copy.checkpoint.read_rows(FileKind::Rows, file).await? {
                        spool.add(&as_shown(&after_pane(&rows, done.unwrap_or(Timestamp::MIN))?)?)?;
                    }
                }
            }
            _ => {}
        }
        spools.provide((&self.name).into(), spool)
    }

    async fn read_keyed(
        &self,
        settings: &KeyedState,
        stored: &KeyedFiles,
        copy: &LocalCopy,
        spool: &mut Spool,
    ) -> Result<()> {
        let mut values = stored.manifest.value_columns.clone();
        for name in self.schema.fields().iter().map(|field| field.name()) {
            if !values.contains(name) && !settings.key.contains(name) {
                values.push(name.clone());
            }
        }
        let mut store =
            KeyedStore::new(settings, &values, copy.open(&self.step, &stored.manifest).await?, STORE_MEMORY)?;
        if !stored.files.is_empty() {
            for old in &stored.files {
                for rows in copy.checkpoint.read_rows(FileKind::Rows, &old.file).await? {
                    store.import(&rows, old.groups).await?;
                }
            }
            store.end_import().await?;
        }
        store.all_rows(&mut |rows| spool.add(&rows)).await
    }

    /// Has the plan's scans read what the operators keep.
    async fn read_operators(
        &self,
        plan: &LogicalPlan,
        store: &mut Store,
        copy: &LocalCopy,
        spools: &Spools,
    ) -> Result<()> {
        let operators = self.stream.plan.operators().unwrap_or_default();
        for id in BTreeSet::from_iter(StreamTable::all_in(plan).into_iter().map(|table| table.id)) {
            let StreamId::Operator { number, .. } = id else { continue };
            let operator = &operators[number];
            let mut spool = spools.begin(operator.present_schema())?;
            let mut output = [Output::new(operator.present_schema(), |rows| spool.add(&rows))];
            if let Kind::Join { alone, nulls_match, .. } = operator.kind {
                if !nulls_match && alone.iter().any(|side| side.unmatched) {
                    tracing::warn!(
                        "step {}: a row whose join key is null is not stored, so the table lacks it",
                        self.step
                    );
                }
                join_again(operator, number as u8, store, copy, spools, &mut output).await?;
            } else {
                operator.present(store, number as u8, &mut output[0]).await?;
            }
            output.into_iter().try_for_each(|mut output| output.flush())?;
            spools.provide(id, spool)?;
        }
        Ok(())
    }
}

/// A join stores its two sides, and not its result.
async fn join_again(
    join: &Operator,
    number: u8,
    stored: &mut Store,
    copy: &LocalCopy,
    spools: &Spools,
    output: &mut [Output<'_>],
) -> Result<()> {
    let mut store = copy.open("a join", &Manifest::default()).await?;
    for side in [0, 1] {
        let mut spool = spools.begin(join.inputs[side].clone())?;
        let mut rows = Output::new(join.inputs[side].clone(), |rows| spool.add(&rows));
        Operator::side(stored, number, side as u8, &mut rows).await?;
        rows.flush()?;
        drop(rows);
        for rows in spool.into_rows()? {
            let mut inputs = [Vec::new(), Vec::new()];
            inputs[side].push(rows?);
            let mut turn = Turn {
                store: &mut store,
                number,
                batch: 0,
                time: Default::default(),
                owns_constant: true,
                unknown_deletes: 0,
                incomplete: Vec::new(),
            };
            join.run(&mut turn, &inputs, output).await?;
            store.spill().await?;
        }
    }
    Ok(())
}

fn after_pane(rows: &RecordBatch, pane: Timestamp) -> Result<RecordBatch> {
    let panes = rows.column(rows.schema_ref().index_of(PANE)?);
    Ok(filter_record_batch(rows, &gt(panes, &Int64Array::new_scalar(pane.0))?)?)
}

fn shown(fields: &[FieldRef]) -> SchemaRef {
    let field = |field: &FieldRef| match field.name().as_str() {
        PANE => Field::new(PANE_END, DataType::Timestamp(TimeUnit::Microsecond, None), true),
        name => Field::new(name, field.data_type().clone(), true),
    };
    Arc::new(Schema::new(Vec::from_iter(fields.iter().map(field))))
}

fn as_shown(rows: &RecordBatch) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    if let Ok(place) = rows.schema_ref().index_of(PANE) {
        let ends = columns[place].as_primitive::<Int64Type>();
        columns[place] = Arc::new(ends.unary::<_, TimestampMicrosecondType>(|millis| millis.saturating_mul(1_000)));
    }
    Ok(with_columns(&shown(rows.schema_ref().fields()), columns, rows.num_rows())?)
}
