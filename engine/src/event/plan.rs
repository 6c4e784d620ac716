//! The plans of a step with `eventTime` or `emit: New`.

use std::{
    cell::Cell,
    cmp::Ordering,
    collections::{BTreeSet, HashSet},
};

use datafusion::{
    arrow::datatypes::SchemaRef,
    common::{Result, plan_datafusion_err},
    functions_aggregate::expr_fn::{max, min},
    logical_expr::{LogicalPlan, LogicalPlanBuilder},
};
use weir_crds::KeyedState;
use weir_protocol::commit::{EventFiles, KeyedFiles, StepState};

use super::{
    admit::AdmitSpec,
    carry::{self, Purpose, carry},
    lineage::Origin,
};
use crate::{
    plan::{Pace, StreamTable, describe},
    state::{self, KeyedPlan},
    window::{Frame, PANE, WindowPlan, column},
};

/// A join reads a store's rows of this round, and its earlier ones, under its name with these endings.
pub const NEW: &str = " new";
pub(super) const OLD: &str = " old";

#[derive(Clone, Debug)]
pub struct Clock {
    pub column: String,
    pub lateness_ms: i64,
    pub origins: Vec<Origin>,
    pub has_dead_letter: bool,
}

impl Clock {
    /// Those whose partitions hold its watermark.
    pub fn sources(&self) -> BTreeSet<&str> {
        (self.origins.iter())
            .filter_map(|origin| if let Origin::Source { source, .. } = origin { Some(source.as_str()) } else { None })
            .collect()
    }
}

#[derive(Debug)]
pub struct EventPlan {
    /// `None` for matches by batch time.
    pub clock: Option<Clock>,
    pub input: Pace,
    /// Its stores' rows get their panes by the clock.
    pub stored: WindowPlan,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    /// The stored plan's result gives one window. This gives several at once, where the query allows.
    Windows {
        several: Option<Box<LogicalPlan>>,
    },
    /// The stored plan's result gives the round's matches.
    Matches,
    Keyed {
        plan: Box<KeyedPlan>,
        timeout_ms: Option<i64>,
    },
}

impl EventPlan {
    pub fn windows(step: &str, stored: WindowPlan, clock: Clock, input: Pace) -> Result<Self> {
        let purpose = Purpose::Windows { length_ms: stored.frame.length_ms };
        let several = carry(&stored.result, purpose, &mut carry::stored).ok().map(Box::new);
        let pane_ms = stored.frame.pane_ms();
        Self { clock: Some(clock), input, stored, work: Work::Windows { several } }.admit(step, pane_ms)
    }

    /// A match is new if any of its rows is. So it is found once: by the first of its streams that has a new row in it.
    pub fn matches(step: &str, plan: LogicalPlan, frame: Frame, clock: Option<Clock>, input: Pace) -> Result<Self> {
        let mut stored = WindowPlan::of_rows(step, plan, frame, &[])?;
        let near = carry(&stored.result, Purpose::Matches { length_ms: frame.length_ms }, &mut carry::stored);
        let near = near.map_err(|error| {
            plan_datafusion_err!(
                "has {}, and emit: New gives each row of inner joins once; move that to another step, or use `state`",
                describe(&error)
            )
        })?;
        let term = |new: usize| {
            let scans = Cell::new(0);
            StreamTable::redirect(near.clone(), |table| {
                let ending = match scans.get().cmp(&new) {
                    Ordering::Less => OLD,
                    Ordering::Equal => NEW,
                    Ordering::Greater => "",
                };
                scans.set(scans.get() + usize::from(!table.is_static));
                (!table.is_static).then(|| format!("{}{ending}", table.name))
            })
        };
        let streams = StreamTable::all_in(&near).iter().filter(|table| !table.is_static).count();
        let all = (1..streams).try_fold(LogicalPlanBuilder::from(term(0)?), |all, new| all.union(term(new)?))?;
        stored.result = all.build()?;
        Self { clock, input, stored, work: Work::Matches }.admit(step, 1)
    }

    pub fn keyed(
        step: &str,
        plan: LogicalPlan,
        (settings, schema): (&KeyedState, &SchemaRef),
        clock: Clock,
        input: Pace,
    ) -> Result<Self> {
        let stored = WindowPlan::of_rows(step, plan, Frame { length_ms: 1, slide_ms: 1 }, &settings.key)?;
        let mut plan = Box::new(KeyedPlan::new(step, stored.result.clone(), settings, schema)?);
        if let Some(keys) = plan.keys.take() {
            let span = [min(column(PANE)).alias(state::FIRST_PANE), max(column(PANE)).alias(state::LAST_PANE)];
            let keys = LogicalPlanBuilder::from(carry(&keys, Purpose::Panes, &mut carry::stored)?);
            let key = settings.key.iter().filter(|name| schema.index_of(name).is_ok()).map(|name| column(name));
            plan.keys = Some(keys.aggregate(key, span)?.build()?);
        }
        let work = Work::Keyed { plan, timeout_ms: settings.timeout.map(|timeout| timeout.as_millis()) };
        Self { clock: Some(clock), input, stored, work }.admit(step, 1)
    }

    fn admit(mut self, step: &str, pane_ms: i64) -> Result<Self> {
        let Some(Clock { column, has_dead_letter, .. }) = &self.clock else { return Ok(self) };
        let (step, column, mut reported) = (step.to_owned(), column.clone(), HashSet::new());
        let spec = AdmitSpec { step, column, pane_ms, keeps_columns: *has_dead_letter, ..AdmitSpec::default() };
        for store in &mut self.stored.stores {
            store.absorb = carry(&store.absorb, Purpose::Panes, &mut |scan, table| {
                AdmitSpec { reports: reported.insert(table.name), ..spec.clone() }
                    .above(LogicalPlan::TableScan(scan.clone()))
            })?;
        }
        Ok(self)
    }

    /// Whether the step runs in rounds of its own, and not with its input.
    pub fn waits(&self) -> bool {
        !matches!(self.work, Work::Matches)
    }

    /// Commits store these words.
    fn kind(&self) -> &'static str {
        match (&self.work, &self.clock) {
            (Work::Windows { .. }, _) => "a window by event time",
            (Work::Keyed { .. }, _) => "state by event time",
            (Work::Matches, Some(_)) => "matches by event time",
            (Work::Matches, None) => "matches by batch time",
        }
    }

    /// What it stores, without any rows.
    pub fn blank(&self) -> EventFiles {
        let keyed = match &self.work {
            Work::Keyed { plan, .. } => Some(KeyedFiles { shape: plan.shape.clone(), files: Vec::new() }),
            _ => None,
        };
        let (kind, stores) = (self.kind().to_owned(), self.stored.blank().stores);
        EventFiles { kind, slide_ms: self.slide_ms(), stores, keyed, ..EventFiles::default() }
    }

    /// Only windows have one.
    pub fn slide_ms(&self) -> Option<i64> {
        matches!(self.work, Work::Windows { .. }).then_some(self.stored.frame.slide_ms)
    }

    /// The error says what the edit has changed.
    pub fn adopt(&self, stored: &StepState) -> Result<StepState, String> {
        let changed = |had: &str| Err(format!("it had {had}, and has {} now", self.kind()));
        let mut files = match stored {
            StepState::Event(files) if files.kind == self.kind() => files.clone(),
            StepState::Event(files) => return changed(&files.kind),
            StepState::Window(_) => return changed("a window by batch time"),
            StepState::Keyed(_) => return changed("state by batch time"),
        };
        files.stores = self.stored.adopt_stores(&files.stores)?;
        // A new slide may have windows that end after the last one that ran, and yet before the watermark.
        if let Some(old_ms) = files.slide_ms.filter(|old_ms| Some(*old_ms) != self.slide_ms()) {
            files.watermark_ms = files.watermark_ms.map(|watermark_ms| watermark_ms - watermark_ms.rem_euclid(old_ms));
        }
        files.slide_ms = self.slide_ms();
        if let (Work::Keyed { plan, .. }, Some(keyed)) = (&self.work, &mut files.keyed) {
            *keyed = plan.adopt_files(keyed)?;
        }
        Ok(StepState::Event(files))
    }
}
