//! Frames that no socket would send, and a way to put them on a link.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;

use etherparse::PacketBuilder;
use socket2::{Domain, Socket, Type};

use crate::far_host::FarHost;

/// Where an untagged frame has its IP header, and over IPv4 its UDP header.
pub const IP: usize = 14;
pub const UDP: usize = IP + 20;

pub struct Wire(Socket);

impl Wire {
    /// Its frames leave by this interface of the far host.
    pub fn new(far: &FarHost, interface: &'static str) -> Self {
        far.run(move || {
            let socket = Socket::new(Domain::PACKET, Type::RAW, None).unwrap();
            let entries = nix::ifaddrs::getifaddrs().unwrap();
            let mut own = entries.filter(|entry| entry.interface_name == interface);
            let address = own.find_map(|entry| entry.address?.as_link_addr().copied()).unwrap();
            nix::sys::socket::bind(socket.as_raw_fd(), &address).unwrap();
            Self(socket)
        })
    }

    pub fn send(&self, frame: &[u8]) {
        self.0.send(frame).unwrap();
    }
}

/// A sound frame from host 2 of link 0, to every station.
pub fn frame(to: &str, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let to: SocketAddr = to.parse().unwrap();
    let builder = PacketBuilder::ethernet2([2, 0, 0, 0, 0, 2], [0xff; 6]);
    let builder = match to.ip() {
        IpAddr::V4(to) => builder.ipv4([10, 77, 0, 2], to.octets(), 1),
        IpAddr::V6(to) => builder.ipv6((0xfd77 << 112 | 2_u128).to_be_bytes(), to.octets(), 1),
    };
    let mut frame = Vec::new();
    builder.udp(4000, to.port()).write(&mut frame, payload.as_ref()).unwrap();
    frame
}

/// Changes an IPv4 frame, and makes its header's checksum right again.
pub fn edited(mut frame: Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    edit(&mut frame);
    frame[IP + 10..][..2].fill(0);
    let header = &frame[IP..][..4 * usize::from(frame[IP] & 15)];
    let sum: u32 = header.as_chunks().0.iter().map(|&it| u32::from(u16::from_be_bytes(it))).sum();
    frame[IP + 10..][..2].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    frame
}

pub fn tagged(mut frame: Vec<u8>, tags: &[(u16, u16)]) -> Vec<u8> {
    let tags = tags.iter().flat_map(|(protocol, id)| [protocol.to_be_bytes(), id.to_be_bytes()]);
    frame.splice(12..12, tags.flatten());
    frame
}

/// With four options that do nothing.
pub fn with_ipv4_options(frame: Vec<u8>) -> Vec<u8> {
    edited(frame, |frame| {
        frame.splice(UDP..UDP, [1; 4]);
        frame[IP] += 1;
        frame[IP + 3] += 4;
    })
}

/// With a header of destination options, which is all padding.
pub fn with_ipv6_options(mut frame: Vec<u8>) -> Vec<u8> {
    frame.splice(IP + 40..IP + 40, [17, 0, 1, 4, 0, 0, 0, 0]);
    frame[IP + 5] += 8;
    frame[IP + 6] = 60;
    frame
}
