//! One round of each part of the benchmark. The machine's speed drifts, so each ratio is taken within a round.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};

use crate::{
    Options,
    broker::{Broker, PARTITIONS, Topic},
    costs::Costs,
    data::{Answer, Events, Lines},
    delta,
    engine::Engine,
    measure::{self, Figures, MEMORY, PER_CPU_SECOND, PER_SECOND},
    name,
    nexmark::Nexmark,
    report::Report,
    workload::Workload,
};

pub const TO_BEST_PEER: &str = "÷ best peer";
const RATE_TO_BEST_PEER: &str = "records/s ÷ best peer";
const FAR_BEHIND: f64 = 0.8;
const WEIRS: [Engine; 2] = [Engine::WeirReceiver, Engine::WeirDirect];

/// The topics of the workloads, and their answers.
pub struct Inputs<'a> {
    events: Topic<'a>,
    /// For the workloads that do not read `events`.
    others: HashMap<Workload, Topic<'a>>,
    answers: HashMap<Workload, Answer>,
}

impl<'a> Inputs<'a> {
    pub fn fill(broker: &'a Broker, options: &Options) -> Result<Self> {
        let fill_events = |codec| {
            let topic = broker.topic(PARTITIONS)?.compressed(codec);
            let mut events = Events::new();
            topic.fill(options.records, None, |event| events.next(weir_protocol::now_ms(), event))?;
            anyhow::Ok((topic, events.answers()))
        };
        let (events, answers) = fill_events("none")?;
        let mut answers: HashMap<Workload, Answer> =
            [Workload::Yahoo, Workload::Totals, Workload::Copy].into_iter().zip(answers).collect();
        let mut others = HashMap::new();
        for &workload in &options.workloads {
            let topic = match workload {
                Workload::YahooLz4 => fill_events("lz4")?.0,
                Workload::YahooZstd => fill_events("zstd")?.0,
                Workload::Words => {
                    let topic = broker.topic(PARTITIONS)?;
                    let mut lines = Lines::new();
                    topic.fill(options.records / 2, None, |line| lines.next(line))?;
                    answers.insert(workload, lines.answer());
                    topic
                }
                _ => continue,
            };
            others.insert(workload, topic);
        }
        Ok(Self { events, others, answers })
    }
}

pub struct Rounds<'a> {
    pub broker: &'a Broker,
    pub options: &'a Options,
    pub report: Report,
    /// One failure should not cost the other figures of a long run.
    pub failures: Vec<String>,
}

impl Rounds<'_> {
    pub fn workloads(&mut self, inputs: &Inputs<'_>) {
        let Self { broker, options, .. } = *self;
        let duration = Duration::from_secs(options.seconds);
        for &workload in &options.workloads {
            let input = inputs.others.get(&workload).unwrap_or(&inputs.events);
            let records = if workload == Workload::Words { options.records / 2 } else { options.records };
            let rate = self.half_load();
            self.compare(&name(workload), |engine| match workload {
                _ if engine == Engine::Bare && workload != Workload::Yahoo => Ok(None),
                Workload::Delta if matches!(engine, Engine::SparkDstreams | Engine::Flink) => Ok(None),
                Workload::Delta => {
                    delta::measure(broker, engine, (input, records), &inputs.answers[&Workload::Totals]).map(Some)
                }
                Workload::Latency => {
                    let rate = rate.context("latency needs --rate, or yahoo before it")?;
                    measure::latency(broker, engine, rate, duration).map(Some)
                }
                _ => measure::throughput(broker, engine, workload, (input, records), &inputs.answers[&workload.job()])
                    .map(Some),
            });
        }
        for &cost in &options.costs {
            Costs { broker, events: &inputs.events, records: options.records, duration }
                .measure(cost, &mut self.report)
                .unwrap_or_else(|error| self.failures.push(format!("{error:#}")));
        }
    }

    pub fn nexmark(&mut self, nexmark: &mut Nexmark<'_>) {
        let options = self.options;
        let parts =
            [("", &options.queries, None), (" beyond memory", &options.beyond_memory, Some(options.state_mib << 20))];
        for (suffix, queries, state_bytes) in parts {
            let ratios: Vec<_> = queries
                .iter()
                .map(|query| {
                    self.compare(&format!("{query}{suffix}"), |engine| nexmark.measure(engine, query, state_bytes))
                })
                .collect();
            for weir in WEIRS {
                let of_all = |figure| {
                    let of_query = |ratios: &HashMap<Engine, Figures>| value_of(ratios.get(&weir)?, figure);
                    ratios.iter().map(of_query).collect::<Option<Vec<f64>>>().filter(|ratios| !ratios.is_empty())
                };
                let (Some(by_cpu), Some(by_time)) = (of_all(TO_BEST_PEER), of_all(RATE_TO_BEST_PEER)) else { continue };
                let figures = vec![
                    ("÷ best peer, geometric mean", geometric_mean(&by_cpu)),
                    ("worst", by_cpu.into_iter().fold(f64::MAX, f64::min)),
                    ("records/s ÷ best peer, geometric mean", geometric_mean(&by_time)),
                    ("worst in records/s", by_time.into_iter().fold(f64::MAX, f64::min)),
                ];
                self.report.add(&format!("nexmark{suffix}"), &name(weir), figures);
            }
        }
    }

    fn half_load(&self) -> Option<f64> {
        let rates =
            self.options.engines.iter().filter_map(|engine| self.report.last("yahoo", &name(*engine), PER_SECOND));
        self.options.rate.or(rates.reduce(f64::min).map(|slowest| slowest / 2.0))
    }

    /// Whether one of Spark's has been so far behind another peer on this job that more rounds of it would only take time.
    fn trails(&self, table: &str, engine: Engine) -> bool {
        let job = table.split('-').next().unwrap_or(table);
        let of = |engine: Engine, figure| self.report.median(job, &name(engine), figure);
        let is_behind = |peer: Engine, figure| {
            of(engine, figure).zip(of(peer, figure)).is_some_and(|(own, other)| own < other * FAR_BEHIND)
        };
        let mut peers = self.options.engines.iter().filter(|peer| peer.is_peer());
        matches!(engine, Engine::SparkStructured | Engine::SparkDstreams)
            && (peers.any(|peer| is_behind(*peer, PER_CPU_SECOND) && is_behind(*peer, PER_SECOND))
                || of(engine, measure::P99).is_some_and(|millis| millis > 1_000.0))
    }

    /// Runs each engine that can, and returns weir's ratios to the others.
    fn compare(
        &mut self,
        table: &str,
        mut run: impl FnMut(Engine) -> Result<Option<Figures>>,
    ) -> HashMap<Engine, Figures> {
        let mut measured = HashMap::new();
        for &engine in &self.options.engines {
            if self.trails(table, engine) {
                continue;
            }
            match run(engine) {
                Ok(None) => {}
                Ok(Some(figures)) => {
                    self.report.add(table, &name(engine), figures.clone());
                    measured.insert(engine, figures);
                }
                Err(error) => {
                    eprintln!("{table} on {} failed: {error:#}", name(engine));
                    self.failures.push(format!("{table} on {} failed", name(engine)));
                }
            }
        }
        let of = |engine: Engine, figure| value_of(measured.get(&engine)?, figure);
        let peers =
            |figure| measured.keys().filter(|engine| engine.is_peer()).filter_map(move |peer| of(*peer, figure));
        let mut all = HashMap::new();
        for weir in WEIRS {
            let ratios = [
                (TO_BEST_PEER, PER_CPU_SECOND, peers(PER_CPU_SECOND).reduce(f64::max)),
                (RATE_TO_BEST_PEER, PER_SECOND, peers(PER_SECOND).reduce(f64::max)),
                ("÷ bare loop", PER_CPU_SECOND, of(Engine::Bare, PER_CPU_SECOND)),
                ("resident ÷ leanest peer", MEMORY[0], peers(MEMORY[0]).reduce(f64::min)),
                ("private ÷ leanest peer", MEMORY[1], peers(MEMORY[1]).reduce(f64::min)),
            ];
            let ratios =
                ratios.into_iter().filter_map(|(ratio, figure, other)| Some((ratio, of(weir, figure)? / other?)));
            let ratios: Figures = ratios.collect();
            if !ratios.is_empty() {
                self.report.add(table, &name(weir), ratios.clone());
                all.insert(weir, ratios);
            }
        }
        all
    }
}

fn value_of(figures: &Figures, figure: &str) -> Option<f64> {
    figures.iter().find(|(name, _)| *name == figure).map(|(_, value)| *value)
}

fn geometric_mean(values: &[f64]) -> f64 {
    (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp()
}
