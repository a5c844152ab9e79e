//! Receives many datagrams in one system call.
#![allow(unsafe_code)]

use std::net::{SocketAddr, SocketAddrV6};
use std::os::fd::AsRawFd;
use std::time::SystemTime;
use std::{io, mem, ptr};

const CACHE_LINE_BYTES: usize = 64;
/// More than UDP can carry, so that nothing is ever truncated.
const BUFFER_BYTES: usize = 1 << 16;
/// Buffers a power of two apart would all start in the same cache sets. This offsets each by an odd
/// number of lines, which is also about one Ethernet frame, so that a batch tiles the cache.
const STRIDE_BYTES: usize = BUFFER_BYTES + 23 * CACHE_LINE_BYTES;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Datagram<'a> {
    pub bytes: &'a [u8],
    pub source: SocketAddr,
    /// The socket's running count of drops when this was queued; `None` until the first drop.
    pub kernel_drops: Option<u32>,
    /// When the kernel received it, in nanoseconds since 1970.
    pub received_ns: u64,
}

/// Room for a batch of datagrams of any size. Only the pages that they land on become resident.
pub(crate) struct DatagramBatch {
    // These point into each other, so none is ever resized.
    headers: Vec<libc::mmsghdr>,
    slots: Vec<Slot>,
    buffers: Vec<u8>,
    /// Where in `buffers` the first one starts, on a cache line.
    buffers_start: usize,
    received: usize,
}

/// What one header points to.
struct Slot {
    buffer: libc::iovec,
    source: Source,
    control: Control,
}

#[repr(C)]
union Source {
    v4: libc::sockaddr_in,
    v6: libc::sockaddr_in6,
}

/// The control messages that the socket is asked for, in the order in which the kernel writes them.
#[repr(C)]
union Control {
    timed: TimedMessages,
    untimed: ControlMessage<u32>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct TimedMessages {
    /// `SO_TIMESTAMPNS`.
    time: ControlMessage<libc::timespec>,
    /// `SO_RXQ_OVFL`, once there has been a drop.
    drops: ControlMessage<u32>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ControlMessage<T> {
    header: libc::cmsghdr,
    value: T,
}

// SAFETY: the raw pointers lead only to heap memory that the batch owns, and that moves with it.
unsafe impl Send for DatagramBatch {}

impl DatagramBatch {
    /// Makes room for `capacity` datagrams, which must be at least one.
    pub(crate) fn new(capacity: usize) -> Self {
        assert!(capacity > 0, "a batch needs room for a datagram");
        let mut buffers = vec![0_u8; capacity * STRIDE_BYTES];
        let buffers_start = buffers.as_ptr().addr().wrapping_neg() % CACHE_LINE_BYTES;
        // SAFETY: a slot holds only integers and raw pointers, for which zero is valid.
        let mut slots: Vec<Slot> = (0..capacity).map(|_| unsafe { mem::zeroed() }).collect();

        let first_buffer = buffers.as_mut_ptr().wrapping_add(buffers_start);
        let headers = slots.iter_mut().enumerate().map(|(index, slot)| {
            slot.buffer.iov_base = first_buffer.wrapping_add(index * STRIDE_BYTES).cast();
            slot.buffer.iov_len = BUFFER_BYTES;
            // SAFETY: as for a slot. Some C libraries add private padding, so there is no literal.
            let mut header: libc::mmsghdr = unsafe { mem::zeroed() };
            header.msg_hdr.msg_iov = &raw mut slot.buffer;
            header.msg_hdr.msg_iovlen = 1;
            header.msg_hdr.msg_name = (&raw mut slot.source).cast();
            header.msg_hdr.msg_control = (&raw mut slot.control).cast();
            reset_lengths(&mut header);
            header
        });
        Self { headers: headers.collect(), slots, buffers, buffers_start, received: 0 }
    }

    /// Replaces the batch with up to `limit` waiting datagrams, and returns how many it holds.
    pub(crate) fn receive(
        &mut self,
        limit: usize,
        socket: &mio::net::UdpSocket,
    ) -> io::Result<usize> {
        self.receive_with(limit, 0, socket)
    }

    /// When the kernel received the datagram that is next, if there is one. It stays in the socket.
    pub(crate) fn peek_time(&mut self, socket: &mio::net::UdpSocket) -> Option<u64> {
        // An error is one that the socket had pending, and reading has cleared it.
        let mut peek = || self.receive_with(1, libc::MSG_PEEK, socket);
        peek().or_else(|_| peek()).ok()?;
        self.iter().next().map(|datagram| datagram.received_ns)
    }

    #[inline]
    fn receive_with(
        &mut self,
        limit: usize,
        flags: libc::c_int,
        socket: &mio::net::UdpSocket,
    ) -> io::Result<usize> {
        let used = mem::take(&mut self.received);
        self.headers[..used].iter_mut().for_each(reset_lengths);
        loop {
            // SAFETY: each header points to a slot and a buffer that `self` owns, and gives their
            // true sizes. `&mut self` means that no earlier datagram is still borrowed.
            let count = unsafe {
                libc::recvmmsg(
                    socket.as_raw_fd(),
                    self.headers.as_mut_ptr(),
                    self.headers.len().min(limit) as _,
                    (libc::MSG_DONTWAIT | flags) as _,
                    ptr::null_mut(),
                )
            };
            if let Ok(count) = usize::try_from(count) {
                self.received = count;
                return Ok(count);
            }
            let error = io::Error::last_os_error();
            match error.kind() {
                io::ErrorKind::WouldBlock => return Ok(0),
                io::ErrorKind::Interrupted => {}
                _ => return Err(error),
            }
        }
    }

    /// The datagrams of the last `receive`, in the order that they arrived.
    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = Datagram<'_>> {
        let buffers = self.buffers[self.buffers_start..].chunks(STRIDE_BYTES);
        let filled = self.headers[..self.received].iter().zip(&self.slots).zip(buffers);
        let mut fallback_ns = None;
        filled.map(move |((header, slot), buffer)| {
            let (received_ns, kernel_drops) = slot.control.read(header.msg_hdr.msg_controllen as _);
            Datagram {
                bytes: &buffer[..header.msg_len as usize],
                source: slot.source.address(),
                kernel_drops,
                received_ns: received_ns
                    .unwrap_or_else(|| *fallback_ns.get_or_insert_with(wall_clock_ns)),
            }
        })
    }
}

/// Now, by the clock that the kernel stamps datagrams with.
pub(crate) fn wall_clock_ns() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

/// The kernel overwrites these with what it used, which would leave no room for more next time.
fn reset_lengths(header: &mut libc::mmsghdr) {
    header.msg_hdr.msg_namelen = size_of::<Source>() as _;
    header.msg_hdr.msg_controllen = size_of::<Control>() as _;
}

impl Source {
    #[inline]
    fn address(&self) -> SocketAddr {
        // SAFETY: every byte is initialized, and both variants are valid for any bytes.
        let (v4, v6) = unsafe { (&self.v4, &self.v6) };
        if i32::from(v4.sin_family) == libc::AF_INET {
            (v4.sin_addr.s_addr.to_ne_bytes(), u16::from_be(v4.sin_port)).into()
        } else {
            let (ip, port) = (v6.sin6_addr.s6_addr.into(), u16::from_be(v6.sin6_port));
            SocketAddrV6::new(ip, port, 0, v6.sin6_scope_id).into()
        }
    }
}

impl Control {
    /// The receive time and the count of drops, as far as the first `bytes` hold them.
    #[inline]
    fn read(&self, bytes: usize) -> (Option<u64>, Option<u32>) {
        // SAFETY: every byte is initialized, and both variants are valid for any bytes.
        let (timed, untimed) = unsafe { (&self.timed, &self.untimed) };
        match timed.time.value_if(libc::SCM_TIMESTAMPNS, bytes) {
            Some(time) => {
                let rest = bytes.saturating_sub(size_of_val(&timed.time));
                let time_ns = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
                (Some(time_ns), timed.drops.value_if(libc::SO_RXQ_OVFL, rest))
            }
            None => (None, untimed.value_if(libc::SO_RXQ_OVFL, bytes)),
        }
    }
}

impl<T: Copy> ControlMessage<T> {
    /// With no `bytes` written, what is here is left from an earlier datagram.
    #[inline]
    fn value_if(&self, kind: libc::c_int, bytes: usize) -> Option<T> {
        let found = (self.header.cmsg_level, self.header.cmsg_type);
        (bytes > 0 && found == (libc::SOL_SOCKET, kind)).then_some(self.value)
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, UdpSocket};
    use std::time::{Duration, Instant};

    use super::*;
    use crate::sys::udp::{Endpoint, connect, join, kernel_drops};

    fn pair(buffer_bytes: usize) -> (UdpSocket, mio::net::UdpSocket) {
        let any_port = Endpoint::new((Ipv4Addr::LOCALHOST, 0).into());
        let receiver = join(&Endpoint { buffer_bytes: Some(buffer_bytes), ..any_port }).unwrap();
        let sender = connect(&Endpoint::new(receiver.socket.local_addr().unwrap()), 0).unwrap();
        (sender, receiver.socket)
    }

    fn poll_until(mut is_done: impl FnMut() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(10);
        while !is_done() {
            assert!(Instant::now() < deadline, "timed out");
            std::thread::yield_now();
        }
    }

    #[test]
    fn datagrams_of_every_size_arrive_whole_and_in_order() {
        let (sender, receiver) = pair(200_000);
        let mut batch = std::thread::spawn(|| DatagramBatch::new(2)).join().unwrap();
        assert_eq!(batch.receive(usize::MAX, &receiver).unwrap(), 0);

        let before_ns = wall_clock_ns();
        let sent = [vec![1; 17_160], vec![2; 65_507], vec![], vec![3], vec![4; 1_472]];
        for bytes in &sent {
            sender.send(bytes).unwrap();
        }
        let mut received = Vec::new();
        poll_until(|| {
            assert_eq!(batch.receive(usize::MAX, &receiver).unwrap(), batch.iter().count());
            for datagram in batch.iter() {
                assert_eq!(datagram.source, sender.local_addr().unwrap());
                assert_eq!(datagram.kernel_drops, None);
                assert!((before_ns..=wall_clock_ns()).contains(&datagram.received_ns));
                received.push(datagram.bytes.to_vec());
            }
            received.len() == sent.len()
        });
        assert!(received == sent);
        assert_eq!((batch.receive(usize::MAX, &receiver).unwrap(), batch.iter().count()), (0, 0));
    }

    #[test]
    fn received_and_dropped_add_up_to_sent() {
        let (sender, receiver) = pair(4_096);
        let mut batch = DatagramBatch::new(4);
        for _ in 0..100 {
            sender.send(&[0; 500]).unwrap();
        }
        let mut received = 0;
        poll_until(|| {
            received += batch.receive(usize::MAX, &receiver).unwrap() as u32;
            received + kernel_drops(&receiver).unwrap() == 100
        });
        assert!(received < 100);

        // This one reuses a header that came back without a control message.
        sender.send(b"after").unwrap();
        poll_until(|| batch.receive(usize::MAX, &receiver).unwrap() == 1);
        assert_eq!(batch.iter().next().unwrap().kernel_drops, Some(100 - received));
    }
}
