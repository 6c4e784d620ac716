//! A user's own program, as a source, a sink or a step.

mod child;
mod program;
mod sink;
mod source;

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use futures::future::BoxFuture;
use weir_checkpoint::{Checkpoint, commit::RollPolicy};
use weir_crds::{ExecSink, ExecSource, Job, Source};
use weir_protocol::Result;

pub use self::program::{CHUNK_ROWS, Program};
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
    let is_found = match program.contains('/') {
        true => std::path::Path::new(program).is_file(),
        false => std::env::split_paths(&path).any(|folder| folder.join(program).is_file()),
    };
    if is_found { Ok(()) } else { Err(weir_protocol::refused!("there is no program {program}; add it to the image")) }
}
