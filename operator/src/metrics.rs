//! The operator's metrics, and whether it is ready.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::FutureExt;
use kube::{ResourceExt, api::DynamicObject, runtime::reflector::Store};
use prometheus::{
    Histogram, HistogramOpts, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result, TextEncoder,
    core::Collector,
};
use serde::Deserialize;
use weir_crds::{JobStatus, Phase};
use weir_protocol::process;

pub(crate) struct Metrics {
    jobs: Store<DynamicObject>,
    has_seen_leader: AtomicBool,
    leader: IntGauge,
    pub reconciles: IntCounterVec,
    pub reconcile_seconds: Histogram,
    writes: IntCounterVec,
}

impl Metrics {
    pub fn new(jobs: Store<DynamicObject>) -> Result<Self> {
        let counter = |name, help, label| IntCounterVec::new(Opts::new(name, help), &[label]);
        let reconciles = counter("weir_operator_reconciles_total", "Passes over a job.", "result")?;
        ["ok", "error"].iter().for_each(|result| reconciles.with_label_values(&[result]).reset());
        Ok(Self {
            jobs,
            has_seen_leader: AtomicBool::new(false),
            leader: IntGauge::new("weir_operator_leader", "1 while this operator leads.")?,
            reconciles,
            reconcile_seconds: Histogram::with_opts(HistogramOpts::new(
                "weir_operator_reconcile_seconds",
                "Time for a pass.",
            ))?,
            writes: counter("weir_operator_writes_total", "Writes to Kubernetes, but for the lease.", "kind")?,
        })
    }

    pub fn stand_by(&self) {
        if !self.has_seen_leader.swap(true, Relaxed) {
            tracing::info!("another operator leads; standing by");
        }
    }

    pub fn lead(&self) {
        self.leader.set(1);
    }

    pub fn wrote(&self, kind: &str) {
        self.writes.with_label_values(&[kind]).inc();
    }

    /// One that stands by is ready too, or a rolling update could never replace the leader.
    pub fn is_ready(&self) -> bool {
        match self.leader.get() {
            0 => self.has_seen_leader.load(Relaxed),
            _ => matches!(self.jobs.wait_until_ready().now_or_never(), Some(Ok(()))),
        }
    }

    /// Jobs' series are made anew for each scrape, so that a deleted job leaves none.
    pub fn render(&self) -> Result<String> {
        let gauge = |name, help, more: &[&str]| {
            IntGaugeVec::new(Opts::new(name, help), &[&["namespace", "streaming_job"], more].concat())
        };
        let phases = gauge("weir_job_phase", "1 for the phase that the job is in, and 0 for the others.", &["phase"])?;
        let conditions = gauge("weir_job_condition", "1 while the job's condition is true.", &["condition"])?;
        let desired = gauge("weir_job_desired_readers", "The readers that the spec or the autoscaler asks for.", &[])?;
        let generation = gauge("weir_job_generation", "Rises with each edit of the job.", &[])?;
        for job in self.jobs.state() {
            let status = JobStatus::deserialize(&job.data["status"]).unwrap_or_default();
            let namespace = &job.namespace().unwrap_or_default();
            let name = &job.name_any();
            for phase in [Phase::Pending, Phase::Running, Phase::Suspended, Phase::Failed, Phase::Completed] {
                phases.with_label_values(&[namespace, name, &format!("{phase:?}")]).set((phase == status.phase).into());
            }
            for condition in &status.conditions {
                conditions
                    .with_label_values(&[namespace, name, &condition.type_])
                    .set((condition.status == "True").into());
            }
            generation.with_label_values(&[namespace, name]).set(job.metadata.generation.unwrap_or(0));
            desired.with_label_values(&[namespace, name]).set(status.desired_readers.into());
        }
        let memory = IntGauge::new("weir_operator_memory_bytes", "Memory that the operator has written to.")?;
        memory.set(process::own_bytes().unwrap_or_default() as i64);
        let all: [Box<dyn Collector>; 9] = [
            Box::new(generation),
            Box::new(phases),
            Box::new(conditions),
            Box::new(desired),
            Box::new(memory),
            Box::new(self.leader.clone()),
            Box::new(self.reconciles.clone()),
            Box::new(self.reconcile_seconds.clone()),
            Box::new(self.writes.clone()),
        ];
        let registry = Registry::new();
        all.into_iter().try_for_each(|collector| registry.register(collector))?;
        TextEncoder::new().encode_to_string(&registry.gather())
    }
}
