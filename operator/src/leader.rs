//! Leader election on a Lease. Every write names the version that it read, and no clock is compared with another's.
//!
//! kube-lease-manager does not serve: its leader goes on leading while it cannot renew, and its writes name no version.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{Api, Client, api::PostParams};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use weir_protocol::{Error, Result, Troubles, unavailable};

/// A candidate takes a lease that it has seen unchanged for this long.
const LEASE: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops, well before then.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(4);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) struct Election {
    leases: Api<Lease>,
    name: String,
    identity: String,
    /// What the lease last said, and since when.
    seen: (LeaseSpec, Instant),
    /// When the last write that succeeded was begun.
    renewed: Instant,
}

impl Election {
    pub fn new(client: Client, name: &str, identity: &str) -> Self {
        let leases = Api::default_namespaced(client);
        let now = Instant::now();
        Self {
            leases,
            name: name.to_owned(),
            identity: identity.to_owned(),
            seen: (LeaseSpec::default(), now),
            renewed: now,
        }
    }

    /// Calls `standing_by` whenever it finds that another leads.
    pub async fn win(&mut self, standing_by: impl Fn()) {
        let mut trouble = Troubles::default().about(format!("the Lease {}", self.name));
        loop {
            match self.attempt().await {
                Ok(true) => return,
                Ok(false) => standing_by(),
                Err(cause) => trouble.raise(cause),
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Returns once the lease is lost, or may be.
    pub async fn hold(&mut self) {
        let mut pause = RENEW_INTERVAL;
        loop {
            let deadline = self.renewed + RENEW_DEADLINE;
            let renewal = async {
                sleep(pause).await;
                self.attempt().await
            };
            pause = match timeout_at(deadline, renewal).await {
                Ok(Ok(true)) => RENEW_INTERVAL,
                Ok(Ok(false)) | Err(_) => return,
                Ok(Err(cause)) => {
                    tracing::warn!("cannot renew the lease: {cause}");
                    RETRY_INTERVAL
                }
            };
        }
    }

    /// Spares the next leader the wait.
    pub async fn resign(&self) {
        let resignation = async {
            let mut lease = self.leases.get(&self.name).await?;
            if lease.spec.get_or_insert_default().holder_identity.take_if(|holder| *holder == self.identity).is_some() {
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        let _ = timeout(CALL_TIMEOUT, resignation).await;
    }

    /// Returns whether this process now holds the lease.
    async fn attempt(&mut self) -> Result<bool> {
        let answer =
            timeout(CALL_TIMEOUT, self.claim()).await.map_err(|_| unavailable!("the API server does not answer"))?;
        answer.map_err(Error::unavailable)
    }

    async fn claim(&mut self) -> kube::Result<bool> {
        let began = Instant::now();
        let mut lease = self.leases.get_opt(&self.name).await?.unwrap_or_default();
        let found = lease.spec.take().unwrap_or_default();
        if found != self.seen.0 {
            self.seen = (found.clone(), Instant::now());
        }
        let Some(next) = claimed(found, &self.identity, self.seen.1.elapsed(), Timestamp::now()) else {
            return Ok(false);
        };
        lease.metadata.name = Some(self.name.clone());
        lease.spec = Some(next);
        match lease.metadata.resource_version {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await?,
            None => self.leases.create(&PostParams::default(), &lease).await?,
        };
        self.renewed = began;
        Ok(true)
    }
}

/// The lease as `identity` would write it, unless it is another's.
fn claimed(mut lease: LeaseSpec, identity: &str, unchanged_for: Duration, now: Timestamp) -> Option<LeaseSpec> {
    match lease.holder_identity.replace(identity.to_owned()).filter(|holder| !holder.is_empty()) {
        Some(holder) if holder == identity => {}
        Some(_) if unchanged_for < LEASE => return None,
        _ => {
            lease.acquire_time = Some(MicroTime(now));
            lease.lease_transitions = Some(lease.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
    }
    Some(LeaseSpec { renew_time: Some(MicroTime(now)), lease_duration_seconds: Some(LEASE.as_secs() as i32), ..lease })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_changes_hands_only_when_it_is_free_or_has_stood_still() {
        let now = Timestamp::UNIX_EPOCH;
        let a_day_on = Timestamp::from_second(86_400).unwrap();
        let first = claimed(LeaseSpec::default(), "a", Duration::ZERO, now).unwrap();
        assert_eq!(claimed(first.clone(), "a", Duration::ZERO, now), Some(first.clone()));
        assert_eq!(claimed(first.clone(), "b", RENEW_DEADLINE + CALL_TIMEOUT, a_day_on), None);
        let second = claimed(first, "b", LEASE, now).unwrap();
        assert_eq!((second.holder_identity.as_deref(), second.lease_transitions), (Some("b"), Some(1)));
    }
}
