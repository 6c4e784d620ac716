//! A user's own program, as a source, a sink or a step.

mod child;
mod program;
mod sink;
mod source;
mod step;

use std::{os::unix::fs::MetadataExt, path::PathBuf, sync::Arc};

use datafusion::arrow::datatypes::Schema;
use futures::future::BoxFuture;
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{ExecSink, ExecSource, Job, Source};
use weir_protocol::Result;

pub use self::step::ProgramStep;
use crate::{
    kind::{SinkKind, SourceKind},
    sink::{Sink, SinkContext},
    source::{Connector, Context},
    tracker::{Instances, Tracker},
};

impl SourceKind for ExecSource {
    fn reach<'a>(&'a self, _: &'a Job) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { find_program(&self.command) })
    }

    fn tracker(&self, _: &Job, _: &Source, _: bool) -> Result<Arc<dyn Tracker>> {
        Ok(Arc::new(Instances(self.instances)))
    }

    fn connect(&self, context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Ok(Box::new(source::Exec::new(context, &self.command)))
    }
}

impl SinkKind for ExecSink {
    fn reach<'a>(&'a self, _: &'a Schema) -> BoxFuture<'a, Result<()>> {
        Box::pin(async { find_program(&self.command) })
    }

    fn open(&self, _: &weir_crds::Sink, context: SinkContext, _: Option<Checkpoint>) -> Result<Box<dyn Sink>> {
        Ok(Box::new(sink::Exec::new(context, self)))
    }

    fn key(&self) -> &[String] {
        &[]
    }

    fn roll_policy(&self, _: &weir_crds::Sink) -> Option<RollPolicy> {
        None
    }
}

/// Fails unless the command's program is there. Running it could take or write records.
pub fn find_program(command: &[String]) -> Result<()> {
    let program = command.first().map_or("", String::as_str);
    let path = std::env::var_os("PATH").unwrap_or_default();
    let runs = |file: PathBuf| file.metadata().is_ok_and(|found| found.is_file() && found.mode() & 0o111 != 0);
    let is_found = match program.contains('/') {
        true => runs(program.into()),
        false => std::env::split_paths(&path).any(|folder| runs(folder.join(program))),
    };
    match is_found {
        true => Ok(()),
        false => {
            Err(weir_protocol::refused!("there is no program {program}; add it to the image, and make it executable"))
        }
    }
}
