//! Opens a feed's socket, to receive or to send.

mod batch;
mod options;

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use nix::sys::socket::{setsockopt, sockopt};
use socket2::{Domain, InterfaceIndexOrAddress, Protocol, SockRef, Socket, Type};

pub(crate) use self::batch::{Datagram, DatagramBatch, wall_clock_ns};
pub(crate) use self::options::kernel_drops;
use super::interface::Interface;
use super::netlink;

pub(crate) const BUFFER_BYTES_DEFAULT: usize = 16 << 20;
/// The kernel keeps twice the size in an `int`.
pub(crate) const BUFFER_BYTES_MAX: usize = i32::MAX as usize / 2;

/// Where a feed is on the network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    /// A multicast group, or a unicast address.
    pub address: SocketAddr,
    /// By name or address.
    pub interface: Option<String>,
    /// The only sender to accept on a group.
    pub source: Option<IpAddr>,
    /// The receive buffer, if the user asked for a size.
    pub buffer_bytes: Option<usize>,
    /// Whether a receiver is to read it through AF_XDP, beside the socket.
    pub is_xdp: bool,
}

impl Endpoint {
    pub(crate) fn new(address: SocketAddr) -> Self {
        Self { address, interface: None, source: None, buffer_bytes: None, is_xdp: false }
    }

    /// Whether one socket could serve both, given the right buffer.
    pub(crate) fn has_place_of(&self, other: &Self) -> bool {
        (self.address, &self.interface, self.source)
            == (other.address, &other.interface, other.source)
    }
}

/// A non-blocking socket that is receiving a feed.
#[derive(Debug)]
pub(crate) struct Joined {
    pub socket: mio::net::UdpSocket,
    /// The receive buffer that the kernel granted, which may be less than was asked for.
    pub buffer_bytes: usize,
    /// As [`current_interface`] gives it.
    pub interface_index: Option<u32>,
}

/// Why a feed's socket could not be opened.
#[derive(Debug, thiserror::Error)]
pub(crate) enum JoinError {
    #[error("no interface has the name or address {wanted:?}; set iface to one of: {present}")]
    UnknownInterface { wanted: String, present: String },
    #[error("this host has no route to {group}; set iface to one of: {present}")]
    NoRoute { group: IpAddr, present: String },
    #[error("{0} is in use; stop what holds it, or choose another port")]
    InUse(SocketAddr),
    #[error("{0} is neither a multicast group nor an address of this host")]
    NotLocal(IpAddr),
    #[error("cannot {action}: {error}")]
    System { action: &'static str, error: io::Error },
}

impl JoinError {
    /// Whether only a change to the host's interfaces or routes can fix it.
    pub(crate) fn is_missing_interface(&self) -> bool {
        matches!(self, Self::UnknownInterface { .. } | Self::NoRoute { .. })
    }
}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        let kind = match &error {
            JoinError::UnknownInterface { .. } => io::ErrorKind::NotFound,
            JoinError::NoRoute { .. } => io::ErrorKind::NetworkUnreachable,
            JoinError::InUse(_) => io::ErrorKind::AddrInUse,
            JoinError::NotLocal(_) => io::ErrorKind::AddrNotAvailable,
            JoinError::System { error, .. } => error.kind(),
        };
        Self::new(kind, error)
    }
}

/// Binds the endpoint's address and, if that is a group, joins it.
pub(crate) fn join(endpoint: &Endpoint) -> Result<Joined, JoinError> {
    let address = endpoint.address;
    let interface = choose_interface(endpoint)?;
    let interface_index = index_in_use(address, interface.as_ref());
    let socket = open(address)?;
    configure_receiver(&socket, address).map_err(cannot("set the socket's options"))?;
    let buffer_bytes = grow_buffer(&socket, endpoint.buffer_bytes.unwrap_or(BUFFER_BYTES_DEFAULT))
        .map_err(cannot("set the receive buffer"))?;

    // Only an IPv4 membership filters by interface on its own.
    if let Some(interface) = &interface
        && !(address.is_ipv4() && address.ip().is_multicast())
    {
        bind_to_interface(&socket, address, interface)?;
    }
    // Binding the group itself, and not the wildcard, keeps out all else that is sent to the port.
    socket.bind(&address.into()).map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => JoinError::InUse(address),
        io::ErrorKind::AddrNotAvailable => JoinError::NotLocal(address.ip()),
        _ => cannot("bind the address")(error),
    })?;
    if address.ip().is_multicast() {
        add_membership(&socket, endpoint, interface.as_ref()).map_err(cannot("join the group"))?;
    }
    Ok(Joined {
        socket: mio::net::UdpSocket::from_std(socket.into()),
        buffer_bytes,
        interface_index,
    })
}

/// The receive buffer that the kernel would grant a socket that asked for `bytes`.
pub(crate) fn grantable_buffer(address: SocketAddr, bytes: usize) -> Result<usize, JoinError> {
    grow_buffer(&open(address)?, bytes).map_err(cannot("set the receive buffer"))
}

/// The datagrams that are waiting stay, even if the new buffer is too small for them.
pub(crate) fn resize_buffer(socket: &mio::net::UdpSocket, bytes: usize) -> io::Result<()> {
    grow_buffer(&SockRef::from(socket), bytes).map(drop)
}

/// The index of the interface that a socket joined now would depend on, if there is one.
pub(crate) fn current_interface(endpoint: &Endpoint) -> Result<Option<u32>, JoinError> {
    Ok(index_in_use(endpoint.address, choose_interface(endpoint)?.as_ref()))
}

/// The first address of a `HOST:PORT`. A feed's sender and its receivers must pick the same one.
pub(crate) fn first_address(host: &str) -> io::Result<SocketAddr> {
    Ok(host.to_socket_addrs()?.next().ok_or(io::ErrorKind::NotFound)?)
}

/// Looks up a `HOST:PORT` to send to. The unspecified address means this host.
pub(crate) fn resolve(server: &str) -> io::Result<SocketAddr> {
    let mut address = first_address(server)?;
    if address.ip().is_unspecified() {
        let localhost: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        address.set_ip(localhost[usize::from(address.is_ipv6())]);
    }
    Ok(address)
}

/// Opens a socket that sends requests to a server, and receives its replies.
///
/// It is not connected, so it needs no route yet, and outlives any change of address.
pub(crate) fn open_requester(server: SocketAddr) -> Result<mio::net::UdpSocket, JoinError> {
    let host: IpAddr = match server.ip() {
        IpAddr::V4(host) if host.is_loopback() => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(host) if host.is_loopback() => host.into(),
        IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    Ok(join(&Endpoint::new(SocketAddr::new(host, 0)))?.socket)
}

fn index_in_use(address: SocketAddr, chosen: Option<&Interface>) -> Option<u32> {
    match (chosen, address) {
        (Some(interface), _) => Some(interface.index.get()),
        (None, SocketAddr::V6(address)) if address.scope_id() != 0 => Some(address.scope_id()),
        (None, _) if address.ip().is_multicast() => netlink::route_interface(address.ip()),
        (None, _) => None,
    }
}

/// Opens a blocking socket that sends to the endpoint. `ttl` applies only to a group.
pub(crate) fn connect(endpoint: &Endpoint, ttl: u8) -> Result<UdpSocket, JoinError> {
    let socket = configure_sender(endpoint, ttl)?;
    socket.connect(&endpoint.address.into()).map_err(cannot("reach the address"))?;
    Ok(socket.into())
}

/// Like [`connect`], but for `send_to`. On a connected socket, an ICMP error about one datagram
/// fails the send of a later one, and a feed does not care who listens.
pub(crate) fn open_sender(endpoint: &Endpoint, ttl: u8) -> Result<UdpSocket, JoinError> {
    // Only connecting tells at once that there is no route.
    let _connected = connect(endpoint, ttl)?;
    Ok(configure_sender(endpoint, ttl)?.into())
}

fn configure_sender(endpoint: &Endpoint, ttl: u8) -> Result<Socket, JoinError> {
    let address = endpoint.address;
    let interface = choose_interface(endpoint)?;
    let socket = open(address)?;
    if address.ip().is_multicast() {
        configure_group_sender(&socket, address, interface.as_ref(), ttl)
            .map_err(cannot("set the socket's options"))?;
        // Linux discards the outgoing copy of a datagram with TTL 0 only if it has a local one to
        // deliver. Otherwise it puts the datagram on the wire, where the neighbours accept it.
        if ttl == 0 {
            add_membership(&socket, &Endpoint::new(address), interface.as_ref())
                .map_err(cannot("join the group, which keeps TTL 0 on this host"))?;
        }
    } else if let Some(interface) = &interface {
        bind_to_interface(&socket, address, interface)?;
    }
    Ok(socket)
}

/// Whether a send failed because the socket's interface, or its address there, is gone or down.
pub(crate) fn is_interface_error(error: &io::Error) -> bool {
    use libc::{EADDRNOTAVAIL, EINVAL, ENETDOWN, ENETUNREACH, ENODEV, ENXIO};
    matches!(
        error.raw_os_error(),
        Some(ENODEV | ENXIO | ENETDOWN | ENETUNREACH | EADDRNOTAVAIL | EINVAL)
    )
}

/// Like [`open_sender`], once the interface that the endpoint names has an address to send from.
///
/// A socket without a named interface follows the routes by itself, and a new one might settle for
/// loopback.
pub(crate) fn reopen_sender(endpoint: &Endpoint, ttl: u8) -> Option<UdpSocket> {
    let name = endpoint.interface.as_ref()?;
    let interface = Interface::find(&Interface::all().ok()?, name)?;
    let can_send = |source: &IpAddr| source.is_ipv4() == endpoint.address.is_ipv4();
    interface.addresses.iter().any(can_send).then(|| open_sender(endpoint, ttl).ok())?
}

/// The interface to use, or `None` to leave that to the host's routes.
fn choose_interface(endpoint: &Endpoint) -> Result<Option<Interface>, JoinError> {
    let address = endpoint.address;
    // Connecting a UDP socket looks up the route, and sends nothing.
    if endpoint.interface.is_none()
        && (!address.ip().is_multicast() || open(address)?.connect(&address.into()).is_ok())
    {
        return Ok(None);
    }

    let interfaces = Interface::all().map_err(cannot("list the network interfaces"))?;
    let present = || interfaces.iter().map(Interface::to_string).collect::<Vec<_>>().join(", ");
    let chosen = if let Some(wanted) = &endpoint.interface {
        Interface::find(&interfaces, wanted).ok_or_else(|| JoinError::UnknownInterface {
            wanted: wanted.clone(),
            present: present(),
        })
    } else {
        match *interfaces.iter().filter(|interface| interface.is_up).collect::<Vec<_>>() {
            [only] if only.is_loopback => Ok(only.clone()),
            _ => Err(JoinError::NoRoute { group: address.ip(), present: present() }),
        }
    };
    chosen.map(Some)
}

fn open(address: SocketAddr) -> Result<Socket, JoinError> {
    Socket::new(Domain::for_address(address), Type::DGRAM, Some(Protocol::UDP))
        .map_err(cannot("open a UDP socket"))
}

/// `UDP_GRO` stays off, as it starts: it would run datagrams together.
fn configure_receiver(socket: &Socket, address: SocketAddr) -> io::Result<()> {
    socket.set_nonblocking(true)?;
    // Each datagram then says how many the socket had dropped before it.
    setsockopt(socket, sockopt::RxqOvfl, &1)?;
    setsockopt(socket, sockopt::ReceiveTimestampns, &true)?;
    // Every socket on a group gets a copy. On a unicast address, a second would steal the feed.
    socket.set_reuse_address(address.ip().is_multicast())?;
    // By default a socket also receives the groups that other sockets have joined.
    match address {
        SocketAddr::V4(_) => socket.set_multicast_all_v4(false),
        SocketAddr::V6(_) => socket.set_multicast_all_v6(false),
    }
}

fn configure_group_sender(
    socket: &Socket,
    group: SocketAddr,
    interface: Option<&Interface>,
    ttl: u8,
) -> io::Result<()> {
    let index = interface.map_or(0, |interface| interface.index.get());
    if group.is_ipv4() {
        let source = interface.and_then(Interface::first_ipv4).unwrap_or(Ipv4Addr::UNSPECIFIED);
        options::set_multicast_interface_v4(socket, index, source)?;
        socket.set_multicast_ttl_v4(ttl.into())?;
        socket.set_multicast_loop_v4(true)
    } else {
        socket.set_multicast_if_v6(index)?;
        socket.set_multicast_hops_v6(ttl.into())?;
        socket.set_multicast_loop_v6(true)
    }
}

/// Returns the size granted.
fn grow_buffer(socket: &Socket, bytes: usize) -> io::Result<usize> {
    // Forcing it past `net.core.rmem_max` takes `CAP_NET_ADMIN`.
    setsockopt(socket, sockopt::RcvBufForce, &bytes.min(BUFFER_BYTES_MAX))
        .or_else(|_| socket.set_recv_buffer_size(bytes))?;
    // The kernel doubles the size, to allow for its own bookkeeping.
    Ok(socket.recv_buffer_size()? / 2)
}

fn bind_to_interface(
    socket: &Socket,
    address: SocketAddr,
    interface: &Interface,
) -> Result<(), JoinError> {
    match address {
        SocketAddr::V4(_) => socket.bind_device_by_index_v4(Some(interface.index)),
        SocketAddr::V6(_) => socket.bind_device_by_index_v6(Some(interface.index)),
    }
    .map_err(cannot("bind to the interface, which needs Linux 5.7"))
}

fn add_membership(
    socket: &Socket,
    endpoint: &Endpoint,
    interface: Option<&Interface>,
) -> io::Result<()> {
    let interface_index = match (interface, endpoint.address) {
        (Some(interface), _) => interface.index.get(),
        (None, SocketAddr::V6(group)) => group.scope_id(),
        (None, SocketAddr::V4(_)) => 0,
    };
    match (endpoint.address.ip(), endpoint.source) {
        (group, Some(source)) => options::join_source(socket, group, source, interface_index),
        (IpAddr::V4(group), None) => {
            socket.join_multicast_v4_n(&group, &InterfaceIndexOrAddress::Index(interface_index))
        }
        (IpAddr::V6(group), None) => socket.join_multicast_v6(&group, interface_index),
    }
}

fn cannot(action: &'static str) -> impl FnOnce(io::Error) -> JoinError {
    move |error| JoinError::System { action, error }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_port() -> Endpoint {
        Endpoint::new((Ipv4Addr::LOCALHOST, 0).into())
    }

    #[test]
    fn a_unicast_address_is_not_shared() {
        let first = join(&any_port()).unwrap();
        let second = join(&Endpoint::new(first.socket.local_addr().unwrap()));
        assert!(matches!(second, Err(JoinError::InUse(_))), "{second:?}");
    }

    #[test]
    fn the_buffer_is_reported_as_it_was_asked_for() {
        let joined = join(&Endpoint { buffer_bytes: Some(65_536), ..any_port() }).unwrap();
        assert_eq!(joined.buffer_bytes, 65_536);
    }

    #[test]
    fn an_unknown_interface_is_refused_with_those_present() {
        let error =
            join(&Endpoint { interface: Some("absent0".into()), ..any_port() }).unwrap_err();
        let message = error.to_string();
        assert!(message.contains("\"absent0\"") && message.contains("127.0.0.1"), "{message}");
    }
}
