//! Seeded queries over few and small values, so that nulls, repeats and empty sets are common.
//!
//! Every relation has the columns `k`, `v` and `s`, so any can stand inside any other. Every order is by all three, so
//! that rows which tie are equal, and a query has one right answer.

use fastrand::Rng;
use serde_json::json;

use super::Input;

const COMPARISONS: [&str; 6] = ["=", "<>", "<", "<=", ">", ">="];

/// Aggregates whose frame moves by weir's own code.
const NEVER_SUBTRACTED: [&str; 5] =
    ["sum(CAST(X AS DOUBLE))", "sum(DISTINCT CAST(X AS DOUBLE))", "bit_xor(X)", "bit_or(X)", "bool_and(X > 1)"];

pub struct Generator {
    random: Rng,
    aliases: usize,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), aliases: 0 }
    }

    pub fn input(&mut self) -> Input {
        let mut rows = |count| {
            let random = &mut self.random;
            let row = |_| {
                let k = Some(random.i64(0..5)).filter(|k| *k > 0);
                let v = Some(random.i64(-3..7)).filter(|v| *v > -2);
                json!({"k": k, "v": v, "s": random.choice([None, Some("x"), Some("y"), Some("")])})
            };
            (0..count).map(row).collect()
        };
        Input { schema: "k BIGINT, v BIGINT, s STRING", a: rows(14), b: rows(9), has_table: false }
    }

    /// The query for weir, and the same for DuckDB. Where they spell a thing differently, it stands as `{weir|DuckDB}`.
    pub fn query(&mut self) -> (String, String) {
        let depth = self.random.usize(1..3);
        let text = self.relation(depth);
        let mut weir = String::new();
        let mut duckdb = String::new();
        for (index, part) in text.split(['{', '}']).enumerate() {
            let (ours, theirs) = if index % 2 == 1 { part.split_once('|').unwrap() } else { (part, part) };
            weir += ours;
            duckdb += theirs;
        }
        (weir, duckdb)
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn one_in(&mut self, chances: u8) -> bool {
        self.random.u8(..chances) == 0
    }

    /// What follows FROM, and its name.
    fn table(&mut self, depth: usize) -> (String, String) {
        self.aliases += 1;
        let name = format!("t{}", self.aliases);
        let rows = if depth == 0 { self.pick(&["a", "b"]).to_owned() } else { format!("({})", self.relation(depth)) };
        (format!("{rows} AS {name}"), name)
    }

    fn relation(&mut self, depth: usize) -> String {
        let (from, t) = self.table(depth - 1);
        let all = format!("{t}.k, {t}.v, {t}.s");
        match self.random.u8(..15) {
            0 => format!("SELECT {t}.k, {} AS v, {t}.s FROM {from} WHERE {}", self.number(&t, 2), self.test(&t, 2)),
            // What the optimiser knows of a column lets it leave out sorts and shuffles.
            14 => format!("SELECT {all} FROM {from} WHERE {t}.{}", self.pick(&["k = 1", "s = 'x'", "k = v"])),
            1..=3 => format!("SELECT {all} FROM {from} WHERE {}", self.test_with_subquery(&t)),
            4 => format!("SELECT {t}.k, {} AS v, {t}.s FROM {from}", self.number_with_subquery(&t)),
            5 | 6 => self.join(&from, &t, depth - 1),
            7 | 8 => {
                let operator = self.pick(&["UNION", "INTERSECT", "EXCEPT"]);
                let (other, u) = self.table(depth - 1);
                let all_repeats = self.pick(&["", " ALL", " ALL"]);
                let s = self.pick(&["s", "'x'"]);
                let side = |t: &str, from: &str| format!("SELECT {t}.k, {t}.v % 2 AS v, {s} AS s FROM {from}");
                format!("{} {operator}{all_repeats} {}", side(&t, &from), side(&u, &other))
            }
            9..=11 => format!("SELECT {} AS k, {} AS v, {t}.s FROM {from}", self.key_or_window(&t), self.window(&t)),
            12 => self.groups(&from, &t),
            _ => {
                let distinct = self.pick(&["", "DISTINCT "]);
                let limit = format!("LIMIT {} OFFSET {}", self.random.u8(1..9), self.random.u8(..3));
                format!("SELECT {distinct}{all} FROM {from} ORDER BY {} {limit}", self.order(&t))
            }
        }
    }

    fn number(&mut self, t: &str, depth: usize) -> String {
        if depth == 0 {
            return format!("{t}.{}", self.pick(&["k", "v"]));
        }
        let x = self.number(t, depth - 1);
        let y = self.number(t, depth - 1);
        match self.random.u8(..8) {
            0 => format!("({x} {} {y})", self.pick(&["+", "-", "*"])),
            1 => format!("({x} {} {})", self.pick(&["+", "-", "*", "%"]), self.random.u8(1..4)),
            2 => format!("{}({x}, {y})", self.pick(&["coalesce", "nullif", "greatest", "least"])),
            3 => format!("CASE WHEN {} THEN {x} ELSE {y} END", self.test(t, depth - 1)),
            4 => format!("(- {x})"),
            _ => x,
        }
    }

    /// Without brackets wherever SQL needs none, so that precedence is tested too.
    fn test(&mut self, t: &str, depth: usize) -> String {
        if depth > 0 {
            let p = self.test(t, depth - 1);
            let q = self.test(t, depth - 1);
            return match self.random.u8(..7) {
                0 | 1 => format!("{p} OR {q}"),
                2 => format!("{p} AND {q}"),
                3 => format!("NOT {p}"),
                4 => format!("NOT ({p} {} {q})", self.pick(&["AND", "OR"])),
                5 => format!("({p}) IS {}", self.pick(&["NULL", "NOT TRUE", "NOT FALSE", "DISTINCT FROM true"])),
                _ => p,
            };
        }
        let x = self.number(t, 0);
        let constant = self.random.u8(..4);
        let not = self.pick(&["", "NOT "]);
        match self.random.u8(..11) {
            8 => format!("({} {} {})", self.list(&x, t), self.pick(&["AND", "OR"]), self.list(&x, t)),
            9 => {
                // DuckDB's own optimiser takes such a cast out of a comparison.
                let narrow =
                    format!("{{try_cast({x} * 50 AS TINYINT)|CASE WHEN {x} BETWEEN -2 AND 2 THEN {x} * 50 END}}");
                format!("{narrow} {} {}", self.pick(&COMPARISONS), constant * 50)
            }
            10 => format!("CAST({x} AS DOUBLE) {} {constant}", self.pick(&COMPARISONS)),
            0 => format!("{x} {} {constant}", self.pick(&COMPARISONS)),
            1 => format!("{t}.k {} {t}.v", self.pick(&COMPARISONS)),
            2 => format!("{x} IS {not}DISTINCT FROM {constant}"),
            3 => format!("{t}.s IS {not}DISTINCT FROM 'x'"),
            4 => format!("{x} IS {not}NULL"),
            5 => format!("{x} {not}IN ({constant}, {})", self.pick(&["2, 4", "NULL", "1, 3, 5, 6", "1, 3, 5, NULL"])),
            6 => format!("{x} {not}BETWEEN {constant} AND {t}.v"),
            _ => format!("{t}.s {} 'x'", self.pick(&["=", "<>", "LIKE", "NOT LIKE"])),
        }
    }

    /// Two of these on one value are what the optimiser likes to merge.
    fn list(&mut self, x: &str, t: &str) -> String {
        let first = self.random.u8(..4);
        let second = self.pick(&["4", "5", "NULL", "T.k", "T.v"]).replace('T', t);
        match self.random.u8(..3) {
            0 => format!("({x} = {first} OR {x} = {second})"),
            1 => format!("{x} IN ({first}, {second})"),
            _ => format!("{x} NOT IN ({first}, {second})"),
        }
    }

    /// What follows the SELECT list of a subquery, and the name of its table.
    fn inner(&mut self, outer: &str, correlations: &[&str]) -> (String, String) {
        let (from, u) = self.table(0);
        let own = format!("({})", self.test(&u, 0));
        let outer_row = format!("{u}.k {} {outer}.k", self.pick(correlations));
        let condition = match self.random.u8(..5) {
            0 => return (format!("FROM {from}"), u),
            1 | 2 => own,
            3 => outer_row,
            _ => format!("{outer_row} AND {own}"),
        };
        (format!("FROM {from} WHERE {condition}"), u)
    }

    fn subquery_test(&mut self, t: &str) -> String {
        let is_total = self.one_in(4);
        let (rest, u) = self.inner(t, if is_total { &["="] } else { &["=", "=", "<", "<>"] });
        let mut rows = format!("SELECT {} {rest}", if is_total { self.aggregate(&u) } else { self.number(&u, 1) });
        if is_total && self.one_in(3) {
            rows += self.pick(&[" HAVING count(*) > 1", " HAVING count(*) < 2"]);
        }
        let x = self.number(t, 1);
        let not = self.pick(&["", "NOT "]);
        match self.random.u8(..5) {
            0 => format!("{not}EXISTS ({rows})"),
            1 | 2 => format!("{x} {not}IN ({rows})"),
            _ => format!("{x} {} {} ({rows})", self.pick(&COMPARISONS), self.pick(&["ANY", "ALL"])),
        }
    }

    fn subquery_value(&mut self, t: &str) -> String {
        let (rest, u) = self.inner(t, &["="]);
        format!("(SELECT {} {rest})", self.aggregate(&u))
    }

    fn test_with_subquery(&mut self, t: &str) -> String {
        let test = self.subquery_test(t);
        match self.random.u8(..7) {
            0 => format!("{} OR {test}", self.test(t, 0)),
            1 => format!("{test} {} {}", self.pick(&["AND", "OR"]), self.subquery_test(t)),
            2 => format!("NOT ({test})"),
            3 => format!("({test}) IS {}", self.pick(&["NULL", "NOT TRUE"])),
            4 => format!("{t}.v {} {}", self.pick(&COMPARISONS), self.subquery_value(t)),
            _ => test,
        }
    }

    fn number_with_subquery(&mut self, t: &str) -> String {
        if self.one_in(3) { self.subquery_value(t) } else { format!("CAST(({}) AS BIGINT)", self.subquery_test(t)) }
    }

    fn join(&mut self, from: &str, t: &str, depth: usize) -> String {
        let (other, u) = self.table(depth);
        let mut on = format!("{t}.k {} {u}.k", self.pick(&["=", "=", "=", "IS NOT DISTINCT FROM", "<"]));
        match self.random.u8(..5) {
            0 => on += &format!(" AND {t}.v {} {u}.v", self.pick(&COMPARISONS)),
            1 => on += &format!(" {} {}", self.pick(&["AND", "OR"]), self.test(&u, 0)),
            2 => on += &format!(" AND {}", self.test(t, 0)),
            _ => {}
        }
        if self.one_in(5) {
            let kind = self.pick(&["SEMI", "ANTI"]);
            return format!("SELECT {t}.k, {t}.v, {t}.s FROM {from} {{LEFT |}}{kind} JOIN {other} ON {on}");
        }
        let kind = self.pick(&["INNER", "LEFT", "RIGHT", "FULL"]);
        if self.one_in(4) {
            let using = format!("FROM {from} {kind} JOIN (SELECT {u}.k, {u}.v AS w FROM {other}) AS p USING (k)");
            let using = using + self.pick(&["", " WHERE k IS NOT NULL", " WHERE k IS NULL OR w > 1"]);
            return if self.random.bool() {
                format!("SELECT k, w AS v, s {using}")
            } else {
                format!("SELECT k, w AS v, s FROM (SELECT * {using}) AS q")
            };
        }
        let filtered = if self.random.bool() { t } else { &u };
        let condition = if self.one_in(3) { format!(" WHERE {}", self.test(filtered, 1)) } else { String::new() };
        format!("SELECT {t}.k, {u}.v, {t}.s FROM {from} {kind} JOIN {other} ON {on}{condition}")
    }

    fn aggregate(&mut self, t: &str) -> String {
        format!("CAST({} AS BIGINT)", self.aggregate_call(t))
    }

    fn aggregate_call(&mut self, t: &str) -> String {
        let function = self.pick(&["count", "sum", "min", "max"]);
        let argument = match self.random.u8(..5) {
            0 if function == "count" => "*".to_owned(),
            1 if matches!(function, "count" | "sum") => format!("DISTINCT {}", self.number(t, 0)),
            _ => self.number(t, 1),
        };
        let filter = if self.one_in(3) { format!(" FILTER (WHERE {})", self.test(t, 0)) } else { String::new() };
        format!("{function}({argument}){filter}")
    }

    fn groups(&mut self, from: &str, t: &str) -> String {
        let keys = format!("{t}.k, {t}.s");
        let by = match self.random.u8(..6) {
            0 => format!("ROLLUP ({keys})"),
            1 => format!("CUBE ({keys})"),
            2 => format!("GROUPING SETS (({t}.k), ({t}.s), ())"),
            3 => format!("{{{keys} WITH ROLLUP|ROLLUP ({keys})}}"),
            4 => format!("{{{keys} WITH CUBE|CUBE ({keys})}}"),
            _ => keys.clone(),
        };
        let value = match self.random.u8(..5) {
            0 if by != keys => format!("{} * 4 + grouping({keys})", self.aggregate(t)),
            1 => format!("count(CASE WHEN {} THEN 1 END)", self.subquery_test(t)),
            _ => format!("{} + {}", self.aggregate(t), self.aggregate(t)),
        };
        let having = if self.one_in(3) { self.pick(&[" HAVING count(*) > 1", " HAVING count(*) < 3"]) } else { "" };
        format!("SELECT {t}.k, {value} AS v, {t}.s FROM {from} GROUP BY {by}{having}")
    }

    fn direction(&mut self) -> String {
        format!("{} NULLS {}", self.pick(&["ASC", "DESC"]), self.pick(&["FIRST", "LAST"]))
    }

    /// Often one order or its exact reverse, which the optimiser may then serve with one sort.
    fn order(&mut self, t: &str) -> String {
        let shared = self.pick(&["ASC NULLS LAST", "DESC NULLS FIRST", ""]);
        let direction =
            |column| format!("{t}.{column} {}", if shared.is_empty() { self.direction() } else { shared.to_owned() });
        ["v", "k", "s"].map(direction).join(", ")
    }

    /// Two windows may put equal rows in different orders, so this one gives equal rows one value.
    fn key_or_window(&mut self, t: &str) -> String {
        if self.random.bool() {
            return format!("{t}.k");
        }
        let function =
            if self.random.bool() { self.aggregate_call(t) } else { self.pick(&["rank()", "dense_rank()"]).to_owned() };
        format!("CAST({function} OVER (ORDER BY {}) AS BIGINT)", self.order(t))
    }

    fn window(&mut self, t: &str) -> String {
        let partition =
            if self.random.bool() { format!("PARTITION BY {t}.{} ", self.pick(&["k", "s"])) } else { String::new() };
        let start = self.pick(&["UNBOUNDED PRECEDING", "2 PRECEDING", "CURRENT ROW"]);
        let end = self.pick(&["CURRENT ROW", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]);
        let order = format!("ORDER BY {}", self.order(t));
        let rows = match self.random.u8(..6) {
            0 => order.clone(),
            1 => format!(
                "{order} ROWS BETWEEN {}",
                self.pick(&["3 PRECEDING AND 1 PRECEDING", "1 FOLLOWING AND 2 FOLLOWING"])
            ),
            _ => format!("{order} ROWS BETWEEN {start} AND {end}"),
        };
        let x = self.number(t, 0);
        let close = self.pick(&[")", "{) IGNORE NULLS| IGNORE NULLS)}", " IGNORE NULLS)"]);
        let call = match self.random.u8(..10) {
            7 => format!("{} OVER ({partition}{rows})", self.pick(&NEVER_SUBTRACTED).replace('X', &x)),
            0 => format!("{} OVER ({partition}{order})", self.pick(&["row_number()", "rank()", "ntile(3)"])),
            1 | 2 => {
                let function = self.pick(&["lag", "lead"]);
                let more = self.pick(&["", ", 2", ", 1, 9"]);
                format!("{function}({x}{more}{close} OVER ({partition}{order})")
            }
            3 => format!("{}({x}{close} OVER ({partition}{rows})", self.pick(&["first_value", "last_value"])),
            4 => format!("nth_value({x}, 2{close} OVER ({partition}{rows})"),
            5 => format!("(array_agg({x}) FILTER (WHERE {}) OVER ({partition}{rows}))[1]", self.test(t, 0)),
            6 => {
                let range = format!("ORDER BY {t}.v {} RANGE BETWEEN {start} AND {end}", self.direction());
                format!("{} OVER ({partition}{range})", self.aggregate_call(t))
            }
            _ => format!("{} OVER ({partition}{rows})", self.aggregate_call(t)),
        };
        format!("CAST({call} AS BIGINT)")
    }
}
