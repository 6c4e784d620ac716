//! Carries a window function's modifiers to the executors.
//!
//! An encoded plan has no place for `FILTER`, for `IGNORE NULLS`, or for the fact that the optimiser has reversed a
//! function to save a sort. It does keep a function's name and arguments. So `IGNORE NULLS` becomes part of the name,
//! the filter becomes the last argument, and the functions that stand in cannot be reversed.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, LazyLock},
};

use datafusion::{
    arrow::{
        array::{ArrayRef, AsArray},
        compute::filter,
        datatypes::{DataType, FieldRef},
    },
    common::{Result, ScalarValue, internal_datafusion_err, internal_err, tree_node::Transformed},
    functions_aggregate::all_default_aggregate_functions,
    functions_window::{lead_lag, nth_value},
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, Expr, ExprSchemable, LogicalPlan, PartitionEvaluator, Signature,
        Volatility, WindowFunctionDefinition, WindowUDF, WindowUDFImpl,
        expr::NullTreatment,
        function::{AccumulatorArgs, ExpressionArgs, PartitionEvaluatorArgs, WindowUDFFieldArgs},
        lit,
    },
    physical_expr::PhysicalExpr,
};

use super::{
    rewrite,
    sliding::{SlidingAccumulator, subtracts_exactly},
};

/// Aggregates whose result shows the order of their rows.
const ORDERED: [&str; 2] = ["array_agg", "string_agg"];
/// DataFusion cannot take distinct values out of these again, as a frame slides.
const DISTINCT_BY_COUNT: [&str; 2] = ["sum", "avg"];

/// By the name of the function that they stand in for, and whether they ignore nulls.
static POSITIONAL: LazyLock<HashMap<(String, bool), Arc<WindowUDF>>> = LazyLock::new(|| {
    let functions = [
        lead_lag::lag_udwf(),
        lead_lag::lead_udwf(),
        nth_value::first_value_udwf(),
        nth_value::last_value_udwf(),
        nth_value::nth_value_udwf(),
    ];
    let mut all = HashMap::new();
    for inner in functions {
        for (ignores_nulls, suffix) in [(true, "ignoring nulls"), (false, "respecting nulls")] {
            let function =
                Positional { name: format!("{} {suffix}", inner.name()), inner: inner.clone(), ignores_nulls };
            all.insert((inner.name().to_owned(), ignores_nulls), Arc::new(function.into()));
        }
    }
    all
});

/// By the name of the function that they stand in for.
static FILTERED: LazyLock<HashMap<String, Arc<AggregateUDF>>> = LazyLock::new(|| {
    let filtered = |inner: Arc<AggregateUDF>| {
        let signature = Signature::variadic_any(Volatility::Immutable);
        let function = FrameAggregate { name: format!("{} filtered", inner.name()), inner: inner.clone(), signature };
        (inner.name().to_owned(), Arc::new(function.into()))
    };
    all_default_aggregate_functions().into_iter().map(filtered).collect()
});

pub(super) fn window_functions() -> impl Iterator<Item = Arc<WindowUDF>> {
    POSITIONAL.values().cloned()
}

pub(super) fn aggregate_functions() -> impl Iterator<Item = Arc<AggregateUDF>> {
    FILTERED.values().cloned()
}

pub(super) fn carry_modifiers(plan: LogicalPlan) -> Result<LogicalPlan> {
    rewrite::expressions(plan, |expr, schema| {
        let Expr::WindowFunction(mut call) = expr else { return Ok(Transformed::no(expr)) };
        let name = call.fun.name().to_owned();
        let params = &mut call.params;
        match call.fun {
            WindowFunctionDefinition::WindowUDF(_) => {
                let ignores_nulls = params.null_treatment.take() == Some(NullTreatment::IgnoreNulls);
                if let Some(function) = POSITIONAL.get(&(name, ignores_nulls)) {
                    call.fun = WindowFunctionDefinition::WindowUDF(function.clone());
                }
            }
            WindowFunctionDefinition::AggregateUDF(_) => {
                let is_distinct_by_count = params.distinct && DISTINCT_BY_COUNT.contains(&name.as_str());
                let argument = params.args.first().map(|argument| argument.get_type(schema)).transpose()?;
                // Whatever its frame, since one that only grows would move if the optimiser reversed it.
                let slides_our_way = !subtracts_exactly(&name, argument.as_ref());
                if params.filter.is_some() || ORDERED.contains(&name.as_str()) || is_distinct_by_count || slides_our_way
                {
                    let function = FILTERED.get(&name).ok_or_else(|| internal_datafusion_err!("{name} is unknown"))?;
                    params.args.push(params.filter.take().map_or(lit(true), |condition| *condition));
                    call.fun = WindowFunctionDefinition::AggregateUDF(function.clone());
                }
            }
        }
        Ok(Transformed::yes(Expr::WindowFunction(call)))
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Positional {
    name: String,
    inner: Arc<WindowUDF>,
    ignores_nulls: bool,
}

impl WindowUDFImpl for Positional {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        self.inner.signature()
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        self.inner.coerce_types(arguments)
    }

    fn expressions(&self, arguments: ExpressionArgs) -> Vec<Arc<dyn PhysicalExpr>> {
        self.inner.expressions(arguments)
    }

    fn field(&self, arguments: WindowUDFFieldArgs) -> Result<FieldRef> {
        self.inner.field(arguments)
    }

    fn partition_evaluator(&self, arguments: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        let is_reversed = false;
        self.inner.partition_evaluator_factory(PartitionEvaluatorArgs::new(
            arguments.input_exprs(),
            arguments.input_fields(),
            is_reversed,
            self.ignores_nulls,
        ))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct FrameAggregate {
    name: String,
    inner: Arc<AggregateUDF>,
    signature: Signature,
}

fn without_filter<T>(arguments: &[T]) -> &[T] {
    arguments.split_last().map_or(arguments, |(_, values)| values)
}

impl FrameAggregate {
    fn is_distinct_by_count(&self, arguments: &AccumulatorArgs) -> bool {
        arguments.is_distinct && DISTINCT_BY_COUNT.contains(&self.inner.name())
    }

    fn wrap(
        &self,
        arguments: AccumulatorArgs,
        counts_repeats: bool,
        create: impl Fn(AccumulatorArgs) -> Result<Box<dyn Accumulator>>,
    ) -> Result<Box<dyn Accumulator>> {
        let inner = create(AccumulatorArgs {
            exprs: without_filter(arguments.exprs),
            expr_fields: without_filter(arguments.expr_fields),
            is_distinct: arguments.is_distinct && !counts_repeats,
            ..arguments
        })?;
        Ok(Box::new(FrameAccumulator { inner, repeats: counts_repeats.then(HashMap::new) }))
    }
}

impl AggregateUDFImpl for FrameAggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.inner.return_type(without_filter(arguments))
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.inner.return_field(without_filter(arguments))
    }

    fn is_nullable(&self) -> bool {
        self.inner.is_nullable()
    }

    fn default_value(&self, data_type: &DataType) -> Result<ScalarValue> {
        self.inner.default_value(data_type)
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let counts_repeats = self.is_distinct_by_count(&arguments);
        self.wrap(arguments, counts_repeats, |arguments| self.inner.accumulator(arguments))
    }

    fn create_sliding_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        if subtracts_exactly(self.inner.name(), arguments.expr_fields.first().map(|field| field.data_type())) {
            let counts_repeats = self.is_distinct_by_count(&arguments);
            self.wrap(arguments, counts_repeats, |arguments| self.inner.create_sliding_accumulator(arguments))
        } else {
            self.wrap(arguments, false, |arguments| {
                Ok(Box::new(SlidingAccumulator::new(self.inner.clone(), &arguments)))
            })
        }
    }
}

#[derive(Debug)]
struct FrameAccumulator {
    inner: Box<dyn Accumulator>,
    /// For a distinct aggregate: how often each value is in the frame. `inner` sees it once.
    repeats: Option<HashMap<ScalarValue, usize>>,
}

fn passing(arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let Some((condition, values)) = arguments.split_last() else { return internal_err!("a filter is missing") };
    values.iter().map(|values| Ok(filter(values, condition.as_boolean())?)).collect()
}

impl Accumulator for FrameAccumulator {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = passing(arguments)?;
        let Some(repeats) = &mut self.repeats else { return self.inner.update_batch(&values) };
        for row in 0..values[0].len() {
            let count = repeats.entry(ScalarValue::try_from_array(&values[0], row)?).or_default();
            *count += 1;
            if *count == 1 {
                self.inner.update_batch(&[values[0].slice(row, 1)])?;
            }
        }
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = passing(arguments)?;
        let Some(repeats) = &mut self.repeats else { return self.inner.retract_batch(&values) };
        for row in 0..values[0].len() {
            if let Entry::Occupied(mut count) = repeats.entry(ScalarValue::try_from_array(&values[0], row)?) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                    self.inner.retract_batch(&[values[0].slice(row, 1)])?;
                }
            }
        }
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.inner.supports_retract_batch()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate()
    }

    fn size(&self) -> usize {
        self.inner.size() + self.repeats.as_ref().map_or(0, |repeats| repeats.capacity() * size_of::<ScalarValue>())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window function has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window function has no partial state")
    }
}
