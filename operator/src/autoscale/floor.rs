//! Keeps a job on as many readers as its keyed state needs. That holds while it is failing too, and without `autoscale`.

use weir_crds::Autoscale;

use super::{Decision, Limit};

/// The policy with its `min` raised to the `floor`.
pub fn above(policy: &Autoscale, floor: i32) -> Autoscale {
    Autoscale { min: floor.clamp(policy.min, policy.max), ..policy.clone() }
}

/// Gives the reason for a step that the floor has forced, or says that `max` is below it.
pub fn explain(mut decision: Decision, current: i32, floor: i32) -> Decision {
    if current < decision.readers.min(floor) {
        decision.why.get_or_insert_with(|| format!("its keyed state needs {floor}"));
    }
    if decision.readers < floor {
        let message = format!(
            "its keyed state needs {floor} readers; raise readers.autoscale.max, or readers.resources.limits.memory"
        );
        decision.limit = Some(Limit { reason: "MaxReaders", message });
    }
    decision
}

/// Without `autoscale`, no reader is added unasked, but none is taken away that the state needs. 0 stops the job.
pub fn without_autoscale(replicas: i32, current: i32, floor: i32) -> Decision {
    let readers = if replicas == 0 { 0 } else { replicas.max(current.min(floor)) };
    let limit = (readers > replicas).then(|| Limit {
        reason: "StateSize",
        message: format!(
            "its keyed state needs {floor} readers, so it keeps {readers}; for fewer, raise readers.resources.limits.memory"
        ),
    });
    Decision { readers, limit, why: None }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_go_down_only_to_the_floor_or_to_zero() {
        for (replicas, current, floor, readers) in
            [(1, 4, 3, 3), (1, 2, 3, 2), (5, 4, 3, 5), (0, 4, 3, 0), (1, 4, 0, 1)]
        {
            let decision = without_autoscale(replicas, current, floor);
            assert_eq!((decision.readers, decision.limit.is_some()), (readers, readers > replicas));
        }
    }

    #[test]
    fn the_floor_raises_a_job_that_is_held_as_far_as_its_max() {
        let policy = Autoscale { min: 1, max: 4, ..Autoscale::default() };
        let decide = |floor| explain(Decision::hold(&above(&policy, floor), 2), 2, floor);
        assert_eq!(decide(1), Decision { readers: 2, limit: None, why: None });
        assert_eq!(decide(3), Decision { readers: 3, limit: None, why: Some("its keyed state needs 3".into()) });
        assert_eq!((decide(9).readers, decide(9).limit.unwrap().reason), (4, "MaxReaders"));
    }
}
