//! The settings and functions of every session.

use std::sync::Arc;

use datafusion::{
    common::{DFSchema, DataFusionError, Result},
    execution::SessionStateBuilder,
    logical_expr::{Expr, simplify::SimplifyContext},
    optimizer::simplify_expressions::ExprSimplifier,
    physical_expr::PhysicalExpr,
    prelude::SessionConfig,
};
use datafusion_distributed::DistributedExt;
use weir_protocol::Error;

use super::Channels;
use crate::sql::habits;

/// Gives a session the settings and functions that driver and executors share. Executors inherit none.
pub fn configure(builder: &mut SessionStateBuilder, channels: &Channels) {
    builder.scalar_functions().get_or_insert_default().extend(habits::functions());
    crate::sql::register(builder);
    let config = builder.config().get_or_insert_default();
    let options = config.options_mut();
    options.sql_parser.enable_ident_normalization = false;
    options.sql_parser.map_string_types_to_utf8view = false;
    // These share memory between operators, which tasks in other processes cannot.
    options.execution.enable_recursive_ctes = false;
    options.optimizer.enable_dynamic_filter_pushdown = false;
    options.optimizer.enable_join_dynamic_filter_pushdown = false;
    options.optimizer.enable_topk_dynamic_filter_pushdown = false;
    options.optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    options.optimizer.enable_physical_uncorrelated_scalar_subquery = false;
    // A join that collects one side would run as a single task.
    options.optimizer.hash_join_single_partition_threshold = 0;
    options.optimizer.hash_join_single_partition_threshold_rows = 0;
    // Rows that pass straight through keep their order.
    options.optimizer.enable_round_robin_repartition = false;
    // DataFusion's two planners disagree on whether `x IS TRUE` can be null, and it would refuse an aggregate over that.
    options.execution.skip_physical_aggregate_schema_check = true;
    config.set_distributed_user_codec(super::codec::Codec);
    config.set_distributed_channel_resolver(channels.clone());
}

/// A session with weir's functions and no tables.
pub fn session(channels: &Channels) -> SessionStateBuilder {
    let config = SessionConfig::new();
    let batch_time =
        datafusion::functions::datetime::now(config.options()).as_ref().clone().with_aliases(["batch_time"]);
    let mut builder = SessionStateBuilder::new().with_config(config).with_default_features();
    builder.scalar_functions().get_or_insert_default().push(Arc::new(batch_time));
    configure(&mut builder, channels);
    builder
}

/// Some functions exist only to be simplified away.
pub fn evaluator(expr: Expr, schema: DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
    let schema = Arc::new(schema);
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_schema(schema.clone()).build());
    let expr =
        simplifier.simplify(crate::sql::rewrite_expression(simplifier.coerce(expr, &schema)?, schema.clone())?)?;
    session(&Channels::default()).build().create_physical_expr(expr, &schema)
}

/// Planning recurses over the user's SQL, and an overflow of the stack cannot be caught.
pub const PLANNING_STACK: usize = 256 << 20;

pub fn on_large_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PLANNING_STACK).spawn_scoped(scope, work);
        thread.expect("cannot start a thread").join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The cause alone, without the layers that it passed through.
pub fn describe(error: &DataFusionError) -> String {
    Error::from(error).to_string()
}
