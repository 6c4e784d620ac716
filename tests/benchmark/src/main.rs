//! weir against Spark and Flink on Kafka. `tests/benchmark/run` builds it and starts the broker.

mod broker;
mod costs;
mod data;
mod delta;
mod engine;
mod formats;
mod measure;
mod nexmark;
mod plot;
mod replay;
mod report;
mod rounds;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use self::{
    broker::{Broker, PARTITIONS},
    costs::Cost,
    engine::Engine,
    nexmark::Nexmark,
    report::Report,
    rounds::{Inputs, Rounds, TO_BEST_PEER},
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
    /// Its listener for TLS
    #[arg(long, requires = "certificate")]
    tls_broker: Option<String>,
    /// The file of that one's certificate
    #[arg(long)]
    certificate: Option<String>,
    /// Ad events in the topic. There are half as many lines of words
    #[arg(long, default_value_t = 12_000_000, value_parser = clap::value_parser!(u64).range(1_000..))]
    records: u64,
    /// Nexmark's events in their topic
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(10_000..))]
    events: u64,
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
    /// Nexmark's queries
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values_t = nexmark::query_names())]
    queries: Vec<String>,
    /// Those that also run with little memory for their state, and in Flink on RocksDB
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values = ["q9", "q18", "q20"])]
    beyond_memory: Vec<String>,
    /// That memory
    #[arg(long, default_value_t = 48)]
    state_mib: u64,
    /// Records a second under which latency is measured [default: half of what the slowest engine takes of yahoo]
    #[arg(long)]
    rate: Option<f64>,
    /// What weir alone is measured for
    #[arg(long, value_delimiter = ',', num_args = 0.., default_values_t = Cost::value_variants().to_vec(), value_enum)]
    costs: Vec<Cost>,
    /// Leave all of those out
    #[arg(long)]
    no_costs: bool,
    /// Print every round's figures as JSON, in place of the tables
    #[arg(long)]
    json: bool,
    /// Draw Nexmark's ratios in this SVG file
    #[arg(long)]
    plot: Option<PathBuf>,
    /// Be the bare loop on this topic
    #[arg(long, hide = true)]
    consume: Option<String>,
}

fn name(choice: impl ValueEnum) -> String {
    choice.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
}

fn main() -> Result<()> {
    let mut options = Options::parse();
    options.costs.retain(|_| !options.no_costs);
    let broker =
        Broker { address: options.broker.clone(), tls: options.tls_broker.clone().zip(options.certificate.clone()) };
    if let Some(topic) = &options.consume {
        return consume(&broker, topic);
    }
    if options.engines.iter().any(|engine| engine.is_peer()) {
        ["spark", "flink", "delta"].into_iter().try_for_each(|peer| engine::build_peer(peer).map(drop))?;
    }
    let mut rounds = Rounds { broker: &broker, options: &options, report: Report::default(), failures: Vec::new() };
    if !options.workloads.is_empty() || !options.costs.is_empty() {
        eprintln!("filling the topics");
        let inputs = Inputs::fill(&broker, &options)?;
        (0..options.rounds).for_each(|_| rounds.workloads(&inputs));
    }
    let mut queries = [&options.queries[..], &options.beyond_memory].concat();
    queries.sort();
    queries.dedup();
    if !queries.is_empty() {
        eprintln!("filling Nexmark's topic, and working out its answers");
        let mut nexmark = Nexmark::prepare(&broker, options.events, &queries)?;
        (0..options.rounds).for_each(|_| rounds.nexmark(&mut nexmark));
    }
    let Rounds { report, failures, .. } = rounds;
    println!("{}", if options.json { serde_json::to_string_pretty(&report)? } else { report.tables() });
    if let Some(file) = &options.plot {
        let ratio = |query| report.median(query, &name(Engine::WeirReceiver), TO_BEST_PEER);
        let ratios = options.queries.iter().filter_map(|query| Some((query.as_str(), ratio(query)?)));
        std::fs::write(file, plot::draw(&ratios.collect::<Vec<_>>()))?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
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
