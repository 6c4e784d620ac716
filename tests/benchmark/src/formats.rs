//! The Yahoo workload on the same events in each format.

use anyhow::Result;
use apache_avro::Schema;
use prost::Message;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    broker::{Broker, PARTITIONS},
    data::Events,
    engine::Running,
    measure::{self, PER_CPU_SECOND},
    report::Report,
    workload::{Task, Topics, Workload},
};

const TABLE: &str = "formats";
const TIME_MS: i64 = 1_769_850_000_000;
const TEXTS: [&str; 6] = ["user_id", "page_id", "ad_id", "ad_type", "event_type", "ip_address"];

#[derive(Deserialize, Serialize, Message)]
struct Event {
    #[prost(string, tag = "1")]
    user_id: String,
    #[prost(string, tag = "2")]
    page_id: String,
    #[prost(string, tag = "3")]
    ad_id: String,
    #[prost(string, tag = "4")]
    ad_type: String,
    #[prost(string, tag = "5")]
    event_type: String,
    #[prost(string, tag = "6")]
    ip_address: String,
    /// The JSON has it in quotes.
    #[prost(int64, tag = "7")]
    #[serde(skip_deserializing)]
    event_time: i64,
}

fn avro_schema() -> String {
    let fields = TEXTS.map(|name| (name, "string")).into_iter().chain([("event_time", "long")]);
    let fields: Vec<_> = fields.map(|(name, kind)| json!({"name": name, "type": kind})).collect();
    json!({"type": "record", "name": "Event", "fields": fields}).to_string()
}

fn protobuf_schema() -> String {
    let texts: String = TEXTS.iter().zip(1..).map(|(name, number)| format!("string {name} = {number}; ")).collect();
    format!("syntax = \"proto3\"; message Event {{ {texts}int64 event_time = 7; }}")
}

pub fn measure(broker: &Broker, records: u64, report: &mut Report) -> Result<()> {
    let avro = Schema::parse_str(&avro_schema())?;
    for (format, schema) in [("Json", None), ("Avro", Some(avro_schema())), ("Protobuf", Some(protobuf_schema()))] {
        let input = broker.topic(PARTITIONS)?;
        let mut events = Events::new();
        input.fill_with_bytes(records, None, |index, message| {
            let mut json = String::new();
            events.next(TIME_MS, &mut json);
            let event = || serde_json::from_str(&json).map(|event| Event { event_time: TIME_MS, ..event });
            *message = match format {
                "Avro" => apache_avro::to_avro_datum(&avro, apache_avro::to_value(event()?)?)?,
                "Protobuf" => event()?.encode_to_vec(),
                _ => json.into_bytes(),
            };
            Ok((index % PARTITIONS as u64) as i32)
        })?;
        let [views, ..] = events.answers();
        for mode in ["Receiver", "Direct"] {
            let output = broker.topic(PARTITIONS)?;
            let task = Task { workload: Workload::Yahoo, topics: Topics::new(broker, &input, &output) };
            let mut spec = task.spec(mode);
            spec["sources"][0]["format"] = json!(format);
            if let Some(schema) = &schema {
                spec["sources"][0][format.to_lowercase()] = json!({"schema": schema});
            }
            let [row, of_json] = [format, "Json"].map(|format| format!("{mode}, {format}"));
            let check = |running: &mut Running| measure::check(running, &output, Workload::Yahoo, &views);
            report.add(TABLE, &row, measure::work_off(&mut Running::weir(spec, 1)?, records, check)?);
            if let [Some(own), Some(json)] = [&row, &of_json].map(|row| report.last(TABLE, row, PER_CPU_SECOND)) {
                report.add(TABLE, &row, vec![("records/CPU-s ÷ Json", own / json)]);
            }
        }
    }
    Ok(())
}
