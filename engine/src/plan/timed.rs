//! The part of the graph that runs by event time: which steps may meet, and their plans.

use datafusion::{arrow::datatypes::SchemaRef, logical_expr::LogicalPlan};
use weir_crds::{JobSpec, Span, Step};

use super::{
    describe,
    graph::{Graph, Node, Pace, Refusal, unplannable},
};
use crate::{
    event::{self, Clock, EventPlan},
    window::{Frame, varies_by_batch},
};

/// Every one of them is listed, and runs.
const MOST_WINDOWS_OF_A_ROW: i64 = 1_000_000;

impl Graph {
    /// Whether a step takes its watermark from the source.
    pub fn watches(&self, source: &str) -> bool {
        self.streams.iter().any(|stream| {
            matches!(&stream.node, Node::Event(plan) if plan.clock.iter().any(|clock| clock.sources().contains(source)))
        })
    }

    /// The step in whose rounds all that the plan reads runs, if there is one.
    pub(super) fn common_watermark(&self, plan: &LogicalPlan, step: &Step) -> Result<Option<String>, Refusal> {
        let inputs = self.inputs(plan);
        let Some((timed, leader)) = inputs.iter().find_map(|input| Some((&input.name, input.follows.as_ref()?))) else {
            return Ok(None);
        };
        if let Some(other) = inputs.iter().find(|input| input.follows.as_ref() != Some(leader)) {
            let message = format!(
                "reads `{timed}`, which runs by the watermark of `{leader}`, and `{}`, which does not; read both of their \
                 inputs in one step with eventTime",
                other.name
            );
            return Err(("sql", Some(message)));
        }
        let has_timeout = step.state.as_ref().is_some_and(|state| state.timeout.is_some());
        if step.event_time().is_none() && (step.window.is_some() || has_timeout) {
            let message =
                format!("counts batch time, and reads `{timed}`, which runs by event time; set eventTime here too");
            return Err((if has_timeout { "state" } else { "window" }, Some(message)));
        }
        Ok(Some(leader.clone()))
    }

    /// For a step with `eventTime` or `emit: New`, whose result has `schema`.
    pub(super) fn plan_event(
        &self,
        plan: LogicalPlan,
        step: &Step,
        schema: &SchemaRef,
        input: Pace,
        spec: &JobSpec,
    ) -> Result<EventPlan, Refusal> {
        let field = if step.window.is_some() { "window.eventTime" } else { "state.eventTime" };
        let slide_ms = if let Pace::Batches(slide_ms) = input { slide_ms } else { None };
        let clock = step.event_time().map(|(column, lateness)| {
            let inputs = self.inputs(&plan);
            if inputs.is_empty() || slide_ms.is_some() {
                let cause = if inputs.is_empty() { "no stream" } else { "a window by batch time" };
                return Err((field, Some(format!("the step reads {cause}; read a source, or a step with eventTime"))));
            }
            let origins = event::origins(self, &inputs, column).map_err(|error| (field, Some(describe(&error))))?;
            let (column, has_dead_letter) = (column.to_owned(), spec.dead_letter.is_some());
            Ok(Clock { column, lateness_ms: lateness.as_millis(), origins, has_dead_letter })
        });
        let planned = match (&step.window, &step.state, clock.transpose()?) {
            (Some(window), _, clock) if step.emits_new() => {
                let every = slide_ms.map_or(spec.batch_interval, |slide_ms| Span::millis(slide_ms as u64));
                if window.slide.is_some_and(|slide| slide != every) {
                    return Err((
                        "window.slide",
                        Some(format!("with emit: New the step runs every {every}; remove this")),
                    ));
                }
                let frame = match clock {
                    Some(_) => Frame { length_ms: window.length.as_millis(), slide_ms: 1 },
                    None => self.frame(&plan, window, slide_ms, spec)?,
                };
                EventPlan::matches(&step.name, plan, frame, clock, input)
            }
            (Some(window), _, Some(clock)) => {
                let [length_ms, slide_ms] =
                    [window.length, window.slide.unwrap_or(window.length)].map(|span| span.as_millis());
                if length_ms.min(slide_ms) == 0 {
                    return Err(("window", None));
                }
                if length_ms / slide_ms > MOST_WINDOWS_OF_A_ROW {
                    let message = "puts each row in over a million windows; lengthen it, or shorten the window";
                    return Err(("window.slide", Some(message.to_owned())));
                }
                EventPlan::windows(
                    &step.name,
                    self.split(&step.name, plan, Frame { length_ms, slide_ms })?,
                    clock,
                    input,
                )
            }
            (_, Some(settings), Some(clock)) => EventPlan::keyed(&step.name, plan, (settings, schema), clock, input),
            _ => return Err(("", None)),
        };
        planned.map_err(unplannable)
    }

    /// Whether all that follows a step would give the same rows for several of its windows at once as for each in turn.
    pub(super) fn may_mix_windows(&self, step: &str) -> bool {
        self.streams.iter().filter(|stream| stream.follows.as_deref() == Some(step)).all(|stream| match &stream.node {
            Node::Query(plan) => varies_by_batch(plan, &|_| true) == Some(true),
            Node::Keyed(_) => false,
            _ => true,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_sources_beneath_a_step_with_event_time_are_watched() {
        let names = ["timed", "plain"];
        let spec = json!({
            "sources": names.map(|name| json!({"name": name, "generator": {}})),
            "steps": [
                {"name": "even", "sql": "SELECT * FROM timed WHERE id % 2 = 0"},
                {"name": "a", "window": {"length": "1m", "eventTime": "time"}, "sql": "SELECT count(*) AS n FROM even"},
                {"name": "b", "window": {"length": "1m"}, "sql": "SELECT count(*) AS n FROM plain"},
            ],
            "sinks": [],
        });
        let spec = serde_json::from_value(spec).unwrap();
        let graph = crate::on_large_stack(|| Graph::of(&spec, &mut Default::default()));
        assert_eq!((graph.streams.len(), names.map(|name| graph.watches(name))), (5, [true, false]));
    }
}
