//! Takes a memory limit from the cgroup, where the manifest has none: a LimitRange or `docker run -m` sets one unseen.

use weir_crds::{Resources, Scalar};

/// `share` of the cgroup is the container's. A limit above the default changes nothing, since it may be a whole machine's.
pub fn adopt(container: &mut Resources, default: u64, share: f64) {
    let limit = weir_protocol::process::memory_limit().map(|bytes| (bytes as f64 * share) as u64);
    if container.memory_limit().is_none()
        && let Some(limit) = limit.filter(|limit| *limit < default)
    {
        tracing::info!(
            "the manifest sets no memory limit, so budgets follow the {} MiB that the cgroup leaves",
            limit >> 20
        );
        container.limits.insert("memory".to_owned(), Scalar(limit.to_string()));
    }
}
