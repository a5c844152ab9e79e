//! Whether the addresses and interfaces in the settings exist here.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use socket2::{Domain, Socket, Type};

use super::Finding;
use crate::feed::{Line, xdp_obstacles};
use crate::sys::reverse_path::ReversePathFilter;
use crate::sys::udp::{self, Endpoint, JoinError};
use crate::{Config, Feed, Relay};

pub(super) fn examine(config: &Config) -> Vec<Finding> {
    let settings = [
        ("listen", config.listen),
        ("websocket_listen", config.websocket_listen),
        ("monitor", config.monitor),
        ("cluster_listen", config.cluster_listen),
        ("leaf_listen", config.leaf_listen),
    ];
    let listeners: Vec<_> =
        settings.into_iter().filter_map(|(key, address)| Some((key, address?))).collect();
    let unusable = listeners.iter().filter_map(|&(key, address)| listener(key, address));
    let clashes = (0..listeners.len())
        .filter_map(|at| listeners[..at].iter().find_map(|&earlier| clash(earlier, listeners[at])));
    let feeds = config.feeds.iter().flat_map(feed).chain(shared_unicast(&config.feeds));
    let mut names = HashSet::new();
    let relays = config.relays.iter().filter(|it| names.insert(it.name())).filter_map(relay);
    unusable.chain(clashes).chain(feeds).chain(relays).collect()
}

fn relay(relay: &Relay) -> Option<Finding> {
    let problem = |error: &dyn Display| format!("relay {:?} cannot start: {error}", relay.name());
    // With a TTL, the socket joins nothing.
    if let Some(error) = relay.feed().lines().find_map(|(_, line)| udp::connect(line, 1).err()) {
        let cure = "give it an address and an iface that this host can send to";
        return Some(Finding::fatal(problem(&error), cure));
    }
    // On its own port, the probe could take a request from a running server.
    let host = udp::first_address(relay.feed().rerequest()?).map(|it| (it.ip(), 0).into());
    let error = host.and_then(|address| bind(address, Type::DGRAM)).err()?;
    Some(Finding::fatal(problem(&error), "set its rerequest to one of this host's addresses"))
}

/// Only a group's datagrams are copied to several sockets.
fn shared_unicast(feeds: &[Feed]) -> impl Iterator<Item = Finding> {
    let mut owners = HashMap::new();
    let lines = feeds.iter().flat_map(|feed| feed.lines().map(move |(_, it)| (feed, it.address)));
    lines.filter(|(_, it)| !it.ip().is_multicast() && it.port() != 0).filter_map(
        move |(feed, it)| {
            let (first, second) = (owners.insert(it, feed.name())?, feed.name());
            let problem =
                format!("feeds {first:?} and {second:?} both use the unicast address {it}");
            Some(Finding::fatal(problem, "give one of them another port"))
        },
    )
}

pub(super) fn examine_xdp(config: &Config) -> impl Iterator<Item = Finding> {
    let obstacles = xdp_obstacles(&config.feeds, config.budget.feed_buffer).into_iter();
    obstacles.map(|(it, is_fatal)| Finding { is_fatal, problem: it.problem, cure: it.cure })
}

fn listener(key: &str, address: SocketAddr) -> Option<Finding> {
    let error = bind(address, Type::STREAM).err()?;
    let problem = format!("{key} cannot use {address}: {error}");
    Some(match error.kind() {
        // Checking before a reload is the usual case, so this cannot be an error.
        ErrorKind::AddrInUse => Finding::warning(
            problem,
            "none if this server is running; else stop what holds the port, or choose another",
        ),
        ErrorKind::PermissionDenied => {
            Finding::fatal(problem, "choose a port from 1024 up, or grant CAP_NET_BIND_SERVICE")
        }
        _ => Finding::fatal(problem, format!("set {key} to one of this host's addresses")),
    })
}

fn clash((first, a): (&str, SocketAddr), (second, b): (&str, SocketAddr)) -> Option<Finding> {
    // `[::]` takes IPv4 too, but `0.0.0.0` takes no IPv6.
    let covers =
        |a: SocketAddr, b: SocketAddr| a.ip().is_unspecified() && (a.is_ipv6() || b.is_ipv4());
    let share_a_host = a.ip() == b.ip() || covers(a, b) || covers(b, a);
    (share_a_host && a.port() == b.port() && a.port() != 0).then(|| {
        let problem = format!("{first} and {second} both use port {}", a.port());
        Finding::fatal(problem, format!("give {second} another"))
    })
}

fn feed(feed: &Feed) -> impl Iterator<Item = Finding> {
    let lines = feed.lines().filter_map(|(which, endpoint)| line(feed.name(), which, endpoint));
    let filters = feed.lines().filter_map(|(_, endpoint)| reverse_path(feed.name(), endpoint));
    lines.chain(filters).chain(request_server(feed))
}

fn reverse_path(name: &str, endpoint: &Endpoint) -> Option<Finding> {
    let filter = ReversePathFilter::on(endpoint).filter(|filter| filter.lacks_route)?;
    let problem = format!("feed {name:?} may hear nothing: {}", filter.problem);
    Some(Finding::warning(problem, filter.cure))
}

fn request_server(feed: &Feed) -> Option<Finding> {
    let server = feed.rerequest()?;
    let error = udp::resolve(server).err()?;
    Some(Finding::fatal(
        format!("feed {:?} cannot look up {server}: {error}", feed.name()),
        "set rerequest to the server's address",
    ))
}

fn line(name: &str, line: Line, endpoint: &Endpoint) -> Option<Finding> {
    let (iface, mut address) = (["iface", "b_iface", "iface"][line as usize], endpoint.address);
    if !address.ip().is_multicast() {
        // On its own port, the probe would take a running server's datagrams.
        address.set_port(0);
        if let Err(error) = bind(address, Type::DGRAM) {
            return Some(Finding::fatal(
                format!("feed {name:?} cannot use {}: {error}", address.ip()),
                "give a multicast group, or one of this host's addresses",
            ));
        }
    }
    // A sender's socket finds the interface as a receiver's does. With a TTL, it joins nothing.
    Some(match udp::connect(endpoint, 1).err()? {
        JoinError::UnknownInterface { wanted, present } => Finding::fatal(
            format!("feed {name:?}: no interface has the name or address {wanted:?}"),
            format!("set {iface} to one of: {present}"),
        ),
        JoinError::NoRoute { group, present } => Finding::fatal(
            format!("feed {name:?}: this host has no route to {group}"),
            format!("set {iface} to one of: {present}"),
        ),
        error => Finding::warning(
            format!("feed {name:?} may hear nothing: {error}"),
            format!("bring its interface up with an address, or set {iface} to another"),
        ),
    })
}

/// A socket that is bound but does not listen takes no connection, and hinders no server.
fn bind(address: SocketAddr, kind: Type) -> io::Result<()> {
    let socket = Socket::new(Domain::for_address(address), kind, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())
}
