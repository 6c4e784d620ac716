//! Windows by a zone's clock, sessions, functions over time and joins as of a time, against DuckDB on the whole input.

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

#[test]
#[ignore = "needs DuckDB"]
fn a_join_as_of_a_time_gives_the_rows_of_duckdbs_asof_join_however_they_fall_into_batches() {
    const SCHEMA: &str = "k BIGINT, v BIGINT, ms BIGINT";
    const LATENESS_MS: i64 = 9;
    let joins = [
        ("LEFT JOIN y AS_OF ON x.k = y.k", "ASOF LEFT JOIN b y ON x.k = y.k AND x.ms >= y.ms"),
        ("JOIN y AS_OF ON y.k = x.k WHERE y.v > 4", "ASOF JOIN b y ON x.k = y.k AND x.ms >= y.ms WHERE y.v > 4"),
        (
            "LEFT JOIN y AS_OF ON x.k = y.k AND x.v > y.v",
            "ASOF LEFT JOIN b z ON x.k = z.k AND x.ms >= z.ms LEFT JOIN b y ON y.ms = z.ms AND y.k = z.k AND x.v > y.v",
        ),
        (
            "JOIN y AS_OF z ON x.k = z.k LEFT JOIN y AS_OF ON z.v = y.k",
            "ASOF JOIN b z ON x.k = z.k AND x.ms >= z.ms ASOF LEFT JOIN b y ON z.v = y.k AND x.ms >= y.ms",
        ),
    ];
    let select = "SELECT x.ms, x.k, y.v FROM";
    let timed = |name: &str, from: &str| json!({"name": name, "sql": format!("SELECT *, to_timestamp_millis(ms) AS t FROM {from}")});
    let names: Vec<String> = (0..joins.len()).map(|index| format!("q{index}")).collect();
    let steps = joins.iter().zip(&names).map(|((join, _), name)| {
        let sql = format!("{select} x {}", join.replace("AS_OF", "FOR SYSTEM_TIME AS OF x.t"));
        json!({"name": name, "continuous": {"eventTime": "t", "lateness": format!("{LATENESS_MS}ms")}, "sql": sql})
    });
    let steps = [timed("x", "a"), timed("y", "b")].into_iter().chain(steps).collect();
    let mut spec = job(SCHEMA, steps, &names.iter().map(String::as_str).collect::<Vec<_>>());
    (spec["sources"][1]["changes"], spec["sources"][1]["key"]) = (json!("Upsert"), json!(["k"]));

    let mut random = fastrand::Rng::with_seed(2);
    // No two versions have one time, which DuckDB could not order.
    let mut rows = |keys: i64| {
        let mut times: Vec<i64> = (0..600).collect();
        times.chunks_mut(LATENESS_MS as usize).for_each(|near| random.shuffle(near));
        Vec::from_iter(
            times
                .into_iter()
                .map(|ms| json!({"k": Some(random.i64(0..keys)).filter(|k| *k < 8), "v": random.i64(0..10), "ms": ms})),
        )
    };
    let input = Input { schema: SCHEMA, a: rows(9), b: rows(7), has_table: false };
    let expected = duckdb::answers(&input, &joins.map(|(_, join)| format!("{select} a x {join}")));
    block_on(|| async {
        let mut script = Script::start(parsed(spec.clone()), 3).await.unwrap();
        let mut found = vec![Vec::new(); names.len()];
        let mut rest = [input.a.clone(), input.b.clone()];
        for batch in 1.. {
            let is_last = rest.iter().all(Vec::is_empty);
            let [a, b] = rest.each_mut().map(|rest| rest.drain(..random.usize(1..120).min(rest.len())).collect());
            let entered =
                script.enter(batch * 100, true, [("a".to_owned(), a), ("b".to_owned(), b)].into()).await.unwrap();
            for emitted in script.run(if is_last { entered.last() } else { entered }).await.unwrap() {
                let place = names.iter().position(|name| *name == emitted.sink).unwrap();
                found[place].extend(json_lines(&emitted.rows.join("\n")));
            }
            script.commit().await;
            if is_last {
                break;
            } else if batch % 4 == 0 {
                script.crash(random.usize(1..4)).await.unwrap();
            }
        }
        for ((found, expected), (join, _)) in found.into_iter().zip(&expected).zip(joins) {
            assert_eq!(&sorted(found), expected, "{join}");
        }
    });
}
