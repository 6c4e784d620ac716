//! What `weir explain` prints.

use weir_connectors::{Assumed, Prefetch, source_kind};
use weir_crds::{
    Faults, Intake, JobSpec, Sink, Source,
    memory::{Budgets, MOST_DECODERS},
};
use weir_formats::types::sql_columns;

use super::{Graph, Pipeline, Sinks, graph::slide_or_interval};
use crate::{
    exec::{Channels, Pace, on_large_stack},
    steps::Stream,
};

/// `spec` has passed its checks.
pub fn explain(spec: &JobSpec, assumed: Assumed) -> Result<String, Faults> {
    on_large_stack(|| {
        let pipeline = Pipeline::compile(spec, Sinks::Written, Channels::default())?;
        let streams = pipeline.graph.visible().map(|stream| {
            format!("{}: {}\n  {}", stream.name, stream.plan.explain(&when(stream, spec)), sql_columns(&stream.schema))
        });
        let plans = pipeline
            .queries
            .iter()
            .map(|query| format!("for {}:\n{}", query.stream, indent(&query.as_run().display_indent().to_string())));
        let sinks = spec.sinks.iter().map(|sink| format!("{}: {}", sink.name, guarantee(sink, spec, &pipeline.graph)));
        let sections: [(&str, Vec<String>); 4] = [
            ("Streams", streams.collect()),
            ("Plans, in the order in which they run", plans.collect()),
            ("Guarantees after a crash", sinks.collect()),
            ("Memory of a reader, at most", memory(spec, assumed)),
        ];
        Ok(sections.map(|(title, lines)| format!("{title}\n{}\n", indent(&lines.join("\n")))).join("\n"))
    })
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

fn when(stream: &Stream, spec: &JobSpec) -> String {
    match &stream.pace {
        Pace::Watermark(step) => format!("as the watermark of {step} moves"),
        Pace::Batches(slide) => format!("every {}", slide_or_interval(*slide, spec)),
    }
}

fn guarantee(sink: &Sink, spec: &JobSpec, graph: &Graph) -> String {
    let mut upstream = vec![sink.from.clone()];
    for stream in graph.streams.iter().rev() {
        if upstream.contains(&stream.name) {
            upstream.extend(stream.plan.reads());
        }
    }
    let weakest = |weak: &dyn Fn(&Source) -> bool| {
        spec.sources.iter().find(|source| upstream.contains(&source.name) && weak(source)).map(|source| &source.name)
    };
    let intake = |source: &Source| source.connector.capabilities().intake;
    if let Some(source) = weakest(&|source| intake(source) == Intake::Slots && !spec.logs_blocks()) {
        format!("may lose records, since {source} cannot be read again; set checkpoint.writeAheadLog")
    } else if let Some(source) = weakest(&|source| intake(source) == Intake::SharedQueue) {
        format!("at least once, since Pub/Sub may deliver a message of {source} again")
    } else if spec.checkpoint.is_none() {
        "at least once, since the job has no checkpoint".to_owned()
    } else if spec.stages(sink) {
        "exactly once".to_owned()
    } else {
        "at least once; rows since the last commit may repeat".to_owned()
    }
}

fn memory(spec: &JobSpec, assumed: Assumed) -> Vec<String> {
    let budgets = Budgets::of(spec);
    /// Twice what an idle process has written to. Its code is shared, and can be paged out.
    const PROGRAM_BYTES: u64 = 16 << 20;
    let mut parts = vec![
        ("executor: the program".to_owned(), PROGRAM_BYTES),
        // Outside the queries' pool, each as its file, its records and its columns.
        (
            format!("executor: blocks being decoded, on {MOST_DECODERS} cores or more"),
            3 * budgets.block * MOST_DECODERS as u64,
        ),
        ("executor: queries, which then spill".to_owned(), budgets.query_pool),
        ("executor: rows between steps".to_owned(), budgets.held_rows),
        ("executor: keyed state".to_owned(), budgets.state),
        ("executor: writes to the checkpoint".to_owned(), if spec.checkpoint.is_some() { budgets.uploads } else { 0 }),
        ("executor: sinks' buffers".to_owned(), budgets.sink_buffer * spec.outlets().len() as u64),
    ];
    parts.extend(spec.has_receivers().then(|| ("receiver: the program".to_owned(), PROGRAM_BYTES)));
    for source in &spec.sources {
        let name = &source.name;
        let container = if source.connector.needs_receiver() { "receiver" } else { "executor" };
        // While a block is sealed, its builder, its rows and its file are all in memory.
        parts.push((format!("{container}: open blocks of {name}"), 3 * budgets.block));
        if let Some(Prefetch { what, bytes }) = source_kind(source).prefetch(spec, name, assumed) {
            parts.push((format!("{container}: {what}"), bytes));
        }
    }
    let total = parts.iter().fold(0_u64, |total, (_, bytes)| total.saturating_add(*bytes));
    parts.push(("in all".to_owned(), total));
    parts
        .iter()
        .filter(|(_, bytes)| *bytes > 0)
        .map(|(part, bytes)| format!("{:>6} MiB  {}", bytes.div_ceil(1 << 20), part.replace('\n', "\n            ")))
        .collect()
}
