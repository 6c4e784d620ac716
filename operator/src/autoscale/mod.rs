//! Chooses the number of readers. It is given samples and the time, and does no I/O.
//!
//! Backpressure holds the scheduling delay near zero by leaving records in the source, so the delay alone would never
//! call for readers. The rule also reads what backpressure hides: throttling, busy time and the backlog.

pub(crate) mod floor;
pub(crate) mod rest;
mod sample;
pub(crate) mod slow_store;
#[cfg(test)]
mod tests;
mod trial;

use std::{collections::VecDeque, time::Duration};

use weir_crds::Autoscale;
use weir_protocol::{Result, unavailable};

pub use self::sample::Sample;
use self::trial::{Progress, Trials};

/// Readers are sized to be this busy.
const TARGET_UTILISATION: f64 = 0.8;
/// A throttled job that is less busy than this is held by `maxRate`, not by its readers.
const SATURATED: f64 = 0.85;
/// Shares of a window in which the job was throttled: enough to add readers, and little enough to remove some.
const MOSTLY: f64 = 0.5;
const HARDLY: f64 = 0.05;
/// When readers join or leave, one batch runs, one waits and one is being received. Their records stay where they are.
const INHERITED_BATCHES: f64 = 3.0;
/// All times are in seconds.
const JUDGE_AFTER: f64 = 15.0;
const STALE_AFTER: f64 = 90.0;
/// A job at its limit catches up now and then, so the limit stands for this long after it was last met.
const LIMIT_LASTS: f64 = 90.0;
const MOST_SAMPLES: usize = 2_000;

/// Why the job has fewer readers than it could use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub reason: &'static str,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub readers: i32,
    pub limit: Option<Limit>,
    /// The figures behind a change.
    pub why: Option<String>,
}

impl Decision {
    pub(crate) fn hold(policy: &Autoscale, current: i32) -> Self {
        Self { readers: current.clamp(policy.min, policy.max), limit: None, why: None }
    }
}

/// What happened between two samples.
#[derive(Clone, Copy, Debug)]
struct Window {
    first: Sample,
    last: Sample,
    least_delay: f64,
}

impl Window {
    fn rate(&self, counter: impl Fn(&Sample) -> f64) -> f64 {
        (counter(&self.last) - counter(&self.first)) / (self.last.time - self.first.time)
    }

    fn throttled(&self) -> f64 {
        self.rate(|sample| sample.throttled)
    }

    /// Records a second of all readers while they are busy.
    fn capacity(&self) -> Option<f64> {
        let records = self.rate(|sample| sample.records);
        let processing = self.rate(|sample| sample.processing);
        (records > 0.0 && processing > 0.0).then(|| records / processing)
    }

    /// How fast the backlog grows, and its size, where it is known.
    fn backlog(&self) -> Option<(f64, f64)> {
        let (first, last) = self.first.backlog.zip(self.last.backlog)?;
        Some(((last - first) / (self.last.time - self.first.time), last))
    }

    /// The readers that would keep up with arrivals, and clear the backlog within `catch_up`.
    fn need(&self, catch_up: f64) -> f64 {
        let (growth, backlog) = self.backlog().unwrap_or_default();
        let arrivals = (self.rate(|sample| sample.records) + growth).max(0.0);
        let per_reader = self.capacity().map(|capacity| capacity / f64::from(self.last.readers));
        per_reader.map_or(0.0, |per_reader| (arrivals + backlog / catch_up) / (per_reader * TARGET_UTILISATION))
    }
}

#[derive(Debug, Default)]
pub struct Autoscaler {
    /// All of one driver process, at one number of readers.
    samples: VecDeque<Sample>,
    /// The last sample's time by the driver's clock, and by ours when it was first seen.
    newest: Option<(f64, f64)>,
    /// The count of finished batches from which these readers share all the work.
    settled_at: Option<f64>,
    trials: Trials,
    /// Until when a limit stands, and the readers and the `max` that it is for.
    limited: Option<(f64, (i32, i32), Limit)>,
}

impl Autoscaler {
    /// Forgets the samples, which say nothing of a job's capacity while it is failing.
    pub fn pause(&mut self) {
        self.samples.clear();
        self.newest = None;
    }

    pub fn decide(
        &mut self,
        policy: &Autoscale,
        interval: Duration,
        current: i32,
        reading: Result<Sample>,
        now: Duration,
    ) -> Decision {
        let mut decision = self.choose(policy, interval, current, reading, now);
        let (now, counts) = (now.as_secs_f64(), (decision.readers, policy.max));
        self.limited.take_if(|(until, limited, _)| now >= *until || *limited != counts);
        match &decision.limit {
            Some(limit) if ["MaxReaders", "Partitions"].contains(&limit.reason) => {
                self.limited = Some((now + LIMIT_LASTS, counts, limit.clone()));
            }
            Some(_) => {}
            None => decision.limit = self.limited.as_ref().map(|(.., limit)| limit.clone()),
        }
        decision
    }

    fn choose(
        &mut self,
        policy: &Autoscale,
        interval: Duration,
        current: i32,
        reading: Result<Sample>,
        now: Duration,
    ) -> Decision {
        let current = current.clamp(policy.min, policy.max);
        let now = now.as_secs_f64();
        let hold = |limit: Option<(&'static str, String)>| Decision {
            readers: current,
            limit: limit.map(|(reason, message)| Limit { reason, message }),
            why: None,
        };
        let horizon = policy.scale_down_after.max(policy.scale_up_after).0.as_secs_f64().max(JUDGE_AFTER)
            + 2.0 * interval.as_secs_f64();
        let sample = match reading.and_then(|sample| self.record(sample, horizon, now)) {
            Ok(sample) => sample,
            Err(cause) => return hold(Some(("MetricsUnavailable", format!("{cause}; the number of readers is held")))),
        };
        let rule = Rule { policy, interval: interval.as_secs_f64(), samples: &self.samples };
        self.trials.expire(current, now);

        let fewer = rule
            .scale_down()
            .map(|need| evened(need.max(policy.min), sample.partitions, policy.max))
            .filter(|need| *need < current);
        if let Some(readers) = fewer {
            let why = format!(
                "not throttled for {}, and the largest need in that time was {readers}",
                policy.scale_down_after
            );
            return Decision { readers, limit: None, why: Some(why) };
        }
        let window = rule.last(JUDGE_AFTER);
        if sample.readers != current {
            let message = "the new readers have not joined; look at their pods";
            if let Some(window) = &window {
                self.trials.refresh_baseline(window);
            }
            return hold(self.trials.is_overdue(now).then(|| ("ReadersPending", message.to_owned())));
        }
        let is_settled = window
            .is_some_and(|window| window.first.batches.zip(self.settled_at).is_none_or(|(done, due)| done >= due));
        let follows_a_step = match self.trials.review(window, is_settled, now) {
            Progress::Free => false,
            Progress::Passed => true,
            Progress::Undecided => return hold(None),
            Progress::CoolingDown(message) => return hold(Some(("NoGain", message))),
            Progress::Failed { from, message } => {
                let limit = Some(Limit { reason: "NoGain", message: message.clone() });
                return Decision { readers: from.clamp(policy.min, policy.max), limit, why: Some(message) };
            }
        };

        let Some((wanted, capacity, why)) = rule.scale_up(follows_a_step) else { return hold(None) };
        let readers =
            evened(wanted.min(policy.max).min(sample.partitions.unwrap_or(i32::MAX)), sample.partitions, policy.max);
        if readers > current {
            self.trials.begin(current, readers, capacity, now);
            Decision { readers, limit: None, why: Some(why) }
        } else if current >= policy.max {
            hold(Some((
                "MaxReaders",
                format!("the job needs more than its {current} readers; raise readers.autoscale.max"),
            )))
        } else {
            hold(Some(("Partitions", format!("the sources can feed only {readers} readers; add partitions"))))
        }
    }

    fn record(&mut self, sample: Sample, horizon: f64, now: f64) -> Result<Sample> {
        // Two replicas of Prometheus scrape at different moments, and a balancer may ask either.
        let is_known = |time: f64| (time - STALE_AFTER..=time).contains(&sample.time);
        match self.newest {
            Some((time, seen)) if is_known(time) && now - seen > STALE_AFTER => {
                return Err(unavailable!("the metrics are stale"));
            }
            Some((time, _)) if is_known(time) => return Ok(self.samples.back().copied().unwrap_or(sample)),
            _ => self.newest = Some((sample.time, now)),
        }
        let continues = |last: &Sample| {
            let follows = last.time < sample.time && sample.time - last.time <= STALE_AFTER;
            follows && last.readers == sample.readers && last.records <= sample.records && last.busy <= sample.busy
        };
        if !self.samples.back().is_some_and(continues) {
            self.samples.clear();
            self.settled_at = sample.batches.map(|batches| batches + INHERITED_BATCHES);
        }
        self.samples.push_back(sample);
        while self.samples.get(1).is_some_and(|second| sample.time - second.time >= horizon) {
            self.samples.pop_front();
        }
        if self.samples.len() > MOST_SAMPLES {
            self.samples = self.samples.iter().copied().step_by(2).collect();
        }
        Ok(sample)
    }
}

/// A batch waits for the reader with the most partitions. Where that leaves the others a fifth idle, more readers share
/// them evenly, if `max` allows it.
fn evened(readers: i32, partitions: Option<i32>, max: i32) -> i32 {
    let Some(partitions) = partitions.filter(|partitions| *partitions > readers && readers > 0) else { return readers };
    let worth = |readers: i32| f64::from(partitions) / (f64::from(partitions) / f64::from(readers)).ceil();
    let wanted = f64::from(readers);
    (readers..=max).find(|more| worth(*more) >= TARGET_UTILISATION * wanted).unwrap_or(readers)
}

/// What the samples call for.
struct Rule<'a> {
    policy: &'a Autoscale,
    interval: f64,
    samples: &'a VecDeque<Sample>,
}

impl Rule<'_> {
    /// The shortest window that ends at sample `end` and lasts `length`, and two batches. Also gives its first index.
    fn ending_at(&self, end: usize, length: f64) -> Option<(usize, Window)> {
        let last = *self.samples.get(end)?;
        let start =
            self.samples.iter().rposition(|sample| last.time - sample.time >= length.max(2.0 * self.interval))?;
        let least_delay = self.samples.range(start..=end).map(|sample| sample.delay).fold(f64::MAX, f64::min);
        Some((start, Window { first: self.samples[start], last, least_delay }))
    }

    fn last(&self, length: f64) -> Option<Window> {
        self.ending_at(self.samples.len().checked_sub(1)?, length).map(|(_, window)| window)
    }

    /// The readers wanted, the present capacity, and the figures behind them.
    fn scale_up(&self, follows_a_step: bool) -> Option<(i32, f64, String)> {
        let window = self.last(self.policy.scale_up_after.0.as_secs_f64())?;
        let capacity = window.capacity()?;
        let catch_up = self.policy.catch_up.0.as_secs_f64();
        // While the limit still climbs, the job has not shown what it can do.
        if window.first.limit.zip(window.last.limit).is_some_and(|(first, last)| last > 2.0 * first) {
            return None;
        }
        let target_delay = self.policy.target_scheduling_delay.map_or(self.interval, |delay| delay.0.as_secs_f64());
        let busy = window.rate(|sample| sample.busy);
        // A step is capped, and may be sized from a window in which the load was still rising.
        let falls_short = window.backlog().is_none_or(|(growth, backlog)| backlog > -growth * catch_up)
            || follows_a_step && window.need(catch_up) > f64::from(window.last.readers);
        if window.least_delay <= target_delay && !(window.throttled() >= MOSTLY && busy >= SATURATED && falls_short) {
            return None;
        }
        let present = f64::from(window.last.readers);
        let wanted = if window.backlog().is_some() { window.need(catch_up) } else { 2.0 * present };
        let backlog = window.last.backlog.map_or("unknown".to_owned(), |backlog| format!("{backlog:.0}"));
        let why = format!(
            "{capacity:.0} records a second while busy, {:.0}% busy, delay {:.1} s, backlog {backlog}",
            busy * 100.0,
            window.last.delay
        );
        Some((wanted.clamp(1.25 * present, 4.0 * present).ceil() as i32, capacity, why))
    }

    /// The largest need of any minute, if the job has gone unthrottled for long enough.
    fn scale_down(&self) -> Option<i32> {
        let length = self.policy.scale_down_after.0.as_secs_f64();
        let end = self.samples.len().checked_sub(1)?;
        let (start, whole) = self.ending_at(end, length)?;
        // Without a finished batch the job is stuck, which is not the same as idle.
        if whole.throttled() > HARDLY || whole.rate(|sample| sample.processing) <= 0.0 {
            return None;
        }
        // A rise in the last seconds hardly shows in the whole, and would have its own step up undone.
        if self.last(self.policy.scale_up_after.0.as_secs_f64())?.throttled() > MOSTLY || self.scale_up(false).is_some()
        {
            return None;
        }
        let minutes =
            (start..=end).filter_map(|end| self.ending_at(end, length.min(60.0))).filter(|(first, _)| *first >= start);
        let catch_up = self.policy.catch_up.0.as_secs_f64();
        Some(minutes.map(|(_, minute)| minute.need(catch_up)).fold(whole.need(catch_up), f64::max).ceil() as i32)
    }
}
