//! Addresses for tests and harnesses.

use std::net::{Ipv4Addr, SocketAddr};

/// A loopback address for a server to bind later, or again after a restart.
///
/// A port that was found by binding port 0 may be given to any other socket meanwhile. This one is
/// below those that the kernel gives out, and on a host of its own.
pub fn unused_address() -> SocketAddr {
    (unused_host(), fastrand::u16(20_000..30_000)).into()
}

/// One of the millions on loopback, drawn at random.
pub fn unused_host() -> Ipv4Addr {
    let [a, b, c] = [(); 3].map(|()| fastrand::u8(1..255));
    Ipv4Addr::new(127, a, b, c)
}
