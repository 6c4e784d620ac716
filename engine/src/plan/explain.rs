//! What `weir explain` prints.

use weir_crds::{Faults, JobSpec, Sink, Source, Span, memory::Budgets};

use super::{
    Graph, Pipeline, Sinks,
    graph::{Node, Stream},
};
use crate::format::types::sql_columns;

/// `spec` has passed its checks.
pub fn explain(spec: &JobSpec) -> Result<String, Faults> {
    super::on_large_stack(|| {
        let pipeline = Pipeline::compile(spec, Sinks::Written)?;
        let visible = pipeline.graph.streams.iter().filter(|stream| !stream.name.contains('/'));
        let streams = visible
            .map(|stream| format!("{}: {}\n  {}", stream.name, origin(stream, spec), sql_columns(&stream.schema)));
        let plans = pipeline
            .queries
            .iter()
            .map(|query| format!("for {}:\n{}", query.stream, indent(&query.plan.display_indent().to_string())));
        let sinks = spec.sinks.iter().map(|sink| format!("{}: {}", sink.name, guarantee(sink, spec, &pipeline.graph)));
        let sections: [(&str, Vec<String>); 4] = [
            ("Streams", streams.collect()),
            ("Plans, in the order in which they run", plans.collect()),
            ("Guarantees after a crash", sinks.collect()),
            ("Memory of a reader, at most", memory(spec)),
        ];
        Ok(sections.map(|(title, lines)| format!("{title}\n{}\n", indent(&lines.join("\n")))).join("\n"))
    })
}

fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

fn origin(stream: &Stream, spec: &JobSpec) -> String {
    let span = |ms: i64| Span::millis(ms as u64);
    let slide = stream.slide_ms.map_or(spec.batch_interval, span);
    match &stream.node {
        Node::Source => format!("a source, every {slide}"),
        Node::Table { refresh: None } => "a table, loaded once".to_owned(),
        Node::Table { refresh: Some(refresh) } => format!("a table, loaded every {refresh}"),
        Node::Query(_) => format!("a query, every {slide}"),
        Node::Program(_) => format!("a program, every {slide}"),
        Node::Expired { step } => format!("the keys of {step} that time out, every {slide}"),
        Node::Keyed(plan) => format!("state by {} ({:?}), every {slide}", plan.shape.key.join(", "), plan.scope),
        Node::Window { plan, .. } => {
            let stores: Vec<String> = plan.stores.iter().map(|store| store.describe()).collect();
            format!("a window of {}, every {slide}; keeps {}", span(plan.frame.length_ms), stores.join(", and "))
        }
    }
}

fn guarantee(sink: &Sink, spec: &JobSpec, graph: &Graph) -> String {
    let mut upstream = vec![sink.from.clone()];
    for stream in graph.streams.iter().rev() {
        if upstream.contains(&stream.name) {
            upstream.extend(stream.node.reads());
        }
    }
    let weakest = |weak: &dyn Fn(&Source) -> bool| {
        spec.sources.iter().find(|source| upstream.contains(&source.name) && weak(source)).map(|source| &source.name)
    };
    if let Some(source) = weakest(&|source| !source.connector.replays() && !spec.logs_blocks()) {
        format!("may lose records, since {source} cannot be read again; set checkpoint.writeAheadLog")
    } else if spec.checkpoint.is_none() {
        "at least once, since the job has no checkpoint".to_owned()
    } else if spec.stages(sink) {
        "exactly once".to_owned()
    } else {
        "at least once; rows since the last commit may repeat".to_owned()
    }
}

fn memory(spec: &JobSpec) -> Vec<String> {
    let budgets = Budgets::of(spec);
    let receivers = spec.sources.iter().filter(|source| source.connector.needs_receiver()).count() as u64;
    let parts = [
        ("executor: queries, which then spill", budgets.query_pool),
        ("executor: keyed state", budgets.state),
        ("executor: sinks' buffers", budgets.sink_buffer * spec.sinks.len() as u64),
        ("receiver: prefetch", budgets.prefetch * receivers),
        ("receiver: open blocks", budgets.block * receivers),
    ];
    let total = ("in all, beside the program itself", parts.iter().map(|(_, bytes)| bytes).sum());
    let parts = parts.into_iter().chain([total]).filter(|(_, bytes)| *bytes > 0);
    parts.map(|(part, bytes)| format!("{:>6} MiB  {part}", bytes.div_ceil(1 << 20))).collect()
}
