//! Faults around the commits of a Delta table and of two Iceberg tables on MinIO, one of which mirrors a database.

use serde_json::{Value, json};

use self::Fault::*;
use super::{change_data::ChangeData, judge::Judge, number};
use crate::support::{
    assert_each_once, ids,
    pods::Pods,
    proxy::{Proxy, Weather},
    s3_options,
    servers::Broker,
    tables::{Lake, Table},
    wait,
};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The request with this text is kept back, every process is killed, and it lands after their successors have gone on.
    LateToStore(&'static str),
    LateToCatalog,
    /// It lands before they start.
    KilledAfterStore(&'static str),
    KilledAfterCatalog,
    /// Every reader is frozen with a commit on its way, and thaws after others have gone on.
    FrozenAtStore,
    FrozenAtCatalog,
    StoreLosesAnswers,
    CatalogLosesAnswers,
    KillExecutor,
    Rescale,
    SecondWriter,
    Maintenance,
}

const DELTA_COMMIT: &str = "\"txn\"";
const ICEBERG_COMMIT: &str = "add-snapshot";

const FAULTS: [Fault; 16] = [
    LateToStore(DELTA_COMMIT),
    LateToStore("PUT /weir/numbers/odd"),
    LateToStore("/metadata/snap-"),
    LateToCatalog,
    KilledAfterStore(DELTA_COMMIT),
    KilledAfterStore("PUT /weir/iceberg/shop/numbers/data/"),
    KilledAfterStore("<Delete"),
    KilledAfterCatalog,
    FrozenAtStore,
    FrozenAtCatalog,
    StoreLosesAnswers,
    CatalogLosesAnswers,
    KillExecutor,
    Rescale,
    SecondWriter,
    Maintenance,
];

struct Trial {
    pods: Pods,
    store: Proxy,
    catalog: Proxy,
    /// As others reach them.
    numbers: [Table; 2],
    foreign_rows: usize,
}

impl Trial {
    fn written(&self, sink: &str) -> f64 {
        self.pods.project.metric(&["weir_sink_records_total", &format!("\"{sink}\"")])
    }

    /// Until each table has had two more commits.
    fn wait_for_flow(&self) {
        for _ in 0..2 {
            let before = ["delta", "iceberg"].map(|sink| (sink, self.written(sink)));
            wait("commits", || before.iter().all(|(sink, rows)| self.written(sink) > *rows));
        }
        assert!(self.pods.project.api("status")["failure"].is_null());
    }

    fn kill_everything(&mut self) {
        self.pods.driver.kill();
        self.pods.names().iter().for_each(|name| self.pods.destroy_reader(name));
    }

    fn start_again(&mut self) {
        [&self.store, &self.catalog].into_iter().for_each(|proxy| proxy.set(Weather::Clear));
        self.pods.replace_driver();
        (0..2).for_each(|_| self.pods.add_reader());
        self.wait_for_flow();
    }

    fn signal_executors(&mut self, names: &[String], signal: &str) {
        names.iter().for_each(|name| self.pods.readers.get_mut(name).unwrap().executor.signal(signal));
    }

    fn inflict(&mut self, fault: Fault) {
        let is_of_catalog = matches!(fault, LateToCatalog | KilledAfterCatalog | FrozenAtCatalog | CatalogLosesAnswers);
        let proxy = |trial: &Self, act: &dyn Fn(&Proxy)| act(if is_of_catalog { &trial.catalog } else { &trial.store });
        let request = match fault {
            LateToStore(text) | KilledAfterStore(text) => text,
            _ if is_of_catalog => ICEBERG_COMMIT,
            _ => DELTA_COMMIT,
        };
        let old = self.pods.names();
        match fault {
            LateToStore(_) | LateToCatalog => {
                proxy(self, &|proxy| proxy.hold_back(request));
                self.kill_everything();
                self.start_again();
                proxy(self, &Proxy::release);
            }
            KilledAfterStore(_) | KilledAfterCatalog => {
                proxy(self, &|proxy| proxy.hold_back(request));
                self.kill_everything();
                proxy(self, &Proxy::release);
                self.start_again();
            }
            FrozenAtStore | FrozenAtCatalog => {
                proxy(self, &|proxy| proxy.hold_back(request));
                self.signal_executors(&old, "STOP");
                proxy(self, &|proxy| proxy.set(Weather::Clear));
                (0..2).for_each(|_| self.pods.add_reader());
                self.wait_for_flow();
                self.signal_executors(&old, "CONT");
                proxy(self, &Proxy::release);
                self.pods.wait_for_readers();
                old.iter().for_each(|name| self.pods.drain_reader(name));
            }
            StoreLosesAnswers | CatalogLosesAnswers => {
                // The commit takes effect while its sender, who lives on, has lost the connection.
                proxy(self, &|proxy| proxy.hold_back(request));
                proxy(self, &Proxy::release);
                proxy(self, &|proxy| proxy.set(Weather::AnswersLost));
                self.pods.project.wait_for_trouble("the table ");
                proxy(self, &|proxy| proxy.set(Weather::Clear));
            }
            KillExecutor => {
                self.pods.readers.get_mut(&old[0]).unwrap().executor.kill();
                assert_eq!(self.pods.restart_containers(), 1);
            }
            Rescale => {
                self.pods.add_reader();
                self.wait_for_flow();
                self.pods.drain_reader(&old[0]);
            }
            SecondWriter => {
                self.numbers.iter().for_each(|table| drop(table.call("append", json!([[{"id": -1, "odd": 1}]]))));
                self.foreign_rows += 1;
            }
            Maintenance => self.numbers.iter().for_each(Table::maintain),
        }
        self.wait_for_flow();
        assert_eq!(self.pods.restart_containers(), 0, "a container has ended by itself");
    }
}

/// `WEIR_TEST_FAULTS` is how many faults to inflict; by default, each kind once.
#[test]
#[ignore = "needs root and servers: tests/run faults"]
fn tables_hold_each_row_once_and_no_file_that_no_commit_names() {
    let mut random = fastrand::Rng::with_seed(number("WEIR_TEST_SEED").unwrap_or(1));
    let broker = Broker::start(|_| String::new());
    let lake = Lake::on_s3();
    let minio = lake.minio.as_ref().unwrap();
    let (store, catalog) = (Proxy::start(minio.address), Proxy::start(lake.catalog));
    let kafka = broker.client();
    let change_data = ChangeData::start(&kafka);
    let judge = Judge::start(&kafka);
    let foreign = ["numbers/odd=0/part-of-another.parquet", "iceberg/shop/numbers/data/part-of-another.parquet"];
    foreign.iter().for_each(|file| minio.put(file, b"not committed yet".to_vec()));

    let (numbers, mirror) = (lake.both("numbers"), lake.iceberg("orders"));
    let delta =
        numbers[0].with(json!({"options": s3_options(store.address), "partitionBy": ["odd"], "rollInterval": "1s"}));
    let properties = json!({
        "s3.endpoint": format!("http://{}", store.address), "s3.access-key-id": "testbed", "s3.secret-access-key": "testbed-secret",
        "table-default.commit.retry.num-retries": "30", "table-default.commit.retry.max-wait-ms": "200",
    });
    let behind =
        json!({"catalog": format!("http://{}", catalog.address), "properties": properties, "rollInterval": "1s"});
    let mut orders = mirror
        .with(behind.clone())
        .with(json!({"upsertKey": ["id"], "partitionBy": ["bucket(2, customer)"]}))
        .sink("orders");
    orders["name"] = json!("mirror");
    let [_, mut changes] = ChangeData::sources();
    changes["kafka"]["brokers"] = json!([kafka.0]);
    let spec = json!({
        "batchInterval": "200ms",
        "backpressure": {"minRate": 2_000},
        "sources": [judge.source(), changes],
        "steps": [{"name": "result", "sql": "SELECT id, id % 2 AS odd FROM numbers"}],
        "sinks": [judge.sink(), delta.sink("result"), numbers[1].with(behind).sink("result"), orders],
        "checkpoint": {"path": "s3://weir/judge", "options": s3_options(minio.address), "interval": "500ms"},
    });
    let mut trial = Trial { pods: Pods::start_limited(spec, 2, 256), store, catalog, numbers, foreign_rows: 0 };
    trial.wait_for_flow();
    let mut deck = Vec::new();
    for count in 1..=number("WEIR_TEST_FAULTS").unwrap_or(FAULTS.len() as u64) {
        if deck.is_empty() {
            deck = FAULTS.to_vec();
            random.shuffle(&mut deck);
        }
        let fault = deck.pop().unwrap();
        println!("{count}. {fault:?}");
        change_data.change(&mut random);
        trial.inflict(fault);
    }

    // Its next commit is also what cleans up after the last fault.
    change_data.change(&mut random);
    let query = "SELECT id, customer, amount * 100 AS cents, due::text FROM orders ORDER BY id";
    let plain = |row: &Value, cents: f64| json!([row["id"], row["customer"], cents.round(), row["due"]]);
    let expected: Vec<Value> =
        change_data.source.rows(query).iter().map(|row| plain(row, row["cents"].as_f64().unwrap())).collect();
    assert!(expected.len() > 100);
    let produced = judge.stop_input();
    wait("the mirror to equal its database", || {
        mirror
            .call_java("rows")
            .iter()
            .map(|row| plain(row, row["amount"].as_f64().unwrap() * 100.0))
            .eq(expected.iter().cloned())
    });
    trial.pods.driver.drain();
    for rows in [trial.numbers[0].rows(), trial.numbers[1].rows(), trial.numbers[1].call_java("rows")] {
        let ids = ids(&rows);
        assert!(ids[..trial.foreign_rows].iter().all(|id| *id == -1));
        assert_each_once(&ids[trial.foreign_rows..], produced);
    }
    println!("{produced} records, each once");
    for table in trial.numbers.iter().chain([&mirror]) {
        assert_eq!(table.describe()["orphans"], json!([]));
    }
    assert!(foreign.iter().all(|file| minio.has(file)));
}

#[test]
#[ignore = "needs root and servers: tests/run faults"]
fn a_thousand_partitions_fit_in_512_mebibytes() {
    const ROWS: i64 = 3_000_000;
    let lake = Lake::local();
    let tables = lake.both("t").map(|table| table.with(json!({"partitionBy": ["part"], "rollInterval": "1h"})));
    let sql = "SELECT id, id % 1000 AS part, md5(CAST(id AS STRING)) AS hash, repeat('x', 150) AS filler FROM rows";
    let spec = json!({
        "readers": {"resources": {"limits": {"memory": "512Mi"}}},
        "backpressure": {"initialRate": 200_000},
        "sources": [{"name": "rows", "generator": {"count": ROWS}}],
        "steps": [{"name": "result", "sql": sql}],
        "sinks": tables.iter().map(|table| table.sink("result")).collect::<Vec<_>>(),
        "checkpoint": {"path": "state"},
    });
    let project = crate::support::process::Project::new(spec);
    let command = project.command(&["run", "job.yaml", "--until-idle", "--listen=127.0.0.1:0"]);
    let mut run = crate::support::process::Process::spawn_confined(&command, 512);
    let mut peak = 0;
    wait("the job to end", || {
        peak = peak.max(weir_protocol::process::private_bytes(run.id()).unwrap_or(0) >> 20);
        !run.is_running()
    });
    run.end().expect(0);
    println!("the most private memory was {peak} MiB");
    for table in &tables {
        let described = table.describe();
        assert!(described["sizes"].as_array().unwrap().len() >= 1_000);
        assert_eq!(described["rows"], ROWS);
    }
}
