//! Adds no readers to a job that waits for its checkpoint's store. Each would only wait as long.

use weir_crds::{Autoscale, Bottleneck};

use super::{Decision, Limit};

/// `rule` is the autoscaler's, under the policy that it is given.
pub fn decide(
    bottleneck: Option<&Bottleneck>,
    policy: &Autoscale,
    current: i32,
    rule: impl FnOnce(&Autoscale) -> Decision,
) -> Decision {
    if bottleneck != Some(&Bottleneck::Store) {
        return rule(policy);
    }
    let mut decision = rule(&Autoscale { max: current.clamp(policy.min, policy.max), ..policy.clone() });
    if let Some(limit) = decision.limit.as_mut().filter(|limit| limit.reason == "MaxReaders") {
        let message = "batches wait for the checkpoint's store; use a faster one, or lengthen batchInterval".to_owned();
        *limit = Limit { reason: "Store", message };
    }
    decision
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_that_wants_more_gets_them_unless_it_waits_for_the_store() {
        let policy = Autoscale { min: 1, max: 8, ..Autoscale::default() };
        let greedy = |policy: &Autoscale| {
            let limit = Some(Limit { reason: "MaxReaders", message: String::new() });
            Decision { readers: policy.max, limit, why: None }
        };
        for (bottleneck, expected) in [(Bottleneck::Cpu, (8, "MaxReaders")), (Bottleneck::Store, (2, "Store"))] {
            let decision = decide(Some(&bottleneck), &policy, 2, greedy);
            assert_eq!((decision.readers, decision.limit.unwrap().reason), expected);
        }
    }
}
