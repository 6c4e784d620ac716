//! The part of the graph whose rows come and go: which steps may read it, and their plans.

use datafusion::{
    logical_expr::LogicalPlan,
    sql::sqlparser::{
        dialect::GenericDialect,
        tokenizer::{Token, Tokenizer},
    },
};
use weir_checkpoint::commit::States;
use weir_crds::{JobSpec, Step, StepWork};
use weir_protocol::{Result, refused};

use super::{
    graph::{Graph, StepFault},
    planner,
};
use crate::{
    sql::Precision,
    steps::{ChangingPlan, DiffsPlan, Stream},
};

/// A query's words, without its layout and its comments. Commits store a digest of these.
pub(super) fn words(sql: &str) -> Vec<String> {
    let tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    tokens
        .iter()
        .filter(|token| !matches!(token, Token::Whitespace(_) | Token::SemiColon))
        .map(Token::to_string)
        .collect()
}

/// Why a kind of step that takes plain rows cannot read this stream.
pub(super) fn needs_plain_rows(field: &'static str, stream: &Stream) -> StepFault {
    let message = format!(
        "takes plain rows, and `{}` is a changing stream; read `{}`, or use a `continuous` step",
        stream.name,
        DiffsPlan::name(&stream.name)
    );
    StepFault::new(field, message)
}

impl Graph {
    /// `None` for a step that neither is `continuous` nor reads a changing stream.
    pub(super) fn plan_changing(
        &self,
        query: &LogicalPlan,
        sql: &str,
        step: &Step,
        spec: &JobSpec,
    ) -> Result<Option<ChangingPlan>, StepFault> {
        let inputs = self.inputs(query);
        let changing = inputs.iter().find(|input| input.plan.changing().is_some());
        match changing {
            None if step.continuous.is_none() => return Ok(None),
            Some(input) if step.window.is_some() => return Err(needs_plain_rows("window", input)),
            Some(input) if step.state.is_some() => return Err(needs_plain_rows("state", input)),
            _ => {}
        }
        if let Some([one, other]) = inputs.windows(2).find(|pair| pair[0].pace != pair[1].pace) {
            let message = format!(
                "reads `{}` and `{}`, which run at different times; give both the same window",
                one.name, other.name
            );
            return Err(StepFault::new("sql", message));
        }
        if planner::precision(spec) == Precision::Nanoseconds {
            return Err(StepFault::new(
                "sql",
                "keeps times in microseconds, and the job has TIMESTAMP(9); remove that",
            ));
        }
        let input = |name: &str| self.stream(name)?.plan.changing();
        Ok(Some(ChangingPlan::of_step(
            &step.name,
            query.clone(),
            &words(sql).join(" "),
            step.continuous.as_ref(),
            &input,
        )?))
    }

    /// For a stream that has stored nothing. A changing input gives only its later changes, which make no whole answer.
    pub fn check_start(&self, stream: &Stream, stored: &States) -> Result<()> {
        let mut upstream = Vec::from_iter(stream.plan.changing().filter(|plan| plan.keeps_state()).map(|_| stream));
        while let Some(next) = upstream.pop() {
            if stored.contains_key(&next.name) {
                return Err(refused!(
                    "it is new, and would miss the rows that `{}` has given so far; undo the edit, or start over with reset: \
                     {{id: NEW, startFrom: Earliest, state: Drop}}",
                    next.name
                ));
            }
            let inputs = next.plan.reads().into_iter().filter_map(|name| self.stream(&name));
            upstream.extend(inputs.filter(|input| input.plan.changing().is_some()));
        }
        Ok(())
    }
}

/// `NAME_changes`, if the stream is changing and the job names that.
pub(super) fn diffs_stream(stream: &Stream, spec: &JobSpec) -> Option<Stream> {
    stream.plan.changing()?;
    let name = DiffsPlan::name(&stream.name);
    let mut readers = spec.steps.iter().map(|step| match &step.work {
        StepWork::Sql(sql) => sql,
        StepWork::Exec(exec) => &exec.from,
    });
    (readers.any(|text| text.contains(&name)) || spec.sinks.iter().any(|sink| sink.from == name)).then(|| Stream {
        name,
        path: stream.path.clone(),
        schema: DiffsPlan::schema(&stream.schema),
        pace: stream.pace.clone(),
        plan: Box::new(DiffsPlan { of: stream.name.clone() }),
    })
}
