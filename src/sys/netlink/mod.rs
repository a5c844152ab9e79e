//! Asks the kernel where a route leads, and watches interfaces, addresses and routes.

mod links;

use std::io::{self, ErrorKind, Read};
use std::iter;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, RawFd};

#[cfg(test)]
pub(super) use links::Vlan;
pub(super) use links::{Link, links};
use nix::sys::socket::{NetlinkAddr, bind};
use socket2::{Domain, Protocol, Socket, Type};

const MESSAGE_HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();
/// The size of an `rtmsg`.
const ROUTE_HEADER_BYTES: usize = 12;
const ATTRIBUTE_HEADER_BYTES: usize = 4;
/// Where an `ifinfomsg` has the interface's index.
const INTERFACE_INDEX_AT: usize = 4;
/// Only the front of a message is ever needed, so a longer one may be cut off.
const BUFFER_BYTES: usize = 4096;

/// Becomes readable when the host's network changes.
#[derive(Debug)]
pub(crate) struct NetworkChanges(Socket);

impl NetworkChanges {
    pub(crate) fn subscribe() -> io::Result<Self> {
        let socket = open()?;
        let groups = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV6_ROUTE;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups.cast_unsigned()))?;
        Ok(Self(socket))
    }

    /// Reads every notification, and returns whether there was any. The indexes of deleted
    /// interfaces are added to `deleted`, since another may have taken the same index already.
    pub(crate) fn read(&self, deleted: &mut Vec<u32>) -> bool {
        let mut buffer = [0; BUFFER_BYTES];
        let mut has_changed = false;
        loop {
            match (&self.0).read(&mut buffer) {
                Ok(length) => deleted.extend(deleted_interface(&buffer[..length])),
                // The kernel had more notifications than the socket could hold.
                Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return has_changed,
            }
            has_changed = true;
        }
    }
}

impl AsRawFd for NetworkChanges {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// The index of the interface that the host's routes give for an address.
pub(super) fn route_interface(address: IpAddr) -> Option<u32> {
    let (family, octets) = match address {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    let attribute_bytes = ATTRIBUTE_HEADER_BYTES + octets.len();
    let length = MESSAGE_HEADER_BYTES + ROUTE_HEADER_BYTES + attribute_bytes;
    let request = [
        &(length as u32).to_ne_bytes()[..],
        &libc::RTM_GETROUTE.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; MESSAGE_HEADER_BYTES - 8],
        &[family as u8, 8 * octets.len() as u8],
        &[0; ROUTE_HEADER_BYTES - 2],
        &(attribute_bytes as u16).to_ne_bytes(),
        &libc::RTA_DST.to_ne_bytes(),
        &octets,
    ];
    let mut socket = open().ok()?;
    // The kernel has answered by the time that this returns.
    socket.send(&request.concat()).ok()?;
    let mut buffer = [0; BUFFER_BYTES];
    let length = socket.read(&mut buffer).ok()?;
    let route = body_of(&buffer[..length], libc::RTM_NEWROUTE)?;
    let (_, index) =
        attributes(route.get(ROUTE_HEADER_BYTES..)?).find(|&(kind, _)| kind == libc::RTA_OIF)?;
    Some(u32::from_ne_bytes(*index.first_chunk()?))
}

fn open() -> io::Result<Socket> {
    let protocol = Protocol::from(libc::NETLINK_ROUTE);
    Socket::new(Domain::from(libc::AF_NETLINK), Type::DGRAM.nonblocking(), Some(protocol))
}

fn deleted_interface(message: &[u8]) -> Option<u32> {
    // A bridge sends the same message, under its own family, when it loses a port.
    let link = body_of(message, libc::RTM_DELLINK).filter(|link| link.first() == Some(&0))?;
    Some(u32::from_ne_bytes(*link.get(INTERFACE_INDEX_AT..)?.first_chunk()?))
}

fn body_of(message: &[u8], kind: u16) -> Option<&[u8]> {
    let (header, body) = message.split_first_chunk::<MESSAGE_HEADER_BYTES>()?;
    (u16::from_ne_bytes([header[4], header[5]]) == kind).then_some(body)
}

/// Each attribute's kind and value.
fn attributes(mut bytes: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    iter::from_fn(move || {
        let header = bytes.first_chunk::<ATTRIBUTE_HEADER_BYTES>()?;
        let length = usize::from(u16::from_ne_bytes([header[0], header[1]]));
        let value = bytes.get(ATTRIBUTE_HEADER_BYTES..length)?;
        bytes = bytes.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((u16::from_ne_bytes([header[2], header[3]]) & libc::NLA_TYPE_MASK as u16, value))
    })
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;
    use crate::sys::interface::Interface;

    #[test]
    fn the_route_to_localhost_is_loopback() {
        let loopback = Interface::find(&Interface::all().unwrap(), "127.0.0.1").unwrap();
        assert_eq!(route_interface(Ipv4Addr::LOCALHOST.into()), Some(loopback.index.get()));
    }
}
