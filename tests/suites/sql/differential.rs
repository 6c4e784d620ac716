//! Generated queries, on one reader and on three, against DuckDB.

use super::{Input, duckdb, generator::Generator, run};

const QUERIES_IN_A_JOB: usize = 10;

pub fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

/// What is wrong with weir's answers. A refusal is wrong too, since every query is plain SQL.
fn differences(input: &Input, queries: &[String], expected: &[Vec<String>], readers: usize) -> Vec<String> {
    match run(input, queries, readers) {
        Ok(answers) => (0..queries.len())
            .filter(|index| answers[*index] != expected[*index])
            .map(|index| format!("{}\n  weir:   {:?}\n  DuckDB: {:?}", queries[index], answers[index], expected[index]))
            .collect(),
        Err(failure) if queries.len() == 1 => vec![format!("{}\n  {failure}", queries[0])],
        Err(_) => queries
            .chunks(1)
            .zip(expected.chunks(1))
            .flat_map(|(query, expected)| differences(input, query, expected, readers))
            .collect(),
    }
}

#[test]
#[ignore = "needs DuckDB"]
fn generated_queries_give_duckdbs_rows() {
    let first_seed = number("WEIR_TEST_SEED", 0);
    let jobs = number("WEIR_TEST_QUERIES", 600).div_ceil(QUERIES_IN_A_JOB as u64);
    let mut wrong = 0;
    let mut with_rows = 0;
    for seed in first_seed..first_seed + jobs {
        let mut generator = Generator::new(seed);
        let input = generator.input();
        let (queries, in_duckdb): (Vec<String>, Vec<String>) = (0..QUERIES_IN_A_JOB).map(|_| generator.query()).unzip();
        let expected = duckdb::answers(&input, &in_duckdb);
        with_rows += expected.iter().filter(|rows| !rows.is_empty()).count();
        for (readers, has_table) in [(1, false), (3, false), (1 + 2 * (seed as usize % 2), true)] {
            let input = Input { has_table, ..input.clone() };
            for difference in differences(&input, &queries, &expected, readers) {
                println!("seed {seed}, {readers} readers, has_table {has_table}: {difference}");
                wrong += 1;
            }
        }
    }
    let asked = jobs as usize * QUERIES_IN_A_JOB;
    println!("{asked} queries, {with_rows} of them with rows");
    assert_eq!(wrong, 0, "answers differ");
    assert!(with_rows * 2 > asked, "too few queries have rows to show a difference");
}
