//! Real servers that a test has to itself.

use std::{fs, net::SocketAddr, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{free_address, http, kafka::Kafka, process::Process, wait};

pub struct Broker {
    pub process: Process,
    pub addresses: [SocketAddr; 2],
    pub folder: TempDir,
}

impl Broker {
    /// `properties` gives more lines for its configuration, from the address of its plain listener and its controller's.
    pub fn start(properties: impl FnOnce([SocketAddr; 2]) -> String) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let addresses = [free_address(), free_address()];
        fs::write(folder.path().join("more.properties"), properties(addresses)).unwrap();
        Self { process: Self::spawn(&folder, addresses), addresses, folder }
    }

    fn spawn(folder: &TempDir, [address, controller]: [SocketAddr; 2]) -> Process {
        let folder = folder.path().to_str().unwrap();
        Process::server(&["kafka", folder, "127.0.0.1", &address.port().to_string(), &controller.port().to_string()])
    }

    pub fn restart(&mut self) {
        self.process = Self::spawn(&self.folder, self.addresses);
    }

    /// After a kill, Kafka 4.1.1 now and then loads its groups wrongly, and then serves none of them until its next start.
    pub fn restart_if_stuck(&mut self) {
        if self.process.stderr().contains("is out of sync with the underlying log") {
            println!("the broker's group coordinator is stuck, so the broker starts again");
            self.process.kill();
            self.restart();
        }
    }

    pub fn client(&self) -> Kafka {
        Kafka(self.addresses[0].to_string())
    }
}

/// Two brokers that both hold every topic. Jobs log in with SASL, and must do so again every few seconds.
pub struct BrokerPair {
    /// It is the controller too, and has the topics of groups and transactions.
    pub first: Broker,
    pub second: Broker,
    with_login: SocketAddr,
}

impl BrokerPair {
    pub fn start() -> Self {
        let with_login = free_address();
        let listeners = |plain: SocketAddr, with_login: SocketAddr, more: &str| {
            format!(
                "listeners=PLAINTEXT://{plain},SASL_PLAINTEXT://{with_login}{more}\n\
                 advertised.listeners=PLAINTEXT://{plain},SASL_PLAINTEXT://{with_login}\n\
                 listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT\n\
                 sasl.enabled.mechanisms=PLAIN\nconnections.max.reauth.ms=4000\ndefault.replication.factor=2\n\
                 auto.leader.rebalance.enable=false\n\
                 listener.name.sasl_plaintext.plain.sasl.jaas.config=\
                 org.apache.kafka.common.security.plain.PlainLoginModule required user_weir=\"hunter2\";\n"
            )
        };
        let first =
            Broker::start(|[plain, controller]| listeners(plain, with_login, &format!(",CONTROLLER://{controller}")));
        let second = Broker::start(|[plain, _]| {
            let voters = format!("controller.quorum.voters=1@{}", first.addresses[1]);
            listeners(plain, free_address(), "") + "node.id=2\nprocess.roles=broker\n" + &voters
        });
        let kafka = first.client();
        kafka.create_on("both-are-up", &[&[1, 2], &[2, 1]]);
        ["__consumer_offsets", "__transaction_state"].iter().for_each(|topic| kafka.create_on(topic, &[&[1], &[1]]));
        Self { first, second, with_login }
    }

    /// Has every Kafka source and sink of the job log in.
    pub fn with_login(&self, mut spec: Value) -> Value {
        for connectors in ["sources", "sinks"] {
            for kafka in spec[connectors].as_array_mut().unwrap().iter_mut().filter_map(|each| each.get_mut("kafka")) {
                kafka["brokers"] = json!([self.with_login]);
                kafka["properties"] = json!({
                    "security.protocol": "SASL_PLAINTEXT",
                    "sasl.mechanism": "PLAIN",
                    "sasl.username": "weir",
                    "sasl.password": "hunter2",
                });
            }
        }
        spec
    }
}

/// A certificate for 127.0.0.1, and the authority that signed it: `ca.pem`, `server.pem`, `server.key` and `both.pem`.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn make() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        let script = "new='openssl req -x509 -newkey rsa:2048 -nodes -days 2'; $new -subj /CN=ca -keyout ca.key -out ca.pem && \
            $new -subj /CN=server -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
            -addext basicConstraints=CA:FALSE -keyout server.key -out server.pem && cat server.key server.pem > both.pem";
        certificates.run(script);
        certificates
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        Process::spawn(Command::new("sh").args(["-c", script]).current_dir(self.0.path())).end().expect(0);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }
}

/// Has the user `weir`, with the password `hunter2`, and TLS.
pub struct Postgres {
    pub address: SocketAddr,
    pub certificates: Certificates,
    process: Process,
    _folder: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let address = free_address();
        let folder = tempfile::tempdir().unwrap();
        let certificates = Certificates::make();
        let paths = [folder.path().join("data"), certificates.path("")].map(|path| path.display().to_string());
        let process = Process::server(&["postgres", &paths[0], &address.port().to_string(), &paths[1]]);
        let server = Self { address, certificates, process, _folder: folder };
        wait("PostgreSQL", || server.try_run("SELECT 1").is_ok());
        server
    }

    pub fn url(address: SocketAddr) -> String {
        format!("postgres://weir:hunter2@{address}/postgres")
    }

    fn try_run(&self, sql: &str) -> Result<Vec<String>, tokio_postgres::Error> {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let (client, connection) = tokio_postgres::connect(&Self::url(self.address), tokio_postgres::NoTls).await?;
            tokio::spawn(connection);
            let first = |message| match message {
                tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0).map(str::to_owned),
                _ => None,
            };
            Ok(client.simple_query(sql).await?.into_iter().filter_map(first).collect())
        })
    }

    /// The first column of each row.
    #[track_caller]
    pub fn run(&self, sql: &str) -> Vec<String> {
        self.try_run(sql).unwrap()
    }

    #[track_caller]
    pub fn rows(&self, query: &str) -> Vec<Value> {
        super::json_lines(&self.run(&format!("SELECT to_jsonb(r) FROM ({query}) r")).join("\n"))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // Killing it would leave its shared memory behind.
        self.process.signal("QUIT");
        self.process.end();
    }
}

/// Google's Pub/Sub emulator. Each topic has a subscription of the same name.
pub struct Emulator {
    pub address: SocketAddr,
    _process: Process,
}

impl Emulator {
    pub fn start() -> Self {
        let address = free_address();
        let process = Process::server(&["pubsub", &address.port().to_string()]);
        wait("the emulator", || http::send(address, "GET", "/v1/projects/test/topics", &json!({})).is_some());
        Self { address, _process: process }
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        http::send(self.address, method, &format!("/v1/projects/test/{path}"), &body).unwrap()
    }

    pub fn create(&self, name: &str) {
        self.call("PUT", &format!("topics/{name}"), json!({}));
        self.call("PUT", &format!("subscriptions/{name}"), json!({"topic": format!("projects/test/topics/{name}")}));
    }

    /// A subscription that pushes ends its streams. Nothing else does: the emulator goes on dealing messages to a
    /// stream whose client has gone.
    pub fn refuse_streams(&self, name: &str, refuses: bool) {
        let config = if refuses { json!({"pushEndpoint": format!("http://{}", free_address())}) } else { json!({}) };
        self.call("POST", &format!("subscriptions/{name}:modifyPushConfig"), json!({"pushConfig": config}));
    }

    pub fn publish(&self, name: &str, messages: impl Iterator<Item = Value>) {
        for messages in messages.collect::<Vec<_>>().chunks(500) {
            self.call("POST", &format!("topics/{name}:publish"), json!({"messages": messages}));
        }
    }

    pub fn message(data: impl AsRef<[u8]>) -> Value {
        use base64::prelude::{BASE64_STANDARD, Engine};
        json!({"data": BASE64_STANDARD.encode(data)})
    }
}
