//! Takes an aggregate apart into partial ones, which are plain columns that can be stored, merged and subtracted.
//!
//! DataFusion's own partial states are not used: their layout may change with its version, and a checkpoint's may not.
//! So `stddev`, `median` and ordered aggregates keep their rows.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::DataType,
    common::{
        Column, DFSchema, Result, ScalarValue,
        tree_node::{Transformed, TreeNode},
    },
    functions::core::expr_fn::{coalesce, nullif},
    functions_aggregate::{count::count_udaf, sum::sum_udaf},
    logical_expr::{AggregateUDF, Expr, ExprSchemable, cast, expr::AggregateFunction, lit, when},
};

/// The number of input rows behind a stored one. At zero the key has left the window.
pub(super) const ROWS: &str = "count(*)";
/// These give the same answer over partial results as over rows.
const SELF_MERGING: [&str; 7] = ["min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"];

pub(super) struct Measure {
    pub name: String,
    /// Over the input's rows.
    pub partial: Expr,
    pub merger: Arc<AggregateUDF>,
    pub data_type: DataType,
    /// Whether taking a slide away again is exact.
    pub subtracts: bool,
}

impl Measure {
    pub fn merged(&self) -> Expr {
        self.merger.call(vec![column(&self.name)])
    }
}

/// The columns that are stored for one aggregate.
pub(super) struct Partials<'a> {
    input: &'a DFSchema,
    pub keys: Vec<(String, Expr)>,
    pub measures: Vec<Measure>,
    /// The aggregates over stored rows that the results need.
    pub finals: Vec<Expr>,
}

pub fn column(name: &str) -> Expr {
    Expr::Column(Column::new_unqualified(name))
}

impl<'a> Partials<'a> {
    pub fn new(input: &'a DFSchema) -> Self {
        let partial = count_udaf().call(vec![lit(1_i64)]);
        let rows =
            Measure { name: ROWS.to_owned(), partial, merger: sum_udaf(), data_type: DataType::Int64, subtracts: true };
        Self { input, keys: Vec::new(), measures: vec![rows], finals: Vec::new() }
    }

    /// Stores rows apart by `expr`, and returns its stored column. A constant, such as a window's bound, needs none.
    pub fn key(&mut self, expr: &Expr) -> Result<Expr> {
        if !expr.any_column_refs() {
            return Ok(expr.clone());
        }
        if let Some((name, _)) = self.keys.iter().find(|(_, known)| known == expr) {
            return Ok(column(name));
        }
        let name = self.name(expr)?;
        self.keys.push((name.clone(), expr.clone()));
        Ok(column(&name))
    }

    /// The call's result in terms of `finals`. `None` if only the rows themselves can give it.
    pub fn result(&mut self, call: &AggregateFunction) -> Result<Option<Expr>> {
        let name = call.func.name();
        let params = &call.params;
        let filter = params.filter.as_deref();
        // Where repeats do not count, each distinct value is stored once for each slide.
        if params.distinct && !["min", "max"].contains(&name) || name == "approx_distinct" {
            let mut over_keys = call.clone();
            let orders = over_keys.params.order_by.iter_mut().map(|order| &mut order.expr);
            for expr in over_keys.params.args.iter_mut().chain(over_keys.params.filter.as_deref_mut()).chain(orders) {
                *expr = self.key(expr)?;
            }
            return Ok(Some(self.finish(Expr::AggregateFunction(over_keys))));
        }
        let [argument] = &params.args[..] else { return Ok(None) };
        let data_type = argument.get_type(self.input)?;
        Ok(Some(match (name, &data_type) {
            ("count", _) => coalesce(vec![self.count(argument, filter)?, lit(0_i64)]),
            // A sum whose values have all left is null, not 0.
            ("sum", DataType::Int64 | DataType::Decimal128(..)) => {
                when(self.count(argument, filter)?.gt(lit(0_i64)), self.sum(argument, filter)?).end()?
            }
            ("sum", DataType::Float64 | DataType::UInt64) => self.sum(argument, filter)?,
            ("avg", DataType::Decimal128(..)) => {
                self.sum(argument, filter)? / nullif(self.count(argument, filter)?, lit(0_i64))
            }
            ("avg", DataType::Float64) => {
                let exact = match argument {
                    Expr::Cast(whole) if whole.expr.get_type(self.input)?.is_integer() => {
                        cast(whole.expr.as_ref().clone(), DataType::Decimal128(20, 0))
                    }
                    float => float.clone(),
                };
                let count = nullif(self.count(argument, filter)?, lit(0_i64));
                cast(self.sum(&exact, filter)?, DataType::Float64) / cast(count, DataType::Float64)
            }
            _ if SELF_MERGING.contains(&name) => self.measure(&call.func, argument, filter, call.func.clone())?,
            _ => return Ok(None),
        }))
    }

    fn count(&mut self, argument: &Expr, filter: Option<&Expr>) -> Result<Expr> {
        let is_every_row = matches!(argument, Expr::Literal(value, _) if !ScalarValue::is_null(value));
        let one = lit(1_i64);
        self.measure(&count_udaf(), if is_every_row { &one } else { argument }, filter, sum_udaf())
    }

    fn sum(&mut self, argument: &Expr, filter: Option<&Expr>) -> Result<Expr> {
        self.measure(&sum_udaf(), argument, filter, sum_udaf())
    }

    fn measure(
        &mut self,
        function: &Arc<AggregateUDF>,
        argument: &Expr,
        filter: Option<&Expr>,
        merger: Arc<AggregateUDF>,
    ) -> Result<Expr> {
        let arguments = vec![argument.clone()];
        let filter = filter.cloned().map(Box::new);
        let partial = Expr::AggregateFunction(AggregateFunction::new_udf(
            function.clone(),
            arguments,
            false,
            filter,
            Vec::new(),
            None,
        ));
        if let Some(known) = self.measures.iter().find(|known| known.partial == partial) {
            return Ok(self.finish(known.merged()));
        }
        let data_type = partial.get_type(self.input)?;
        let subtracts = merger.name() == "sum" && matches!(data_type, DataType::Int64 | DataType::Decimal128(..));
        let measure = Measure { name: self.name(&partial)?, partial, merger, data_type, subtracts };
        let merged = measure.merged();
        self.measures.push(measure);
        Ok(self.finish(merged))
    }

    fn finish(&mut self, aggregate: Expr) -> Expr {
        let index = self.finals.iter().position(|known| *known == aggregate).unwrap_or_else(|| {
            self.finals.push(aggregate);
            self.finals.len() - 1
        });
        column(&final_name(index))
    }

    /// A stored column is named by its expression, so that an edit finds it again, and without table names or aliases.
    fn name(&self, expr: &Expr) -> Result<String> {
        let bare = expr.clone().transform(|expr| match expr {
            Expr::Column(qualified) => Ok(Transformed::yes(column(&qualified.name))),
            Expr::Alias(alias) => Ok(Transformed::yes(*alias.expr)),
            other => Ok(Transformed::no(other)),
        })?;
        let mut name = bare.data.schema_name().to_string();
        while self.keys.iter().any(|(known, _)| *known == name) || self.measures.iter().any(|known| known.name == name)
        {
            name.push('\'');
        }
        Ok(name)
    }
}

pub(super) fn final_name(index: usize) -> String {
    format!("merged {index}")
}
