//! Logging in as managed brokers ask for it: tokens, the system's roots, and credentials that rotate.

use std::{
    fs,
    net::SocketAddr,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};
use weir_protocol::Timestamp;

use super::{MODES, bulk::ASIDE, clients, in_mode, reading};
use crate::support::{
    assert_contains, assert_each_once, free_address, http, ids,
    kafka::Kafka,
    numbers,
    process::{Process, Project, WEIR},
    repository,
    servers::{Broker, Certificates},
    wait,
};

const SECURITY: &str = "org.apache.kafka.common.security";

/// A broker with a second listener, for jobs.
struct Guarded {
    broker: Broker,
    address: SocketAddr,
    certificates: Certificates,
}

impl Guarded {
    fn start(protocol: &str, settings: &[&str]) -> Self {
        let (address, certificates) = (free_address(), Certificates::make());
        let broker = Broker::start(|[plain, controller]| {
            let settings: String = settings.iter().map(|setting| format!("listener.name.jobs.{setting}\n")).collect();
            format!(
                "listeners=PLAINTEXT://{plain},CONTROLLER://{controller},JOBS://{address}\n\
                 advertised.listeners=PLAINTEXT://{plain},JOBS://{address}\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,JOBS:{protocol}\n\
                 ssl.keystore.type=PEM\nssl.keystore.location={}\nssl.truststore.type=PEM\nssl.truststore.location={}\n\
                 connections.max.reauth.ms=600000\n{settings}",
                certificates.path("both.pem").display(),
                certificates.path("ca.pem").display(),
            )
        });
        Self { broker, address, certificates }
    }

    /// Kafka's own validator takes unsigned JWTs, and holds them to their scope and their expiry.
    fn with_tokens(protocol: &str, more: &[&str]) -> Self {
        let login = format!(
            "oauthbearer.sasl.jaas.config={SECURITY}.oauthbearer.OAuthBearerLoginModule required \
             unsecuredLoginStringClaim_sub=\"broker\" unsecuredValidatorRequiredScope=\"stream\";"
        );
        Self::start(protocol, &[&["sasl.enabled.mechanisms=OAUTHBEARER", &login], more].concat())
    }

    /// A job that copies 100 records to a topic of its own.
    fn copying(&self, mode: &str, client: &Value, auth: Value, mut properties: Value) -> Copy {
        let kafka = self.broker.client();
        let [input, output] = ["in", "out"].map(|prefix| kafka.topic(prefix, 2));
        kafka.produce(&input, numbers(0..100));
        properties.as_object_mut().unwrap().extend(client.as_object().unwrap().clone());
        let sink = json!({"brokers": [self.address], "topic": output, "properties": properties, "auth": auth});
        let sink = json!({"kafka": sink, "delivery": "ExactlyOnce"});
        let mut spec = in_mode(mode, reading(&Kafka(self.address.to_string()), &input, "Earliest", sink));
        spec["sources"][0]["kafka"]["properties"] = properties;
        spec["sources"][0]["kafka"]["auth"] = auth;
        spec["checkpoint"] = json!({"path": "state", "interval": "200ms"});
        Copy { project: Project::new(spec), kafka, input, output }
    }

    fn trusted(&self) -> Value {
        json!({"ssl.ca.location": self.certificates.path("ca.pem")})
    }
}

struct Copy {
    project: Project,
    kafka: Kafka,
    input: String,
    output: String,
}

impl Copy {
    fn command(&self) -> Command {
        let mut command = self.project.command(&["run", "job.yaml", "--listen", &self.project.address.to_string()]);
        command.env("WEIR_LOG", "weir=debug");
        command
    }

    #[track_caller]
    fn wait_for(&self, count: i64) {
        wait("the copies", || self.kafka.rows(&self.output).len() >= count as usize);
        assert_each_once(&ids(&self.kafka.rows(&self.output)), count);
    }

    #[track_caller]
    fn add_hundred_after(&self, count: i64) {
        self.kafka.produce(&self.input, numbers(count..count + 100));
        self.wait_for(count + 100);
    }
}

fn each_client(test: impl Fn(&str, &Value) + Sync) {
    std::thread::scope(|scope| {
        for (mode, client) in MODES.into_iter().zip(clients()) {
            let test = &test;
            scope.spawn(move || test(mode, &client));
        }
    });
}

fn jwt(scope: &str, seconds: i64) -> String {
    let claims = json!({"sub": "weir", "scope": scope, "exp": Timestamp::now().0 / 1_000 + seconds});
    [json!({"alg": "none"}), claims].map(|part| BASE64.encode(part.to_string()) + ".").concat()
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn oauth_tokens_are_renewed_and_their_server_is_waited_for() {
    let guarded = Guarded::with_tokens("SASL_PLAINTEXT", &[]);
    each_client(|mode, client| {
        let (address, is_up) = (free_address(), Arc::new(AtomicBool::new(false)));
        let (shared, login) = (is_up.clone(), BASE64_STANDARD.encode("me:hunter2").to_lowercase());
        let server = http::Server::answering(address, move |request| {
            let is_known =
                request.head.contains(&login) && request.body == "grant_type=client_credentials&scope=stream";
            match (shared.load(Ordering::Relaxed), is_known) {
                (false, _) => (503, String::new()),
                (_, false) => (401, json!({"error": "invalid_client"}).to_string()),
                _ => (200, json!({"access_token": jwt("stream", 8), "expires_in": 8}).to_string()),
            }
        });
        let oauth = json!({"tokenUrl": format!("http://{address}/token"), "clientId": "me", "clientSecretFile": "secret", "scope": "stream"});
        let copy =
            guarded.copying(mode, client, json!({"oauth": oauth}), json!({"security.protocol": "SASL_PLAINTEXT"}));
        copy.project.write("secret", "hunter23\n");
        let mut run = Process::spawn(&mut copy.command());
        copy.project.wait_for_trouble(&format!("the token server at http://{address}: it answered 503"));
        is_up.store(true, Ordering::Relaxed);
        copy.project.wait_for_trouble("invalid_client");
        copy.project.write("secret", "hunter2\n");
        copy.wait_for(100);

        let (logged, issued) = (run.stderr().len(), server.accepted().len());
        let mut count = 100;
        while server.accepted().len() < issued + 4 {
            copy.add_hundred_after(count);
            count += 100;
        }
        assert!(*client != json!({}) || !run.stderr()[logged..].contains(ASIDE), "{}", run.stderr());

        is_up.store(false, Ordering::Relaxed);
        copy.project.wait_for_trouble("it answered 503");
        is_up.store(true, Ordering::Relaxed);
        copy.add_hundred_after(count);
        let log = copy.project.api("status").to_string() + &run.drain().stderr;
        assert!(!log.contains("hunter2") && !log.contains(&jwt("", 0)[..20]), "{log}");
    });
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_token_file_is_read_again_when_its_token_is_refused() {
    let guarded = Guarded::with_tokens("SASL_SSL", &[]);
    each_client(|mode, client| {
        let copy = guarded.copying(mode, client, json!({"oauth": {"tokenFile": "token"}}), guarded.trusted());
        let _run = Process::spawn(&mut copy.command());
        for (token, trouble) in
            [(jwt("stream", -5), "the token has expired"), (jwt("other", 600), "insufficient_scope")]
        {
            copy.project.write("token", token);
            copy.project.wait_for_trouble(trouble);
        }
        copy.project.write("token", jwt("stream", 600) + "\n");
        copy.wait_for(100);
    });
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn the_tokens_of_amazon_google_and_confluent_reach_the_broker_as_their_makers_describe_them() {
    let guarded = Guarded::with_tokens("SASL_SSL", &["oauthbearer.sasl.server.callback.handler.class=AnyToken"]);
    let address = free_address();
    let google =
        http::Server::answering(address, |_| (200, json!({"access_token": "ya29.a", "expires_in": 900}).to_string()));
    let key = json!({
        "type": "service_account", "client_email": "job@example.test", "private_key_id": "1", "token_uri": format!("http://{address}"),
        "private_key": fs::read_to_string(guarded.certificates.path("server.key")).unwrap(),
    });
    let amazon = [("AWS_ACCESS_KEY_ID", "AKID"), ("AWS_SECRET_ACCESS_KEY", "a/b+c"), ("AWS_SESSION_TOKEN", "d/e+f=")];
    for (mode, client) in MODES.into_iter().zip(clients()) {
        let log_in = |auth| {
            let copy = guarded.copying(mode, &client, auth, guarded.trusted());
            copy.project.write("key.json", key.to_string());
            copy.project.write("token", "opaque");
            let mut command = copy.command();
            command.envs(amazon).env("GOOGLE_APPLICATION_CREDENTIALS", "key.json").arg("--until-idle");
            let log = Process::spawn(&mut command).end().expect(0).stderr;
            copy.wait_for(100);
            let printed = guarded.broker.process.stdout();
            let last = printed.lines().filter_map(|line| line.strip_prefix("token ")).next_back().unwrap();
            let (token, extensions) = last.split_once(' ').unwrap();
            assert!(!log.contains(token) && (client != json!({}) || !log.contains(ASIDE)), "{log}");
            (token.to_owned(), extensions.to_owned())
        };

        let confluent = json!({"oauth": {"tokenFile": "token", "extensions": {"logicalCluster": "lkc-1"}}});
        assert_eq!(log_in(confluent), ("opaque".to_owned(), "{logicalCluster=lkc-1}".to_owned()));

        let (token, _) = log_in(json!({"awsMskIam": {"region": "eu-west-1"}}));
        let mut signer = Command::new(repository("tests/testbed/servers"));
        signer.args(["confluent", "msk_token.py", &token, "eu-west-1"]).envs(amazon);
        Process::spawn(signer.env("AWS_EC2_METADATA_DISABLED", "true")).end().expect(0);

        let (token, _) = log_in(json!({"google": {}}));
        let parts: Vec<Vec<u8>> = token.split('.').map(|part| BASE64.decode(part).unwrap()).collect();
        let [header, claims] = [0, 1].map(|place| serde_json::from_slice::<Value>(&parts[place]).unwrap());
        assert_eq!((header["alg"].as_str(), &parts[2][..]), (Some("GOOG_OAUTH2_TOKEN"), &b"ya29.a"[..]));
        assert_eq!([&claims["iss"], &claims["sub"], &claims["scope"]], ["Google", "job@example.test", "kafka"]);
    }

    let request = google.accepted().remove(0).body;
    let (signed, signature) = request.split_once("assertion=").unwrap().1.rsplit_once('.').unwrap();
    fs::write(guarded.certificates.path("signed"), signed).unwrap();
    fs::write(guarded.certificates.path("signature"), BASE64.decode(signature).unwrap()).unwrap();
    guarded.certificates.run("openssl dgst -sha256 -prverify server.key -signature signature signed");
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn the_systems_roots_are_trusted_a_password_file_rotates_and_a_forgotten_setting_is_named() {
    let login = format!("plain.sasl.jaas.config={SECURITY}.plain.PlainLoginModule required user_weir=\"hunter2\";");
    let guarded = Guarded::start("SASL_SSL", &["sasl.enabled.mechanisms=PLAIN", &login]);
    each_client(|mode, client| {
        let properties = json!({"sasl.mechanism": "PLAIN", "sasl.username": "weir"});
        let copy = guarded.copying(mode, client, json!({"passwordFile": "password"}), properties);
        copy.project.write("password", "old");
        copy.project.write("roots/ca-certificates.crt", fs::read(guarded.certificates.path("ca.pem")).unwrap());
        // The job alone sees these roots as the system's.
        let mut command = Command::new("unshare");
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            "mount --bind roots /etc/ssl/certs && exec \"$@\"",
            "sh",
            WEIR,
        ]);
        command.args(copy.command().get_args()).current_dir(copy.project.path(""));
        let run = Process::spawn(command.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR"));
        copy.project.wait_for_trouble("Authentication failed");
        copy.project.write("password", "hunter2\n");
        copy.wait_for(100);
        wait("the client of choice", || {
            *client != json!({}) || copy.project.metric(&["weir_kafka_client", "librdkafka"]) == 0.0
        });
        drop(run);

        let mut without_login = guarded.trusted();
        without_login["security.protocol"] = json!("SSL");
        for (properties, expected) in
            [(json!({}), "if it asks for TLS or a login"), (without_login, "if it asks for a login")]
        {
            let copy = guarded.copying(mode, client, Value::Null, properties);
            let run = Process::spawn(&mut copy.command());
            copy.project.wait_for_trouble(expected);
            assert_contains(&run.stderr(), "set the property security.protocol");
        }
    });
}

#[test]
#[ignore = "needs Kafka: tests/run kafka"]
fn a_client_certificate_that_rotates_is_picked_up() {
    let guarded = Guarded::start("SSL", &["ssl.client.auth=required"]);
    let stranger = Certificates::make();
    each_client(|mode, client| {
        let mut properties = guarded.trusted();
        for (name, value) in
            [("security.protocol", "SSL"), ("ssl.certificate.location", "me.pem"), ("ssl.key.location", "me.pem")]
        {
            properties[name] = json!(value);
        }
        let copy = guarded.copying(mode, client, Value::Null, properties);
        copy.project.write("me.pem", fs::read(stranger.path("both.pem")).unwrap());
        let _run = Process::spawn(&mut copy.command());
        copy.project.wait_for_trouble("source rows: Kafka at");
        copy.project.write("me.pem", fs::read(guarded.certificates.path("both.pem")).unwrap());
        copy.wait_for(100);
    });
}
