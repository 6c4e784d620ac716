//! Every recorded query, in each kind of step.

use serde_json::{Value, json};

use super::{Case, are_same, cases, checked, run, spec};

const SPARK: Option<&str> = Some("Spark");
/// So many share a job, which saves the time to start one.
const AT_ONCE: usize = 16;
/// Their answers depend on the order of the rows, which only one batch on one reader keeps.
const BY_ORDER: [&str; 6] = ["first(", "last(", "any_value(", "collect_list(n) AS v", "array_agg(", "collect_list(w)"];

/// What is wrong with the rows of these cases.
fn faults(cases: &[&Case], fields: &Value, batches: usize, readers: usize) -> Vec<String> {
    let queries: Vec<&str> = cases.iter().map(|case| case.sql.as_str()).collect();
    match (checked(spec(SPARK, fields, &queries)).and_then(|job| run(&job, batches, readers)), cases) {
        (Ok(all), _) => {
            let wrong = cases.iter().zip(all).filter(|(case, rows)| !are_same(rows, case.rows.as_ref().unwrap()));
            wrong
                .map(|(case, rows)| format!("{}\n  gives {}\n  Spark {}", case.sql, json!(rows), json!(case.rows)))
                .collect()
        }
        (Err(error), [case]) => vec![format!("{}\n  {error}", case.sql)],
        (Err(_), _) => cases.iter().flat_map(|case| faults(&[case], fields, batches, readers)).collect(),
    }
}

fn assert_answers(is_chosen: impl Fn(&Case) -> bool, fields: Value, batches: usize, readers: usize) {
    let cases = cases();
    let chosen: Vec<&Case> =
        cases.iter().filter(|case| case.rows.is_some() && !case.is_refused && is_chosen(case)).collect();
    let faults: Vec<String> =
        chosen.chunks(AT_ONCE).flat_map(|cases| faults(cases, &fields, batches, readers)).collect();
    assert!(chosen.len() > 50 && faults.is_empty(), "{} of {}:\n{}", faults.len(), chosen.len(), faults.join("\n"));
}

fn gathers(case: &Case) -> bool {
    let sql = &case.sql;
    !BY_ORDER.iter().any(|call| sql.contains(call))
        && (!sql.ends_with(" AS v FROM t") || sql.contains(" OVER ") || sql.contains("->"))
}

#[test]
fn a_plain_step_gives_sparks_rows() {
    assert_answers(|_| true, json!({}), 1, 1);
}

#[test]
fn a_window_over_several_batches_and_readers_gives_sparks_rows() {
    assert_answers(gathers, json!({"window": {"length": "3s"}}), 3, 2);
}

#[test]
fn the_changes_of_a_continuous_step_add_up_to_sparks_rows() {
    assert_answers(gathers, json!({"continuous": {}}), 3, 2);
}

#[test]
fn the_columns_have_sparks_types() {
    let mut faults = Vec::new();
    for case in cases().into_iter().filter(|case| !case.is_refused) {
        let Some(expected) = case.types.map(|types| types.join(",")) else { continue };
        let spec = serde_json::from_value(spec(SPARK, &json!({}), &[&case.sql])).unwrap();
        let graph = weir_engine::on_large_stack(|| weir_engine::Graph::of(&spec, &mut Default::default()));
        let fields = graph.stream("q0").map(|stream| stream.schema.fields().clone()).unwrap_or_default();
        let found: Vec<String> = fields.iter().map(|field| weir_spark::type_name(field.data_type())).collect();
        if found.join(",") != expected {
            faults.push(format!("{}\n  gives {}\n  Spark {expected}", case.sql, found.join(",")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn what_spark_fails_on_gives_no_rows_and_what_is_left_out_is_refused_when_the_job_is_checked() {
    let mut faults = Vec::new();
    for case in cases().into_iter().filter(|case| case.rows.is_none() || case.is_refused) {
        let job = checked(spec(SPARK, &json!({}), &[&case.sql]));
        match if case.is_refused { job.map(|_| Vec::new()) } else { job.and_then(|job| run(&job, 1, 1)) } {
            Ok(rows) => faults.push(format!("{}\n  gives {}", case.sql, json!(rows))),
            Err(message) if message.contains("internal") || message.contains("Internal") => {
                faults.push(format!("{}\n  {message}", case.sql))
            }
            Err(_) => {}
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn without_a_dialect_an_everyday_query_gives_sparks_rows_or_a_warning_or_none() {
    let mut faults = Vec::new();
    let mut same = 0;
    for case in cases().into_iter().filter(|case| case.is_everyday) {
        let (Some(expected), Ok(job)) = (&case.rows, checked(spec(None, &json!({}), &[&case.sql]))) else { continue };
        let is_warned_of = weir_engine::warnings(&job.spec).to_string().contains("dialect: Spark");
        match if is_warned_of { Err(String::new()) } else { run(&job, 1, 1) } {
            Ok(rows) if are_same(&rows[0], expected) => same += 1,
            Ok(rows) => faults.push(format!("{}\n  gives {}\n  Spark {}", case.sql, json!(rows[0]), json!(expected))),
            Err(_) => {}
        }
    }
    assert!(faults.is_empty() && same > 170, "{same} are the same\n{}", faults.join("\n"));
}
