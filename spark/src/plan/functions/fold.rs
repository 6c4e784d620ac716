//! `aggregate(items, start, (total, item) -> …)`. It takes the first items of all rows at once, then the second, and so on.

use std::sync::{Arc, LazyLock};

use datafusion::{
    arrow::{
        array::UInt32Array,
        compute::{interleave, take, take_arrays},
        datatypes::{Field, FieldRef},
    },
    common::{Result, internal_err},
    logical_expr::{
        ColumnarValue, HigherOrderFunctionArgs, HigherOrderReturnFieldArgs, HigherOrderSignature, HigherOrderUDF,
        HigherOrderUDFImpl, LambdaParametersProgress, ValueOrLambda, Volatility,
    },
};

use crate::{types, values::lists::Lists};

/// Plans call it by name, so whoever runs one must know it.
pub static FOLD: LazyLock<Arc<HigherOrderUDF>> = LazyLock::new(|| {
    Arc::new(HigherOrderUDF::new_from_impl(Fold(HigherOrderSignature::any(3, Volatility::Immutable))))
});

#[derive(Debug, PartialEq, Eq, Hash)]
struct Fold(HigherOrderSignature);

/// Of the total, and of an item.
fn fields<L>(arguments: &[ValueOrLambda<FieldRef, L>]) -> Result<Vec<FieldRef>> {
    let [ValueOrLambda::Value(items), ValueOrLambda::Value(start), _] = arguments else {
        return internal_err!("a fold has other arguments");
    };
    Ok([start.data_type().clone(), types::item_of(items.data_type())]
        .map(|kind| Arc::new(Field::new("", kind, true)))
        .into())
}

impl HigherOrderUDFImpl for Fold {
    fn name(&self) -> &str {
        "spark_aggregate"
    }

    fn signature(&self) -> &HigherOrderSignature {
        &self.0
    }

    fn lambda_parameters(
        &self,
        _: usize,
        arguments: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        Ok(LambdaParametersProgress::Complete(vec![fields(arguments)?]))
    }

    fn return_field_from_args(&self, arguments: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        Ok(fields(arguments.arg_fields)?.remove(0))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let [ValueOrLambda::Value(items), ValueOrLambda::Value(start), ValueOrLambda::Lambda(step)] = &call.args[..]
        else {
            return internal_err!("a fold has other arguments");
        };
        let lists = Lists::of(&items.to_array(call.number_rows)?)?;
        let mut totals = start.to_array(call.number_rows)?;
        let mut rest: Vec<_> = lists.rows.into_iter().map(Option::unwrap_or_default).collect();
        loop {
            let next = rest.iter_mut().zip(0_u32..).filter_map(|(items, row)| Some((row, items.next()? as u32)));
            let (rows, places): (Vec<u32>, Vec<u32>) = next.unzip();
            if rows.is_empty() {
                return Ok(ColumnarValue::Array(totals));
            }
            let (rows, places) = (UInt32Array::from(rows), UInt32Array::from(places));
            let (own, items) = (take(&totals, &rows, None)?, take(&lists.items, &places, None)?);
            let results = step.evaluate(&[&|| Ok(own.clone()), &|| Ok(items.clone())], |columns| {
                Ok(take_arrays(columns, &rows, None)?)
            })?;
            let mut sources: Vec<(usize, usize)> = (0..totals.len()).map(|row| (0, row)).collect();
            rows.values().iter().enumerate().for_each(|(place, row)| sources[*row as usize] = (1, place));
            totals = interleave(&[&totals, &results.into_array(rows.len())?], &sources)?;
        }
    }
}
