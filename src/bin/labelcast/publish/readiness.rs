//! Waits for input with poll(2). Unlike epoll, and so mio, it accepts regular files.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::RawFd;

/// Blocks until a read would not, on at least one of the descriptors, and says on which.
pub fn await_readable<const N: usize>(descriptors: [RawFd; N]) -> io::Result<[bool; N]> {
    const NO_TIMEOUT: libc::c_int = -1;

    let mut entries = descriptors.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    // SAFETY: the kernel touches only the `N` entries, which outlive the call.
    while unsafe { libc::poll(entries.as_mut_ptr(), N as libc::nfds_t, NO_TIMEOUT) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(entries.map(|entry| entry.revents != 0))
}
