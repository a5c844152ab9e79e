//! Finds the IP packet in a frame, through any tunnels, and the UDP datagram in that.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use etherparse::{
    IpFragOffset, IpNumber, Ipv4HeaderSlice, Ipv6ExtensionSlice, LaxIpv6Slice, LaxNetSlice,
    LaxSlicedPacket, UdpHeader,
};

use super::Datagram;
use super::frames::Frame;
use super::tunnel::{self, Layer};

/// The most headers that are read before UDP. An IP header and its VLAN tags count as one.
const DEPTH_MAX: u8 = 32;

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

/// An IP packet that carries UDP, or a fragment that may lead to some.
pub struct Packet<'a> {
    pub route: Route,
    pub fragment: Option<Fragment>,
    /// Without the frame's padding.
    pub payload: &'a [u8],
    /// The headers that have been read.
    pub depth: u8,
}

/// All that the fragments of one datagram have in common, but for its number.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Route {
    pub interface: u32,
    /// A hash of the tunnels around it, since two mirrors may bring the same fragments.
    pub tunnel: Option<u64>,
    pub vlan: Option<u16>,
    pub source: IpAddr,
    pub destination: IpAddr,
    pub protocol: IpNumber,
}

impl Route {
    /// That of a frame of which nothing has been read.
    pub fn new(interface: u32) -> Self {
        let nowhere = Ipv4Addr::UNSPECIFIED.into();
        let protocol = IpNumber::UDP;
        Self {
            interface,
            tunnel: None,
            vlan: None,
            source: nowhere,
            destination: nowhere,
            protocol,
        }
    }

    /// Leaves the tunnel's own VLAN and addresses behind.
    fn enter_tunnel(&mut self, id: u32) {
        let mut hasher = DefaultHasher::new();
        (*self, id).hash(&mut hasher);
        *self = Self { tunnel: Some(hasher.finish()), ..Self::new(self.interface) };
    }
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
        let layer = match frame.link_type {
            ETHERNET => Some(Layer::Ethernet(frame.bytes)),
            LINUX_SLL => tunnel::typed(frame.bytes, 14, 16),
            LINUX_SLL2 => tunnel::typed(frame.bytes, 0, 20),
            RAW | IPV4 | IPV6 => Some(Layer::Ip(frame.bytes)),
            NULL | LOOP => frame.bytes.get(4..).map(Layer::Ip),
            other => return Err(Skip::UnknownLink(other)),
        };
        Self::find(layer.ok_or(short)?, Route::new(frame.interface), 0, short)
    }

    /// Goes on from a fragment, given the whole payload that it has completed.
    pub fn reassembled(self, payload: &'a [u8]) -> Result<Self, Skip> {
        let Self { mut route, depth, .. } = self;
        match inner_layer(&mut route, payload) {
            Some(layer) => Self::find(layer, route, depth, Skip::Malformed),
            None => Ok(Self { route, fragment: None, payload, depth }),
        }
    }

    /// `short` is the reason to give if the bytes end too soon.
    fn find(
        mut layer: Layer<'a>,
        mut route: Route,
        outer_depth: u8,
        mut short: Skip,
    ) -> Result<Self, Skip> {
        let mut mirrored_vlan = None;
        for depth in outer_depth + 1..=DEPTH_MAX {
            let sliced = match layer {
                Layer::Unknown => return Err(Skip::NotUdp),
                Layer::Ethernet(bytes) => {
                    layer = tunnel::typed(bytes, 12, 14).ok_or(short)?;
                    continue;
                }
                Layer::Typed(tunnel::MPLS | tunnel::MPLS_MULTICAST, bytes) => {
                    layer = tunnel::mpls(bytes).ok_or(short)?;
                    continue;
                }
                Layer::Typed(tunnel::ARISTA, bytes) => {
                    layer = tunnel::arista(bytes).ok_or(short)?;
                    continue;
                }
                Layer::Gre(bytes) => {
                    let inner = tunnel::gre(bytes).ok_or(short)?;
                    route.enter_tunnel(inner.id);
                    // A mirror may keep only the start of each frame.
                    (layer, mirrored_vlan, short) = (inner.layer, inner.vlan, Skip::Clipped);
                    continue;
                }
                Layer::Typed(kind, bytes) => LaxSlicedPacket::from_ether_type(kind, bytes),
                Layer::Ip(bytes) => LaxSlicedPacket::from_ip(bytes).or(Err(short))?,
            };
            route.vlan = route.vlan.or(sliced.vlan_ids().first().map(|id| id.value()));
            let (fragment, ip) = match &sliced.net {
                Some(LaxNetSlice::Ipv4(ip)) => {
                    let header = ip.header();
                    (route.source, route.destination) =
                        (header.source().into(), header.destination().into());
                    (ipv4_fragment(&header), ip.payload())
                }
                Some(LaxNetSlice::Ipv6(ip)) => {
                    let header = ip.header();
                    (route.source, route.destination) =
                        (header.source().into(), header.destination().into());
                    (ipv6_fragment(ip), ip.payload())
                }
                None if sliced.stop_err.is_some() => return Err(short),
                // Tags, before something that may be known here.
                None if !sliced.link_exts.is_empty() => {
                    let rest = sliced.ether_payload().ok_or(Skip::NotUdp)?;
                    layer = Layer::Typed(rest.ether_type, rest.payload);
                    continue;
                }
                _ => return Err(Skip::NotUdp),
            };
            route.protocol = ip.ip_number;
            if !matches!(
                ip.ip_number,
                IpNumber::UDP | IpNumber::GRE | IpNumber::IPV4 | IpNumber::IPV6
            ) {
                return Err(Skip::NotUdp);
            }
            if fragment.is_none()
                && let Some(inner) = inner_layer(&mut route, ip.payload)
            {
                layer = inner;
                continue;
            }
            if ip.incomplete {
                return Err(short);
            }
            route.vlan = route.vlan.or(mirrored_vlan);
            return Ok(Self { route, fragment, payload: ip.payload, depth });
        }
        Err(Skip::Malformed)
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

/// What an IP payload begins with, unless that is UDP.
fn inner_layer<'a>(route: &mut Route, payload: &'a [u8]) -> Option<Layer<'a>> {
    match route.protocol {
        IpNumber::UDP => None,
        IpNumber::GRE => Some(Layer::Gre(payload)),
        _ => {
            route.enter_tunnel(0);
            Some(Layer::Ip(payload))
        }
    }
}

fn ipv4_fragment(header: &Ipv4HeaderSlice<'_>) -> Option<Fragment> {
    header.is_fragmenting_payload().then(|| Fragment {
        id: header.identification().into(),
        offset: header.fragments_offset(),
        has_more: header.more_fragments(),
    })
}

fn ipv6_fragment(ip: &LaxIpv6Slice<'_>) -> Option<Fragment> {
    ip.extensions().clone().into_iter().find_map(|extension| match extension {
        Ipv6ExtensionSlice::Fragment(header) if header.is_fragmenting_payload() => Some(Fragment {
            id: header.identification(),
            offset: header.fragment_offset(),
            has_more: header.more_fragments(),
        }),
        _ => None,
    })
}
