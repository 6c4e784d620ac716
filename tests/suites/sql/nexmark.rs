//! The 24 queries of Nexmark, each as one step without `state`, against DuckDB on generated events.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};
use weir_engine::script::Script;

use super::{Input, duckdb, sorted};
use crate::{
    steps::{block_on, job, parsed},
    support::json_lines,
};

/// One topic has all three kinds of event. `second` is an event's time, and `batch` when it arrives.
const SCHEMA: &str = "kind STRING, second BIGINT, batch BIGINT, id BIGINT, name STRING, state STRING, seller BIGINT, \
    category BIGINT, expires BIGINT, auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING";
const STREAMS: [(&str, &str); 3] = [
    ("person", "id, name, state"),
    ("auction", "id, seller, category, expires"),
    ("bid", "auction, bidder, price, channel, url"),
];
const BATCHES: i64 = 8;
const EVENTS_IN_A_BATCH: i64 = 100;

const WINNERS: &str = "SELECT a.id, category, seller, price, b.second FROM auction a JOIN bid b ON a.id = b.auction \
    AND b.second BETWEEN a.second AND expires QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY price DESC, b.second) = 1";
const RANKS: &str =
    "count(*) AS bids, count(*) FILTER (WHERE price < 300) AS low, count(*) FILTER (WHERE price >= 700) AS high";
const DISTINCT: &str = "count(DISTINCT bidder) AS bidders, count(DISTINCT bidder) FILTER (WHERE price < 300) AS low_bidders, \
    count(DISTINCT b.auction) AS auctions, count(DISTINCT b.auction) FILTER (WHERE price >= 700) AS high_auctions";
const WINDOW_END: &str = "CAST(window_end() AS BIGINT) / 1000000";

/// Each step, and DuckDB's query for it. That has `windows`, with each bid once for each sliding window.
fn queries() -> Vec<(Value, String)> {
    let plain = |sql: &str| (json!({"sql": sql}), sql.to_owned());
    let continuous = |sql: &str| (json!({"continuous": {}, "sql": sql}), sql.to_owned());
    let window = |window: Value, sql: &str, whole: &str| (json!({"window": window, "sql": sql}), whole.to_owned());
    let minute = || json!({"length": "1m", "eventTime": "time"});
    let day = "CAST(CAST(time AS DATE) AS STRING)";
    vec![
        plain("SELECT auction, bidder, price, second FROM bid"),
        plain("SELECT auction, CAST(price * CAST('0.908' AS DECIMAL(4, 3)) AS STRING) AS euros FROM bid"),
        plain("SELECT auction, price FROM bid WHERE auction % 3 = 0"),
        continuous(
            "SELECT name, state, a.id FROM auction a JOIN person p ON seller = p.id WHERE category = 1 AND state IN ('OR', 'ID')",
        ),
        continuous(&format!("SELECT category, avg(price) AS mean FROM ({WINNERS}) GROUP BY category")),
        window(
            json!({"length": "1m", "slide": "20s", "eventTime": "time"}),
            "SELECT auction, count(*) AS n FROM bid GROUP BY auction QUALIFY rank() OVER (ORDER BY count(*) DESC) = 1",
            "SELECT auction, count(*) AS n FROM windows GROUP BY ends, auction \
             QUALIFY rank() OVER (PARTITION BY ends ORDER BY count(*) DESC) = 1",
        ),
        continuous(&format!(
            "SELECT seller, avg(price) OVER (PARTITION BY seller ORDER BY second ROWS 10 PRECEDING) AS mean FROM ({WINNERS})"
        )),
        window(
            minute(),
            "SELECT auction, price FROM bid WHERE price = (SELECT max(price) FROM bid)",
            "SELECT auction, price FROM bid QUALIFY price = max(price) OVER (PARTITION BY second // 60)",
        ),
        window(
            minute(),
            &format!("SELECT DISTINCT p.id, name, {WINDOW_END} AS ends FROM person p JOIN auction ON p.id = seller"),
            "SELECT DISTINCT p.id, name, (p.second // 60 + 1) * 60 AS ends FROM person p JOIN auction a ON p.id = seller \
             AND p.second // 60 = a.second // 60",
        ),
        continuous(WINNERS),
        plain(&format!(
            "SELECT auction, price, {day} AS day, CAST(extract(hour FROM time) AS BIGINT) AS hour FROM bid"
        )),
        window(
            json!({"gap": "10s", "eventTime": "time"}),
            &format!("SELECT bidder, count(*) AS n, {WINDOW_END} AS ends FROM bid GROUP BY bidder"),
            "SELECT bidder, count(*) AS n, max(second) + 10 AS ends FROM (SELECT *, count(*) FILTER (WHERE pause > 10) OVER \
             (PARTITION BY bidder ORDER BY second) AS session FROM (SELECT *, second - lag(second) OVER (PARTITION BY bidder \
             ORDER BY second) AS pause FROM bid)) GROUP BY bidder, session",
        ),
        window(
            json!({"length": "2s"}),
            "SELECT bidder, count(*) AS n FROM bid GROUP BY bidder",
            "SELECT bidder, count(*) AS n FROM bid GROUP BY bidder, (batch + 1) // 2",
        ),
        plain("SELECT auction, label FROM bid JOIN side ON auction % 4 = key"),
        plain(
            "SELECT auction, CASE WHEN extract(hour FROM time) BETWEEN 8 AND 18 THEN 'day' ELSE 'night' END AS part, \
             length(url) - length(replace(url, 'c', '')) AS letters FROM bid WHERE price * 0.908 > 500",
        ),
        continuous(&format!("SELECT {day} AS day, {RANKS}, {DISTINCT} FROM bid b GROUP BY 1")),
        continuous(&format!(
            "SELECT channel, {day} AS day, max(second) AS last, {RANKS}, {DISTINCT} FROM bid b GROUP BY 1, 2"
        )),
        continuous(&format!(
            "SELECT auction, {day} AS day, {RANKS}, min(price) AS least, max(price) AS most, avg(price) AS mean, \
             CAST(sum(price) AS BIGINT) AS total FROM bid GROUP BY 1, 2"
        )),
        continuous(
            "SELECT auction, bidder, price FROM bid QUALIFY row_number() OVER (PARTITION BY bidder, auction ORDER BY time DESC) = 1",
        ),
        continuous(
            "SELECT * FROM (SELECT auction, price, row_number() OVER (PARTITION BY auction ORDER BY price DESC) AS place FROM bid) \
             WHERE place <= 10",
        ),
        continuous("SELECT bidder, price, seller FROM bid b JOIN auction a ON b.auction = a.id WHERE category = 1"),
        plain(
            "SELECT auction, CASE WHEN lower(channel) = 'apple' THEN '0' ELSE regexp_replace(url, '.*[&?]channel_id=', '') END \
             AS channel_id FROM bid WHERE lower(channel) = 'apple' OR url LIKE '%channel_id=%'",
        ),
        plain("SELECT auction, split_part(url, '/', 2) AS first, split_part(url, '/', 3) AS next FROM bid"),
        continuous(
            "SELECT price, name, a.id FROM bid JOIN person p ON p.id = bidder JOIN auction a ON seller = bidder",
        ),
    ]
}

/// They come each second, across a midnight.
fn event(random: &mut Rng, number: i64) -> Value {
    let second = 1_767_225_300 + number;
    let recent = |random: &mut Rng| (number / 10 - random.i64(0..4)).max(0);
    let mut event = match number % 10 {
        0 => {
            json!({"kind": "person", "id": number / 10, "name": format!("p{number}"), "state": random.choice(["OR", "ID", "WA"])})
        }
        1 => json!({
            "kind": "auction", "id": number / 10, "seller": recent(random), "category": random.i64(0..3),
            "expires": second + random.i64(5..40),
        }),
        _ => json!({
            "kind": "bid", "auction": if random.bool() { 0 } else { recent(random) }, "bidder": recent(random),
            "price": random.i64(1..1_000), "channel": random.choice([Some("Apple"), Some("other"), None]).flatten(),
            "url": format!("site/c{}/item{}", random.u8(..5), ["", "?channel_id=7"][random.usize(..2)]),
        }),
    };
    event["second"] = json!(second);
    event["batch"] = json!(number / EVENTS_IN_A_BATCH + 1);
    event
}

#[test]
#[ignore = "needs DuckDB"]
fn every_query_of_nexmark_is_one_step_and_gives_duckdbs_rows() {
    let mut random = Rng::with_seed(1);
    let events: Vec<Value> = (0..BATCHES * EVENTS_IN_A_BATCH).map(|number| event(&mut random, number)).collect();
    let streams = |time: &str| {
        STREAMS.map(|(name, own)| {
            (name, format!("SELECT {own}, second, batch, {time} AS time FROM a WHERE kind = '{name}'"))
        })
    };
    let views = streams("make_timestamp(second * 1000000)").map(|(name, sql)| format!("{name} AS ({sql})")).join(", ");
    let views = format!(
        "WITH {views}, side AS (SELECT 1 AS key, 'one' AS label), \
         windows AS (SELECT *, second // 20 + later AS ends FROM bid, range(3) AS steps (later))"
    );
    let (steps, whole): (Vec<Value>, Vec<String>) = queries().into_iter().unzip();
    let whole: Vec<String> = whole.iter().map(|query| format!("{views} {query}")).collect();
    let expected = duckdb::answers(&Input { schema: SCHEMA, a: events.clone(), ..Input::default() }, &whole);

    let names: Vec<String> = (0..24).map(|number| format!("q{number}")).collect();
    let mut all = streams("to_timestamp(second)").map(|(name, sql)| json!({"name": name, "sql": sql})).to_vec();
    for (mut step, name) in steps.into_iter().zip(&names) {
        step["name"] = json!(name);
        all.push(step);
    }
    let mut spec = job(SCHEMA, json!(all), &names.iter().map(String::as_str).collect::<Vec<_>>());
    let side = json!({"key": 1, "label": "one"}).to_string();
    spec["tables"] = json!([{"name": "side", "inline": side, "format": "Json", "schema": "key BIGINT, label STRING"}]);
    block_on(|| async {
        let mut script = Script::start(parsed(spec.clone()), 3).await.unwrap();
        let mut sums: BTreeMap<String, BTreeMap<String, i64>> = BTreeMap::new();
        for (batch, part) in (1..).zip(events.chunks(EVENTS_IN_A_BATCH as usize)) {
            let entered = script.enter(batch * 1_000, true, [("a".to_owned(), part.to_vec())].into()).await.unwrap();
            for emitted in script.run(if batch == BATCHES { entered.last() } else { entered }).await.unwrap() {
                for mut row in json_lines(&emitted.rows.join("\n")) {
                    let diff = row.as_object_mut().unwrap().remove("_diff").map_or(1, |diff| diff.as_i64().unwrap());
                    *sums.entry(emitted.sink.clone()).or_default().entry(sorted(vec![row]).remove(0)).or_default() +=
                        diff;
                }
            }
            script.commit().await;
        }
        for (name, expected) in names.iter().zip(&expected) {
            let copies = |(row, count): (&String, &i64)| vec![row.clone(); usize::try_from(*count).unwrap()];
            assert_eq!(&sums[name].iter().flat_map(copies).collect::<Vec<_>>(), expected, "{name}");
        }
    });
}
