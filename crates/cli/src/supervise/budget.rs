//! The descriptor budget: how many jobs, tasks or rows fit under the limit on open files.

use crate::os::descriptors;

/// Descriptors reserved for the runtime, store connections, the dashboard and notifications.
const RESERVED_COUNT: u64 = 64;

/// Peak usage: the guardian's socket and pidfd, an input file, two pipes, and locks or a connection.
const COUNT_PER_WORKER: u64 = 10;

fn count_reserved() -> u64 {
    RESERVED_COUNT + descriptors::list_inherited().len() as u64
}

/// Raises the soft limit on open files, and returns how many workers fit under it: at least one.
pub fn get_worker_capacity() -> usize {
    descriptors::raise_soft_limit();
    let available_count = descriptors::get_soft_limit().saturating_sub(count_reserved());
    usize::try_from(available_count / COUNT_PER_WORKER).unwrap_or(usize::MAX).max(1)
}

/// Returns `worker_count`, or with a warning the smaller number that has enough descriptors.
pub fn cap_worker_count(worker_count: usize) -> usize {
    let capacity = get_worker_capacity();
    if worker_count <= capacity {
        return worker_count;
    }
    let limit = descriptors::get_soft_limit();
    let required_limit = (worker_count as u64).saturating_mul(COUNT_PER_WORKER);
    tracing::warn!(
        "using {capacity} of {worker_count} workers, as the hard limit on open files is {limit}; all need a limit of {}",
        required_limit.saturating_add(count_reserved())
    );
    capacity
}
