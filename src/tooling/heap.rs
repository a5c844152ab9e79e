//! The allocator's settings.
#![allow(unsafe_code)]

/// Keeps glibc from holding more than a few MiB at the end of each thread's heap, which even a trim
/// leaves. By itself it raises that to 64 MiB. This is for a whole process, so the library leaves it
/// to the binary, and it yields to the environment.
pub fn limit_slack() {
    #[cfg(target_env = "gnu")]
    for (parameter, variable) in [
        (libc::M_TRIM_THRESHOLD, "MALLOC_TRIM_THRESHOLD_"),
        // Setting either stops both from adapting, and large messages should not each be mapped.
        (libc::M_MMAP_THRESHOLD, "MALLOC_MMAP_THRESHOLD_"),
    ] {
        if std::env::var_os(variable).is_none() {
            // SAFETY: it takes the allocator's own lock, and any value is valid.
            unsafe { libc::mallopt(parameter, 4 << 20) };
        }
    }
}
