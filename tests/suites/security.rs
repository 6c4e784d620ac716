//! Who may talk to a job's processes, and what they give away.

use std::net::SocketAddr;

use serde_json::json;
use tonic::{
    Code,
    transport::{Certificate, ClientTlsConfig, Endpoint, Identity},
};
use weir_protocol::{
    JobKey,
    wire::{FetchRequest, ToDriver, driver_client::DriverClient, executor_client::ExecutorClient},
};

use crate::support::{
    assert_contains, free_address, http,
    pods::Pods,
    process::{Process, Project},
    ticking, wait,
};

const SECRET: &str = "correct-horse-battery";

/// Whether a call gets as far as the driver's or the executor's own code, which then refuses its contents.
async fn is_heard(endpoint: Endpoint) -> bool {
    let Ok(channel) = endpoint.connect().await else { return false };
    let joined = DriverClient::new(channel.clone()).join(futures::stream::iter([ToDriver::default()])).await;
    joined.is_err_and(|status| status.code() == Code::InvalidArgument)
        || (ExecutorClient::new(channel).fetch(FetchRequest::default()).await)
            .is_err_and(|status| status.code() == Code::FailedPrecondition)
}

/// `connect` gives a new way to the port for each try, since kubectl ends a port-forward whose connection is reset.
pub fn assert_only_its_key_is_heard<T>(key: &JobKey, mut connect: impl FnMut() -> (SocketAddr, T)) {
    let pems = |key: &JobKey| key.files().map(|(_, pem)| pem.to_owned()).collect::<Vec<_>>();
    let own = pems(key);
    let other = pems(&JobKey::generate().unwrap());
    let trusting = ClientTlsConfig::new().domain_name("weir").ca_certificate(Certificate::from_pem(&own[0]));
    let showing = |pems: &[String]| Some(trusting.clone().identity(Identity::from_pem(&pems[0], &pems[1])));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let heard = [None, Some(trusting.clone()), showing(&other), showing(&own)].map(|tls| {
        let (address, _held) = connect();
        let endpoint = match tls {
            Some(tls) => Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls),
            None => Endpoint::from_shared(format!("http://{address}")),
        };
        runtime.block_on(is_heard(endpoint.unwrap()))
    });
    assert_eq!(heard, [false, false, false, true], "without TLS, without a key, with another key, with the job's");
}

#[test]
fn driver_and_executor_hear_only_the_jobs_key() {
    let project = Project::new(ticking());
    let key = JobKey::generate().unwrap();
    let [driver, executor] = [(); 2].map(|()| free_address());
    project.write_key(&key);
    let start = |role, rpc: SocketAddr, more: &[&str]| {
        let mut command =
            project.command(&[role, "job.yaml", "--key=key", "--listen=127.0.0.1:0", &format!("--rpc={rpc}")]);
        let process = Process::spawn(command.args(more));
        wait(role, || std::net::TcpStream::connect(rpc).is_ok());
        process
    };
    let _processes = [
        start("driver", driver, &[]),
        start("executor", executor, &[&format!("--driver={driver}"), "--reader=a", "--scratch=a"]),
    ];
    for address in [driver, executor] {
        assert_only_its_key_is_heard(&key, || (address, ()));
    }
    project.write("junk/tls.crt", "junk");
    project.write("junk/tls.key", SECRET);
    let refusal = project.weir(&["driver", "job.yaml", "--key=junk"]).expect(2).stderr;
    assert!(refusal.contains("--key: junk holds no usable key") && !refusal.contains(SECRET), "{refusal}");
}

#[test]
fn a_new_key_makes_the_processes_drain() {
    let mut pods = Pods::start(ticking(), 1);
    pods.project.write_key(&JobKey::generate().unwrap());
    let reader = pods.readers.values_mut().next().unwrap();
    for process in [&mut pods.driver, &mut reader.executor, &mut reader.receiver] {
        assert_contains(&process.end().expect(0).stderr, "the job has a new key");
    }
}

#[test]
fn a_secret_that_a_program_echoes_is_shown_nowhere() {
    const ECHOED: &str = "no such token: ${TOKEN}";
    let mut spec = ticking();
    let echo = json!({"command": ["sh", "-c", "echo no such token: $0 >&2; exit 1", "${TOKEN}"]});
    spec["sinks"] = json!([{"name": "out", "from": "rows", "exec": echo}]);
    let project = Project::new(spec);
    let weir = |arguments: &[&str]| Process::spawn(project.command(arguments).env("TOKEN", SECRET));
    project.write_key(&JobKey::generate().unwrap());
    let rpc = free_address();
    let reader =
        ["job.yaml", "--key=key", &format!("--driver={rpc}"), "--reader=a", "--scratch=a", "--listen=127.0.0.1:0"];
    let processes = [
        weir(&["driver", "job.yaml", "--key=key", &format!("--rpc={rpc}"), &format!("--listen={}", project.address)]),
        weir(&[&["executor", "--rpc=127.0.0.1:0", "--log-format=json"], &reader[..]].concat()),
        weir(&[&["receiver"], &reader[..]].concat()),
    ];
    wait("the echo", || {
        [project.api("overview")["errors"].take(), project.api("status")]
            .iter()
            .all(|shown| shown.to_string().contains(ECHOED))
    });
    let pages = ["/api/overview", "/api/status", "/metrics"].map(|path| http::get(project.address, path).unwrap());
    let logs = processes.each_ref().map(Process::stderr);
    assert_contains(&logs.concat(), ECHOED);
    for text in [&pages[..], &logs, &[weir(&["explain", "job.yaml"]).end().expect(0).stdout]].concat() {
        assert!(!text.contains(SECRET), "{text}");
    }
}
