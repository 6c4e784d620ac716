//! A user's own program, as a source, a sink or a step.

mod child;
mod program;
mod sink;
mod source;

use std::sync::Arc;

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
    fn tracker(&self, _: &Job, _: &Source, _: bool) -> Result<Arc<dyn Tracker>> {
        Ok(Arc::new(Instances(self.instances)))
    }

    fn connect(&self, context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Ok(Box::new(source::Exec::new(context, &self.command)))
    }
}

impl SinkKind for ExecSink {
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
