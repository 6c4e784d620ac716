//! Decides how far an edit has come. It is given what was observed and the time, and does no I/O.
//!
//! ```text
//! Checking ─▶ Proving ─▶ done
//!     └──────────┴─▶ RolledBack, past the deadline, if the job asks for that
//! ```

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use weir_crds::{Job, OnFailure, RolloutStatus, Stage};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Facts {
    /// The wanted spec is the one that the job's objects are made from.
    pub is_in_effect: bool,
    /// The job is ready, by whichever spec.
    pub is_healthy: bool,
    pub has_passed_check: bool,
    /// The wanted spec has completed a batch.
    pub is_proven: bool,
    pub is_suspended: bool,
    /// A healthy spec came before the one in effect.
    pub has_stable: bool,
}

/// `None` once there is no edit under way.
pub(crate) fn advance(
    last: Option<RolloutStatus>,
    wanted: &Job,
    facts: Facts,
    now: Timestamp,
) -> Option<RolloutStatus> {
    let settings = &wanted.spec.rollout;
    let mut rollout = match last.filter(|last| last.fingerprint == wanted.fingerprint) {
        Some(last) => last,
        None if facts.is_in_effect => return None,
        None => {
            // Health counts only now. A later outage must not let through an edit that has failed its check.
            let was_healthy = facts.is_healthy && !facts.is_suspended;
            let stage = if was_healthy { Stage::Checking } else { Stage::Proving };
            RolloutStatus { fingerprint: wanted.fingerprint.clone(), stage, since: Time(now), was_healthy }
        }
    };
    let rolls_back = settings.on_failure == OnFailure::RollBack && is_overdue(&rollout, wanted, now);
    let next = match rollout.stage {
        Stage::Checking if facts.has_passed_check || !settings.check => Stage::Proving,
        Stage::Proving if facts.is_proven => return None,
        // Its time starts again when it is resumed.
        stage if facts.is_suspended => {
            rollout.since = Time(now);
            stage
        }
        Stage::Checking if rolls_back => Stage::RolledBack,
        Stage::Proving if rolls_back && facts.has_stable => Stage::RolledBack,
        stage => stage,
    };
    Some(if next == rollout.stage { rollout } else { RolloutStatus { stage: next, since: Time(now), ..rollout } })
}

pub(crate) fn is_overdue(rollout: &RolloutStatus, wanted: &Job, now: Timestamp) -> bool {
    // A first batch is cut only at its tick.
    let tick = if rollout.stage == Stage::Proving { wanted.spec.batch_interval.0 } else { Default::default() };
    now.duration_since(rollout.since.0).as_secs_f64() > (wanted.spec.rollout.deadline.0 + tick).as_secs_f64()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use weir_crds::{Faults, Place, Setting, manifest};

    use super::*;

    /// The stage after each of the steps, which are a time in seconds and what holds then.
    fn stages(rollout: Value, steps: &[(i64, Facts)]) -> Vec<Option<Stage>> {
        let (source, sink) =
            (json!({"name": "in", "generator": {}}), json!({"name": "out", "from": "in", "console": {}}));
        let spec = json!({"sources": [source], "sinks": [sink], "rollout": rollout});
        let object = json!({"apiVersion": manifest::API_VERSION, "kind": manifest::KIND, "metadata": {"name": "a"}, "spec": spec});
        let job =
            Job::parse(&object, Setting { place: Place::Cluster, environment: None, streams: |_| Faults::default() })
                .unwrap();
        let mut last = None;
        let step = |(second, facts): &(i64, Facts)| {
            last = advance(last.take(), &job, *facts, Timestamp::from_second(*second).unwrap());
            last.as_ref().map(|rollout| rollout.stage)
        };
        steps.iter().map(step).collect()
    }

    #[test]
    fn a_healthy_job_is_drained_only_for_an_edit_that_has_passed_its_check() {
        let (down, healthy) = (Facts::default(), Facts { is_healthy: true, ..Facts::default() });
        let (passed, proven) =
            (Facts { has_passed_check: true, ..down }, Facts { is_proven: true, is_in_effect: true, ..healthy });
        let [checking, proving] = [Stage::Checking, Stage::Proving].map(Some);
        let steps = [(0, healthy), (9_000, down), (9_001, passed), (99_000, down), (99_001, proven), (99_002, proven)];
        assert_eq!(stages(json!({}), &steps), [checking, checking, proving, proving, None, None]);
        assert_eq!(stages(json!({}), &[(0, down)]), [proving]);
        assert_eq!(stages(json!({"check": false}), &[(0, healthy)]), [proving]);
    }

    #[test]
    fn an_edit_is_rolled_back_past_its_deadline_which_a_suspension_does_not_use_up() {
        let settings = json!({"onFailure": "RollBack", "deadline": "1m"});
        let healthy = Facts { is_healthy: true, ..Facts::default() };
        let running = Facts { is_in_effect: true, has_stable: true, has_passed_check: true, ..Facts::default() };
        let [checking, proving, back] = [Stage::Checking, Stage::Proving, Stage::RolledBack].map(Some);
        assert_eq!(
            stages(settings.clone(), &[(0, healthy), (60, healthy), (61, healthy), (62, running)]),
            [checking, checking, back, back]
        );
        let steps = [
            (0, healthy),
            (50, running),
            (500, Facts { is_suspended: true, ..running }),
            (560, running),
            (562, running),
        ];
        assert_eq!(stages(settings.clone(), &steps), [checking, proving, proving, proving, back]);
        let alone = Facts { has_stable: false, ..running };
        assert_eq!(stages(settings, &[(0, Facts::default()), (500, alone)]), [proving, proving]);
    }
}
