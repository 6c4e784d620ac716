//! The workloads as weir's jobs, and how their output adds up to an answer.

use std::collections::HashMap;

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    broker::{Broker, Topic},
    data::{self, Answer},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Workload {
    /// Filter ad events, join them with 1,000 ads, and count by campaign in 10 s windows
    Yahoo,
    /// The same, from a topic that is compressed with lz4
    YahooLz4,
    /// With zstd
    YahooZstd,
    /// Over TLS
    YahooTls,
    /// Count words
    Words,
    /// Keep a running count for each of a million users
    Totals,
    /// Copy a topic exactly once
    Copy,
    /// Append every column to a Delta table. Its only peer is Structured Streaming
    Delta,
    /// Filter and join at a short interval, and pass on the times of one campaign's views
    Latency,
}

impl Workload {
    /// The one whose job it runs.
    pub fn job(self) -> Self {
        if matches!(self, Self::YahooLz4 | Self::YahooZstd | Self::YahooTls) { Self::Yahoo } else { self }
    }
}

/// Where a job reads and writes.
#[derive(Clone, Copy)]
pub struct Topics<'a> {
    pub broker: &'a str,
    /// Set for TLS.
    pub certificate: Option<&'a str>,
    pub input: &'a str,
    pub output: &'a str,
}

impl<'a> Topics<'a> {
    pub fn new(broker: &'a Broker, input: &'a Topic<'_>, output: &'a Topic<'_>) -> Self {
        Self { broker: &broker.address, certificate: None, input: &input.name, output: &output.name }
    }

    /// It is named `events`.
    pub fn source(self, mode: &str, schema: &str) -> Value {
        let kafka = json!({
            "brokers": [self.broker], "topics": [self.input], "startFrom": "Earliest", "mode": mode, "properties": self.properties(),
        });
        json!({"name": "events", "kafka": kafka, "format": "Json", "schema": schema})
    }

    /// It writes the step `result`.
    pub fn sink(self) -> Value {
        let kafka = json!({"brokers": [self.broker], "topic": self.output, "properties": self.properties()});
        json!({"name": "out", "from": "result", "kafka": kafka})
    }

    fn properties(self) -> Value {
        self.certificate.map_or(json!({}), |file| json!({"security.protocol": "SSL", "ssl.ca.location": file}))
    }
}

pub struct Task<'a> {
    pub workload: Workload,
    pub topics: Topics<'a>,
}

const EVENT: &str = "user_id STRING, page_id STRING, ad_id STRING, ad_type STRING, event_type STRING, event_time BIGINT, \
                     ip_address STRING";
pub const VIEWS: &str = "FROM events JOIN ads USING (ad_id) WHERE event_type = 'view'";

impl Task<'_> {
    /// Every setting that is not here is the default.
    pub fn spec(&self, mode: &str) -> Value {
        let mut spec = json!({
            "sources": [self.topics.source(mode, EVENT)],
            "tables": [{"name": "ads", "file": {"path": "ads.csv"}, "format": "Csv", "csv": {"header": false}, "schema": "ad_id STRING, campaign STRING"}],
            "sinks": [self.topics.sink()],
            "checkpoint": {"path": "checkpoint"},
        });
        let result = |sql: &str| json!({"name": "result", "sql": sql});
        spec["steps"] = match self.workload {
            Workload::Yahoo | Workload::YahooLz4 | Workload::YahooZstd | Workload::YahooTls => {
                let sql = format!("SELECT campaign AS key, count(*) AS n {VIEWS} GROUP BY campaign");
                json!([{"name": "result", "window": {"length": "10s"}, "sql": sql}])
            }
            Workload::Words => {
                json!([result(
                    "SELECT key, count(*) AS n FROM (SELECT explode(split(value, ' ')) AS key FROM events) GROUP BY key"
                )])
            }
            Workload::Totals => json!([
                {"name": "users", "sql": "SELECT user_id AS key FROM events"},
                {
                    "name": "result",
                    "state": {"key": ["key"], "schema": "key STRING, n BIGINT"},
                    "sql": "SELECT key, sum(n) AS n FROM (SELECT key, 1 AS n FROM users UNION ALL SELECT key, n FROM state) GROUP BY key",
                },
            ]),
            Workload::Copy => {
                spec["sinks"][0]["format"] = json!("Text");
                spec["sinks"][0]["delivery"] = json!("ExactlyOnce");
                json!([result("SELECT value FROM events")])
            }
            Workload::Delta => {
                spec["sinks"] =
                    json!([{"name": "out", "from": "events", "delta": {"path": "table", "rollInterval": "10s"}}]);
                json!([])
            }
            Workload::Latency => {
                spec["batchInterval"] = json!("10ms");
                json!([result(&format!("SELECT campaign AS key, event_time AS n {VIEWS} AND campaign = 'campaign-0'"))])
            }
        };
        if matches!(self.workload, Workload::Words | Workload::Copy) {
            spec["sources"][0]["format"] = json!("Text");
            spec["sources"][0]["schema"] = Value::Null;
        }
        spec
    }
}

#[derive(Deserialize)]
pub struct Row<'a> {
    key: &'a str,
    pub n: u64,
    /// Of the rows with one key and period, the highest counts. Other rows add up.
    period: Option<i64>,
}

impl<'a> Row<'a> {
    pub fn parse(message: &'a [u8]) -> Result<Self> {
        serde_json::from_slice(message).with_context(|| format!("the output {:?}", String::from_utf8_lossy(message)))
    }
}

#[derive(Default)]
pub struct Tally {
    pub answer: Answer,
    highest: HashMap<(String, i64), u64>,
}

impl Tally {
    pub fn add(&mut self, workload: Workload, message: &[u8]) -> Result<()> {
        if workload == Workload::Copy {
            data::add_copy(&mut self.answer, message);
            return Ok(());
        }
        let Row { key, n, period } = Row::parse(message)?;
        let total = self.answer.entry(key.to_owned()).or_default();
        match period {
            _ if workload == Workload::Totals => *total = n.max(*total),
            Some(period) => {
                let highest = self.highest.entry((key.to_owned(), period)).or_default();
                *total += n.saturating_sub(*highest);
                *highest = n.max(*highest);
            }
            None => *total += n,
        }
        Ok(())
    }
}
