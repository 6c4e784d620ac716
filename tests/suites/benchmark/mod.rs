//! Measures, and asserts nothing about speed: `tests/run benchmark`.

mod bad_rows;
mod memory;
mod plot;
mod programs;
mod rates;
mod scaling;
mod state;
mod steps;
mod tables;

use crate::{closed_loop::batches::Batch, support::process::Project};

/// A job's batches, timed from `origin_ms`.
fn batches_of(project: &Project, origin_ms: i64) -> Vec<Batch> {
    let batches = project.api("batches");
    let batches = batches.as_array().unwrap().iter().map(|batch| {
        let [time, records, delay, processing] =
            ["timeMs", "records", "schedulingDelayMs", "processingMs"].map(|field| batch[field].as_f64().unwrap());
        Batch { time: (time - origin_ms as f64) / 1e3, records, delay: delay / 1e3, processing: processing / 1e3 }
    });
    batches.collect()
}
