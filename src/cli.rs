//! The command line. Doc comments here are what `--help` shows.

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
};

use clap::{Args, Parser, Subcommand};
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
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job on this machine, with no cluster
    Run(Run),
    /// Check a job's fields, SQL and types, without connecting to anything
    Validate {
        /// The manifest, or - for standard input
        job: PathBuf,
    },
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
    /// Print the StreamingJob CRD
    Crds,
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
    /// Where to serve /metrics and /api/batches [default: 127.0.0.1:4040, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<String>,
}

#[derive(Args)]
pub struct Test {
    /// The manifest
    pub job: PathBuf,
    /// JSON: {"inputs": {"SOURCE": [[row, …], …]}, "tables": {"TABLE": [row, …]}, "expected": {"SINK": [[row, …] or null, …]}}
    pub case: PathBuf,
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
    /// Where to serve probes and metrics
    #[arg(long, value_name = "ADDRESS", default_value_t = everywhere(8080))]
    pub listen: SocketAddr,
}

#[derive(Args)]
pub struct Driver {
    /// The manifest. Edits of its rates apply while the driver runs
    pub job: PathBuf,
    /// Where to serve probes, metrics and the API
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
