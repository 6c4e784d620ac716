//! Which of Spark's functions there are.

use std::collections::BTreeSet;

use super::{cases, recorded};
use crate::support::repository;

/// Spark lists these among its functions, and the planner has them as syntax.
const SYNTAX: [&str; 11] = ["!", "!=", "==", "||", "<<", ">>", ">>>", "case", "when", "cast", "try_cast"];

#[test]
fn enough_of_sparks_names_are_there_and_each_has_a_recorded_answer() {
    let own: BTreeSet<&str> =
        weir_spark::functions::listing().into_iter().map(|(_, name, _)| name).chain(SYNTAX).collect();
    let sparks: Vec<String> = serde_json::from_str(&recorded("function-names.json")).unwrap();
    let shared: Vec<&String> = sparks.iter().filter(|name| own.contains(name.as_str())).collect();
    let asked: String = cases()
        .into_iter()
        .filter(|case| case.rows.is_some() && !case.is_refused)
        .map(|case| case.sql.to_lowercase() + " ")
        .collect();
    let words: BTreeSet<&str> = asked.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
    let unasked: Vec<_> =
        shared.iter().filter(|name| name.starts_with(char::is_alphabetic) && !words.contains(name.as_str())).collect();
    assert_eq!((shared.len(), unasked), (444, Vec::new()));
}

#[test]
fn the_page_of_functions_is_current() {
    let page = std::fs::read_to_string(repository("docs/functions.md")).unwrap();
    assert!(page == weir_spark::functions::page(), "run: weir functions > docs/functions.md");
}
