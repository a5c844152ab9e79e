//! The limit on open files.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;

/// How many more descriptors the process could open when it got this one, at most. The kernel
/// always hands out the lowest free number.
pub(crate) fn spare_after(newest: &impl AsRawFd) -> u64 {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: the call writes one `rlimit`, and this one outlives it.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    limit.rlim_cur.saturating_sub(newest.as_raw_fd() as u64 + 1)
}
