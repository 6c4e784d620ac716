//! From PostgreSQL through Debezium, Kafka and a continuous join into another PostgreSQL, while processes are killed.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{
    free_address,
    pods::Pods,
    process::Process,
    servers::{Broker, Postgres},
    wait,
};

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

fn change(source: &Postgres, random: &mut Rng) {
    let [a, b, c, d] = [(); 4].map(|()| random.u8(..11));
    source.run(&format!(
        "{}; UPDATE orders SET amount = amount + 0.01, customer = customer % 22 + 1 WHERE id % 11 = {a};
        DELETE FROM orders WHERE id % 11 = {b};
        UPDATE orders SET id = nextval('ids') WHERE id % 11 = {c};
        UPDATE customers SET region = 'r' || (id + {a}) % 5 WHERE id % 11 = {d};
        DELETE FROM customers WHERE id = {b}",
        insert(30)
    ));
}

fn spec(broker: &Broker, sink: &Postgres) -> Value {
    let source = |table: &str, mode: &str, schema: &str| {
        let topic = format!("db.public.{table}");
        broker.client().create(&topic, 3);
        let kafka = json!({"brokers": broker.addresses[..1], "topics": [topic], "startFrom": "Earliest", "mode": mode});
        json!({"name": table, "kafka": kafka, "format": "Json", "changes": "Debezium", "key": ["id"], "schema": schema})
    };
    let table = json!({"url": Postgres::url(sink.address), "table": "regions", "upsertKey": ["region"]});
    json!({
        "batchInterval": "300ms",
        "sources": [
            source("customers", "Direct", "id BIGINT, region STRING, note STRING"),
            source("orders", "Receiver", "id BIGINT, customer BIGINT, amount DECIMAL(10, 2), due DATE, placed TIMESTAMP"),
        ],
        "steps": [{"name": "regions", "continuous": {}, "sql": QUERY}],
        "sinks": [{"name": "out", "from": "regions", "postgres": table}],
        // Debezium may repeat the update of a customer that has since been deleted, without the note.
        "onBadRecord": "Skip",
        "checkpoint": {"path": "state"},
    })
}

#[test]
#[ignore = "needs root and servers: tests/run faults"]
fn change_data_ends_equal_to_the_query_on_its_database() {
    let broker = Broker::start(|_| String::new());
    let [source, sink] = [Postgres::start(), Postgres::start()];
    source.run(&format!("{TABLES}; {}", insert(200)));
    sink.run(
        "CREATE TABLE regions (region text UNIQUE, orders bigint, total numeric, due date, placed timestamp, note int)",
    );
    let mut pods = Pods::start_confined(spec(&broker, &sink), 2);
    let folder = tempfile::tempdir().unwrap();
    let start_debezium = || {
        let [database, own] = [source.address, free_address()].map(|address| address.port().to_string());
        Process::server(&["debezium", folder.path().to_str().unwrap(), &broker.client().0, &database, &own])
    };
    let wait_until_equal = |what: &str| {
        let expected = source.rows(&format!("{QUERY} ORDER BY region"));
        assert!(expected.len() > 3, "{expected:?}");
        wait(what, || sink.rows("SELECT * FROM regions ORDER BY region") == expected);
    };
    let mut debezium = start_debezium();
    wait_until_equal("the snapshot");

    let mut random = Rng::with_seed(super::number("WEIR_TEST_SEED").unwrap_or(1));
    for fault in ["Debezium", "an executor", "a reader", "a new reader", "the driver", "all pods"] {
        change(&source, &mut random);
        wait_until_equal("the changes before a fault");
        change(&source, &mut random);
        let victim = pods.names().remove(0);
        match fault {
            // It repeats what it has sent since it last stored its position. Without one, it would miss deletes.
            "Debezium" => {
                wait("Debezium to store its position", || {
                    let stored = std::fs::read(folder.path().join("offsets")).unwrap_or_default();
                    !stored.is_empty() && !String::from_utf8_lossy(&stored).contains("snapshot")
                });
                change(&source, &mut random);
                wait_until_equal("the changes that it will repeat");
                debezium.kill();
                debezium = start_debezium();
            }
            "an executor" => {
                pods.readers.get_mut(&victim).unwrap().executor.kill();
                pods.restart_containers();
            }
            "a reader" => pods.destroy_reader(&victim),
            "a new reader" => pods.add_reader(),
            "the driver" | "all pods" => {
                pods.driver.kill();
                if fault == "all pods" {
                    pods.names().iter().for_each(|name| pods.destroy_reader(name));
                    (0..3).for_each(|_| pods.add_reader());
                }
                pods.replace_driver();
            }
            _ => unreachable!(),
        }
        change(&source, &mut random);
        wait_until_equal(&format!("the changes after this fault: {fault}"));
    }
}
