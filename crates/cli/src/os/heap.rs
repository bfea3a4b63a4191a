//! Allocator tuning, against heap growth and page faults (a third of a short run's CPU time).

use std::time::Duration;

const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// The approximate number of bytes that a run allocates.
const EXPECTED_HEAP_BYTES: usize = 640 << 10;

/// Avoids per-thread arenas, which each grow to the peak usage. Call it while single-threaded.
pub fn use_single_arena() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a limit of the allocator, which no other thread is using.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Stops the allocator from returning small amounts of memory. Call it while single-threaded.
pub fn raise_trim_thresholds() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set limits of the allocator, which no other thread is using.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 * EXPECTED_HEAP_BYTES as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 * EXPECTED_HEAP_BYTES as i32);
    }
}

/// Releases free pages, which the allocator otherwise retains below the highest page in use.
pub async fn trim_periodically() {
    loop {
        tokio::time::sleep(TRIM_INTERVAL).await;
        #[cfg(target_env = "gnu")]
        // SAFETY: it touches only free memory, under the allocator's own lock.
        unsafe {
            libc::malloc_trim(0);
        }
    }
}

/// Prefaults the heap's next pages in one system call. Call it while waiting for I/O.
pub fn prefault_pages() {
    let mut buffer = Vec::<u8>::with_capacity(EXPECTED_HEAP_BYTES);
    let offset = buffer.as_mut_ptr().align_offset(rustix::param::page_size());
    let (start, length) = (buffer.as_mut_ptr().wrapping_add(offset), EXPECTED_HEAP_BYTES - offset);
    drop(buffer);
    // SAFETY: this advice changes no byte, so other threads may have the range by now. A kernel that
    // does not know it, or a range that is gone, gives an error and nothing else.
    unsafe { libc::madvise(start.cast(), length, libc::MADV_POPULATE_WRITE) };
}
