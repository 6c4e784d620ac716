//! Turns the rows that an operator gives back into columns.

use std::sync::Arc;

use datafusion::arrow::{
    array::{ArrayRef, Int64Array, RecordBatch},
    datatypes::SchemaRef,
};
use weir_formats::BATCH_ROWS;
use weir_protocol::Result;

use crate::state::fields;

const BATCH_BYTES: usize = 1 << 20;

pub struct Output<'a> {
    schema: SchemaRef,
    emit: Box<dyn FnMut(RecordBatch) -> Result<()> + Send + 'a>,
    bytes: Vec<u8>,
    lengths: Vec<usize>,
    weights: Vec<i64>,
}

impl<'a> Output<'a> {
    pub fn new(schema: SchemaRef, emit: impl FnMut(RecordBatch) -> Result<()> + Send + 'a) -> Self {
        Self { schema, emit: Box::new(emit), bytes: Vec::new(), lengths: Vec::new(), weights: Vec::new() }
    }

    /// `parts` are the row's fields, in order.
    #[inline]
    pub(super) fn add(&mut self, parts: &[&[u8]], weight: i64) -> Result<()> {
        let start = self.bytes.len();
        parts.iter().for_each(|part| self.bytes.extend_from_slice(part));
        self.lengths.push(self.bytes.len() - start);
        self.weights.push(weight);
        if self.weights.len() == BATCH_ROWS || self.bytes.len() >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.weights.is_empty() {
            return Ok(());
        }
        let mut rest = &self.bytes[..];
        let mut rows: Vec<&[u8]> =
            self.lengths.drain(..).map(|length| rest.split_off(..length).unwrap_or_default()).collect();
        let mut columns: Vec<ArrayRef> = Vec::new();
        for field in &self.schema.fields()[..self.schema.fields().len() - 1] {
            columns.push(fields::read(&fields::next_fields(&mut rows), field.data_type())?);
        }
        columns.push(Arc::new(Int64Array::from(std::mem::take(&mut self.weights))));
        self.bytes.clear();
        (self.emit)(RecordBatch::try_new(self.schema.clone(), columns)?)
    }
}
