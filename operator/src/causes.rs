//! Reads from a pod why it is not working.

use std::net::IpAddr;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{ContainerStatus, Pod},
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::ResourceExt;
use serde_json::Value;

/// A container that crashes again and again is running most of the time, so its last crash counts for this long.
const CRASH_IS_RECENT: SignedDuration = SignedDuration::from_mins(5);
/// After this long, a pod that has not started is worth a look at its events.
const SLOW_START: SignedDuration = SignedDuration::from_secs(10);
/// After the end of its grace period.
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(30);

pub(crate) fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// It comes from the kubelet, never from the job.
pub(crate) fn address(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref().filter(|_| pod.metadata.deletion_timestamp.is_none())?.pod_ip.as_ref()?.parse().ok()
}

/// Whether its grace period is over. Kubernetes keeps such a pod until its node is back, or is removed.
pub(crate) fn is_stranded(pod: &Pod, now: Timestamp) -> bool {
    pod.metadata.deletion_timestamp.as_ref().is_some_and(|deadline| now > deadline.0)
}

/// Names a pod that should have ended long ago.
pub(crate) fn stuck(pod: &Pod, now: Timestamp) -> Option<String> {
    let cause = "it does not end, so its node may be dead; the job goes on without it";
    (now.duration_since(pod.metadata.deletion_timestamp.as_ref()?.0) > STUCK_AFTER).then(|| of_pod(pod, cause))
}

/// Why Kubernetes makes none, as for a quota.
pub(crate) fn refusal_of_pods(deployment: &Deployment) -> Option<String> {
    let mut conditions = deployment.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.find(|condition| condition.type_ == "ReplicaFailure")?.message.clone()
}

/// The first release takes no manifest to check. That its image starts is all that it can show.
pub(crate) fn is_too_old_to_check(pod: &Pod) -> bool {
    let states = containers(pod).flat_map(|container| container.state.iter().chain(&container.last_state));
    let mut last_words = states.filter_map(|state| state.terminated.as_ref()?.message.as_ref());
    last_words.any(|words| words.starts_with("error: unexpected argument"))
}

pub(crate) fn is_pending(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && phase.is_none_or(|phase| phase == "Pending")
}

/// A volume that cannot be mounted shows nowhere but in the pod's events.
pub(crate) fn is_slow_to_start(pod: &Pod, now: Timestamp) -> bool {
    is_pending(pod) && pod.creation_timestamp().is_some_and(|made| now.duration_since(made.0) > SLOW_START)
}

/// What keeps the pod from running, unless it is only starting.
pub(crate) fn problem(pod: &Pod, now: Timestamp) -> Option<String> {
    if pod.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let stuck = containers(pod).find_map(|container| {
        let waiting = container.state.as_ref()?.waiting.as_ref()?;
        let reason =
            waiting.reason.as_deref().filter(|reason| !matches!(*reason, "ContainerCreating" | "PodInitializing"))?;
        if reason == "CrashLoopBackOff"
            && let Some((_, cause)) = crash(container)
        {
            return Some(cause);
        }
        Some(format!("{} is in {reason}: {}", container.name, waiting.message.as_deref().unwrap_or_default()))
    });
    let cause =
        unscheduled.map(|condition| format!("unschedulable: {}", condition.message.as_deref().unwrap_or_default()));
    let recent_crash =
        || last_crash(pod).filter(|(at, _)| now.duration_since(*at) < CRASH_IS_RECENT).map(|(_, cause)| cause);
    cause.or(stuck).map(|cause| of_pod(pod, &cause)).or_else(recent_crash)
}

/// When a container of the pod last crashed, and why.
pub(crate) fn last_crash(pod: &Pod) -> Option<(Timestamp, String)> {
    containers(pod).filter_map(crash).max().map(|(at, cause)| (at, of_pod(pod, &cause)))
}

pub(crate) fn of_pod(pod: &Pod, cause: &str) -> String {
    format!("pod {}: {cause}", pod.name_any())
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let statuses = if pod.metadata.deletion_timestamp.is_none() { pod.status.as_ref() } else { None };
    statuses
        .into_iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

fn crash(container: &ContainerStatus) -> Option<(Timestamp, String)> {
    let ended = container.state.iter().chain(&container.last_state).find_map(|state| state.terminated.as_ref());
    let name = container.name.as_str();
    let ended = ended.filter(|ended| ended.exit_code != 0)?;
    let resources = match name {
        "driver" | "check" => "driver.resources",
        "receiver" => "readers.receiverResources",
        _ => "readers.resources",
    };
    let message = ended.message.as_deref().unwrap_or_default();
    let cause = match (ended.reason.as_deref(), last_words(message)) {
        (Some("OOMKilled"), _) => format!("{name} was OOMKilled; raise {resources}.limits.memory"),
        (Some("StartError"), _) => format!("{name} cannot start: {message}"),
        (_, Some(words)) => format!("{name} has failed: {words}"),
        _ => format!("{name} ended with the status {}; see kubectl logs --previous", ended.exit_code),
    };
    Some((ended.finished_at.as_ref()?.0, cause))
}

/// The error with which weir exits. The rest of a log may be a console sink's rows, which belong in no status.
fn last_words(log: &str) -> Option<String> {
    let line = log.lines().last()?;
    let logged =
        serde_json::from_str::<Value>(line).ok().filter(|entry| entry["level"] == "ERROR" && entry["fatal"] == true);
    logged
        .and_then(|entry| entry["message"].as_str().map(str::to_owned))
        .or(line.strip_prefix("error: ").map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_is_named_for_a_while_and_never_by_rows_of_the_log() {
        let after = |reason: &str, log: &str, seconds: i64| {
            let ended =
                json!({"exitCode": 137, "reason": reason, "message": log, "finishedAt": "1970-01-01T00:00:00Z"});
            let container = json!({"name": "receiver", "state": {"running": {}}, "lastState": {"terminated": ended}});
            let pod = json!({"metadata": {"name": "p"}, "status": {"initContainerStatuses": [container]}});
            problem(&serde_json::from_value(pod).unwrap(), Timestamp::from_second(seconds).unwrap())
        };
        for (reason, log, expected) in [
            ("OOMKilled", "error: old", "was OOMKilled; raise readers.receiverResources.limits.memory"),
            ("Error", "a row\nerror: no disk", "has failed: no disk"),
            ("Error", r#"{"level": "ERROR", "fatal": true, "message": "no disk"}"#, "has failed: no disk"),
            (
                "Error",
                r#"{"level": "ERROR", "message": "a row"}"#,
                "ended with the status 137; see kubectl logs --previous",
            ),
        ] {
            assert_eq!(after(reason, log, 60), Some(format!("pod p: receiver {expected}")));
            assert_eq!(after(reason, log, 600), None);
        }
    }
}
