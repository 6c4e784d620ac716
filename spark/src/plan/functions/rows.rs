//! Makes a kernel over whole columns of a closure over one row's values.

use std::{any::Any, cell::RefCell, rc::Rc, sync::Arc};

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeDelta};
use datafusion::{
    arrow::{
        array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, PrimitiveArray, StringArray},
        datatypes::{
            ArrowPrimitiveType, DataType, Date32Type, DurationMicrosecondType, Float32Type, Float64Type, Int32Type,
            Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalYearMonthType, TimestampMicrosecondType,
        },
    },
    common::{DataFusionError, Result, exec_datafusion_err, exec_err},
    logical_expr::{ColumnarValue, Volatility},
};

use super::{
    kernel::Run,
    signature::{Class, Signature},
};
use crate::{
    types::{self, BINARY, BOOLEAN, STRING},
    values::{Language, lists::Lists},
};

/// Of all results in a batch. Arrow's offsets reach eight times as far.
const MOST_BYTES: usize = 256 << 20;

/// A row with a null gives a null, unless that parameter is an `Option`. The body may use `?`, and may give an `Option`.
macro_rules! row {
    (|| $body:expr) => {
        $crate::plan::functions::rows::ByRow::new(Vec::new(), |_| Ok($crate::plan::functions::rows::Outcome::or_null($body)))
    };
    (|$($name:ident: $kind:ty),*| $body:expr) => {{
        use $crate::plan::functions::rows::{ByRow, Input, Outcome};
        ByRow::new(vec![$((<$kind as Input>::kind(), <$kind as Input>::CHECK)),*], |row| {
            $(let Some($name) = row.take::<$kind>()? else { return Ok(None) };)*
            Ok(Outcome::or_null($body))
        })
    }};
}
pub(super) use row;

type Check = Option<fn(&str) -> Result<()>>;
type OverRows = dyn Fn(&[Column], usize, bool) -> Result<ArrayRef> + Send + Sync;

#[derive(Clone)]
pub struct ByRow {
    inputs: Vec<(DataType, Check)>,
    pub kind: DataType,
    pub volatility: Volatility,
    run: Arc<OverRows>,
}

/// The last text that a column has had in some language, and what it means.
#[derive(Default)]
pub struct Parsed(RefCell<Option<(String, Rc<dyn Any>)>>);

struct Column {
    values: ArrayRef,
    is_constant: bool,
    parsed: Parsed,
}

pub struct Row<'a> {
    columns: std::slice::Iter<'a, Column>,
    place: usize,
}

impl<'a> Row<'a> {
    /// Its next value.
    #[inline]
    pub fn take<T: Input<'a>>(&mut self) -> Result<Option<T>> {
        let Some(column) = self.columns.next() else { return Ok(None) };
        T::nullable(&column.values, if column.is_constant { 0 } else { self.place }, &column.parsed)
    }
}

impl ByRow {
    pub fn new<R: Output>(inputs: Vec<(DataType, Check)>, body: fn(&mut Row<'_>) -> Result<Option<R>>) -> Self {
        let run = move |columns: &[Column], rows: usize, is_try: bool| {
            let mut results = Vec::with_capacity(rows);
            let mut bytes = 0;
            for place in 0..rows {
                let result = body(&mut Row { columns: columns.iter(), place })
                    .or_else(|error| if is_try { Ok(None) } else { Err(error) })?;
                bytes += result.as_ref().map_or(0, R::bytes);
                if bytes > MOST_BYTES {
                    return exec_err!("the values of one batch take over {} MiB; make them shorter", MOST_BYTES >> 20);
                }
                results.push(result);
            }
            R::array(results)
        };
        Self { inputs, kind: R::kind(), volatility: Volatility::Immutable, run: Arc::new(run) }
    }

    pub fn random(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    pub fn signature(&self, written: &'static str) -> Signature {
        let mut signature = Signature::parse(written);
        assert_eq!(signature.parameters.len(), self.inputs.len(), "{written}");
        for (parameter, (kind, check)) in signature.parameters.iter_mut().zip(&self.inputs) {
            (parameter.class, parameter.check) = (Class::Of(kind.clone()), *check);
        }
        signature
    }

    pub fn into_run(self, is_try: bool) -> Run {
        let column = |argument: &ColumnarValue| {
            let (values, is_constant) = match argument {
                ColumnarValue::Array(values) => (values.clone(), false),
                ColumnarValue::Scalar(value) => (value.to_array()?, true),
            };
            Ok(Column { values, is_constant, parsed: Parsed::default() })
        };
        Box::new(move |call| {
            (self.run)(&call.args.iter().map(column).collect::<Result<Vec<_>>>()?, call.number_rows, is_try)
        })
    }
}

pub trait Input<'a>: Sized {
    const CHECK: Check = None;

    fn kind() -> DataType;

    fn read(values: &'a ArrayRef, place: usize, parsed: &Parsed) -> Result<Self>;

    #[inline]
    fn nullable(values: &'a ArrayRef, place: usize, parsed: &Parsed) -> Result<Option<Self>> {
        if values.is_null(place) { Ok(None) } else { Self::read(values, place, parsed).map(Some) }
    }
}

pub trait Output: Sized + 'static {
    fn kind() -> DataType;

    fn array(values: Vec<Option<Self>>) -> Result<ArrayRef>;

    /// Beyond a fixed size.
    fn bytes(&self) -> usize {
        0
    }
}

pub trait Outcome {
    type Plain: Output;

    fn or_null(self) -> Option<Self::Plain>;
}

impl<T: Output> Outcome for T {
    type Plain = T;

    fn or_null(self) -> Option<T> {
        Some(self)
    }
}

impl<T: Output> Outcome for Option<T> {
    type Plain = T;

    fn or_null(self) -> Self {
        self
    }
}

/// An interval of years and months.
#[derive(Clone, Copy)]
pub struct Months(pub i32);

pub fn out_of_range() -> DataFusionError {
    exec_datafusion_err!("a time or an interval is out of range; filter such rows out")
}

/// A type that Arrow keeps as a number, with the way from that number and the way back.
macro_rules! number {
    ($own:ty, $arrow:ty) => {
        number!($own, $arrow, Some, Some);
    };
    ($own:ty, $arrow:ty, $read:expr, $write:expr) => {
        impl Input<'_> for $own {
            fn kind() -> DataType {
                <$arrow>::DATA_TYPE
            }

            #[inline]
            fn read(values: &ArrayRef, place: usize, _: &Parsed) -> Result<Self> {
                Some(values.as_primitive::<$arrow>().value(place)).and_then($read).ok_or_else(out_of_range)
            }
        }

        impl Output for $own {
            fn kind() -> DataType {
                <$arrow>::DATA_TYPE
            }

            fn array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
                let numbers = values
                    .into_iter()
                    .map(|value| value.map(|value| Some(value).and_then($write).ok_or_else(out_of_range)).transpose());
                Ok(Arc::new(numbers.collect::<Result<PrimitiveArray<$arrow>>>()?))
            }
        }
    };
}

number!(i32, Int32Type);
number!(i64, Int64Type);
number!(f32, Float32Type);
number!(f64, Float64Type);
number!(IntervalMonthDayNano, IntervalMonthDayNanoType);
number!(Months, IntervalYearMonthType, |months| Some(Months(months)), |months| Some(months.0));
number!(TimeDelta, DurationMicrosecondType, |micros| Some(TimeDelta::microseconds(micros)), |length| length
    .num_microseconds());
number!(NaiveDate, Date32Type, NaiveDate::from_epoch_days, |date| Some(date.to_epoch_days()));
number!(
    NaiveDateTime,
    TimestampMicrosecondType,
    |micros| Some(DateTime::from_timestamp_micros(micros)?.naive_utc()),
    |time| Some(time.and_utc().timestamp_micros())
);

impl Input<'_> for bool {
    fn kind() -> DataType {
        BOOLEAN
    }

    fn read(values: &ArrayRef, place: usize, _: &Parsed) -> Result<Self> {
        Ok(values.as_boolean().value(place))
    }
}

impl<'a> Input<'a> for &'a str {
    fn kind() -> DataType {
        STRING
    }

    #[inline]
    fn read(values: &'a ArrayRef, place: usize, _: &Parsed) -> Result<Self> {
        Ok(values.as_string::<i32>().value(place))
    }
}

impl<'a> Input<'a> for &'a [u8] {
    fn kind() -> DataType {
        BINARY
    }

    fn read(values: &'a ArrayRef, place: usize, _: &Parsed) -> Result<Self> {
        Ok(values.as_binary::<i32>().value(place))
    }
}

impl<L: Language> Input<'_> for Rc<L> {
    const CHECK: Check = Some(|text| L::parse(text).map(drop));

    fn kind() -> DataType {
        STRING
    }

    fn read(values: &ArrayRef, place: usize, Parsed(last): &Parsed) -> Result<Self> {
        let text = values.as_string::<i32>().value(place);
        let known = last
            .borrow()
            .as_ref()
            .filter(|(known, _)| known == text)
            .and_then(|(_, meaning)| meaning.clone().downcast().ok());
        if let Some(meaning) = known {
            return Ok(meaning);
        }
        let meaning = Self::new(L::parse(text)?);
        last.replace(Some((text.to_owned(), meaning.clone())));
        Ok(meaning)
    }
}

impl<'a, T: Input<'a>> Input<'a> for Option<T> {
    const CHECK: Check = T::CHECK;

    fn kind() -> DataType {
        T::kind()
    }

    fn read(values: &'a ArrayRef, place: usize, parsed: &Parsed) -> Result<Self> {
        T::nullable(values, place, parsed)
    }

    fn nullable(values: &'a ArrayRef, place: usize, parsed: &Parsed) -> Result<Option<Self>> {
        Self::read(values, place, parsed).map(Some)
    }
}

/// It leaves out null items, unless they are `Option`s.
impl<'a, T: Input<'a>> Input<'a> for Vec<T> {
    fn kind() -> DataType {
        types::list(T::kind())
    }

    fn read(values: &'a ArrayRef, place: usize, parsed: &Parsed) -> Result<Self> {
        let lists = values.as_list::<i32>();
        let items = lists.offsets()[place] as usize..lists.offsets()[place + 1] as usize;
        items.filter_map(|item| T::nullable(lists.values(), item, parsed).transpose()).collect()
    }
}

impl Output for bool {
    fn kind() -> DataType {
        BOOLEAN
    }

    fn array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
        Ok(Arc::new(BooleanArray::from(values)))
    }
}

impl Output for String {
    fn kind() -> DataType {
        STRING
    }

    fn array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
        Ok(Arc::new(StringArray::from(values)))
    }

    fn bytes(&self) -> usize {
        self.len()
    }
}

impl Output for Vec<u8> {
    fn kind() -> DataType {
        BINARY
    }

    fn array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
        Ok(Arc::new(BinaryArray::from_iter(values)))
    }

    fn bytes(&self) -> usize {
        self.len()
    }
}

/// An array.
pub struct Items<T>(Vec<Option<T>>);

impl<T: Output, I: Outcome<Plain = T>> FromIterator<I> for Items<T> {
    fn from_iter<All: IntoIterator<Item = I>>(items: All) -> Self {
        Self(items.into_iter().map(Outcome::or_null).collect())
    }
}

impl<T: Output> Output for Items<T> {
    fn kind() -> DataType {
        types::list(T::kind())
    }

    fn array(values: Vec<Option<Self>>) -> Result<ArrayRef> {
        let mut items = Vec::new();
        let mut add = |Self(more)| {
            let start = items.len();
            items.extend(more);
            start..items.len()
        };
        let rows = values.into_iter().map(|value| value.map(&mut add)).collect();
        let items = T::array(items)?;
        Lists { items: items.clone(), rows }.with_items(items, &Self::kind())
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|item| size_of::<Option<T>>() + item.as_ref().map_or(0, T::bytes)).sum()
    }
}
