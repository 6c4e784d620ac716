//! The allocator, and how long it keeps memory that has been freed.
//!
//! It serves librdkafka too, which frees each message on another thread than it was allocated on. That is slow in glibc.

use weir_crds::{ByteSize, JobSpec, Resources};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The bindings do not name this option.
const PURGE_DELAY_MS: libmimalloc_sys::mi_option_t = 15;
const ROOMY: ByteSize = ByteSize::mebibytes(512);

/// By default freed memory is kept for a second, which saves page faults, and is more than a small container can spare.
pub fn fit(container: &Resources) {
    if container.memory_limit().is_some_and(|limit| limit <= ROOMY.0) {
        keep_little();
    }
}

/// Keyed state frees large buffers of ever other sizes, and a second's worth of those is twice what it holds.
pub fn fit_executor(spec: &JobSpec) {
    if spec.has_keyed_state() { keep_little() } else { fit(&spec.readers.resources) }
}

fn keep_little() {
    #[expect(unsafe_code, reason = "mimalloc has no safe way to set an option")]
    // SAFETY: it stores one integer, which other threads may read at its old or its new value.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY_MS, 10);
    }
    let _ = weir_engine::executor::ON_IDLE.set(give_back);
}

/// A thread keeps pages of up to 4 MiB for each size of block, even after other threads have freed all that is in them.
fn give_back() {
    #[expect(unsafe_code, reason = "mimalloc has no safe way to collect")]
    // SAFETY: it releases only pages that hold no block.
    unsafe {
        libmimalloc_sys::mi_collect(false);
    }
}
