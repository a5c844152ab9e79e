//! Finds the IP packet in a frame, and the UDP datagram in that.

use std::net::IpAddr;
use std::time::Duration;

use etherparse::{
    EtherType, IpFragOffset, IpNumber, Ipv6ExtensionSlice, LaxIpv6Slice, LaxNetSlice,
    LaxSlicedPacket, UdpHeader,
};

use super::Datagram;
use super::frames::Frame;

// Link types, as tcpdump.org numbers them.
const NULL: u16 = 0;
const ETHERNET: u16 = 1;
const RAW: u16 = 101;
const LOOP: u16 = 108;
const LINUX_SLL: u16 = 113;
const IPV4: u16 = 228;
const IPV6: u16 = 229;
const LINUX_SLL2: u16 = 276;

/// Why a frame gives no datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    NotUdp,
    Clipped,
    Malformed,
    UnknownLink(u16),
}

/// An IP packet that carries UDP.
pub struct Packet<'a> {
    pub route: Route,
    pub fragment: Option<Fragment>,
    /// Without the frame's padding.
    pub payload: &'a [u8],
}

/// All that the fragments of one datagram have in common, but for its number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Route {
    pub interface: u32,
    pub vlan: Option<u16>,
    pub source: IpAddr,
    pub destination: IpAddr,
}

#[derive(Clone, Copy)]
pub struct Fragment {
    pub id: u32,
    pub offset: IpFragOffset,
    pub has_more: bool,
}

impl<'a> Packet<'a> {
    pub fn parse(frame: &Frame<'a>) -> Result<Self, Skip> {
        let short = if frame.is_clipped { Skip::Clipped } else { Skip::Malformed };
        let layers = slice_layers(frame)?.ok_or(short)?;
        let (source, destination, fragment, ip) = match &layers.net {
            Some(LaxNetSlice::Ipv4(ip)) => {
                let header = ip.header();
                let fragment = header.is_fragmenting_payload().then(|| Fragment {
                    id: header.identification().into(),
                    offset: header.fragments_offset(),
                    has_more: header.more_fragments(),
                });
                (header.source().into(), header.destination().into(), fragment, ip.payload())
            }
            Some(LaxNetSlice::Ipv6(ip)) if ip.payload().ip_number == IpNumber::UDP => {
                let header = ip.header();
                (header.source().into(), header.destination().into(), fragment_of(ip), ip.payload())
            }
            None if layers.stop_err.is_some() => return Err(short),
            _ => return Err(Skip::NotUdp),
        };
        if ip.ip_number != IpNumber::UDP {
            return Err(Skip::NotUdp);
        }
        if ip.incomplete {
            return Err(short);
        }
        let vlan = layers.vlan_ids().first().map(|id| id.value());
        let route = Route { interface: frame.interface, vlan, source, destination };
        Ok(Self { route, fragment, payload: ip.payload })
    }

    /// Checksums are not checked: a sending host captures its packets before they have any.
    pub fn datagram(&self, time: Duration) -> Result<Datagram<'a>, Skip> {
        let (header, _) = UdpHeader::from_slice(self.payload).map_err(|_| Skip::Malformed)?;
        let payload = self.payload.get(UdpHeader::LEN..header.length.into());
        Ok(Datagram {
            time,
            source: (self.route.source, header.source_port).into(),
            destination: (self.route.destination, header.destination_port).into(),
            vlan: self.route.vlan,
            payload: payload.ok_or(Skip::Malformed)?,
        })
    }
}

/// Gives `None` for a frame that is shorter than its link's header.
fn slice_layers<'a>(frame: &Frame<'a>) -> Result<Option<LaxSlicedPacket<'a>>, Skip> {
    let typed = |type_at: usize, header_bytes| {
        let (header, rest) = frame.bytes.split_at_checked(header_bytes)?;
        let ether_type = EtherType(u16::from_be_bytes([header[type_at], header[type_at + 1]]));
        Some(LaxSlicedPacket::from_ether_type(ether_type, rest))
    };
    let bare = |header_bytes| LaxSlicedPacket::from_ip(frame.bytes.get(header_bytes..)?).ok();
    match frame.link_type {
        ETHERNET => Ok(typed(12, 14)),
        LINUX_SLL => Ok(typed(14, 16)),
        LINUX_SLL2 => Ok(typed(0, 20)),
        RAW | IPV4 | IPV6 => Ok(bare(0)),
        NULL | LOOP => Ok(bare(4)),
        other => Err(Skip::UnknownLink(other)),
    }
}

fn fragment_of(ip: &LaxIpv6Slice<'_>) -> Option<Fragment> {
    ip.extensions().clone().into_iter().find_map(|extension| match extension {
        Ipv6ExtensionSlice::Fragment(header) if header.is_fragmenting_payload() => Some(Fragment {
            id: header.identification(),
            offset: header.fragment_offset(),
            has_more: header.more_fragments(),
        }),
        _ => None,
    })
}
