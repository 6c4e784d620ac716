//! The operators that keep a changing stream's state, as an executor runs them. All of one stream share a store.
//!
//! Each takes changes and gives changes. A change is a row with a weight: how often it comes, or goes if that is negative.
//! The columns of an input are those of its key, then any others, and last the weight.
//!
//! What they store is part of the stored format. A key in the store is the operator's number, a byte that tells the
//! operator's parts apart, and the key's [fields](super::fields).

mod as_of;
mod exact_sum;
mod gather;
mod group;
mod join;
mod order;
mod output;
mod partitions;
mod present;
mod sessions;
mod top;
mod trailing;
mod upsert;

use datafusion::arrow::{
    array::RecordBatch,
    compute::SortOptions,
    datatypes::{DataType, FieldRef, SchemaRef, TimeUnit},
};
use weir_protocol::{Millis, Result, Timestamp};
use weir_state::Store;

pub use self::{order::has_order, output::Output};

/// A changing stream's last column, in files and in plans.
pub const WEIGHT: &str = "weir weight";
/// The part that has a plain value for each key. All others have rows.
const VALUES: u8 = 0;

#[derive(Clone, Debug)]
pub struct Operator {
    pub kind: Kind,
    /// How many columns the key has. It has at least one.
    pub key_width: usize,
    pub inputs: Vec<SchemaRef>,
    pub outputs: Vec<SchemaRef>,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// Takes a column for each accumulator, and gives the key with a column for each.
    Group {
        accumulators: Vec<Accumulator>,
        /// Whether rows may go as well as come.
        retracts: bool,
        /// Its key is a constant, which has a row even without input.
        is_global: bool,
    },
    /// Takes two sides. It gives the columns of both without their keys, and whether the row has a match.
    Join { nulls_match: bool, gives_pairs: bool, alone: [Alone; 2] },
    /// Keeps rows. It gives the present rows of each key that has changed, with their keys, and secondly those keys.
    /// The key is followed by a column for each of `order`, which is not given back.
    Partitions { order: Vec<SortOptions>, first: Option<u64>, retracts: bool, is_global: bool },
    /// Takes rows as `Partitions` does. It gives the first of each key without the key, and with their numbers from 1.
    Top { order: Vec<SortOptions>, first: u64, retracts: bool },
    /// Takes keys, and secondly all their rows. It gives how those differ from the ones before, without the key.
    Replace,
    /// Takes rows whose first column after the key is their time. It gives them without the key, and with the weight 0
    /// the earlier rows of their keys. It keeps those within `trail`, or else all.
    Trailing { trail: Option<Trail> },
    /// Takes rows whose first column after the key is their pane, and secondly keys that may have a session to close. It
    /// gives the rows of closed sessions, with their session's first and last pane in place of the key.
    Sessions { gap: Millis },
    /// Takes rows whose first column after the key is their time. Secondly it takes versions, which begin with their time,
    /// their number and whether they delete. It gives each row without these, beside the version of its time or nulls.
    AsOf,
    /// Takes a source's records, each with when and whether it deletes, and in place of a weight its place in their order.
    /// A second output gets every version of a row, with those two columns, and a rising number in place of a weight.
    Upsert { has_placeholders: bool },
}

/// How far the frames of window functions go back: by so many rows, or by so much time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Trail {
    pub rows: u64,
    pub micros: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulator {
    pub function: Function,
    pub is_distinct: bool,
}

impl Accumulator {
    /// Whether it keeps a count for each value, given whether rows may go.
    pub fn counts_values(self, retracts: bool) -> bool {
        match self.function {
            Function::Min | Function::Max => retracts,
            Function::Count | Function::Sum | Function::FloatSum => self.is_distinct,
        }
    }
}

/// Each passes over nulls. A sum of no values is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    /// Of decimals.
    Sum,
    FloatSum,
    Min,
    Max,
}

/// Which of a side's rows a join gives once each, beside nulls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alone {
    pub matched: bool,
    pub unmatched: bool,
}

/// One operator's turn in a round.
pub struct Turn<'a> {
    pub store: &'a mut Store,
    /// The operator's place among its stream's.
    pub number: u8,
    pub batch: u64,
    pub time: Timestamp,
    /// Whether this executor has the group of a constant key.
    pub owns_constant: bool,
    /// Counted by [`Kind::Upsert`].
    pub unknown_deletes: u64,
    /// Each change that [`Kind::Upsert`] has left out, since only an earlier row could complete it and there is none.
    pub incomplete: Vec<RecordBatch>,
}

impl Operator {
    pub async fn run(
        &self,
        turn: &mut Turn<'_>,
        inputs: &[Vec<RecordBatch>],
        outputs: &mut [Output<'_>],
    ) -> Result<()> {
        let width = self.key_width;
        match &self.kind {
            Kind::Group { accumulators, retracts, is_global } => {
                let group = group::Group { width, accumulators, retracts: *retracts, is_global: *is_global };
                group.run(turn, &inputs[0], &mut outputs[0]).await
            }
            Kind::Join { nulls_match, gives_pairs, alone } => {
                let widths = [0, 1].map(|side| self.inputs[side].fields().len() - width - 1);
                let join =
                    join::Join { width, widths, nulls_match: *nulls_match, gives_pairs: *gives_pairs, alone: *alone };
                join.run(turn, inputs, &mut outputs[0]).await
            }
            Kind::Partitions { order, first, retracts, is_global } => {
                let kept =
                    partitions::Partitions { width, order, first: *first, retracts: *retracts, is_global: *is_global };
                kept.run(turn, &inputs[0], outputs).await
            }
            Kind::Top { order, first, retracts } => {
                top::Top { width, order, first: *first, retracts: *retracts }
                    .run(turn, &inputs[0], &mut outputs[0])
                    .await
            }
            Kind::Replace => partitions::replace(turn, width, inputs, &mut outputs[0]).await,
            Kind::Trailing { trail } => trailing::run(turn, width, *trail, &inputs[0], &mut outputs[0]).await,
            Kind::Sessions { gap } => sessions::run(turn, width, *gap, inputs, &mut outputs[0]).await,
            Kind::AsOf => {
                let version_width = self.inputs[1].fields().len() - width - 1;
                as_of::run(turn, width, version_width, inputs, &mut outputs[0]).await
            }
            Kind::Upsert { has_placeholders } => upsert::run(turn, width, *has_placeholders, &inputs[0], outputs).await,
        }
    }

    /// Whether it has a row to give before it has had any.
    pub fn is_global(&self) -> bool {
        matches!(self.kind, Kind::Group { is_global: true, .. } | Kind::Partitions { is_global: true, .. })
    }

    /// Its kind in words that commits store.
    pub fn label(&self) -> String {
        let flag = |is_set: bool, word: &str| if is_set { format!(" {word}") } else { String::new() };
        let details = match &self.kind {
            Kind::Group { accumulators, retracts, .. } => {
                let word = |each: &Accumulator| {
                    let function = match each.function {
                        Function::Count => "count",
                        Function::Sum => "sum",
                        Function::FloatSum => "float-sum",
                        Function::Min => "min",
                        Function::Max => "max",
                    };
                    format!("{} {function}", flag(each.is_distinct, "distinct"))
                };
                format!("group{}{}", flag(*retracts, "changing"), accumulators.iter().map(word).collect::<String>())
            }
            Kind::Join { .. } => "join".to_owned(),
            Kind::Partitions { order, .. } => format!("partitions ordered by {}", order.len()),
            Kind::Top { order, .. } => format!("first rows ordered by {}", order.len()),
            Kind::Replace => "results".to_owned(),
            Kind::Trailing { .. } => "trailing rows".to_owned(),
            Kind::Sessions { .. } => "sessions".to_owned(),
            Kind::AsOf => "versions".to_owned(),
            Kind::Upsert { .. } => "upsert".to_owned(),
        };
        format!("{details}, key of {}", self.key_width)
    }
}

/// Whether a key in the store has rows, and not one value.
pub fn has_rows(key: &[u8]) -> bool {
    key.get(1) != Some(&VALUES)
}

/// The type in which an operator takes and gives such values. `None` if it cannot store them.
pub fn stored_type(data_type: &DataType) -> Option<DataType> {
    use DataType as T;
    let is_as_it_is = |inner: &DataType| stored_type(inner).as_ref() == Some(inner);
    Some(match data_type {
        T::LargeUtf8 | T::Utf8View => T::Utf8,
        T::LargeBinary | T::BinaryView => T::Binary,
        T::Timestamp(TimeUnit::Nanosecond, zone) => T::Timestamp(TimeUnit::Microsecond, zone.clone()),
        T::List(item) => T::List(item.as_ref().clone().with_data_type(stored_type(item.data_type())?).into()),
        T::Struct(fields) => {
            let stored =
                |field: &FieldRef| Some(field.as_ref().clone().with_data_type(stored_type(field.data_type())?));
            T::Struct(fields.iter().map(stored).collect::<Option<Vec<_>>>()?.into())
        }
        T::Map(entry, _) if is_as_it_is(entry.data_type()) => data_type.clone(),
        T::Null | T::Boolean | T::Float32 | T::Float64 | T::Decimal128(..) | T::Utf8 | T::Binary => data_type.clone(),
        T::Date32 | T::Timestamp(..) | T::Time64(_) | T::Duration(_) => data_type.clone(),
        _ if data_type.is_integer() => data_type.clone(),
        _ => return None,
    })
}
