//! Checks and opens a sink of any kind.

use datafusion::arrow::{
    array::{RecordBatch, new_null_array},
    datatypes::SchemaRef,
    error::ArrowError,
};
use weir_checkpoint::Checkpoint;
use weir_crds::{Faults, suggest};
use weir_protocol::Result;

use crate::{
    sink::{Reporting, Sink, SinkContext},
    sink_kind,
};

/// Connects to nothing yet. With `staging`, output goes there until it is committed.
pub fn open_sink(
    settings: &weir_crds::Sink,
    context: SinkContext,
    staging: Option<Checkpoint>,
) -> Result<Box<dyn Sink>> {
    let sink = sink_kind(settings).open(settings, context.clone(), staging).map_err(|error| context.error(error))?;
    Ok(Box::new(Reporting { sink, context }))
}

/// Checks the sink's settings, and that it can write its stream, if the stream's `schema` is known.
pub fn check_sink(sink: &weir_crds::Sink, schema: Option<&SchemaRef>, path: &str, faults: &mut Faults) {
    let kind = sink_kind(sink);
    let connector_path = format!("{path}.{}", sink.connector.kind());
    kind.check(&connector_path, faults);
    let Some(schema) = schema else { return };

    let mut unknown = kind.named_columns();
    unknown.retain(|(_, name)| schema.index_of(name).is_err());
    for (field, name) in &unknown {
        let hint = suggest(name, schema.fields().iter().map(|field| field.name().as_str()));
        faults.add(format!("{connector_path}.{field}"), format!("`{}` has no column `{name}`; {hint}", sink.from));
    }
    if !unknown.is_empty() {
        return;
    }
    kind.check_columns(schema, &connector_path, faults);
    // One row of nulls meets every type that the format cannot write.
    let nulls = schema.fields().iter().map(|field| new_null_array(field.data_type(), 1));
    let encoded = RecordBatch::try_new(schema.clone(), nulls.collect()).and_then(|row| kind.try_encoding(sink, &row));
    let cause = match encoded {
        Ok(()) => return,
        Err(ArrowError::InvalidArgumentError(cause)) => cause,
        Err(error) => format!("{error}; cast that column in a step, or use another format"),
    };
    faults.add(format!("{path}.format"), format!("cannot write `{}`: {cause}", sink.from));
}
