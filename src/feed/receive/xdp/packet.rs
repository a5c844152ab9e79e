//! Checks an IP packet that has bypassed the kernel as the kernel would, and finds its datagram.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

const UDP: u8 = 17;
const UDP_HEADER_BYTES: usize = 8;
/// The same in every namespace.
const LOOPBACK_INDEX: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Damage {
    /// A length is untrue, or no host can have the source's address.
    Header,
    Checksum,
}

/// What depends on where a packet came in.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ingress {
    /// The scope of a link-local source.
    pub interface_index: u32,
    /// A sender on this host leaves the sum of the pseudo-header for a card to finish, and a
    /// virtual device passes that on. The kernel knows such a packet by a flag that XDP cannot see.
    pub allows_partial_checksums: bool,
}

/// The source and the payload. Fragments, options and extension headers are never redirected, so
/// they count as damage.
#[inline]
pub(crate) fn parse(packet: &[u8], ingress: Ingress) -> Result<(SocketAddr, &[u8]), Damage> {
    let (mut source, addresses, rest) = match packet.first() {
        Some(0x45) => split_ipv4(packet)?,
        Some(0x60..0x70) => split_ipv6(packet, ingress.interface_index)?,
        _ => return Err(Damage::Header),
    };
    let is_impossible = match source.ip() {
        ip if ip.is_loopback() => ingress.interface_index != LOOPBACK_INDEX,
        ip => ip == Ipv4Addr::UNSPECIFIED,
    };
    if is_impossible {
        return Err(Damage::Header);
    }
    let header: &[u8; UDP_HEADER_BYTES] = rest.first_chunk().ok_or(Damage::Header)?;
    let length = field(header, 4);
    let datagram = rest.get(..length.into()).ok_or(Damage::Header)?;
    let payload = datagram.get(UDP_HEADER_BYTES..).ok_or(Damage::Header)?;
    source.set_port(field(header, 0));

    let pseudo_header = sum(addresses) + sum(&[0, UDP, header[4], header[5]]);
    let is_sound = match u16::from_ne_bytes([header[6], header[7]]) {
        0 => source.is_ipv4(),
        partial if ingress.allows_partial_checksums && partial == fold(pseudo_header) => true,
        _ => fold(pseudo_header + sum(datagram)) == u16::MAX,
    };
    if is_sound { Ok((source, payload)) } else { Err(Damage::Checksum) }
}

/// The source, both addresses, and what follows the header without the frame's padding.
type Parts<'a> = (SocketAddr, &'a [u8], &'a [u8]);

#[inline]
fn split_ipv4(packet: &[u8]) -> Result<Parts<'_>, Damage> {
    let header: &[u8; 20] = packet.first_chunk().ok_or(Damage::Header)?;
    if fold(sum(header)) != u16::MAX {
        return Err(Damage::Checksum);
    }
    let rest = packet.get(header.len()..field(header, 2).into()).ok_or(Damage::Header)?;
    let source = Ipv4Addr::new(header[12], header[13], header[14], header[15]);
    let is_fragment = field(header, 6) & 0x3fff != 0;
    if is_fragment || header[9] != UDP || source.is_multicast() || source.is_broadcast() {
        return Err(Damage::Header);
    }
    Ok(((source, 0).into(), &header[12..], rest))
}

#[inline]
fn split_ipv6(packet: &[u8], interface_index: u32) -> Result<Parts<'_>, Damage> {
    let (header, rest) = packet.split_first_chunk::<40>().ok_or(Damage::Header)?;
    let rest = rest.get(..field(header, 4).into()).ok_or(Damage::Header)?;
    let source = Ipv6Addr::from(std::array::from_fn::<u8, 16, _>(|index| header[8 + index]));
    if header[6] != UDP || source.is_multicast() {
        return Err(Damage::Header);
    }
    let scope = if source.is_unicast_link_local() { interface_index } else { 0 };
    Ok((SocketAddrV6::new(source, 0, 0, scope).into(), &header[8..], rest))
}

#[inline]
fn field(header: &[u8], offset: usize) -> u16 {
    u16::from_be_bytes([header[offset], header[offset + 1]])
}

/// A ones' complement sum is the same in any byte order and word size, once it is folded.
#[inline]
fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let last = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
    let word = |bytes| u64::from(u32::from_ne_bytes(bytes));
    words.iter().copied().map(word).sum::<u64>() + word(last)
}

#[inline]
fn fold(sum: u64) -> u16 {
    let (low, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = low + u32::from(carry);
    let (low, carry) = (sum as u16).overflowing_add((sum >> 16) as u16);
    low + u16::from(carry)
}
