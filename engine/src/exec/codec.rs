//! Carries weir's own plan nodes to the executors.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::Schema,
    common::{DataFusionError, Result, internal_err},
    execution::TaskContext,
    physical_plan::ExecutionPlan,
};
use datafusion_proto::{
    physical_plan::{PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension},
    protobuf,
};
use prost::Message;
use serde::{Deserialize, Serialize};

use super::{
    AdmitSpec, ScanSpec, WriteSpec,
    admit::AdmitExec,
    count::{CountExec, CountSpec},
    guard::{GuardExec, GuardSpec},
    scan::ScanExec,
    table_join::{TableJoinExec, TableJoinSpec},
    write::WriteExec,
};

#[derive(Message)]
struct Node {
    /// A [`Spec`], as JSON.
    #[prost(bytes, tag = 1)]
    spec: Vec<u8>,
    /// Only a scan has one.
    #[prost(message, optional, tag = 2)]
    schema: Option<protobuf::Schema>,
    /// A guard's values, or a join's condition.
    #[prost(message, repeated, tag = 3)]
    exprs: Vec<protobuf::PhysicalExprNode>,
}

#[derive(Serialize, Deserialize)]
enum Spec {
    Scan(ScanSpec),
    Count(CountSpec),
    Admit(AdmitSpec),
    Guard(GuardSpec),
    TableJoin(TableJoinSpec),
    Write(WriteSpec),
}

#[derive(Debug)]
pub(super) struct Codec;

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        encoded: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let node = Node::decode(encoded).map_err(external)?;
        Ok(match (serde_json::from_slice(&node.spec).map_err(external)?, &node.schema, inputs) {
            (Spec::Scan(spec), Some(schema), []) => Arc::new(ScanExec::new(Arc::new(Schema::try_from(schema)?), spec)),
            (Spec::Count(spec), _, [input]) => Arc::new(CountExec { spec, input: input.clone() }),
            (Spec::Admit(spec), _, [input]) => Arc::new(AdmitExec::new(spec, input.clone())),
            (Spec::Write(spec), _, [input]) => Arc::new(WriteExec::new(input.clone(), Arc::new(spec))),
            (Spec::Guard(spec), _, [input]) => {
                let context = PhysicalPlanDecodeContext::new(context, self);
                let exprs =
                    node.exprs.iter().map(|expr| converter.proto_to_physical_expr(expr, &input.schema(), &context));
                Arc::new(GuardExec::new(spec, exprs.collect::<Result<_>>()?, input.clone())?)
            }
            (Spec::TableJoin(spec), _, [stream, table]) => {
                let context = PhysicalPlanDecodeContext::new(context, self);
                let both = TableJoinExec::schema_of_both(&spec, stream, table);
                let condition = node.exprs.first().map(|expr| converter.proto_to_physical_expr(expr, &both, &context));
                Arc::new(TableJoinExec::new(spec, condition.transpose()?, stream.clone(), table.clone())?)
            }
            _ => return internal_err!("a plan node is malformed"),
        })
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        encoded: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let mut schema = None;
        let mut exprs = Vec::new();
        let spec = if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            schema = Some(protobuf::Schema::try_from(plan.schema().as_ref())?);
            Spec::Scan(scan.spec.as_ref().clone())
        } else if let Some(count) = plan.downcast_ref::<CountExec>() {
            Spec::Count(count.spec.clone())
        } else if let Some(admit) = plan.downcast_ref::<AdmitExec>() {
            Spec::Admit(admit.spec.clone())
        } else if let Some(guard) = plan.downcast_ref::<GuardExec>() {
            exprs =
                guard.exprs.iter().map(|expr| converter.physical_expr_to_proto(expr, self)).collect::<Result<_>>()?;
            Spec::Guard(guard.spec.as_ref().clone())
        } else if let Some(join) = plan.downcast_ref::<TableJoinExec>() {
            exprs = join
                .condition
                .iter()
                .map(|expr| converter.physical_expr_to_proto(expr, self))
                .collect::<Result<_>>()?;
            Spec::TableJoin(join.spec.as_ref().clone())
        } else if let Some(write) = plan.downcast_ref::<WriteExec>() {
            Spec::Write(write.spec.as_ref().clone())
        } else {
            return internal_err!("{} cannot be sent to an executor", plan.name());
        };
        Node { spec: serde_json::to_vec(&spec).map_err(external)?, schema, exprs }.encode(encoded).map_err(external)
    }
}
