//! Feed addresses whose traffic cannot leave the test.

use std::env;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, UdpSocket};
use std::os::unix::process::CommandExt;
use std::process::Command;

use labelcast::tooling::{namespace, unused_address};
use socket2::SockRef;

use super::environment::report_shortfall;
use super::isolation::rerun;

const HAS_ENTERED: &str = "LABELCAST_TEST_HAS_ENTERED";

/// Runs a test in a network namespace of its own, or else with unicast in place of multicast.
///
/// It must wrap the whole test, which may be run again in a child process.
pub fn with_network(test: impl FnOnce(&mut Network)) {
    let entered = namespace::enter();
    if entered.is_err() && env::var_os(HAS_ENTERED).is_none() && rerun(enter_before_start).is_ok() {
        return;
    }
    if let Err(error) = &entered {
        report_shortfall(&format!("using unicast on 127.0.0.1: no network namespace ({error})"));
    }
    test(&mut Network { has_multicast: entered.is_ok(), ports: Vec::new(), groups: 0 });
}

/// A user without privilege gets a namespace only in a process with one thread, as after a fork.
#[allow(unsafe_code)]
fn enter_before_start(command: &mut Command) {
    command.env(HAS_ENTERED, "1");
    // SAFETY: the only locks that `enter` takes are the allocator's, which libc resets in a fork.
    unsafe { command.pre_exec(namespace::enter) };
}

pub struct Network {
    has_multicast: bool,
    ports: Vec<u16>,
    groups: u8,
}

impl Network {
    pub fn has_multicast(&self) -> bool {
        self.has_multicast
    }

    /// A group and a port that nothing else uses.
    pub fn group(&mut self) -> Group {
        loop {
            let port = unused_address().port();
            if !self.ports.contains(&port) {
                self.ports.push(port);
                return self.group_on(port);
            }
        }
    }

    /// Another group on the same port. Unicast cannot share a port, and gets a new one.
    pub fn group_beside(&mut self, other: &Group) -> Group {
        if self.has_multicast { self.group_on(other.address.port()) } else { self.group() }
    }

    fn group_on(&mut self, port: u16) -> Group {
        self.groups += 1;
        let group = Ipv4Addr::new(239, 255, 0, self.groups);
        let host = if self.has_multicast { group } else { Ipv4Addr::LOCALHOST };
        Group { address: SocketAddrV4::new(host, port).into(), socket: source_socket() }
    }
}

/// A feed's address, and one source that sends to it.
pub struct Group {
    address: SocketAddr,
    socket: UdpSocket,
}

impl Group {
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// `options` is such as `name=a&split=lines`, or empty.
    pub fn url(&self, scheme: &str, options: &str) -> String {
        let interface = self.address.ip().is_multicast().then_some("iface=lo");
        let options = interface.into_iter().chain(Some(options).filter(|text| !text.is_empty()));
        let query = options.collect::<Vec<_>>().join("&");
        format!("{scheme}://{}{}{query}", self.address, if query.is_empty() { "" } else { "?" })
    }

    /// Sends from another port from now on.
    pub fn change_source(&mut self) {
        self.socket = source_socket();
    }

    pub fn send(&self, datagram: impl AsRef<[u8]>) {
        self.socket.send_to(datagram.as_ref(), self.address).unwrap();
    }
}

fn source_socket() -> UdpSocket {
    let socket = loopback_socket();
    SockRef::from(&socket).set_multicast_if_v4(&Ipv4Addr::LOCALHOST).unwrap();
    socket.set_multicast_ttl_v4(0).unwrap();
    socket
}

fn loopback_socket() -> UdpSocket {
    UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}
