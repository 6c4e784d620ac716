//! Boils what was observed of a job down to its status.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use weir_crds::{Bottleneck, DriverStatus, JobStatus, Phase, RolloutStatus, Span, Stage};

use crate::{
    Image,
    autoscale::Limit,
    check::{Refusal, shortened},
    events::News,
};

const INCOMPATIBLE_EDIT: &str = "IncompatibleEdit";
const COMPLETED: &str = "Completed";
const IDLE: &str = "Idle";
const EDIT_PENDING: &str = "EditPending";
pub(crate) const HELD: &str = "Held";
pub(crate) const ROLLED_BACK: &str = "RolledBack";
const RESTORED: &str = "Restored";
const PROMETHEUS_UNAVAILABLE: &str = "PrometheusUnavailable";
/// A batch that waits for less is only slow to start.
const STALLED_AFTER_MS: u64 = 30_000;
const STATE_INCOMPLETE: &str = "StateIncomplete";
const STATE_DROPPED: &str = "StateDropped";

#[derive(Debug, Default)]
pub(crate) struct Observation {
    pub generation: Option<i64>,
    /// Why the spec is not in effect.
    pub refusal: Option<Refusal>,
    pub warnings: String,
    /// Whether the job has Deployments, perhaps of an earlier spec.
    pub deployed: bool,
    /// An edit is being rolled out.
    pub updating: bool,
    /// The job is on its way to being suspended.
    pub suspending: bool,
    /// It has no pod, and is to have none.
    pub suspended: bool,
    /// A backfill of this generation has ended, so its pods go as they do when it is suspended.
    pub completed: bool,
    pub image: Option<Image>,
    pub driver: Option<DriverStatus>,
    /// Why a driver that its kubelet calls ready gives the operator no answer.
    pub silence: Option<String>,
    /// What keeps a pod from being made or from running.
    pub pod_problem: Option<String>,
    pub ready_readers: i32,
    pub desired_readers: i32,
    pub selector: String,
    pub autoscales: bool,
    pub scaling_limit: Option<Limit>,
    pub scaling: Vec<weir_crds::Rescaling>,
    /// Its readers have gone for want of work.
    pub idle: bool,
    pub last_readers: Option<i32>,
    pub prometheus_down: Option<String>,
    /// The names of the pods that are being deleted.
    pub ending: Vec<String>,
    pub rollout: Option<RolloutStatus>,
    /// The reason and the message that go with it.
    pub pending_edit: Option<(&'static str, String)>,
}

/// A condition's status, reason and message.
type Verdict = (bool, &'static str, String);

pub(crate) fn status(seen: &Observation, previous: &JobStatus, now: &Time) -> JobStatus {
    let ready = ready(seen);
    let driver = seen.driver.as_ref();
    let phase = match (ready.1, previous.phase) {
        ("Failed" | "InvalidSpec", _) => Phase::Failed,
        ("Suspended", _) => Phase::Suspended,
        (COMPLETED, _) => Phase::Completed,
        _ if ready.0 => Phase::Running,
        // A job that has run, and whose driver is up, is retrying something and not starting.
        ("Retrying" | "Stalled" | "Suspending", Phase::Running) => Phase::Running,
        _ => Phase::Pending,
    };
    let valid = match &seen.refusal {
        Some(Refusal::InvalidSpec(faults)) => (false, "InvalidSpec", faults.clone()),
        Some(Refusal::IncompatibleEdit(faults)) => (false, INCOMPATIBLE_EDIT, faults.clone()),
        None => (true, "Accepted", seen.warnings.clone()),
    };
    let backpressured = match driver.map(|driver| driver.throttled.join(", ")).filter(|sources| !sources.is_empty()) {
        Some(sources) => {
            let cause = driver.and_then(|driver| driver.bottleneck.as_ref()).map(|cause| format!("; {cause}"));
            let message = format!("the rate limit leaves records waiting in: {sources}{}", cause.unwrap_or_default());
            (true, "Throttled", message)
        }
        None => (false, "NotThrottled", String::new()),
    };
    let limited = match &seen.scaling_limit {
        Some(limit) => (true, limit.reason, limit.message.clone()),
        None => (false, if seen.autoscales { "NotLimited" } else { "AutoscaleOff" }, String::new()),
    };
    // `kubectl wait` must not take the earlier spec's readiness for the edit's.
    let runs_earlier = seen.rollout.as_ref().is_some_and(|edit| edit.stage != Stage::Proving) && seen.refusal.is_none();
    let pending = seen.pending_edit.clone().map(|(reason, message)| (EDIT_PENDING, (true, reason, message)));
    let down =
        seen.prometheus_down.clone().map(|cause| (PROMETHEUS_UNAVAILABLE, (true, PROMETHEUS_UNAVAILABLE, cause)));
    let condition = |(kind, (holds, reason, message)): (&str, Verdict)| {
        let status = if holds { "True" } else { "False" };
        let unchanged = previous.conditions.iter().find(|known| known.type_ == kind && known.status == status);
        Condition {
            type_: kind.to_owned(),
            status: status.to_owned(),
            reason: reason.to_owned(),
            message: shortened(&message),
            observed_generation: seen.generation.map(|present| present - i64::from(runs_earlier && kind == "Ready")),
            last_transition_time: unchanged.map_or(now, |known| &known.last_transition_time).clone(),
        }
    };
    JobStatus {
        phase,
        observed_generation: seen.generation,
        conditions: [("Valid", valid), ("Ready", ready), ("Backpressured", backpressured), ("ScalingLimited", limited)]
            .into_iter()
            .chain(notices(driver, previous))
            .chain(pending.into_iter().chain(down))
            .chain(seen.completed.then(|| (COMPLETED, (true, "EndReached", String::new()))))
            .map(condition)
            .collect(),
        readers: seen.ready_readers,
        desired_readers: seen.desired_readers,
        selector: seen.selector.clone(),
        input_rate: driver.map(|driver| driver.input_rate.round() as i64),
        rate_limit: driver.and_then(|driver| driver.rate_limit).map(|limit| limit.round() as i64),
        scheduling_delay: driver.map(|driver| Span::millis(driver.scheduling_delay_ms).to_string()),
        backlog: driver.and_then(|driver| driver.backlog).map(|backlog| backlog.min(i64::MAX as u64) as i64),
        limited_by: limited_by(seen).map(str::to_owned),
        image: seen.image.as_ref().map(|image| image.name.clone()),
        image_pull_policy: seen.image.as_ref().map(|image| image.pull_policy.clone()),
        last_readers: seen.last_readers,
        scaling: seen.scaling.clone(),
        snapshots: driver.and_then(|driver| driver.snapshots.clone()).unwrap_or_else(|| previous.snapshots.clone()),
        rollout: seen.rollout.clone(),
    }
}

/// The conditions that are there only while they are true. Each is its own reason.
fn notices(driver: Option<&DriverStatus>, previous: &JobStatus) -> Vec<(&'static str, Verdict)> {
    // A driver that does not answer has not taken back what it said of the state.
    let earlier =
        |kind| previous.conditions.iter().find(|known| known.type_ == kind).map(|known| known.message.clone());
    let messages = match driver {
        Some(driver) => [
            driver.watermark_held.clone(),
            driver.state_incomplete.clone(),
            driver.state_dropped.clone(),
            driver.restored.clone(),
        ],
        None => [None, earlier(STATE_INCOMPLETE), earlier(STATE_DROPPED), earlier(RESTORED)],
    };
    let notices = ["WatermarkHeld", STATE_INCOMPLETE, STATE_DROPPED, RESTORED].into_iter().zip(messages);
    notices.filter_map(|(kind, message)| Some((kind, (true, kind, message?)))).collect()
}

pub(crate) fn is_ready(status: &JobStatus) -> bool {
    status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

pub(crate) fn is_idle(status: &JobStatus) -> bool {
    kept_message(status, IDLE).is_some()
}

/// That of the condition which has this reason.
pub(crate) fn kept_message(status: &JobStatus, reason: &str) -> Option<String> {
    status.conditions.iter().find(|condition| condition.reason == reason).map(|condition| condition.message.clone())
}

pub(crate) fn has_completed(status: &JobStatus, generation: Option<i64>) -> bool {
    status
        .conditions
        .iter()
        .any(|condition| condition.type_ == COMPLETED && condition.observed_generation == generation)
}

/// What an earlier operator found wrong with the edit that made this generation.
pub(crate) fn refused_edit(status: &JobStatus, generation: Option<i64>) -> Option<Refusal> {
    let mut conditions = status.conditions.iter().filter(|condition| condition.observed_generation == generation);
    conditions
        .find(|found| found.reason == INCOMPATIBLE_EDIT)
        .map(|found| Refusal::IncompatibleEdit(found.message.clone()))
}

/// Conditions show only the present, so their changes are told as events.
pub(crate) fn news(previous: &JobStatus, next: &JobStatus) -> Vec<News> {
    let news = next.conditions.iter().filter_map(|condition| {
        let known = previous.conditions.iter().find(|known| known.type_ == condition.type_);
        let is_refusal = condition.type_ == "Valid" && condition.status == "False";
        let is_of_state = [STATE_INCOMPLETE, STATE_DROPPED, RESTORED].contains(&condition.type_.as_str());
        let is_warning = match condition.reason.as_str() {
            "Failed" | "Retrying" | "Stalled" | "PodsNotRunning" | "DriverUnreachable" => true,
            HELD | ROLLED_BACK | PROMETHEUS_UNAVAILABLE => true,
            "Updating" | "Suspended" | "BatchesCompleting" | "Checking" | COMPLETED | RESTORED => false,
            _ => (is_refusal || is_of_state).then_some(true)?,
        };
        let message_counts = is_refusal || is_of_state;
        let is_known = |known: &Condition| {
            known.reason == condition.reason && (!message_counts || known.message == condition.message)
        };
        let note =
            if condition.reason == "BatchesCompleting" { "the job is ready" } else { &condition.message }.to_owned();
        (!known.is_some_and(is_known)).then(|| News { is_warning, reason: condition.reason.clone(), note })
    });
    news.collect()
}

fn limited_by(seen: &Observation) -> Option<&'static str> {
    let driver = seen.driver.as_ref()?;
    Some(match (driver.bottleneck.as_ref()?, seen.scaling_limit.as_ref().map(|limit| limit.reason)) {
        (cause @ Bottleneck::FixedCost(_), _) => cause.name(),
        _ if driver.throttled.is_empty() => "Source",
        (Bottleneck::Cpu, Some(reason @ ("MaxReaders" | "Partitions"))) => reason,
        (cause, _) => cause.name(),
    })
}

fn ready(seen: &Observation) -> Verdict {
    let not = |reason, message: &str| (false, reason, message.to_owned());
    let awaited =
        if seen.ending.is_empty() { String::new() } else { format!("; waiting for {} to end", seen.ending.join(", ")) };
    match &seen.driver {
        _ if seen.refusal.is_some() && !seen.deployed => not("InvalidSpec", "see the condition Valid"),
        _ if seen.completed => not(COMPLETED, "every source has reached its endAt, and all output is written"),
        _ if seen.suspended => not("Suspended", "the job has no pods; set suspend to false to resume it"),
        _ if seen.suspending => not("Suspending", &format!("the readers drain, and then the driver stops{awaited}")),
        _ if seen.updating => not("Updating", &format!("the readers drain, and then the driver is replaced{awaited}")),
        Some(DriverStatus { failure: Some(failure), .. }) => not("Failed", failure),
        Some(driver) if seen.idle && driver.troubles.is_empty() => {
            (true, IDLE, "the job has no work, and no readers until it has".to_owned())
        }
        Some(driver) if driver.ready && seen.ready_readers > 0 => {
            (true, "BatchesCompleting", seen.pod_problem.clone().unwrap_or_default())
        }
        Some(driver) if !driver.troubles.is_empty() => {
            not("Retrying", &seen.pod_problem.iter().chain(&driver.troubles).cloned().collect::<Vec<_>>().join("; "))
        }
        _ if let Some(problem) = &seen.pod_problem => not("PodsNotRunning", problem),
        None if let Some(cause) = &seen.silence => {
            not("DriverUnreachable", &format!("the operator cannot reach the driver's port 4040: {cause}"))
        }
        None => not("Starting", "waiting for the driver"),
        Some(_) if seen.desired_readers == 0 => not("NoReaders", "readers.replicas is 0"),
        Some(driver) if driver.readers == 0 || seen.ready_readers == 0 => not("Starting", "waiting for a reader"),
        Some(driver) if driver.scheduling_delay_ms >= STALLED_AFTER_MS => not("Stalled", "batches are not completing"),
        Some(_) => not("Starting", "waiting for the first batch"),
    }
}

/// Whether two statuses differ in more than the figures that change with every batch, which messages quote too.
pub(crate) fn differs_beyond_figures(one: &JobStatus, other: &JobStatus) -> bool {
    let without_figures = |status: &JobStatus| JobStatus {
        input_rate: None,
        rate_limit: None,
        scheduling_delay: None,
        backlog: None,
        limited_by: None,
        rollout: status.rollout.clone().map(|edit| RolloutStatus { since: Time(Default::default()), ..edit }),
        conditions: status
            .conditions
            .iter()
            .map(|known| Condition { message: String::new(), ..known.clone() })
            .collect(),
        ..status.clone()
    };
    without_figures(one) != without_figures(other)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    fn at(second: i64) -> Time {
        Time(Timestamp::from_second(second).unwrap())
    }

    fn running(driver: DriverStatus) -> Observation {
        Observation {
            deployed: true,
            driver: Some(driver),
            ready_readers: 1,
            desired_readers: 1,
            ..Observation::default()
        }
    }

    #[test]
    fn a_transition_time_moves_only_when_its_status_flips() {
        let healthy = DriverStatus { ready: true, readers: 1, ..DriverStatus::default() };
        let first = status(&running(healthy.clone()), &JobStatus::default(), &at(1));
        let faster = status(&running(DriverStatus { input_rate: 5.0, ..healthy }), &first, &at(2));
        assert!(faster != first && !differs_beyond_figures(&first, &faster));
        let troubled = status(
            &running(DriverStatus { troubles: vec!["sink out: down".into()], ..DriverStatus::default() }),
            &faster,
            &at(3),
        );
        let [valid, ready, ..] = &troubled.conditions[..] else { panic!() };
        assert_eq!((&valid.last_transition_time, &ready.last_transition_time), (&at(1), &at(3)));
        assert_eq!((troubled.phase, ready.message.as_str()), (Phase::Running, "sink out: down"));
    }

    #[test]
    fn a_change_of_reason_is_told_once() {
        let failed = |failure: &str| running(DriverStatus { failure: Some(failure.into()), ..DriverStatus::default() });
        let first = status(&failed("offset 1"), &JobStatus::default(), &at(1));
        let told = News { is_warning: true, reason: "Failed".into(), note: "offset 1".into() };
        assert_eq!(news(&JobStatus::default(), &first), [told]);
        let second = status(&failed("offset 2"), &first, &at(2));
        assert!(news(&first, &second).is_empty() && !differs_beyond_figures(&first, &second));
    }

    #[test]
    fn what_became_of_state_is_a_condition_and_is_told_once_though_the_driver_is_out_of_reach_meanwhile() {
        let healthy = DriverStatus { ready: true, readers: 1, ..DriverStatus::default() };
        let noticing = |dropped: &str| {
            running(DriverStatus {
                watermark_held: Some("silent".into()),
                state_incomplete: Some("replay".into()),
                state_dropped: Some(dropped.into()),
                ..healthy.clone()
            })
        };
        let warning = |reason: &str, note: &str| News { is_warning: true, reason: reason.into(), note: note.into() };
        let well = status(&running(healthy.clone()), &JobStatus::default(), &at(1));
        let first = status(&noticing("one"), &well, &at(2));
        let added: Vec<_> = first.conditions[4..].iter().map(|added| [&added.type_, &added.status]).collect();
        assert_eq!(added, [["WatermarkHeld", "True"], ["StateIncomplete", "True"], ["StateDropped", "True"]]);
        assert_eq!(news(&well, &first), [warning("StateIncomplete", "replay"), warning("StateDropped", "one")]);

        let away = status(&Observation { driver: None, ..noticing("") }, &first, &at(3));
        let mut told = news(&away, &status(&noticing("other"), &away, &at(4)));
        told.retain(|news| news.is_warning);
        assert_eq!(told, [warning("StateDropped", "other")]);
        assert_eq!(status(&running(healthy.clone()), &first, &at(5)).conditions, well.conditions);
    }

    #[test]
    fn it_names_what_limits_the_job() {
        for (throttled, bottleneck, reason, expected) in [
            (false, Bottleneck::Cpu, None, "Source"),
            (false, Bottleneck::FixedCost(Span::seconds(2)), None, "FixedCost"),
            (true, Bottleneck::Cpu, Some("NoGain"), "CPU"),
            (true, Bottleneck::Cpu, Some("Partitions"), "Partitions"),
            (true, Bottleneck::Cpu, Some("MaxReaders"), "MaxReaders"),
            (true, Bottleneck::Sink("out".into()), Some("MaxReaders"), "Sink"),
        ] {
            let throttled = throttled.then(|| "in".to_owned()).into_iter().collect();
            let driver = DriverStatus { throttled, bottleneck: Some(bottleneck), ..DriverStatus::default() };
            let scaling_limit = reason.map(|reason| Limit { reason, message: String::new() });
            assert_eq!(limited_by(&Observation { scaling_limit, ..running(driver) }), Some(expected));
        }
    }

    #[test]
    fn an_invalid_spec_fails_a_new_job_but_not_one_that_runs() {
        let refusal = Some(Refusal::InvalidSpec("spec.sinks: none".to_owned()));
        let new = Observation { refusal: refusal.clone(), ..Observation::default() };
        assert_eq!(status(&new, &JobStatus::default(), &at(1)).phase, Phase::Failed);
        let edited = Observation { refusal, ..running(DriverStatus { ready: true, ..DriverStatus::default() }) };
        let edited = status(&edited, &JobStatus::default(), &at(1));
        assert_eq!((edited.phase, edited.conditions[0].status.as_str()), (Phase::Running, "False"));
    }
}
