//! Numbers a job's input and watches its output, from outside the system.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, Ordering::SeqCst},
    },
    time::Duration,
};

use rdkafka::{
    Message,
    producer::{BaseRecord, Producer},
};
use serde_json::{Value, json};

use crate::support::{
    ids,
    kafka::{Kafka, TIMEOUT, send},
    wait,
};

const PARTITIONS: i32 = 4;
/// Shorter pauses would have the brokers take most of a small machine.
const PAUSE: Duration = Duration::from_millis(100);
/// Records between pauses, and the most in all: four hours' worth.
const BURST: i64 = 80;
const MOST_RECORDS: i64 = BURST * 4 * 36_000;

#[derive(Default)]
struct Shared {
    produced: AtomicI64,
    stop_input: AtomicBool,
    input_stopped: AtomicBool,
    /// For each input partition, one more than the highest id that has come out.
    reached: [AtomicI64; PARTITIONS as usize],
    dropped: AtomicBool,
}

pub struct Judge {
    kafka: Kafka,
    pub input: String,
    pub output: String,
    shared: Arc<Shared>,
}

impl Judge {
    pub fn start(kafka: &Kafka) -> Self {
        let judge = Self {
            kafka: kafka.clone(),
            input: kafka.topic("in", PARTITIONS),
            output: kafka.topic_with("out", 3, &[("max.message.bytes", "20000")]),
            shared: Arc::default(),
        };
        let shared = judge.shared.clone();
        let producer = kafka.producer();
        let input = judge.input.clone();
        std::thread::spawn(move || {
            while !shared.stop_input.load(SeqCst) && shared.produced.load(SeqCst) < MOST_RECORDS {
                let first = shared.produced.fetch_add(BURST, SeqCst);
                for id in first..first + BURST {
                    send(
                        &producer,
                        BaseRecord::to(&input)
                            .partition(id as i32 % PARTITIONS)
                            .payload(&json!({"id": id}).to_string()),
                    );
                }
                producer.poll(PAUSE);
            }
            shared.input_stopped.store(producer.flush(TIMEOUT).is_ok(), SeqCst);
        });
        let shared = judge.shared.clone();
        let consumer = kafka.follow(&judge.output);
        std::thread::spawn(move || {
            while !shared.dropped.load(SeqCst) {
                if let Some(Ok(message)) = consumer.poll(Duration::from_millis(100)) {
                    let id =
                        serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap()["id"].as_i64().unwrap();
                    shared.reached[(id % i64::from(PARTITIONS)) as usize].fetch_max(id + 1, SeqCst);
                }
            }
        });
        judge
    }

    pub fn source(&self) -> Value {
        let kafka = json!({"brokers": [self.kafka.0], "topics": [self.input], "startFrom": "Earliest"});
        json!({"name": "numbers", "kafka": kafka, "format": "Json", "schema": "id BIGINT"})
    }

    pub fn sink(&self) -> Value {
        let kafka = json!({"brokers": [self.kafka.0], "topic": self.output, "key": "id"});
        json!({"name": "topic", "from": "numbers", "kafka": kafka, "delivery": "ExactlyOnce"})
    }

    /// How far the output of each input partition has come.
    pub fn reached(&self) -> Vec<i64> {
        self.shared.reached.iter().map(|reached| reached.load(SeqCst)).collect()
    }

    pub fn produced(&self) -> i64 {
        self.shared.produced.load(SeqCst)
    }

    #[track_caller]
    pub fn wait_for_input(&self, records: i64) {
        let produced = self.produced() + records;
        wait("more input", || self.produced() >= produced);
    }

    /// Waits until a record that has not been produced yet comes out, for every partition.
    #[track_caller]
    pub fn wait_for_flow(&self) {
        let produced = self.produced();
        wait("output to flow", || self.has_passed(produced));
    }

    pub fn has_passed(&self, produced: i64) -> bool {
        self.reached().iter().all(|reached| *reached > produced)
    }

    /// Waits until the last records have come out, and returns how many there were.
    #[track_caller]
    pub fn stop_input(&self) -> i64 {
        self.shared.stop_input.store(true, SeqCst);
        wait("the input to end", || self.shared.input_stopped.load(SeqCst));
        let produced = self.produced();
        wait("the last records", || self.reached().iter().all(|reached| *reached > produced - i64::from(PARTITIONS)));
        produced
    }

    pub fn output_ids(&self) -> Vec<i64> {
        ids(&self.kafka.rows(&self.output))
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        self.shared.stop_input.store(true, SeqCst);
        self.shared.dropped.store(true, SeqCst);
    }
}
