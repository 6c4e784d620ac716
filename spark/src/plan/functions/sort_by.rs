//! `array_sort(items, (a, b) -> …)`. It is a quicksort, in which all rows compare their items with their pivots at once.

use std::{
    ops::Range,
    sync::{Arc, LazyLock},
};

use datafusion::{
    arrow::{
        array::{Array, AsArray, UInt32Array},
        compute::{take, take_arrays},
        datatypes::{DataType, Field, FieldRef, Int32Type},
    },
    common::{Result, exec_err, internal_err},
    logical_expr::{
        ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
        HigherOrderUDFImpl, LambdaParametersProgress, ValueOrLambda, Volatility,
    },
};

use crate::{types, values::lists::Lists};

/// Plans call it by name, so whoever runs one must know it.
pub static SORT_BY: LazyLock<Arc<HigherOrderUDF>> = LazyLock::new(|| {
    Arc::new(HigherOrderUDF::new_from_impl(SortBy(HigherOrderSignature::any(2, Volatility::Immutable))))
});

#[derive(Debug, PartialEq, Eq, Hash)]
struct SortBy(HigherOrderSignature);

fn item_type<L>(arguments: &[ValueOrLambda<FieldRef, L>]) -> Result<DataType> {
    let [ValueOrLambda::Value(items), _] = arguments else { return internal_err!("a sort has other arguments") };
    Ok(types::item_of(items.data_type()))
}

impl HigherOrderUDFImpl for SortBy {
    fn name(&self) -> &str {
        "spark_array_sort_by"
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.0
    }

    fn lambda_parameters(
        &self,
        _: usize,
        arguments: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        Ok(LambdaParametersProgress::Complete(vec![vec![Arc::new(Field::new("", item_type(arguments)?, true)); 2]]))
    }

    fn return_field_from_args(&self, arguments: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new("", types::list(item_type(arguments.arg_fields)?), true)))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let [ValueOrLambda::Value(items), ValueOrLambda::Lambda(comparator)] = &call.args[..] else {
            return internal_err!("a sort has other arguments");
        };
        let lists = Lists::of(&items.to_array(call.number_rows)?)?;
        let order = sort(&lists, |comparisons| {
            let column = |part: fn(&Comparison) -> u32| UInt32Array::from_iter_values(comparisons.iter().map(part));
            let later = take(&lists.items, &column(|each| each.item.max(each.pivot)), None)?;
            let earlier = take(&lists.items, &column(|each| each.item.min(each.pivot)), None)?;
            let signs = comparator.evaluate(&[&|| Ok(later.clone()), &|| Ok(earlier.clone())], |columns| {
                Ok(take_arrays(columns, &column(|each| each.row), None)?)
            })?;
            let signs = signs.into_array(comparisons.len())?;
            if signs.null_count() > 0 {
                return exec_err!("the lambda of array_sort gives a null; have it place nulls too");
            }
            // Java asks only whether the later item goes before the earlier one, which settles ties.
            let signs = signs.as_primitive::<Int32Type>().values();
            Ok(comparisons.iter().zip(signs).map(|(each, sign)| (*sign < 0) == (each.item > each.pivot)).collect())
        })?;
        let sorted = take(&lists.items, &UInt32Array::from(order), None)?;
        lists.with_items(sorted, &DataType::Null).map(ColumnarValue::Array)
    }
}

struct Comparison {
    row: u32,
    item: u32,
    pivot: u32,
}

/// The places of the items, in their new order. `precede` says of each item whether it goes before its pivot.
fn sort(lists: &Lists, precede: impl Fn(&[Comparison]) -> Result<Vec<bool>>) -> Result<Vec<u32>> {
    let mut order: Vec<u32> = (0..lists.items.len() as u32).collect();
    let mut unsorted: Vec<(u32, Range<usize>)> =
        (0..).zip(&lists.rows).filter_map(|(row, places)| Some((row, places.clone()?))).collect();
    // Scattered pivots keep the rounds few, whatever order the items come in.
    let mut scatter: usize = 0;
    loop {
        unsorted.retain(|(_, places)| places.len() > 1);
        if unsorted.is_empty() {
            return Ok(order);
        }
        scatter = scatter.wrapping_add(2_654_435_761);
        let mut comparisons = Vec::new();
        for (row, places) in &unsorted {
            order.swap(places.start, places.start + scatter % places.len());
            let (row, pivot) = (*row, order[places.start]);
            comparisons.extend(order[places.clone()][1..].iter().map(|&item| Comparison { row, item, pivot }));
        }
        let mut answers = precede(&comparisons)?.into_iter();
        for (row, places) in std::mem::take(&mut unsorted) {
            let part = &mut order[places.clone()];
            let (before, after): (Vec<u32>, Vec<u32>) = part[1..].iter().partition(|_| answers.next() == Some(true));
            let middle = places.start + before.len();
            part.copy_from_slice(&[before, vec![part[0]], after].concat());
            unsorted.extend([(row, places.start..middle), (row, middle + 1..places.end)]);
        }
    }
}
