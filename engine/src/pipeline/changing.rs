//! The part of the graph whose rows come and go: which steps may read it, and their plans.

use datafusion::{
    logical_expr::LogicalPlan,
    sql::sqlparser::{
        dialect::GenericDialect,
        keywords::Keyword,
        tokenizer::{Token, Tokenizer},
    },
};
use weir_checkpoint::commit::States;
use weir_crds::{Dialect, JobSpec, Step, StepWork};
use weir_protocol::{Result, refused};

use super::{
    graph::{Graph, StepFault},
    planner,
};
use crate::{
    exec::Pace,
    sql::Precision,
    steps::{ChangingPlan, DiffsPlan, START_OVER, Stream, WaitingName, has_as_of, with_versions},
};

/// A query's words, without its layout, comments and `AS`, and with keywords in lower case. Commits store a digest of
/// these.
pub(super) fn words(sql: &str, spec: &JobSpec) -> Vec<String> {
    let word = |token: Token| match token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(word) if word.keyword == Keyword::AS => None,
        Token::Word(word) if word.keyword != Keyword::NoKeyword => Some(word.value.to_lowercase()),
        _ => Some(token.to_string()),
    };
    if spec.dialect == Some(Dialect::Spark) {
        let tokens = weir_spark::tokenize(sql).unwrap_or_default().into_iter().map(|token| token.token);
        return tokens.filter_map(word).chain(["in Spark's dialect".to_owned()]).collect();
    }
    Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default().into_iter().filter_map(word).collect()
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

pub(super) fn check_precision(spec: &JobSpec) -> Result<(), StepFault> {
    if planner::precision(spec) == Precision::Nanoseconds {
        return Err(StepFault::new("sql", "keeps times in microseconds, and the job has TIMESTAMP(9); remove that"));
    }
    Ok(())
}

/// Whether sources with `changes` must give every version of their rows.
pub(super) fn asks_for_versions(spec: &JobSpec) -> bool {
    let asks = |step: &Step| matches!(&step.work, StepWork::Sql(sql) if words(sql, spec).iter().any(|word| word == "system_time"));
    spec.steps.iter().any(asks)
}

impl Graph {
    /// Adds a hidden stream for each changing one that the query joins `FOR SYSTEM_TIME AS OF`, and has it read those.
    pub(super) fn read_versions(
        &mut self,
        query: LogicalPlan,
        step: &Step,
        path: &str,
    ) -> Result<LogicalPlan, StepFault> {
        if !has_as_of(&query) {
            return Ok(query);
        }
        let Some(time) = step.continuous.as_ref().and_then(|settings| settings.event_time.as_deref()) else {
            return Err(StepFault::new(
                "sql",
                "has FOR SYSTEM_TIME AS OF; give the step continuous: {eventTime: COLUMN}",
            ));
        };
        let (query, versions) = with_versions(query, &step.name, time, &|name| self.stream(name)?.plan.changing())?;
        self.streams.extend(versions.into_iter().map(|plan| Stream {
            name: WaitingName { step: &step.name, stream: &plan.of }.to_string(),
            path: path.to_owned(),
            schema: planner::stream_schema(&plan.rows),
            pace: Pace::Batches(None),
            plan: Box::new(plan),
        }));
        Ok(query)
    }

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
            None if !step.gives_changes() || step.emits_updates() => return Ok(None),
            Some(input) if step.window.is_some() => return Err(needs_plain_rows("window", input)),
            Some(input) if step.state.is_some() => return Err(needs_plain_rows("state", input)),
            Some(input) if step.event_time().is_some() => return Err(needs_plain_rows("continuous.eventTime", input)),
            _ => {}
        }
        if let Some([one, other]) = inputs.windows(2).find(|pair| pair[0].pace != pair[1].pace) {
            let message = format!(
                "reads `{}` and `{}`, which run at different times; give both the same window",
                one.name, other.name
            );
            return Err(StepFault::new("sql", message));
        }
        check_precision(spec)?;
        let input = |name: &str| self.stream(name)?.plan.changing();
        Ok(Some(ChangingPlan::of_step(
            &step.name,
            query.clone(),
            &words(sql, spec).join(" "),
            step.continuous.as_ref(),
            &input,
        )?))
    }

    /// For a stream that has stored nothing. A changing input gives only its later changes, which make no whole answer.
    pub fn check_start(&self, stream: &Stream, stored: &States) -> Result<()> {
        let mut upstream =
            Vec::from_iter((stream.plan.needs_every_change() && stream.plan.storage().is_some()).then_some(stream));
        while let Some(next) = upstream.pop() {
            if stored.contains_key(&next.name) {
                return Err(refused!(
                    "it is new, and would miss the rows that `{}` has given so far; undo the edit, or {START_OVER}",
                    next.name
                ));
            }
            let inputs = next.plan.reads().into_iter().filter_map(|name| self.stream(&name));
            upstream.extend(inputs.filter(|input| {
                input.plan.changing().is_some()
                    || WaitingName::parse(&input.name).is_some() && input.plan.needs_every_change()
            }));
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
