//! Reads an operator's rows back out of its store, for `weir state`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use weir_protocol::{Result, internal};
use weir_state::Store;

use super::{Kind, Operator, Output, VALUES, group::Group, order::fields_of, partitions::ROWS};
use crate::state::fields::write_whole;

impl Operator {
    /// Whether it keeps rows of its input for a while, and no result.
    pub fn keeps_input(&self) -> bool {
        matches!(self.kind, Kind::Sessions { .. } | Kind::Trailing { .. })
    }

    /// Whether its store tells what all its changes so far add up to.
    pub fn keeps_output(&self) -> bool {
        matches!(
            self.kind,
            Kind::Group { .. } | Kind::Top { .. } | Kind::Replace | Kind::Upsert { .. } | Kind::Join { .. }
        )
    }

    /// Of [`Self::present`], with the weight.
    pub fn present_schema(&self) -> SchemaRef {
        match self.keeps_input() {
            true => Arc::new(Schema::new(&self.inputs[0].fields()[self.key_width..])),
            false => self.outputs[0].clone(),
        }
    }

    /// Gives the input or the output that it keeps. A join's output follows from its [sides](Self::side).
    pub async fn present(&self, store: &mut Store, number: u8, output: &mut Output<'_>) -> Result<()> {
        let (values, rows) = ([number, VALUES], [number, ROWS]);
        let mut buffer = Vec::new();
        match &self.kind {
            Kind::Group { accumulators, retracts, is_global } => {
                let group = Group { width: self.key_width, accumulators, retracts: *retracts, is_global: *is_global };
                each_value(store, values, |key, value| output.add(&[key, group.results(value, &mut buffer)], 1)).await
            }
            Kind::Upsert { .. } => each_value(store, values, |_, row| output.add(&[row], 1)).await,
            Kind::Replace | Kind::Sessions { .. } => {
                store.all_rows(&rows, u64::MAX, &mut |_, row, count| output.add(&[row], count as i64)).await
            }
            Kind::Trailing { .. } => {
                store.all_rows(&rows, u64::MAX, &mut |_, row, count| output.add(&[fields_of(row)], count as i64)).await
            }
            Kind::Top { first, .. } => {
                let (mut last_key, mut place) = (Vec::new(), 0);
                let mut number = |key: &[u8], row: &[u8], count: u64| {
                    if key != last_key {
                        (last_key, place) = (key.to_vec(), 0);
                    }
                    (0..count).try_for_each(|_| {
                        place += 1;
                        buffer.clear();
                        write_whole(place, &mut buffer);
                        output.add(&[fields_of(row), &buffer], 1)
                    })
                };
                store.all_rows(&rows, *first, &mut number).await
            }
            Kind::Join { .. } | Kind::Partitions { .. } | Kind::AsOf => Err(internal!("it keeps no such rows")),
        }
    }

    /// Gives the rows that a join keeps of one input, as it has taken them.
    pub async fn side(store: &mut Store, number: u8, side: u8, output: &mut Output<'_>) -> Result<()> {
        let part = [number, VALUES + 1 + side];
        store.all_rows(&part, u64::MAX, &mut |key, row, count| output.add(&[key, row], count as i64)).await
    }
}

async fn each_value(
    store: &Store,
    part: [u8; 2],
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()> + Send,
) -> Result<()> {
    let mut of_part = |entry: weir_state::Entry<'_>| match (entry.key.bytes.strip_prefix(&part), entry.value) {
        (Some(key), Some(value)) => visit(key, value),
        _ => Ok(()),
    };
    store.scan(&mut of_part).await
}
