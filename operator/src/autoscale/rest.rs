//! Decides when a job with `min: 0` does without readers.

use std::time::Duration;

use weir_crds::DriverStatus;

/// Readers come this long before a window or a timeout is due.
const WAKE_AHEAD: Duration = Duration::from_secs(10);

pub fn rests(idle_after: Duration, driver: Option<&DriverStatus>, is_resting: bool) -> bool {
    let Some(DriverStatus { idle_ms: Some(idle_ms), due_in_ms, ready, .. }) = driver else { return is_resting };
    let is_due = |within| due_in_ms.is_some_and(|due| Duration::from_millis(due) <= within);
    match is_resting {
        true => *idle_ms > 0 && !is_due(WAKE_AHEAD),
        false => *ready && Duration::from_millis(*idle_ms) >= idle_after && !is_due(idle_after + WAKE_AHEAD),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_go_after_a_quiet_spell_and_come_for_a_record_or_for_what_is_due() {
        for (idle_s, due_in_s, [from_working, from_resting]) in [
            (None, None, [false, true]),
            (Some(0), None, [false, false]),
            (Some(59), None, [false, true]),
            (Some(60), None, [true, true]),
            (Some(60), Some(71), [true, true]),
            (Some(60), Some(70), [false, true]),
            (Some(60), Some(10), [false, false]),
        ] {
            let [idle_ms, due_in_ms] = [idle_s, due_in_s].map(|seconds| seconds.map(|seconds: u64| seconds * 1_000));
            let driver = DriverStatus { idle_ms, due_in_ms, ready: true, ..DriverStatus::default() };
            let found = [false, true].map(|is_resting| rests(Duration::from_secs(60), Some(&driver), is_resting));
            assert_eq!(found, [from_working, from_resting], "{idle_s:?} {due_in_s:?}");
        }
    }
}
