//! Finds the joins that an index of a table can serve.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use datafusion::{
    common::{
        DFSchema, JoinType, NullEquality, Result,
        tree_node::{Transformed, TransformedResult, TreeNode},
    },
    logical_expr::{Expr, ExprSchemable, Extension, Join, LogicalPlan, Projection},
};

use super::{Kind, TableJoinSpec, node::TableJoin};
use crate::{
    exec::{
        guard::is_guard,
        row_index::{KeyEncoder, RowIndex},
    },
    sql::StreamTable,
};

/// `plan` is optimised and guarded. If it `reads_time`, any constant in it may be another in the next batch.
pub fn use_table_joins(plan: LogicalPlan, reads_time: bool) -> Result<LogicalPlan> {
    let rewritten = plan.transform_up(|node| {
        let replacement = match &node {
            LogicalPlan::Join(join) => table_join(join, reads_time)?.map(extension),
            LogicalPlan::Projection(projection) => narrowed(projection)?,
            _ => None,
        };
        Ok(replacement.map_or(Transformed::no(node), Transformed::yes))
    });
    rewritten.data()
}

fn extension(join: TableJoin) -> LogicalPlan {
    LogicalPlan::Extension(Extension { node: Arc::new(join) })
}

fn table_join(join: &Join, reads_time: bool) -> Result<Option<TableJoin>> {
    let table_is_right = is_table(&join.right, reads_time);
    let (stream, table) = if table_is_right { (&join.left, &join.right) } else { (&join.right, &join.left) };
    let kind = match (join.join_type, table_is_right) {
        (JoinType::Inner, _) => Kind::Inner,
        (JoinType::Left, true) | (JoinType::Right, false) => Kind::Outer,
        (JoinType::LeftSemi, true) | (JoinType::RightSemi, false) => Kind::Semi,
        (JoinType::LeftAnti, true) | (JoinType::RightAnti, false) => Kind::Anti,
        _ => return Ok(None),
    };
    let has_stream = StreamTable::all_in(stream).iter().any(|scanned| !scanned.is_static);
    if !has_stream || !is_table(table, reads_time) || join.on.is_empty() || join.null_aware {
        return Ok(None);
    }
    let sides = join.on.iter().cloned().map(|(left, right)| if table_is_right { (left, right) } else { (right, left) });
    let (stream_key, table_key): (Vec<Expr>, Vec<Expr>) = sides.unzip();
    for (of_stream, of_table) in stream_key.iter().zip(&table_key) {
        let data_type = of_stream.get_type(stream.schema())?;
        if !KeyEncoder::supports(&data_type)
            || data_type != of_table.get_type(table.schema())?
            || !is_steady(of_table, reads_time)
        {
            return Ok(None);
        }
    }
    if !RowIndex::supports(table.schema().as_arrow()) {
        return Ok(None);
    }

    let own_widths = [stream, table].map(|side| side.schema().fields().len());
    let (stream, stream_key) = with_key(stream, stream_key, "stream")?;
    let (table, table_key) = with_key(table, table_key, "table")?;
    // The sides of a semi join may have columns of one name.
    let Ok(both) = stream.schema().join(table.schema()) else { return Ok(None) };
    let of_stream = 0..own_widths[0];
    let of_table = (0..own_widths[1]).map(|place| stream.schema().fields().len() + place);
    let output: Vec<usize> = match kind {
        Kind::Semi | Kind::Anti => of_stream.collect(),
        Kind::Inner | Kind::Outer if table_is_right => of_stream.chain(of_table).collect(),
        Kind::Inner | Kind::Outer => of_table.chain(of_stream).collect(),
    };
    if output.len() != join.schema.fields().len() {
        return Ok(None);
    }

    let nulls_match = join.null_equality == NullEquality::NullEqualsNull;
    let name = StreamTable::names_in(&table).pop().unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    (&name, &table, &table_key, nulls_match).hash(&mut hasher);
    let index_id = hasher.finish();
    let spec = TableJoinSpec {
        kind,
        stream_key,
        table_key,
        nulls_match,
        output,
        index_id,
        epoch: 0,
        version: None,
        table: name,
    };
    Ok(Some(TableJoin {
        spec,
        stream,
        table,
        condition: join.filter.clone(),
        both: Arc::new(both),
        schema: join.schema.clone(),
    }))
}

/// Whether the plan's rows are the same for as long as one table's are.
fn is_table(plan: &LogicalPlan, reads_time: bool) -> bool {
    if let Some(table) = StreamTable::of(plan) {
        return table.is_static;
    }
    let is_row_by_row =
        matches!(plan, LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_))
            || is_guard(plan);
    is_row_by_row
        && plan.expressions().iter().all(|expr| is_steady(expr, reads_time))
        && plan.inputs().into_iter().all(|input| is_table(input, reads_time))
}

fn is_steady(expr: &Expr, reads_time: bool) -> bool {
    let may_change = |expr: &Expr| Ok(reads_time && matches!(expr, Expr::Literal(..)));
    !expr.is_volatile() && !expr.exists(may_change).unwrap_or(true)
}

/// The plan with those parts of the key that are no columns yet, and the places of all parts.
fn with_key(plan: &LogicalPlan, key: Vec<Expr>, side: &str) -> Result<(LogicalPlan, Vec<usize>)> {
    let mut columns: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::Column).collect();
    let mut places = Vec::new();
    for part in key {
        places.push(match part.try_as_col() {
            Some(column) => plan.schema().index_of_column(column)?,
            None => {
                columns.push(part.alias(format!("weir {side} key {}", columns.len())));
                columns.len() - 1
            }
        });
    }
    if columns.len() == plan.schema().fields().len() {
        return Ok((plan.clone(), places));
    }
    Ok((LogicalPlan::Projection(Projection::try_new(columns, Arc::new(plan.clone()))?), places))
}

/// Spares a join the copying of columns that the projection above it drops.
fn narrowed(projection: &Projection) -> Result<Option<LogicalPlan>> {
    let LogicalPlan::Extension(Extension { node }) = projection.input.as_ref() else { return Ok(None) };
    let Some(join) = node.as_any().downcast_ref::<TableJoin>() else { return Ok(None) };
    let used = projection.expr.iter().flat_map(Expr::column_refs);
    let mut kept = used.map(|column| join.schema.index_of_column(column)).collect::<Result<Vec<usize>>>()?;
    kept.sort_unstable();
    kept.dedup();
    let fields = kept.iter().map(|place| join.schema.qualified_field(*place));
    let fields = fields.map(|(table, field)| (table.cloned(), Arc::new(field.as_ref().clone()))).collect();
    let mut narrow = join.clone();
    narrow.schema = Arc::new(DFSchema::new_with_metadata(fields, join.schema.metadata().clone())?);
    narrow.spec.output = kept.iter().map(|place| join.spec.output[*place]).collect();
    let input = Arc::new(extension(narrow));
    Projection::try_new_with_schema(projection.expr.clone(), input, projection.schema.clone())
        .map(|projection| Some(LogicalPlan::Projection(projection)))
}
