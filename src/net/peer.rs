//! Who is at the other end of a connection.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Peer {
    Tcp(SocketAddr),
    /// At the Unix socket. A process that this one's namespace does not show has the id 0.
    Local {
        pid: i32,
    },
}

impl Peer {
    /// A local one counts as loopback, without a port.
    pub(crate) fn address(self) -> SocketAddr {
        match self {
            Self::Tcp(address) => address,
            Self::Local { .. } => (Ipv4Addr::LOCALHOST, 0).into(),
        }
    }

    pub(crate) fn pid(self) -> Option<i32> {
        if let Self::Local { pid } = self { Some(pid) } else { None }
    }
}

/// It has no blank and no slash, so it can be a field of a requester.
impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Local { pid } => write!(f, "pid:{pid}"),
        }
    }
}
