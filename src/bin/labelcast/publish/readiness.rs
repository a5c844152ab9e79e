//! Waits for input with poll(2). Unlike epoll, and so mio, it accepts regular files.

use std::io;
use std::os::fd::BorrowedFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Blocks until a read would not, on at least one of the descriptors, and says on which.
pub fn await_readable<const N: usize>(descriptors: [BorrowedFd<'_>; N]) -> io::Result<[bool; N]> {
    let mut entries = descriptors.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    loop {
        match poll(&mut entries, PollTimeout::NONE) {
            Ok(_) => return Ok(entries.map(|entry| entry.any() != Some(false))),
            Err(Errno::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
