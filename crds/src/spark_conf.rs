//! Maps Spark's names in `sparkConf` onto the job's own fields, before anything else reads them.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Faults, Scalar, Span, suggest};

const PREFIX: &str = "spark.streaming.";

#[derive(Clone, Copy)]
enum Kind {
    Switch,
    Number,
    /// Zero or less stands for none.
    Limit,
    /// Milliseconds, unless it has a unit.
    Time,
}

#[derive(Clone, Copy)]
enum Effect {
    /// A field of the spec, by its dotted path.
    Sets(&'static str, Kind),
    PartitionLimit,
    Estimator,
    /// With the reason.
    Needless(&'static str),
}

const WHOLE_FILES: Effect = Effect::Needless("each block and commit is a whole file, closed before it counts");
const NO_ROLLING: Effect = Effect::Needless("logged blocks are removed once committed, so no log is rolled");
const RECEIVER_RATE: &str = "receiver.maxRate";

const KEYS: [(&str, Effect); 15] = [
    ("backpressure.enabled", Effect::Sets("backpressure.enabled", Kind::Switch)),
    ("backpressure.initialRate", Effect::Sets("backpressure.initialRate", Kind::Limit)),
    ("backpressure.rateEstimator", Effect::Estimator),
    ("backpressure.pid.proportional", Effect::Sets("backpressure.pid.proportional", Kind::Number)),
    ("backpressure.pid.integral", Effect::Sets("backpressure.pid.integral", Kind::Number)),
    ("backpressure.pid.derived", Effect::Sets("backpressure.pid.derived", Kind::Number)),
    ("backpressure.pid.minRate", Effect::Sets("backpressure.minRate", Kind::Number)),
    (RECEIVER_RATE, Effect::Sets("backpressure.maxRate", Kind::Limit)),
    ("kafka.maxRatePerPartition", Effect::PartitionLimit),
    ("blockInterval", Effect::Sets("readers.blockInterval", Kind::Time)),
    ("receiver.writeAheadLog.enable", Effect::Sets("checkpoint.writeAheadLog", Kind::Switch)),
    ("receiver.writeAheadLog.closeFileAfterWrite", WHOLE_FILES),
    ("driver.writeAheadLog.closeFileAfterWrite", WHOLE_FILES),
    ("receiver.writeAheadLog.rollingIntervalSecs", NO_ROLLING),
    ("driver.writeAheadLog.rollingIntervalSecs", NO_ROLLING),
];

#[derive(Debug, Default)]
pub(crate) struct Mapped {
    pub warnings: Faults,
    /// The path of each field that was set, with that of its key.
    origins: Vec<(String, String)>,
}

impl Mapped {
    /// The place in the manifest that a field's value came from.
    pub fn origin(&self, path: String) -> String {
        self.origins.iter().find(|(field, _)| *field == path).map_or(path, |(_, key)| key.clone())
    }
}

/// Takes `sparkConf` out of a spec whose shape has been checked.
pub(crate) fn apply(spec: &mut Value, faults: &mut Faults) -> Mapped {
    let mut mapped = Mapped::default();
    let Some(Value::Object(conf)) = spec.as_object_mut().and_then(|spec| spec.remove("sparkConf")) else {
        return mapped;
    };
    for (key, value) in conf {
        let path = format!("spec.sparkConf.{key}");
        let text = Scalar::deserialize(value).map(|scalar| scalar.0);
        match translate(&key, text.unwrap_or_default().trim(), spec) {
            Err(problem) => faults.add(path, problem),
            Ok(Outcome::Ignored(reason)) => mapped.warnings.add(path, format!("has no effect: {reason}")),
            Ok(Outcome::Set(fields, value)) => {
                for field in fields {
                    let name = format!("spec.{field}");
                    let slot = slot(spec, &field);
                    if slot.is_null() {
                        *slot = value.clone();
                        mapped.origins.push((name, path.clone()));
                    } else if !agree(slot, &value) {
                        faults.add(&path, format!("conflicts with {name}; keep one"));
                    }
                }
            }
        }
    }
    mapped
}

enum Outcome {
    Set(Vec<String>, Value),
    Ignored(&'static str),
}

fn translate(key: &str, text: &str, spec: &Value) -> Result<Outcome, String> {
    let name = key.strip_prefix(PREFIX).unwrap_or_default();
    let Some((_, effect)) = KEYS.iter().find(|(known, _)| *known == name) else { return unknown(key) };
    let sources = || spec["sources"].as_array().into_iter().flatten().enumerate();
    let is_direct = |source: &Value| source["kafka"]["mode"] == "Direct";
    let (fields, kind) = match *effect {
        Effect::Needless(reason) => return Ok(Outcome::Ignored(reason)),
        Effect::Estimator if text == "pid" => return Ok(Outcome::Set(Vec::new(), Value::Null)),
        Effect::Estimator => return Err("the only estimator is pid; remove the key".to_owned()),
        _ if name == RECEIVER_RATE && sources().all(|(_, source)| is_direct(source) || source["file"].is_object()) => {
            return Ok(Outcome::Ignored("no source has a receiver; backpressure.maxRate limits any source"));
        }
        Effect::Sets(field, kind) => (vec![field.to_owned()], kind),
        Effect::PartitionLimit => {
            let direct = sources().filter(|(_, source)| is_direct(source));
            (direct.map(|(index, _)| format!("sources[{index}].kafka.maxRatePerPartition")).collect(), Kind::Limit)
        }
    };
    Ok(match read(kind, text)? {
        Value::Null => Outcome::Ignored("zero or less stands for none, which is the default"),
        _ if fields.is_empty() => Outcome::Ignored("no Kafka source has mode: Direct; set it, or backpressure.maxRate"),
        Value::Bool(false) if name.contains("writeAheadLog") && spec["checkpoint"].is_null() => {
            Outcome::Set(Vec::new(), Value::Null)
        }
        value => Outcome::Set(fields, value),
    })
}

/// A whole Spark configuration may be pasted in, so only a key that looks like a slip is an error.
fn unknown(key: &str) -> Result<Outcome, String> {
    let known = KEYS.map(|(name, _)| format!("{PREFIX}{name}"));
    let is_slip = |known: &String| strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase()) <= 1;
    if !key.starts_with("spark.") || known.iter().any(is_slip) {
        return Err(format!("unknown key; {}", suggest(key, known.iter().map(String::as_str))));
    }
    Ok(Outcome::Ignored(if key.contains("dynamicAllocation") {
        "readers.autoscale adds and removes readers"
    } else if key.starts_with("spark.executor.") || key.starts_with("spark.driver.") {
        "readers.replicas, readers.resources and driver.resources size the pods"
    } else {
        "weir takes only Spark's keys for backpressure, rates, blocks and the write-ahead log"
    }))
}

fn read(kind: Kind, text: &str) -> Result<Value, String> {
    let number = || text.parse::<f64>().ok().filter(|number| number.is_finite()).ok_or("expected a number");
    Ok(match kind {
        Kind::Switch => json!(text.to_lowercase().parse::<bool>().map_err(|_| "expected true or false")?),
        Kind::Number if number()? < 0.0 => return Err("must be at least 0".to_owned()),
        Kind::Limit if number()? <= 0.0 => Value::Null,
        // Spark's own default is the largest Long.
        Kind::Limit if number()? >= i64::MAX as f64 => json!(1e12),
        Kind::Number | Kind::Limit => json!(number()?),
        Kind::Time if text.parse::<u64>().is_ok() => json!(Span::parse(&format!("{text}ms"))?),
        Kind::Time => json!(Span::parse(&text.to_lowercase().replace("min", "m"))?),
    })
}

fn slot<'a>(spec: &'a mut Value, field: &str) -> &'a mut Value {
    field.split(['.', '[', ']']).filter(|step| !step.is_empty()).fold(spec, |parent, step| {
        match step.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[step],
        }
    })
}

fn agree(field: &Value, mapped: &Value) -> bool {
    match (field, mapped) {
        (Value::String(field), Value::String(mapped)) => Span::parse(field) == Span::parse(mapped),
        (Value::Number(field), Value::Number(mapped)) => field.as_f64() == mapped.as_f64(),
        _ => field == mapped,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backpressure, Job, PidGains, Place, Setting, SourceConnector};

    fn parse(mode: &str, conf: Value, mut spec: Value) -> Result<Job, String> {
        let kafka = json!({"brokers": ["k:9092"], "topics": ["in"], "mode": mode});
        spec["sources"] = json!([{"name": "in", "kafka": kafka, "format": "Text"}]);
        spec["sinks"] = json!([{"name": "out", "from": "in", "console": {}}]);
        let conf = conf.as_object().unwrap().iter().map(|(key, value)| (key.replace('~', PREFIX), value.clone()));
        spec["sparkConf"] = Value::Object(conf.collect());
        let object =
            json!({"apiVersion": "weir.dev/v1alpha1", "kind": "StreamingJob", "metadata": {"name": "a"}, "spec": spec});
        let setting = Setting { place: Place::Cluster, environment: None, streams: |_| Faults::default() };
        Job::parse(&object, setting).map_err(|faults| faults.to_string())
    }

    #[test]
    fn each_key_sets_its_field_quoted_or_not() {
        let conf = json!({
            "~backpressure.enabled": "False", "~backpressure.initialRate": 500, "~backpressure.rateEstimator": "pid",
            "~backpressure.pid.proportional": "0.5", "~backpressure.pid.integral": 0, "~backpressure.pid.derived": 0.1,
            "~backpressure.pid.minRate": 10, "~receiver.maxRate": "9000", "~blockInterval": 50,
            "~receiver.writeAheadLog.enable": true,
        });
        let job = parse("Receiver", conf, json!({"checkpoint": {"path": "/c"}})).unwrap();
        let pid = PidGains { proportional: 0.5, integral: 0.0, derived: 0.1 };
        let rates = Backpressure { enabled: false, pid, min_rate: 10.0, max_rate: Some(9e3), initial_rate: Some(5e2) };
        assert_eq!((&job.spec.backpressure, job.spec.readers.block_interval), (&rates, Some(Span::millis(50))));
        assert!(job.spec.logs_blocks() && job.warnings.is_empty());

        let conf = json!({"~kafka.maxRatePerPartition": 70, "~receiver.writeAheadLog.enable": false});
        let job = parse("Direct", conf, json!({})).unwrap();
        let SourceConnector::Kafka(kafka) = &job.spec.sources[0].connector else { panic!() };
        assert!(kafka.max_rate_per_partition == Some(70.0) && job.spec.checkpoint.is_none());
    }

    #[test]
    fn a_field_may_repeat_a_key_but_not_contradict_it() {
        let spec = json!({"backpressure": {"maxRate": 100}, "readers": {"blockInterval": "1000ms"}});
        assert!(parse("Receiver", json!({"~receiver.maxRate": "100", "~blockInterval": "1s"}), spec.clone()).is_ok());
        assert_eq!(
            parse("Receiver", json!({"~receiver.maxRate": 200}), spec).unwrap_err(),
            "spec.sparkConf.spark.streaming.receiver.maxRate: conflicts with spec.backpressure.maxRate; keep one"
        );
    }

    #[test]
    fn a_mistake_is_named_by_its_key() {
        for (key, value, expected) in [
            ("~receiver.maxrate", "1", "unknown key; did you mean `spark.streaming.receiver.maxRate`?"),
            ("~receiver.maxRate", "NaN", "expected a number"),
            ("~backpressure.enabled", "1", "expected true or false"),
            ("~backpressure.pid.integral", "-1", "must be at least 0"),
            ("~backpressure.pid.minRate", "0", "must be from 0.001"),
            ("~backpressure.rateEstimator", "mine", "the only estimator is pid"),
            ("~blockInterval", "1", "must be at least 5ms"),
            ("~blockInterval", "soon", "`soon` is not a duration"),
        ] {
            let found = parse("Receiver", json!({key: value}), json!({})).unwrap_err();
            assert!(found.starts_with(&format!("spec.sparkConf.{}: {expected}", key.replace('~', PREFIX))), "{found}");
        }
    }

    #[test]
    fn a_key_with_no_effect_says_why_and_hides_its_value() {
        for (mode, key, value, expected) in [
            ("Receiver", "~driver.writeAheadLog.closeFileAfterWrite", "true", "a whole file"),
            ("Receiver", "~receiver.writeAheadLog.rollingIntervalSecs", "60", "no log is rolled"),
            ("Receiver", "~kafka.maxRatePerPartition", "77", "mode: Direct"),
            ("Receiver", "~kafka.minRatePerPartition", "77", "takes only"),
            ("Receiver", "~receiver.maxRate", "-1", "stands for none"),
            ("Direct", "~receiver.maxRate", "77", "no source has a receiver"),
            ("Direct", "spark.dynamicAllocation.enabled", "true", "readers.autoscale"),
            ("Direct", "spark.ssl.keyPassword", "hunter2", "takes only"),
        ] {
            let job = parse(mode, json!({key: value}), json!({})).unwrap();
            let warnings = job.warnings.to_string();
            assert!(warnings.contains(expected) && !warnings.contains(value), "{warnings}");
            assert_eq!(job.spec.backpressure, Backpressure::default());
        }
    }

    #[test]
    fn an_edited_rate_restarts_no_pod() {
        let fingerprint = |conf| parse("Receiver", conf, json!({})).unwrap().fingerprint;
        assert_eq!(fingerprint(json!({})), fingerprint(json!({"~receiver.maxRate": 5})));
        assert_ne!(fingerprint(json!({})), fingerprint(json!({"~blockInterval": 50})));
    }
}
