//! Windows by a zone's clock, sessions and functions over time, against DuckDB on the whole input.

use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{Input, duckdb, sorted};
use crate::{
    steps::{block_on, job, parsed},
    support::json_lines,
};

/// Two days before summer time begins or ends in Paris, and on Lord Howe Island, which shifts by half an hour.
const STARTS: [i64; 4] = [1_711_670_400, 1_729_814_400, 1_712_275_200, 1_728_000_000];

fn in_zone(zone: &str, length: &str, unit: &str) -> (Value, String) {
    let window = json!({"length": length, "timeZone": zone, "eventTime": "t"});
    let sql = "SELECT k, count(*) AS n, min(v) AS least, CAST(window_start() AS BIGINT) / 1000000 <= min(v) AS holds FROM x \
        GROUP BY k";
    let plain = format!(
        "SELECT k, count(*) AS n, min(v) AS least, true AS holds FROM a \
         GROUP BY k, date_trunc('{unit}', timezone('{zone}', to_timestamp(v)))"
    );
    (json!({"window": window, "sql": sql}), plain)
}

fn steps() -> Vec<(Value, String)> {
    let sessions = "SELECT k, CAST(window_end() AS BIGINT) / 1000000 AS ends, count(DISTINCT s) AS kinds FROM x WHERE s <> 'c' \
        GROUP BY k, window_start() HAVING count(*) > 1";
    let plain_sessions = "SELECT k, max(v) + 3600 AS ends, count(DISTINCT s) AS kinds FROM (SELECT *, sum(opens) OVER \
        (PARTITION BY k ORDER BY v) AS session FROM (SELECT *, CAST(v - lag(v) OVER (PARTITION BY k ORDER BY v) > 3600 IS TRUE \
        AS INT) AS opens FROM a WHERE s <> 'c')) GROUP BY k, session HAVING count(*) > 1";
    let over = "SELECT v, count(*) OVER (PARTITION BY k ORDER BY t RANGE INTERVAL '3 hours' PRECEDING) AS n, \
        lag(s) OVER (PARTITION BY k ORDER BY t) AS earlier FROM";
    vec![
        in_zone("Europe/Paris", "1d", "day"),
        in_zone("Europe/Paris", "1h", "hour"),
        in_zone("Australia/Lord_Howe", "1d", "day"),
        in_zone("Asia/Kathmandu", "1h", "hour"),
        (json!({"window": {"gap": "1h", "eventTime": "t"}, "sql": sessions}), plain_sessions.to_owned()),
        (
            json!({"continuous": {"eventTime": "t"}, "sql": format!("{over} x")}),
            format!("{over} (SELECT *, make_timestamp(v * 1000000) AS t FROM a)"),
        ),
    ]
}

#[test]
#[ignore = "needs DuckDB"]
fn steps_by_event_time_give_duckdbs_rows_through_changes_of_summer_time() {
    const SCHEMA: &str = "k BIGINT, v BIGINT, s STRING";
    let mut random = fastrand::Rng::with_seed(1);
    let mut starts = STARTS;
    starts.sort_unstable();
    let seconds = starts.into_iter().flat_map(|start| (0..400).map(move |step| start + step * 900));
    let row =
        |v: i64| json!({"k": Some(random.i64(0..3)).filter(|k| *k > 0), "v": v, "s": random.choice(["a", "b", "c"])});
    let rows: Vec<Value> = seconds.map(row).collect();

    let (mut steps, plain): (Vec<Value>, Vec<String>) = steps().into_iter().unzip();
    let names: Vec<String> = (0..steps.len()).map(|index| format!("q{index}")).collect();
    steps.iter_mut().zip(&names).for_each(|(step, name)| step["name"] = json!(name));
    steps.insert(0, json!({"name": "x", "sql": "SELECT *, to_timestamp(v) AS t FROM a"}));
    let spec = job(SCHEMA, json!(steps), &names.iter().map(String::as_str).collect::<Vec<_>>());
    let expected = duckdb::answers(&Input { schema: SCHEMA, a: rows.clone(), b: Vec::new(), has_table: false }, &plain);
    block_on(|| async {
        let mut script = Script::start(parsed(spec.clone()), 2).await.unwrap();
        let mut found = vec![Vec::new(); names.len()];
        for (batch, part) in (1..).zip(rows.chunks(100)) {
            let entered = script.enter(batch * 1_000, true, [("a".to_owned(), part.to_vec())].into()).await.unwrap();
            let emitted = script.run(if batch == 16 { entered.last() } else { entered }).await.unwrap();
            for emitted in emitted {
                let place = names.iter().position(|name| *name == emitted.sink).unwrap();
                found[place].extend(json_lines(&emitted.rows.join("\n")));
            }
            script.commit().await;
            if batch % 5 == 0 {
                script.crash(batch as usize / 5).await.unwrap();
            }
        }
        for ((found, expected), plain) in found.into_iter().zip(&expected).zip(&plain) {
            assert_eq!(&sorted(found), expected, "{plain}");
        }
    });
}
