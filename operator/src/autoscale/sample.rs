//! One reading of a driver's metrics.
//!
//! Counters are read raw, and rates are worked out here. So both routes to the metrics give the same figures, and a
//! rate never spans a change in the number of readers.

use serde_json::Value;
use weir_protocol::{Result, unavailable};

const TIME: &str = "weir_driver_time_seconds";
const DELAY: &str = "weir_scheduling_delay_seconds";
const BUSY: &str = "weir_busy_seconds_total";
const PROCESSING: &str = "weir_batch_processing_seconds_sum";
const BATCHES: &str = "weir_batch_processing_seconds_count";
const READERS: &str = "weir_readers";
const RECORDS: &str = "weir_source_records_total";
const THROTTLED: &str = "weir_source_throttled_seconds_total";
const BACKLOG: &str = "weir_source_backlog_records";
const LIMIT: &str = "weir_source_rate_limit";
const PARTITIONS: &str = "weir_source_partitions";
const NAMES: [&str; 11] =
    [TIME, DELAY, BUSY, PROCESSING, BATCHES, READERS, RECORDS, THROTTLED, BACKLOG, LIMIT, PARTITIONS];

/// Times are in seconds. Sources are added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// By the driver's clock.
    pub time: f64,
    pub delay: f64,
    /// Counts on while a batch runs.
    pub busy: f64,
    /// Counts when a batch ends, together with `records`.
    pub processing: f64,
    /// Finished batches, unless a scrape drops their count.
    pub batches: Option<f64>,
    pub records: f64,
    pub throttled: f64,
    pub backlog: Option<f64>,
    pub limit: Option<f64>,
    pub readers: i32,
    /// The most readers that any source can feed, if all have such a limit.
    pub partitions: Option<i32>,
}

impl Sample {
    /// A namespace and a job's name hold nothing that PromQL would need escaped. Managed servers refuse a pattern over
    /// metrics' names, and `or` ignores names, so each series gets its own as a label.
    pub(crate) fn query(namespace: &str, job: &str) -> String {
        let labels = format!(r#"namespace="{namespace}", streaming_job="{job}""#);
        NAMES.map(|name| format!(r#"label_replace({name}{{{labels}}}, "series", "{name}", "", "")"#)).join(" or ")
    }

    pub(crate) fn from_query_answer(answer: &str) -> Result<Self> {
        let answer: Value =
            serde_json::from_str(answer).map_err(|_| unavailable!("the answer is not that of a query"))?;
        let series = answer["data"]["result"].as_array().ok_or_else(|| unavailable!("the query failed"))?;
        Self::from_series(
            series
                .iter()
                .filter_map(|series| Some((series["metric"]["series"].as_str()?, series["value"][1].as_str()?))),
        )
    }

    pub fn from_exposition(text: &str) -> Result<Self> {
        Self::from_series(
            text.lines().filter_map(|line| Some((line.split(['{', ' ']).next()?, line.rsplit(' ').next()?))),
        )
    }

    fn from_series<'a>(series: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let number = |(name, value): (&'a str, &str)| match value.parse::<f64>() {
            Ok(number) if number.is_finite() && number >= 0.0 => Ok((name, number)),
            _ => Err(unavailable!("{name} is not a finite number")),
        };
        let series = series.filter(|(name, _)| NAMES.contains(name)).map(number).collect::<Result<Vec<_>>>()?;
        let values = |wanted: &str| {
            series.iter().filter(|(name, _)| *name == wanted).map(|(_, value)| *value).collect::<Vec<f64>>()
        };
        let one = |name: &str| match values(name)[..] {
            [value] => Ok(value),
            [] => Err(unavailable!("there is no {name} for this job; scrape its driver on port 4040")),
            _ => Err(unavailable!("there are several series of {name} for this job; scrape its driver once")),
        };
        let sources = values(RECORDS).len();
        let of_every_source = |name: &str| Some(values(name)).filter(|values| values.len() == sources);
        Ok(Self {
            delay: one(DELAY)?,
            time: one(TIME)?,
            busy: one(BUSY)?,
            processing: one(PROCESSING)?,
            batches: one(BATCHES).ok(),
            readers: one(READERS)? as i32,
            records: values(RECORDS).iter().sum(),
            throttled: values(THROTTLED).iter().sum(),
            backlog: of_every_source(BACKLOG).map(|values| values.iter().sum()),
            limit: of_every_source(LIMIT).map(|values| values.iter().sum()),
            partitions: of_every_source(PARTITIONS).and_then(|values| values.iter().map(|count| *count as i32).max()),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn answer(series: &[(&str, &str)]) -> Result<Sample> {
        let result: Vec<Value> =
            series.iter().map(|(name, value)| json!({"metric": {"series": name}, "value": [1, value]})).collect();
        Sample::from_query_answer(&json!({"status": "success", "data": {"result": result}}).to_string())
    }

    const SERIES: [(&str, &str); 9] = [
        (TIME, "9"),
        (DELAY, "0.5"),
        (BUSY, "3"),
        (PROCESSING, "2"),
        (BATCHES, "4"),
        (READERS, "2"),
        (RECORDS, "10"),
        (RECORDS, "5"),
        (BACKLOG, "7"),
    ];

    #[test]
    fn both_routes_give_the_same_sample_and_a_partly_known_backlog_is_unknown() {
        let text: String =
            SERIES.iter().map(|(name, value)| format!("# HELP {name} x\n{name}{{a=\"b c\"}} {value}\n")).collect();
        let expected = Sample {
            time: 9.0,
            delay: 0.5,
            busy: 3.0,
            processing: 2.0,
            batches: Some(4.0),
            readers: 2,
            records: 15.0,
            ..Sample::default()
        };
        assert_eq!((answer(&SERIES), Sample::from_exposition(&text)), (Ok(expected), Ok(expected)));
    }

    #[test]
    fn an_empty_doubled_or_non_finite_answer_is_never_a_load_of_zero() {
        assert!(answer(&[]).unwrap_err().to_string().contains("there is no weir_scheduling_delay_seconds"));
        assert!(answer(&[&SERIES[..], &[(DELAY, "1")]].concat()).unwrap_err().to_string().contains("several series"));
        for value in ["NaN", "+Inf", "-1"] {
            assert!(
                answer(&[&SERIES[..], &[(BACKLOG, value)]].concat())
                    .unwrap_err()
                    .to_string()
                    .contains("not a finite number")
            );
        }
        assert!(Sample::from_query_answer(r#"{"status": "error"}"#).is_err());
    }
}
