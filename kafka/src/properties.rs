//! Checks a connector's `properties`. No message holds a value, which may be a secret.

use std::collections::BTreeMap;

use rdkafka::{ClientConfig, error::KafkaError};
use weir_crds::{Faults, KafkaAuth, Scalar};
use weir_protocol::{Result, refused};

use crate::endpoint::{Endpoint, MECHANISM, PASSWORD, PROTOCOL, USERNAME};

/// Properties that users may set, by prefix. Others load code, run a shell, or would break a guarantee.
const ALLOWED: [&str; 36] = [
    "allow.auto.create.topics",
    "batch.",
    "broker.address.",
    "check.crcs",
    "client.",
    "compression.",
    "connections.max.idle.ms",
    "enable.ssl.certificate.verification",
    "fetch.",
    "isolation.level",
    "linger.ms",
    "max.partition.fetch.bytes",
    "message.max.bytes",
    "metadata.max.age.ms",
    "partitioner",
    "queue.buffering.",
    "queued.",
    "receive.message.max.bytes",
    "reconnect.backoff.",
    "request.timeout.ms",
    "retry.backoff.",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "socket.",
    "ssl.ca.",
    "ssl.certificate.",
    "ssl.cipher.suites",
    "ssl.crl.location",
    "ssl.curves.list",
    "ssl.endpoint.identification.algorithm",
    "ssl.key.",
    "ssl.keystore.",
    "ssl.sigalgs.list",
    "topic.metadata.",
];

/// The Java client's names, and what stands for each here.
const JAVA_NAMES: [(&str, &str); 17] = [
    ("auto.offset.reset", "the fields startFrom and onDataLoss"),
    ("bootstrap.servers", "the field brokers"),
    ("buffer.memory", "queue.buffering.max.kbytes"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms, or the field fetch.maxWait"),
    ("group.id", "the field group"),
    ("key.", "the field format"),
    ("max.poll.records", "the field fetch.maxPollRecords"),
    ("max.request.size", "message.max.bytes"),
    ("partitioner.class", "partitioner"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("sasl.jaas.config", "sasl.username and sasl.password"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
    ("ssl.keystore.type", "ssl.keystore.location alone, with a PKCS #12 file"),
    ("ssl.truststore.", "ssl.ca.location or ssl.ca.pem, with a PEM certificate"),
    ("value.", "the field format"),
];

const WITH_PASSWORD: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// `path` is as in `spec.sources[0].kafka`.
pub fn check(properties: &BTreeMap<String, Scalar>, auth: Option<&KafkaAuth>, path: &str, faults: &mut Faults) {
    let problems = properties.iter().filter_map(|(key, value)| Some((key.as_str(), check_one(key, &value.0).err()?)));
    let mut problems: Vec<_> = problems.map(|(key, error)| (key, error.to_string())).collect();
    if problems.is_empty() {
        problems.extend(login_problem(&Endpoint::new(&[], properties, auth), properties));
    }
    for (key, message) in problems {
        faults.add(format!("{path}.properties.{key}"), message);
    }
}

/// Names the settings of TLS or SASL that `security.protocol` leaves without effect.
pub fn warn(properties: &BTreeMap<String, Scalar>, auth: Option<&KafkaAuth>, path: &str, warnings: &mut Faults) {
    let endpoint = Endpoint::new(&[], properties, auth);
    if endpoint.property(PROTOCOL).is_some_and(is_reference) {
        return;
    }
    for (prefix, is_used, protocols) in
        [("sasl.", endpoint.logs_in(), "SASL_SSL or SASL_PLAINTEXT"), ("ssl.", endpoint.encrypts(), "SSL or SASL_SSL")]
    {
        if let Some(key) = properties.keys().find(|key| !is_used && key.starts_with(prefix)) {
            warnings.add(format!("{path}.properties.{key}"), format!("has no effect unless {PROTOCOL} is {protocols}"));
        }
    }
}

fn is_reference(value: &str) -> bool {
    value.contains("${")
}

fn check_one(key: &str, value: &str) -> Result<()> {
    if let Some((_, ours)) = JAVA_NAMES.iter().find(|(java, _)| key.starts_with(java)) {
        return Err(refused!("is a setting of the Java client; use {ours}"));
    }
    if key.starts_with("sasl.oauthbearer.") || key.starts_with("sasl.client.callback") || key.starts_with("sasl.login.")
    {
        return Err(refused!("is not a property that a job may set; use the field auth"));
    }
    if !ALLOWED.iter().any(|allowed| key.starts_with(allowed)) {
        return Err(refused!("is not a property that a job may set; docs/connectors/kafka.md lists those that are"));
    }
    match ClientConfig::new().set(key, value).create_native_config() {
        Err(KafkaError::ClientConfig(_, reason, ..)) if reason.starts_with("No such") => {
            Err(refused!("is not a property of librdkafka; use librdkafka's name for it"))
        }
        Err(_) if !is_reference(value) => {
            Err(refused!("has a value that librdkafka refuses; see its CONFIGURATION.md"))
        }
        _ => Ok(()),
    }
}

/// Why no login could succeed, after the property to change.
fn login_problem(endpoint: &Endpoint, given: &BTreeMap<String, Scalar>) -> Option<(&'static str, String)> {
    let protocol = endpoint.property(PROTOCOL);
    let mechanism = endpoint.mechanism();
    if protocol.is_some_and(is_reference) || mechanism.is_some_and(is_reference) {
        return None;
    }
    let needs_tls = matches!(endpoint.auth, Some(KafkaAuth::AwsMskIam(_) | KafkaAuth::Google(_)));
    let (key, problem) = match mechanism {
        _ if needs_tls && !(endpoint.encrypts() && endpoint.logs_in()) => (PROTOCOL, "must be SASL_SSL; remove it"),
        _ if endpoint.auth.is_some() && !endpoint.logs_in() => {
            (PROTOCOL, "must be SASL_SSL or SASL_PLAINTEXT with auth")
        }
        Some("OAUTHBEARER") if endpoint.has_tokens() => (
            [USERNAME, PASSWORD].into_iter().find(|key| given.contains_key(*key))?,
            "has no effect with auth; remove it",
        ),
        _ if endpoint.has_tokens() => (MECHANISM, "must be OAUTHBEARER with this auth; remove it"),
        _ if protocol.is_some() && !endpoint.logs_in() => return None,
        Some("OAUTHBEARER") => (MECHANISM, "OAUTHBEARER needs tokens; set the field auth.oauth, or auth.google"),
        Some("AWS_MSK_IAM") => {
            (MECHANISM, "is the Java client's; remove it, and set auth: {awsMskIam: {region: REGION}}")
        }
        _ if !endpoint.logs_in() => return None,
        None => (MECHANISM, "is required with SASL; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, or the field auth"),
        Some(mechanism) if !WITH_PASSWORD.contains(&mechanism) => {
            (MECHANISM, "is not one that weir has; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512, or the field auth")
        }
        _ if !given.contains_key(USERNAME) => (USERNAME, "is required with this mechanism; add it"),
        _ if given.contains_key(PASSWORD) == endpoint.auth.is_some() => {
            (PASSWORD, "set either this or auth.passwordFile")
        }
        _ => return None,
    };
    Some((key, problem.to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_client_is_built_with_tls_scram_and_every_codec() {
        let features = ClientConfig::new().create_native_config().unwrap().get("builtin.features").unwrap();
        for feature in ["ssl", "sasl_plain", "sasl_scram", "sasl_oauthbearer", "gzip", "snappy", "lz4", "zstd"] {
            assert!(
                features.split(',').any(|built| built.trim_end_matches('\0') == feature),
                "{feature} in {features}"
            );
        }
    }

    #[test]
    fn properties_cannot_load_code_or_weaken_a_guarantee() {
        for key in ["plugin.library.paths", "ssl.engine.location", "ssl.providers", "sasl.kerberos.kinit.cmd", "acks"] {
            assert!(check_one(key, "1").unwrap_err().to_string().contains("may set"), "{key}");
        }
        assert!(check_one("fetch.max.wait.ms", "1").unwrap_err().to_string().contains("use fetch.wait.max.ms"));
        assert!(check_one("ssl.truststore.location", "a").unwrap_err().to_string().contains("use ssl.ca.location"));
        assert!(check_one("fetch.nothing", "1").unwrap_err().to_string().contains("librdkafka's name"));
        assert!(!check_one("security.protocol", "hunter2").unwrap_err().to_string().contains("hunter2"));
        assert_eq!(check_one("security.protocol", "SASL_SSL"), Ok(()));
    }

    fn findings(properties: Value, auth: Value) -> [String; 2] {
        let properties = serde_json::from_value(properties).unwrap();
        let auth: Option<KafkaAuth> = serde_json::from_value(auth).unwrap();
        [check, warn].map(|judge| {
            let mut faults = Faults::default();
            judge(&properties, auth.as_ref(), "k", &mut faults);
            faults.to_string()
        })
    }

    #[test]
    fn a_login_that_cannot_work_is_refused_by_the_property_to_change() {
        let oauth = json!({"oauth": {"tokenFile": "t"}});
        let plain = json!({PROTOCOL: "SASL_SSL", MECHANISM: "PLAIN", USERNAME: "me"});
        for (properties, auth, expected) in [
            (
                json!({PROTOCOL: "SASL_SSL", MECHANISM: "OAUTHBEARER"}),
                &Value::Null,
                "mechanism: OAUTHBEARER needs tokens",
            ),
            (json!({"sasl.mechanisms": "AWS_MSK_IAM"}), &Value::Null, "awsMskIam"),
            (json!({PROTOCOL: "sasl_ssl", MECHANISM: "GSSAPI"}), &Value::Null, "mechanism: is not one"),
            (json!({PROTOCOL: "SASL_SSL"}), &Value::Null, "mechanism: is required"),
            (plain.clone(), &Value::Null, "sasl.password: set either"),
            (plain.clone(), &oauth, "mechanism: must be OAUTHBEARER"),
            (json!({PROTOCOL: "SSL"}), &oauth, "security.protocol: must be"),
            (json!({PROTOCOL: "SASL_PLAINTEXT"}), &json!({"google": {}}), "must be SASL_SSL"),
            (json!({"sasl.oauthbearer.client.id": "a"}), &Value::Null, "use the field auth"),
        ] {
            let [faults, _] = findings(properties, auth.clone());
            assert!(faults.contains(expected), "{expected}: {faults}");
        }
        assert_eq!(findings(plain, json!({"passwordFile": "p"})), ["", ""]);
        assert_eq!(findings(json!({"ssl.ca.location": "ca"}), oauth), ["", ""]);
        assert_eq!(findings(json!({PROTOCOL: "${P}", USERNAME: "me"}), Value::Null), ["", ""]);
    }

    #[test]
    fn a_forgotten_protocol_is_a_warning_since_the_broker_may_not_ask_for_it() {
        let [faults, warnings] = findings(json!({USERNAME: "me", "ssl.ca.location": "ca"}), Value::Null);
        assert_eq!((faults.as_str(), warnings.matches("has no effect unless security.protocol").count()), ("", 2));
    }
}
