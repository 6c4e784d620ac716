//! The part of the graph that runs by event time: which steps may meet, and their plans.

use std::collections::HashMap;

use datafusion::{
    arrow::datatypes::SchemaRef,
    logical_expr::{Expr, LogicalPlan},
};
use weir_connectors::sink_kind;
use weir_crds::{JobSpec, Sink, Step, StepWork, Window};
use weir_protocol::{Millis, Result};

use super::{
    graph::{Graph, StepFault, slide_or_interval},
    lineage,
};
use crate::{
    exec::{Frame, Pace, describe},
    steps::{Clock, EventPlan, Stream, TimeOrigin},
    time::TimeSampler,
    zoned::{ZONED_PANE, ZonedFrame},
};

/// Every one of them is listed, and runs.
const MOST_WINDOWS_OF_A_ROW: i64 = 1_000_000;

pub(super) fn zoned_frame(window: &Window) -> Result<Option<ZonedFrame>, StepFault> {
    let [length, slide] = [window.length, window.slide.unwrap_or(window.length)].map(Millis::from);
    let frame = window.time_zone.as_ref().map(|zone| ZonedFrame::new(zone, length, slide));
    frame.transpose().map_err(|error| StepFault::new("window.timeZone", error.to_string()))
}

/// DataFusion takes a bare number for months, and a plan no longer shows that it was one.
fn check_ranges(step: &Step, spec: &JobSpec) -> Result<(), StepFault> {
    let StepWork::Sql(sql) = &step.work else { return Ok(()) };
    let mut words = super::changing::words(sql, spec);
    words.retain(|word| word != "between");
    if words.windows(3).any(|three| three[0] == "range" && three[1].parse::<f64>().is_ok() && three[2] == "preceding") {
        return Err(StepFault::new(
            "sql",
            "has a RANGE of time without a unit; order by the time itself, with no cast, and write RANGE INTERVAL '60 seconds' PRECEDING",
        ));
    }
    Ok(())
}

impl Graph {
    /// Whether a step takes its watermark from the source.
    pub fn watches(&self, source: &str) -> bool {
        self.streams.iter().filter_map(|stream| stream.plan.clock()).any(|clock| clock.sources().contains(source))
    }

    /// By source: what reads the event time of each step that takes its watermark from it.
    pub fn time_samplers(&self) -> Result<HashMap<String, Vec<TimeSampler>>> {
        let mut samplers: HashMap<String, Vec<TimeSampler>> = HashMap::new();
        for stream in &self.streams {
            for origin in stream.plan.clock().iter().flat_map(|clock| &clock.origins) {
                let TimeOrigin::Source { source, time } = origin else { continue };
                let Some(rows) = self.stream(source) else { continue };
                let sampler = TimeSampler::new(&stream.name, Expr::clone(time), &rows.schema)?;
                samplers.entry(source.clone()).or_default().push(sampler);
            }
        }
        Ok(samplers)
    }

    /// The step in whose rounds all that the plan reads runs, if there is one.
    pub(super) fn common_watermark(&self, plan: &LogicalPlan, step: &Step) -> Result<Option<String>, StepFault> {
        let inputs = self.inputs(plan);
        let Some((timed, leader)) = inputs.iter().find_map(|input| Some((&input.name, input.pace.follows()?))) else {
            return Ok(None);
        };
        if let Some(other) = inputs.iter().find(|input| input.pace.follows() != Some(leader)) {
            let message = format!(
                "reads `{timed}`, which runs by the watermark of `{leader}`, and `{}`, which does not; read both of their \
                 inputs in one step with eventTime",
                other.name
            );
            return Err(StepFault::new("sql", message));
        }
        let has_timeout = step.state.as_ref().is_some_and(|state| state.timeout.is_some());
        if step.event_time().is_none() && (step.window.is_some() || has_timeout) {
            let message =
                format!("counts batch time, and reads `{timed}`, which runs by event time; set eventTime here too");
            return Err(StepFault::new(if has_timeout { "state" } else { "window" }, message));
        }
        Ok(Some(leader.to_owned()))
    }

    /// For a step with `eventTime` or `emit: New`, whose result has `schema`.
    pub(super) fn plan_event(
        &self,
        plan: LogicalPlan,
        step: &Step,
        schema: &SchemaRef,
        input: Pace,
        spec: &JobSpec,
    ) -> Result<EventPlan, StepFault> {
        let field = match step {
            Step { window: Some(_), .. } => "window.eventTime",
            Step { state: Some(_), .. } => "state.eventTime",
            _ => "continuous.eventTime",
        };
        let input_slide = input.slide();
        let clock = step.event_time().map(|(column, lateness)| {
            let inputs = self.inputs(&plan);
            if inputs.is_empty() || input_slide.is_some() {
                let cause = if inputs.is_empty() { "no stream" } else { "a window by batch time" };
                return Err(StepFault::new(
                    field,
                    format!("the step reads {cause}; read a source, or a step with eventTime"),
                ));
            }
            let origins =
                lineage::origins(self, &inputs, column).map_err(|error| StepFault::new(field, describe(&error)))?;
            let column = column.to_owned();
            let has_dead_letter = spec.dead_letter.is_some();
            Ok(Clock { column, lateness: lateness.into(), origins, has_dead_letter })
        });
        let planned = match (&step.window, &step.state, clock.transpose()?) {
            (Some(window), _, clock) if step.emits_new() => {
                let every = slide_or_interval(input_slide, spec);
                if window.slide.is_some_and(|slide| slide != every) {
                    return Err(StepFault::new(
                        "window.slide",
                        format!("with emit: New the step runs every {every}; remove this"),
                    ));
                }
                let frame = match clock {
                    Some(_) => Frame { length: window.length.into(), slide: Millis::ONE },
                    None => self.frame(&plan, window, input_slide, spec)?,
                };
                EventPlan::matches(&step.name, plan, frame, clock, input)
            }
            (Some(Window { gap: Some(gap), .. }), _, Some(clock)) => {
                super::changing::check_precision(spec)?;
                EventPlan::sessions(&step.name, plan, (*gap).into(), clock, input)
            }
            (Some(window), _, Some(clock)) => {
                let [length, slide] = [window.length, window.slide.unwrap_or(window.length)].map(Millis::from);
                if length.min(slide) == Millis::ZERO {
                    return Err(StepFault::ReportedElsewhere);
                }
                if length / slide > MOST_WINDOWS_OF_A_ROW {
                    let message = "puts each row in over a million windows; lengthen it, or shorten the window";
                    return Err(StepFault::new("window.slide", message));
                }
                if let Some(zoned) = zoned_frame(window)? {
                    let stored = self.split(&step.name, plan, Frame { length: ZONED_PANE, slide: ZONED_PANE })?;
                    return Ok(EventPlan::zoned(&step.name, stored, zoned, clock, input)?);
                }
                let stored = self.split(&step.name, plan, Frame { length, slide })?;
                match &step.work {
                    StepWork::Sql(sql) if step.emits_updates() => {
                        super::changing::check_precision(spec)?;
                        EventPlan::updates(
                            &step.name,
                            stored,
                            &super::changing::words(sql, spec).join(" "),
                            clock,
                            input,
                        )
                    }
                    _ => EventPlan::windows(&step.name, stored, clock, input),
                }
            }
            (_, Some(settings), Some(clock)) => EventPlan::keyed(&step.name, plan, (settings, schema), clock, input),
            (_, _, Some(clock)) if let Some(settings) = &step.continuous => {
                super::changing::check_precision(spec)?;
                check_ranges(step, spec)?;
                EventPlan::over(&step.name, plan, settings, clock, input)
            }
            _ => return Err(StepFault::ReportedElsewhere),
        };
        Ok(planned?)
    }

    /// Whether all that follows a step would give the same rows for several of its windows at once as for each in turn.
    /// Rows of one round have no order, so a sink that keeps a key's latest row needs a round for each window.
    pub(super) fn may_mix_windows(&self, step: &str, sinks: &[Sink]) -> bool {
        let needs_order =
            |stream: &Stream| sinks.iter().any(|sink| sink.from == stream.name && !sink_kind(sink).key().is_empty());
        let mut followers = self.streams.iter().filter(|stream| stream.pace.follows() == Some(step));
        followers.all(|stream| stream.plan.may_mix_windows() && !needs_order(stream))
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
