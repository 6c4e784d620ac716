//! Chooses a job's readers. The choice goes to the status, never to the spec, which belongs to the user's GitOps tool.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use weir_crds::{DriverStatus, Job, Rescaling, Stage};
use weir_protocol::{ErrorKind, Result};

use super::{Pass, now_in_seconds};
use crate::{
    autoscale::{Autoscaler, Decision, Limit, Sample, floor, rest, slow_store},
    events::News,
    status,
    status::Observation,
};

/// For how long Prometheus may lack a driver's series, or have an earlier one's too, before that is worth a word.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(360);
const KEPT_CHANGES: usize = 5;

impl Pass<'_> {
    pub(super) async fn choose_readers(
        &mut self,
        job: &Job,
        seen: &mut Observation,
        driver: Option<IpAddr>,
    ) -> (i32, Option<Limit>) {
        let floor = self.state_floor(job, seen);
        let was_resting = *self.memory.is_resting.get_or_insert_with(|| status::is_idle(&self.status));
        // An edit is proven only by a batch.
        let may_rest =
            job.spec.scales_to_zero() && seen.rollout.as_ref().is_none_or(|edit| edit.stage != Stage::Proving);
        let replicas = job.spec.readers.replicas;
        let was_scaled = self.memory.replicas.replace(replicas).is_some_and(|before| before != replicas);
        let Some(policy) = &job.spec.readers.autoscale else {
            (self.memory.autoscaler, self.memory.is_resting) = (Autoscaler::default(), Some(false));
            let decision = floor::without_autoscale(replicas, seen.desired_readers, floor);
            return (decision.readers, decision.limit);
        };
        if was_scaled {
            let note = "under autoscale, replicas is only a new job's count; set autoscale.min or max".to_owned();
            self.tell(News { is_warning: true, reason: "ReplicasIgnored".to_owned(), note }).await;
        }
        seen.idle = may_rest && rest::rests(policy.idle_after.0, seen.driver.as_ref(), was_resting);
        self.memory.is_resting = Some(seen.idle);
        let policy = floor::above(policy, floor.max(1));
        if seen.idle || was_resting {
            self.memory.autoscaler.pause();
            let (readers, why) = if seen.idle {
                (0, format!("no work for {}", policy.idle_after))
            } else {
                (policy.min, "it has work".to_owned())
            };
            if readers != seen.desired_readers {
                self.rescaled(seen.desired_readers, readers, &why, &mut seen.scaling).await;
            }
            return (readers, None);
        }
        let at_start = self.last_readers().unwrap_or(replicas);
        let current = if seen.desired_readers > 0 { seen.desired_readers } else { at_start };
        // More readers would not bring back a sink that is down.
        let is_well =
            |status: &DriverStatus| status.failure.is_none() && status.troubles.is_empty() && status.readers > 0;
        let decision = match driver.filter(|_| seen.driver.as_ref().is_some_and(is_well)) {
            Some(driver) => {
                let reading = self.sample(driver, seen).await;
                let (now, autoscaler) = (self.context.began.elapsed(), &mut self.memory.autoscaler);
                let decide = |policy: &_| autoscaler.decide(policy, job.spec.batch_interval.0, current, reading, now);
                let bottleneck = seen.driver.as_ref().and_then(|status| status.bottleneck.as_ref());
                slow_store::decide(bottleneck, &policy, current, decide)
            }
            None => {
                self.memory.autoscaler.pause();
                Decision::hold(&policy, current)
            }
        };
        let decision = floor::explain(decision, current, floor);
        if let Some(why) = &decision.why {
            self.rescaled(current, decision.readers, why, &mut seen.scaling).await;
        }
        (decision.readers, decision.limit)
    }

    async fn rescaled(&self, from: i32, to: i32, why: &str, history: &mut Vec<Rescaling>) {
        history.push(Rescaling { time: Time(now_in_seconds()), from, to, reason: why.to_owned() });
        history.drain(..history.len().saturating_sub(KEPT_CHANGES));
        self.tell(News::scaled(from, to, why)).await;
    }

    /// From Prometheus, or else from the driver.
    async fn sample(&mut self, driver: IpAddr, seen: &mut Observation) -> Result<Sample> {
        match self.context.drivers.sample_from_prometheus(&self.namespace, &self.name).await {
            Some(Ok(sample)) => {
                self.memory.unscraped_since = None;
                return Ok(sample);
            }
            Some(Err(cause)) => {
                let is_overdue =
                    self.memory.unscraped_since.get_or_insert_with(Instant::now).elapsed() > SCRAPE_PATIENCE;
                let is_down = cause.kind() == ErrorKind::Disconnected;
                seen.prometheus_down =
                    (is_down || is_overdue).then(|| format!("{cause}; the operator reads the driver instead"));
            }
            None => {}
        }
        self.context.drivers.sample(driver).await
    }

    /// It outlasts a driver that is away, but not an edit, which may change the memory limit.
    fn state_floor(&mut self, job: &Job, seen: &Observation) -> i32 {
        if let Some(driver) = seen.driver.as_ref().filter(|driver| driver.readers_for_state > 0) {
            self.memory.state_floor = Some((driver.readers_for_state as i32, driver.fingerprint.clone()));
        }
        let known = self.memory.state_floor.as_ref().filter(|(_, fingerprint)| *fingerprint == job.fingerprint);
        known.map_or(0, |(floor, _)| *floor)
    }
}
