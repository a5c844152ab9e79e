//! Reads many datagrams in one system call.
#![allow(unsafe_code)]

use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

/// Buffers for `recvmmsg`.
pub struct DatagramBatch {
    headers: Vec<libc::mmsghdr>,
    /// `headers` points into these, and these into `slots`, so neither is ever resized.
    _vectors: Vec<libc::iovec>,
    slots: Vec<u8>,
    slot_bytes: usize,
}

impl DatagramBatch {
    /// Room for `count` datagrams of up to `slot_bytes` each.
    pub fn new(count: usize, slot_bytes: usize) -> Self {
        let mut slots = vec![0u8; count * slot_bytes];
        let base = slots.as_mut_ptr();
        let vector = |slot| libc::iovec {
            iov_base: base.wrapping_add(slot * slot_bytes).cast(),
            iov_len: slot_bytes,
        };
        let mut vectors: Vec<libc::iovec> = (0..count).map(vector).collect();
        let header = |vector: &mut libc::iovec| {
            // SAFETY: `mmsghdr` holds only integers and raw pointers, for which zero is valid.
            let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
            header.msg_hdr.msg_iov = vector;
            header.msg_hdr.msg_iovlen = 1;
            header
        };
        let headers = vectors.iter_mut().map(header).collect();
        Self { headers, _vectors: vectors, slots, slot_bytes }
    }

    /// Reads as many of the waiting datagrams as fit, without blocking.
    pub fn receive(
        &mut self,
        socket: &impl AsRawFd,
    ) -> io::Result<impl ExactSizeIterator<Item = &[u8]>> {
        let (headers, count) = (self.headers.as_mut_ptr(), self.headers.len() as u32);
        // SAFETY: each of the `count` headers leads to its own slot, all of which `self` owns, and
        // `&mut self` excludes any other access until the call returns.
        let received = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers,
                count,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        };
        let received = usize::try_from(received).or_else(|_| match io::Error::last_os_error() {
            error if error.kind() == io::ErrorKind::WouldBlock => Ok(0),
            error => Err(error),
        })?;
        let filled = self.slots.chunks_exact(self.slot_bytes).zip(&self.headers[..received]);
        Ok(filled.map(|(slot, header)| &slot[..header.msg_len as usize]))
    }
}
