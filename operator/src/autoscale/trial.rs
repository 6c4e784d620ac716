//! Judges whether a step up has raised the job's capacity, and holds off the next one if it has not.

use super::{MOSTLY, SATURATED, Window};

/// In seconds.
const READERS_ARRIVE_WITHIN: f64 = 120.0;
const COOLDOWNS: [f64; 3] = [300.0, 600.0, 1_200.0];

#[derive(Clone, Copy, Debug)]
struct Step {
    from: i32,
    to: i32,
    /// Records a second while busy, on `from` readers.
    baseline: f64,
    began: f64,
}

impl Step {
    /// Whether `capacity`, on `to` readers, has a quarter of the expected gain.
    fn has_paid(&self, capacity: f64) -> bool {
        let expected = self.baseline * (f64::from(self.to) / f64::from(self.from) - 1.0);
        capacity - self.baseline >= expected / 4.0
    }
}

#[derive(Debug)]
struct Cooldown {
    until: f64,
    message: String,
    /// The step that was taken back and the capacity that it had, until its baseline has been measured again.
    unconfirmed: Option<(Step, f64)>,
}

pub(super) enum Progress {
    /// No step is on trial, and one may begin.
    Free,
    Undecided,
    Passed,
    Failed {
        from: i32,
        message: String,
    },
    CoolingDown(String),
}

#[derive(Debug, Default)]
pub(super) struct Trials {
    open: Option<Step>,
    failures: usize,
    cooldown: Option<Cooldown>,
}

impl Trials {
    pub fn begin(&mut self, from: i32, to: i32, baseline: f64, now: f64) {
        self.open = Some(Step { from, to, baseline, began: now });
    }

    pub fn expire(&mut self, readers: i32, now: f64) {
        self.open.take_if(|step| step.to != readers);
        self.cooldown.take_if(|cooldown| now >= cooldown.until);
    }

    pub fn is_overdue(&self, now: f64) -> bool {
        self.open.is_some_and(|step| now - step.began > READERS_ARRIVE_WITHIN)
    }

    /// The window that called for a step may hold batches from before records became costly. So the old readers are
    /// measured on until the new ones join.
    pub fn refresh_baseline(&mut self, window: &Window) {
        if let Some(step) = self.open.as_mut().filter(|step| step.from == window.last.readers)
            && let Some(capacity) = capacity_under_load(window)
        {
            step.baseline = capacity;
        }
    }

    /// `window` is the latest of the present readers. It is settled if none of its batches was cut for earlier ones.
    pub fn review(&mut self, window: Option<Window>, is_settled: bool, now: f64) -> Progress {
        if let Some(step) = self.open {
            return window.map_or(Progress::Undecided, |window| self.judge(step, &window, is_settled, now));
        }
        if let Some(window) = window.filter(|_| is_settled) {
            self.confirm(&window);
        }
        self.cooldown.as_ref().map_or(Progress::Free, |cooldown| Progress::CoolingDown(cooldown.message.clone()))
    }

    fn judge(&mut self, step: Step, window: &Window, is_settled: bool, now: f64) -> Progress {
        let too_little = capacity_under_load(window).filter(|capacity| !step.has_paid(*capacity));
        // Inherited batches can hide a gain, but cannot feign one.
        if !is_settled && (too_little.is_some() || window.capacity().is_none()) {
            return Progress::Undecided;
        }
        self.open = None;
        let Some(capacity) = too_little else {
            self.failures = 0;
            return Progress::Passed;
        };
        let message = format!(
            "{} readers processed {capacity:.0} records a second, and {} had processed {:.0}; a sink, a hot partition or the \
             nodes' CPU is the limit",
            step.to, step.from, step.baseline
        );
        let until = now + COOLDOWNS[self.failures.min(COOLDOWNS.len() - 1)];
        self.cooldown = Some(Cooldown { until, message: message.clone(), unconfirmed: Some((step, capacity)) });
        self.failures += 1;
        Progress::Failed { from: step.from, message }
    }

    /// Records that became costlier during a trial hide its gain. That shows once the readers have gone again.
    fn confirm(&mut self, window: &Window) {
        let Some(baseline) = capacity_under_load(window) else { return };
        let unconfirmed = self.cooldown.as_mut().and_then(|cooldown| cooldown.unconfirmed.take());
        if let Some((step, capacity)) = unconfirmed
            && step.from == window.last.readers
            && (Step { baseline, ..step }).has_paid(capacity)
        {
            self.cooldown = None;
            self.failures -= 1;
        }
    }
}

/// A job that has caught up runs small batches, whose speed says little.
fn capacity_under_load(window: &Window) -> Option<f64> {
    window.capacity().filter(|_| window.throttled() >= MOSTLY || window.rate(|sample| sample.busy) >= SATURATED)
}
