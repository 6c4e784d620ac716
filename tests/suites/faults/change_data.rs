//! The judged job's way from PostgreSQL through Debezium, Kafka and a continuous join into another PostgreSQL.

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::bad_rows::OtherSinks;
use crate::support::{free_address, kafka::Kafka, process::Process, servers::Postgres, wait};

const QUERY: &str = "SELECT region, count(*) AS orders, sum(amount) AS total, min(due) AS due, max(placed) AS placed, \
    max(length(note)) AS note FROM orders LEFT JOIN customers ON customer = customers.id GROUP BY region";

/// The notes are large enough for Debezium to leave them out of an update.
const TABLES: &str = "CREATE TABLE customers (id bigint PRIMARY KEY, region text, note text);
    CREATE TABLE orders (id bigint PRIMARY KEY, customer bigint, amount numeric(10, 2), due date, placed timestamp);
    CREATE SEQUENCE ids;
    INSERT INTO customers SELECT id, 'r' || id % 4, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200 + id) n)
        FROM generate_series(1, 20) id";

fn insert(count: usize) -> String {
    format!(
        "INSERT INTO orders SELECT id, nullif(id % 23, 0), (id * 37 % 1000 - 200) / 100.0, date '2024-03-01' - id::int,
            timestamp '2024-03-01 00:00:00.000001' + id * interval '1.5 s'
        FROM (SELECT nextval('ids') AS id FROM generate_series(1, {count})) new"
    )
}

pub struct ChangeData {
    debezium: Process,
    pub source: Postgres,
    kafka: Kafka,
    folder: TempDir,
}

fn start_debezium(folder: &TempDir, kafka: &Kafka, source: &Postgres) -> Process {
    let [database, own] = [source.address, free_address()].map(|address| address.port().to_string());
    Process::server(&["debezium", folder.path().to_str().unwrap(), &kafka.0, &database, &own])
}

impl ChangeData {
    pub fn start(kafka: &Kafka) -> Self {
        let source = Postgres::start();
        source.run(&format!("{TABLES}; {}", insert(200)));
        ["db.public.customers", "db.public.orders"].iter().for_each(|topic| kafka.create(topic, 3));
        let folder = tempfile::tempdir().unwrap();
        Self { debezium: start_debezium(&folder, kafka, &source), source, kafka: kafka.clone(), folder }
    }

    pub fn sources() -> [Value; 2] {
        let source = |table: &str, mode: &str, schema: &str| {
            let kafka = json!({"topics": [format!("db.public.{table}")], "startFrom": "Earliest", "mode": mode});
            json!({"name": table, "kafka": kafka, "format": "Json", "changes": "Debezium", "key": ["id"], "schema": schema})
        };
        [
            source("customers", "Direct", "id BIGINT, region STRING, note STRING"),
            source(
                "orders",
                "Receiver",
                "id BIGINT, customer BIGINT, amount DECIMAL(10, 2), due DATE, placed TIMESTAMP",
            ),
        ]
    }

    pub fn step() -> Value {
        json!({"name": "regions", "continuous": {}, "sql": QUERY})
    }

    /// It creates the table.
    pub fn sink(sinks: &OtherSinks) -> Value {
        sinks.postgres.run(
            "CREATE TABLE regions (region text UNIQUE, orders bigint, total numeric, due date, placed timestamp, note int)",
        );
        let table = json!({"url": sinks.url(), "table": "regions", "upsertKey": ["region"]});
        json!({"name": "regions", "from": "regions", "postgres": table})
    }

    /// No customer is both updated and deleted: Debezium could repeat that update without the note, which is a bad record.
    pub fn change(&self, random: &mut Rng) {
        let [a, b, c, d] = [(); 4].map(|()| random.u8(..11));
        self.source.run(&format!(
            "{}; UPDATE orders SET amount = amount + 0.01, customer = customer % 22 + 1 WHERE id % 11 = {a};
            DELETE FROM orders WHERE id % 11 = {b};
            UPDATE orders SET id = nextval('ids') WHERE id % 11 = {c};
            UPDATE customers SET region = 'r' || (id + {a}) % 5 WHERE id % 11 = {d} AND id <= 15;
            DELETE FROM customers WHERE id = 16 + {b};
            INSERT INTO customers VALUES (16 + {c}, 'r{a}', 'new') ON CONFLICT DO NOTHING",
            insert(30)
        ));
    }

    /// It repeats what it has sent since it last stored its position. Without one, it would miss deletes.
    pub fn restart_debezium(&mut self, sinks: &OtherSinks, random: &mut Rng) {
        wait("Debezium to store its position", || {
            let stored = std::fs::read(self.folder.path().join("offsets")).unwrap_or_default();
            !stored.is_empty() && !String::from_utf8_lossy(&stored).contains("snapshot")
        });
        self.change(random);
        self.judge(sinks);
        self.debezium.kill();
        self.debezium = start_debezium(&self.folder, &self.kafka, &self.source);
    }

    #[track_caller]
    pub fn judge(&self, sinks: &OtherSinks) {
        let expected = self.source.rows(&format!("{QUERY} ORDER BY region"));
        assert!(expected.len() > 2, "{expected:?}");
        wait("the table to equal the query on its database", || {
            sinks.postgres.rows("SELECT * FROM regions ORDER BY region") == expected
        });
    }
}
