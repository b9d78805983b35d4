//! Tunes the allocator. Only glibc's needs it.

/// By default glibc maps and unmaps each large buffer, and page faults then cost more than the
/// copying.
pub fn reuse_large_buffers() {
    #[cfg(target_env = "gnu")]
    for (parameter, value) in [
        (libc::M_MMAP_THRESHOLD, 16 << 20),
        (libc::M_TRIM_THRESHOLD, 32 << 20),
        (libc::M_ARENA_MAX, 1),
    ] {
        // SAFETY: mallopt takes two integers, and only tunes the allocator.
        unsafe { libc::mallopt(parameter, value) };
    }
}

/// Returns freed memory to the system, wherever in the heap it lies.
pub fn release_unused() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes an integer, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
