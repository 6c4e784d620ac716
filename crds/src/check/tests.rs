use serde_json::{Value, json};

use crate::{Faults, Job, Place, Setting, SinkConnector};

const SETTING: Setting<'static> = Setting { place: Place::Cluster, environment: None, streams: |_| Faults::default() };

fn job() -> Value {
    json!({
        "apiVersion": "weir.dev/v1alpha1", "kind": "StreamingJob", "metadata": {"name": "clicks"},
        "spec": {
            "sources": [{"name": "events", "kafka": {"brokers": ["k:9092"], "topics": ["in"]}, "format": "Json", "schema": "a INT"}],
            "sinks": [{"name": "out", "from": "events", "http": {"url": "http://sink/"}}],
        },
    })
}

/// Sets the field at a dotted path, in which a number indexes a list.
fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut object, |parent, step| match step.parse::<usize>() {
        Ok(index) => &mut parent[index],
        Err(_) => &mut parent[step],
    }) = value;
    object
}

fn faults(object: &Value) -> String {
    Job::parse(object, SETTING).unwrap_err().to_string()
}

#[test]
fn each_mistake_gives_one_fault_with_its_path_and_a_way_out() {
    for (path, value, expected) in [
        ("spec.sinks", json!([]), "spec.sinks: the job has no sink; add one"),
        ("spec.batchIntervall", json!("1s"), "spec.batchIntervall: unknown field; did you mean `batchInterval`?"),
        ("spec.batchInterval", json!(5), "spec.batchInterval: `5` is not a duration"),
        ("spec.batchInterval", json!("9ms"), "spec.batchInterval: must be from 10ms to 1h"),
        ("spec.sinks.0.from", json!("event"), "spec.sinks[0].from: unknown stream `event`; did you mean `events`?"),
        ("spec.sinks.0.console", json!({}), "spec.sinks[0]: has console and http; keep one"),
        ("spec.sinks.0.http", Value::Null, "spec.sinks[0].http: is empty; write `http: {}`"),
        ("spec.sinks.0.http.url", json!("ftp://user:pw@x"), "spec.sinks[0].http.url: must be an http://"),
        ("spec.sinks.0.format", json!("Parquet"), "spec.sinks[0].format: a http sink writes Json or Text"),
        ("spec.sources.0.format", json!("json"), "spec.sources[0].format: unknown value `json`; did you mean `Json`?"),
        ("spec.sources.0.schema", json!("_offset STRING"), "spec.sources[0].schema: `_offset` must be BIGINT"),
        ("spec.sources.0.kafka.topics", json!("in"), "spec.sources[0].kafka.topics: expected a list"),
        ("spec.sources.0.kafka.topics", json!([]), "spec.sources[0].kafka.topics: is empty"),
        ("spec.sources.0.kafka.startFrom", json!("earliest"), "spec.sources[0].kafka.startFrom: `earliest` is not"),
        ("spec.sources.0.kafka.group", json!(false), "spec.sources[0].kafka.group: expected a string, but YAML"),
        ("spec.backpressure.maxRate", json!(0), "spec.backpressure.maxRate: must be from"),
        ("spec.readers.replicas", json!(-1), "spec.readers.replicas: must be at least 0"),
        ("spec.readers.bufferSize", json!("64MB"), "spec.readers.bufferSize: `64MB` is not a size"),
        ("spec.readers.autoscale", json!({"min": 3, "max": 2}), "spec.readers.autoscale.min: is above max"),
        ("spec.driver.resources.limits.memory", json!("512m"), "spec.driver.resources.limits.memory: must be at least"),
        ("spec.checkpoint.path", json!("hdfs://x/y"), "spec.checkpoint.path: must be a directory, or an s3://"),
        ("spec.checkpoint.writeAheadLog", json!(true), "spec.checkpoint.path: is required"),
        ("spec.pod.mounts", json!([{"mountPath": "/etc", "secret": "s"}]), "spec.pod.mounts[0].mountPath: overlaps"),
        ("spec.pod.runAsUser", json!(0), "spec.pod.runAsUser: must be at least 1"),
        (
            "spec.driver.pod.priorityClassName",
            json!("system-node-critical"),
            "spec.driver.pod.priorityClassName: is for",
        ),
        (
            "spec.readers.pod.affinity",
            json!({"nodeAfinity": {}}),
            "spec.readers.pod.affinity.nodeAfinity: unknown field",
        ),
        (
            "spec.pod.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            json!([{"topologyKey": "zone", "namespaces": ["other"]}]),
            "spec.pod.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution[0].namespaces: would reach",
        ),
        ("spec.readers.scratch.size", json!("1Gi"), "spec.readers.scratch.size: must be above bufferSize"),
        ("spec.snapshot", json!("mine"), "spec.snapshot: needs a checkpoint"),
        ("metadata.name", json!("a".repeat(57)), "metadata.name: has 57 characters"),
        ("metadata.name", json!("a.b"), "metadata.name: cannot name the job's Service"),
    ] {
        let found = faults(&with(job(), path, value));
        assert!(found.starts_with(expected) && found.lines().count() == 1, "{path}: {found}");
    }
}

#[test]
fn a_job_whose_records_only_a_reader_sees_cannot_do_without_readers() {
    let resting = with(job(), "spec.readers.autoscale.min", json!(0));
    assert!(Job::parse(&resting, SETTING).is_ok());
    let socket = json!({"name": "events", "socket": {"address": "h:1"}, "format": "Text"});
    let found = faults(&with(resting, "spec.sources.0", socket));
    assert!(found.starts_with("spec.readers.autoscale.min: cannot be 0"), "{found}");
}

#[test]
fn faults_of_shape_and_of_meaning_come_together() {
    let object = with(with(job(), "spec.reader", json!({})), "spec.sinks.0.from", json!("x"));
    let found = faults(&object);
    assert!(found.contains("spec.reader: unknown field") && found.contains("spec.sinks[0].from"), "{found}");
}

#[test]
fn two_sources_may_not_share_their_only_offsets() {
    let mut object = job();
    let twin = with(object["spec"]["sources"][0].clone(), "name", json!("twin"));
    object["spec"]["sources"].as_array_mut().unwrap().push(twin);
    assert!(faults(&object).starts_with("spec.sources[1].kafka.group: an earlier source"));
    assert!(Job::parse(&with(object, "spec.sources.1.kafka.group", json!("other")), SETTING).is_ok());
}

#[test]
fn exactly_once_needs_a_checkpoint_only_on_a_cluster() {
    let sink = json!({"name": "out", "from": "events", "file": {"path": "/out"}, "delivery": "ExactlyOnce"});
    let object = with(job(), "spec.sinks.0", sink);
    assert!(faults(&object).contains("needs a checkpoint"));
    assert!(Job::parse(&object, Setting { place: Place::ThisMachine, ..SETTING }).is_ok());
}

#[test]
fn references_expand_only_in_the_jobs_own_process() {
    let object = with(job(), "spec.sinks.0.http.url", json!("${URL}"));
    let outside = Job::parse(&object, SETTING).unwrap();
    let inside = Job::parse(&object, Setting { environment: Some(&|_| Some("http://a/".into())), ..SETTING }).unwrap();
    assert!(matches!(&inside.spec.sinks[0].connector, SinkConnector::Http(http) if http.url == "http://a/"));
    assert_eq!(outside.fingerprint, inside.fingerprint);
    let unset = Job::parse(&object, Setting { environment: Some(&|_| None), ..SETTING }).unwrap_err();
    assert!(unset.to_string().starts_with("spec.sinks[0].http.url: the environment variable URL is not set"));
}

#[test]
fn rates_and_counts_are_no_part_of_the_fingerprint() {
    let fingerprint = |object| Job::parse(&object, SETTING).unwrap().fingerprint;
    assert_eq!(fingerprint(job()), fingerprint(with(job(), "spec.readers.replicas", json!(5))));
    assert_eq!(fingerprint(job()), fingerprint(with(job(), "spec.backpressure.maxRate", json!(5))));
    assert_ne!(fingerprint(job()), fingerprint(with(job(), "spec.batchInterval", json!("2s"))));
}

#[test]
fn any_value_in_any_field_is_accepted_or_named() {
    let paths = [
        "spec",
        "metadata",
        "spec.sources",
        "spec.sources.0",
        "spec.sources.0.kafka",
        "spec.sinks.0.http.maxRecords",
        "spec.readers",
        "spec.readers.bufferSize",
        "spec.env",
        "spec.checkpoint.options",
        "spec.pod.tolerations",
    ];
    let values =
        [json!(null), json!(1e300), json!(-1), json!(""), json!([[]]), json!([null]), json!({"a": {}}), json!(true)];
    for path in paths {
        for value in &values {
            if let Err(faults) = Job::parse(&with(job(), path, value.clone()), SETTING) {
                assert!(!faults.is_empty() && faults.0.iter().all(|fault| !fault.path.is_empty()), "{path} = {value}");
            }
        }
    }
}
