//! What to say of a function that is not there: a real equivalent, or none.

use datafusion::common::{DataFusionError, plan_datafusion_err};

use super::{FUNCTIONS, is_public};

/// By the names that Flink, PostgreSQL, DataFusion and Spark's other modules have.
const EQUIVALENTS: [(&str, &str); 24] = [
    ("approx_distinct", "approx_count_distinct"),
    ("approx_percentile_cont", "percentile_approx"),
    ("array_length", "size"),
    ("array_to_string", "array_join"),
    ("collect", "collect_list"),
    ("convert_tz", "convert_timezone"),
    ("countdistinct", "count(DISTINCT …)"),
    ("date_bin", "time_bucket"),
    ("ends_with", "endswith"),
    ("generate_series", "sequence"),
    ("json_object", "to_json(struct(…))"),
    ("json_query", "get_json_object"),
    ("json_string", "to_json"),
    ("json_value", "get_json_object"),
    ("make_array", "array"),
    ("parse_json", "from_json"),
    ("proctime", "now()"),
    ("split_index", "split_part"),
    ("starts_with", "startswith"),
    ("strpos", "instr"),
    ("to_base64", "base64"),
    ("to_timestamp_millis", "timestamp_millis"),
    ("to_unixtime", "unix_timestamp"),
    ("unnest", "explode"),
];

/// What follows the name of such a function in a message. A slip of one letter gets the name that was meant.
fn way_out(name: &str) -> String {
    let is_slip = |known: &&str| is_public(known) && name.len() > 3 && strsim::damerau_levenshtein(known, name) == 1;
    match EQUIVALENTS.iter().find(|(known, _)| *known == name) {
        Some((_, equivalent)) => format!("use {equivalent}"),
        None if let Some(meant) = FUNCTIONS.all.keys().copied().find(is_slip) => format!("did you mean `{meant}`?"),
        None => "see docs/functions.md for those that there are, or run a program in an `exec` step".to_owned(),
    }
}

pub fn unknown(name: &str) -> DataFusionError {
    plan_datafusion_err!("unknown function `{name}`; {}", way_out(name))
}
