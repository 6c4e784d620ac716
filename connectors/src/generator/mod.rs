//! Numbered rows that fall due at a steady rate, for trials and benchmarks.

mod source;
mod tracker;

use std::sync::Arc;

use weir_crds::{GeneratorSource, Job, Source};
use weir_protocol::Result;

use crate::{
    kind::SourceKind,
    source::{Connector, Context},
    tracker::Tracker,
};

impl SourceKind for GeneratorSource {
    fn tracker(&self, _: &Job, _: &Source, _: bool) -> Result<Arc<dyn Tracker>> {
        Ok(Arc::new(self.clone()))
    }

    fn connect(&self, context: &Context<'_>) -> Result<Box<dyn Connector>> {
        Ok(Box::new(source::Generator::new(self, context.assignment)))
    }
}
