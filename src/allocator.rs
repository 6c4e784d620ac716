//! The allocator, and how long it keeps memory that has been freed.
//!
//! It serves librdkafka too, which frees each message on another thread than it was allocated on. That is slow in glibc.

use std::{ffi::c_long, time::Duration};

use weir_crds::{ByteSize, JobSpec, Resources, memory::DEFAULT_EXECUTOR_BYTES};
use weir_protocol::process;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The bindings do not name this option.
const PURGE_DELAY_MS: libmimalloc_sys::mi_option_t = 15;
const BRIEFLY_MS: c_long = 10;
const LONG_MS: c_long = 5_000;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const ROOMY: ByteSize = ByteSize::mebibytes(512);

/// By default freed memory is kept for a second, which saves page faults, and is more than a small container can spare.
pub fn fit(container: &Resources) {
    if is_small(container) {
        keep_little();
    }
}

/// A batch reuses what the one before has freed, if that is kept long enough. Steps with `state` gain little by that,
/// and would hold twice as much.
pub fn fit_executor(spec: &JobSpec) {
    let container = &spec.readers.resources;
    if is_small(container) || spec.has_keyed_state() {
        keep_little();
    }
    if !is_small(container) && spec.steps.iter().all(|step| step.state.is_none()) {
        let spare_bytes = container.memory_limit().unwrap_or(DEFAULT_EXECUTOR_BYTES) / 2;
        let _ = std::thread::Builder::new().name("allocator".to_owned()).spawn(move || keep_much_below(spare_bytes));
    }
}

fn is_small(container: &Resources) -> bool {
    container.memory_limit().is_some_and(|limit| limit <= ROOMY.0)
}

fn keep_little() {
    keep_for(BRIEFLY_MS);
    let _ = weir_engine::executor::ON_IDLE.set(|| give_back(false));
}

fn keep_much_below(bytes: u64) {
    loop {
        let is_over = process::own_bytes().is_none_or(|taken| taken >= bytes);
        keep_for(if is_over { BRIEFLY_MS } else { LONG_MS });
        give_back(is_over);
        std::thread::sleep(LOOK_INTERVAL);
    }
}

fn keep_for(millis: c_long) {
    #[expect(unsafe_code, reason = "mimalloc has no safe way to set an option")]
    // SAFETY: it stores one integer, which other threads may read at its old or its new value.
    unsafe {
        libmimalloc_sys::mi_option_set(PURGE_DELAY_MS, millis);
    }
}

/// A thread keeps pages of up to 4 MiB for each size of block, even after other threads have freed all that is in them.
fn give_back(is_urgent: bool) {
    #[expect(unsafe_code, reason = "mimalloc has no safe way to collect")]
    // SAFETY: it releases only pages that hold no block.
    unsafe {
        libmimalloc_sys::mi_collect(is_urgent);
    }
}
