//! The `weir` command.

mod allocator;
mod check;
mod cli;
mod init;
mod limits;
mod load;
mod log;
mod pods;
mod preview;
mod rows;
mod run;
mod state;
mod test;
mod wait;

use std::{io::Write, process::ExitCode};

use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use weir_connectors::terminal;
use weir_crds::Faults;

use self::cli::{Cli, Command};

/// The exit status for a job or a call that is invalid. A job that fails gives 1.
const INVALID: u8 = 2;

fn main() -> ExitCode {
    let Cli { command, log_format } = Cli::parse();
    log::start(log_format, matches!(command, Command::Init(_) | Command::Preview(_) | Command::State(_)));
    let result = execute(command);
    terminal::show("");
    let Err(error) = result else { return ExitCode::SUCCESS };
    let (messages, status) = match error.downcast_ref::<Faults>() {
        Some(faults) => (faults.0.iter().map(ToString::to_string).collect(), INVALID),
        None => (vec![format!("{error:#}")], 1),
    };
    messages.iter().for_each(|message| log::fatal(log_format, message));
    ExitCode::from(status)
}

fn execute(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Validate { job } => {
            let job = load::validate(&job)?;
            warn(&job.warnings);
            print(&format!("{} is valid\n", job.name))
        }
        Command::Explain { job, brokers, partitions } => {
            let assumed = weir_connectors::Assumed { brokers: brokers.map(u64::from), partitions: partitions.into() };
            print(&weir_engine::explain(&load::to_inspect(&job)?.spec, assumed)?)
        }
        Command::Test(arguments) => block_on(|| test::test(arguments)),
        Command::Init(arguments) => block_on(|| init::init(arguments)),
        Command::Preview(arguments) => block_on(|| preview::preview(arguments)),
        Command::State(arguments) => block_on(|| state::state(arguments)),
        Command::Crds { reference: true, .. } => print(&weir_crds::reference()),
        Command::Crds { json_schema: true, .. } => print(&weir_crds::json_schema()),
        Command::Crds { .. } => print(&weir_crds::crd_yaml()?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "weir", &mut script);
            print(&String::from_utf8(script)?)
        }
        Command::Functions => print(&weir_spark::functions::page()),
        Command::Wait { address, timeout } => block_on(|| wait::wait(&address, timeout)),
        Command::Check(arguments) => block_on(|| check::check(arguments)),
        Command::Admit => {
            let question: weir_operator::check::Question = serde_json::from_reader(std::io::stdin().lock())?;
            print(&serde_json::to_string(&question.answer(weir_engine::check_streams, weir_engine::check_edit))?)
        }
        Command::Run(arguments) => block_on(|| run::run(arguments)),
        Command::Operator(arguments) => block_on(|| pods::operator(arguments)),
        Command::Driver(arguments) => block_on(|| pods::driver(arguments)),
        Command::Executor(arguments) => block_on(|| pods::executor(arguments)),
        Command::Receiver(arguments) => block_on(|| pods::receiver(arguments)),
    }
}

fn warn(warnings: &Faults) {
    for warning in &warnings.0 {
        let _ = writeln!(std::io::stderr(), "warning: {warning}");
    }
}

/// A reader that has seen enough, as `head` does, is no error.
fn print(text: &str) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// This runtime only coordinates: executors and sources have threads of their own.
fn block_on<F: Future<Output = anyhow::Result<()>>>(work: impl FnOnce() -> F + Send) -> anyhow::Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(2).thread_stack_size(weir_engine::PLANNING_STACK).enable_all().build()?;
    // Planning recurses, and the main thread's stack is small.
    let result = weir_engine::on_large_stack(|| runtime.block_on(work()));
    // A client that is stuck on a dead server must not keep the process alive. The other threads are joined, since
    // glibc can crash when a thread is detached just as it ends.
    runtime.shutdown_timeout(std::time::Duration::from_millis(200));
    result
}

/// The first Ctrl-C or SIGTERM cancels the token, which asks for a drain. A second one ends the process.
fn stop_on_signal() -> std::io::Result<CancellationToken> {
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let cancel = stop.clone();
    tokio::spawn(async move {
        tokio::select! { _ = interrupts.recv() => {} _ = terminations.recv() => {} }
        tracing::info!("stopping; press Ctrl-C to stop without waiting");
        cancel.cancel();
        // The kubelet may send SIGTERM more than once, and means the same each time.
        interrupts.recv().await;
        terminal::show("");
        std::process::exit(1);
    });
    Ok(stop)
}
