//! Nexmark: an auction site's people, auctions and bids in one topic, and queries over them.

mod digest;
mod events;
mod queries;

use std::{
    collections::HashMap,
    fs::File,
    io::{BufWriter, Write},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use rdkafka::Message;
use serde_json::json;

pub use self::events::side_csv;
use self::{
    digest::Tally,
    events::Events,
    queries::{Answer, Query},
};
use crate::{
    broker::{self, Broker, PARTITIONS, Topic},
    engine::{Engine, Running},
    measure::{self, Figures, PATIENCE},
    workload::Topics,
};

/// In each partition. weir moves its mark by several records.
const CLOSING_EVENTS: u64 = 64;
/// Under a limit, keyed state has three eighths of an executor's memory.
const STATE_SHARE: f64 = 3.0 / 8.0;

pub fn query_names() -> Vec<String> {
    queries::listed_in(queries::DUCKDB).map(|query| query.name.to_owned()).collect()
}

pub struct Nexmark<'a> {
    broker: &'a Broker,
    input: Topic<'a>,
    records: u64,
    answers: HashMap<String, Answer>,
    /// Each peer's JVM, once it has run a query.
    sessions: HashMap<Engine, Running>,
}

impl<'a> Nexmark<'a> {
    /// Fills a topic, and works out the answers to the queries of these names.
    pub fn prepare(broker: &'a Broker, count: u64, names: &[String]) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut file = BufWriter::new(File::create(folder.path().join("events.json"))?);
        let input = broker.topic(PARTITIONS)?;
        let records = count + CLOSING_EVENTS * PARTITIONS as u64;
        let mut events = Events::new();
        let mut event = String::new();
        input.fill_with_bytes(records, None, |number, message| {
            event.clear();
            if number < count {
                events.write(number, &mut event)
            } else {
                events.write_closing(number, &mut event)
            }
            message.extend_from_slice(event.as_bytes());
            writeln!(file, "{event}")?;
            Ok((number % PARTITIONS as u64) as i32)
        })?;
        file.flush()?;
        Ok(Self { broker, input, records, answers: queries::answers(folder.path(), names)?, sessions: HashMap::new() })
    }

    /// `None` if the engine does not run the query. With `state_bytes`, it has only so much memory for its state.
    pub fn measure(&mut self, engine: Engine, name: &str, state_bytes: Option<u64>) -> Result<Option<Figures>> {
        let find = |file| queries::listed_in(file).find(|query| query.name == name);
        let query = match engine {
            Engine::WeirReceiver => return self.on_weir("Receiver", name, state_bytes).map(Some),
            Engine::WeirDirect => return self.on_weir("Direct", name, state_bytes).map(Some),
            Engine::Flink => find(queries::FLINK),
            Engine::SparkStructured if state_bytes.is_none() => find(queries::SPARK),
            Engine::SparkStructured | Engine::SparkDstreams | Engine::Bare => None,
        };
        query.map(|query| self.on_peer(engine, &query, state_bytes)).transpose()
    }

    fn on_weir(&self, mode: &str, name: &str, state_bytes: Option<u64>) -> Result<Figures> {
        let output = self.broker.topic(PARTITIONS)?;
        let mut spec = queries::weir_spec(name, Topics::new(self.broker, &self.input, &output), mode)?;
        if let Some(bytes) = state_bytes {
            spec["readers"] = json!({"resources": {"limits": {"memory": (bytes as f64 / STATE_SHARE) as u64}}});
        }
        let mut running = Running::weir(spec, 1)?;
        measure::work_off(&mut running, self.records, |running| self.check(running, &output, name))
    }

    fn on_peer(&mut self, engine: Engine, query: &Query, state_bytes: Option<u64>) -> Result<Figures> {
        let mut session = match self.sessions.remove(&engine) {
            Some(session) => session,
            None => {
                let mut session = Running::session(if engine == Engine::Flink { "flink" } else { "spark" })?;
                self.in_session(&mut session, query, state_bytes).context("while it warmed up")?;
                session
            }
        };
        let figures = self.in_session(&mut session, query, state_bytes)?;
        self.sessions.insert(engine, session);
        Ok(figures)
    }

    fn in_session(&self, session: &mut Running, query: &Query, state_bytes: Option<u64>) -> Result<Figures> {
        let output = self.broker.topic(PARTITIONS)?;
        let folder = session.folder().display().to_string();
        let state_bytes = state_bytes.unwrap_or(0).to_string();
        session.order(&[
            &self.broker.address,
            &self.input.name,
            &output.name,
            &folder,
            &state_bytes,
            &query.key,
            &query.sql,
        ])?;
        let mut figures = measure::work_off(session, self.records, |running| self.check(running, &output, query.name))?;
        // Its heap is as large as the largest query has made it.
        figures.retain(|(figure, _)| !measure::MEMORY.contains(figure));
        session.stop_query().map(|()| figures)
    }

    fn check(&self, running: &mut Running, output: &Topic<'_>, name: &str) -> Result<Figures> {
        let Answer { columns, digest } = &self.answers[name];
        let consumer = output.consumer()?;
        let mut tally = Tally::of(columns);
        let mut heard = Instant::now();
        while tally.digest != *digest {
            running.records()?;
            let rows = [tally.digest.rows, digest.rows];
            ensure!(
                heard.elapsed() < PATIENCE,
                "the answer is wrong: it has {} rows, and DuckDB's {}",
                rows[0],
                rows[1]
            );
            if broker::drain(&consumer, |message| tally.add(message.key(), message.payload()))? > 0 {
                heard = Instant::now();
            }
        }
        Ok(Figures::new())
    }
}
