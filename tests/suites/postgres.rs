//! PostgreSQL as a sink and as a table, on a real server.

use serde_json::{Value, json};

use crate::support::{
    assert_contains, assert_each_once, ids,
    pods::Pods,
    process::Project,
    proxy::{Proxy, Weather},
    rows_in,
    servers::Postgres,
    wait,
};

fn writing(count: i64, sql: &str, postgres: Value, delivery: &str) -> Value {
    json!({
        "batchInterval": "100ms",
        "sources": [{"name": "rows", "generator": {"count": count}}],
        "steps": [{"name": "shaped", "sql": sql}],
        "sinks": [{"name": "out", "from": "shaped", "postgres": postgres, "delivery": delivery}],
    })
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn every_type_goes_in_and_comes_back_as_a_table_and_text_stays_text() {
    let server = Postgres::start();
    let (url, table) = (Postgres::url(server.address), "x\"; DROP TABLE y; --");
    server.run(
        r#"CREATE TABLE "x""; DROP TABLE y; --" (userid int, "it's ""odd""" text, price numeric(9,2), nan float8,
        at timestamptz, day date, raw bytea, tags text[], nested jsonb, spare text DEFAULT 'kept')"#,
    );
    let sql = r#"SELECT id AS userId, '''); --\' AS "it's ""odd""", CAST(1.25 AS DECIMAL(9,2)) AS price, CAST('NaN' AS DOUBLE) AS nan,
        TIMESTAMP '2026-01-31 09:00:00.5' AS at, DATE '2026-01-31' AS day, decode('00ff', 'hex') AS raw, ['a,"b', NULL] AS tags,
        named_struct('x', 1) AS nested FROM rows"#;
    Project::new(writing(1, sql, json!({"url": url, "table": table}), "AtLeastOnce")).run_to_end(&[]).expect(0);

    let schema = "userId INT, `it's \"odd\"` STRING, price DECIMAL(9,2), nan STRING, at TIMESTAMP, day DATE, raw BINARY, \
                  tags ARRAY<STRING>, nested STRUCT<x: INT>, spare STRING";
    let reading = |query: &str| {
        Project::new(json!({
            "sources": [{"name": "rows", "generator": {"count": 1}}],
            "tables": [{"name": "t", "postgres": {"url": url, "query": query}, "schema": schema}],
            "steps": [{"name": "joined", "sql": "SELECT t.* FROM rows JOIN t ON id = userId"}],
            "sinks": [{"name": "out", "from": "joined", "console": {}, "format": "Json"}],
        }))
        .run_to_end(&[])
    };
    let expected = json!({"userId": 0, "it's \"odd\"": "'); --\\", "price": 1.25, "nan": "NaN", "at": "2026-01-31T09:00:00.500Z",
        "day": "2026-01-31", "raw": "AP8=", "tags": ["a,\"b", null], "nested": {"x": 1}, "spare": "kept"});
    assert_eq!(reading(r#"SELECT * FROM "x""; DROP TABLE y; --";"#).expect(0).rows(), [expected]);
    assert_contains(
        &reading("SELECT 1 AS user_id").expect(1).stderr,
        "table t: its query gives no column `userId`; did you mean `user_id`?",
    );
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn an_upsert_keeps_each_keys_last_row() {
    let server = Postgres::start();
    server.run("CREATE SCHEMA app; CREATE TABLE app.latest (k int PRIMARY KEY, id bigint)");
    let sink = json!({"url": Postgres::url(server.address), "table": "app.latest", "upsertKey": ["k"]});
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        server.run("TRUNCATE app.latest");
        Project::new(writing(20_000, "SELECT id % 10 AS k, id FROM rows", sink.clone(), delivery))
            .run_to_end(&[])
            .expect(0);
        assert!(ids(&server.rows("SELECT id FROM app.latest ORDER BY id")).into_iter().eq(19_990..20_000));
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn a_row_that_is_refused_stops_the_job_or_goes_to_the_dead_letter_alone() {
    let server = Postgres::start();
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        server.run(&format!("CREATE TABLE {delivery} (id bigint PRIMARY KEY CHECK (id <> 77), s varchar(3))"));
        let sink = json!({"url": Postgres::url(server.address), "table": delivery, "upsertKey": ["id"]});
        let mut spec = writing(1_000, "SELECT id, CASE WHEN id = 500 THEN 'long' END AS s FROM rows", sink, delivery);
        spec["checkpoint"] = json!({"path": "checkpoint"});
        let project = Project::new(spec.clone());
        assert_contains(&project.run_to_end(&[]).expect(1).stderr, "violates check constraint");
        spec["deadLetter"] = json!({"file": {"path": "dead"}});
        project.edit(spec);
        project.run_to_end(&[]).expect(0);
        assert_eq!(server.run(&format!("SELECT count(*) FROM {delivery}")), ["998"]);
        let errors: String =
            rows_in(&project.path("dead")).iter().map(|letter| format!("{}\n", letter["error"])).collect();
        assert!(
            errors.lines().count() == 2 && errors.contains("check constraint") && errors.contains("too long"),
            "{errors}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn tls_is_verified_where_the_url_asks_and_mistakes_are_named_without_the_password() {
    let server = Postgres::start();
    let (url, roots) = (Postgres::url(server.address), server.certificates.path("ca.pem"));
    let job = |url: String, table: &str| {
        Project::new(writing(1, "SELECT id FROM rows", json!({"url": url, "table": table}), "AtLeastOnce"))
    };
    server.run(
        "CREATE FUNCTION is_tls() RETURNS bool LANGUAGE sql AS 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
         CREATE TABLE t (place serial, id int, tls bool DEFAULT is_tls()); CREATE TABLE other (ident int)",
    );
    for options in ["sslmode=disable", "", &format!("sslmode=verify-full&sslrootcert={}", roots.display())] {
        job(format!("{url}?{options}"), "t").run_to_end(&[]).expect(0);
    }
    assert_eq!(server.run("SELECT tls FROM t ORDER BY place"), ["f", "t", "t"]);
    for (url, table, expected) in [
        (format!("{url}?sslmode=verify-full"), "t", "invalid peer certificate"),
        (url.replace("hunter2", "hunter23"), "t", "password authentication failed"),
        (url.clone(), "absent", "there is no table absent; create it"),
        (url.clone(), "other", "the table other has no column `id`"),
    ] {
        let project = job(url, table);
        let run = project.start(&[]);
        project.wait_for_trouble(expected);
        assert!(!(run.stderr() + &project.api("status").to_string()).contains("hunter2"));
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn inserts_are_exactly_once_through_lost_answers_and_dead_and_frozen_readers() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.address);
    server.run("CREATE TABLE t (id bigint)");
    let mut spec =
        writing(0, "SELECT id FROM rows", json!({"url": Postgres::url(proxy.address), "table": "t"}), "ExactlyOnce");
    (spec["sources"][0]["generator"], spec["checkpoint"]) =
        (json!({"rate": 5_000}), json!({"path": "checkpoint", "interval": "100ms"}));
    let (mut pods, count) =
        (Pods::start(spec.clone(), 2), || server.run("SELECT count(*) FROM t")[0].parse::<i64>().unwrap());
    let flow = || {
        let before = count();
        wait("more rows", || count() > before + 1_500);
    };
    for round in 0..12 {
        flow();
        let victim = pods.names().remove(0);
        match round % 6 {
            0 | 3 => {
                proxy.set(Weather::AnswersLost);
                pods.project.wait_for_trouble("sink out: PostgreSQL at ");
                proxy.set(Weather::Clear);
            }
            1 | 4 => drop(pods.replace_driver()),
            2 => {
                pods.destroy_reader(&victim);
                pods.add_reader();
            }
            _ => {
                pods.readers.get_mut(&victim).unwrap().executor.signal("STOP");
                flow();
                pods.readers.get_mut(&victim).unwrap().executor.signal("CONT");
            }
        }
    }
    pods.wait_for_readers();
    flow();
    pods.driver.drain();
    // The readers have not come equally far, so a last run evens them up.
    let end = count() + 20_000;
    spec["sources"][0]["generator"] = json!({"count": end});
    pods.project.edit(spec);
    pods.project.run_to_end(&[]).expect(0);
    assert_each_once(&ids(&server.rows("SELECT id FROM t")), end);
}
