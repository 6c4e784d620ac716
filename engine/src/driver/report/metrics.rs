//! The driver's Prometheus metrics.

use std::collections::HashMap;

use prometheus::{
    CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, IntCounterVec, Opts, Registry, Result, TextEncoder,
    core::Collector, exponential_buckets,
};
use weir_crds::Job;

pub(super) struct Metrics {
    registry: Registry,
    pub scheduling_delay: Gauge,
    pub processing: Histogram,
    pub busy: prometheus::Counter,
    pub time: Gauge,
    pub readers: Gauge,
    pub buffered: Gauge,
    pub last_commit: Gauge,
    pub last_batch: Gauge,
    pub source_records: IntCounterVec,
    pub source_unmatched: IntCounterVec,
    pub unknown_deletes: IntCounterVec,
    pub source_lost: IntCounterVec,
    pub source_throttled: CounterVec,
    pub source_limit: GaugeVec,
    pub source_backlog: GaugeVec,
    pub source_lag: GaugeVec,
    pub source_partitions: GaugeVec,
    pub step_records: IntCounterVec,
    pub sink_records: IntCounterVec,
    pub rejected: IntCounterVec,
    pub state_keys: GaugeVec,
    pub state_bytes: GaugeVec,
    pub state_stored: GaugeVec,
    pub state_compacted: IntCounterVec,
    pub state_fetched: prometheus::Counter,
    pub store_wait: prometheus::Counter,
    pub state_readers: Gauge,
    pub client: GaugeVec,
    pub watermark: GaugeVec,
    pub watermark_holder: GaugeVec,
    pub memory: GaugeVec,
    pub cpu: CounterVec,
}

impl Metrics {
    pub fn new(job: &Job) -> Result<Self> {
        let labels = [("namespace", &job.namespace), ("streaming_job", &job.name)];
        let labels: HashMap<String, String> = labels.map(|(label, value)| (label.to_owned(), value.clone())).into();
        let registry = Registry::new_custom(Some("weir".to_owned()), None)?;
        let options = |name: &str, help: &str| Opts::new(name, help).const_labels(labels.clone());
        let gauge = |name, help| registered(&registry, Gauge::with_opts(options(name, help))?);
        let source_gauge = |name, help| registered(&registry, GaugeVec::new(options(name, help), &["source"])?);
        let step_gauge = |name, help| registered(&registry, GaugeVec::new(options(name, help), &["step"])?);
        let counter = |name, help, labels| registered(&registry, IntCounterVec::new(options(name, help), labels)?);
        let processing =
            HistogramOpts::from(options("batch_processing_seconds", "Time from a batch's start to its end."));
        let throttled = options("source_throttled_seconds_total", "Time in which the rate limit held records back.");
        let plain_counter = |name, help| registered(&registry, prometheus::Counter::with_opts(options(name, help))?);
        gauge("batch_interval_seconds", "The length of a batch.")?.set(job.spec.batch_interval.0.as_secs_f64());
        let container_gauge = |name, help| registered(&registry, GaugeVec::new(options(name, help), &["process"])?);
        let limits = container_gauge("memory_limit_bytes", "A container's memory limit.")?;
        let readers = &job.spec.readers;
        for (container, resources) in [
            ("driver", &job.spec.driver.resources),
            ("executor", &readers.resources),
            ("receiver", &readers.receiver_resources),
        ] {
            set_or_remove(&limits, container, resources.memory_limit().map(|bytes| bytes as f64));
        }
        let holder = options("watermark_holder", "1 for the partition that is furthest behind in a step's event time.");
        let client = options("kafka_client", "1 for each Kafka client that a source or a sink is using on any reader.");
        let cpu = options("cpu_seconds_total", "CPU time of all such processes.");
        Ok(Self {
            cpu: registered(&registry, CounterVec::new(cpu, &["process"])?)?,
            client: registered(&registry, GaugeVec::new(client, &["origin", "client"])?)?,
            state_readers: gauge(
                "state_min_readers",
                "The fewest readers that hold the keyed state with room to grow.",
            )?,
            watermark: step_gauge(
                "watermark_timestamp_seconds",
                "The event time up to which a step has run, as Unix time.",
            )?,
            watermark_holder: registered(&registry, GaugeVec::new(holder, &["step", "source", "partition"])?)?,
            memory: container_gauge("memory_bytes", "Memory that the largest such process has written to.")?,
            scheduling_delay: gauge("scheduling_delay_seconds", "Time from a batch's tick to its start.")?,
            processing: registered(
                &registry,
                Histogram::with_opts(processing.buckets(exponential_buckets(0.005, 2.0, 16)?))?,
            )?,
            busy: plain_counter("busy_seconds_total", "Time in which a batch was running.")?,
            time: gauge("driver_time_seconds", "The driver's clock at the scrape, as Unix time.")?,
            readers: gauge("readers", "Readers that take part in batches.")?,
            buffered: gauge("buffered_bytes", "Uncommitted input on the readers' volumes.")?,
            last_commit: gauge("last_commit_timestamp_seconds", "When progress was last committed, as Unix time.")?,
            last_batch: gauge("last_batch_timestamp_seconds", "When a batch last finished, as Unix time.")?,
            source_records: counter("source_records_total", "Records in finished batches.", &["source"])?,
            source_unmatched: counter(
                "source_unmatched_records_total",
                "Records that had none of the schema's columns.",
                &["source"],
            )?,
            unknown_deletes: counter("source_unknown_deletes_total", "Deletes of keys that had no row.", &["source"])?,
            source_lost: counter(
                "source_lost_records_total",
                "Records that were gone from the source before they were read.",
                &["source"],
            )?,
            source_throttled: registered(&registry, CounterVec::new(throttled, &["source"])?)?,
            source_limit: source_gauge(
                "source_rate_limit",
                "Records a second that the source may take, over all readers.",
            )?,
            source_backlog: source_gauge("source_backlog_records", "Records that wait to be processed.")?,
            source_lag: source_gauge(
                "source_lag_seconds",
                "How long the oldest waiting record has been seen to wait.",
            )?,
            source_partitions: source_gauge("source_partitions", "The most readers that the source can feed.")?,
            step_records: counter("step_records_total", "Rows that a step has given.", &["step"])?,
            sink_records: counter("sink_records_total", "Rows written.", &["sink"])?,
            rejected: counter("rejected_records_total", "Records that were skipped.", &["origin", "reason"])?,
            state_keys: step_gauge("state_keys", "Keys in a step's state, or rows that its window has stored.")?,
            state_bytes: step_gauge("state_bytes", "The size of a step's keys and values, or of its window's rows.")?,
            state_stored: step_gauge("state_stored_bytes", "What a step's files take in the checkpoint.")?,
            state_compacted: counter(
                "state_compacted_bytes_total",
                "Keyed state that compaction has merged.",
                &["step"],
            )?,
            state_fetched: plain_counter(
                "state_fetched_bytes_total",
                "Keyed state that readers have read from the checkpoint.",
            )?,
            store_wait: plain_counter(
                "store_wait_seconds_total",
                "Time in which a batch waited for the checkpoint's store.",
            )?,
            registry,
        })
    }

    pub fn render(&self) -> String {
        TextEncoder::new().encode_to_string(&self.registry.gather()).unwrap_or_default()
    }
}

fn registered<T: Collector + Clone + 'static>(registry: &Registry, metric: T) -> Result<T> {
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

/// A figure that is not known has no series, since 0 would mean something else.
pub(super) fn set_or_remove(gauge: &GaugeVec, label: &str, value: Option<f64>) {
    match value {
        Some(value) => gauge.with_label_values(&[label]).set(value),
        None => drop(gauge.remove_label_values(&[label])),
    }
}
