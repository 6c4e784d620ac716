//! What the API server refuses at `kubectl apply`. The operator's checks refuse all of it too, in more words.

use serde_json::{Value, json};

use crate::limits;

const NAME_PATTERN: &str = "^[A-Za-z_][A-Za-z0-9_-]*$";
const RATE: (&str, &str) =
    ("self >= 0.001 && self <= 1e12", "must be from 0.001 to 1e12 records a second; remove it for no limit");

/// Each CEL rule with its message, by the path of its field below `spec`.
const RULES: [(&str, (&str, &str)); 23] = [
    (
        "",
        (
            "self.sinks.all(k, self.sources.exists(s, s.name == k.from) || k.from.endsWith('_expired') || \
             k.from.endsWith('_changes') || \
             has(self.steps) && self.steps.exists(s, s.name == k.from))",
            "a sink's `from` names no source or step; correct it",
        ),
    ),
    (
        "",
        (
            "!has(self.steps) || self.steps.all(p, self.sources.all(s, s.name != p.name) && \
             (!has(self.tables) || self.tables.all(t, t.name != p.name)))",
            "a step has the name of a source or a table; choose another",
        ),
    ),
    (
        "",
        (
            "has(self.checkpoint) || self.sinks.all(k, !has(k.delivery) || k.delivery != 'ExactlyOnce')",
            "ExactlyOnce needs a checkpoint; set spec.checkpoint.path",
        ),
    ),
    (
        "",
        (
            "has(self.checkpoint) || !has(self.steps) || self.steps.all(s, !has(s.window) && !has(s.state))",
            "a window or state needs a checkpoint to survive a restart; set spec.checkpoint.path",
        ),
    ),
    (
        "batchInterval",
        // CEL's durations have no days.
        (
            "self.contains('d') || duration(self) >= duration('10ms') && duration(self) <= duration('1h')",
            "must be from 10ms to 1h",
        ),
    ),
    ("backpressure.minRate", RATE),
    ("backpressure.maxRate", RATE),
    ("backpressure.initialRate", RATE),
    ("checkpoint", ("has(self.path) != has(self.volumeClaim)", "set either path or volumeClaim")),
    (
        "readers.autoscale",
        (
            "(has(self.min) ? self.min : 1) <= (has(self.max) ? self.max : 8)",
            "min is above max, which is 8 by default; lower min or raise max",
        ),
    ),
    (
        "reset",
        (
            "has(self.startFrom) || has(self.snapshot) || has(self.from) || has(self.dropOutput) || \
             has(self.state) && self.state == 'Drop'",
            "would change nothing; set startFrom, snapshot, from, dropOutput or state: Drop",
        ),
    ),
    (
        "sources.[]",
        (
            "has(self.generator) != has(self.format)",
            "a generator takes no format, and any other source needs one: Json, Text, Csv, Avro, Protobuf or Parquet",
        ),
    ),
    (
        "sources.[]",
        ("!has(self.format) || self.format != 'Parquet' || has(self.file)", "Parquet is for files; use another format"),
    ),
    ("sources.[].generator.rate", RATE),
    ("sources.[].kafka.maxRatePerPartition", RATE),
    ("sources.[].kafka", ("has(self.topics) != has(self.topicPattern)", "set either topics or topicPattern")),
    (
        "sources.[].kafka",
        (
            "!has(self.maxRatePerPartition) || has(self.mode) && self.mode == 'Direct'",
            "maxRatePerPartition needs mode: Direct; set that, or use backpressure.maxRate",
        ),
    ),
    (
        "steps.[]",
        (
            "!has(self.window) || !has(self.state)",
            "has window and state; put the window in one step, and the state in the next",
        ),
    ),
    ("steps.[]", ("!has(self.exec) || !has(self.window) && !has(self.state)", "a window or state needs sql, not exec")),
    ("steps.[].window", ("!has(self.lateness) || has(self.eventTime)", "lateness needs eventTime")),
    ("steps.[].window", ("has(self.length) != has(self.gap)", "needs either length or gap")),
    ("steps.[].state", ("!has(self.lateness) || has(self.eventTime)", "lateness needs eventTime")),
    (
        "sinks.[]",
        (
            "!has(self.delivery) || self.delivery != 'ExactlyOnce' || has(self.kafka) || has(self.file) || \
             has(self.postgres) || has(self.delta) || has(self.iceberg)",
            "only kafka, file, postgres, delta and iceberg can be ExactlyOnce; use AtLeastOnce",
        ),
    ),
];

/// Adds the rules to the schema of a StreamingJob. The API server prices a rule by the bounds of what it reads.
pub(crate) fn tighten(object: &mut Value) {
    let name = format!(
        "self.metadata.name.size() <= {} && self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        limits::JOB_NAME
    );
    let message = format!(
        "metadata.name: use up to {} lower-case letters, digits and inner dashes, and begin with a letter",
        limits::JOB_NAME
    );
    add_rule(object, &name, &message);
    let spec = &mut object["properties"]["spec"];
    spec["required"] = json!(["sources", "sinks"]);
    for (list, most) in limits::LISTS {
        let list = field(spec, list);
        list["maxItems"] = json!(most);
        add_rule(list, "self.all(a, self.exists_one(b, a.name == b.name))", "a name is used twice; choose another");
        let name = field(list, "[].name");
        name["maxLength"] = json!(limits::NAME);
        name["pattern"] = json!(NAME_PATTERN);
    }
    for (path, keyword, bound) in [
        ("sources", "minItems", 1),
        ("sinks", "minItems", 1),
        ("batchInterval", "maxLength", limits::NAME),
        ("reset.id", "minLength", 1),
        ("reset.id", "maxLength", limits::NAME),
        ("sinks.[].from", "maxLength", limits::NAME + "_expired".len()),
        ("steps.[].sql", "maxLength", limits::SQL_BYTES),
    ] {
        field(spec, path)[keyword] = json!(bound);
    }
    for (path, (rule, message)) in RULES {
        add_rule(field(spec, path), rule, message);
    }
}

fn field<'a>(schema: &'a mut Value, path: &str) -> &'a mut Value {
    path.split_terminator('.').fold(schema, |schema, name| match name {
        "[]" => &mut schema["items"],
        name => &mut schema["properties"][name],
    })
}

fn add_rule(schema: &mut Value, rule: &str, message: &str) {
    let rules = &mut schema["x-kubernetes-validations"];
    let earlier = rules.as_array().cloned().unwrap_or_default();
    *rules = earlier.into_iter().chain([json!({"rule": rule, "message": message})]).collect();
}
