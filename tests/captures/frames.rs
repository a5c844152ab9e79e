//! Packets and frames, built without the libraries that read them.

use std::net::{IpAddr, SocketAddr};

pub const UDP: u8 = 17;
const IPV6_FRAGMENT: u8 = 44;

/// The IP packets of one UDP datagram, each with at most `room` bytes of it.
pub fn packets(from: &str, to: &str, id: u16, payload: &[u8], room: usize) -> Vec<Vec<u8>> {
    let [from, to] = [from, to].map(|address| address.parse::<SocketAddr>().unwrap());
    let header = [from.port(), to.port(), payload.len() as u16 + 8, 0].map(u16::to_be_bytes);
    let datagram = [header.as_flattened(), payload].concat();

    let packet = |(index, part): (usize, &[u8])| {
        let offset = (index * room) as u16;
        let has_more = u16::from(usize::from(offset) + part.len() < datagram.len());
        match (from.ip(), to.ip()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let words = [0x4500, 20 + part.len() as u16, id, has_more << 13 | (offset / 8)];
                let words = words.map(u16::to_be_bytes);
                [words.as_flattened(), &[1, UDP, 0, 0], &from.octets(), &to.octets(), part].concat()
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let words = [u16::from(UDP) << 8, offset | has_more, 0, id].map(u16::to_be_bytes);
                let (next, extension) = match part.len() == datagram.len() {
                    true => (UDP, &[][..]),
                    false => (IPV6_FRAGMENT, words.as_flattened()),
                };
                let [high, low] = ((extension.len() + part.len()) as u16).to_be_bytes();
                let head = [0x60, 0, 0, 0, high, low, next, 1];
                [&head[..], &from.octets(), &to.octets(), extension, part].concat()
            }
            _ => panic!("{from} cannot send to {to}"),
        }
    };
    datagram.chunks(room).enumerate().map(packet).collect()
}

/// An Ethernet frame with a whole datagram.
pub fn frame(from: &str, to: &str, payload: impl AsRef<[u8]>) -> Vec<u8> {
    Link::Ethernet.wrap(&packets(from, to, 0, payload.as_ref(), 1 << 16)[0], &[])
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Loopback = 0,
    Ethernet = 1,
    Raw = 101,
    Cooked = 113,
    Cooked2 = 276,
}

impl Link {
    /// `vlans` has the outermost first. Every frame ends in padding.
    pub fn wrap(self, packet: &[u8], vlans: &[u16]) -> Vec<u8> {
        let is_ipv4 = packet[0] >> 4 == 4;
        let mut words = Vec::new();
        for (index, &vlan) in vlans.iter().enumerate() {
            const PRIORITY: u16 = 0xA000;
            words.extend([if index + 1 < vlans.len() { 0x88A8 } else { 0x8100 }, PRIORITY | vlan]);
        }
        words.push(if is_ipv4 { 0x0800 } else { 0x86DD });
        let types: Vec<_> = words.into_iter().flat_map(u16::to_be_bytes).collect();
        let header = match self {
            Self::Loopback => vec![if is_ipv4 { 2 } else { 30 }, 0, 0, 0],
            Self::Ethernet => [&[2; 12][..], &types].concat(),
            Self::Raw => Vec::new(),
            Self::Cooked => [&[0, 2, 0, 1, 0, 6][..], &[2; 8], &types].concat(),
            Self::Cooked2 => {
                [&types[..2], &[0, 0, 0, 0, 0, 3, 0, 1, 2, 6], &[2; 8], &types[2..]].concat()
            }
        };
        [&header, packet, &[0xEE; 14]].concat()
    }
}
