//! The UDP socket options that socket2 lacks.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsRawFd;
use std::{io, mem, ptr};

use libc::{c_int, socklen_t};
use socket2::{SockAddr, Socket};

/// Sets the receive buffer regardless of `net.core.rmem_max`. It takes `CAP_NET_ADMIN`.
pub(super) fn force_receive_buffer(socket: &Socket, bytes: usize) -> io::Result<()> {
    let bytes = c_int::try_from(bytes).unwrap_or(c_int::MAX);
    set(socket, libc::SOL_SOCKET, libc::SO_RCVBUFFORCE, &bytes)
}

/// Has each datagram say how many the socket had dropped before it.
pub(super) fn report_drops(socket: &Socket) -> io::Result<()> {
    set::<c_int>(socket, libc::SOL_SOCKET, libc::SO_RXQ_OVFL, &1)
}

/// The socket's running count of dropped datagrams, which wraps.
///
/// Drops at the end of a burst have no later datagram to report them, so ask after draining one.
pub(crate) fn kernel_drops(socket: &mio::net::UdpSocket) -> io::Result<u32> {
    const DROPS: usize = libc::SK_MEMINFO_DROPS as usize;
    let mut values = [0_u32; DROPS + 1];
    let mut length = size_of_val(&values) as socklen_t;
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `values`.
    check(unsafe {
        let values = values.as_mut_ptr().cast();
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_MEMINFO,
            values,
            &mut length,
        )
    })?;
    Ok(values[DROPS])
}

/// Joins a group to hear one source only. An index of 0 leaves the interface to the routes.
pub(super) fn join_source(
    socket: &Socket,
    group: IpAddr,
    source: IpAddr,
    interface_index: u32,
) -> io::Result<()> {
    let request = libc::group_source_req {
        gsr_interface: interface_index,
        gsr_group: storage(group),
        gsr_source: storage(source),
    };
    let level = if group.is_ipv4() { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    set(socket, level, libc::MCAST_JOIN_SOURCE_GROUP, &request)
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
    set(socket, libc::IPPROTO_IP, libc::IP_MULTICAST_IF, &request)
}

fn storage(address: IpAddr) -> libc::sockaddr_storage {
    let storage = SockAddr::from(SocketAddr::new(address, 0)).as_storage();
    // SAFETY: `SockAddrStorage` is a transparent wrapper around `sockaddr_storage`.
    unsafe { mem::transmute::<socket2::SockAddrStorage, libc::sockaddr_storage>(storage) }
}

fn set<T>(socket: &Socket, level: c_int, option: c_int, value: &T) -> io::Result<()> {
    let (value, length) = (ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: the kernel only reads `length` bytes at `value`, which is borrowed for the call.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, length) })
}

fn check(status: c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
