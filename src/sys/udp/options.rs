//! The UDP socket options that socket2 and nix do not have ready-made.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use libc::{IP_MULTICAST_IF, IPPROTO_IP, IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP};
use nix::sys::socket::{getsockopt, setsockopt};
use nix::{getsockopt_impl, setsockopt_impl, sockopt_impl};
use socket2::{SockAddr, SockAddrStorage, Socket};

const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;

sockopt_impl!(MemInfo, GetOnly, libc::SOL_SOCKET, libc::SO_MEMINFO, [u32; DROPS + 1]);
sockopt_impl!(MulticastInterfaceV4, SetOnly, IPPROTO_IP, IP_MULTICAST_IF, libc::ip_mreqn);
sockopt_impl!(JoinSourceV4, SetOnly, IPPROTO_IP, MCAST_JOIN_SOURCE_GROUP, GroupSourceRequest);
sockopt_impl!(JoinSourceV6, SetOnly, IPPROTO_IPV6, MCAST_JOIN_SOURCE_GROUP, GroupSourceRequest);

/// The kernel's `group_source_req`, in types that safe code can fill in.
#[repr(C)]
pub struct GroupSourceRequest {
    interface_index: u32,
    group: SockAddrStorage,
    source: SockAddrStorage,
}

const _: () = assert!(size_of::<GroupSourceRequest>() == size_of::<libc::group_source_req>());

/// The socket's running count of dropped datagrams, which wraps.
///
/// Drops at the end of a burst have no later datagram to report them, so ask after draining one.
pub(crate) fn kernel_drops(socket: &mio::net::UdpSocket) -> io::Result<u32> {
    Ok(getsockopt(socket, MemInfo)?[DROPS])
}

/// Joins a group for one source only. An index of 0 leaves the interface to the routes.
pub(super) fn join_source(
    socket: &Socket,
    group: IpAddr,
    source: IpAddr,
    interface_index: u32,
) -> io::Result<()> {
    let storage = |address| SockAddr::from(SocketAddr::new(address, 0)).as_storage();
    let request =
        GroupSourceRequest { interface_index, group: storage(group), source: storage(source) };
    match group {
        IpAddr::V4(_) => Ok(setsockopt(socket, JoinSourceV4, &request)?),
        IpAddr::V6(_) => Ok(setsockopt(socket, JoinSourceV6, &request)?),
    }
}

/// Picks the interface for outgoing IPv4 multicast by index, so that it needs no address.
pub(super) fn set_multicast_interface_v4(
    socket: &Socket,
    interface_index: u32,
    source: Ipv4Addr,
) -> io::Result<()> {
    let request = libc::ip_mreqn {
        imr_multiaddr: libc::in_addr { s_addr: 0 },
        imr_address: libc::in_addr { s_addr: u32::from_ne_bytes(source.octets()) },
        imr_ifindex: interface_index.cast_signed(),
    };
    Ok(setsockopt(socket, MulticastInterfaceV4, &request)?)
}
