//! weir against Spark and Flink on one Kafka topic. `tests/benchmark/run` builds it and starts the broker.

mod broker;
mod costs;
mod data;
mod engine;
mod formats;
mod measure;
mod replay;
mod report;
mod workload;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use self::{
    broker::{Broker, PARTITIONS},
    costs::{Cost, Costs},
    data::{Events, Lines},
    engine::Engine,
    measure::{MEMORY, PER_CPU_SECOND, PER_SECOND},
    report::Report,
    workload::Workload,
};

/// The bare loop gets weir's allocator, without which it would be no limit.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Options {
    /// Kafka, as host:port
    #[arg(long)]
    broker: String,
    /// Ad events in the topic. There are half as many lines of words
    #[arg(long, default_value_t = 12_000_000, value_parser = clap::value_parser!(u64).range(1_000..))]
    records: u64,
    /// Each figure is the median of this many
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    /// How long a steady load is measured, after as long again for warming up
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
    #[arg(long, value_delimiter = ',', default_values_t = Engine::value_variants().to_vec(), value_enum)]
    engines: Vec<Engine>,
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values_t = Workload::value_variants().to_vec(), value_enum)]
    workloads: Vec<Workload>,
    /// Records a second under which latency is measured [default: half of what the slowest engine takes of yahoo]
    #[arg(long)]
    rate: Option<f64>,
    /// What weir alone is measured for
    #[arg(long, value_delimiter = ',', default_values_t = Cost::value_variants().to_vec(), value_enum)]
    costs: Vec<Cost>,
    /// Leave all of those out
    #[arg(long)]
    no_costs: bool,
    /// Print every round's figures as JSON, in place of the tables
    #[arg(long)]
    json: bool,
    /// Be the bare loop on this topic
    #[arg(long, hide = true)]
    consume: Option<String>,
}

fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn main() -> Result<()> {
    let options = Options::parse();
    let broker = Broker(options.broker.clone());
    let records = options.records;
    let duration = Duration::from_secs(options.seconds);
    if let Some(topic) = &options.consume {
        return consume(&broker, topic);
    }
    if options.engines.iter().any(|engine| engine.is_peer()) {
        ["spark", "flink"].into_iter().try_for_each(|peer| engine::build_peer(peer).map(drop))?;
    }
    eprintln!("filling the topics");
    let event_topic = broker.topic(PARTITIONS)?;
    let line_topic = broker.topic(PARTITIONS)?;
    let mut events = Events::new();
    let mut lines = Lines::new();
    event_topic.fill(records, None, |event| events.next(weir_protocol::now_ms(), event))?;
    if options.workloads.contains(&Workload::Words) {
        line_topic.fill(records / 2, None, |line| lines.next(line))?;
    }
    let [views, visits, copies] = events.answers();
    let words = lines.answer();
    let mut report = Report::default();

    // One failure should not cost the other figures of a long run.
    let mut failures = Vec::new();
    for _ in 0..options.rounds {
        for &workload in &options.workloads {
            for &engine in
                options.engines.iter().filter(|engine| **engine != Engine::Bare || workload == Workload::Yahoo)
            {
                let backlog = |input, answer| measure::throughput(&broker, engine, workload, input, answer);
                let figures = match workload {
                    Workload::Yahoo => backlog((&event_topic, records), &views),
                    Workload::Words => backlog((&line_topic, records / 2), &words),
                    Workload::Totals => backlog((&event_topic, records), &visits),
                    Workload::Copy => backlog((&event_topic, records), &copies),
                    Workload::Latency => measure::latency(&broker, engine, half_load(&options, &report)?, duration),
                };
                let workload = name(workload);
                let engine = name(engine);
                match figures {
                    Ok(figures) => report.add(&workload, &engine, figures),
                    Err(error) => {
                        eprintln!("{workload} on {engine} failed");
                        failures.push(format!("{workload}, {engine}: {error:#}"));
                    }
                }
            }
            compare(&mut report, &name(workload), &options.engines);
        }
        for cost in options.costs.iter().filter(|_| !options.no_costs) {
            Costs { broker: &broker, events: &event_topic, records, duration }
                .measure(*cost, &mut report)
                .unwrap_or_else(|error| failures.push(format!("{error:#}")));
        }
    }
    println!("{}", if options.json { serde_json::to_string_pretty(&report)? } else { report.tables() });
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn half_load(options: &Options, report: &Report) -> Result<f64> {
    let rates = options.engines.iter().filter_map(|engine| report.last("yahoo", &name(*engine), PER_SECOND));
    options
        .rate
        .or(rates.reduce(f64::min).map(|slowest| slowest / 2.0))
        .context("latency needs --rate, or yahoo before it")
}

/// The machine's speed drifts, so each ratio is taken within one round.
fn compare(report: &mut Report, workload: &str, engines: &[Engine]) {
    for weir in [Engine::WeirReceiver, Engine::WeirDirect].map(name) {
        let of = |engine: &str, figure| report.last(workload, engine, figure);
        let peers =
            |figure| engines.iter().filter(|engine| engine.is_peer()).filter_map(move |peer| of(&name(*peer), figure));
        let ratios = [
            ("÷ best peer", PER_CPU_SECOND, peers(PER_CPU_SECOND).reduce(f64::max)),
            ("÷ bare loop", PER_CPU_SECOND, of(&name(Engine::Bare), PER_CPU_SECOND)),
            ("resident ÷ leanest peer", MEMORY[0], peers(MEMORY[0]).reduce(f64::min)),
            ("private ÷ leanest peer", MEMORY[1], peers(MEMORY[1]).reduce(f64::min)),
        ];
        let ratios = ratios.into_iter().filter_map(|(ratio, figure, other)| Some((ratio, of(&weir, figure)? / other?)));
        let ratios: measure::Figures = ratios.collect();
        if !ratios.is_empty() {
            report.add(workload, &weir, ratios);
        }
    }
}

fn consume(broker: &Broker, topic: &str) -> Result<()> {
    let consumer = broker.consumer(topic, PARTITIONS)?;
    let mut records = 0_u64;
    loop {
        let message = broker::poll(&consumer)?;
        records += u64::from(message.is_some());
        if message.is_none() || records.is_multiple_of(100_000) {
            println!("records {records}");
        }
    }
}
