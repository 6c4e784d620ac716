//! Tries a job's queries without running them.

use weir_crds::Faults;

use super::{BatchPlan, Pipeline, Target, describe};

impl Pipeline {
    /// Plans every query for an empty batch, to find what only physical planning refuses.
    pub fn rehearse(&self) -> Result<(), Faults> {
        let round = self.round(&BatchPlan::default(), 0);
        for query in &self.queries {
            let planned =
                futures::executor::block_on(round.place(&query.plan, query.reads_time, Target::Nowhere, false));
            planned.map_err(|error| Faults::one(&query.path, describe(&error)))?;
        }
        Ok(())
    }
}
