//! The judged job's steps that fail on one row in a thousand, its sinks beside Kafka and files, and the verdict on both.

use std::{collections::BTreeSet, fs, net::SocketAddr};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::stateful::KEYS;
use crate::support::{free_address, http, ids, json_lines, process::Project, proxy::Proxy, rows_in, servers::Postgres};

const SHARE: &str = "1000 / (id % 1000)";

pub struct OtherSinks {
    pub postgres: Postgres,
    pub to_postgres: Proxy,
    http: http::Server,
    http_address: SocketAddr,
}

fn is_bad(id: &i64) -> bool {
    id % 1_000 == 0
}

impl OtherSinks {
    pub fn start() -> Self {
        let postgres = Postgres::start();
        postgres.run(
            "CREATE TABLE divided (id bigint, share bigint); CREATE TABLE shares (k bigint PRIMARY KEY, total bigint)",
        );
        let http_address = free_address();
        let http = http::Server::start(http_address, |_| 200);
        Self { to_postgres: Proxy::start(postgres.address), postgres, http, http_address }
    }

    pub fn steps() -> Vec<Value> {
        vec![
            json!({"name": "divided", "sql": format!("SELECT id, {SHARE} AS share FROM direct")}),
            json!({
                "name": "shares",
                "state": {"key": ["k"], "schema": "k BIGINT, total BIGINT"},
                "sql": format!("SELECT k, sum(total) AS total FROM (SELECT k, {SHARE} AS total FROM keyed UNION ALL SELECT * FROM state) GROUP BY k"),
            }),
        ]
    }

    pub fn url(&self) -> String {
        Postgres::url(self.to_postgres.address) + "?sslmode=disable"
    }

    pub fn sinks(&self) -> Vec<Value> {
        let url = self.url();
        let append = r#"while read -r row; do if [ "$row" ]; then echo "$row" >>piped; else echo; fi; done"#;
        vec![
            json!({"name": "table", "from": "divided", "postgres": {"url": url, "table": "divided"}, "delivery": "ExactlyOnce"}),
            json!({"name": "upserts", "from": "shares", "postgres": {"url": url, "table": "shares", "upsertKey": ["k"]}, "delivery": "ExactlyOnce"}),
            json!({"name": "posts", "from": "sample", "http": {"url": format!("http://{}", self.http_address)}}),
            json!({"name": "program", "from": "sample", "exec": {"command": ["sh", "-c", append]}}),
        ]
    }

    pub fn dead_letter() -> Value {
        json!({"file": {"path": "dead", "rollInterval": "2s"}})
    }

    pub fn judge(&self, project: &Project, produced: i64) {
        let good = || (0..produced).filter(|id| !is_bad(id));
        let in_table = self.postgres.run("SELECT id FROM divided ORDER BY id");
        assert!(
            in_table.iter().map(|id| id.parse::<i64>().unwrap()).eq(good()),
            "the table has {} rows",
            in_table.len()
        );
        let mut totals = vec![0; KEYS as usize];
        good().for_each(|id| totals[(id % KEYS) as usize] += 1_000 / (id % 1_000));
        let totals: Vec<String> = totals.iter().map(i64::to_string).collect();
        assert_eq!(self.postgres.run("SELECT total FROM shares ORDER BY k"), totals);

        let letter = |letter: &Value| {
            let payload = BASE64_STANDARD.decode(letter["payload"].as_str().unwrap()).unwrap();
            let id = serde_json::from_slice::<Value>(&payload).unwrap()["id"].as_i64().unwrap();
            (id, letter["origin"].as_str().unwrap().to_owned())
        };
        let mut letters: Vec<_> = rows_in(&project.path("dead")).iter().map(letter).collect();
        letters.sort();
        let expected =
            (0..produced).filter(is_bad).flat_map(|id| ["divided", "shares"].map(|step| (id, step.to_owned())));
        assert_eq!(letters, expected.collect::<Vec<_>>());

        let piped = json_lines(&fs::read_to_string(project.path("piped")).unwrap());
        for rows in [piped, self.http.rows()] {
            let distinct: BTreeSet<i64> = ids(&rows).into_iter().collect();
            assert!(distinct.into_iter().eq((0..produced).step_by(KEYS as usize)), "a program or a server lacks rows");
        }
        println!("PostgreSQL has every good row once, and each of the others has one letter for each step");
    }
}
