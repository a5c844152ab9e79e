//! The limit on open files.

use std::os::fd::AsRawFd;

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// How many more descriptors the process could open when it got this one, at most. The kernel
/// always hands out the lowest free number.
pub(crate) fn spare_after(newest: &impl AsRawFd) -> u64 {
    let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(RLIM_INFINITY, |(soft, _)| soft);
    limit.saturating_sub(newest.as_raw_fd() as u64 + 1)
}
