//! Sockets and system calls.

pub(crate) mod clock;
pub(crate) mod cpu;
pub(crate) mod deadline;
pub(crate) mod descriptors;
pub(crate) mod host;
mod interface;
#[cfg(any(test, feature = "_tooling"))]
pub(crate) mod loopback;
pub(crate) mod memory;
pub(crate) mod netlink;
pub(crate) mod region;
pub(crate) mod release;
pub(crate) mod reverse_path;
pub(crate) mod shared;
pub(crate) mod sync;
pub(crate) mod tcp;
pub(crate) mod udp;
pub(crate) mod vector;
pub(crate) mod xdp;
