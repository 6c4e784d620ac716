//! The stream `STEP_expired`. Its step's stage gives its rows.

use datafusion::logical_expr::LogicalPlan;
use weir_crds::Faults;

use crate::steps::{Compilation, Lineage, Role, StepPlan, Storage, Stream};

#[derive(Debug)]
pub struct ExpiredPlan {
    pub step: String,
    pub is_by_event_time: bool,
}

impl StepPlan for ExpiredPlan {
    fn role(&self) -> Role {
        Role::Step("timeout")
    }

    fn plans(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn reads(&self) -> Vec<String> {
        vec![self.step.clone()]
    }

    fn explain(&self, when: &str) -> String {
        format!("the keys of {} that time out, {when}", self.step)
    }

    fn compile(&self, _: &Stream, _: &mut Compilation<'_>) -> Result<(), Faults> {
        Ok(())
    }

    fn lineage(&self) -> Lineage<'_> {
        if self.is_by_event_time { Lineage::Watermark(&self.step) } else { Lineage::None }
    }

    fn may_mix_windows(&self) -> bool {
        true
    }

    fn storage(&self) -> Option<&dyn Storage> {
        None
    }
}
