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
    let url = Postgres::url(server.address);
    let table = "x\"; DROP TABLE y; --";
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
fn values_arrive_as_the_servers_own_casts_would_have_them() {
    let server = Postgres::start();
    server.run(
        "CREATE DOMAIN document AS jsonb; CREATE DOMAIN tally AS int; CREATE TYPE blob AS (raw bytea, weight float8)",
    );
    let bytes = "decode('ff00', 'hex')";
    // A column's type, weir's expression, and PostgreSQL's for the same value.
    let columns = [
        ("jsonb", r#"'{"a": [1]}'"#.to_owned(), r#"'{"a": [1]}'"#),
        ("json", r#"'"quoted"'"#.to_owned(), r#"'"quoted"'"#),
        ("document", "'[true]'".to_owned(), "'[true]'"),
        ("jsonb", "CAST(NULL AS STRING)".to_owned(), "NULL"),
        ("jsonb[]", r#"['{"a": 1}', NULL]"#.to_owned(), r#"ARRAY['{"a": 1}', NULL]"#),
        ("jsonb", "['{}']".to_owned(), r#"'["{}"]'"#),
        ("jsonb", "CAST(1.5 AS DOUBLE)".to_owned(), "'1.5'"),
        ("text", r#"'{"a": 1}'"#.to_owned(), r#"'{"a": 1}'"#),
        ("int", "round(CAST(2.6 AS DOUBLE))".to_owned(), "3"),
        ("tally", "CAST(-4 AS FLOAT)".to_owned(), "-4"),
        ("bigint", "CAST(4611686018427387904 AS DOUBLE)".to_owned(), "4611686018427387904"),
        ("smallint", "CAST(7 AS DECIMAL(5,2))".to_owned(), "7"),
        ("int", "CAST(NULL AS DOUBLE)".to_owned(), "NULL"),
        ("int[]", "[CAST(1 AS DOUBLE), NULL]".to_owned(), "ARRAY[1, NULL]"),
        ("float8[]", "[CAST('NaN' AS DOUBLE), CAST('-inf' AS DOUBLE), 0.1, NULL]".to_owned(), "'{NaN,-inf,0.1,NULL}'"),
        ("bytea[]", format!("[{bytes}, nullif({bytes}, {bytes})]"), r"ARRAY['\xff00'::bytea, NULL]"),
        ("bytea[]", format!("[[{bytes}], [{bytes}]]"), r"ARRAY[['\xff00'::bytea], ['\xff00']]"),
        ("blob", format!("named_struct('raw', {bytes}, 'weight', CAST('NaN' AS DOUBLE))"), r"ROW('\xff00', 'NaN')"),
        ("blob[]", format!("[named_struct('raw', {bytes})]"), r"ARRAY[ROW('\xff00', NULL)]"),
        ("jsonb", format!("named_struct('raw', [{bytes}])"), r#"'{"raw": ["/wA="]}'"#),
    ];
    let mut declared = Vec::new();
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for (index, (kind, our, their)) in columns.iter().enumerate() {
        declared.push(format!("c{index} {kind}"));
        ours.push(format!("{our} AS c{index}"));
        theirs.push(format!("{their}::{kind} AS c{index}"));
    }
    let expected = server.rows(&format!("SELECT 0 AS id, {}", theirs.join(", ")));
    for (delivery, key) in [("AtLeastOnce", json!([])), ("ExactlyOnce", json!(["id"]))] {
        server.run(&format!("CREATE TABLE {delivery} (id int PRIMARY KEY, {})", declared.join(", ")));
        let sink = json!({"url": Postgres::url(server.address), "table": delivery, "upsertKey": key});
        let sql = format!("SELECT CAST(id AS DOUBLE) AS id, {} FROM rows", ours.join(", "));
        Project::new(writing(1, &sql, sink, delivery)).run_to_end(&[]).expect(0);
        assert_eq!(server.rows(&format!("SELECT * FROM {delivery}")), expected);
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn null_keys_are_distinct_unless_the_index_says_otherwise() {
    let server = Postgres::start();
    let sql = "SELECT 1 AS a, nullif(id % 2, 0) AS b, id FROM rows";
    for (table, unique, expected) in [
        ("apart", "UNIQUE (b, a)", &[0, 2, 4, 5][..]),
        ("together", "UNIQUE NULLS NOT DISTINCT (b, a)", &[4, 5]),
        ("covering", "UNIQUE NULLS NOT DISTINCT (b, a) INCLUDE (id)", &[4, 5]),
    ] {
        // That clause came with PostgreSQL 15.
        if unique.contains("NULLS") && server.run("SHOW server_version_num")[0].as_str() < "150000" {
            continue;
        }
        server.run(&format!("CREATE TABLE {table} (a int, b int, id int, {unique})"));
        let sink = json!({"url": Postgres::url(server.address), "table": table, "upsertKey": ["a", "b"]});
        Project::new(writing(6, sql, sink, "AtLeastOnce")).run_to_end(&[]).expect(0);
        assert_eq!(ids(&server.rows(&format!("SELECT id FROM {table} ORDER BY id"))), expected, "{table}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn rows_that_are_skipped_are_counted_in_the_log_with_a_reason() {
    let server = Postgres::start();
    server.run("CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE EXCEPTION 'unlucky'; END$$");
    // Every fourth row has a fraction, one has text that is not JSON, and a trigger refuses one.
    let sql = "SELECT id, CASE WHEN id % 4 = 0 THEN 0.5 ELSE 1.0 END AS n, CASE WHEN id = 7 THEN 'plain' END AS doc FROM rows";
    for delivery in ["AtLeastOnce", "ExactlyOnce"] {
        server.run(&format!(
            "CREATE TABLE {delivery} (id int, n int, doc jsonb);
             CREATE TRIGGER refuse BEFORE INSERT ON {delivery} FOR EACH ROW WHEN (NEW.id = 13) EXECUTE FUNCTION refuse()"
        ));
        let mut spec = writing(200, sql, json!({"url": Postgres::url(server.address), "table": delivery}), delivery);
        spec["onBadRecord"] = json!("Skip");
        let log = Project::new(spec).run_to_end(&[]).expect(0).stderr;
        assert_eq!(server.run(&format!("SELECT count(*) FROM {delivery}")), ["148"]);
        assert_contains(&log, "invalid input syntax for type bigint: \"0.5\"");
        let counts =
            log.split("sink out: ").skip(1).map(|rest| rest.trim_start_matches("rejected ").split(' ').next().unwrap());
        let counts: Vec<u64> = counts.map(|count| count.parse().unwrap()).collect();
        assert!(counts.iter().sum::<u64>() == 52 && counts.len() < 10, "{log}");
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn a_statement_that_is_given_up_has_no_effect_and_does_not_run_on() {
    let server = Postgres::start();
    server.run(
        "CREATE TABLE t (id bigint, timeout text DEFAULT current_setting('statement_timeout')); CREATE TABLE gate ();
         CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS
           $$BEGIN WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP; RETURN NULL; END$$;
         CREATE TRIGGER stall BEFORE INSERT ON t EXECUTE FUNCTION stall()",
    );
    let stalled = || server.run("SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'INSERT%'");
    let mut spec =
        writing(1, "SELECT id FROM rows", json!({"url": Postgres::url(server.address), "table": "t"}), "AtLeastOnce");
    spec["checkpoint"] = json!({"path": "checkpoint"});
    let mut pods = Pods::start(spec, 1);
    wait("the statement", || stalled().len() == 1);

    // A new driver rolls the batch back, and the executor cancels its statement.
    let first = stalled().remove(0);
    drop(pods.replace_driver());
    wait("another statement alone", || matches!(&stalled()[..], [only] if *only != first));

    // An executor that dies cancels nothing.
    pods.destroy_reader(&pods.names()[0]);
    pods.add_reader();
    wait("two statements", || stalled().len() == 2);
    server.run("INSERT INTO gate DEFAULT VALUES");
    wait("the row", || stalled().is_empty() && pods.project.metric(&["weir_sink_records_total"]) == 1.0);
    assert_eq!(server.rows("SELECT * FROM t"), [json!({"id": 0, "timeout": "1min"})]);
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn tls_is_verified_where_the_url_asks_and_mistakes_are_named_without_the_password() {
    let server = Postgres::start();
    let url = Postgres::url(server.address);
    let roots = server.certificates.path("ca.pem");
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
        assert_contains(&project.weir(&["check", "job.yaml"]).expect(1).stdout, expected);
        let run = project.start(&[]);
        project.wait_for_trouble(expected);
        assert!(!(run.stderr() + &project.api("status").to_string()).contains("hunter2"));
    }
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn a_client_certificate_logs_in_at_the_first_host_that_answers_and_may_rotate() {
    let server = Postgres::start();
    let path = |name| server.certificates.path(name).display().to_string();
    // Both are of version 1, as PostgreSQL's manual makes them.
    server.certificates.run(
        "for name in app server; do openssl req -new -nodes -subj /CN=$name -keyout $name.key -out $name.csr && \
         openssl x509 -req -in $name.csr -CA ca.pem -CAkey ca.key -out $name.pem; done && cp server.pem me.pem && cp server.key me.key",
    );
    server.run("CREATE USER app SUPERUSER; CREATE TABLE t (id int, who text DEFAULT current_user)");
    server.run(&format!("ALTER SYSTEM SET ssl_ca_file = '{}'", path("ca.pem")));
    let rules = "hostssl all app all cert\nhost all weir all scram-sha-256\n";
    std::fs::write(&server.run("SHOW hba_file")[0], rules).unwrap();
    server.run("SELECT pg_reload_conf()");
    let hosts = format!("{},{}", crate::support::free_address(), server.address);
    let url =
        format!("postgres://app@{hosts}/postgres?sslmode=require&sslcert={}&sslkey={}", path("me.pem"), path("me.key"));
    let project = Project::new(writing(1, "SELECT id FROM rows", json!({"url": url, "table": "t"}), "AtLeastOnce"));
    let mut run = project.start(&["--until-idle"]);
    project.wait_for_trouble("certificate authentication failed");
    server.certificates.run("cp app.pem me.pem && cp app.key me.key");
    run.end().expect(0);
    assert_eq!(server.run("SELECT who FROM t"), ["app"]);
}

#[test]
#[ignore = "needs PostgreSQL: tests/run postgres"]
fn inserts_are_exactly_once_through_lost_answers_and_dead_and_frozen_readers() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.address);
    server.run("CREATE TABLE t (id bigint)");
    let mut spec =
        writing(0, "SELECT id FROM rows", json!({"url": Postgres::url(proxy.address), "table": "t"}), "ExactlyOnce");
    spec["sources"][0]["generator"] = json!({"rate": 5_000});
    spec["checkpoint"] = json!({"path": "checkpoint", "interval": "100ms"});
    let mut pods = Pods::start(spec.clone(), 2);
    let count = || server.run("SELECT count(*) FROM t")[0].parse::<i64>().unwrap();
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
