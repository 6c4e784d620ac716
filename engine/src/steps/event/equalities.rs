//! Finds the values that must be equal for the rows of a join's streams to match.

use std::collections::HashSet;

use datafusion::{
    common::{
        Column, DFSchema, JoinType, NullEquality, Result,
        tree_node::{Transformed, TreeNode},
    },
    logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, utils::split_conjunction},
};

use crate::{exec::row_index::KeyEncoder, sql::StreamTable, state::panes::is_row_wise};

/// An expression of the columns of one scan. Scans of streams are numbered from the left.
#[derive(Clone, Debug)]
pub(super) struct ScanValue {
    pub scan: usize,
    pub value: Expr,
}

#[derive(Default)]
pub(super) struct Equalities {
    pub scans: Vec<StreamTable>,
    pub pairs: Vec<[ScanValue; 2]>,
}

/// Those columns of a plan that come from one scan.
type Origins = Vec<(Column, ScanValue)>;

impl Equalities {
    /// No stream of `plan` is on a side of a join that may be missing.
    pub fn of(plan: &LogicalPlan) -> Self {
        let mut found = Self::default();
        found.visit(plan);
        found
    }

    fn visit(&mut self, plan: &LogicalPlan) -> Origins {
        let columns = plan.schema().columns().into_iter();
        if let Some(table) = StreamTable::of(plan).filter(|table| !table.is_static) {
            let scan = self.scans.len();
            self.scans.push(table);
            let own = |column: &Column| ScanValue { scan, value: Column::new_unqualified(&column.name).into() };
            return columns.map(|column| (column.clone(), own(&column))).collect();
        }
        let below: Origins = plan.inputs().into_iter().flat_map(|input| self.visit(input)).collect();
        let traced = |values: Vec<Expr>| {
            columns.zip(values).filter_map(|(column, value)| Some((column, trace(value, &below)?))).collect()
        };
        match plan {
            LogicalPlan::Projection(projection) => return traced(projection.expr.clone()),
            LogicalPlan::SubqueryAlias(alias) => {
                return traced(alias.input.schema().columns().into_iter().map(Expr::Column).collect());
            }
            LogicalPlan::Filter(filter) => self.note(&filter.predicate, &below),
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                let on = join.on.iter().filter(|_| join.null_equality == NullEquality::NullEqualsNothing);
                for condition in on.map(|(left, right)| left.clone().eq(right.clone())).chain(join.filter.clone()) {
                    self.note(&condition, &below);
                }
            }
            LogicalPlan::Join(_) => {}
            LogicalPlan::Unnest(unnest) => {
                return below.into_iter().filter(|(column, _)| !unnest.exec_columns.contains(column)).collect();
            }
            _ => return Origins::new(),
        }
        below
    }

    fn note(&mut self, condition: &Expr, origins: &Origins) {
        for part in split_conjunction(condition) {
            if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = part
                && let [Some(left), Some(right)] = [left, right].map(|side| trace(Expr::clone(side), origins))
                && left.scan != right.scan
                && self.are_comparable(&left, &right).unwrap_or(false)
            {
                self.pairs.push([left, right]);
            }
        }
    }

    fn are_comparable(&self, left: &ScanValue, right: &ScanValue) -> Result<bool> {
        let mut types = Vec::new();
        for ScanValue { scan, value } in [left, right] {
            let schema = DFSchema::try_from(self.scans[*scan].schema.clone())?;
            // The precision of a computed time depends on the query around it.
            let computes_time = |part: &Expr| Ok(part.try_as_col().is_none() && part.get_type(&schema)?.is_temporal());
            if value.exists(computes_time)? {
                return Ok(false);
            }
            types.push(value.get_type(&schema)?);
        }
        Ok(types[0] == types[1] && KeyEncoder::supports(&types[0]))
    }
}

/// `None` unless the value depends on one scan's row, and on nothing else.
fn trace(value: Expr, origins: &Origins) -> Option<ScanValue> {
    let origin = |column: &Column| origins.iter().find(|(known, _)| known == column).map(|(_, origin)| origin);
    let scans: HashSet<usize> =
        value.column_refs().into_iter().map(|column| Some(origin(column)?.scan)).collect::<Option<_>>()?;
    if scans.len() != 1 || !is_row_wise(&value) {
        return None;
    }
    let replaced = value.unalias_nested().data.transform_up(|part| {
        Ok(part.try_as_col().and_then(origin).map_or(Transformed::no(part), |of| Transformed::yes(of.value.clone())))
    });
    Some(ScanValue { scan: scans.into_iter().next()?, value: replaced.ok()?.data })
}
