//! Takes a memory limit from the cgroup, where the manifest has none: a LimitRange or `docker run -m` sets one unseen.

use weir_crds::{
    JobSpec, Resources, Scalar,
    memory::{DEFAULT_EXECUTOR_BYTES, DEFAULT_RECEIVER_BYTES},
};

/// `share` of the cgroup is an executor's.
pub fn adopt_for_executor(spec: &mut JobSpec, share: f64) {
    adopt("executor", &mut spec.readers.resources, DEFAULT_EXECUTOR_BYTES, share);
}

/// `share` of the cgroup is a receiver's.
pub fn adopt_for_receiver(spec: &mut JobSpec, share: f64) {
    adopt("receiver", &mut spec.readers.receiver_resources, DEFAULT_RECEIVER_BYTES, share);
}

/// A limit above the default changes nothing, since it may be a whole machine's.
fn adopt(name: &str, container: &mut Resources, default: u64, share: f64) {
    let limit = weir_protocol::process::memory_limit().map(|bytes| (bytes as f64 * share) as u64);
    if container.memory_limit().is_none()
        && let Some(limit) = limit.filter(|limit| *limit < default)
    {
        tracing::info!(
            "the manifest sets no memory limit for the {name}, so its budgets follow the {} MiB that the cgroup leaves",
            limit >> 20
        );
        container.limits.insert("memory".to_owned(), Scalar(limit.to_string()));
    }
}
