//! `OVER (w ORDER BY …)`, which builds on the window `w`. DataFusion would ignore `w`.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, Function, NamedWindowDefinition, NamedWindowExpr, VisitMut, WindowSpec, WindowType, visit_expressions_mut,
};
use weir_protocol::{Result, refused};

/// Subqueries have been resolved already, so a name that is left belongs to `named`.
pub(super) fn resolve(part: &mut impl VisitMut, named: &[NamedWindowDefinition]) -> Result<()> {
    let visited = visit_expressions_mut(part, |expr| match expr {
        Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => {
            inherit(window, named).map_or_else(ControlFlow::Break, ControlFlow::Continue)
        }
        _ => ControlFlow::Continue(()),
    });
    visited.break_value().map_or(Ok(()), Err)
}

/// A definition may build on those before it.
pub(super) fn resolve_definitions(named: &mut [NamedWindowDefinition]) -> Result<()> {
    for index in 0..named.len() {
        let (earlier, rest) = named.split_at_mut(index);
        if let NamedWindowExpr::WindowSpec(window) = &mut rest[0].1 {
            inherit(window, earlier)?;
        }
    }
    Ok(())
}

fn inherit(window: &mut WindowSpec, named: &[NamedWindowDefinition]) -> Result<()> {
    let Some(name) = window.window_name.take() else { return Ok(()) };
    let base = named.iter().find_map(|NamedWindowDefinition(known, definition)| match definition {
        NamedWindowExpr::WindowSpec(base) if known.value == name.value => Some(base),
        _ => None,
    });
    let base = base.ok_or_else(|| refused!("builds on the window {name}, which no earlier WINDOW clause defines"))?;
    if !window.partition_by.is_empty() || !window.order_by.is_empty() && !base.order_by.is_empty() {
        return Err(refused!("changes the PARTITION BY or ORDER BY of the window {name}; write the window in full"));
    }
    window.partition_by.clone_from(&base.partition_by);
    window.order_by.extend_from_slice(&base.order_by);
    window.window_frame = window.window_frame.take().or_else(|| base.window_frame.clone());
    Ok(())
}
