//! Opens connections: looks a name up, tries its addresses, and says how long to pause on failure.
//!
//! An agent with a poll of its own takes the steps one at a time. [`connect_to_any`] takes them for
//! a thread that may block.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::Range;
use std::path::Path;
use std::time::{Duration, Instant};

use mio::Interest;
use mio::net::TcpStream;
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Endpoint, Transport};

impl Endpoint {
    /// `None` if the host is a name.
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        self.host.parse().ok().map(|ip| SocketAddr::new(ip, self.port))
    }

    /// At least one address. Nothing interrupts the look-up of a name.
    pub(crate) fn resolve(&self) -> io::Result<Vec<SocketAddr>> {
        let addresses: Vec<_> = (self.host.as_str(), self.port).to_socket_addrs()?.collect();
        if addresses.is_empty() { Err(no_address()) } else { Ok(addresses) }
    }
}

impl Transport {
    /// Begins to connect. The socket becomes writable once the outcome is known.
    pub(crate) fn connect(address: SocketAddr) -> io::Result<Self> {
        TcpStream::connect(address).map(Self::new)
    }

    /// Blocks while the server has too many connections to accept.
    pub(crate) fn connect_locally(path: &Path, timeout: Duration) -> io::Result<Self> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.set_write_timeout(Some(timeout))?;
        socket.connect(&SockAddr::unix(path)?)?;
        socket.set_nonblocking(true)?;
        Ok(Self::local(socket.into()))
    }

    pub(crate) fn has_connected(&self) -> io::Result<bool> {
        self.stream.take_error()?.map_or_else(|| Ok(self.stream.peer_addr().is_ok()), Err)
    }
}

/// Blocks until one of the addresses accepts within `timeout`, or gives the last one's error.
/// `connect` is [`Transport::connect`], or wraps it.
pub(crate) fn connect_to_any(
    addresses: &[SocketAddr],
    timeout: Duration,
    connect: impl Fn(SocketAddr) -> io::Result<Transport>,
) -> io::Result<Transport> {
    let try_address = |address| {
        let transport = connect(address)?;
        transport.wait(Interest::WRITABLE, Some(Instant::now() + timeout))?;
        match transport.has_connected()? {
            true => Ok(transport),
            false => Err(io::Error::new(ErrorKind::TimedOut, "connection timed out")),
        }
    };
    let none = Err(no_address());
    addresses.iter().fold(none, |outcome, &address| outcome.or_else(|_| try_address(address)))
}

fn no_address() -> io::Error {
    io::Error::other("the host has no address")
}

/// The pauses between attempts, which double from `first` up to `longest`.
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
    /// Each pause is multiplied by a random factor in this range.
    pub(crate) jitter: Range<f64>,
}

impl Backoff {
    pub(crate) fn pause(&self, earlier_failures: u32) -> Duration {
        let pause = self.first.saturating_mul(2_u32.saturating_pow(earlier_failures));
        let Range { start, end } = self.jitter;
        pause.min(self.longest).mul_f64(start + (end - start) * fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn an_address_that_refuses_is_passed_over() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let open = listener.local_addr().unwrap();
        // It holds a port without listening.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::new(open.ip(), 0).into()).unwrap();
        let closed = socket.local_addr().unwrap().as_socket().unwrap();
        let peer = |addresses: &[_]| {
            connect_to_any(addresses, Duration::from_secs(60), Transport::connect)?
                .stream
                .peer_addr()
        };
        assert_eq!(peer(&[closed, open, closed]).unwrap(), open);
        assert_eq!(peer(&[closed]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
}
