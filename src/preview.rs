//! `weir preview`.

use std::{collections::BTreeSet, net::Ipv4Addr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use weir_crds::{Faults, Job, JobSpec, Place, Span, memory::Budgets};
use weir_engine::{
    Graph,
    driver::Report,
    local::{self, LocalOptions},
};

use crate::{cli, load, load::Manifest, log, rows::Printer, run, stop_on_signal};

/// A job's own interval could keep the first rows back for minutes.
const LONGEST_INTERVAL_MS: i64 = 200;
/// So many records go into the first batch.
const FIRST_BATCH: i64 = 50_000;
/// For what is under way when the rows have been printed.
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// For handing a subscription's messages back.
const RETURN_TIME: Duration = Duration::from_secs(5);

pub async fn preview(arguments: cli::Preview) -> anyhow::Result<()> {
    let manifest = Manifest::read(&arguments.job)?;
    let spec = manifest.to_inspect()?.spec;
    let last = spec.steps.last().map(|step| &step.name).or(spec.sources.first().map(|source| &source.name));
    let stream = arguments.step.clone().or(last.cloned()).unwrap_or_default();
    let needed = upstream_of(&stream, &spec)?;
    let mut printer = Printer::new(arguments.json);
    if let Some(place) = spec.tables.iter().position(|table| table.name == stream) {
        let mut object = manifest.object;
        object["spec"] = json!({"tables": [object["spec"]["tables"][place]], "env": object["spec"]["env"]});
        return preview_table(object, arguments.limit as usize, printer).await;
    }

    let scratch = tempfile::Builder::new().prefix("weir-").tempdir().context("cannot make a temporary folder")?;
    let object = cut_down(manifest.object, &spec, &stream, &needed, scratch.path());
    let mut job = load::runnable(&object, Place::ThisMachine, |_| Faults::default())?;
    job.is_preview = true;
    run::fit_to_this_process(&mut job.spec, 1);
    if needed.iter().any(|name| spec.steps.iter().any(|step| step.name == *name && !step.remembers())) {
        log::note(&format!("a step without a window sees one batch, and here those are up to {FIRST_BATCH} records"));
    }

    let (stop, report) = (stop_on_signal()?, Report::new(&job)?);
    let http = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let patience =
        if job.spec.sources.iter().all(|source| source.connector.replays()) { DRAIN_TIME } else { RETURN_TIME };
    let options = LocalOptions {
        readers: 1,
        until_idle: true,
        http,
        scratch: scratch.path(),
        stop: stop.clone(),
        report: report.clone(),
    };
    let mut rows = weir_connectors::divert_console();
    let mut running = std::pin::pin!(local::run(Arc::new(job), options));
    let mut deadline = std::pin::pin!(tokio::time::sleep(arguments.duration.0));
    let limit = arguments.limit as usize;
    let mut ended = None;
    while printer.count < limit {
        tokio::select! {
            biased;
            Some(more) = rows.recv() => printer.add(more.slice(0, more.num_rows().min(limit - printer.count)))?,
            result = &mut running => {
                ended = Some(result);
                break;
            }
            () = &mut deadline => break,
        }
    }
    let (count, status) = (printer.count, report.status());
    printer.finish()?;
    if let Some(result) = ended {
        result?;
        if count == 0 {
            log::note(&format!("the sources are read to their end, and `{stream}` has given no row"));
        }
        return Ok(());
    }
    drop(rows);
    stop.cancel();
    let _ = tokio::time::timeout(patience, running).await;
    if count < limit {
        if let Some(trouble) = status.troubles.first() {
            bail!("{trouble}");
        }
        let held = status.watermark_held.map(|held| format!(", and {held}")).unwrap_or_default();
        log::note(&format!("`{stream}` has given {count} rows in {}{held}; --for waits longer", arguments.duration));
    }
    Ok(())
}

fn upstream_of(stream: &str, spec: &JobSpec) -> Result<BTreeSet<String>, Faults> {
    weir_engine::on_large_stack(|| {
        let graph = Graph::of(spec, &mut Faults::default());
        let known: Vec<&str> = graph.visible().map(|known| known.name.as_str()).collect();
        if !known.contains(&stream) {
            return Err(Faults::one(
                "--step",
                format!("the job has no stream `{stream}`; it has: {}", known.join(", ")),
            ));
        }
        Ok(graph.upstream_of(stream))
    })
}

/// The manifest of a job that makes this stream alone, as soon as it can, and leaves no trace. It is cut before its
/// `${NAME}`s are read, so that a sink's password need not be set.
fn cut_down(mut object: Value, spec: &JobSpec, stream: &str, needed: &BTreeSet<String>, scratch: &Path) -> Value {
    let whole = object["spec"].take();
    let kept = |list: &str| -> Vec<Value> {
        let is_needed = |item: &&Value| item["name"].as_str().is_some_and(|name| needed.contains(name));
        whole[list].as_array().into_iter().flatten().filter(is_needed).cloned().collect()
    };
    let mut sources = kept("sources");
    for kafka in sources.iter_mut().filter_map(|source| source.get_mut("kafka")).filter(|kafka| kafka.is_object()) {
        kafka["mode"] = json!("Direct");
        kafka["maxRatePerPartition"] = Value::Null;
        if kafka["startFrom"].is_null() || kafka["startFrom"] == "Latest" {
            kafka["startFrom"] = json!("Earliest");
        }
    }
    // Windows by batch time are multiples of the job's interval, and so of any that divides it.
    let own = spec.batch_interval.as_millis();
    let interval = (10..=LONGEST_INTERVAL_MS).rev().find(|shorter| own % shorter == 0).unwrap_or(own);
    object["spec"] = json!({
        "batchInterval": Span::millis(interval as u64),
        "sources": sources,
        "tables": kept("tables"),
        "steps": kept("steps"),
        "sinks": [{"name": "preview", "from": stream, "console": {}, "format": "Json"}],
        "backpressure": {"initialRate": FIRST_BATCH * 1_000 / interval},
        "checkpoint": {"path": scratch.join("checkpoint")},
        "onBadRecord": if spec.sets_bad_records_aside() { "Skip" } else { "Fail" },
        "readers": {"resources": whole["readers"]["resources"]},
        "dialect": whole["dialect"],
        "env": whole["env"],
    });
    object
}

/// `object` has one table, and nothing that a job needs beside it.
async fn preview_table(mut object: Value, limit: usize, mut printer: Printer) -> anyhow::Result<()> {
    object["spec"]["sources"] = json!([{"name": "preview_source", "generator": {"rate": 1}}]);
    object["spec"]["sinks"] = json!([{"name": "preview", "from": "preview_source", "console": {}}]);
    let Job { spec, .. } = load::runnable(&object, Place::ThisMachine, |_| Faults::default())?;
    let (sender, mut rows) = tokio::sync::mpsc::channel(1);
    let reading = tokio::task::spawn_blocking(move || {
        let emit = |rows| sender.blocking_send(rows).map_err(weir_protocol::Error::local);
        weir_connectors::table::read(&spec.tables[0], Budgets::of(&spec), emit)
    });
    while printer.count < limit {
        let Some(more) = rows.recv().await else {
            reading.await??;
            break;
        };
        printer.add(more.slice(0, more.num_rows().min(limit - printer.count)))?;
    }
    printer.finish()
}
