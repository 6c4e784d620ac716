//! Carries weir's own plan nodes to the executors.

use std::sync::Arc;

use datafusion::{
    arrow::datatypes::Schema,
    common::{DataFusionError, Result, internal_err},
    execution::TaskContext,
    physical_plan::ExecutionPlan,
};
use datafusion_proto::{
    physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension},
    protobuf,
};
use prost::Message;

use super::{admit::AdmitExec, count::CountExec, scan::ScanExec, write::WriteExec};

#[derive(Message)]
struct Node {
    /// A `ScanSpec`, `CountSpec`, `AdmitSpec` or `WriteSpec`, as JSON.
    #[prost(bytes, tag = 1)]
    spec: Vec<u8>,
    /// Only a scan has one.
    #[prost(message, optional, tag = 2)]
    schema: Option<protobuf::Schema>,
    #[prost(bool, tag = 3)]
    counts: bool,
    #[prost(bool, tag = 4)]
    admits: bool,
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
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let node = Node::decode(encoded).map_err(external)?;
        match (&node.schema, inputs) {
            (Some(schema), []) => {
                let spec = serde_json::from_slice(&node.spec).map_err(external)?;
                Ok(Arc::new(ScanExec::new(Arc::new(Schema::try_from(schema)?), spec)))
            }
            (None, [input]) if node.counts => Ok(Arc::new(CountExec {
                spec: serde_json::from_slice(&node.spec).map_err(external)?,
                input: input.clone(),
            })),
            (None, [input]) if node.admits => {
                Ok(Arc::new(AdmitExec::new(serde_json::from_slice(&node.spec).map_err(external)?, input.clone())))
            }
            (None, [input]) => Ok(Arc::new(WriteExec::new(
                input.clone(),
                Arc::new(serde_json::from_slice(&node.spec).map_err(external)?),
            ))),
            _ => internal_err!("a plan node is none of weir's"),
        }
    }

    fn try_encode(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        encoded: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let (spec, schema) = if let Some(scan) = plan.downcast_ref::<ScanExec>() {
            (serde_json::to_vec(scan.spec.as_ref()), Some(protobuf::Schema::try_from(plan.schema().as_ref())?))
        } else if let Some(count) = plan.downcast_ref::<CountExec>() {
            (serde_json::to_vec(&count.spec), None)
        } else if let Some(admit) = plan.downcast_ref::<AdmitExec>() {
            (serde_json::to_vec(&admit.spec), None)
        } else if let Some(write) = plan.downcast_ref::<WriteExec>() {
            (serde_json::to_vec(write.spec.as_ref()), None)
        } else {
            return internal_err!("{} cannot be sent to an executor", plan.name());
        };
        let counts = plan.is::<CountExec>();
        let admits = plan.is::<AdmitExec>();
        Node { spec: spec.map_err(external)?, schema, counts, admits }.encode(encoded).map_err(external)
    }
}
