//! Passes descriptors over a Unix socket.
#![allow(unsafe_code)]

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

const DESCRIPTORS_MAX: usize = 16;

/// The socket must have room for `line`.
pub(crate) fn send_with_descriptors(
    socket: &impl AsRawFd,
    line: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let numbers: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (line, rights) = ([IoSlice::new(line)], [ControlMessage::ScmRights(&numbers)]);
    Ok(sendmsg::<()>(socket.as_raw_fd(), &line, &rights, MsgFlags::MSG_NOSIGNAL, None).map(drop)?)
}

/// Reads once, and returns how many bytes came, and what came with them.
pub(crate) fn receive_with_descriptors(
    socket: &impl AsRawFd,
    space: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut control = nix::cmsg_space!([RawFd; DESCRIPTORS_MAX]);
    let (mut space, flags) = ([IoSliceMut::new(space)], MsgFlags::MSG_CMSG_CLOEXEC);
    let message = recvmsg::<()>(socket.as_raw_fd(), &mut space, Some(&mut control), flags)?;
    let mut descriptors = Vec::new();
    // The kernel cuts the list short where it finds no free number.
    for control in message.cmsgs().map_err(|_| io::Error::from_raw_os_error(libc::EMFILE))? {
        if let ControlMessageOwned::ScmRights(numbers) = control {
            // SAFETY: the kernel has just opened each for this call, and nothing else owns it.
            descriptors.extend(numbers.into_iter().map(|it| unsafe { OwnedFd::from_raw_fd(it) }));
        }
    }
    Ok((message.bytes, descriptors))
}
