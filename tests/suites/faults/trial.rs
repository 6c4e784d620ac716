//! The judged job, with its servers around it: two brokers, MinIO for its checkpoint, PostgreSQL and Debezium.

use serde_json::json;

use super::{bad_rows::OtherSinks, change_data::ChangeData, event_time, judge::Judge, order::KeyedTopics, stateful};
use crate::support::{
    ids, kafka::Kafka, lost_and_doubled, pods::Pods, process::Minio, proxy::Proxy, rows_in, s3_options,
    servers::BrokerPair, wait,
};

pub struct Trial {
    pub pods: Pods,
    pub judge: Judge,
    pub change_data: ChangeData,
    pub store: Proxy,
    pub brokers: BrokerPair,
    pub kafka: Kafka,
    pub other_sinks: OtherSinks,
    keyed: KeyedTopics,
    /// The topic of the at-least-once sink.
    loose: String,
    _minio: Minio,
}

impl Trial {
    /// With an interval under a second, a commit holds several batches, whose keys could pass each other.
    pub fn start(batch_interval: &str) -> Self {
        let brokers = BrokerPair::start();
        let kafka = brokers.first.client();
        let minio = Minio::start();
        let store = Proxy::start(minio.address);
        let other_sinks = OtherSinks::start();
        let change_data = ChangeData::start(&kafka);
        let keyed = KeyedTopics::create(&kafka);
        let loose = kafka.topic("loose", 1);
        let judge = Judge::start(&kafka);

        let mut direct = judge.source();
        direct["name"] = json!("direct");
        direct["kafka"]["mode"] = json!("Direct");
        direct["kafka"]["group"] = json!("direct");
        let copies = vec![
            judge.sink(),
            json!({"name": "files", "from": "direct", "file": {"path": "out", "rollInterval": "2s"}}),
            json!({"name": "at-least-once", "from": "numbers", "kafka": {"topic": loose}}),
            ChangeData::sink(&other_sinks),
        ];
        let steps = [
            stateful::steps(),
            event_time::steps(),
            OtherSinks::steps(),
            vec![KeyedTopics::step(), ChangeData::step()],
        ]
        .concat();
        let sinks =
            [copies, stateful::sinks().to_vec(), event_time::sinks(), other_sinks.sinks(), keyed.sinks().to_vec()]
                .concat();
        let [customers, orders] = ChangeData::sources();
        let spec = json!({
            "batchInterval": batch_interval,
            "backpressure": {"minRate": 2_000},
            "sources": [judge.source(), direct, customers, orders],
            "steps": steps,
            "sinks": sinks,
            "deadLetter": OtherSinks::dead_letter(),
            "checkpoint": {"path": "s3://weir/judge", "options": s3_options(store.address)},
        });
        let pods = Pods::start_confined(brokers.with_login(spec), 2);
        judge.wait_for_flow();
        change_data.judge(&other_sinks);
        Self { pods, judge, change_data, store, brokers, kafka, other_sinks, keyed, loose, _minio: minio }
    }

    /// Ends the input, drains the job, and holds all of its output to what it should be.
    pub fn judge(mut self) {
        let produced = self.judge.stop_input();
        wait("the windows to empty", || stateful::windows_are_empty(&self.pods.project));
        self.pods.driver.drain();
        let project = &self.pods.project;
        let in_topic = lost_and_doubled(&self.judge.output_ids(), produced);
        let in_files = lost_and_doubled(&ids(&rows_in(&project.path("out"))), produced);
        println!("{produced} records; lost and doubled: {in_topic:?} in the topic, {in_files:?} in the files");
        assert_eq!((in_topic, in_files), ((0, 0), (0, 0)));
        stateful::judge(project, produced);
        event_time::judge(project, produced);
        self.other_sinks.judge(project, produced);
        self.keyed.judge(produced);
        let (lost, doubled) = lost_and_doubled(&ids(&self.kafka.rows(&self.loose)), produced);
        println!("the at-least-once sink lost {lost} and doubled {doubled}");
        assert_eq!(lost, 0);
    }
}
