//! Writing to a TCP socket.

use std::io::{self, IoSlice, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::TcpStream;
use socket2::SockRef;

/// What the kernel may hold for a peer that is not reading: more than a turn queues. Unlimited, a
/// stalled client pins megabytes of the memory that all sockets share, and its buffer grows while
/// it is stalled, so that fifty of them can cost the others tens of milliseconds of copying.
pub(crate) const UNSENT_BYTES_MAX: usize = 1 << 20;
/// What a [small](keep_small) socket pins when its peer stalls. The kernel fills a whole segment
/// before it looks at the limit.
pub(crate) const SMALL_SOCKET_BYTES: usize = 64 << 10;

/// Sets up the socket of a client or a link.
pub(crate) fn prepare(stream: &TcpStream) -> io::Result<()> {
    // Batching is ours to do.
    stream.set_nodelay(true)?;
    set_unsent_limit(stream, UNSENT_BYTES_MAX as u32)
}

/// Keeps a socket's buffers from growing, since they count against a cgroup's memory limit.
/// Its backlog waits in the ring instead.
pub(crate) fn keep_small(stream: &TcpStream) -> io::Result<()> {
    hold_little(stream)?;
    SockRef::from(stream).set_recv_buffer_size(SMALL_SOCKET_BYTES)
}

/// Lets a socket hold only a few unsent bytes, and returns the limit that it had.
pub(crate) fn hold_little(stream: &TcpStream) -> io::Result<u32> {
    let before = SockRef::from(stream).tcp_notsent_lowat()?;
    set_unsent_limit(stream, SMALL_SOCKET_BYTES as u32 / 4).map(|()| before)
}

pub(crate) fn set_unsent_limit(stream: &TcpStream, bytes: u32) -> io::Result<()> {
    SockRef::from(stream).set_tcp_notsent_lowat(bytes)
}

/// Writes with `send` and `sendmsg`, which skip the file layer that `writev` goes through, and
/// raise no SIGPIPE in a program that embeds the engine.
pub(crate) struct QuietWriter<'a>(SockRef<'a>);

impl<'a> QuietWriter<'a> {
    pub(crate) fn new(stream: &'a TcpStream) -> Self {
        Self(stream.into())
    }
}

impl Write for QuietWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send_with_flags(bytes, libc::MSG_NOSIGNAL)
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.send_vectored_with_flags(slices, libc::MSG_NOSIGNAL)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes that were written, and that the peer has yet to acknowledge. A failed socket has none.
#[allow(unsafe_code)]
pub(crate) fn unacknowledged_bytes(stream: &TcpStream) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: TIOCOUTQ writes one `int`, and this one outlives the call.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut bytes) };
    // A reset empties the queue without lowering the count.
    if bytes > 0 && stream.peer_addr().is_ok() { bytes as usize } else { 0 }
}

/// The bytes that have arrived, and have yet to be read. A failed socket has none.
#[allow(unsafe_code)]
pub(crate) fn unread_bytes(stream: &TcpStream) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: FIONREAD writes one `int`, and this one outlives the call.
    unsafe { libc::ioctl(stream.as_raw_fd(), libc::FIONREAD, &mut bytes) };
    bytes as usize
}

/// How long ago the peer last had room for data. Zero if the kernel will not say.
#[allow(unsafe_code)]
pub(crate) fn since_last_sent(stream: &TcpStream) -> Duration {
    let mut size = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: zeroes are a valid `tcp_info`, and the call writes at most `size` bytes to it.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let place = (&raw mut info).cast();
        libc::getsockopt(stream.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut size);
        info
    };
    Duration::from_millis(info.tcpi_last_data_sent.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_that_does_not_read_pins_little_of_the_kernel() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let _peer = listener.accept().unwrap();
        stream.set_nonblocking(true).unwrap();
        let stream = TcpStream::from_std(stream);
        prepare(&stream).unwrap();

        while QuietWriter::new(&stream).write(&[0; 16 << 10]).is_ok() {}
        assert!((1..3 << 19).contains(&unacknowledged_bytes(&stream)));
    }
}
