//! The command line. Doc comments here are what `--help` shows.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use clap::{Args, Parser, Subcommand, ValueEnum};
use weir_crds::{DRIVER_HTTP_PORT, DRIVER_RPC_PORT, EXECUTOR_HTTP_PORT, EXECUTOR_RPC_PORT, RECEIVER_HTTP_PORT, Span};

const fn everywhere(port: u16) -> SocketAddr {
    SocketAddr::new(IpAddr::V4(std::net::Ipv4Addr::UNSPECIFIED), port)
}

/// Stream processing on Kubernetes that cannot be drowned
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0; 1 when a job or a test fails; 2 when the job or the call is invalid.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// How logs are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", env = "WEIR_LOG_FORMAT", default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Sample a file, a folder or a topic, and print a manifest that reads it
    Init(Init),
    /// Print a stream's rows from the job's real sources. It opens no sink and no checkpoint, and moves no offset
    Preview(Preview),
    /// Run a job on this machine, with no cluster
    Run(Run),
    /// Check a job's fields, SQL and types, without connecting to anything
    Validate {
        /// The manifest, or - for standard input
        job: PathBuf,
    },
    /// Connect to every source, table, sink and store, and say what is missing. It moves no data
    Check(Check),
    /// Show each stream's columns, the plans, each sink's guarantee, and a reader's memory
    Explain {
        /// The manifest, or - for standard input
        job: PathBuf,
        /// How many Kafka brokers a source reads from [default: as many as it lists]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        brokers: Option<u32>,
        /// How many partitions a Kafka source has
        #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        partitions: u32,
    },
    /// Run a job's steps on scripted batches, under a virtual clock
    Test(Test),
    /// Describe a job's checkpoint, or run SQL on its state. It only reads
    State(State),
    /// Print the StreamingJob CRD
    Crds {
        /// Print a reference of its fields instead, as Markdown
        #[arg(long)]
        reference: bool,
        /// Print a JSON Schema of the manifest instead, for editors
        #[arg(long, conflicts_with = "reference")]
        json_schema: bool,
    },
    /// Print a script that has a shell complete weir's commands
    Completions { shell: clap_complete::Shell },
    /// Print the functions of dialect: Spark, as Markdown
    Functions,
    /// Wait until a job's batches are completing
    Wait {
        /// Its driver, as host:port
        address: String,
        /// Fail after this long
        #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = Span::parse)]
        timeout: Span,
    },
    /// Answer the operator's question about a job
    #[command(hide = true)]
    Admit,
    /// Run the operator (a pod's entry point)
    Operator(Operator),
    /// Run a job's driver (a pod's entry point)
    Driver(Driver),
    /// Run a reader's executor (a pod's entry point)
    Executor(Executor),
    /// Run a reader's receiver (a pod's entry point)
    Receiver(Receiver),
}

#[derive(Args)]
pub struct Init {
    /// A file, a folder or a glob, local or in an object store; or kafka://BROKER/TOPIC
    pub data: String,
    /// The URL of the topic's schema registry
    #[arg(long, value_name = "URL")]
    pub registry: Option<String>,
    /// One of Kafka's `properties`, or of the object store's `options`. Write a secret as '${VARIABLE}'
    #[arg(long = "option", short = 'X', value_name = "NAME=VALUE", value_parser = setting)]
    pub options: Vec<(String, String)>,
    /// That of text files which are not UTF-8 or UTF-16, such as windows-1252
    #[arg(long, value_name = "LABEL")]
    pub encoding: Option<String>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or("write NAME=VALUE")
}

#[derive(Args)]
pub struct Preview {
    /// The manifest, or - for standard input
    pub job: PathBuf,
    /// A source, a table or a step [default: the last step, or else the first source]
    #[arg(long, value_name = "NAME")]
    pub step: Option<String>,
    /// Stop after this many rows
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Print each row as a line of JSON
    #[arg(long)]
    pub json: bool,
    /// Stop after this long, with the rows so far
    #[arg(long = "for", value_name = "DURATION", default_value = "10s", value_parser = Span::parse)]
    pub duration: Span,
}

#[derive(Args)]
pub struct State {
    /// The manifest, or - for standard input
    pub job: PathBuf,
    /// A SELECT, in which each stateful step is a table [default: describe the checkpoint]
    pub sql: Option<String>,
    /// Read this checkpoint, in place of the manifest's
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<String>,
    /// Read this snapshot, in place of the last commit
    #[arg(long, value_name = "NAME")]
    pub snapshot: Option<String>,
    /// Print each row as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Run {
    /// The manifest, or - for standard input
    pub job: PathBuf,
    /// The number of readers [default: readers.replicas]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub readers: Option<u16>,
    /// Keep the checkpoint here, in place of the manifest's
    #[arg(long, value_name = "DIR")]
    pub checkpoint: Option<String>,
    /// Exit once the sources are read to their end, and all is published
    #[arg(long)]
    pub until_idle: bool,
    /// Drain and exit after this long, as in 60s
    #[arg(long = "for", value_name = "DURATION", value_parser = Span::parse)]
    pub duration: Option<Span>,
    /// Where to serve the status page and metrics [default: 127.0.0.1:4040, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<String>,
}

#[derive(Args)]
pub struct Check {
    /// The manifest, or - for standard input
    pub job: PathBuf,
    /// Be the pod that checks an edit, and serve its probes here
    #[arg(long, hide = true, requires = "fingerprint")]
    pub listen: Option<SocketAddr>,
    /// That of the edit
    #[arg(long, hide = true, requires = "listen")]
    pub fingerprint: Option<String>,
}

#[derive(Args)]
pub struct Test {
    /// The manifest
    pub job: PathBuf,
    /// JSON: {"inputs": {"SOURCE": [[row, …], …]}, "tables": {"TABLE": [row, …]}, "final": {"SINK or STEP": [row, …]},
    /// "expected": {"SINK or STEP": [[row, …] or null, …]}}
    pub case: PathBuf,
    /// Write this run's rows into the case, as the ones that it expects
    #[arg(long)]
    pub write: bool,
    /// The number of executors to spread the steps over
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    pub readers: u16,
}

#[derive(Args)]
pub struct Operator {
    /// The image for jobs that name none
    #[arg(long)]
    pub image: String,
    /// The pull policy of jobs' containers
    #[arg(long, value_name = "POLICY", default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub image_pull_policy: String,
    /// Scale from this Prometheus [default: read each driver's /metrics]
    #[arg(long, value_name = "URL", env = "WEIR_PROMETHEUS_URL", hide_env_values = true)]
    pub prometheus_url: Option<String>,
    /// A folder that may hold a bearer `token`, a `ca.crt`, and a file `header.NAME` for each header that Prometheus needs
    #[arg(long, value_name = "DIR")]
    pub prometheus_secret: Option<PathBuf>,
    /// Settings for the pods of jobs that lack them, as the chart's value `jobs`
    #[arg(long, value_name = "JSON", env = "WEIR_JOB_DEFAULTS", default_value = "{}", hide_env_values = true)]
    pub job_defaults: String,
    /// Give each job's readers a PodDisruptionBudget, under which one goes at a time
    #[arg(long)]
    pub disruption_budgets: bool,
    /// Watch this namespace alone [default: all]
    #[arg(long, value_name = "NAME")]
    pub namespace: Option<String>,
    /// The Lease, in the operator's own namespace, by which its replicas elect a leader
    #[arg(long, value_name = "NAME", default_value = "weir-operator")]
    pub lease: String,
    /// This replica's name in the election [default: a random one]
    #[arg(long, value_name = "NAME", env = "WEIR_POD_NAME")]
    pub identity: Option<String>,
    /// Where to serve probes and metrics
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(8080))]
    pub listen: SocketAddr,
}

#[derive(Args)]
pub struct Driver {
    /// The manifest. Edits of its rates apply while the driver runs
    pub job: PathBuf,
    /// A folder with the tls.crt and tls.key that all of the job's processes share
    #[arg(long, value_name = "DIR")]
    pub key: PathBuf,
    /// Where to serve the status page, probes and metrics
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(DRIVER_HTTP_PORT))]
    pub listen: SocketAddr,
    /// Where to serve the readers
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(DRIVER_RPC_PORT))]
    pub rpc: SocketAddr,
}

#[derive(Args)]
pub struct Reader {
    /// The manifest
    pub job: PathBuf,
    /// A folder with the tls.crt and tls.key that all of the job's processes share
    #[arg(long, value_name = "DIR")]
    pub key: PathBuf,
    /// The driver, as host:port
    #[arg(long, value_name = "ADDRESS")]
    pub driver: String,
    /// The name that the reader's receiver and executor share
    #[arg(long, value_name = "NAME")]
    pub reader: String,
    /// The folder that they share
    #[arg(long, value_name = "DIR")]
    pub scratch: PathBuf,
}

#[derive(Args)]
pub struct Executor {
    #[command(flatten)]
    pub reader: Reader,
    /// Where to serve probes
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(EXECUTOR_HTTP_PORT))]
    pub listen: SocketAddr,
    /// Where to serve the driver and other executors
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(EXECUTOR_RPC_PORT))]
    pub rpc: SocketAddr,
    /// The address at which they reach it [default: that of --rpc]
    #[arg(long, value_name = "IP")]
    pub advertise: Option<IpAddr>,
}

#[derive(Args)]
pub struct Receiver {
    #[command(flatten)]
    pub reader: Reader,
    /// Where to serve probes
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(RECEIVER_HTTP_PORT))]
    pub listen: SocketAddr,
}
