//! Checks of resets, snapshots and rollouts.

use super::is_dns_label;
use crate::{Faults, JobSpec, Place, Reset, ResetState, Span, StartFrom, fields, limits};

pub(super) fn check(spec: &JobSpec, place: Place, faults: &mut Faults) {
    if let Some(settings) = &spec.reset {
        reset(settings, spec, faults);
    }
    match spec.snapshot.as_deref() {
        Some(name) if !is_dns_label(name) => {
            faults.add("spec.snapshot", "use up to 63 lower-case letters, digits and inner dashes");
        }
        Some(name) if name.starts_with("before-") && name[7..].parse::<u64>().is_ok() || name.starts_with("at-2") => {
            faults.add("spec.snapshot", "is a name that weir gives its own snapshots; choose another");
        }
        Some(name) if spec.snapshots.delete.iter().any(|deleted| deleted == name) => {
            faults.add("spec.snapshot", "is in snapshots.delete too; keep one");
        }
        _ => {}
    }
    if spec.snapshots.every.is_some_and(|every| every < Span::seconds(1)) {
        faults.add("spec.snapshots.every", "must be at least 1s");
    }
    fields::span(Some(spec.rollout.deadline), "spec.rollout.deadline", faults);
    let needing_checkpoint = [
        ("snapshot", spec.snapshot.is_some()),
        ("snapshots.every", spec.snapshots.every.is_some()),
        ("reset", spec.reset.as_ref().is_some_and(Reset::restores)),
    ];
    for (field, is_set) in needing_checkpoint {
        if is_set && place == Place::Cluster && spec.checkpoint.is_none() {
            faults.add(format!("spec.{field}"), "needs a checkpoint; set spec.checkpoint.path");
        }
    }
}

fn reset(reset: &Reset, spec: &JobSpec, faults: &mut Faults) {
    const START: &str = "spec.reset.startFrom";
    if !(1..=limits::NAME).contains(&reset.id.chars().count()) {
        faults.add("spec.reset.id", format!("must have 1 to {} characters, as in replay-1", limits::NAME));
    }
    if let Some(from) = &reset.from {
        fields::location(from, "spec.reset.from", faults);
        if spec.checkpoint.as_ref().is_some_and(|checkpoint| checkpoint.path.as_ref() == Some(from)) {
            faults.add("spec.reset.from", "is the job's own checkpoint.path; remove it");
        }
    }
    let mut movable = spec.sources.iter().filter(|source| source.connector.replays()).peekable();
    match reset.start() {
        Err(message) => faults.add(START, message),
        Ok(None) if reset.state == ResetState::Keep && !reset.restores() && reset.drop_output.is_empty() => {
            faults.add("spec.reset", "would change nothing; set startFrom, snapshot, from, dropOutput or state: Drop");
        }
        Ok(Some(_)) if movable.peek().is_none() => {
            faults.add(START, "only Kafka, file and generator sources can be moved, and the job has none; remove this");
        }
        Ok(Some(start)) if start != StartFrom::Earliest => {
            for source in movable.filter(|source| !source.connector.capabilities().seeks_by_time) {
                if start != StartFrom::Latest {
                    faults.add(START, format!("the source {} has no times; use Earliest or Latest", source.name));
                } else if spec.checkpoint.is_none() {
                    faults
                        .add(START, format!("the source {} keeps no position; set spec.checkpoint.path", source.name));
                }
            }
        }
        Ok(_) => {}
    }
}
