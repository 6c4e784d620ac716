//! Plans a step of a job with `dialect: Spark`.

use std::{cell::RefCell, sync::Arc};

use datafusion::{
    common::{Result, TableReference, plan_datafusion_err},
    datasource::provider_as_source,
    execution::SessionState,
    logical_expr::{LogicalPlan, LogicalPlanBuilder, ScalarUDF},
};
use weir_crds::JobSpec;
use weir_protocol::Error;

use super::{
    graph::StepFault,
    planner::{analyzed, check_length, unknown_function, unknown_stream, unparsed},
};
use crate::sql::{BOUNDS, as_of};

/// `state` knows the streams that the step may read, and the bounds of its window.
pub(super) fn plan(state: &SessionState, sql: &str, spec: &JobSpec, step: usize) -> Result<LogicalPlan, StepFault> {
    let parse = || {
        check_length(sql)?;
        let tokens = as_of::as_argument(weir_spark::tokenize(sql).map_err(unparsed)?)?;
        let mut query = weir_spark::parse(tokens).map_err(unparsed)?;
        as_of::into_conditions(&mut *query).map(|()| query)
    };
    let query = parse().map_err(|error: Error| StepFault::new("sql", error))?;
    let catalog = Catalog { state, missing_table: RefCell::default() };
    let planned = weir_spark::plan(&query, &catalog).and_then(|plan| analyzed(state, plan));
    planned.map_err(|error| {
        catalog.missing_table.take().map_or(error.into(), |name| unknown_stream("sql", &name, spec, step))
    })
}

struct Catalog<'a> {
    state: &'a SessionState,
    missing_table: RefCell<Option<String>>,
}

impl weir_spark::Catalog for Catalog<'_> {
    fn table(&self, name: &str) -> Result<LogicalPlan> {
        let tables = self.state.schema_for_ref(TableReference::bare(name))?;
        let alike = tables.table_names().into_iter().filter(|known| known.eq_ignore_ascii_case(name));
        let known = alike.min_by_key(|known| (known != name, known.clone())).unwrap_or(name.to_owned());
        let Some(table) = futures::executor::block_on(tables.table(&known))? else {
            self.missing_table.replace(Some(known));
            return Err(plan_datafusion_err!("unknown stream"));
        };
        LogicalPlanBuilder::scan(TableReference::bare(known), provider_as_source(table), None)?.build()
    }

    fn function(&self, name: &str) -> Result<Arc<ScalarUDF>> {
        let is_weirs = BOUNDS.contains(&name) || name == as_of::AS_OF.name();
        let function = self.state.scalar_functions().get(name).filter(|_| is_weirs);
        function.cloned().ok_or_else(|| plan_datafusion_err!("{}", unknown_function(name)))
    }
}
