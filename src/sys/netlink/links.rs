//! Lists the interfaces, with what XDP needs to know of them.

use std::io::{self, Read};

use super::{INTERFACE_INDEX_AT, MESSAGE_HEADER_BYTES, attributes, body_of, open};

/// The size of an `ifinfomsg`.
const LINK_HEADER_BYTES: usize = 16;
/// The most that the kernel puts in one part of a list.
const PART_BYTES_MAX: usize = 32 << 10;

const IFLA_VLAN_ID: u16 = 1;
const IFLA_VLAN_PROTOCOL: u16 = 5;
const IFLA_XDP_PROG_ID: u16 = 4;

#[derive(Clone, Debug, Default)]
pub(in crate::sys) struct Link {
    pub index: u32,
    pub name: String,
    /// `None` if its frames have no Ethernet header.
    pub ethernet_address: Option<[u8; 6]>,
    pub mtu: u32,
    /// How many it may ever have.
    pub receive_queues: u32,
    /// Such as `veth`. A card has none.
    pub kind: Option<String>,
    /// The interface of this namespace that it was made on, or is paired with.
    pub parent_index: Option<u32>,
    /// The bridge, bond or VRF that it belongs to.
    pub master_index: Option<u32>,
    /// If it is a VLAN on an interface of this namespace.
    pub vlan: Option<Vlan>,
    pub program_id: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::sys) struct Vlan {
    pub parent_index: u32,
    pub protocol: u16,
    pub id: u16,
}

pub(in crate::sys) fn links() -> io::Result<Vec<Link>> {
    let request = [
        &((MESSAGE_HEADER_BYTES + LINK_HEADER_BYTES) as u32).to_ne_bytes()[..],
        &libc::RTM_GETLINK.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16).to_ne_bytes(),
        &[0; MESSAGE_HEADER_BYTES - 8 + LINK_HEADER_BYTES],
    ];
    let mut socket = open()?;
    socket.send(&request.concat())?;
    let (mut links, mut buffer) = (Vec::new(), vec![0; PART_BYTES_MAX]);
    loop {
        // Each read has the kernel write the next part.
        let length = socket.read(&mut buffer)?;
        let mut part = &buffer[..length];
        while let Some(length) = number(part) {
            let message = part.get(..length as usize).ok_or(io::ErrorKind::InvalidData)?;
            let Some(body) = body_of(message, libc::RTM_NEWLINK) else { return Ok(links) };
            links.extend(Link::parse(body));
            part = part.get(message.len().next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

impl Link {
    fn parse(body: &[u8]) -> Option<Self> {
        let (header, all) = body.split_first_chunk::<LINK_HEADER_BYTES>()?;
        let hardware = u16::from_ne_bytes([header[2], header[3]]);
        let is_ethernet = [libc::ARPHRD_ETHER, libc::ARPHRD_LOOPBACK].contains(&hardware);
        let info = find(all, libc::IFLA_LINKINFO).unwrap_or_default();
        let kind = find(info, libc::IFLA_INFO_KIND).map(text);
        let kind = kind.or_else(|| (hardware == libc::ARPHRD_LOOPBACK).then(|| "loopback".into()));
        let is_parent_here = find(all, libc::IFLA_LINK_NETNSID).is_none();
        let parent_index = find(all, libc::IFLA_LINK).and_then(number).filter(|_| is_parent_here);
        let vlan = || {
            let data = find(info, libc::IFLA_INFO_DATA)?;
            Some(Vlan {
                parent_index: parent_index?,
                protocol: u16::from_be_bytes(*find(data, IFLA_VLAN_PROTOCOL)?.first_chunk()?),
                id: u16::from_ne_bytes(*find(data, IFLA_VLAN_ID)?.first_chunk()?),
            })
        };
        let address = find(all, libc::IFLA_ADDRESS).filter(|_| is_ethernet);
        let xdp = find(all, libc::IFLA_XDP).unwrap_or_default();
        Some(Self {
            index: number(&header[INTERFACE_INDEX_AT..])?,
            name: text(find(all, libc::IFLA_IFNAME)?),
            ethernet_address: address.and_then(|address| address.try_into().ok()),
            mtu: number(find(all, libc::IFLA_MTU)?)?,
            receive_queues: find(all, libc::IFLA_NUM_RX_QUEUES).and_then(number).unwrap_or(1),
            parent_index,
            master_index: find(all, libc::IFLA_MASTER).and_then(number),
            vlan: (kind.as_deref() == Some("vlan")).then(vlan).flatten(),
            program_id: find(xdp, IFLA_XDP_PROG_ID).and_then(number),
            kind,
        })
    }
}

fn find(bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    attributes(bytes).find_map(|(kind, value)| (kind == wanted).then_some(value))
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
        let mut bytes = [(4 + value.len() as u16).to_ne_bytes(), kind.to_ne_bytes()].concat();
        bytes.extend(value);
        bytes.resize(bytes.len().next_multiple_of(4), 0);
        bytes
    }

    #[test]
    fn loopback_is_listed() {
        let loopback = links().unwrap().into_iter().find(|link| link.index == 1).unwrap();
        assert_eq!(loopback.kind.as_deref(), Some("loopback"));
        assert_eq!(loopback.ethernet_address, Some([0; 6]));
    }

    #[test]
    fn a_vlan_has_its_parent_unless_that_is_in_another_namespace() {
        let data = [attribute(5, &[0x88, 0xa8]), attribute(1, &100_u16.to_ne_bytes())].concat();
        let info = [attribute(1, b"vlan\0"), attribute(2 | 1 << 15, &data)].concat();
        let body = [
            [[0, 0], 1_u16.to_ne_bytes()].concat(),
            [7_u32.to_ne_bytes(), [0; 4], [0; 4]].concat(),
            attribute(libc::IFLA_IFNAME, b"eth0.100\0"),
            attribute(libc::IFLA_MTU, &1500_u32.to_ne_bytes()),
            attribute(libc::IFLA_LINK, &3_u32.to_ne_bytes()),
            attribute(libc::IFLA_LINKINFO, &info),
        ]
        .concat();
        let link = Link::parse(&body).unwrap();
        let Vlan { parent_index, protocol, id } = link.vlan.unwrap();
        assert_eq!((link.index, &*link.name), (7, "eth0.100"));
        assert_eq!((parent_index, protocol, id), (3, 0x88a8, 100));

        let moved = [body, attribute(libc::IFLA_LINK_NETNSID, &[0; 4])].concat();
        assert!(Link::parse(&moved).unwrap().vlan.is_none());
    }
}
